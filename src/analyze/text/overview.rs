//! The default screen: the steps, the findings, and where the time goes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use super::ledger;
use crate::analyze::findings::Finding;
use crate::analyze::roofline::Effort;
use crate::analyze::steps::{Phase, Split, Steps, Use};
use crate::analyze::views::{Layout, history, memory, ranks_in_brief};
use crate::analyze::{Analysis, Clock, Cost};
use crate::support::terminal::{Table, count, duration, printable, scaled};

const LINES: usize = 50;
const COLUMNS: usize = 120;
const MOST_FINDINGS: usize = 4;
const MOST_RANKS: usize = 4;
/// Of layers, and of operators.
const MOST_ROWS: usize = 10;
/// A table's blank line, title and headings.
const TABLE_LINES: usize = 3;
const HINT: &str = "More: --by step,history,source,operator,layer,shape,kernel,rank,collective,roofline,memory, or --format html.\n";

/// For an analysis whose views are of the steady steps.
pub fn render(analysis: &Analysis, layout: &Layout) -> String {
    let all = layout.all;
    let most = |rows: usize| if all { usize::MAX } else { rows };
    let mut head = history::brief(analysis) + &steps(&analysis.steps);
    head += &(utilisation(analysis) + &memory::brief(analysis));
    let mut tail = String::new();
    if analysis.ranks.iter().filter(|it| it.rank.is_some()).count() > 1 {
        tail += &ranks_in_brief(analysis, layout.most(MOST_RANKS));
    }
    tail += &format!("\n{}{HINT}", ledger::brief(analysis, all, COLUMNS));
    let left = |head: &str| LINES.saturating_sub(head.lines().count() + tail.lines().count());
    // A finding has three lines, and each table keeps three rows.
    let room = left(&head).saturating_sub(3 + 2 * (TABLE_LINES + 3)) / 3;
    head += &findings(analysis, most(room.clamp(1, MOST_FINDINGS)));
    let rows = layout.most((left(&head) / 2).saturating_sub(TABLE_LINES).min(MOST_ROWS));
    let per_step = PerStep::new(analysis);
    head += &per_step.table("Layers", layers(analysis), rows);
    head += &per_step.table("Operators", operators(analysis), rows);
    let text = head + &tail;
    let lines = text.trim_start().lines();
    lines.map(|line| cut(line, most(COLUMNS)) + "\n").collect()
}

