//! `optrace diff`.

use std::path::PathBuf;

use anyhow::Result;

use super::CHECK_FAILED;
use super::analyze::Filters;
use super::load::load;
use super::values::{TextOrJson, percent};
use crate::analyze::Analysis;
use crate::analyze::diff::{self, Diff, Threshold};
use crate::support::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    /// The earlier trace: a file or a folder, in any format that `analyze` reads
    a: PathBuf,
    /// The later trace
    b: PathBuf,
    #[arg(long, value_enum, default_value_t = TextOrJson::Text)]
    format: TextOrJson,
    /// In text, show every change, and kernel names in full
    #[arg(long)]
    all: bool,
    /// Exit with status 3 if the total, an operator or a layer is slower by more than this
    #[arg(long, value_name = "PERCENT", value_parser = percent, conflicts_with = "to")]
    threshold: Option<f64>,
    /// For --threshold, pass over an operator or layer that adds less than this share of A's total
    #[arg(long, value_name = "PERCENT", value_parser = percent, default_value = "1", requires = "threshold")]
    min_effect: f64,
    #[command(flatten)]
    filters: Filters,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let filter = self.filters.build()?;
        let analyse = |path| load(&[path]).map(|trace| Analysis::of(&trace, &filter));
        let diff = Diff::of([&analyse(self.a)?, &analyse(self.b)?]);
        let regressions = self.threshold.map(|growth| {
            diff.regressions(Threshold {
                growth,
                least_effect: self.min_effect,
            })
        });
        terminal::print(&match self.format {
            TextOrJson::Text => diff::text::render(&diff, self.all),
            TextOrJson::Json => diff::json::render(&diff, regressions.as_deref()),
        })?;
        let regressions = regressions.unwrap_or_default();
        for regression in &regressions {
            let text = terminal::printable(regression);
            terminal::say(&format!("optrace: --threshold is not met: {text}"));
        }
        let is_met = regressions.is_empty();
        Ok(if is_met { 0 } else { CHECK_FAILED })
    }
}
