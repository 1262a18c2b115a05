//! Gives each case its verdict, from the evidence alone. It does no I/O.
//!
//! `reference` and `profiled` each build a `tree` of one case, and `case` compares the two. Once
//! they are equal, `pairing` lines them up for the checks of `paths`, `details`, `lines` and `launches`.
//! `findings` sums up one attempt, and `history` all attempts of a run.

mod arguments;
mod case;
mod details;
mod durations;
mod fields;
mod findings;
mod history;
mod launches;
mod lines;
mod overlap;
mod pairing;
mod paths;
mod process;
mod profiled;
pub mod program;
mod python_tier;
mod reference;
mod results;
mod rocm;
pub mod rules;
pub mod scenario;
mod session;
#[cfg(test)]
mod tests;
mod times;
mod tree;
mod waits;

pub use findings::Findings;
pub use history::History;
pub use tree::in_both;
