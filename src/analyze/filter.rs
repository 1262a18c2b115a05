//! What the user has asked to see.

use std::time::Duration;

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobSet};

use crate::trace::kernel_name;
use crate::wire;

/// Ranks and times cut the trace, ledger and all. The others narrow only the views, as an
/// unattributed kernel has no operator to match.
#[derive(Default)]
pub struct Filter {
    pub ranks: Vec<u64>,
    /// From the first record.
    pub from: Option<Duration>,
    pub to: Option<Duration>,
    pub operators: Patterns,
    pub kernels: Patterns,
    pub backends: Vec<String>,
}

impl Filter {
    pub fn cuts(&self) -> bool {
        !self.ranks.is_empty() || self.from.is_some() || self.to.is_some()
    }

    pub fn narrows(&self) -> bool {
        self.needs_range() || self.kernels.is_set()
    }

    pub fn needs_range(&self) -> bool {
        self.operators.is_set() || !self.backends.is_empty()
    }

    /// A pattern matches the whole path, as it is or as a marker spells it, or else its last name.
    pub fn takes_path(&self, names: &[&str]) -> bool {
        let encoded: Vec<_> = names.iter().map(|name| wire::encode(name)).collect();
        let last = names.last().copied().unwrap_or_default();
        self.operators
            .match_any(&[last, &names.join("/"), &encoded.join("/")])
    }

    pub fn takes_kernel(&self, name: &str) -> bool {
        !self.kernels.is_set() || self.kernels.match_any(&[name, &kernel_name::short(name)])
    }

    pub fn takes_backend(&self, backend: &str) -> bool {
        self.backends.is_empty() || self.backends.iter().any(|wanted| wanted == backend)
    }
}

/// Globs as in Python's `fnmatch`. With none, everything matches.
#[derive(Default)]
pub struct Patterns(Option<GlobSet>);

impl Patterns {
    /// rocprof-compute's rules: spaces and commas separate patterns, and outer slashes are dropped.
    pub fn of_operators(arguments: &[String]) -> Result<Self> {
        let pieces = arguments.iter().flat_map(|text| text.split([' ', ',']));
        let patterns: Vec<_> = pieces
            .map(|text| text.trim().trim_matches('/'))
            .filter(|text| !text.is_empty())
            .collect();
        if patterns
            .iter()
            .any(|pattern| ["all", "*", "**"].contains(pattern))
        {
            return Ok(Self(None));
        }
        Self::new(&patterns)
    }

    pub fn new(patterns: &[impl AsRef<str>]) -> Result<Self> {
        let globs = patterns.iter().map(|pattern| {
            // globset gives a meaning to braces and to `**`.
            let mut plain = pattern.as_ref().replace('{', "[{]").replace('}', "[}]");
            while plain.contains("**") {
                plain = plain.replace("**", "*");
            }
            let glob = GlobBuilder::new(&plain)
                .backslash_escape(false)
                .allow_unclosed_class(true)
                .build();
            glob.with_context(|| format!("`{}` is no valid pattern", pattern.as_ref()))
        });
        let globs: Vec<_> = globs.collect::<Result<_>>()?;
        Ok(Self(
            (!globs.is_empty())
                .then(|| GlobSet::new(globs))
                .transpose()?,
        ))
    }

    pub fn is_set(&self) -> bool {
        self.0.is_some()
    }

    pub fn match_any(&self, texts: &[&str]) -> bool {
        self.0
            .as_ref()
            .is_none_or(|set| texts.iter().any(|text| set.is_match(text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operator_patterns_follow_fnmatch() {
        let takes = |pattern: &str| {
            let operators = Patterns::of_operators(&[pattern.to_owned()]).unwrap();
            Filter {
                operators,
                ..Filter::default()
            }
            .takes_path(&["Net", "a/b{1}", "aten::relu"])
        };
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
        for pattern in ["relu", "*RELU", "Net", "[!N]et*", "{Net,x}*x", "Net["] {
            assert!(!takes(pattern), "{pattern}");
        }
    }
}
