//! Parses a range's text, in any of the forms that AMD's tools have written.

use std::borrow::Cow;
use std::ops::Range;

use crate::protocol::marker::{Sentinel, decode};

pub const BACKENDS: [&str; 3] = ["torch", "triton", "jax"];
/// The first field of a flat marker.
const SEQUENCE: &str = "|seqNr=";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Spells out all open frames.
    Stacked,
    /// `name:file:line|seqNr=7|tid=1|...`: one frame, whose path comes from its nesting.
    Flat,
    /// Any other text.
    Plain,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame<'a> {
    /// Decoded.
    pub name: Cow<'a, str>,
    /// 0 where the marker gives no count.
    pub call: u64,
    /// `file:line` or a sentinel; empty where the marker gives none.
    pub location: &'a str,
}

impl Frame<'_> {
    pub fn sentinel(&self) -> Option<Sentinel> {
        Sentinel::ALL
            .into_iter()
            .find(|sentinel| sentinel.location() == self.location)
    }
}

#[derive(Debug)]
pub struct Marker<'a> {
    pub form: Form,
    /// Outermost first, and never empty.
    pub frames: Vec<Frame<'a>>,
    /// `key=value` pieces, joined by `|`.
    fields: &'a str,
}

impl<'a> Marker<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (body, _) = split_backend(text);
        // A name may hold `|args=` too, but the real one follows the contexts.
        let contexts = find(body, ":#").unwrap_or(body.len());
        let (stack, arguments) = match find(&body[contexts..], "|args=") {
            Some(at) => (&body[..contexts + at], &body[contexts + at + 1..]),
            None => (body, ""),
        };
        let one = |name, location| {
            vec![Frame {
                name,
                call: 0,
                location,
            }]
        };
        let (form, frames, fields) = if let Some(frames) = stacked_frames(stack) {
            (Form::Stacked, frames, arguments)
        } else if let Some((name, location, fields)) = flat(body) {
            (Form::Flat, one(decode(name), location), fields)
        } else {
            (Form::Plain, one(body.into(), ""), "")
        };
        Self {
            form,
            frames,
            fields,
        }
    }

    /// The frame that this marker's own range stands for.
    pub fn innermost(&self) -> &Frame<'a> {
        self.frames.last().expect("a marker has a frame")
    }

    pub fn name(&self) -> &str {
        &self.innermost().name
    }

    pub fn field(&self, key: &str) -> Option<&'a str> {
        self.fields
            .split('|')
            .find_map(|field| field.strip_prefix(key)?.strip_prefix('='))
            .filter(|&value| value != "n/a")
    }

    /// The innermost frame's arguments, decoded: `(f32[2x2])`.
    pub fn arguments(&self) -> Option<String> {
        const ESCAPES: [(&str, &str); 5] = [
            ("%7C", "|"),
            ("%3B", ";"),
            ("%0D", "\r"),
            ("%0A", "\n"),
            ("%25", "%"),
        ];
        let text = self.field("args").filter(|&text| text != "()")?;
        let undo = |text: String, &(code, plain): &(&str, &str)| text.replace(code, plain);
        Some(ESCAPES.iter().fold(text.to_owned(), undo))
    }
}

/// As `str::find`, which takes longer to prepare a search than a marker takes to search. The piece's
/// last byte should be rare.
fn find(text: &str, piece: &str) -> Option<usize> {
    let (text, piece) = (text.as_bytes(), piece.as_bytes());
    let mut ends = memchr::memchr_iter(*piece.last()?, text).map(|last| last + 1);
    Some(ends.find(|&end| text[..end].ends_with(piece))? - piece.len())
}

/// Takes a final `|backend` off a marker.
pub fn split_backend(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once('|') {
        Some((body, backend)) if BACKENDS.contains(&backend) => (body, Some(backend)),
        _ => (text, None),
    }
}

/// `None` if `body` is not in the stacked format.
fn stacked_frames(body: &str) -> Option<Vec<Frame<'_>>> {
    let cut = find(body, ":#")?;
    let (names, mut contexts) = (&body[..cut], pieces(&body[cut + 1..]));
    let has_escapes = names.contains('%');
    let mut frames = Vec::with_capacity(memchr::memchr_iter(b'/', names.as_bytes()).count() + 1);
    for name in pieces(names) {
        let context = contexts.next()?.strip_prefix('#')?;
        let at = context.bytes().position(|byte| byte == b'@')?;
        frames.push(Frame {
            name: if has_escapes {
                decode(name)
            } else {
                name.into()
            },
            call: context[..at].parse().ok()?,
            location: &context[at + 1..],
        });
    }
    contexts.next().is_none().then_some(frames)
}

/// As `split('/')`, which is several times slower on such short pieces.
fn pieces(text: &str) -> impl Iterator<Item = &str> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'/', text.as_bytes()).chain([text.len()]);
    ends.map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}

/// The name, the location and the fields.
fn flat(body: &str) -> Option<(&str, &str, &str)> {
    let at = find(body, SEQUENCE)?;
    let (head, fields) = (&body[..at], &body[at + 1..]);
    if let Some(name) = head.strip_suffix(":n/a") {
        return Some((name, "", fields));
    }
    let (rest, line) = head.rsplit_once(':')?;
    let (name, _) = rest.rsplit_once(':')?;
    line.parse::<u64>().ok()?;
    Some((name, &head[name.len() + 1..], fields))
}

