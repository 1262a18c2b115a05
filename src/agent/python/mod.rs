//! Opens the Python tier's scopes around calls, each as one native step.
//!
//! Python runs signal handlers only between bytecodes. Done here, no `KeyboardInterrupt` can fall
//! between the push and its pop, and the program's tools find no frame or wrapper of ours.
//!
//! No frame around a call holds anything with a destructor; see [`crate::cpython`].

pub mod builtins;
pub mod call_site;
pub mod files;
pub mod functions;
mod helpers;
pub mod hook;
pub mod lines;
mod reentry;
pub mod scope;
pub mod shortcut;
pub mod stalls;
