//! The globs that choose the ranges in which counters are collected. Their dialect is that of
//! `support::glob`, which the agent cannot use, as it needs a crate.

use std::ops::RangeInclusive;

use crate::protocol::marker;

pub struct Selection(Vec<Vec<Sign>>);

#[derive(PartialEq)]
enum Sign {
    Star,
    /// One letter, which lies in one of these ranges or else, if `is_negated`, in none.
    Letter {
        ranges: Vec<RangeInclusive<char>>,
        is_negated: bool,
    },
}

impl Selection {
    /// One glob to a line. `None` if there is none.
    pub fn parse(text: &str) -> Option<Self> {
        let lines = text.lines().filter(|line| !line.is_empty());
        let globs: Vec<_> = lines.map(signs).collect();
        (!globs.is_empty()).then_some(Self(globs))
    }

    /// `name` is escaped for the wire.
    pub fn holds(&self, name: &str) -> bool {
        let name = marker::decode(name);
        self.0.iter().any(|glob| matches(glob, &name))
    }
}

fn signs(glob: &str) -> Vec<Sign> {
    let letter = |ranges, is_negated| Sign::Letter { ranges, is_negated };
    let letters: Vec<_> = glob.chars().collect();
    let (mut rest, mut signs) = (&letters[..], Vec::new());
    while let Some(&first) = rest.split_off_first() {
        let is_negated = matches!(rest, ['!' | '^', ..]);
        let start = usize::from(is_negated);
        // A class's first member can be a `]`. A `[` that is never closed is an ordinary letter.
        signs.push(
            match (first, (start + 1..rest.len()).find(|&at| rest[at] == ']')) {
                ('*', _) => Sign::Star,
                ('?', _) => letter(Vec::new(), true),
                ('[', Some(end)) => {
                    let class = letter(ranges(&rest[start..end]), is_negated);
                    rest = &rest[end + 1..];
                    class
                }
                _ => letter(vec![first..=first], false),
            },
        );
    }
    signs
}

fn ranges(mut class: &[char]) -> Vec<RangeInclusive<char>> {
    let mut ranges = Vec::new();
    while let [first, '-', last, rest @ ..] | [first @ last, rest @ ..] = class {
        ranges.push(*first..=*last);
        class = rest;
    }
    ranges
}

fn matches(glob: &[Sign], name: &str) -> bool {
    // Which beginnings of the glob match the name so far.
    let pass_stars = |reached: &mut [bool]| {
        for (at, sign) in glob.iter().enumerate() {
            reached[at + 1] |= reached[at] && *sign == Sign::Star;
        }
    };
    let mut reached = vec![false; glob.len() + 1];
    reached[0] = true;
    pass_stars(&mut reached);
    for letter in name.chars() {
        for (at, sign) in glob.iter().enumerate().rev() {
            reached[at + 1] = match sign {
                Sign::Star => reached[at + 1],
                Sign::Letter { ranges, is_negated } => {
                    reached[at] && ranges.iter().any(|range| range.contains(&letter)) != *is_negated
                }
            };
        }
        reached[0] = false;
        pass_stars(&mut reached);
    }
    reached[glob.len()]
}

#[cfg(test)]
mod tests {
    use optrace::support::glob::Patterns;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Selection;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::with_cases(1000)
        })]

        /// The launcher refuses a range that runs backward, and reads `a-b-c` as one range.
        #[test]
        fn the_launcher_matches_the_same_names(glob in r"([a-c*?\]!\\-]|\[[!^]?[a-c*\[\]!-]{0,3}\]?){1,3}") {
            let patterns = Patterns::new(&[&glob]);
            prop_assume!(patterns.is_ok() && !glob.as_bytes().windows(3).any(|it| it[0] == b'-' && it[2] == b'-'));
            let (patterns, selection) = (patterns.unwrap(), Selection::parse(&glob).unwrap());
            let letters = ["", "a", "b", "c", "*", "[", "]", "!", "-", "\\"];
            for start in ["", "a", "["] {
                for name in letters.iter().flat_map(|one| letters.map(|two| [start, one, two].concat())) {
                    prop_assert_eq!(selection.holds(&name), patterns.match_any(&[&name]), "{}", name);
                }
            }
        }
    }

    #[test]
    fn a_glob_matches_the_whole_decoded_name() {
        let selection = Selection::parse("aten::?m\n\n*.Lin*r.**\na/é?").unwrap();
        for name in ["aten::mm", "nn.Module.Linear.forward", ".Linr.", "a%2Féé"] {
            assert!(selection.holds(name), "{name}");
        }
        for name in ["aten::bmm", "aten::mm_", "nn.Linear", "a%2Fé", ""] {
            assert!(!selection.holds(name), "{name}");
        }
        assert!(Selection::parse("\n").is_none());
    }
}
