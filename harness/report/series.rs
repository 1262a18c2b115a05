//! `--compare`: what changed over several runs, and which cases are flaky.

use std::collections::BTreeMap;
use std::iter;

use serde::Serialize;
use serde_json::json;

use crate::model::{CaseResult, Outcome, Setup, SkipCategory, Status};

#[derive(Serialize)]
pub struct Series {
    schema: u32,
    reports: Vec<Run>,
    /// Those with something to tell.
    cases: Vec<Course>,
}

#[derive(Serialize)]
struct Run {
    file: String,
    started: Option<String>,
    duration_ns: Option<u64>,
    totals: String,
    /// The gates that did not hold for a reason other than its cases.
    faults: Vec<String>,
    /// From the run before it.
    differences: Vec<String>,
}

#[derive(Serialize)]
struct Course {
    name: String,
    /// In each report; `None` where it did not run.
    statuses: Vec<Option<Status>>,
    change: Option<Change>,
    flaky: Option<&'static str>,
}

/// A case's last verdict, against the one before.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Change {
    NewlyFailing,
    StillFailing,
    NoLongerTested,
    NewlyPassing,
    Earlier,
}

const HEADINGS: [(Change, &str); 5] = [
    (Change::NewlyFailing, "Newly failing"),
    (Change::StillFailing, "Still failing"),
    (Change::NoLongerTested, "No longer tested"),
    (Change::NewlyPassing, "Newly passing"),
    (Change::Earlier, "Changed before the last run"),
];

impl Series {
    /// Runs go by their dates. Those without one come first, in the order given.
    pub fn of(mut runs: Vec<(String, Outcome)>) -> Self {
        runs.sort_by_key(|(_, run)| run.period.as_ref().map(|it| it.started.clone()));
        let setups: Vec<_> = runs.iter().map(|(_, run)| &run.setup).collect();
        let mut results = BTreeMap::<&str, Vec<_>>::new();
        for (index, (_, run)) in runs.iter().enumerate() {
            let ran = |case: &&CaseResult| case.skip_category() != Some(SkipCategory::NotRun);
            for case in run.cases.iter().filter(ran) {
                results
                    .entry(&case.name)
                    .or_insert_with(|| vec![None; runs.len()])[index] = Some(case);
            }
        }
        let is_complete = runs
            .last()
            .is_some_and(|(_, run)| run.setup.asks_for_all() && run.setup.shard.is_none());
        let course = |(name, results): (&str, Vec<Option<&CaseResult>>)| {
            let statuses: Vec<_> = results
                .iter()
                .map(|it| it.map(CaseResult::status))
                .collect();
            let (change, flaky) = (change(&statuses, is_complete), flakiness(&results, &setups));
            (change.is_some() || flaky.is_some()).then(|| Course {
                name: name.to_owned(),
                statuses,
                change,
                flaky,
            })
        };
        let before = iter::once(None).chain(setups.iter().copied().map(Some));
        let reports = iter::zip(&runs, before).map(|((file, run), before)| Run {
            file: file.clone(),
            started: run.period.as_ref().map(|it| it.started.clone()),
            duration_ns: run.period.as_ref().map(|it| it.duration_ns),
            totals: run.totals(),
            faults: run.faults.iter().map(|it| it.gate.name()).collect(),
            differences: before
                .map(|it| differences(it, &run.setup))
                .unwrap_or_default(),
        });
        Self {
            schema: 1,
            reports: reports.collect(),
            cases: results.into_iter().filter_map(course).collect(),
        }
    }

    pub fn json(&self) -> String {
        format!("{:#}\n", json!(self))
    }

    /// As (heading, lines). Empty lists are left out.
    pub fn sections(&self) -> Vec<(&'static str, String)> {
        let mut sections = vec![(
            "Reports, oldest first",
            self.reports.iter().map(Run::lines).collect(),
        )];
        for (change, heading) in HEADINGS {
            let cases = self
                .cases
                .iter()
                .filter(|it| it.change == Some(change) && it.flaky.is_none());
            sections.push((heading, cases.map(Course::line).collect()));
        }
        let flaky = self.cases.iter().filter(|it| it.flaky.is_some());
        sections.push(("Flaky", flaky.map(Course::line).collect()));
        sections.retain(|(_, lines): &(_, String)| !lines.is_empty());
        if self.cases.is_empty() {
            sections.push((
                "Cases",
                "None changed its verdict, and none is flaky.\n".to_owned(),
            ));
        }
        sections
    }
}

