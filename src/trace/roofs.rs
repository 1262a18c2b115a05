//! What a device was measured to do at best.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Process;

/// The files that `optrace roofs` writes are named so.
pub const ROOFS_ENDING: &str = ".roofs.json";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Roofs {
    /// As its driver names it.
    pub device: String,
    pub is_gpu: bool,
    pub bytes_per_second: f64,
    /// Of matrix products, by their type.
    pub flops_per_second: BTreeMap<String, f64>,
}

impl Roofs {
    pub fn are_positive(&self) -> bool {
        (self
            .flops_per_second
            .values()
            .chain([&self.bytes_per_second]))
        .all(|&it| it > 0.0)
    }

    /// Those of the device that did the process's work. If the trace does not name that, there must be no choice.
    pub fn of<'a>(all: &'a [Self], process: &Process) -> Option<&'a Self> {
        let is_gpu = !process.work.is_empty();
        let gpus = process.agents.values().filter(|it| is_gpu && it.is_gpu);
        let names: Vec<_> = gpus
            .map(|it| &it.product)
            // An export calls a GPU so whose name it does not know.
            .filter(|it| !it.is_empty() && *it != "GPU")
            .collect();
        let fits = |it: &&Self| it.is_gpu == is_gpu && names.iter().all(|name| **name == it.device);
        let mut fitting = all.iter().filter(fits);
        let first = fitting.next()?;
        fitting.all(|it| it.device == first.device).then_some(first)
    }
}
