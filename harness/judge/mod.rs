//! Gives each case its verdict, from the evidence alone. It does no I/O.
//!
//! `reference` and `profiled` each build a `tree` of one case, and `case` compares the two.
//! `findings` sums up one attempt, and `history` all attempts of a run.

mod case;
mod findings;
mod history;
mod overlap;
mod paths;
mod profiled;
mod python_tier;
mod reference;
mod rocm;
#[cfg(test)]
mod tests;
mod tree;

pub use findings::Findings;
pub use history::History;
pub use tree::in_both;
