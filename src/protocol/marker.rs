//! The stacked marker format: `outer/inner:#1@a.py:3/#1@aten.nested:0|torch`.

use std::borrow::Cow;

pub const BACKENDS: [&str; 3] = ["torch", "triton", "jax"];

/// The locations that stand in for `file:line` on frames from the C++ tier.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sentinel {
    /// An operator with no frame around it.
    Top,
    Nested,
    /// An autograd node with a sequence number.
    Backward,
    /// An autograd node without one.
    Engine,
}

impl Sentinel {
    pub const ALL: [Self; 4] = [Self::Top, Self::Nested, Self::Backward, Self::Engine];

    pub fn location(self) -> &'static str {
        match self {
            Self::Top => "aten:0",
            Self::Nested => "aten.nested:0",
            Self::Backward => "autograd.bwd:0",
            Self::Engine => "autograd.engine:0",
        }
    }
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

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Marker<'a> {
    /// Outermost first, and never empty.
    pub frames: Vec<Frame<'a>>,
    pub backend: Option<&'a str>,
}

impl<'a> Marker<'a> {
    /// Text that is not in the stacked format, such as a plain ROCTX label, is one frame.
    pub fn parse(text: &'a str) -> Self {
        let (body, backend) = split_backend(text);
        let frames = stacked_frames(body).unwrap_or_else(|| {
            vec![Frame {
                name: body.into(),
                call: 0,
                location: "",
            }]
        });
        Self { frames, backend }
    }

    /// The frame that this marker's own range stands for.
    pub fn innermost(&self) -> &Frame<'a> {
        self.frames.last().expect("a marker has a frame")
    }
}

/// Takes a final `|backend` off a marker.
pub fn split_backend(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once('|') {
        Some((body, backend)) if BACKENDS.contains(&backend) => (body, Some(backend)),
        _ => (text, None),
    }
}

/// `None` if `body` is not in the stacked format.
pub fn stacked_frames(body: &str) -> Option<Vec<Frame<'_>>> {
    let cut = body.find(":#")?;
    let mut contexts = body[cut + 1..].split('/');
    let frames = body[..cut]
        .split('/')
        .map(|name| {
            let (call, location) = contexts.next()?.strip_prefix('#')?.split_once('@')?;
            Some(Frame {
                name: decode(name),
                call: call.parse().ok()?,
                location,
            })
        })
        .collect();
    contexts.next().map_or(frames, |_| None)
}

/// Escapes a name. Beyond AMD's `%` and `/`, the `#` of `:#` is escaped, as it would end the names.
pub fn encode(name: &str) -> String {
    if name.is_empty() {
        return "<anonymous>".to_owned();
    }
    name.replace('%', "%25")
        .replace('/', "%2F")
        .replace(":#", ":%23")
}

pub fn decode(name: &str) -> Cow<'_, str> {
    if !name.contains('%') {
        return name.into();
    }
    name.replace("%2F", "/")
        .replace(":%23", ":#")
        .replace("%25", "%")
        .into()
}

/// Joins frames, given outermost first as (encoded name, call, location), into a marker.
pub fn join<'a>(
    frames: impl Iterator<Item = (&'a str, u64, &'a str)> + Clone,
    backend: &str,
) -> String {
    let mut text = String::with_capacity(512);
    for (index, (name, _, _)) in frames.clone().enumerate() {
        if index > 0 {
            text.push('/');
        }
        text.push_str(name);
    }
    for (index, (_, call, location)) in frames.enumerate() {
        text.push(if index == 0 { ':' } else { '/' });
        text.push('#');
        push_number(&mut text, call);
        text.push('@');
        text.push_str(location);
    }
    if !backend.is_empty() {
        text.extend(["|", backend]);
    }
    text
}

/// `write!` would cost more than the rest of a frame.
fn push_number(text: &mut String, number: u64) {
    if number >= 10 {
        push_number(text, number / 10);
    }
    text.push(char::from(b'0' + (number % 10) as u8));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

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
        assert_eq!(marker.backend, Some("torch"));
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
    fn any_count_is_written_whole() {
        for call in [0, 9, 10, 101, u64::MAX] {
            let text = join([("op", call, "x:1")].into_iter(), "");
            assert_eq!(text, format!("op:#{call}@x:1"));
        }
    }

    #[test]
    fn names_are_escaped_as_amd_escapes_them() {
        assert_eq!(encode("a/b%2F"), "a%2Fb%252F");
        assert_eq!(encode("Optimizer.step#SGD.step"), "Optimizer.step#SGD.step");
        assert_eq!(encode("step:#3"), "step:%233");
        assert_eq!(encode(""), "<anonymous>");
    }

    #[test]
    fn only_a_known_backend_is_a_suffix() {
        assert_eq!(Marker::parse("op:#1@x:1|triton").backend, Some("triton"));
        for text in ["op|bogus", "op|Torch", ""] {
            let marker = Marker::parse(text);
            assert_eq!((marker.backend, &*marker.innermost().name), (None, text));
        }
    }

    #[test]
    fn other_text_stays_whole() {
        for text in [
            "run/iteration",
            "a/b:#1@x:1",
            "a:#1@x:1/#1@x:2",
            "a:#one@x:1",
        ] {
            assert_eq!(
                Marker::parse(text).frames,
                [Frame {
                    name: text.into(),
                    call: 0,
                    location: ""
                }]
            );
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
