//! The analysis as text.

pub mod ledger;
pub mod overview;
mod tables;
mod trees;

use std::fmt::Write;

use super::Analysis;
use crate::support::terminal::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum View {
    Step,
    /// Call trees, by the source line of their outermost frame
    Source,
    /// The operator table: one row for each source line and path
    Operator,
    /// By layer path, with backward beside forward
    Layer,
    /// By operator and input shapes
    Shape,
    Kernel,
    Rank,
}

/// Without `all`, each view is cut to its largest lines.
pub fn render(analysis: &Analysis, views: &[View], all: bool) -> String {
    let mut text = String::from("Ledger\n");
    for (label, value) in ledger::lines(analysis, all) {
        let _ = writeln!(text, "  {label:<14}{}", printable(&value));
    }
    let most = |lines: usize| if all { usize::MAX } else { lines };
    let rows = most(40);
    for view in views {
        let section = match view {
            View::Step => overview::each_step(&analysis.steps, rows),
            View::Source => {
                trees::sources(analysis, most(45)) + &tables::unattributed(analysis, rows)
            }
            View::Operator => tables::operators(analysis, rows),
            View::Layer => trees::layers(analysis, most(60)),
            View::Shape => tables::shapes(analysis, rows),
            View::Kernel => tables::kernels(analysis, rows),
            View::Rank => tables::ranks(analysis, rows),
        };
        text += &section;
    }
    text
}