/// Finds the call counts of a stacked marker, or else the sequence number of a flat one, with their
/// places. It gives the form that it took the text for, which only [`Marker::parse`] can confirm.
pub fn each_number(text: &[u8], mut take: impl FnMut(Range<usize>, u64)) -> Form {
    let mut opener = b':';
    for at in memchr::memchr_iter(b'#', text) {
        if at > 0 && text[at - 1] == opener {
            opener = b'/';
            if let Some((place, number)) = number_at(text, at + 1, b'@') {
                take(place, number);
            }
        }
    }
    if opener == b'/' {
        return Form::Stacked;
    }
    let sequence = memchr::memchr_iter(b'|', text)
        .find(|&at| text[at..].starts_with(SEQUENCE.as_bytes()))
        .and_then(|at| number_at(text, at + SEQUENCE.len(), b'|'));
    if let Some((place, number)) = sequence {
        take(place, number);
    }
    Form::Flat
}

/// The number from `start` up to `closer`, and its place. It is never 0.
fn number_at(text: &[u8], start: usize, closer: u8) -> Option<(Range<usize>, u64)> {
    let (mut end, mut number) = (start, 0_u64);
    while let Some(digit @ b'0'..=b'9') = text.get(end) {
        number = number
            .checked_mul(10)?
            .checked_add(u64::from(digit - b'0'))?;
        end += 1;
    }
    // With a leading zero, it would not be written back as it stood.
    (end > start && text.get(end) == Some(&closer) && text[start] != b'0')
        .then_some((start..end, number))
}

/// The record that autograd's engine opens around each node.
pub fn is_engine_step(name: &str) -> bool {
    name.starts_with("autograd::engine::evaluate_function")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::protocol::marker::{encode, join};

    fn seen(text: &str) -> (Form, String, &str, Option<&str>, Option<String>) {
        let marker = Marker::parse(text);
        let location = marker.frames.last().unwrap().location;
        let (name, arguments) = (marker.innermost().name.to_string(), marker.arguments());
        (
            marker.form,
            name,
            location,
            split_backend(text).1,
            arguments,
        )
    }

    #[test]
    fn the_documented_example_is_written_and_read() {
        let text = "nn.Module.Net.forward/aten::matmul/aten::mm:#2@train.py:42/#1@aten.nested:0/#1@aten.nested:0|torch";
        let frames = [
            ("nn.Module.Net.forward", 2, "train.py:42"),
            ("aten::matmul", 1, "aten.nested:0"),
            ("aten::mm", 1, "aten.nested:0"),
        ];
        assert_eq!(join(frames.into_iter(), "torch"), text);
        let marker = Marker::parse(text);
        assert_eq!(split_backend(text).1, Some("torch"));
        assert_eq!(
            marker.frames,
            frames.map(|(name, call, location)| Frame {
                name: name.into(),
                call,
                location
            })
        );
        assert_eq!(marker.innermost().sentinel(), Some(Sentinel::Nested));
    }

    #[test]
    fn only_a_known_backend_is_a_suffix() {
        assert_eq!(split_backend("op:#1@x:1|triton").1, Some("triton"));
        for text in ["op|bogus", "op|Torch", ""] {
            let marker = Marker::parse(text);
            assert_eq!(
                (split_backend(text).1, &*marker.innermost().name),
                (None, text)
            );
        }
    }

    #[test]
    fn arguments_are_no_part_of_the_location() {
        let arguments = Some("(f32[2x2], s=a|b/#c%7C)".to_owned());
        assert_eq!(
            seen("op:#1@x:1|args=(f32[2x2], s=a%7Cb/#c%257C)|torch"),
            (Form::Stacked, "op".into(), "x:1", Some("torch"), arguments)
        );
        assert_eq!(
            seen("a|args=b:#1@x:1"),
            (Form::Stacked, "a|args=b".into(), "x:1", None, None)
        );
    }

    #[test]
    fn flat_markers_have_one_frame_and_fields() {
        let text = "aten::add:n/a|seqNr=7|tid=11|ftid=13|ltid=17|scope=FUNCTION|args=(...)|torch";
        let arguments = Some("(...)".to_owned());
        assert_eq!(
            seen(text),
            (Form::Flat, "aten::add".into(), "", Some("torch"), arguments)
        );
        let threads = ["tid", "ftid", "ltid"].map(|key| Marker::parse(text).field(key));
        assert_eq!(threads, [Some("11"), Some("13"), Some("17")]);

        let text = "nn.Module.Linear.forward:net.py:19|seqNr=n/a|tid=n/a|scope=n/a|args=()";
        let name = "nn.Module.Linear.forward".to_owned();
        assert_eq!(seen(text), (Form::Flat, name, "net.py:19", None, None));
        assert_eq!(Marker::parse(text).field("tid"), None);
    }

    #[test]
    fn other_text_is_a_plain_name() {
        for text in [
            "run/iteration",
            "a::b|seqNr=1",
            "a/b:#1@x:1",
            "a:#1@x:1/#1@x:2",
            "a:#one@x:1",
        ] {
            assert_eq!(seen(text), (Form::Plain, text.into(), "", None, None));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn any_names_come_back_whole(names in prop::collection::vec("(:|#|/|@|%|2F|23|25|\\|torch|\n|é|a){1,8}", 1..5)) {
            let encoded: Vec<String> = names.iter().map(|name| encode(name)).collect();
            let text = join(encoded.iter().map(|name| (&**name, 1, "a:#b@c.py:1")), "torch");
            let marker = Marker::parse(&text);
            prop_assert_eq!(marker.frames.iter().map(|frame| &*frame.name).collect::<Vec<_>>(), names);
            prop_assert_eq!(marker.innermost().location, "a:#b@c.py:1");
        }
    }
}
