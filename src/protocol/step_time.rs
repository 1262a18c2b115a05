//! The wall time of one step of a run with `--every`. It is the text of a note.

use std::fmt;

use super::named::named;

named! {
    /// Whether a step was recorded, and why.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub enum Recorded {
        No = "no",
        /// It is the one in N.
        Regular = "regular",
        AfterSlow = "after_slow",
        /// It was due, but the run's files had no room for it.
        NoRoom = "no_room",
    }
}

impl Recorded {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name() == name)
    }

    pub fn is_so(self) -> bool {
        matches!(self, Self::Regular | Self::AfterSlow)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(agent), derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(not(agent), serde(try_from = "String", into = "String"))]
pub struct StepTime {
    /// From 0.
    pub index: u64,
    /// Switching the recording on or off lies between two steps.
    pub start: u64,
    pub end: u64,
    pub recorded: Recorded,
}

impl StepTime {
    pub fn wall_ns(&self) -> u64 {
        self.end - self.start
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        let mut number = || words.next()?.parse::<u64>().ok();
        let (index, start, wall_ns) = (number()?, number()?, number()?);
        Some(Self {
            index,
            start,
            end: start.checked_add(wall_ns)?,
            recorded: Recorded::named(words.next()?)?,
        })
    }
}

/// Far slower than usual. On a busy host, a short step can lose a few milliseconds by chance.
pub fn is_slow(wall_ns: u64, usual_ns: u64) -> bool {
    const LEAST_NS: u64 = 10_000_000;
    wall_ns.saturating_sub(usual_ns) > usual_ns.max(LEAST_NS)
}

impl fmt::Display for StepTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (wall_ns, recorded) = (self.wall_ns(), self.recorded.name());
        write!(f, "{} {} {wall_ns} {recorded}", self.index, self.start)
    }
}

impl From<StepTime> for String {
    fn from(step: StepTime) -> Self {
        step.to_string()
    }
}

impl TryFrom<String> for StepTime {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| format!("`{text:.80}` is no step's time"))
    }
}
