//! One machine's share of a run.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::files::stable_hash;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Shard {
    /// From 1.
    pub index: u16,
    pub count: u16,
}

impl Shard {
    pub const WHOLE: Self = Self { index: 1, count: 1 };

    /// It depends on the name alone, so a case stays in its shard when others come and go.
    pub fn holds(self, case: &str) -> bool {
        stable_hash(case) % u64::from(self.count) == u64::from(self.index - 1)
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| Some((index.parse().ok()?, count.parse().ok()?)));
        match numbers {
            Some((index, count)) if (1..=count).contains(&index) => Ok(Self { index, count }),
            _ => Err(format!(
                "`{text}` is no shard: write I/N, with I from 1 to N"
            )),
        }
    }
}

impl TryFrom<String> for Shard {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn shards_count_from_1() {
        assert_eq!("2/3".parse(), Ok(Shard { index: 2, count: 3 }));
        for text in ["0/3", "4/3", "0/0", "1", "-1/2", "1/2/3", "a/b"] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_name_keeps_its_shard_in_every_release() {
        // SHA-256 of "abc" starts with these bytes.
        assert_eq!(stable_hash("abc"), 0xba78_16bf_8f01_cfea);
        assert!("3/4".parse::<Shard>().unwrap().holds("abc"));
    }

    proptest! {
        #[test]
        fn exactly_one_shard_holds_a_case(name: String, count in 1_u16..40) {
            let holders = (1..=count).filter(|&index| Shard { index, count }.holds(&name));
            prop_assert_eq!(holders.count(), 1);
        }
    }
}
