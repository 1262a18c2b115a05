//! The analysis as text.

pub mod ledger;
pub mod overview;

use std::fmt::Write;

use super::Analysis;
use super::views::{self, Layout, View};
use crate::support::terminal::printable;

/// The ledger, and then the views.
pub fn render(analysis: &Analysis, chosen: &[View], layout: &Layout) -> String {
    let mut text = String::from("Ledger\n");
    for (label, value) in ledger::lines(analysis, layout.all) {
        let _ = writeln!(text, "  {label:<14}{}", printable(&value));
    }
    text.extend((chosen.iter()).map(|&view| views::text(analysis, view, layout)));
    text
}
