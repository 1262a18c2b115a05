//! The names that each stream has defined, in the forms that rows need.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use super::hash::Map;
use super::limits::{MOST_NAME_BYTES, MOST_TEXT_BYTES, shorten};
use super::text::Text;
use crate::protocol::marker;
use crate::protocol::records::NameId;

#[derive(Debug, PartialEq, Eq)]
#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub struct KernelName {
    pub symbol: String,
    pub display: String,
}

#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub struct Name {
    pub plain: Text,
    /// What stands for it in a marker, if it is too long for that.
    #[cfg_attr(not(agent), serde(default))]
    pub short: Option<Text>,
    /// Even `plain` lacks its end.
    #[cfg_attr(not(agent), serde(default))]
    pub is_cut: bool,
    /// Its short form, escaped for the wire.
    pub encoded: Text,
    /// `default` for an operator's unnamed overload.
    pub overload: Option<Text>,
    kernel: Option<Rc<KernelName>>,
    /// Of a file: the lines that were asked for lately.
    #[cfg_attr(not(agent), serde(skip))]
    lines: OnceCell<Box<RefCell<Map<u32, Line>>>>,
}

/// `file:line`.
#[derive(Clone)]
pub struct Line {
    /// Without the file's folders.
    pub location: Text,
    pub whole: Text,
}

/// For one file.
const MOST_LINES: usize = 1 << 10;

impl Name {
    fn new(text: &str) -> Self {
        let (plain, overload) = match text.split_once('\0') {
            Some((plain, "")) => (plain, Some("default")),
            Some((plain, overload)) => (plain, Some(overload)),
            None => (text, None),
        };
        let short = shorten(plain, MOST_NAME_BYTES);
        let kept = Text::from(shorten(plain, MOST_TEXT_BYTES));
        Self {
            encoded: match marker::encode(&short) {
                same if same == *kept => kept.clone(),
                other => other.into(),
            },
            plain: kept,
            is_cut: plain.len() > MOST_TEXT_BYTES,
            short: (plain.len() > MOST_NAME_BYTES).then(|| short.into()),
            overload: overload.map(|text| shorten(text, MOST_NAME_BYTES).into()),
            kernel: None,
            lines: OnceCell::new(),
        }
    }

    /// A line of the file that has this name.
    pub fn line(&self, number: u32) -> Line {
        let mut lines = self.lines.get_or_init(Box::default).borrow_mut();
        if lines.len() == MOST_LINES {
            lines.clear();
        }
        let new = || {
            let whole = Text::from(format!("{}:{number}", &**self.brief()));
            let base = whole.rsplit_once('/').map(|(_, base)| base.into());
            Line {
                location: base.unwrap_or_else(|| whole.clone()),
                whole,
            }
        };
        lines.entry(number).or_insert_with(new).clone()
    }

    /// As a part of a marker, or as a layer.
    pub fn brief(&self) -> &Text {
        self.short.as_ref().unwrap_or(&self.plain)
    }

    pub fn kernel(&self) -> Rc<KernelName> {
        self.kernel
            .clone()
            .unwrap_or_else(|| self.shown_as(&self.plain))
    }

    fn shown_as(&self, display: &str) -> Rc<KernelName> {
        Rc::new(KernelName {
            symbol: self.plain.to_string(),
            display: display.to_owned(),
        })
    }
}

#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
pub struct Names {
    streams: Map<u32, Vec<Name>>,
    unknown: Name,
}

impl Default for Names {
    fn default() -> Self {
        Self {
            streams: Map::default(),
            unknown: Name::new("<unknown>"),
        }
    }
}

impl Names {
    pub fn define(&mut self, stream: u32, id: NameId, text: &str) {
        // Ids are handed out in order, and start again from 0 when the agent's table is full.
        let names = self.streams.entry(stream).or_default();
        names.truncate(id as usize);
        names.push(Name::new(text));
    }

    pub fn demangle(&mut self, stream: u32, id: NameId, display: &str) {
        let names = self.streams.get_mut(&stream);
        if let Some(name) = names.and_then(|names| names.get_mut(id as usize)) {
            name.is_cut |= display.len() > MOST_TEXT_BYTES;
            name.kernel = Some(name.shown_as(&shorten(display, MOST_TEXT_BYTES)));
        }
    }

    #[inline]
    pub fn get(&self, stream: u32, id: NameId) -> &Name {
        self.streams
            .get(&stream)
            .and_then(|names| names.get(id as usize))
            .unwrap_or(&self.unknown)
    }

    pub fn forget(&mut self, stream: u32) {
        self.streams.remove(&stream);
    }
}
