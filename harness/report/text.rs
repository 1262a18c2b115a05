//! The report as text.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::iter;

use super::account::Account;
use super::{Report, families};
use crate::gate::Release;
use crate::judge::in_both;
use crate::model::{CaseResult, Device, Exit, Outcome, Seen, Signature, SkipCategory, Status};

const MATCH_ITEMS: usize = 8;
const SKIP_NAMES: usize = 12;
const FAMILY_EXAMPLES: usize = 5;
const LISTED: usize = 48;
const REASON_CHARACTERS: usize = 500;

/// With `passes`, it has a line for each case that passed.
pub fn render(report: &Report, passes: bool, verbose: bool, coloured: bool) -> String {
    let red = |text: &str| {
        if coloured {
            format!("\x1b[31m{text}\x1b[0m")
        } else {
            text.to_owned()
        }
    };
    let outcome = &report.outcome;
    let mut lines = vec!["optrace coverage report".to_owned()];
    for (label, text) in report.facts() {
        let text = if label == "unchecked" {
            outcome.unchecked().join(";\n            ")
        } else {
            text
        };
        lines.push(format!("  {label:<10}{text}"));
    }
    lines.push(String::new());
    let is_listed = |case: &&CaseResult| passes || verbose || case.status() != Status::Pass;
    for case in outcome.cases.iter().filter(is_listed) {
        lines.extend(case_lines(report, case, verbose, red));
    }
    lines.push(format!("\n{}", report.summary()));
    if outcome.setup.program.is_none() {
        lines.extend(accounts(report));
    }
    lines.extend(skip_breakdown(outcome));
    lines.extend(argument_gaps(outcome));
    if outcome.setup.promises().sentinels
        && outcome.signature.is_some_and(|it| it != Signature::Flat)
    {
        lines.push(format!(
            "\nC++ tier signature: {}",
            outcome.signature_text()
        ));
    }
    lines.extend(failure_list(outcome));
    for (heading, names) in report.changes() {
        lines.extend(list(heading, names));
    }
    let plantings = outcome.self_test.iter().map(|planting| {
        format!(
            "{:<12}{}: {}",
            planting.result.name(),
            planting.fault,
            planting.detail
        )
    });
    lines.extend(list("Self-test", plantings.collect()));
    lines.push(String::new());
    lines.extend(
        report
            .breaches
            .iter()
            .map(|breach| red(&breach.to_string())),
    );
    if !report.is_a_clean_sample() {
        let Release { verdict, reason } = &report.release;
        lines.push(format!("Release: {} ({reason})", verdict.name()));
    }
    lines.push(match report.exit() {
        Exit::Passed => report.conclusion(),
        _ => red(&report.conclusion()),
    });
    lines.join("\n") + "\n"
}

fn accounts(report: &Report) -> Vec<String> {
    let mut lines = vec![format!(
        "{} overloads: {}",
        report.outcome.setup.namespaces(),
        Account::of_overloads(report).sum()
    )];
    let own = Account::of(report, |case| case.own_kernel);
    if report.outcome.setup.device != Device::Cpu && own.discovered > 0 {
        lines.push(format!(
            "Selected, with a GPU kernel of their own: {}",
            own.sum()
        ));
        let passed = report.outcome.with_status(Status::Pass);
        let idle = passed.filter(|case| case.own_kernel && case.kernels + case.copies == 0);
        let idle: Vec<_> = idle.map(|case| &case.name).collect();
        if !idle.is_empty() {
            lines.push(format!(
                "  {} of them gave the GPU no work: {}",
                idle.len(),
                some_of(&idle, SKIP_NAMES)
            ));
        }
    }
    lines
}

pub fn case_lines(
    report: &Report,
    case: &CaseResult,
    verbose: bool,
    red: impl Fn(&str) -> String,
) -> Vec<String> {
    let notes = notes(report, case, verbose, red)
        .into_iter()
        .map(|note| format!("    {note}"));
    iter::once(format!("{}  {}", case.status().name(), case.name))
        .chain(notes)
        .collect()
}