impl Run {
    fn lines(&self) -> String {
        let date = self.started.as_deref().unwrap_or("no date");
        let time = self
            .duration_ns
            .map(|ns| format!(", for {:.1} s", ns as f64 / 1e9));
        let faults = self
            .faults
            .iter()
            .map(|it| format!("    the gate {it} did not hold\n"));
        let differences = self
            .differences
            .iter()
            .map(|it| format!("    changed {it}\n"));
        let notes: String = faults.chain(differences).collect();
        format!(
            "{} ({date}{}): {}\n{notes}",
            self.file,
            time.unwrap_or_default(),
            self.totals
        )
    }
}

impl Course {
    fn line(&self) -> String {
        let word = |status: &Option<Status>| status.map_or("----".to_owned(), Status::name);
        let words: Vec<_> = self.statuses.iter().map(word).collect();
        let why = self.flaky.map(|why| format!(": {why}")).unwrap_or_default();
        format!("{}  {}{why}\n", words.join(" "), self.name)
    }
}

/// The selection follows from the seed and the flags.
fn differences(before: &Setup, after: &Setup) -> Vec<String> {
    let mut differences = before.differences(after);
    differences.retain(|it| !it.starts_with("selection"));
    differences
}

/// `is_complete` says that the last run asked for every case.
fn change(statuses: &[Option<Status>], is_complete: bool) -> Option<Change> {
    use Status::{Fail, Pass, Skip};

    let (&last, earlier) = statuses.split_last()?;
    let before = earlier.iter().rev().find_map(|&it| it);
    match (before, last) {
        (Some(Fail), Some(Fail)) => Some(Change::StillFailing),
        (_, Some(Fail)) => Some(Change::NewlyFailing),
        (Some(Fail | Skip), Some(Pass)) => Some(Change::NewlyPassing),
        (Some(Pass | Fail), Some(Skip)) => Some(Change::NoLongerTested),
        (Some(was @ (Pass | Fail)), None) if is_complete || was == Fail => {
            Some(Change::NoLongerTested)
        }
        _ => (earlier.iter().flatten().any(|&it| Some(it) != before)).then_some(Change::Earlier),
    }
}

fn flakiness(results: &[Option<&CaseResult>], setups: &[&Setup]) -> Option<&'static str> {
    let ran = iter::zip(results, setups).filter_map(|(case, &setup)| Some(((*case)?, setup)));
    let judged: Vec<_> = ran.filter(|it| it.0.status() != Status::Skip).collect();
    let turns: Vec<_> = judged
        .windows(2)
        .filter(|it| it[0].0.status() != it[1].0.status())
        .collect();
    let is_known = |setup: &Setup| setup.profiler.is_some();
    match turns[..] {
        _ if judged.iter().any(|it| it.0.flaky.is_some()) => {
            Some("it failed and passed within one run")
        }
        [] => None,
        [turn] => (is_known(turn[0].1) && differences(turn[0].1, turn[1].1).is_empty())
            .then_some("its verdict turned, with the same seed, profiler and environment"),
        _ => Some("its verdict turned more than once"),
    }
}

#[cfg(test)]
mod tests {
    use super::{Change::*, *};

    #[test]
    fn the_last_verdict_is_held_against_the_one_before() {
        let status = |letter| "PFS".find(letter).map(|index| Status::ALL[index]);
        for (letters, is_complete, expected) in [
            ("P-F", false, Some(NewlyFailing)),
            ("PFF", false, Some(StillFailing)),
            ("SP", false, Some(NewlyPassing)),
            ("PS", false, Some(NoLongerTested)),
            ("P-", true, Some(NoLongerTested)),
            ("F-", false, Some(NoLongerTested)),
            ("FPP", false, Some(Earlier)),
            ("P-", false, None),
            ("P-P", true, None),
        ] {
            let statuses: Vec<_> = letters.chars().map(status).collect();
            assert_eq!(change(&statuses, is_complete), expected, "{letters}");
        }
    }
}
