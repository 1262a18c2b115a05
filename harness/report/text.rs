//! The report as text.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use super::{CaseResult, Report, families};
use crate::harness::exit::Exit;
use crate::harness::judge::{Seen, Verdict, in_both};
use crate::harness::plan::{Device, Kind, SkipCategory};
use crate::harness::trials::first_line;
use crate::output::count;

const MATCH_ITEMS: usize = 8;
const SKIP_NAMES: usize = 12;
const FAMILY_EXAMPLES: usize = 5;
const LISTED_FAILURES: usize = 48;
const REASON_CHARACTERS: usize = 500;

pub fn render(report: &Report, verbose: bool, coloured: bool) -> String {
    let red = |text: &str| {
        if coloured {
            format!("\x1b[31m{text}\x1b[0m")
        } else {
            text.to_owned()
        }
    };
    let mut lines = header(report);
    for result in &report.results {
        lines.push(format!(
            "{}  {}",
            result.judgement.verdict.status(),
            result.case.name
        ));
        lines.extend(
            notes(result, verbose, red)
                .iter()
                .map(|note| format!("    {note}")),
        );
    }
    lines.push(format!(
        "\nSummary: {} ops — {}",
        report.results.len(),
        report.totals()
    ));
    lines.extend(skip_breakdown(report));
    lines.extend(argument_gaps(report));
    lines.push(format!("\nC++ tier signature: {}", report.signature));
    lines.extend(failure_list(report));
    lines.push(String::new());
    lines.extend(
        report
            .breaches
            .iter()
            .map(|breach| red(&format!("Gate {}: {}", breach.gate, breach.message))),
    );
    lines.push(match report.exit() {
        Exit::Passed if report.evidence.plan.device == Device::Cpu => {
            "Result: passed, for operators only".to_owned()
        }
        Exit::Passed => "Result: passed".to_owned(),
        Exit::Inconclusive => red("Result: INCONCLUSIVE"),
        _ => red("Result: FAILED"),
    });
    lines.join("\n") + "\n"
}

fn header(report: &Report) -> Vec<String> {
    let plan = &report.evidence.plan;
    let cases = |kind| plan.cases.iter().filter(|case| case.kind == kind).count();
    let kernels: usize = report
        .with_status("PASS")
        .map(|result| result.judgement.seen.reference_kernels.len())
        .sum();
    let device = match &plan.gpu {
        Some(gpu) => format!(
            "{} ({gpu}); {} matched by name, count and owner",
            plan.device.name(),
            count(kernels, "kernel")
        ),
        None => format!(
            "{}; there are no kernels, so only operators were checked",
            plan.device.name()
        ),
    };
    let budget = plan
        .budget
        .map_or("all".to_owned(), |budget| budget.to_string());
    vec![
        "optrace coverage report".to_owned(),
        format!("  seed      {}", plan.seed),
        format!(
            "  versions  optrace {}, torch {}, Python {}",
            env!("CARGO_PKG_VERSION"),
            plan.torch,
            plan.python
        ),
        format!("  device    {device}"),
        format!("  tier      {}", report.signature.tier()),
        format!(
            "  cases     {} of {} ATen overloads and {} structural; budget {budget}\n",
            cases(Kind::Aten),
            plan.pool,
            cases(Kind::Structural)
        ),
    ]
}

fn notes(
    CaseResult {
        judgement, rerun, ..
    }: &CaseResult,
    verbose: bool,
    red: impl Fn(&str) -> String,
) -> Vec<String> {
    let mut notes = match &judgement.verdict {
        Verdict::Pass => Vec::new(),
        Verdict::Skip(skip) => vec![format!(
            "{}: {}",
            skip.category.name(),
            first_line(&skip.reason)
        )],
        Verdict::Fail(reasons) => reasons
            .iter()
            .flat_map(|reason| reason.lines())
            .map(red)
            .chain([format!("rerun: {rerun}")])
            .collect(),
    };
    if verbose && !matches!(judgement.verdict, Verdict::Skip(_)) {
        let Seen {
            operators,
            reference_kernels,
            profiled_kernels,
        } = &judgement.seen;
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

fn skip_breakdown(report: &Report) -> Vec<String> {
    let groups = grouped(
        report
            .skipped()
            .map(|(case, skip)| (skip.category, &*case.name)),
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
    let total = format!("  {:>5}  total", report.skipped().count());
    ["\nSKIP breakdown:".to_owned()]
        .into_iter()
        .chain(rows)
        .chain([total])
        .collect()
}

fn argument_gaps(report: &Report) -> Vec<String> {
    let gaps = report
        .skipped()
        .filter(|(_, skip)| skip.category == SkipCategory::ArgumentBuilderGap);
    let groups = grouped(gaps.map(|(case, _)| {
        let family = families::of(case.operator().unwrap_or_default());
        ((family.name, family.hint), &*case.name)
    }));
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

fn failure_list(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for result in &report.results {
        if let Verdict::Fail(reasons) = &result.judgement.verdict {
            let reason: String = first_line(&reasons[0])
                .chars()
                .take(REASON_CHARACTERS)
                .collect();
            lines.push(format!("  {}: {reason}", result.case.name));
        }
    }
    if lines.len() > LISTED_FAILURES {
        let more = lines.split_off(LISTED_FAILURES).len();
        lines.push(format!("  ... and {more} more"));
    }
    if !lines.is_empty() {
        lines.insert(0, "\nFailures:".to_owned());
    }
    lines
}
