//! A difference as one self-contained page.

use askama::Template;
use serde_json::json;

use super::tables;
use super::{Diff, Verdict};
use crate::analyze::change::tables::Detail;
use crate::analyze::html::bars;
use crate::analyze::html::embed::{clipped, embedded, first_of};

const DETAIL: Detail = Detail {
    lines: 200,
    is_whole: false,
};

#[derive(Template)]
#[template(path = "diff/page.html")]
struct Page<'a> {
    title: &'a str,
    /// `None` without a threshold.
    regressions: Option<Vec<String>>,
    notes: &'a [String],
    warnings: Vec<String>,
    data: String,
}

/// `names` are those of the two traces.
pub fn render(
    diff: &Diff,
    verdict: Option<&Verdict>,
    names: &[String; 2],
) -> askama::Result<String> {
    let step = diff.step.as_ref().map(|step| {
        let sides = [0, 1].map(|side| {
            let walls = &step.runs.walls[side];
            json!({
                "steps": walls.values().len(),
                "middle": [walls.quantile(0.25), walls.quantile(0.75)],
                "bars": bars::of(&diff.analyses[side].steps),
            })
        });
        json!({
            "ns": step.step.ns,
            "sides": sides,
            "is_significant": step.step.is_significant,
            "verdict": step.verdict(),
            "noise_ns": step.runs.show_noise().then_some(step.noise_ns),
        })
    });
    let mut sections = tables::of(diff, DETAIL);
    for line in sections.iter_mut().flat_map(|section| &mut section.lines) {
        (line.name, line.note) = (clipped(&line.name).into(), clipped(&line.note).into());
    }
    let unsure = verdict.and_then(|verdict| verdict.unsure.as_ref());
    Page {
        title: &format!("{} \u{2192} {}", clipped(&names[0]), clipped(&names[1])),
        regressions: verdict.map(|verdict| first_of(&verdict.regressions)),
        notes: &diff.notes,
        warnings: first_of(diff.all_warnings().chain(unsure)),
        data: embedded(&json!({
            "names": names.each_ref().map(|name| clipped(name)),
            "clock": diff.clock.name(),
            "total": diff.totals.total.ns(),
            "step": step,
            "sections": sections,
        })),
    }
    .render()
}
