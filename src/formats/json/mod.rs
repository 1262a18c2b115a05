//! Reads a JSON file of any size, a value at a time.

mod guard;
pub mod stream;

use anyhow::anyhow;

pub fn too_large(what: &str) -> anyhow::Error {
    anyhow!("its {what} is too large")
}
