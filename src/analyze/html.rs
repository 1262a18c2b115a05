//! The analysis as one self-contained page.

use std::sync::Arc;

use askama::Template;
use serde_json::{Value, json};

use super::cost::ranked;
use super::counters::{self, Counters};
use super::tree::Tree;
use super::{Analysis, Clock, Kernels, REASONS, text};
use crate::trace::{Texts, kernel_name};

#[derive(Template)]
#[template(path = "html/page.html")]
struct Page<'a> {
    title: &'a str,
    ledger: Vec<(&'static str, String)>,
    is_partial: bool,
    clock: &'static str,
    counters: Vec<String>,
    data: String,
}

/// Trees as flat lists, parents first, whose texts are indices into one list.
#[derive(Default)]
struct Rows {
    texts: Texts,
    rows: Vec<Value>,
    counters: Vec<Arc<str>>,
}

impl Rows {
    /// `numbers` are the time, the kernels, the calls and the time in backward.
    fn add(
        &mut self,
        depth: usize,
        kind: &str,
        [name, note]: [&str; 2],
        numbers: [u64; 4],
        counters: Option<&Counters>,
    ) {
        let [name, note] = [name, note].map(|text| self.texts.text(text).index());
        let cells: Vec<_> = self
            .counters
            .iter()
            .map(|name| counters::text(counters, name))
            .collect();
        self.rows
            .push(json!([depth, kind, name, note, numbers, cells]));
    }

    fn add_kernels(&mut self, depth: usize, kernels: &Kernels) {
        for (name, tally) in ranked(kernels) {
            self.add(
                depth,
                "kernel",
                [&kernel_name::short(name), name],
                [tally.ns, tally.count, 0, 0],
                None,
            );
        }
    }

    fn tree(&mut self, tree: &Tree, analysis: &Analysis) -> Vec<Value> {
        let clock = analysis.clock();
        for (depth, node) in tree.walk() {
            let backward = node.phases[super::steps::Phase::Backward as usize].ns(clock);
            let kind = if backward > 0 && node.total.ns(clock) == backward {
                "backward"
            } else {
                "forward"
            };
            let locations: Vec<&str> = node.locations.iter().map(|location| &**location).collect();
            // Unlike the ranges' durations, this is never less than the children's.
            let numbers = [
                node.total.ns(clock),
                node.total.kernels.count,
                node.own.calls.count,
                backward,
            ];
            self.add(
                depth,
                kind,
                [&node.name, &locations.join(", ")],
                numbers,
                Some(&node.counters),
            );
            self.add_kernels(depth + 1, &node.own.kernels);
        }
        for (own, reason) in analysis.unattributed.iter().zip(REASONS) {
            if own.cost != Default::default() && clock == Clock::Gpu {
                let numbers = [own.cost.device_ns(), own.cost.kernels.count, 0, 0];
                self.add(
                    0,
                    "unattributed",
                    [&format!("unattributed: {reason}"), ""],
                    numbers,
                    Some(&own.counters),
                );
                self.add_kernels(1, &own.kernels);
            }
        }
        std::mem::take(&mut self.rows)
    }
}

pub fn render(analysis: &Analysis, title: &str) -> askama::Result<String> {
    let mut rows = Rows {
        counters: analysis.counters().into_keys().collect(),
        ..Rows::default()
    };
    let trees = json!({"source": rows.tree(&analysis.sources, analysis), "layer": rows.tree(&analysis.layers, analysis)});
    let texts: Vec<_> = rows.texts.iter().map(|(_, text)| text).collect();
    Page {
        title,
        ledger: text::ledger::lines(analysis, true),
        is_partial: analysis.ledger.is_partial(),
        clock: analysis.clock().name(),
        counters: rows
            .counters
            .iter()
            .map(|name| counters::heading(name))
            .collect(),
        // No name may end the script that holds it.
        data: json!({"texts": texts, "trees": trees})
            .to_string()
            .replace('<', "\\u003c"),
    }
    .render()
}
