//! What the two reference runs of a process have in common. Only they decide that, never the profiler.

use std::collections::{BTreeMap, BTreeSet};

use super::place;
use crate::judge::reference::Reference;
use crate::judge::tree::Observation;
use crate::model::{CaseLog, Failure, Work};

/// How many operators that vary get a line of their own.
const NAMED: usize = 12;

#[derive(Default)]
pub struct Repeats {
    /// The paths at which the runs differ in count or in GPU work.
    paths: BTreeSet<String>,
    asynchronous: BTreeSet<String>,
    /// Even the rest comes in another order.
    is_shuffled: bool,
}

/// Each node's name, after those around it.
fn paths(side: &Observation) -> Vec<String> {
    let mut paths = Vec::<String>::new();
    for node in &side.nodes {
        paths.push(match node.parent {
            Some(parent) => format!("{} / {}", paths[parent], node.name),
            None => node.name.clone(),
        });
    }
    paths
}

/// By path, how often it occurs (under `None`), and how often each piece of work does there.
fn tally(side: &Observation) -> BTreeMap<String, BTreeMap<Option<&Work>, usize>> {
    let mut tally = BTreeMap::<_, BTreeMap<_, usize>>::new();
    for (path, node) in std::iter::zip(paths(side), &side.nodes) {
        let counts = tally.entry(path).or_default();
        for item in node.work.iter().map(Some).chain([None]) {
            *counts.entry(item).or_default() += 1;
        }
    }
    tally
}

fn differing<T: PartialEq>([a, b]: [&BTreeMap<String, T>; 2]) -> BTreeSet<String> {
    let keys = a.keys().chain(b.keys());
    keys.filter(|key| a.get(*key) != b.get(*key))
        .cloned()
        .collect()
}

fn render_tally(side: &Observation) -> String {
    let mut text = String::new();
    for (path, counts) in tally(side) {
        for (work, count) in counts {
            let work = work.map(|work| format!(" * {work}")).unwrap_or_default();
            text += &format!("{path}{work} x{count}\n");
        }
    }
    let counted = side.asynchronous.iter();
    text.extend(counted.map(|(name, count)| format!("(asynchronous) {name} x{count}\n")));
    text
}

impl Repeats {
    pub fn of(runs: [&Observation; 2]) -> Self {
        if runs[0].compare(runs[1]).is_ok() {
            return Self::default();
        }
        let mut repeats = Self {
            paths: differing(runs.map(tally).each_ref()),
            asynchronous: differing(runs.map(|run| &run.asynchronous)),
            is_shuffled: false,
        };
        let mut rest = runs.map(Observation::clone);
        rest.iter_mut().for_each(|run| repeats.keep(run));
        repeats.is_shuffled = rest[0].compare(&rest[1]).is_err();
        repeats
    }

    pub fn is_all(&self) -> bool {
        self.paths.is_empty() && self.asynchronous.is_empty() && !self.is_shuffled
    }

    /// Takes out what varies, with all that it holds.
    pub fn keep(&self, side: &mut Observation) {
        side.asynchronous
            .retain(|name, _| !self.asynchronous.contains(name));
        if self.paths.is_empty() {
            return;
        }
        let mut varies = Vec::<bool>::new();
        for (path, node) in std::iter::zip(paths(side), &mut side.nodes) {
            let is_out = self.paths.contains(&path) || node.parent.is_some_and(|it| varies[it]);
            node.work.retain(|_| !is_out);
            varies.push(is_out);
        }
        side.retain(|index, _| !varies[index]);
    }

    pub fn compare(&self, reference: &Observation, profiled: &Observation) -> Result<(), Failure> {
        if !self.is_shuffled {
            return reference.compare(profiled);
        }
        let [expected, got] = [reference, profiled].map(render_tally);
        match expected == got {
            true => Ok(()),
            false => Err(Failure::Operators { expected, got }),
        }
    }

    /// In words, with the lines of the outermost operators that vary.
    pub fn left_out(&self, runs: [(&Reference, &CaseLog); 2]) -> Vec<String> {
        let mut lines = BTreeMap::<String, BTreeSet<&str>>::new();
        for (run, logged) in runs.into_iter().filter(|_| !self.paths.is_empty()) {
            let (paths, mut is_out) = (paths(&run.seen), Vec::<bool>::new());
            for (index, path) in paths.into_iter().enumerate() {
                let is_inside = run.seen.nodes[index].parent.is_some_and(|it| is_out[it]);
                is_out.push(is_inside || self.paths.contains(&path));
                if is_out[index] && !is_inside {
                    let line = place::line_and_layer(logged, run.event(index)).0;
                    lines.entry(path).or_default().extend(line);
                }
            }
        }
        let varying =
            lines
                .into_iter()
                .map(|(path, lines)| match Vec::from_iter(lines).join(", ") {
                    lines if lines.is_empty() => path,
                    lines => format!("{path} ({lines})"),
                });
        let mut varying: Vec<_> = varying.chain(self.asynchronous.iter().cloned()).collect();
        if varying.len() > NAMED {
            let more = varying.split_off(NAMED).len();
            varying.push(format!("{more} more operators"));
        }
        varying.extend(
            self.is_shuffled
                .then(|| "the order of operators".to_owned()),
        );
        let say = |what| format!("what differs between two reference runs: {what}");
        varying.into_iter().map(say).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::tree::{Node, Role};

    /// A capital letter is an operator at the top, and a small one is inside the last of those.
    fn run(letters: &str) -> Observation {
        let (mut side, mut top) = (Observation::default(), 0);
        for (source, letter) in letters.chars().enumerate() {
            top = if letter.is_uppercase() { source } else { top };
            side.nodes.push(Node {
                name: letter.to_string(),
                role: Role::Operator,
                source,
                parent: letter.is_lowercase().then_some(top),
                thread: 1,
                work: Vec::new(),
            });
        }
        side
    }

    #[test]
    fn only_what_the_references_differ_in_is_excused() {
        for (runs, passes) in [
            (["SAxB", "SAxB", "SAxB"], true),
            (["SAxB", "SAxB", "SBAx"], false),
            (["SAxBx", "SAxBxBx", "SAx"], true),
            (["SAxBx", "SAxBxBx", "SABx"], false),
            (["SAxBC", "SAxBBC", "SCAxB"], false),
            (["SAxB", "SAxBB", "SAxBC"], false),
            (["SAxBC", "SBAxC", "SCBAx"], true),
            (["SAxBC", "SBAxC", "SABxC"], false),
        ] {
            let mut sides = runs.map(run);
            let repeats = Repeats::of([&sides[0], &sides[1]]);
            sides.iter_mut().for_each(|side| repeats.keep(side));
            assert_eq!(
                repeats.compare(&sides[0], &sides[2]).is_ok(),
                passes,
                "{runs:?}"
            );
        }
    }
}
