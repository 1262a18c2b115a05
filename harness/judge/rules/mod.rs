//! The rules that need no reference: what holds in any trace, of any tool and device.

mod device;
mod host;

use std::collections::BTreeMap;

use optrace::support::terminal::duration;
use serde::Serialize;

use crate::evidence::survey::Trace;
use crate::evidence::{Activity, Listing, Range};

/// Some tools cut each time to whole microseconds.
const SLACK_NS: u64 = 1000;
const EXAMPLES: usize = 3;
const NAME_CHARACTERS: usize = 70;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    Readable,
    Whole,
    Times,
    UniqueIds,
    Nesting,
    Parents,
    Paths,
    BackwardIds,
    ListedOnce,
    KernelLength,
    AfterLaunch,
    OneClock,
    HasLaunch,
    HasKernel,
    StreamOrder,
    StreamOverlap,
    BeforeWait,
}

/// Each rule, with what it claims.
#[rustfmt::skip]
pub const RULES: [(Rule, &str); 17] = [
    (Rule::Readable, "the file can be read to its end"),
    (Rule::Whole, "a database does not say that it is partial"),
    (Rule::Times, "a record has its times, and does not end before it starts"),
    (Rule::UniqueIds, "no two ranges or calls share an id"),
    (Rule::Nesting, "the ranges of one thread nest"),
    (Rule::Parents, "a record starts inside the one that it names as its parent"),
    (Rule::Paths, "a stacked marker begins with the path of the range around it"),
    (Rule::BackwardIds, "a sequence number belongs to one backward node"),
    (Rule::ListedOnce, "no device work is listed twice"),
    (Rule::KernelLength, "a kernel takes some time"),
    (Rule::AfterLaunch, "work starts after its launch"),
    (Rule::OneClock, "the device's times are within 10 s of the host's"),
    (Rule::HasLaunch, "work has its launch, in a trace that has launches"),
    (Rule::HasKernel, "a launch has its kernel"),
    (Rule::StreamOrder, "a stream runs a thread's kernels in the order of their launches"),
    (Rule::StreamOverlap, "a stream runs one kernel at a time"),
    (Rule::BeforeWait, "work ends before the next wait for its device does"),
];

#[derive(Debug, Default, Serialize)]
pub struct Count {
    pub tested: u64,
    pub broken: u64,
    pub examples: Vec<String>,
}

/// What the rules found in the traces so far.
#[derive(Default)]
pub struct Tally {
    /// Only the rules that had something to test.
    pub counts: BTreeMap<Rule, Count>,
    /// What a rule could not decide, and how often.
    pub undecided: BTreeMap<&'static str, u64>,
    file: String,
    /// The earliest time of the process, from which examples count.
    origin: u64,
}

impl Tally {
    /// `name` comes before each example.
    pub fn add(&mut self, trace: &Trace, name: &str) {
        self.file = name.to_owned();
        let error = trace.processes.as_ref().err();
        self.test(Rule::Readable, error.is_none(), |_| {
            error.map(|it| format!("{it:#}")).unwrap_or_default()
        });
        if ["rocpd", "Parquet"].contains(&trace.format) && error.is_none() {
            let losses = &trace.losses;
            self.test(Rule::Whole, losses.is_empty(), |_| losses.join("; "));
        }
        for listing in trace.processes.iter().flatten() {
            self.apply(listing);
        }
    }

    fn apply(&mut self, listing: &Listing) {
        let ranges = listing
            .ranges
            .iter()
            .chain(&listing.calls)
            .chain(&listing.frames);
        let work = listing.activities.iter().map(|(_, work)| work);
        let of_ranges = ranges.map(|it| (it.name(), it.start, it.end));
        let all = of_ranges.chain(work.map(|it| (name_of(it), it.start, it.end)));
        self.origin = (all.clone().map(|it| it.1).filter(|&it| it > 0).min()).unwrap_or(0);
        // A time of 0 is a missing one, unless the trace's clock starts with it.
        let is_missing = |start| start == 0 && self.origin > device::LONGEST_DELAY_NS;
        let all: Vec<_> = all.map(|it| (it, is_missing(it.1))).collect();
        for ((name, start, end), is_missing) in all {
            self.test(
                Rule::Times,
                start <= end && !is_missing,
                |it| match is_missing {
                    true => format!("{} starts at the time 0", short(name)),
                    false => format!(
                        "{} ends {} before it starts",
                        it.at(name, start),
                        duration(start - end)
                    ),
                },
            );
        }
        host::apply(listing, self);
        device::apply(listing, self);
    }

    fn test(&mut self, rule: Rule, holds: bool, example: impl FnOnce(&Self) -> String) {
        let is_wanted =
            !holds && (self.counts.get(&rule)).is_none_or(|it| it.examples.len() < EXAMPLES);
        let example = is_wanted.then(|| format!("{}{}", self.file, example(self)));
        let count = self.counts.entry(rule).or_default();
        count.tested += 1;
        count.broken += u64::from(!holds);
        count.examples.extend(example);
    }

    fn leave_open(&mut self, what: &'static str) {
        *self.undecided.entry(what).or_default() += 1;
    }

    fn at(&self, name: &str, start: u64) -> String {
        let micros = start.saturating_sub(self.origin) as f64 / 1e3;
        format!("{} (at {micros:.3} us)", short(name))
    }

    fn range(&self, range: &Range) -> String {
        self.at(range.name(), range.start)
    }

    fn work(&self, work: &Activity) -> String {
        self.at(name_of(work), work.start)
    }
}

fn name_of(activity: &Activity) -> &str {
    activity.work.kernel().unwrap_or("a copy or fill")
}

fn short(name: &str) -> String {
    match name.char_indices().nth(NAME_CHARACTERS) {
        Some((end, _)) => format!("{}...", &name[..end]),
        None => name.to_owned(),
    }
}
