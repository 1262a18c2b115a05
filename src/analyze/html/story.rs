//! What the page opens with: steps, their split, findings, ranks, and the largest layers and operators.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bytesize::ByteSize;
use serde_json::{Value, json};

use super::bars::{self, Bar, MOST_BARS};
use super::embed::clipped;
use super::timeline::track_name;
use crate::analyze::findings::Finding;
use crate::analyze::ranks::Collective;
use crate::analyze::steps::{Split, Steps, Track};
use crate::analyze::text::overview;
use crate::analyze::{Analysis, Clock, Cost};
use crate::support::terminal::{count, duration, share};

const MOST_FINDINGS: usize = 12;
const MOST_RANKS: usize = 16;
const MOST_ROWS: usize = 8;

/// `steady` is the analysis of the steady steps alone.
pub fn of(analysis: &Analysis, steady: &Analysis) -> Value {
    let steps = &analysis.steps;
    let median = steps.median_ns().unwrap_or(0);
    let findings = analysis.findings.iter().take(MOST_FINDINGS);
    let (clock, each) = (
        steady.clock(),
        if steps.are_found() {
            steps.steady().count() as u64
        } else {
            1
        },
    );
    json!({
        "steps": steps.split().map(|split| step_times(steps, split)),
        "tiles": tiles(analysis),
        "findings": findings.map(|it| finding(it, median, steps.tracks.len() > 1)).collect::<Value>(),
        "findings_note": findings_note(analysis),
        "ranks": (steps.tracks.len() > 1).then(|| ranks(analysis)),
        "layers": largest(overview::layers(steady), clock, each),
        "operators": largest(overview::operators(steady), clock, each),
        "total_ns": steady.total_ns(clock) / each,
        "clock": clock.name(),
    })
}

fn step_times(steps: &Steps, split: Split) -> Value {
    let (walls, track) = (steps.walls(), &steps.tracks[0]);
    let [low, high] = [walls[0], walls[walls.len() - 1]].map(duration);
    let steady = count(track.steady().count(), "steady step");
    let mut note = format!(
        "Found by {}. The dashed line is the median.",
        clipped(&track.found_by.to_string())
    );
    if track.steps.iter().any(|step| step.warmup) {
        note += " Pale steps are warm-up, and do not count.";
    }
    if track.steps.len() > MOST_BARS {
        note += &format!(
            " A column is the mean of {} steps.",
            track.steps.len().div_ceil(MOST_BARS)
        );
    }
    if steps.tracks.len() > 1 {
        note += &format!(
            " Each is a mean over {} ranks or processes.",
            steps.tracks.len()
        );
    }
    let name = if steps.are_found() {
        format!("the mean of {steady}")
    } else {
        "the whole trace".to_owned()
    };
    json!({
        "are_found": steps.are_found(),
        "median_ns": steps.median_ns(),
        "spread": if walls.len() > 1 { format!("from {low} to {high}") } else { steady },
        "usual": Bar::new(name, split),
        "bars": bars::of(steps),
        "note": note,
    })
}

/// Each is a label, a figure and a remark.
fn tiles(analysis: &Analysis) -> Vec<[String; 3]> {
    let ledger = &analysis.ledger;
    let tile = match ledger.kernels.ns {
        0 => [
            "Recorded".to_owned(),
            count(ledger.ranges, "range"),
            "no GPU time".to_owned(),
        ],
        ns => [
            "GPU time attributed".to_owned(),
            share(ledger.attributed.ns, ns),
            format!(
                "{} of {}",
                ledger.attributed.count,
                count(ledger.kernels.count, "kernel")
            ),
        ],
    };
    vec![tile]
}

fn finding(finding: &Finding, median: u64, names_rank: bool) -> Value {
    let rank = finding
        .rank
        .filter(|_| names_rank)
        .map(|rank| format!("rank {rank}"));
    let library = finding
        .library_location
        .as_ref()
        .filter(|&it| Some(it) != finding.location.as_ref());
    let places = rank
        .iter()
        .chain(&finding.location)
        .chain(library)
        .chain(&finding.layer);
    json!({
        "cause": finding.cause.name(),
        "title": finding.cause.title(),
        "ns": finding.gain_ns,
        "share": (finding.gain_ns as f64 / median.max(1) as f64).min(1.0),
        "rank": finding.rank,
        "location": finding.location.as_deref().map(clipped),
        "places": places.map(|place| clipped(place)).collect::<Vec<_>>(),
        "text": clipped(&finding.text),
        "advice": clipped(&finding.advice),
    })
}

