//! `optrace diff`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::CHECK_FAILED;
use super::analyze::Filters;
use super::load::load;
use super::values::percent;
use crate::analyze::diff::{self, Diff, Run, Threshold, Verdict};
use crate::formats::export;
use crate::support::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// The earlier trace: a file or a folder, in any format that `analyze` reads
    a: PathBuf,
    /// The later trace
    b: PathBuf,
    /// [default: by the ending of the file's name, or else text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// In text, show every change, and names in full
    #[arg(long)]
    all: bool,
    /// Exit with status 3 if the step, the total, an operator or a layer is slower by more than this
    #[arg(long, value_name = "PERCENT", value_parser = percent, conflicts_with = "to")]
    threshold: Option<f64>,
    /// For --threshold, pass over an operator or layer that adds less than this share of A's total
    #[arg(long, value_name = "PERCENT", value_parser = percent, default_value = "1", requires = "threshold")]
    min_effect: f64,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Html,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let filter = self.filters.build()?;
        let names = [&self.a, &self.b].map(|path| path.to_string_lossy().into_owned());
        let mut inputs = Vec::new();
        let mut read = |path: PathBuf| {
            let trace = load(std::slice::from_ref(&path))?;
            inputs.extend_from_slice(&trace.files);
            Run::of(&trace, &filter).with_context(|| path.display().to_string())
        };
        let runs = [read(self.a)?, read(self.b)?];
        let diff = Diff::of(&runs);
        let verdict = self.threshold.map(|growth| {
            let least_effect = self.min_effect;
            Verdict::of(
                &diff,
                Threshold {
                    growth,
                    least_effect,
                },
            )
        });
        let ending = self.output.as_deref().and_then(Path::extension);
        let named = || Format::from_str(ending?.to_str()?, true).ok();
        let format = self.format.or_else(named).unwrap_or(Format::Text);
        let text = match format {
            Format::Text => diff::text::render(&diff, self.all),
            Format::Json => diff::json::render(&diff, verdict.as_ref()),
            Format::Html => diff::page::render(&diff, verdict.as_ref(), &names)?,
        };
        let usual_name = ["diff.txt", "diff.json", "diff.html"][format as usize];
        match &self.output {
            Some(file) => export::write_text(file, usual_name, &text, &inputs)?,
            None => terminal::print(&text)?,
        }
        let Verdict {
            regressions,
            unsure,
        } = verdict.unwrap_or_default();
        unsure.inspect(|text| terminal::warn(text));
        for regression in &regressions {
            let text = terminal::printable(regression);
            terminal::say(&format!("optrace: --threshold is not met: {text}"));
        }
        let is_met = regressions.is_empty();
        Ok(if is_met { 0 } else { CHECK_FAILED })
    }
}
