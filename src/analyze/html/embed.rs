//! Puts the program's texts into a page, as data and at a bounded size.

use std::borrow::Cow;

use serde_json::Value;

use crate::trace::Texts;

const MOST_CHARACTERS: usize = 400;
const MOST_NOTES: usize = 100;

/// JSON in which no name can end the script that holds it.
pub fn embedded(data: &Value) -> String {
    data.to_string().replace('<', "\\u003c")
}

pub fn clipped(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => format!("{}\u{2026}", &text[..end]).into(),
        None => text.into(),
    }
}

/// The start of a long list of notes, and then the number of the others.
pub fn first_of<'a>(notes: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let mut notes = notes.into_iter();
    let first = notes.by_ref().take(MOST_NOTES);
    let mut shown: Vec<String> = first.map(|note| clipped(note).into()).collect();
    let hidden = notes.count();
    shown.extend((hidden > 0).then(|| format!("{hidden} more; --format json has them all")));
    shown
}

/// The texts that a page's data names by their indices.
#[derive(Default)]
pub struct Words(Texts);

impl Words {
    pub fn add(&mut self, text: &str) -> usize {
        self.0.text(&clipped(text)).index()
    }

    pub fn list(&self) -> Vec<&str> {
        self.0.iter().map(|(_, text)| &**text).collect()
    }
}
