//! The tables of a change.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::names::{delta, relative, signed};
use super::noise::Kind;
use super::step::{Row, StepChange};
use crate::support::terminal::{Table, count, duration};
use crate::trace::kernel_name;

/// A wait that changed by a smaller share of the step is not listed.
const LEAST_WAIT: f64 = 0.01;

#[derive(Default, Serialize)]
pub struct Line {
    pub name: String,
    pub ns: [u64; 2],
    /// The part of the change in which the GPU ran its work.
    pub gpu_delta: i64,
    /// Empty if the change may be noise.
    pub status: &'static str,
    pub note: String,
    /// It is the sum of the lines that are not shown.
    #[serde(skip)]
    pub is_rest: bool,
}

#[derive(Serialize)]
pub struct Section {
    pub id: &'static str,
    pub title: &'static str,
    pub lines: Vec<Line>,
}

impl Section {
    pub fn text(&self) -> String {
        let has_gpu = self.lines.iter().any(|line| line.gpu_delta != 0);
        let mut headings = vec!["change", "", "A", "B"];
        headings.extend(has_gpu.then_some("on the GPU"));
        headings.extend(["<", "<", "<"]);
        let mut table = Table::new(self.title, &headings, self.lines.len());
        for line in &self.lines {
            let mut cells = vec![signed(delta(line.ns)), relative(line.ns)];
            cells.extend(line.ns.map(duration));
            cells.extend(has_gpu.then(|| signed(line.gpu_delta)));
            cells.extend([line.status.to_owned(), line.name.clone(), line.note.clone()]);
            table.row(cells);
        }
        table.render()
    }
}

/// How much is shown.
#[derive(Clone, Copy)]
pub struct Detail {
    /// The rest of a table is summed in one more line.
    pub lines: usize,
    /// Kernels have their whole names, and no layers are folded.
    pub is_whole: bool,
}

/// Leaves out the empty ones, and cuts the others.
pub fn fit(mut sections: Vec<Section>, detail: Detail) -> Vec<Section> {
    sections.retain(|section| !section.lines.is_empty());
    for section in &mut sections {
        let lines = &mut section.lines;
        let is_cut = lines.len() - 1 > detail.lines;
        let rest = lines.split_off(if is_cut { detail.lines } else { lines.len() });
        if section.id == "kernels" && !detail.is_whole {
            let names: Vec<_> = lines.iter().map(|line| line.name.clone()).collect();
            let brief = kernel_name::distinct(names.iter().map(String::as_str));
            lines
                .iter_mut()
                .for_each(|line| line.name = brief[&*line.name].clone());
        }
        // Ranks run side by side, so their sum means nothing.
        let each = if section.id == "ranks" {
            rest.len() as u64
        } else {
            1
        };
        if is_cut {
            let mut others = sum(format!("({})", count(rest.len(), "other")), &rest);
            others.ns = others.ns.map(|ns| ns / each);
            others.is_rest = true;
            lines.push(others);
        }
    }
    sections
}

fn sum(name: String, lines: &[Line]) -> Line {
    let side = |side: usize| {
        lines
            .iter()
            .map(|it| it.ns[side])
            .fold(0, u64::saturating_add)
    };
    Line {
        name,
        ns: [side(0), side(1)],
        gpu_delta: lines
            .iter()
            .map(|it| it.gpu_delta)
            .fold(0, i64::saturating_add),
        ..Line::default()
    }
}

pub fn of_step(step: &StepChange, detail: Detail) -> Vec<Section> {
    let lines = |rows: &[Row], noun| -> Vec<Line> {
        let used = rows.iter().filter(|row| row.ns != [0; 2]);
        used.map(|row| line(row, noun)).collect()
    };
    let mut layers = lines(&step.layers, None);
    if !detail.is_whole {
        layers = fold(layers);
    }
    let mut waits = lines(&step.waits, None);
    let least = LEAST_WAIT * step.step.ns[0] as f64;
    waits.retain(|it| !it.status.is_empty() && delta(it.ns).unsigned_abs() as f64 >= least);
    let sections = [
        ("phases", "By phase", lines(&step.phases, None)),
        ("gpu", "On the GPU", lines(&step.gpu, None)),
        ("layers", "By layer", layers),
        (
            "operators",
            "By operator",
            lines(&step.operators, Some("calls")),
        ),
        ("waits", "The host's waits that changed", waits),
        (
            "kernels",
            "Kernels, by their summed time",
            lines(&step.kernels, Some("launches")),
        ),
        ("ranks", "Each rank's median step", ranks(step)),
    ];
    let sections = sections.map(|(id, title, lines)| Section { id, title, lines });
    fit(sections.into(), detail)
}

