//! Keeps millions of marker texts in little room.
//!
//! Markers of one operator differ only in their call counts, or their sequence number. So a text is
//! stored as a shared pattern, in which each such number is 1, and the numbers beside it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use prost::encoding::{decode_varint, encode_varint};

use super::intern::{Text, Texts};
use super::marker::{Form, Marker, each_number};

/// A text that parses like the message, but for its numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pattern(Text);

/// Where a message's numbers are stored. The default means that the pattern is the message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Numbers(u32);

/// A stored text.
#[derive(Debug, Clone, Copy)]
pub struct Message {
    pub pattern: Pattern,
    pub(super) numbers: Numbers,
}

/// The numbers of a text, each after its place.
type Slots = Box<[(Range<usize>, u64)]>;

#[derive(Default)]
pub struct Messages {
    patterns: Texts,
    /// Of each pattern.
    forms: Vec<Form>,
    /// Of each pattern, once a message has been spelled from it.
    slots: Vec<OnceLock<Slots>>,
    /// Of any pattern.
    pub most_frames: usize,
    /// The lists of [`take_numbers`], each ended by a 0.
    lists: Vec<u8>,
    /// The list stored last, which the next message often shares.
    last: Numbers,
    scratch: [Vec<u8>; 2],
}

impl Messages {
    pub fn add(&mut self, message: &str) -> Message {
        let [mut text, mut list] = std::mem::take(&mut self.scratch);
        text.clear();
        list.clear();
        let form = take_numbers(message.as_bytes(), &mut text, &mut list);
        let mut split = None;
        if !list.is_empty() {
            let pattern = self.literal(str::from_utf8(&text).expect("only digits have changed"));
            // In a text of another form, the numbers are part of a name.
            if self.form(pattern) == form {
                split = (self.store(&list)).map(|numbers| Message { pattern, numbers });
            }
        }
        self.scratch = [text, list];
        split.unwrap_or_else(|| Message {
            pattern: self.literal(message),
            numbers: Numbers::default(),
        })
    }

    pub fn get(&self, Message { pattern, numbers }: Message) -> Cow<'_, str> {
        let text = self.text(pattern);
        let Some(list) = self.from(numbers) else {
            return text.into();
        };
        let slots = self.slots[pattern.0.index()].get_or_init(|| slots(text));
        fill(text, slots, list).into()
    }

    /// As [`take_numbers`] listed them.
    pub(super) fn list(&self, numbers: Numbers) -> &[u8] {
        let lists = self.from(numbers).unwrap_or_default();
        lists.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// That list, and all after it.
    fn from(&self, numbers: Numbers) -> Option<&[u8]> {
        Some(&self.lists[numbers.0.checked_sub(1)? as usize..])
    }

    pub fn text(&self, pattern: Pattern) -> &str {
        &self.patterns[pattern.0]
    }

    pub fn form(&self, pattern: Pattern) -> Form {
        self.forms[pattern.0.index()]
    }

    pub(super) fn literal(&mut self, text: &str) -> Pattern {
        let id = self.patterns.text(text);
        if id.index() == self.forms.len() {
            let marker = Marker::parse(text);
            self.forms.push(marker.form);
            self.slots.push(OnceLock::new());
            self.most_frames = self.most_frames.max(marker.frames.len());
        }
        Pattern(id)
    }

    /// `None` once the lists have outgrown their offsets.
    pub(super) fn store(&mut self, list: &[u8]) -> Option<Numbers> {
        if self.from(self.last).and_then(<[u8]>::split_last) != Some((&0, list)) {
            self.last = Numbers(u32::try_from(self.lists.len() + 1).ok()?);
            self.lists.extend_from_slice(list);
            self.lists.push(0);
        }
        Some(self.last)
    }
}

