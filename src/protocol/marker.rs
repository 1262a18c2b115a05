//! Writes the stacked marker format: `outer/inner:#1@a.py:3/#1@aten.nested:0|torch`.

use std::borrow::Cow;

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

/// The length of what [`join`] gives for frames with these calls, whose names and locations have `bytes`.
#[allow(dead_code, reason = "only the collector keeps a size limit")]
pub fn length(bytes: usize, calls: impl Iterator<Item = u64>, backend: &str) -> usize {
    let frame = |call: u64| "//#@".len() + call.checked_ilog10().unwrap_or(0) as usize + 1;
    // The first name follows no `/`.
    let frames = calls.map(frame).sum::<usize>().saturating_sub(1);
    bytes + frames + backend.len() + usize::from(!backend.is_empty())
}

/// `write!` would cost more than the rest of a frame.
pub fn push_number(text: &mut String, number: u64) {
    if number >= 10 {
        push_number(text, number / 10);
    }
    text.push(char::from(b'0' + (number % 10) as u8));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_count_is_written_whole() {
        for call in [0, 9, 10, 101, u64::MAX] {
            let text = join([("op", call, "x:1")].into_iter(), "");
            assert_eq!(text, format!("op:#{call}@x:1"));
            for backend in ["", "torch"] {
                let text = join([("a", 1, "b"), ("c", call, "d")].into_iter(), backend);
                assert_eq!(length(4, [1, call].into_iter(), backend), text.len());
            }
        }
    }

    #[test]
    fn names_are_escaped_as_amd_escapes_them() {
        assert_eq!(encode("a/b%2F"), "a%2Fb%252F");
        assert_eq!(encode("Optimizer.step#SGD.step"), "Optimizer.step#SGD.step");
        assert_eq!(encode("step:#3"), "step:%233");
        assert_eq!(encode(""), "<anonymous>");
    }
}
