//! A fact about a process. The spool holds it as `name=value`, and a database as a row of metadata.

use super::named::named;

named! {
    /// What a note tells. `docs/formats.md` describes the values.
    #[derive(Debug, Clone, PartialEq, Eq)]
    #[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
    #[cfg_attr(not(agent), serde(from = "String", into = "String"))]
    pub enum Topic {
        Command = "command",
        Counters = "counters",
        /// The time up to which `--max-size` has dropped the records of a run with `--every`.
        DetailFrom = "detail_from",
        Dropped = "dropped",
        /// In Parquet, how many of the first parts have gone for that, but for their steps.
        DroppedParts = "dropped_parts",
        Format = "format",
        /// A GPU's agent index and its UUID.
        Gpu = "gpu",
        /// From `true` to `false`, ranges are recorded only for a graph's sake. It is not stored.
        Outside = "outside",
        /// See [`Overhead`].
        Overhead = "overhead",
        /// Why the trace is partial.
        Problem = "problem",
        Rank = "rank",
        /// In an export, the roofs of the process's device, as JSON.
        Roofs = "roofs",
        Run = "run",
        Selection = "selection",
        /// A [`super::step_time::StepTime`].
        Step = "step",
        Tier = "tier",
        Torch = "torch",
        Tracer = "tracer",
        Unread = "unread",
        Version = "version",
        Warning = "warning",
        Window = "window",
        /// The time at which the window closed. A live range can outlast it.
        WindowClosed = "window_closed",
        /// The time of the last record, if the process died while its window was open.
        WindowOpen = "window_open",
        Worker = "worker",
        ..
        /// One of a later release, which is passed on as it is.
        Other(String),
    }
}

impl From<String> for Topic {
    fn from(name: String) -> Self {
        let known = Self::ALL.into_iter().find(|known| known.name() == name);
        known.unwrap_or(Self::Other(name))
    }
}

impl From<Topic> for String {
    fn from(topic: Topic) -> Self {
        match topic {
            Topic::Other(name) => name,
            known => known.name().to_owned(),
        }
    }
}

/// A [`Topic::Problem`], which is all that shows of a kill for want of memory.
#[allow(dead_code, reason = "the agent is gone by then")]
pub const ENDED_ABRUPTLY: &str = "the process ended abruptly (a signal, a crash, exec or os._exit)";

/// The text of a [`super::records::Record::Note`].
pub fn encode(topic: Topic, value: &str) -> String {
    format!("{}={value}", String::from(topic))
}

pub fn decode(text: &str) -> Option<(Topic, &str)> {
    let (name, value) = text.split_once('=')?;
    Some((name.to_owned().into(), value))
}

/// The nanoseconds that recording adds to each of these; 0 where that was not measured.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Overhead {
    /// A range with a sentinel for its location.
    pub operator: u64,
    /// A range of the Python tier.
    pub scope: u64,
    /// The launch of a kernel, a copy or a fill.
    pub launch: u64,
}

impl Overhead {
    /// From a process's notes, each of which has some of the figures: `operator=210 scope=140`.
    pub fn read<'a>(notes: impl Iterator<Item = &'a str> + Clone) -> Self {
        let figure = |name| {
            let mut words = notes.clone().flat_map(str::split_whitespace);
            (words.find_map(|word| word.strip_prefix(name)?.parse().ok())).unwrap_or(0)
        };
        Self {
            operator: figure("operator="),
            scope: figure("scope="),
            launch: figure("launch="),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_overhead_is_gathered_from_several_notes() {
        let read = Overhead::read(["operator=210 later=1 scope=x", "launch=1500"].into_iter());
        assert_eq!((read.operator, read.scope, read.launch), (210, 0, 1500));
    }

    #[test]
    fn a_note_comes_back_even_if_its_topic_is_unknown() {
        assert_eq!(
            decode("window_closed=a=b"),
            Some((Topic::WindowClosed, "a=b"))
        );
        let topics = Topic::ALL.into_iter();
        for topic in topics.chain([Topic::Other("later".to_owned())]) {
            assert_eq!(decode(&encode(topic.clone(), "1")), Some((topic, "1")));
        }
    }
}
