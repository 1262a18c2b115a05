//! Keeps millions of marker texts in little room.
//!
//! Markers of one operator differ only in their call counts, or their sequence number. So a text is
//! stored as a shared pattern, in which each such number is 1, and the numbers beside it.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;

use prost::encoding::{decode_varint, encode_varint};

use super::intern::{Text, Texts};
use super::marker::{Form, Marker};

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
    last: (Numbers, Vec<u64>),
    scratch: (String, Vec<u64>),
}

impl Messages {
    pub fn add(&mut self, message: &str) -> Message {
        let (mut text, mut numbers) = std::mem::take(&mut self.scratch);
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
            split = self.join(pattern, form, &numbers);
        }
        self.scratch = (text, numbers);
        split.unwrap_or_else(|| Message {
            pattern: self.literal(message),
            numbers: Numbers::default(),
        })
    }

    /// Stores what [`take_numbers`] has found. `None` if the text must be kept whole.
    pub(super) fn join(
        &mut self,
        pattern: Pattern,
        form: Form,
        numbers: &[u64],
    ) -> Option<Message> {
        let numbers = match numbers {
            [] => Numbers::default(),
            // In a text of another form, the numbers are part of a name.
            _ if self.form(pattern) != form => return None,
            _ => self.store(numbers)?,
        };
        Some(Message { pattern, numbers })
    }

    pub fn get(&self, Message { pattern, numbers }: Message) -> Cow<'_, str> {
        let pattern = self.text(pattern);
        let Some(offset) = numbers.0.checked_sub(1) else {
            return pattern.into();
        };
        let mut list = &self.lists[offset as usize..];
        let mut next = || decode_varint(&mut list).expect("`store` wrote it");
        let (mut left, mut copied, mut text) = (next(), 0, String::new());
        each_number(pattern.as_bytes(), |place, _| {
            if left > 0 {
                let _ = write!(text, "{}{}", &pattern[copied..place.start], next());
                (left, copied) = (left - 1, place.end);
            }
        });
        (text + &pattern[copied..]).into()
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

    /// `None` once the lists have outgrown their offsets.
    fn store(&mut self, numbers: &[u64]) -> Option<Numbers> {
        if self.last.1 != numbers {
            self.last.0 = Numbers(u32::try_from(self.lists.len() + 1).ok()?);
            numbers.clone_into(&mut self.last.1);
            for &number in [numbers.len() as u64].iter().chain(numbers) {
                encode_varint(number, &mut self.lists);
            }
        }
        Some(self.last.0)
    }
}

/// Lists a text's numbers up to the last that is not 1, and tells `cut` where those stand that are not.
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
fn each_number(bytes: &[u8], mut take: impl FnMut(Range<usize>, u64)) -> Form {
    let number_at = |start: usize, closer: u8| {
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
    };
    let mut opener = b':';
    for at in memchr::memchr_iter(b'#', bytes) {
        if at > 0 && bytes[at - 1] == opener {
            opener = b'/';
            if bytes[at + 1..].starts_with(b"1@") {
                take(at + 1..at + 2, 1);
            } else if let Some((place, number)) = number_at(at + 1, b'@') {
                take(place, number);
            }
        }
    }
    if opener == b'/' {
        return Form::Stacked;
    }
    let sequence = memchr::memchr_iter(b'|', bytes)
        .find(|&at| bytes[at..].starts_with(b"|seqNr="))
        .and_then(|at| number_at(at + "|seqNr=".len(), b'|'));
    if let Some((place, number)) = sequence {
        take(place, number);
    }
    Form::Flat
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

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
