//! The steps that the user has asked for, and the records that belong to them.

use std::ops::Range;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};

use super::sampled::Bursts;
use crate::support::glob::Patterns;
use crate::trace::Work;

#[derive(Default)]
pub struct Choice {
    /// A step ends where a range with a matching name does.
    pub marker: Patterns,
    pub selection: Option<Selection>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Selection {
    /// All after the warm-up.
    Steady,
    /// The first index and the last.
    Between(usize, usize),
}

impl FromStr for Selection {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let index = |text: &str| {
            let index = text.trim().parse();
            index
                .ok()
                .context("expected a step such as 3, steps such as 3-7 or 3-, or `steady`")
        };
        let (first, last) = match text.split_once('-') {
            _ if text == "steady" => return Ok(Self::Steady),
            Some((first, "")) => (index(first)?, usize::MAX),
            Some((first, last)) => (index(first)?, index(last)?),
            None => (index(text)?, index(text)?),
        };
        ensure!(first <= last, "the first step comes after the last");
        Ok(Self::Between(first, last))
    }
}

/// The records of a process that count.
#[derive(Debug, Clone)]
pub struct Window<'a> {
    pub time: Range<u64>,
    /// The host's time in the selected steps, and the launch of each piece of work.
    pub(super) steps: Option<(Bursts, &'a [u64])>,
}

impl Window<'_> {
    pub fn new(time: Range<u64>) -> Self {
        Self { time, steps: None }
    }

    /// For a region that starts then.
    pub fn has(&self, start: u64) -> bool {
        self.time.contains(&start) && self.steps.as_ref().is_none_or(|it| it.0.have(start))
    }

    /// Work belongs to the step that launched it. `index` is its place in the process.
    pub fn has_work(&self, index: usize, work: &Work) -> bool {
        let is_launched = |(time, launches): &(Bursts, &[u64])| {
            time.have(*launches.get(index).unwrap_or(&work.time.start))
        };
        self.time.contains(&work.time.start) && self.steps.as_ref().is_none_or(is_launched)
    }
}
