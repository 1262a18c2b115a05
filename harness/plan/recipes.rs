//! Stored recipes: for each overload, the inputs of a valid call, or why there is none.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use optrace::support::cache::Files;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::model::files::stable_hash;
use crate::model::{ATEN_PREFIX, Device, Setup, Skip, SkipCategory, files};

const SCHEMA: u32 = 1;
const SHIPPED: &Files = include!(concat!(env!("OUT_DIR"), "/recipe_files.rs"));
const DTYPES: [&str; 4] = ["float16", "bfloat16", "float32", "float64"];

/// A call of one overload, as Python source.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// Statements, which may use the variables `SIDE` and `REAL`.
    pub inputs: Vec<String>,
    /// What goes between the call's brackets.
    pub call: String,
    /// The values of `SIDE` and `REAL` that are valid in every combination.
    sides: Vec<u32>,
    dtypes: Vec<String>,
}

/// How an overload is called, or why it cannot be.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "WrittenOverload")]
pub enum Overload {
    Recipe(Recipe),
    Gap(Skip),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenOverload {
    inputs: Option<Vec<String>>,
    call: Option<String>,
    sides: Option<Vec<u32>>,
    dtypes: Option<Vec<String>>,
    skip: Option<SkipCategory>,
    reason: Option<String>,
}

/// The recipes that were checked with one torch on one device.
pub struct Table {
    path: PathBuf,
    pub text: String,
    contents: Contents,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    #[serde(rename = "schema")]
    _schema: u32,
    device: Device,
    torch: String,
    overloads: BTreeMap<String, Spanned<Overload>>,
}

impl Recipe {
    /// The `SIDE` and `REAL` that a seed gives this case.
    pub fn variant(&self, seed: u64, case: &str) -> (u32, &str) {
        let pick = |what: &str, among: usize| {
            (stable_hash(&format!("{seed} {case} {what}")) % among as u64) as usize
        };
        (
            self.sides[pick("side", self.sides.len())],
            &self.dtypes[pick("dtype", self.dtypes.len())],
        )
    }
}

impl TryFrom<WrittenOverload> for Overload {
    type Error = anyhow::Error;

    fn try_from(written: WrittenOverload) -> Result<Self> {
        let WrittenOverload {
            inputs,
            call,
            sides,
            dtypes,
            skip,
            reason,
        } = written;
        match ((inputs, call, sides, dtypes), (skip, reason)) {
            ((None, None, None, None), (Some(category), Some(reason))) => {
                Ok(Self::Gap(category.because(reason)))
            }
            ((Some(inputs), Some(call), Some(sides), Some(dtypes)), (None, None)) => {
                ensure!(
                    !sides.is_empty() && !sides.contains(&0),
                    "`sides` needs at least one number, and no 0"
                );
                ensure!(
                    !dtypes.is_empty() && dtypes.iter().all(|dtype| DTYPES.contains(&&**dtype)),
                    "`dtypes` needs at least one of {}, and nothing else",
                    DTYPES.join(", ")
                );
                Ok(Self::Recipe(Recipe {
                    inputs,
                    call,
                    sides,
                    dtypes,
                }))
            }
            _ => bail!(
                "an overload needs `inputs`, `call`, `sides` and `dtypes`, or else `skip` and `reason`"
            ),
        }
    }
}

impl Table {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(files::read_text(path)?, path)
    }

    /// The shipped table that is nearest to this torch and device.
    pub fn shipped(setup: &Setup) -> Result<Self> {
        let release = setup.torch_release();
        let nearest = SHIPPED.iter().max_by_key(|(name, _)| {
            let is_for =
                |device: Device| *name == format!("{}-torch-{release}.toml", device.name());
            (
                is_for(setup.device),
                is_for(Device::Cpu),
                name.starts_with(setup.device.name()),
            )
        });
        let (name, bytes) = nearest.expect("the project ships recipes");
        Self::parse(String::from_utf8(bytes.to_vec())?, name.as_ref())
    }

