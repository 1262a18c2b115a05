//! `--check`: applies the rules that need no reference, and tells what they found.

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use optrace::support::terminal::{count, print, printable};
use serde::Serialize;
use serde_json::json;

use super::publish;
use crate::evidence::Listing;
use crate::evidence::survey::{self, Trace};
use crate::judge::rules::{Count, RULES, Rule, Tally};
use crate::model::{Exit, OrStop, Stop, word};

const SCHEMA: u32 = 1;
const LISTED: usize = 10;

#[derive(Serialize)]
struct Contents {
    file: String,
    format: &'static str,
    ranges: usize,
    calls: usize,
    kernels: usize,
    copies: usize,
}

impl Contents {
    fn of(trace: &Trace) -> Self {
        let sum = |of: fn(&Listing) -> usize| trace.processes.iter().flatten().map(of).sum();
        let kernels = sum(|it| {
            let work = it.activities.iter();
            work.filter(|it| it.1.work.kernel().is_some()).count()
        });
        Self {
            file: trace.name.display().to_string(),
            format: trace.format,
            ranges: sum(|it| it.ranges.len() + it.frames.len()),
            calls: sum(|it| it.calls.len()),
            kernels,
            copies: sum(|it| it.activities.len()) - kernels,
        }
    }
}

struct Checked {
    traces: Vec<Contents>,
    passed_over: Vec<PathBuf>,
    tally: Tally,
}

pub fn run(path: &Path, report: Option<&Path>) -> Result<Exit, Stop> {
    let (mut traces, mut tally) = (Vec::new(), Tally::default());
    let passed_over = survey::each(path, |trace| {
        let inside = trace.name.strip_prefix(path).unwrap_or(&trace.name);
        let name = path.is_dir().then(|| format!("{}: ", inside.display()));
        tally.add(&trace, &name.unwrap_or_default());
        traces.push(Contents::of(&trace));
    });
    let passed_over = passed_over.or_stop(Exit::Usage)?;
    if traces.is_empty() {
        let (path, formats) = (path.display(), survey::FORMATS);
        return Err(anyhow!("{path} holds no trace. --check reads {formats}")).or_stop(Exit::Usage);
    }
    let checked = Checked {
        traces,
        passed_over,
        tally,
    };
    if let Some(file) = report {
        publish::write(file, &checked.json()).or_stop(Exit::Environment)?;
    }
    print(&checked.text()).or_stop(Exit::Environment)?;
    Ok(checked.conclusion().0)
}

fn status(count: Option<&Count>) -> &'static str {
    count.map_or("SKIP", |it| if it.broken > 0 { "FAIL" } else { "PASS" })
}

impl Checked {
    fn conclusion(&self) -> (Exit, String) {
        let counts = &self.tally.counts;
        let broken = counts.iter().filter(|it| it.1.broken > 0);
        let broken: Vec<_> = broken.map(|it| word(it.0)).collect();
        if !broken.is_empty() {
            let text = format!("FAILED: these rules do not hold: {}", broken.join(", "));
            (Exit::Failed, text)
        } else if !counts.contains_key(&Rule::Times) {
            (
                Exit::Inconclusive,
                "INCONCLUSIVE: the trace has no records".to_owned(),
            )
        } else {
            let text = format!(
                "passed: {} of {} rules apply, and hold. Only a reference can show that a trace has all records, and the right names",
                counts.len(),
                RULES.len()
            );
            (Exit::Passed, text)
        }
    }

    fn text(&self) -> String {
        let mut lines = vec!["optrace trace check".to_owned()];
        lines.extend(self.traces.iter().take(LISTED).map(|it| {
            let [ranges, calls, kernels] = [
                (it.ranges, "range"),
                (it.calls, "call"),
                (it.kernels, "kernel"),
            ]
            .map(|(number, noun)| count(number, noun));
            let copies = it.copies;
            format!(
                "  {} ({}): {ranges}, {calls}, {kernels}, {copies} copies and fills",
                it.file, it.format
            )
        }));
        if let Some(more @ 1..) = self.traces.len().checked_sub(LISTED) {
            lines.push(format!("  and {}", count(more, "more trace")));
        }
        if let Some(first) = self.passed_over.first() {
            let files = count(self.passed_over.len(), "other file");
            lines.push(format!(
                "  passed over {files}, such as {}",
                first.display()
            ));
        }
        lines.push(String::new());
        for (rule, claim) in RULES {
            let found = self.tally.counts.get(&rule);
            let figures = match found {
                None => "nothing to test".to_owned(),
                Some(it) if it.broken == 0 => format!("{} tested", it.tested),
                Some(it) => format!("broken by {} of {}", it.broken, it.tested),
            };
            lines.push(format!(
                "{}  {:<15} {claim} ({figures})",
                status(found),
                word(rule)
            ));
            let examples = found.iter().flat_map(|it| &it.examples);
            lines.extend(examples.map(|example| format!("        {example}")));
        }
        lines.push(String::new());
        let undecided = self.tally.undecided.iter();
        lines.extend(undecided.map(|(what, number)| format!("Unchecked: {what} ({number})")));
        lines.push(format!("Result: {}.", self.conclusion().1));
        lines.iter().map(|line| printable(line) + "\n").collect()
    }

    fn json(&self) -> String {
        let rules = RULES.map(|(rule, claim)| {
            let found = self.tally.counts.get(&rule);
            let mut value = json!(found.unwrap_or(&Count::default()));
            (value["rule"], value["claim"]) = (json!(rule), json!(claim));
            value["status"] = status(found).into();
            value
        });
        let passed_over = self.passed_over.iter().map(|it| it.display().to_string());
        let (exit, conclusion) = self.conclusion();
        let value = json!({
            "schema": SCHEMA, "traces": self.traces, "passed_over": Vec::from_iter(passed_over), "rules": rules,
            "not_checked": self.tally.undecided, "conclusion": conclusion, "exit_status": exit as u8,
        });
        format!("{value:#}\n")
    }
}
