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

/// Where a message's numbers are stored. The default means that the pattern is the message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Numbers(u32);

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
    pub fn add(&mut self, message: &str) -> (Pattern, Numbers) {
        let (mut text, mut numbers) = std::mem::take(&mut self.scratch);
        text.clear();
        numbers.clear();
        let (mut copied, mut ones) = (0, 0);
        let form = each_number(message, |place, number| {
            if number == 1 {
                ones += 1;
                return;
            }
            numbers.extend(std::iter::repeat_n(1, std::mem::take(&mut ones)));
            numbers.push(number);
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
                split = self.store(&numbers).map(|numbers| (pattern, numbers));
            }
        }
        self.scratch = (text, numbers);
        split.unwrap_or_else(|| (self.literal(message), Numbers::default()))
    }

    pub fn get(&self, pattern: Pattern, numbers: Numbers) -> Cow<'_, str> {
        let pattern = self.text(pattern);
        let Some(offset) = numbers.0.checked_sub(1) else {
            return pattern.into();
        };
        let mut list = &self.lists[offset as usize..];
        let mut next = || decode_varint(&mut list).expect("`store` wrote it");
        let (mut left, mut copied, mut text) = (next(), 0, String::new());
        each_number(pattern, |place, _| {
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
        self.forms[pattern.0.index()]
    }

    fn literal(&mut self, text: &str) -> Pattern {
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

/// Finds the sequence number of a flat marker, or else the call counts of a stacked one. Gives the
/// form that it took the text for.
fn each_number(text: &str, mut take: impl FnMut(Range<usize>, u64)) -> Form {
    let bytes = text.as_bytes();
    let number_at = |start: usize, closer: u8| {
        let end = start
            + bytes[start..]
                .iter()
                .take_while(|byte| byte.is_ascii_digit())
                .count();
        // With a leading zero, it would not be written back as it stood.
        (bytes.get(end) == Some(&closer) && bytes[start] != b'0').then_some(())?;
        Some((start..end, text[start..end].parse().ok()?))
    };
    let mut opener = b':';
    for at in memchr::memchr_iter(b'#', bytes) {
        if at > 0 && bytes[at - 1] == opener {
            opener = b'/';
            match bytes[at + 1..] {
                [b'1', b'@', ..] => take(at + 1..at + 2, 1),
                _ => number_at(at + 1, b'@')
                    .into_iter()
                    .for_each(|(place, number)| take(place, number)),
            }
        }
    }
    if opener == b'/' {
        return Form::Stacked;
    }
    let sequence = text
        .find("|seqNr=")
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
            assert_eq!(messages.add(first).0, messages.add(second).0);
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
            for (text, (pattern, numbers)) in texts.iter().zip(stored) {
                prop_assert_eq!(&messages.get(pattern, numbers), text);
                prop_assert_eq!(names(messages.text(pattern)), names(text));
            }
        }
    }
}