fn cut(line: &str, columns: usize) -> String {
    if line.chars().count() <= columns {
        return line.to_owned();
    }
    line.chars().take(columns - 3).collect::<String>() + "..."
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn steps(steps: &Steps) -> String {
    let (Some(median), Some(split)) = (steps.median_ns(), steps.split()) else {
        return String::new();
    };
    let (track, walls) = (&steps.tracks[0], steps.walls());
    let mut text = if steps.are_found() {
        let warmup = match track.steps.iter().position(|it| !it.warmup).unwrap_or(0) {
            0 => String::new(),
            warmup => format!(" after {warmup} of warm-up"),
        };
        format!(
            "{}: {} median, {} to {}, in {}{warmup}; found by {}\n",
            if track.is_sampled {
                "Recorded step"
            } else {
                "Step"
            },
            duration(median),
            duration(walls[0]),
            duration(walls[walls.len() - 1]),
            count(track.steady().count(), "step"),
            printable(&track.found_by.to_string())
        )
    } else {
        let whole = duration(median);
        format!(
            "No steps were found, so this is the whole trace, of {whole}. --step names the range that ends one.\n"
        )
    };
    let parts = |names: &[&str], parts: &[u64]| {
        let parts = names.iter().zip(parts).filter(|(_, ns)| **ns > 0);
        let part = |(name, &ns)| format!("{name} {} {}", duration(ns), percent(ns, split.wall_ns));
        parts.map(part).collect::<Vec<_>>().join(", ")
    };
    let phases = parts(&Phase::ALL.map(Phase::name), &split.phases);
    let _ = writeln!(text, "  time  {phases}");
    if let Some(gpu) = split.gpu {
        let _ = writeln!(text, "  GPU   {}", parts(&Use::ALL.map(Use::name), &gpu));
    }
    text + &remarks(&split, median)
}

/// Of the steady steps, where they can be held against roofs.
fn utilisation(analysis: &Analysis) -> String {
    let (mut all, mut wall_ns) = (Effort::default(), 0_u64);
    for (_, step, effort) in analysis
        .each_step()
        .filter(|it| !it.1.warmup && !it.1.is_extra)
    {
        all += effort;
        wall_ns = wall_ns.saturating_add(step.wall_ns());
    }
    all.utilisation(wall_ns).map_or(String::new(), |used| {
        let rate = scaled(1e9 * all.flops / wall_ns as f64);
        format!(
            "  The step does {rate}FLOP/s, and so uses {:.1}% of the device's arithmetic.\n",
            100.0 * used
        )
    })
}

fn remarks(split: &Split, median: u64) -> String {
    let mut remarks = Vec::new();
    if split.wall_ns.abs_diff(median) > median / 20 {
        remarks.push(format!(
            "These add up to the mean, {}.",
            duration(split.wall_ns)
        ));
    }
    if split.overhead_ns > 0 {
        remarks.push(format!(
            "Recording cost the host at least {} a step ({}); the gains allow for that.",
            duration(split.overhead_ns),
            percent(split.overhead_ns, split.wall_ns)
        ));
    }
    match remarks.join(" ") {
        line if line.is_empty() => line,
        line => format!("  {line}\n"),
    }
}

fn findings(analysis: &Analysis, most: usize) -> String {
    let Some(split) = analysis.steps.split() else {
        return String::new();
    };
    if analysis.findings.is_empty() {
        return "\nNo findings.\n".to_owned();
    }
    let unit = if analysis.steps.are_found() {
        " in a step"
    } else {
        ""
    };
    let mut text = format!("\nFindings, by the most that a fix could gain{unit}\n");
    for finding in analysis.findings.iter().take(most) {
        let (gain, share) = (
            duration(finding.gain_ns),
            percent(finding.gain_ns, split.wall_ns),
        );
        let _ = writeln!(
            text,
            "  {gain} ({share})  {}",
            printable(&heading(finding, analysis.steps.tracks.len() > 1))
        );
        let _ = writeln!(text, "      {}", printable(&finding.text));
        let _ = writeln!(text, "      Try: {}", printable(&finding.advice));
    }
    if let Some(hidden @ 1..) = analysis.findings.len().checked_sub(most) {
        let _ = writeln!(
            text,
            "  {} not shown; --all shows them.",
            count(hidden, "smaller finding")
        );
    }
    text
}

fn heading(finding: &Finding, names_rank: bool) -> String {
    let library = finding.library_location.as_ref();
    let library = library.and_then(|line| line.rsplit('/').next());
    let parts = [
        finding
            .rank
            .filter(|_| names_rank)
            .map(|rank| format!(", rank {rank}")),
        (finding.location.as_ref()).map(|line| format!(" at {line}")),
        library.map(|line| format!(" (in {line})")),
        (finding.layer.as_ref()).map(|layer| format!(", layer {layer}")),
    ];
    finding.cause.title().to_owned() + &String::from_iter(parts.into_iter().flatten())
}

/// Layers that differ only in a block's number share a row, except for one that stands out.
pub fn layers(analysis: &Analysis) -> Vec<(String, Cost)> {
    let (clock, mut alike) = (analysis.clock(), BTreeMap::<_, Vec<_>>::new());
    for (path, node) in analysis.layers.paths() {
        let is_leaf = node.own.cost == node.total;
        let pieces = path.iter().enumerate().map(|(index, &piece)| {
            let is_block = piece.parse::<u64>().is_ok() && !(is_leaf && index + 1 == path.len());
            if is_block { "*" } else { piece }
        });
        let pattern = pieces.collect::<Vec<_>>().join(".");
        alike
            .entry(pattern)
            .or_default()
            .push((path.join("."), node.own.cost));
    }
    let mut rows = Vec::new();
    for (pattern, mut members) in alike {
        members.sort_by_key(|(_, cost)| cost.ns(clock));
        let usual = members[(members.len() - 1) / 2].1.ns(clock);
        let plain = members.partition_point(|(_, cost)| cost.ns(clock) / 2 <= usual);
        if plain > 1 {
            let mut sum = Cost::default();
            members.drain(..plain).for_each(|(_, cost)| sum += cost);
            rows.push((format!("{pattern}  ({plain} layers)"), sum));
        }
        rows.extend(members);
    }
    // Without any module, the one row would say nothing.
    if rows.len() > 1 { rows } else { Vec::new() }
}

pub fn operators(analysis: &Analysis) -> Vec<(String, Cost)> {
    let mut by_name = BTreeMap::<_, Cost>::new();
    for (operator, own) in &analysis.operators {
        *by_name.entry(operator.name.to_string()).or_default() += own.cost;
    }
    // Where no operator owns them, kernels stand for themselves.
    for (name, &kernels) in analysis.unattributed_kernels().iter() {
        let name = format!("* {}", crate::trace::kernel_name::brief(name));
        by_name.entry(name).or_default().kernels += kernels;
    }
    by_name.into_iter().collect()
}

struct PerStep {
    clock: Clock,
    steps: u64,
    total_ns: u64,
    unit: &'static str,
}

impl PerStep {
    fn new(analysis: &Analysis) -> Self {
        let (steps, unit) = match analysis.steps.are_found() {
            true => (analysis.steps.steady().count() as u64, " in a step"),
            false => (1, ""),
        };
        let clock = analysis.clock();
        Self {
            clock,
            steps,
            total_ns: analysis.total_ns(clock),
            unit,
        }
    }

    fn table(&self, what: &str, mut rows: Vec<(String, Cost)>, most: usize) -> String {
        let clock = self.clock;
        rows.retain(|(_, cost)| cost.ns(clock) > 0 || cost.kernels.count > 0);
        rows.sort_by_key(|(_, cost)| Reverse(cost.ns(clock)));
        rows.truncate(most);
        let headings: &[&str] = match clock {
            Clock::Gpu => &["GPU time", "share", "kernels", "host time", "<"],
            Clock::Host => &["host time", "share", "<"],
        };
        let title = format!("{what}, by their own {} time{}", clock.name(), self.unit);
        let mut table = Table::new(&title, headings, rows.len());
        for (name, cost) in rows {
            let ns = cost.ns(clock);
            let mut cells = vec![duration(ns / self.steps), percent(ns, self.total_ns)];
            if clock == Clock::Gpu {
                let kernels = cost.kernels.count.div_ceil(self.steps);
                cells.extend([kernels.to_string(), duration(cost.host_ns / self.steps)]);
            }
            cells.push(name);
            table.row(cells);
        }
        table.render()
    }
}
