//! The sentences that the text and the page both show.

use super::{Comparison, History, Series};
use crate::analyze::change::names::{change, delta, is_layer, signed};
use crate::analyze::change::tables::Line;
use crate::protocol::step_time::Recorded;
use crate::support::terminal::{count, duration, share};

/// Early and late steps that differ by less than one part in so many are called alike.
const ALIKE: u64 = 20;

/// `Run: ...`, and then lines with a label.
pub fn lines(history: &History) -> Vec<(&'static str, String)> {
    let Some(series) = &history.series else {
        return Vec::new();
    };
    let mut lines = vec![("", heading(series))];
    // A comparison explains a change only if it shows at least half of it.
    let because = |comparison: &Option<Comparison>, change: i64| {
        let shows_it = |it: &&Comparison| delta(it.ns) * change.signum() > change.abs() / 2;
        cause(comparison.as_ref().filter(shows_it)?, series)
    };
    match series.early_and_late() {
        Some(ns @ [early, late]) if early.abs_diff(late) > early / ALIKE => {
            let [early, late] = ns.map(duration);
            let text = format!(
                "{early} in the first quarter, {late} in the last: {}",
                change(ns)
            );
            lines.push(("drift", text));
            let unknown = "the steps from before it have no records left that could tell why";
            let first_quarter = series.steps[series.steps.len() / 4].index;
            let unknown = (series.detail_from > Some(first_quarter)).then(|| unknown.to_owned());
            let why = because(&history.drift, delta(ns)).or(unknown);
            lines.extend(why.map(|text| ("", text)));
        }
        Some(_) => lines.push((
            "drift",
            "none: the last quarter is within 5% of the first".to_owned(),
        )),
        None => {}
    }
    if let Some(slowest) = series.slow().max_by_key(|it| it.wall_ns()) {
        let text = format!(
            "{} over twice as long, for {} of the run; the slowest is step {}, with {}",
            count(series.slow().count(), "step"),
            share(series.lost_ns(), series.total_ns()),
            slowest.index,
            duration(slowest.wall_ns())
        );
        lines.push(("slow", text));
        let unknown = "no slow step has records that could tell why".to_owned();
        lines.push(("", because(&history.slowness, 1).unwrap_or(unknown)));
    }
    lines.extend(limit(series).map(|text| ("limit", text)));
    lines
}

fn heading(series: &Series) -> String {
    let whole = humantime::Duration::from(std::time::Duration::from_secs(
        series.total_ns() / 1_000_000_000,
    ));
    format!(
        "Run: {}{} in {}, {} recorded; {} median{}",
        count(series.steps.len(), "step"),
        series
            .rank
            .map_or(String::new(), |rank| format!(" of rank {rank}")),
        if whole.as_secs() < 120 {
            duration(series.total_ns())
        } else {
            whole.to_string()
        },
        series.count(Recorded::is_so),
        duration(series.usual_ns),
        if series.is_undisturbed {
            " without recording"
        } else {
            ""
        }
    )
}

fn limit(series: &Series) -> Option<String> {
    let dropped = series
        .detail_from
        .map(|step| format!("steps before {step} have only their times left"));
    let unrecorded = Some(series.count(|it| it == Recorded::NoRoom)).filter(|&steps| steps > 0);
    let unrecorded =
        unrecorded.map(|steps| format!("{} had no room to be recorded", count(steps, "step")));
    let parts = Vec::from_iter(dropped.into_iter().chain(unrecorded));
    (!parts.is_empty()).then(|| format!("for --max-size, {}", parts.join(", and ")))
}

/// The phase that changed the most, and what makes up at least a third of the change.
fn cause(comparison: &Comparison, series: &Series) -> Option<String> {
    let whole = delta(comparison.ns);
    let largest = |id: &str| {
        let lines = &comparison.sections.iter().find(|it| it.id == id)?.lines;
        let line = lines
            .iter()
            .filter(|it| !it.is_rest)
            .max_by_key(|it| delta(it.ns) * whole.signum())?;
        Some(line).filter(|it| delta(it.ns) * whole.signum() >= whole.abs() / 3)
    };
    let wait = largest("waits");
    let is_wait = |line: &Line| wait.is_some_and(|wait| std::ptr::eq(wait, line));
    let what = wait.or_else(|| largest("operators"));
    let layer = largest("layers").filter(|it| is_layer(&it.name));
    let parts = [(largest("phases"), ""), (layer, "layer "), (what, "")];
    let parts = parts.into_iter().filter_map(|(line, noun)| {
        let (name, ns) = line.map(|it| (&it.name, delta(it.ns)))?;
        // A stall goes whole to the line that takes most of it, so a line can gain more than the step.
        Some(
            match line.is_some_and(is_wait) && ns.abs() > whole.abs() + whole.abs() / 20 {
                true => name.clone(),
                false => format!("{noun}{name} {}", signed(ns)),
            },
        )
    });
    let rank = comparison.rank.filter(|_| comparison.rank != series.rank);
    let rank = rank.map_or(String::new(), |rank| format!("on rank {rank}: "));
    Some(Vec::from_iter(parts).join("; "))
        .filter(|it| !it.is_empty())
        .map(|parts| rank + &parts)
}

/// Says which steps are A and B.
pub fn title(comparison: &Comparison, [a, b]: [&str; 2]) -> String {
    let [first, second] = comparison.sides.map(|side| match side.steps {
        1 => format!("step {}", side.first),
        steps => format!("{steps} from {} to {}", side.first, side.last),
    });
    let [before, after] = comparison.ns.map(duration);
    format!(
        "Recorded steps{}: {before} in {a} ones (A, {first}), {after} in {b} ones (B, {second}): {}",
        comparison
            .rank
            .map_or(String::new(), |rank| format!(" of rank {rank}")),
        change(comparison.ns)
    )
}

impl History {
    /// Each with its title.
    pub fn comparisons(&self) -> impl Iterator<Item = (String, &Comparison)> {
        let named = [
            (&self.drift, ["early", "late"]),
            (&self.slowness, ["usual", "slow"]),
        ];
        (named.into_iter()).filter_map(|(it, names)| it.as_ref().map(|it| (title(it, names), it)))
    }
}
