//! A range's text, which spells out its path: `outer/inner:#2@train.py:3/#1@aten.nested:0|torch`.
//!
//! A flat one has a single frame: `inner:n/a|seqNr=7|tid=1|scope=FUNCTION|args=()|torch`.

use std::fmt;

use crate::model::Sentinel;

/// Outermost frame first, and never without one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Marker {
    pub frames: Vec<Frame>,
    pub backend: Option<&'static str>,
    /// Of a flat marker: the sentinel that its scope stands for, which a Python call's lacks.
    pub flat: Option<Option<Sentinel>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame {
    pub name: String,
    /// Which call of this name it is; 0 in a plain text.
    pub call: u64,
    /// `file:line` or a sentinel; empty in a plain text.
    pub location: String,
}

impl Frame {
    pub fn sentinel(&self) -> Option<Sentinel> {
        let mut all = Sentinel::ALL.into_iter();
        all.find(|sentinel| sentinel.location() == self.location)
    }
}

impl Marker {
    /// A text in any other form is the name of a single frame.
    pub fn parse(text: &str) -> Self {
        let ends_in = |backend| Some((text.strip_suffix(backend)?.strip_suffix('|')?, backend));
        let suffixed = ["torch", "triton", "jax"].into_iter().find_map(ends_in);
        let body = suffixed.map_or(text, |(body, _)| body);
        let plain = || Frame {
            name: body.to_owned(),
            call: 0,
            location: String::new(),
        };
        Self {
            frames: frames(body).unwrap_or_else(|| vec![plain()]),
            backend: suffixed.map(|(_, backend)| backend),
            flat: None,
        }
    }

    /// Also takes the forms that only other profilers write: flat, and stacked with arguments.
    pub fn parse_any(text: &str) -> Self {
        let body = text.split("|args=").next().unwrap_or(text);
        flat(body).unwrap_or_else(|| Self::parse(body))
    }

    /// Which of PyTorch's records it is; `None` for a Python call, and for a plain text.
    pub fn role(&self) -> Option<Sentinel> {
        self.flat.unwrap_or_else(|| self.own().sentinel())
    }

    /// The frame that the marker's own range stands for.
    pub fn own(&self) -> &Frame {
        self.frames.last().expect("a marker has a frame")
    }

    /// The frames around its own.
    pub fn around(&self) -> &[Frame] {
        &self.frames[..self.frames.len() - 1]
    }

    pub fn is_plain(&self) -> bool {
        self.own().location.is_empty()
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let escape = |name: &str| {
            name.replace('%', "%25")
                .replace('/', "%2F")
                .replace(":#", ":%23")
        };
        let context = |frame: &Frame| format!("#{}@{}", frame.call, frame.location);
        let (names, contexts): (Vec<_>, Vec<_>) = self
            .frames
            .iter()
            .map(|frame| (escape(&frame.name), context(frame)))
            .unzip();
        write!(f, "{}:{}", names.join("/"), contexts.join("/"))?;
        self.backend
            .map_or(Ok(()), |backend| write!(f, "|{backend}"))
    }
}

fn frames(body: &str) -> Option<Vec<Frame>> {
    let (names, contexts) = body.split_once(":#")?;
    let names: Vec<_> = names.split('/').collect();
    let contexts: Vec<_> = contexts.split("/#").collect();
    let frame = |(name, context): (&&str, &&str)| {
        let (call, location) = context.split_once('@').filter(|_| !context.contains('/'))?;
        Some(Frame {
            name: unescape(name),
            call: call.parse().ok()?,
            location: location.to_owned(),
        })
    };
    (names.len() == contexts.len()).then(|| names.iter().zip(&contexts).map(frame).collect())?
}

fn flat(body: &str) -> Option<Marker> {
    let (head, fields) = body.split_once("|seqNr=")?;
    let name = head.strip_suffix(":n/a").or_else(|| {
        let (rest, line) = head.rsplit_once(':')?;
        line.parse::<u32>().ok().and(Some(rest.rsplit_once(':')?.0))
    })?;
    let mut fields = fields.split('|');
    let is_numbered = fields.next()?.parse::<u64>().is_ok();
    let role = match fields.find_map(|field| field.strip_prefix("scope="))? {
        "n/a" => None,
        "BACKWARD_FUNCTION" if is_numbered => Some(Sentinel::Backward),
        "BACKWARD_FUNCTION" => Some(Sentinel::Engine),
        _ => Some(Sentinel::Nested),
    };
    Some(Marker {
        frames: vec![Frame {
            name: unescape(name),
            call: 0,
            location: head[name.len() + 1..].to_owned(),
        }],
        backend: None,
        flat: Some(role),
    })
}

fn unescape(name: &str) -> String {
    if !name.contains('%') {
        return name.to_owned();
    }
    let unescaped = name.replace(":%23", ":#").replace("%2F", "/");
    unescaped.replace("%25", "%")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stacked_marker_has_a_frame_for_each_name() {
        let text = "a%2Fb%252F:%23/aten::mm:#2@x@y.py:42/#1@aten.nested:0|triton";
        let marker = Marker::parse(text);
        assert_eq!(marker.to_string(), text);
        let frames = marker.frames.iter();
        let frames: Vec<_> = frames
            .map(|it| (&*it.name, it.call, &*it.location))
            .collect();
        assert_eq!(
            frames,
            [
                ("a/b%2F:#", 2, "x@y.py:42"),
                ("aten::mm", 1, "aten.nested:0")
            ]
        );
        assert_eq!(marker.backend, Some("triton"));
    }

    #[test]
    fn only_the_four_literal_sentinels_count() {
        let sentinel = |location| Marker::parse(&format!("a:#1@{location}")).own().sentinel();
        let known = [
            "aten:0",
            "aten.nested:0",
            "autograd.bwd:0",
            "autograd.engine:0",
        ];
        assert_eq!(known.map(sentinel), Sentinel::ALL.map(Some));
        assert_eq!(["aten:1", "aten", "xaten:0"].map(sentinel), [None; 3]);
    }

    #[test]
    fn a_flat_marker_has_its_role_from_its_scope() {
        use Sentinel::*;
        for (head, number, scope, name, location, role) in [
            ("a::b:n/a", "7", "FUNCTION", "a::b", "n/a", Some(Nested)),
            (
                "B:n/a",
                "7",
                "BACKWARD_FUNCTION",
                "B",
                "n/a",
                Some(Backward),
            ),
            (
                "A:n/a",
                "n/a",
                "BACKWARD_FUNCTION",
                "A",
                "n/a",
                Some(Engine),
            ),
            ("a%2Fb:net.py:19", "n/a", "n/a", "a/b", "net.py:19", None),
        ] {
            let text = format!("{head}|seqNr={number}|tid=1|scope={scope}|args=(x)|torch");
            let marker = Marker::parse_any(&text);
            let own = marker.own();
            assert_eq!(
                (&*own.name, &*own.location, marker.role()),
                (name, location, role)
            );
            assert!(Marker::parse(&text).is_plain());
        }
    }

    #[test]
    fn any_other_text_is_one_plain_frame() {
        let counts = ["a/b:#1@x:1", "a:#1@x:1/#1@x:2", "a:#one@x:1", "a:#1@x/y:1"];
        for text in counts.into_iter().chain(["a/b", "a|Torch", "torch", ""]) {
            let marker = Marker::parse(text);
            assert!(marker.is_plain() && marker.around().is_empty(), "{text}");
            assert_eq!((&*marker.own().name, marker.backend), (text, None));
        }
    }
}
