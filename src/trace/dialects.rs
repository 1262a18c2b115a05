//! What a range's text says, in any of the forms that AMD's tools have written.

use crate::protocol::marker::{self, Frame};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Spells out all open frames.
    Stacked,
    /// `name:file:line|seqNr=7|tid=1|...`: one frame, whose path comes from its nesting.
    Flat,
    /// Any other text.
    Plain,
}

#[derive(Debug)]
pub struct Marker<'a> {
    pub form: Form,
    /// Outermost first, and never empty.
    pub frames: Vec<Frame<'a>>,
    /// The backend that the text ends in.
    pub suffix: Option<&'a str>,
    /// `key=value` pieces, joined by `|`.
    fields: &'a str,
}

impl<'a> Marker<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (body, suffix) = marker::split_backend(text);
        // A name may hold `|args=` too, but the real one follows the contexts.
        let contexts = body.find(":#").unwrap_or(body.len());
        let (stack, arguments) = match body[contexts..].find("|args=") {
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
        let (form, frames, fields) = if let Some(frames) = marker::stacked_frames(stack) {
            (Form::Stacked, frames, arguments)
        } else if let Some((name, location, fields)) = flat(body) {
            (Form::Flat, one(marker::decode(name), location), fields)
        } else {
            (Form::Plain, one(body.into(), ""), "")
        };
        Self {
            form,
            frames,
            suffix,
            fields,
        }
    }

    /// The name of the frame that this marker's own range stands for.
    pub fn name(&self) -> &str {
        &self.frames.last().expect("a marker has a frame").name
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

/// The name, the location and the fields.
fn flat(body: &str) -> Option<(&str, &str, &str)> {
    let at = body.find("|seqNr=")?;
    let (head, fields) = (&body[..at], &body[at + 1..]);
    if let Some(name) = head.strip_suffix(":n/a") {
        return Some((name, "", fields));
    }
    let (rest, line) = head.rsplit_once(':')?;
    let (name, _) = rest.rsplit_once(':')?;
    line.parse::<u64>().ok()?;
    Some((name, &head[name.len() + 1..], fields))
}

/// The record that autograd's engine opens around each node.
pub fn is_engine_step(name: &str) -> bool {
    name.starts_with("autograd::engine::evaluate_function")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(text: &str) -> (Form, String, &str, Option<&str>, Option<String>) {
        let marker = Marker::parse(text);
        let location = marker.frames.last().unwrap().location;
        let (name, arguments) = (marker.name().to_owned(), marker.arguments());
        (marker.form, name, location, marker.suffix, arguments)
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
        for text in ["run/iteration", "a::b|seqNr=1", "op|bogus", ""] {
            assert_eq!(seen(text), (Form::Plain, text.into(), "", None, None));
        }
    }
}