fn findings_note(analysis: &Analysis) -> String {
    let mut sentences = Vec::new();
    if let hidden @ 1.. = analysis.findings.len().saturating_sub(MOST_FINDINGS) {
        sentences.push(format!("--format json has {hidden} more."));
    }
    if let Some(ns @ 1..) = analysis.steps.split().map(|split| split.overhead_ns) {
        sentences.push(format!(
            "Recording added at least {} to a step's time on the host. The gains allow for that.",
            duration(ns)
        ));
    }
    sentences.join(" ")
}

/// Stragglers and the ranks that work longest have a row each, and the others share one.
fn ranks(analysis: &Analysis) -> Value {
    let exchange = &analysis.exchange;
    let members: BTreeMap<_, _> = exchange.members.iter().map(|it| (it.process, it)).collect();
    let is_straggler = |track: &Track| {
        exchange
            .stragglers
            .iter()
            .any(|it| (it.rank, it.pid) == (track.rank, track.pid))
    };
    let work = |track: &Track| {
        members
            .get(&track.process)
            .map_or_else(|| track.typical().wall_ns(), |it| it.work_ns)
    };
    let mut tracks: Vec<_> = analysis.steps.tracks.iter().enumerate().collect();
    tracks.sort_by_cached_key(|(_, track)| Reverse((is_straggler(track), work(track))));
    let others = tracks.split_off(MOST_RANKS.min(tracks.len()));
    if others.is_empty() {
        tracks.sort_by_key(|track| track.0);
    }
    let row = |name: String, tracks: &[(usize, &Track)]| {
        let known: Vec<_> = tracks
            .iter()
            .filter_map(|it| members.get(&it.1.process))
            .collect();
        let mean = |part: usize| {
            let parts = known
                .iter()
                .map(|it| [it.work_ns, it.waiting_ns, it.moving_ns, it.unmatched_ns][part]);
            parts.fold(0, u64::saturating_add) / known.len() as u64
        };
        Some(json!({
            "bar": Bar::new(name, Split::of(tracks.iter().flat_map(|it| it.1.steady()))?),
            "is_straggler": tracks.iter().any(|it| is_straggler(it.1)),
            "exchange": (!known.is_empty()).then(|| [("working", mean(0)), ("waiting", mean(1)), ("moving data", mean(2)), ("unmatched collectives", mean(3))]),
        }))
    };
    let rows = tracks
        .chunks(1)
        .map(|track| row(track_name(track[0].1), track));
    let rows: Value = rows
        .chain([row(count(others.len(), "other"), &others)])
        .flatten()
        .collect();
    let steps = analysis.steps.steady().count() as u64;
    json!({
        "rows": rows,
        "note": (!others.is_empty()).then(|| format!("The {MOST_RANKS} ranks that work longest are shown, and the others are merged into their mean. --rank chooses others.")),
        "collectives": exchange.collectives.iter().take(MOST_ROWS).map(|it| collective(it, steps)).collect::<Value>(),
    })
}

/// `steps` counts those of all ranks.
fn collective(collective: &Collective, steps: u64) -> Value {
    let each = |ns: u64| match collective.matched {
        0 => String::new(),
        _ => duration(ns / steps),
    };
    json!([
        collective.name,
        clipped(collective.location.as_deref().unwrap_or_default()),
        collective.bytes.map(|bytes| ByteSize(bytes).to_string()),
        format!("{:.1}", collective.calls as f64 / steps as f64),
        each(collective.waiting_ns),
        each(collective.moving_ns),
        collective
            .bandwidth()
            .map(|rate| format!("{}/s", ByteSize(rate as u64).display().si())),
    ])
}

/// The names with the most time in one of `steps` steps.
fn largest(rows: Vec<(String, Cost)>, clock: Clock, steps: u64) -> Vec<(String, u64)> {
    let rows = rows
        .iter()
        .map(|(name, cost)| (clipped(name).into(), cost.ns(clock) / steps));
    let mut rows: Vec<_> = rows.filter(|&(_, ns)| ns > 0).collect();
    rows.sort_by_key(|&(_, ns)| Reverse(ns));
    rows.truncate(MOST_ROWS);
    rows
}
