//! The analysis as text.

pub mod ledger;
mod tables;
mod trees;

use std::fmt::Write;

use super::Analysis;
use crate::support::terminal::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum View {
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

/// Without `all`, each view is cut to its largest lines. With no `views`, the usual ones are shown.
pub fn render(analysis: &Analysis, views: &[View], all: bool) -> String {
    let mut text = String::from("Ledger\n");
    for (label, value) in ledger::lines(analysis, all) {
        let _ = writeln!(text, "  {label:<14}{}", printable(&value));
    }
    let most = |lines: usize| if all { usize::MAX } else { lines };
    let (shown, rows) = match views {
        [] if analysis
            .ranks
            .iter()
            .filter(|rank| rank.rank.is_some())
            .count()
            > 1 =>
        {
            (&[View::Source, View::Operator, View::Rank][..], most(8))
        }
        [] if !analysis.layers.root().counters.is_empty() => {
            (&[View::Source, View::Operator, View::Layer][..], most(10))
        }
        [] => (&[View::Source, View::Operator][..], most(10)),
        _ => (views, most(40)),
    };
    for view in shown {
        let section = match view {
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
