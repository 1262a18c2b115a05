//! The words that all other folders share, and the forms in which files hold them.

mod checks;
mod device;
mod exit;
mod failure;
mod family;
pub mod files;
mod gates;
mod log;
mod method;
mod names;
mod outcome;
mod period;
mod plan;
mod shard;
mod signature;
mod spec;
mod statement;
mod variants;
mod verdict;
mod work;

pub use checks::{Checks, Details, Durations, Pace, Subject};
pub use device::Device;
pub use exit::{Exit, OrStop, Stop};
pub use failure::{Failure, Tone};
pub use family::Family;
pub use gates::{Breach, Gate};
pub use log::*;
pub use method::{Markers, Method, Promises, Rule, Tool};
pub use names::*;
pub use outcome::{Catch, Outcome, Planting};
pub use period::Period;
pub use plan::*;
pub use shard::Shard;
pub use signature::{Sentinel, Sentinels, Signature};
pub use spec::{Format, MarkerForm, Promise, Ranges, Spec};
pub use statement::{Stated, Statement};
pub use variants::*;
pub use verdict::{CaseResult, Seen, Side, Status, Verdict};
pub use work::Work;

/// What the files call a variant without fields.
pub fn word(variant: impl serde::Serialize) -> String {
    serde_json::json!(variant)
        .as_str()
        .expect("a unit variant is a string")
        .to_owned()
}
