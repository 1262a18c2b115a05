//! What the user has asked to see.

use std::time::Duration;

use super::steps::Choice;
use crate::support::glob::Patterns;

use crate::protocol::marker;
use crate::trace::kernel_name;

/// Ranks and times cut the trace, ledger and all. The others narrow only the views, as an
/// unattributed kernel has no operator to match.
#[derive(Default)]
pub struct Filter {
    pub ranks: Vec<u64>,
    /// From the first record.
    pub from: Option<Duration>,
    pub to: Option<Duration>,
    pub steps: Choice,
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
        let encoded: Vec<_> = names.iter().map(|name| marker::encode(name)).collect();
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
