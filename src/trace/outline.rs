//! A trace without its records, which is what stays of one that is read in parts.

use super::{Process, Tables, Trace};

impl Trace {
    /// Its files, its roofs, and what is known about each process.
    pub fn outline(self) -> Self {
        let processes = self.processes.into_iter().map(|mut process| {
            process.about.steps = Vec::new();
            process
        });
        Self {
            tables: Tables::default(),
            processes: (processes.map(|it| Process::new(&it.file, it.about))).collect(),
            ..self
        }
    }

    /// Adds an outline to an outline. False if their processes were held against different roofs.
    pub fn append(&mut self, other: Self) -> bool {
        if self.processes.is_empty() {
            self.roofs.clone_from(&other.roofs);
        }
        let agree = other.processes.is_empty() || self.roofs == other.roofs;
        self.processes.extend(other.processes);
        self.files.extend(other.files);
        self.skipped.extend(other.skipped);
        agree
    }
}
