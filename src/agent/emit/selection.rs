//! The globs that choose the ranges in which counters are collected.

use crate::protocol::marker;

pub struct Selection(Vec<Vec<char>>);

impl Selection {
    /// One glob to a line. `None` if there is none.
    pub fn parse(text: &str) -> Option<Self> {
        let lines = text.lines().filter(|line| !line.is_empty());
        let globs: Vec<_> = lines.map(|line| line.chars().collect()).collect();
        (!globs.is_empty()).then_some(Self(globs))
    }

    /// `name` is escaped for the wire.
    pub fn holds(&self, name: &str) -> bool {
        let name = marker::decode(name);
        self.0.iter().any(|glob| matches(glob, &name))
    }
}

fn matches(glob: &[char], name: &str) -> bool {
    // Which beginnings of the glob match the name so far.
    let pass_stars = |reached: &mut [bool]| {
        for (at, &sign) in glob.iter().enumerate() {
            reached[at + 1] |= reached[at] && sign == '*';
        }
    };
    let mut reached = vec![false; glob.len() + 1];
    reached[0] = true;
    pass_stars(&mut reached);
    for letter in name.chars() {
        for (at, &sign) in glob.iter().enumerate().rev() {
            reached[at + 1] = match sign {
                '*' => reached[at + 1],
                _ => reached[at] && (sign == '?' || sign == letter),
            };
        }
        reached[0] = false;
        pass_stars(&mut reached);
    }
    reached[glob.len()]
}

#[cfg(test)]
mod tests {
    use super::Selection;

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