    fn parse(text: String, path: &Path) -> Result<Self> {
        let contents = files::parse_toml(&text, path, SCHEMA)?;
        Ok(Self {
            path: path.to_owned(),
            text,
            contents,
        })
    }

    fn spanned(&self, case: &str) -> Option<&Spanned<Overload>> {
        self.contents.overloads.get(case.strip_prefix(ATEN_PREFIX)?)
    }

    /// The case's entry, if it was checked with this torch on this kind of device.
    pub fn checked(&self, setup: &Setup, case: &str) -> Option<&Overload> {
        let Contents { device, torch, .. } = &self.contents;
        let entry = self.spanned(case)?.get_ref();
        (*device == setup.device && torch == setup.torch_release()).then_some(entry)
    }

    /// All entries by case, to go into a table for this torch and device.
    pub fn into_entries(self, setup: &Setup) -> Result<BTreeMap<String, Overload>> {
        let Contents { device, torch, .. } = &self.contents;
        ensure!(
            *device == setup.device && torch == setup.torch_release(),
            "{} is for {} with torch {torch}, so only a whole table can replace it",
            self.path.display(),
            device.name()
        );
        let entries = self.contents.overloads.into_iter();
        Ok(entries
            .map(|(name, entry)| (format!("{ATEN_PREFIX}{name}"), entry.into_inner()))
            .collect())
    }

    /// The case's recipe, checked or not.
    pub fn recipe(&self, case: &str) -> Option<&Recipe> {
        match self.spanned(case)?.get_ref() {
            Overload::Recipe(recipe) => Some(recipe),
            Overload::Gap(_) => None,
        }
    }

    /// Names the file, and the line of this case's entry.
    pub fn damaged_at(&self, case: &str) -> String {
        let offset = self.spanned(case).map_or(0, |entry| entry.span().start);
        files::damaged_at(&self.path, &self.text, offset)
    }
}

/// A table with one line per overload. JSON's strings and arrays are TOML's too.
pub fn render(setup: &Setup, entries: &BTreeMap<String, Overload>) -> String {
    use serde_json::json;

    let (device, torch) = (setup.device.name(), setup.torch_release());
    let mut text = format!(
        "# Written by `optrace-coverage --device {device} --write-recipes FILE`. See docs/recipes.md.\n\
         schema = {SCHEMA}\ndevice = \"{device}\"\ntorch = \"{torch}\"\n\n[overloads]\n"
    );
    for (case, entry) in entries {
        let fields = match entry {
            Overload::Recipe(Recipe {
                inputs,
                call,
                sides,
                dtypes,
            }) => {
                let inputs: Vec<_> = inputs
                    .iter()
                    .map(|input| json!(input).to_string())
                    .collect();
                format!(
                    "inputs = [{}], call = {}, sides = {sides:?}, dtypes = {dtypes:?}",
                    inputs.join(", "),
                    json!(call)
                )
            }
            Overload::Gap(skip) => format!(
                "skip = {}, reason = {}",
                json!(skip.category),
                json!(skip.reason)
            ),
        };
        let name = case.strip_prefix(ATEN_PREFIX).unwrap_or(case);
        let _ = writeln!(text, "{} = {{ {fields} }}", json!(name));
    }
    text
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn shipped_tables_are_named_for_what_they_hold() {
        for (name, bytes) in SHIPPED {
            let text = String::from_utf8(bytes.to_vec()).unwrap();
            let Contents { device, torch, .. } =
                Table::parse(text, name.as_ref()).unwrap().contents;
            assert_eq!(*name, format!("{}-torch-{torch}.toml", device.name()));
        }
    }

    #[test]
    fn seeds_reach_every_variant_and_no_other() {
        let recipe = Recipe {
            inputs: Vec::new(),
            call: String::new(),
            sides: vec![4, 6],
            dtypes: vec!["float32".to_owned(), "float64".to_owned()],
        };
        let reached: HashSet<_> = (0..50).map(|seed| recipe.variant(seed, "x")).collect();
        assert_eq!(
            reached,
            [
                (4, "float32"),
                (4, "float64"),
                (6, "float32"),
                (6, "float64")
            ]
            .into()
        );
    }
}
