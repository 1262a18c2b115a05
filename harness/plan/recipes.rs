//! Stored recipes: for each overload, the inputs of a valid call, or why there is none.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use optrace::support::cache::Files;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::model::files::stable_hash;
use crate::model::{
    ATEN_PREFIX, Device, LABEL, OPERATOR_PREFIX, Setup, Skip, SkipCategory, files, nearest,
    without_label,
};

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
    /// Source for what is called, if `torch.ops` alone cannot make the call.
    pub function: Option<String>,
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
    function: Option<String>,
    sides: Option<Vec<u32>>,
    dtypes: Option<Vec<String>>,
    skip: Option<SkipCategory>,
    reason: Option<String>,
}

/// The recipes that were checked with one torch on one device, or that a user wrote for any.
pub struct Table {
    path: PathBuf,
    text: String,
    /// Its overloads are under the names of their cases.
    contents: Contents,
    /// Has the overloads that this one lacks.
    below: Option<Box<Table>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    #[serde(rename = "schema")]
    _schema: u32,
    device: Option<Device>,
    torch: Option<String>,
    overloads: BTreeMap<String, Spanned<Overload>>,
}

/// A line may name its overload as a case or as a schema does, and may leave out `aten`.
fn case_of(key: &str) -> String {
    let name = without_label(key);
    let label = &key[name.len()..];
    let name = name.strip_suffix(".default").unwrap_or(name);
    match name.split_once("::") {
        Some((namespace, name)) => format!("{OPERATOR_PREFIX}{namespace}.{name}{label}"),
        None if name.starts_with(OPERATOR_PREFIX) => format!("{name}{label}"),
        None => format!("{ATEN_PREFIX}{name}{label}"),
    }
}

fn has_a_valid_label(key: &str) -> bool {
    let is_plain = |label: &str| label.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    key.split_once(LABEL)
        .is_none_or(|(_, label)| !label.is_empty() && is_plain(label))
}

impl Recipe {
    /// Variants start from this type, whatever the seed.
    pub fn first_dtype(&self) -> &str {
        &self.dtypes[0]
    }

    /// Whether it is known to be valid for more than one `SIDE`.
    pub fn scales(&self) -> bool {
        self.sides.len() > 1
    }

    /// The `SIDE` and `REAL` that a seed gives this case.
    pub fn seeded(&self, seed: u64, case: &str) -> (u32, &str) {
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
            function,
            sides,
            dtypes,
            skip,
            reason,
        } = written;
        match ((inputs, call, sides, dtypes), (skip, reason)) {
            ((None, None, None, None), (Some(category), Some(reason))) if function.is_none() => {
                Ok(Self::Gap(category.because(reason)))
            }
            ((Some(inputs), Some(call), sides, dtypes), (None, None)) => {
                let sides = sides.unwrap_or_else(|| vec![4]);
                let dtypes = dtypes.unwrap_or_else(|| vec!["float32".to_owned()]);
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
                    function,
                    sides,
                    dtypes,
                }))
            }
            _ => bail!("an overload needs `inputs` and `call`, or else `skip` and `reason`"),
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
        let mut contents: Contents = files::parse_toml(&text, path, SCHEMA)?;
        for (key, entry) in std::mem::take(&mut contents.overloads) {
            let start = entry.span().start;
            let place = || files::damaged_at(path, &text, start);
            ensure!(
                has_a_valid_label(&key),
                "{}: a label has only letters, digits and `_`",
                place()
            );
            let twin = contents.overloads.insert(case_of(&key), entry);
            ensure!(
                twin.is_none(),
                "{}: another line is also for {}",
                place(),
                case_of(&key)
            );
        }
        Ok(Self {
            path: path.to_owned(),
            text,
            contents,
            below: None,
        })
    }

    /// The user's table over the shipped one. Each of its lines must be for one of the `known`
    /// overloads, or for a shipped one that this torch lacks.
    pub fn over(self, shipped: Self, known: &[String]) -> Result<Self> {
        let known = known.iter().chain(shipped.contents.overloads.keys());
        let known: HashSet<_> = known
            .map(String::as_str)
            .filter(|it| it.starts_with(OPERATOR_PREFIX))
            .collect();
        let mut cases = self.contents.overloads.keys();
        if let Some(case) = cases.find(|case| !known.contains(without_label(case))) {
            let name = without_label(case);
            bail!(
                "{}: there is no operator {name} in ATen or in a --namespace. {}",
                self.damaged_at(case),
                nearest(name.trim_start_matches(ATEN_PREFIX), known)
            );
        }
        Ok(Self {
            below: Some(Box::new(shipped)),
            ..self
        })
    }

    /// The cases that it adds to those of the overloads themselves.
    pub fn further_cases(&self) -> Vec<&str> {
        let cases = self.contents.overloads.keys().map(String::as_str);
        cases.filter(|case| case.contains(LABEL)).collect()
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        let below = self.below.as_ref().map(|it| &*it.text);
        below.into_iter().chain([&*self.text])
    }

    fn spanned(&self, case: &str) -> Option<&Spanned<Overload>> {
        let below = || self.below.as_ref()?.spanned(case);
        self.contents.overloads.get(case).or_else(below)
    }

    fn is_for(&self, setup: &Setup) -> bool {
        let Contents { device, torch, .. } = &self.contents;
        device.is_none_or(|it| it == setup.device)
            && torch.as_ref().is_none_or(|it| it == setup.torch_release())
    }

    /// The case's entry, if it holds as it is for this torch on this kind of device.
    pub fn checked(&self, setup: &Setup, case: &str) -> Option<&Overload> {
        match self.contents.overloads.get(case) {
            // No search can stand in for a further case.
            Some(entry) => (self.is_for(setup) || case.contains(LABEL)).then_some(entry.get_ref()),
            None => self.below.as_ref()?.checked(setup, case),
        }
    }

    /// All entries by case, to go into a table for this torch and device.
    pub fn into_entries(self, setup: &Setup) -> Result<BTreeMap<String, Overload>> {
        ensure!(
            self.is_for(setup),
            "{} is for another device or torch, so only a whole table can replace it",
            self.path.display()
        );
        let entries = self.contents.overloads.into_iter();
        Ok(entries
            .map(|(case, entry)| (case, entry.into_inner()))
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
                function,
                sides,
                dtypes,
            }) => {
                let function = function
                    .iter()
                    .map(|it| format!("function = {}, ", json!(it)));
                let inputs: Vec<_> = inputs
                    .iter()
                    .map(|input| json!(input).to_string())
                    .collect();
                format!(
                    "inputs = [{}], {}call = {}, sides = {sides:?}, dtypes = {dtypes:?}",
                    inputs.join(", "),
                    String::from_iter(function),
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
            assert_eq!(
                *name,
                format!("{}-torch-{}.toml", device.unwrap().name(), torch.unwrap())
            );
        }
    }

    #[test]
    fn seeds_reach_every_side_and_type_and_no_other() {
        let recipe = Recipe {
            inputs: Vec::new(),
            call: String::new(),
            function: None,
            sides: vec![4, 6],
            dtypes: vec!["float32".to_owned(), "float64".to_owned()],
        };
        let reached: HashSet<_> = (0..50).map(|seed| recipe.seeded(seed, "x")).collect();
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