/// `noun` names what the row's calls are, if they are to be told.
fn line(row: &Row, noun: Option<&str>) -> Line {
    let [a, b] = row.calls.map(|calls| (calls * 10.0).round() / 10.0);
    Line {
        name: row.name.clone(),
        ns: row.ns,
        gpu_delta: delta(row.gpu_ns),
        status: match row.ns {
            _ if !row.is_significant => "",
            [0, _] if a == 0.0 => "appeared",
            [_, 0] if b == 0.0 => "vanished",
            [a, b] if b > a => "slower",
            _ => "faster",
        },
        note: noun
            .filter(|_| a != b)
            .map_or(String::new(), |noun| format!("{noun} {a} -> {b}")),
        is_rest: false,
    }
}

fn ranks(step: &StepChange) -> Vec<Line> {
    let lines = step.ranks.iter().map(|rank| {
        let ns = rank.walls.each_ref().map(|walls| walls.median() as u64);
        let is_alike = (delta(ns) as f64 / step.step.delta() as f64) > 0.5;
        let row = Row {
            name: format!("rank {}", rank.rank),
            ns,
            is_significant: (step.step.is_significant && is_alike)
                || (step.runs.show_noise()
                    && step.runs.noise.median_moved(Kind::Step, &rank.walls)),
            ..Row::default()
        };
        line(&row, None)
    });
    by_effect(lines.collect())
}

/// Makes one line of layers that differ only in their numbers, but for those that stand out.
fn fold(layers: Vec<Line>) -> Vec<Line> {
    let parents = layers
        .iter()
        .filter_map(|layer| layer.name.rsplit_once('.'));
    let parents: BTreeSet<String> = parents.map(|(parent, _)| parent.to_owned()).collect();
    let mut groups: BTreeMap<String, Vec<Line>> = BTreeMap::new();
    for layer in layers {
        let mut pieces: Vec<_> = layer.name.split('.').collect();
        // The plain members of a container have nothing but a number in common.
        let blocks = pieces.len() - usize::from(!parents.contains(&layer.name));
        let numbers = pieces[..blocks]
            .iter_mut()
            .filter(|it| it.parse::<u64>().is_ok());
        numbers.for_each(|piece| *piece = "*");
        groups.entry(pieces.join(".")).or_default().push(layer);
    }
    let mut lines = Vec::new();
    for (pattern, mut group) in groups {
        let size = |line: &Line| delta(line.ns).unsigned_abs();
        let usual = size(&group[group.len() / 2]);
        let alike = group.split_off(group.partition_point(|it| size(it) > usual.saturating_mul(3)));
        lines.append(&mut group);
        if alike.len() < 2 {
            lines.extend(alike);
            continue;
        }
        let status = alike[alike.len() / 2].status;
        let is_shared = alike
            .iter()
            .all(|it| it.status == status || it.status.is_empty());
        lines.push(Line {
            status: if is_shared { status } else { "" },
            note: count(alike.len(), "layer"),
            ..sum(pattern, &alike)
        });
    }
    by_effect(lines)
}

fn by_effect(mut lines: Vec<Line>) -> Vec<Line> {
    lines.sort_by_key(|line| Reverse(delta(line.ns).unsigned_abs()));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layers_that_changed_alike_share_a_line() {
        let changes = [
            ("b.2.mlp", 90),
            ("b.0.mlp", 11),
            ("b.1.mlp", 10),
            ("seq.0", 8),
            ("seq.1", 7),
        ];
        let line = |(name, ns): (&str, u64)| Line {
            name: name.to_owned(),
            ns: [0, ns],
            ..Line::default()
        };
        let folded = fold(changes.map(line).into());
        let folded: Vec<_> = folded.iter().map(|it| (&*it.name, it.ns[1])).collect();
        assert_eq!(
            folded,
            [("b.2.mlp", 90), ("b.*.mlp", 21), ("seq.0", 8), ("seq.1", 7)]
        );
    }
}
