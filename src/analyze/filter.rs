//! What the user has asked to see.

use std::cell::LazyCell;
use std::time::Duration;

use anyhow::Result;

use super::places::{Place, Places};
use super::roofline::Formulas;
use super::steps::Choice;
use crate::protocol::marker;
use crate::support::glob::Patterns;
use crate::trace::{Trace, kernel_name};

const EVERYTHING: [&str; 3] = ["all", "*", "**"];

/// Ranks and times cut the trace, ledger and all. The others narrow only the views, as an
/// unattributed kernel has no operator to match.
#[derive(Default)]
pub struct Filter {
    pub ranks: Vec<u64>,
    /// From the first record.
    pub from: Option<Duration>,
    pub to: Option<Duration>,
    pub steps: Choice,
    pub operators: Operators,
    pub layers: Patterns,
    pub kernels: Patterns,
    pub backends: Vec<String>,
    pub formulas: Formulas,
    /// Even of a run that was recorded whole.
    pub wants_history: bool,
}

impl Filter {
    pub fn cuts(&self) -> bool {
        !self.ranks.is_empty() || self.from.is_some() || self.to.is_some()
    }

    pub fn narrows(&self) -> bool {
        self.needs_range() || self.kernels.is_set()
    }

    pub fn needs_range(&self) -> bool {
        self.operators.is_set() || self.layers.is_set() || !self.backends.is_empty()
    }

    /// Numbered ranges stay apart if a pattern could ask for one of them.
    fn places(&self, trace: &Trace) -> Places {
        let has_digit = |text: &String| text.contains(|it: char| it.is_ascii_digit());
        Places::new(trace, !self.operators.0.iter().any(has_digit))
    }

    pub fn takes_kernel(&self, name: &str) -> bool {
        let (function, short) = (kernel_name::function(name), kernel_name::short(name));
        let brief = kernel_name::brief(name);
        self.kernels.match_any(&[name, &function, &short, &brief])
    }
}

/// The arguments of `--operator`. Each may be several patterns.
#[derive(Default)]
pub struct Operators(Vec<String>);

impl Operators {
    pub fn new(arguments: &[String]) -> Result<Self> {
        let arguments = arguments.iter().map(|text| trimmed(text).to_owned());
        let mut arguments: Vec<_> = arguments.filter(|text| !text.is_empty()).collect();
        Patterns::new(&arguments)?;
        let mut pieces = arguments.iter().flat_map(|text| text.split(','));
        if pieces.any(|piece| EVERYTHING.contains(&trimmed(piece))) {
            arguments.clear();
        }
        Ok(Self(arguments))
    }

    pub fn is_set(&self) -> bool {
        !self.0.is_empty()
    }

    /// An argument that finds nothing is split at its commas, and a piece that finds nothing at its spaces.
    fn split(&self, finds: impl Fn(&Patterns) -> bool) -> Patterns {
        let is_found = |text: &str| Patterns::new(&[text]).is_ok_and(|patterns| finds(&patterns));
        let arguments = || self.0.iter().map(String::as_str);
        let mut patterns: Vec<_> = arguments().collect();
        for separator in [',', ' '] {
            let (lost, kept): (Vec<_>, Vec<_>) = (patterns.into_iter())
                .partition(|text| text.contains(separator) && !is_found(text));
            let pieces = lost
                .into_iter()
                .flat_map(|text| text.split(separator))
                .map(trimmed);
            let pieces = pieces.filter(|piece| !piece.is_empty() && !EVERYTHING.contains(piece));
            patterns = kept.into_iter().chain(pieces).collect();
        }
        patterns.retain(|piece| Patterns::new(&[piece]).is_ok());
        // Without any pattern, all would match.
        patterns.extend(arguments());
        Patterns::new(&patterns).expect("each pattern has been tried")
    }
}

/// As in rocprof-compute, outer slashes are dropped.
fn trimmed(pattern: &str) -> &str {
    pattern.trim().trim_matches('/')
}

/// Tells which places of one trace pass a filter.
pub struct Selector<'a> {
    filter: &'a Filter,
    operators: Patterns,
}

impl<'a> Selector<'a> {
    pub fn new(trace: &Trace, filter: &'a Filter) -> Self {
        let all = LazyCell::new(|| {
            let mut places = filter.places(trace);
            for process in &trace.processes {
                let _ = places.of(process, &trace.tables);
            }
            places
        });
        let finds = |patterns: &Patterns| {
            (all.all.iter()).any(|(_, place)| has_path(patterns, &names(&all, place)))
        };
        Self {
            filter,
            operators: filter.operators.split(finds),
        }
    }

    /// The places to use with it.
    pub fn places(&self, trace: &Trace) -> Places {
        self.filter.places(trace)
    }

    pub fn takes(&self, places: &Places, place: &Place) -> bool {
        let Filter {
            backends, layers, ..
        } = self.filter;
        let has_layer = || {
            let layer = place.layer_name();
            let ends = layer.match_indices('.').map(|(at, _)| at);
            let mut outer = ends.chain([layer.len()]).map(|end| &layer[..end]);
            outer.any(|path| layers.match_any(&[path, path.rsplit('.').next().unwrap_or(path)]))
        };
        (backends.is_empty() || backends.iter().any(|wanted| **wanted == *place.backend))
            && (!layers.is_set() || has_layer())
            && (!self.operators.is_set() || has_path(&self.operators, &names(places, place)))
    }
}

fn names<'a>(places: &'a Places, place: &Place) -> Vec<&'a str> {
    let path = places.path(place).into_iter();
    path.map(|step| &*step.name).collect()
}

/// A pattern matches a frame's own name, or its whole path, as it is or as a marker spells it. It brings
/// all that lies below that frame.
fn has_path(patterns: &Patterns, names: &[&str]) -> bool {
    let (mut plain, mut encoded) = (String::new(), String::new());
    names.iter().enumerate().any(|(depth, name)| {
        let slash = if depth == 0 { "" } else { "/" };
        plain.extend([slash, name]);
        encoded.extend([slash, &marker::encode(name)]);
        patterns.match_any(&[name, &plain, &encoded])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the pattern takes the first of the paths that a trace has.
    fn takes(pattern: &str, paths: &[&[&str]]) -> bool {
        let operators = Operators::new(&[pattern.to_owned()]).unwrap();
        let patterns = operators.split(|whole| paths.iter().any(|path| has_path(whole, path)));
        has_path(&patterns, paths[0])
    }

    #[test]
    fn operator_patterns_follow_fnmatch() {
        let takes = |pattern| takes(pattern, &[&["Net", "a/b{1}", "aten::relu"]]);
        for pattern in [
            "*relu",
            "aten::relu",
            "/Net/*/",
            "Net/a/b{1}/aten::relu",
            "Net/a%2Fb*",
            "N?t?a*",
            "x,*relu",
            "x *relu",
            "[MN]et*",
            "Net**relu",
            "all",
            "",
        ] {
            assert!(takes(pattern), "{pattern}");
        }
        for pattern in ["relu", "*RELU", "Ne", "[!N]et*", "{Net,x}*x", "Net["] {
            assert!(!takes(pattern), "{pattern}");
        }
    }

    #[test]
    fn a_pattern_is_split_only_if_it_finds_nothing_whole() {
        assert!(takes("load data", &[&["load"], &["data"]]));
        assert!(!takes("load data", &[&["load"], &["load data"]]));
        assert!(!takes("load data,x", &[&["load"], &["load data"]]));
        assert!(!takes("a, b", &[&["a"], &["a, b"]]));
        assert!(!takes("lod *", &[&["load data"]]));
    }
}