/// Appends `text` to `pattern` with each of its numbers as 1, and appends those numbers to `list`, up
/// to the last that is not 1. They are varints, so no byte of the list is 0.
///
/// It gives the form that it took the text for.
pub fn take_numbers(text: &[u8], pattern: &mut Vec<u8>, list: &mut Vec<u8>) -> Form {
    let (mut copied, mut ones) = (0, 0);
    let form = each_number(text, |place, number| {
        if number == 1 {
            ones += 1;
            return;
        }
        list.resize(list.len() + std::mem::take(&mut ones), 1);
        encode_varint(number, list);
        pattern.extend_from_slice(&text[copied..place.start]);
        pattern.push(b'1');
        copied = place.end;
    });
    pattern.extend_from_slice(&text[copied..]);
    form
}

/// `text` with the numbers that `list` begins with in place of its own, and 1 for any further ones.
pub(super) fn spell(text: &str, list: &[u8]) -> String {
    fill(text, &slots(text), list)
}

fn slots(text: &str) -> Slots {
    let mut slots = Vec::new();
    each_number(text.as_bytes(), |place, own| slots.push((place, own)));
    slots.into()
}

fn fill(text: &str, slots: &Slots, mut list: &[u8]) -> String {
    let (mut copied, mut spelled) = (0, String::with_capacity(text.len() + 16));
    for (place, own) in slots {
        let number = match list {
            [] | [0, ..] => 1,
            _ => decode_varint(&mut list).expect("`take_numbers` wrote it"),
        };
        if number != *own {
            spelled.push_str(&text[copied..place.start]);
            spelled.push_str(itoa::Buffer::new().format(number));
            copied = place.end;
        }
    }
    spelled + &text[copied..]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::trace::{Found, RegionKind, Tables};

    fn list_of(text: &str) -> Vec<u8> {
        let mut list = Vec::new();
        take_numbers(text.as_bytes(), &mut Vec::new(), &mut list);
        list
    }

    #[test]
    fn calls_of_one_operator_share_a_pattern() {
        let mut messages = Messages::default();
        for [first, second] in [
            ["a/b:#7@x:1/#1@y:2|torch", "a/b:#1@x:1/#300@y:2|torch"],
            ["a:n/a|seqNr=7|tid=1", "a:n/a|seqNr=8|tid=1"],
        ] {
            assert_eq!(messages.add(first).pattern, messages.add(second).pattern);
        }
    }

    #[test]
    fn a_list_replaces_all_numbers_of_a_text() {
        assert_eq!(
            spell("a/b/c:#7@x/#1@y/#9@z", &list_of(":#1@/#300@")),
            "a/b/c:#1@x/#300@y/#1@z"
        );
    }

    #[test]
    fn a_text_is_kept_whole_once_the_lists_are_full() {
        let mut tables = Tables::default();
        let found = Found {
            kind: RegionKind::Range,
            category: tables.texts.text(""),
            message: tables.messages.add("a/b:#7@x:1/#2@y:2"),
            details: Default::default(),
            id: 1,
            thread: 1,
            time: Default::default(),
        };
        let mut region = tables.region(found);
        // Nothing touches these pages, so they take no memory.
        tables.messages.lists = vec![0; u32::MAX as usize];
        tables.recount(&mut region, &list_of(":#8@/#300@"));
        assert!(region.numbers == Numbers::default());
        assert_eq!(tables.message(&region), "a/b:#8@x:1/#300@y:2");
        let added = tables.messages.add("a:#9@x:1");
        assert_eq!(tables.messages.text(added.pattern), "a:#9@x:1");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 3000, ..Default::default() })]

        #[test]
        fn any_text_comes_back_and_keeps_its_names(
            texts in prop::collection::vec(
                "(a|é|/|:#2@|/#30@|:#|/#|0|1|99999999999999999999|@|x:1|:n/a|\\|seqNr=4\\||\\|args=|\\|torch){0,9}",
                1..6,
            )
        ) {
            let mut messages = Messages::default();
            let stored: Vec<_> = texts.iter().map(|text| messages.add(text)).collect();
            let names = |text: &str| -> Vec<String> {
                Marker::parse(text).frames.iter().map(|frame| frame.name.to_string()).collect()
            };
            for (text, message) in texts.iter().zip(stored) {
                prop_assert_eq!(&messages.get(message), text);
                prop_assert_eq!(names(messages.text(message.pattern)), names(text));
            }
        }
    }
}
