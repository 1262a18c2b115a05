//! The SQLite export of NVIDIA's Nsight Systems.
//!
//! It holds the command line and the whole environment. Of those, only the rank's variable is read.

mod about;
mod host;
mod nccl;
mod process;
mod query;
mod work;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};

use super::input::NotATrace;
use super::rocpd::read::database::Database;
use crate::trace::{Draft, Tables};
use process::Traced;
use query::{Export, Global};

pub fn is_export(database: &Database) -> bool {
    ["StringIds", "NVTX_EVENTS", "META_DATA_EXPORT"]
        .iter()
        .any(|table| database.has_table(table))
}

pub fn read(path: &Path, database: &Database, tables: &mut Tables) -> Result<Vec<Draft>> {
    let (export, mut processes) = (&Export::new(database)?, Processes::default());
    host::read_calls(export, &mut processes, tables)?;
    host::read_ranges(export, &mut processes, tables)?;
    work::read(export, &mut processes, tables)?;
    let nothing = "it is an export of Nsight Systems without CUDA or NVTX records; record with `nsys profile -t cuda,nvtx`";
    ensure!(
        !processes.0.is_empty(),
        NotATrace::LookAlike(nothing.to_owned())
    );
    host::read_threads(export, &mut processes)?;
    about::read(export, &mut processes)?;
    (processes
        .0
        .into_values()
        .map(|traced| traced.finish(path, tables)))
    .collect()
}

/// By [`Global::process`].
#[derive(Default)]
struct Processes(BTreeMap<u64, Traced>);

impl Processes {
    /// A record that names no process belongs to the only one.
    fn of(&mut self, id: Global) -> &mut Traced {
        let key = match self.0.first_key_value() {
            Some((&only, _)) if self.0.len() == 1 && (only == 0 || id.process() == 0) => only,
            _ => id.process(),
        };
        let traced = self.0.entry(key).or_default();
        traced.process.about.pid = traced.process.about.pid.or(id.pid());
        traced
    }

    /// `None` unless it has records.
    fn known(&mut self, id: Global) -> Option<&mut Traced> {
        self.0.get_mut(&id.process())
    }
}
