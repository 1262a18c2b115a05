//! The analysis as one self-contained page. `docs/page.md` describes it.

pub mod bars;
pub mod embed;
mod facts;
mod history;
mod lanes;
mod memory;
mod plot;
mod roofline;
mod story;
mod timeline;
mod trees;

use askama::Template;
use serde_json::{Value, json};

use super::{Analysis, Filter, text};
use crate::trace::Trace;
use embed::{clipped, embedded};
use facts::Describer;

/// Of the data. The rest of the page takes far less than a megabyte.
const MOST_BYTES: usize = 4_000_000;
/// Of all timelines together, and of each tree. Both are halved until the data fits.
const MOST_ITEMS: usize = 60_000;
const MOST_FRAMES: usize = 16_000;
const MOST_LEDGER_LINES: usize = 200;

#[derive(Template)]
#[template(path = "html/page.html")]
struct Page<'a> {
    title: &'a str,
    ledger: Vec<(&'static str, String)>,
    doubt: Option<String>,
    clock: &'static str,
    counters: Vec<String>,
    /// The frames that the trees lack.
    merged: usize,
    roofline: Option<roofline::Plot>,
    memory: Option<memory::Plot>,
    history: Option<history::Plot>,
    data: String,
}

pub fn render(
    trace: &Trace,
    filter: &Filter,
    analysis: &Analysis,
    title: &str,
) -> askama::Result<String> {
    let (data, merged) = data(trace, filter, analysis);
    let mut ledger = text::ledger::lines(analysis, true);
    if ledger.len() > MOST_LEDGER_LINES {
        ledger = text::ledger::lines(analysis, false);
    }
    let names = analysis.counters().into_keys();
    Page {
        title: &clipped(title),
        ledger: ledger
            .iter()
            .map(|(label, text)| (*label, clipped(text).into()))
            .collect(),
        doubt: analysis.ledger.doubt(),
        clock: analysis.clock().name(),
        counters: names.map(|name| name.heading()).collect(),
        merged,
        roofline: roofline::of(analysis),
        memory: memory::of(analysis),
        history: history::of(analysis),
        data,
    }
    .render()
}

/// With the number of frames that were merged.
fn data(trace: &Trace, filter: &Filter, analysis: &Analysis) -> (String, usize) {
    let steady = analysis
        .steps
        .are_found()
        .then(|| analysis.steady(trace, filter));
    let story = story::of(analysis, steady.as_ref().unwrap_or(analysis));
    let timelines = timeline::chosen(trace, analysis);
    let frames = [&analysis.sources, &analysis.layers].map(|tree| trees::frames(tree, analysis));
    let attempt = |halvings: u32| {
        let mut describer = Describer::new(trace, analysis);
        let most = (MOST_ITEMS >> halvings) / timelines.len().max(1);
        let timelines: Value = timelines
            .iter()
            .map(|it| describer.timeline(it, most))
            .collect();
        let rows = |frames: &Vec<_>| {
            trees::rows(
                frames,
                MOST_FRAMES >> halvings,
                analysis,
                &mut describer.words,
            )
        };
        let [source, layer] = frames.each_ref().map(rows);
        let data = json!({
            "story": story,
            "timelines": timelines,
            "trees": {"source": source.0, "layer": layer.0},
            "facts": describer.facts.iter().map(|(_, facts)| facts).collect::<Vec<_>>(),
            "texts": describer.words.list(),
        });
        (embedded(&data), source.1 + layer.1)
    };
    let last = MOST_FRAMES.ilog2();
    let fitting = (0..last)
        .map(attempt)
        .find(|(data, _)| data.len() <= MOST_BYTES);
    fitting.unwrap_or_else(|| attempt(last))
}