fn notes(
    report: &Report,
    case: &CaseResult,
    verbose: bool,
    red: impl Fn(&str) -> String,
) -> Vec<String> {
    let mut notes = match case.status() {
        Status::Pass => Vec::new(),
        Status::Skip => vec![case.headline()],
        Status::Fail => report.failure_text(case).lines().map(red).collect(),
    };
    notes.extend(case.rerun.iter().map(|rerun| format!("rerun: {rerun}")));
    if let Some(varied) = case.variants.as_ref().filter(|_| verbose) {
        let (count, some) = (varied.passed.len(), some_of(&varied.passed, LISTED));
        notes.push(
            format!("[match] variants ({count}): {some}")
                .trim_end()
                .to_owned(),
        );
    }
    if let Some(seen) = case
        .seen
        .as_ref()
        .filter(|_| verbose && case.status() != Status::Skip)
    {
        let Seen {
            operators,
            reference_kernels,
            profiled_kernels,
            ..
        } = seen;
        let common = in_both(reference_kernels, profiled_kernels);
        let lists = [
            ("operators", operators),
            ("reference kernels", reference_kernels),
            ("profiler kernels", profiled_kernels),
            ("kernels in both", &common),
        ];
        notes.extend(lists.map(|(label, names)| {
            format!(
                "[match] {label} ({}): {}",
                names.len(),
                some_of(names, MATCH_ITEMS)
            )
            .trim_end()
            .to_owned()
        }));
    }
    notes
}

fn some_of(names: &[impl AsRef<str>], most: usize) -> String {
    let mut text = names
        .iter()
        .take(most)
        .map(AsRef::as_ref)
        .collect::<Vec<_>>()
        .join(", ");
    if names.len() > most {
        let _ = write!(text, ", and {} more", names.len() - most);
    }
    text
}

/// Groups names under their keys, the largest group first, each sorted.
fn grouped<'a, K: Ord>(items: impl Iterator<Item = (K, &'a str)>) -> Vec<(K, Vec<&'a str>)> {
    let mut groups: BTreeMap<K, Vec<&str>> = BTreeMap::new();
    for (key, name) in items {
        groups.entry(key).or_default().push(name);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups
        .iter_mut()
        .for_each(|(_, names)| names.sort_unstable());
    groups.sort_by_key(|(_, names)| Reverse(names.len()));
    groups
}

fn skip_breakdown(outcome: &Outcome) -> Vec<String> {
    let groups = grouped(
        outcome
            .cases
            .iter()
            .filter_map(|case| Some((case.skip_category()?, &*case.name))),
    );
    if groups.is_empty() {
        return Vec::new();
    }
    let rows = groups.iter().map(|(category, names)| {
        format!(
            "  {:>5}  {}: {}",
            names.len(),
            category.name(),
            some_of(names, SKIP_NAMES)
        )
    });
    let total = format!("  {:>5}  total", outcome.with_status(Status::Skip).count());
    ["\nSKIP breakdown:".to_owned()]
        .into_iter()
        .chain(rows)
        .chain([total])
        .collect()
}

fn argument_gaps(outcome: &Outcome) -> Vec<String> {
    let groups = grouped(
        outcome
            .skipped(SkipCategory::ArgumentBuilderGap)
            .map(|case| {
                let family = families::of(case);
                ((family.name, family.hint), &*case.name)
            }),
    );
    let rows = groups.iter().map(|((family, hint), names)| {
        format!(
            "  {:>5}  {family}: {}\n         hint: {hint}",
            names.len(),
            some_of(names, FAMILY_EXAMPLES)
        )
    });
    (!groups.is_empty())
        .then(|| "\nArgument gaps by family:".to_owned())
        .into_iter()
        .chain(rows)
        .collect()
}

fn failure_list(outcome: &Outcome) -> Vec<String> {
    let line = |case: &CaseResult| {
        let reason: String = case.headline().chars().take(REASON_CHARACTERS).collect();
        format!("{}: {reason}", case.name)
    };
    list(
        "Failures",
        outcome.with_status(Status::Fail).map(line).collect(),
    )
}

/// Nothing if there are no items.
fn list(heading: &str, mut items: Vec<String>) -> Vec<String> {
    if items.len() > LISTED {
        let more = items.split_off(LISTED).len();
        items.push(format!("... and {more} more"));
    }
    let heading = (!items.is_empty()).then(|| format!("\n{heading}:"));
    heading
        .into_iter()
        .chain(items.iter().map(|item| format!("  {item}")))
        .collect()
}
