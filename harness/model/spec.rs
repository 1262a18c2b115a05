//! The description of a profiler: the form of its files, and what it promises to record.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{files, word};

const SCHEMA: u32 = 1;

/// Kept folders, reports and baselines hold it. The command is not part of it, as it may hold secrets.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    pub name: String,
    pub format: Format,
    pub markers: MarkerForm,
    pub ranges: Ranges,
    pub promises: BTreeSet<Promise>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Rocpd,
    Rocprofv3Csv,
    KinetoJson,
    /// Only a built-in profiler has it.
    #[serde(skip)]
    Ncu,
}

/// What the text of a range says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MarkerForm {
    /// Only its name.
    #[default]
    Plain,
    /// Its whole path, with sentinels.
    Stacked,
    /// Its name, its line and PyTorch's scope.
    Flat,
    StackedOrFlat,
}

/// How the workload opens its own ranges, so that the profiler hears them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ranges {
    #[default]
    RecordFunction,
    Roctx,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Promise {
    Kernels,
    Copies,
    Graphs,
    Operators,
    UserRanges,
    FirstCalls,
    Times,
    PythonMarkers,
    AmdMarkers,
    Links,
    /// Only built-in profilers make the rest.
    #[serde(skip_deserializing)]
    Fields,
    #[serde(skip_deserializing)]
    KeyAverages,
}

impl Promise {
    pub fn name(self) -> String {
        word(self)
    }

    pub fn needs_a_gpu(self) -> bool {
        matches!(self, Self::Kernels | Self::Copies | Self::Graphs)
    }

    /// The promise without which it cannot be checked.
    fn rests_on(self) -> Option<Self> {
        match self {
            Self::Copies | Self::Graphs => Some(Self::Kernels),
            Self::FirstCalls | Self::PythonMarkers | Self::AmdMarkers => Some(Self::Operators),
            Self::Times => Some(Self::FirstCalls),
            Self::Links => Some(Self::PythonMarkers),
            _ => None,
        }
    }
}

/// The file of `--profiler-spec`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(default = "schema")]
    schema: u32,
    name: String,
    command: String,
    format: Format,
    #[serde(default)]
    markers: MarkerForm,
    #[serde(default)]
    ranges: Ranges,
    promises: BTreeSet<Promise>,
}

fn schema() -> u32 {
    SCHEMA
}

impl Spec {
    /// Also returns the words of its command, with the file's folder in place of `{here}`.
    pub fn read(path: &Path) -> Result<(Self, Vec<String>)> {
        let folder = std::path::absolute(path)?.with_file_name("");
        let folder = folder.to_string_lossy();
        let (spec, words) = Self::parse(&files::read_text(path)?)?;
        let fill = |word: String| word.replace("{here}", folder.trim_end_matches('/'));
        Ok((spec, words.into_iter().map(fill).collect()))
    }

    fn parse(text: &str) -> Result<(Self, Vec<String>)> {
        let written: Written = toml::from_str(text).map_err(|error| {
            let span = error.span().filter(|span| span.start > 0);
            let line =
                span.map(|span| format!("line {}: ", text[..span.start].split('\n').count()));
            anyhow!("{}{}", line.unwrap_or_default(), error.message())
        })?;
        ensure!(
            written.schema == SCHEMA,
            "its schema is {}, and this release reads {SCHEMA}",
            written.schema
        );
        let words = shell_words::split(&written.command).context("`command` cannot be split")?;
        ensure!(
            words.iter().any(|word| word.contains("{out}")),
            "`command` must name its output folder as {{out}}"
        );
        let spec = Self {
            name: written.name,
            format: written.format,
            markers: written.markers,
            ranges: written.ranges,
            promises: written.promises,
        };
        spec.check()?;
        Ok((spec, words))
    }

    pub fn has(&self, promise: Promise) -> bool {
        self.promises.contains(&promise)
    }

    /// Refuses a promise that the harness could not check, as a report would then claim too much.
    pub fn check(&self) -> Result<()> {
        use Promise::*;

        let is_plain = |letter: char| letter.is_alphanumeric() || "-_.+ ".contains(letter);
        ensure!(
            !self.name.trim().is_empty() && self.name.chars().all(is_plain),
            "`name` must be made of letters, digits, spaces and - _ . +"
        );
        ensure!(
            self.has(Kernels) || self.has(Operators),
            "`promises` must have `kernels` or `operators`, or there is nothing to judge"
        );
        for &promise in &self.promises {
            if let Some(base) = promise.rests_on().filter(|&base| !self.has(base)) {
                let (promise, base) = (promise.name(), base.name());
                bail!("the promise `{promise}` cannot be checked without `{base}`");
            }
        }
        ensure!(
            !(self.has(PythonMarkers) && self.has(AmdMarkers)),
            "`python-markers` and `amd-markers` exclude each other"
        );
        ensure!(
            self.markers != MarkerForm::Plain || !self.has(PythonMarkers) && !self.has(AmdMarkers),
            "plain markers have no source lines, so markers of Python calls need `markers` to be stacked or flat"
        );
        let form = (self.format, self.markers, self.ranges);
        ensure!(
            !self.has(Links)
                || form == (Format::Rocpd, MarkerForm::Stacked, Ranges::RecordFunction)
                    && self.has(UserRanges),
            "the promise `links` needs the format rocpd, stacked markers, ranges by record_function, and `user-ranges`"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPEC: &str = "name = 'x'\ncommand = \"tool -o '{out}/a b' --\"\nformat = 'rocpd'\npromises = ['operators']\n";

    #[test]
    fn a_spec_has_defaults_and_a_split_command() {
        let (spec, words) = Spec::parse(&SPEC.replace('\n', "\r\n")).unwrap();
        assert_eq!(words, ["tool", "-o", "{out}/a b", "--"]);
        assert_eq!(
            (spec.markers, spec.ranges),
            (MarkerForm::Plain, Ranges::RecordFunction)
        );
    }

    #[test]
    fn what_could_not_be_checked_is_refused_with_its_cause() {
        for (old, new, cause) in [
            ("['operators']", "[]", "nothing to judge"),
            ("'operators'", "'operator'", "line 4: unknown variant"),
            ("'operators'", "'operators', 'fields'", "unknown variant"),
            ("'operators'", "'operators', 'times'", "`first-calls`"),
            ("'operators'", "'operators', 'amd-markers'", "stacked or"),
            ("'rocpd'", "'ncu'", "line 3: unknown variant"),
            ("{out}", "out", "as {out}"),
            ("'x'", "'<b>'", "`name` must"),
            ("name =", "schema = 2\nname =", "its schema is 2"),
            ("format", "formats", "unknown field `formats`"),
        ] {
            let error = Spec::parse(&SPEC.replace(old, new)).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
