//! Keeps millions of marker texts in little room.
//!
//! Markers of one operator differ only in their call counts, or their sequence number. So a text is
//! stored as a shared pattern, in which each such number is 1, and the numbers beside it.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;

use prost::encoding::{decode_varint, encode_varint};

use super::dialects::{Form, Marker};
use super::intern::{Text, Texts};
use super::scan::each_place;

/// A text that parses like the message, but for its numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pattern(Text);

impl Pattern {
    pub(super) fn index(self) -> usize {
        self.0.index()
    }
}

/// Where a message's numbers are stored. The default means that the pattern is the message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Numbers(u32);

/// A stored text.
#[derive(Debug, Clone, Copy)]
pub struct Message {
    pub pattern: Pattern,
    pub(super) numbers: Numbers,
}

#[derive(Default)]
pub struct Messages {
    patterns: Texts,
    /// Of each pattern.
    forms: Vec<Form>,
    /// Of any pattern.
    pub most_frames: usize,
    /// Lists of varints, each after its length.
    lists: Vec<u8>,
    /// The list stored last, which the next message often shares.
    last: Numbers,
    scratch: (String, Vec<u64>, Vec<u8>),
}

impl Messages {
    pub fn add(&mut self, message: &str) -> Message {
        let (mut text, mut numbers, mut list) = std::mem::take(&mut self.scratch);
        text.clear();
        let mut copied = 0;
        let form = take_numbers(message.as_bytes(), &mut numbers, |place| {
            text.push_str(&message[copied..place.start]);
            text.push('1');
            copied = place.end;
        });
        let mut split = None;
        if !numbers.is_empty() {
            text.push_str(&message[copied..]);
            let pattern = self.literal(&text);
            // In a text of another form, the numbers are part of a name.
            if self.form(pattern) == form {
                list.clear();
                encode(&numbers, &mut list);
                split = (self.store(&list)).map(|numbers| Message { pattern, numbers });
            }
        }
        self.scratch = (text, numbers, list);
        split.unwrap_or_else(|| Message {
            pattern: self.literal(message),
            numbers: Numbers::default(),
        })
    }

    pub fn get(&self, Message { pattern, numbers }: Message) -> Cow<'_, str> {
        let pattern = self.text(pattern);
        match self.from(numbers) {
            Some(list) => spell(pattern, list).into(),
            None => pattern.into(),
        }
    }

    /// That list, and all after it.
    fn from(&self, numbers: Numbers) -> Option<&[u8]> {
        Some(&self.lists[numbers.0.checked_sub(1)? as usize..])
    }

    pub fn text(&self, pattern: Pattern) -> &str {
        &self.patterns[pattern.0]
    }

    pub fn form(&self, pattern: Pattern) -> Form {
        self.forms[pattern.index()]
    }

    pub(super) fn literal(&mut self, text: &str) -> Pattern {
        let id = self.patterns.text(text);
        if id.index() == self.forms.len() {
            let marker = Marker::parse(text);
            self.forms.push(marker.form);
            self.most_frames = self.most_frames.max(marker.frames.len());
        }
        Pattern(id)
    }

    /// Takes what [`encode`] wrote. `None` once the lists have outgrown their offsets.
    #[inline]
    pub(super) fn store(&mut self, list: &[u8]) -> Option<Numbers> {
        if self.from(self.last) != Some(list) {
            self.last = Numbers(u32::try_from(self.lists.len() + 1).ok()?);
            self.lists.extend_from_slice(list);
        }
        Some(self.last)
    }
}

/// Appends numbers to `list` as they are stored.
#[inline]
pub(super) fn encode(numbers: &[u64], list: &mut Vec<u8>) {
    for &number in [numbers.len() as u64].iter().chain(numbers) {
        match u8::try_from(number) {
            // Nearly all are that small, and are their own varint.
            Ok(small @ ..0x80) => list.push(small),
            _ => encode_varint(number, list),
        }
    }
}

/// `text` with the numbers that `list` begins with in place of its own, and 1 for any further ones.
pub(super) fn spell(text: &str, mut list: &[u8]) -> String {
    let mut next = || decode_varint(&mut list).expect("`encode` wrote it");
    let (mut left, mut copied, mut spelled) = (next(), 0, String::new());
    each_number(text.as_bytes(), |place, own| {
        if left > 0 || own != 1 {
            let number = if left > 0 { next() } else { 1 };
            let _ = write!(spelled, "{}{number}", &text[copied..place.start]);
            (left, copied) = (left.saturating_sub(1), place.end);
        }
    });
    spelled + &text[copied..]
}

/// Lists a text's numbers up to the last that is not 1, and tells `cut` where those stand that are not.
#[inline]
pub(super) fn take_numbers(
    text: &[u8],
    numbers: &mut Vec<u64>,
    mut cut: impl FnMut(Range<usize>),
) -> Form {
    numbers.clear();
    let mut seen = 0;
    let mut keep = |place, number, before| {
        numbers.resize(before, 1);
        numbers.push(number);
        cut(place);
    };
    each_number(text, |place, number| {
        if number != 1 {
            keep(place, number, seen);
        }
        seen += 1;
    })
}

/// Finds the sequence number of a flat marker, or else the call counts of a stacked one. Gives the
/// form that it took the text for.
#[inline]
fn each_number(bytes: &[u8], mut take: impl FnMut(Range<usize>, u64)) -> Form {
    let mut opener = b':';
    each_place(b'#', bytes, |at| {
        if at > 0 && bytes[at - 1] == opener {
            opener = b'/';
            if bytes[at + 1..].starts_with(b"1@") {
                take(at + 1..at + 2, 1);
            } else if let Some((place, number)) = number_at(bytes, at + 1, b'@') {
                take(place, number);
            }
        }
    });
    if opener == b'/' {
        return Form::Stacked;
    }
    let sequence = memchr::memchr_iter(b'|', bytes)
        .find(|&at| bytes[at..].starts_with(b"|seqNr="))
        .and_then(|at| number_at(bytes, at + "|seqNr=".len(), b'|'));
    if let Some((place, number)) = sequence {
        take(place, number);
    }
    Form::Flat
}

/// The number from `start` up to `closer`, and its place.
#[inline]
pub(super) fn number_at(bytes: &[u8], start: usize, closer: u8) -> Option<(Range<usize>, u64)> {
    let (mut end, mut number) = (start, 0_u64);
    while let Some(digit @ b'0'..=b'9') = bytes.get(end) {
        number = number
            .checked_mul(10)?
            .checked_add(u64::from(digit - b'0'))?;
        end += 1;
    }
    // With a leading zero, it would not be written back as it stood.
    (end > start && bytes.get(end) == Some(&closer) && bytes[start] != b'0')
        .then_some((start..end, number))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::trace::{Found, RegionKind, Tables};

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
        let mut list = Vec::new();
        encode(&[1, 300], &mut list);
        assert_eq!(
            spell("a/b/c:#7@x/#1@y/#9@z", &list),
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
        let (mut region, mut list) = (tables.region(found), Vec::new());
        // Nothing touches these pages, so they take no memory.
        tables.messages.lists = vec![0; u32::MAX as usize];
        encode(&[8, 300], &mut list);
        tables.recount(&mut region, &list);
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
