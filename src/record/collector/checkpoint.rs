//! All that a recovery needs in place of the spool files that are already in the database.

use std::fs::{self, File};
use std::io::{BufReader, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::attribution::Attribution;
use super::spool::Position;
use super::store::Mark;
use crate::support::files::replace_unsynced;

const FILE: &str = "checkpoint";
/// Each earlier one is read too.
const FORMAT: u32 = 4;

#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    pub position: Position,
    #[serde(deserialize_with = "Mark::read")]
    pub database: Mark,
    pub last_time: u64,
}

impl Checkpoint {
    /// Replaces the one in a process's spool folder. Returns its size in bytes.
    pub fn save(&self, attribution: &mut Attribution, folder: &Path) -> Result<u64> {
        let file = folder.join(FILE);
        replace_unsynced(&file, 0o600, |out| {
            serde_json::to_writer(&mut *out, &[FORMAT])?;
            serde_json::to_writer(&mut *out, self)?;
            serde_json::to_writer(&mut *out, attribution)?;
            Ok(serde_json::to_writer(out, &attribution.paths())?)
        })?;
        Ok(fs::metadata(file)?.len())
    }

    /// `None` if the spool is whole.
    pub fn load(folder: &Path) -> Result<Option<(Self, Attribution)>> {
        let path = folder.join(FILE);
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other,
        };
        let read = || -> Result<_> {
            let json = &mut serde_json::Deserializer::from_reader(BufReader::new(file?));
            let [format] = <[u32; 1]>::deserialize(&mut *json)?;
            ensure!(
                format <= FORMAT,
                "its format, {format}, is newer than {FORMAT}"
            );
            let checkpoint = Self::deserialize(&mut *json)?;
            let mut attribution = Attribution::deserialize(&mut *json)?;
            let restored = attribution.restore(Deserialize::deserialize(json)?);
            restored.context("its paths are damaged")?;
            Ok(Some((checkpoint, attribution)))
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }
}
