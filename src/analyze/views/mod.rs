//! The views that `--by` chooses. Each is a [`Sheet`], which can be printed or saved as CSV.

mod columns;
pub mod history;
pub mod memory;
mod ranks;
pub mod roofline;
mod sheet;
mod steps;
mod tables;
mod trees;

pub use sheet::{Cell, Sheet};

use super::Analysis;
use super::steps::is_line;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum View {
    Step,
    History,
    Source,
    Operator,
    Layer,
    Shape,
    Kernel,
    Rank,
    Collective,
    Roofline,
    Memory,
}

/// What rows are ordered by. The largest comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sort {
    /// GPU time, or host time for a trace without GPU work.
    Time,
    /// The same, without that of the rows below.
    Own,
    Host,
    Calls,
    Mean,
    /// In the order of the alphabet.
    Name,
}

/// How much of a view to show, and in which order.
#[derive(Debug, Clone, Copy, Default)]
pub struct Layout {
    /// Every row, every counter, and names in full.
    pub all: bool,
    pub top: Option<usize>,
    pub sort: Option<Sort>,
}

impl Layout {
    /// How many rows to show, of a table that usually has `usual`.
    pub fn most(&self, usual: usize) -> usize {
        self.top
            .unwrap_or(if self.all { usize::MAX } else { usual })
    }
}

impl View {
    pub fn can_sort(self, sort: Sort) -> bool {
        match self {
            Self::Source | Self::Operator | Self::Shape => true,
            Self::Layer => !matches!(sort, Sort::Calls | Sort::Mean),
            Self::Kernel | Self::Collective | Self::Roofline => sort != Sort::Host,
            Self::Step | Self::Rank => matches!(sort, Sort::Time | Sort::Own | Sort::Host),
            Self::Memory => sort == Sort::Name,
            Self::History => false,
        }
    }

    /// With `is_whole`, no name is cut and no counter is left out.
    fn sheet(self, analysis: &Analysis, is_whole: bool) -> Sheet {
        let build = match self {
            Self::Step => steps::each,
            Self::History => history::each,
            Self::Source => trees::sources,
            Self::Operator => tables::operators,
            Self::Layer => trees::layers,
            Self::Shape => tables::shapes,
            Self::Kernel => tables::kernels,
            Self::Rank => ranks::ranks,
            Self::Collective => ranks::collectives,
            Self::Roofline => roofline::operators,
            Self::Memory => memory::holders,
        };
        build(analysis, is_whole)
    }
}

pub fn text(analysis: &Analysis, view: View, layout: &Layout) -> String {
    const ROWS: usize = 40;
    let usual = match view {
        View::Memory => return memory::text(analysis, layout),
        View::History => return history::text(analysis, layout),
        View::Source => 45,
        View::Layer => 60,
        _ => ROWS,
    };
    let show = |sheet: Sheet, usual| sheet.arranged(layout.sort, layout.most(usual)).text();
    let text = show(view.sheet(analysis, layout.all), usual);
    match view {
        View::Source => text + &show(tables::unattributed(analysis, layout.all), ROWS),
        View::Rank => {
            let collectives = show(ranks::collectives(analysis, layout.all), ROWS / 4);
            text + &ranks::stragglers(analysis) + &collectives
        }
        View::Roofline => {
            let layers = show(roofline::layers(analysis), ROWS / 2);
            roofline::heading(analysis) + &text + &layers
        }
        View::Step if text.is_empty() => "\nNo steps were found.\n".to_owned(),
        View::Collective if text.is_empty() => "\nThe steps have no collectives.\n".to_owned(),
        _ => text,
    }
}

/// The table of ranks alone, cut to those with the most work.
pub fn ranks_in_brief(analysis: &Analysis, rows: usize) -> String {
    ranks::ranks(analysis, false).arranged(None, rows).text()
}

/// For a file: all rows unless `layout` says how many, and whole names.
pub fn whole(analysis: &Analysis, view: View, layout: &Layout) -> Sheet {
    let sheet = view.sheet(analysis, true);
    sheet.arranged(layout.sort, layout.top.unwrap_or(usize::MAX))
}

/// What people see for the name of one of [`Analysis::sources`].
pub fn heading(source: &str) -> &str {
    if is_line(source) {
        source
    } else {
        "(no source line)"
    }
}
