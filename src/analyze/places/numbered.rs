//! Folds the names that a program numbers as it goes: `step 1` and `step 2` both become `step N`.

use std::borrow::Cow;
use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use crate::trace::Trace;

/// A number after one of these always counts the turns of a loop.
const LOOP_WORDS: [&str; 5] = ["iter", "it", "request", "token", "round"];
/// The same for the words that end in one of these, such as `ProfilerStep` and `microbatch`.
const LOOP_ENDINGS: [&str; 4] = ["step", "iteration", "batch", "epoch"];
/// A number after one of these names a part of the model, even if that ran only once.
const PART_WORDS: [&str; 6] = ["layer", "layers", "block", "blocks", "stage", "expert"];
/// How the names start that libraries make up.
const LIBRARIES: [&str; 5] = ["nn.Module", "torch", "Torch", "triton", "optimizer."];
const SEPARATORS: [char; 9] = [' ', '_', '#', ':', '=', '-', '[', '(', '/'];
/// Fewer names than this may well be parts of a program that ran once.
const LEAST_NAMES: usize = 5;

pub enum Numbered {
    Apart,
    /// With the folded names that the trace shows to be counted, besides the usual ones.
    Folded(HashSet<String>),
}

impl Default for Numbered {
    fn default() -> Self {
        Self::Folded(HashSet::default())
    }
}

/// Names that differ only in their numbers.
#[derive(Clone, Default)]
struct Family {
    /// No more than it takes to be counted.
    names: BTreeSet<String>,
    /// Some process uses one of them twice.
    repeats: bool,
}

impl Family {
    fn add(&mut self, names: impl IntoIterator<Item = String>) {
        self.names.extend(names.into_iter().take(LEAST_NAMES));
        while self.names.len() > LEAST_NAMES {
            self.names.pop_last();
        }
    }

    fn is_counted(&self) -> bool {
        self.names.len() >= LEAST_NAMES && !self.repeats
    }
}

/// By their folded names.
#[derive(Default)]
pub struct Families(HashMap<String, Family>);

impl Families {
    pub fn of(trace: &Trace) -> Self {
        let tables = &trace.tables;
        let mut found: HashMap<String, HashMap<String, Vec<usize>>> = HashMap::default();
        for (id, label) in tables.labels.iter().filter(|it| it.1.kind.is_range()) {
            if may_be_numbered(tables.messages.text(label.pattern)) {
                let marker = tables.marker(label);
                if let Cow::Owned(family) = family(marker.name()) {
                    let names = found.entry(family).or_default();
                    let labels = names.entry(marker.name().to_owned()).or_default();
                    labels.push(id.index());
                }
            }
        }
        if found.is_empty() {
            return Self::default();
        }
        // By label, its name's number and its family's.
        let mut named = vec![None; tables.labels.len()];
        let names = found.values().enumerate();
        let names = names.flat_map(|(family, names)| names.values().map(move |it| (family, it)));
        for (name, (family, labels)) in names.enumerate() {
            (labels.iter()).for_each(|&label| named[label] = Some((name, family)));
        }
        let mut repeats = vec![false; found.len()];
        for process in &trace.processes {
            let mut seen = HashSet::default();
            let used = process.regions.iter().map(|it| named[it.label.index()]);
            for (name, family) in used.flatten() {
                repeats[family] = repeats[family] || !seen.insert(name);
            }
        }
        let families = found
            .into_iter()
            .zip(repeats)
            .map(|((folded, names), repeats)| {
                let mut family = Family {
                    repeats,
                    ..Family::default()
                };
                family.add(names.into_keys());
                (folded, family)
            });
        Self(families.collect())
    }

    /// Adds those of another part of the trace. False if together they fold other names than apart.
    pub fn absorb(&mut self, other: Self) -> bool {
        other.0.into_iter().all(|(folded, theirs)| {
            let ours = self.0.entry(folded).or_insert_with(|| theirs.clone());
            let apart = [ours.is_counted(), theirs.is_counted()];
            ours.repeats |= theirs.repeats;
            ours.add(theirs.names);
            apart == [ours.is_counted(); 2]
        })
    }
}

impl Numbered {
    /// Names are counted if several differ only in their numbers, and no process uses one twice.
    pub fn of(trace: &Trace) -> Self {
        let families = Families::of(trace).0.into_iter();
        let counted = families.filter(|(_, family)| family.is_counted());
        Self::Folded(counted.map(|(folded, _)| folded).collect())
    }

    pub fn fold<'a>(&self, name: &'a str) -> Cow<'a, str> {
        let Self::Folded(counted) = self else {
            return name.into();
        };
        match (!counted.is_empty()).then(|| family(name)) {
            Some(family) if counted.contains(&*family) => family,
            _ => without_numbers(name, |word, _| {
                LOOP_WORDS.contains(&word) || LOOP_ENDINGS.iter().any(|end| word.ends_with(end))
            }),
        }
    }
}

/// Spares most markers their parsing.
fn may_be_numbered(marker: &str) -> bool {
    let own = marker
        .split_once(":#")
        .and_then(|(names, _)| names.rsplit('/').next());
    let mut pairs = own.unwrap_or(marker).as_bytes().windows(2);
    pairs.any(|pair| pair[1].is_ascii_digit() && SEPARATORS.contains(&pair[0].into()))
}

fn family(name: &str) -> Cow<'_, str> {
    without_numbers(name, |word, is_apart| {
        is_apart && !PART_WORDS.contains(&word)
    })
}

/// Puts `N` for each number that `counts`. That is given the word before the number, in lower case,
/// and whether the two stand apart.
fn without_numbers(name: &str, counts: impl Fn(&str, bool) -> bool) -> Cow<'_, str> {
    let is_digit = |character: char| character.is_ascii_digit();
    let (mut folded, mut copied, mut end) = (String::new(), 0, 0);
    while let Some(ahead) = name[end..].find(is_digit) {
        if name.contains("::") || LIBRARIES.iter().any(|start| name.starts_with(start)) {
            break;
        }
        let (start, previous) = (end + ahead, end);
        end = name.len() - name[start..].trim_start_matches(is_digit).len();
        let before = name[previous..start].trim_end_matches(SEPARATORS);
        let word = &before[before.trim_end_matches(char::is_alphabetic).len()..];
        if !name[end..].starts_with(char::is_alphabetic)
            && counts(&word.to_lowercase(), previous + before.len() < start)
        {
            folded.extend([&name[copied..start], "N"]);
            copied = end;
        }
    }
    match copied {
        0 => name.into(),
        _ => (folded + &name[copied..]).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_numbers_of_loops_are_folded() {
        for (name, folded) in [
            ("step 12", "step N"),
            ("ProfilerStep#7", "ProfilerStep#N"),
            ("epoch_1_step_20_fp16", "epoch_N_step_N_fp16"),
            ("layer 3, Iter=4 é", "layer 3, Iter=N é"),
            ("writer 2", "writer 2"),
            ("step 2d", "step 2d"),
            ("nn.Module.Step2.forward", "nn.Module.Step2.forward"),
            ("triton_poi_fused_step_0", "triton_poi_fused_step_0"),
            ("my::step_1", "my::step_1"),
        ] {
            assert_eq!(Numbered::default().fold(name), folded);
        }
        assert_eq!(Numbered::Apart.fold("step 1"), "step 1");
    }
}
