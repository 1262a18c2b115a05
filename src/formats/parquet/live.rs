//! Writes the collector's rows of one process. They wait in memory until their part ends, and the
//! spool keeps their records until then.

use std::os::unix::fs::symlink;
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::repeats::Repeats;
use super::store::{self, Store};
use super::tables::{ProcessRow, StepRow};
use super::{modelled, names, writer};
use crate::formats::rocpd::writer::{ApiCall, Identity, Node, Row, Totals};
use crate::protocol::note::Topic;
use crate::protocol::records::{HOST, Place};
use crate::support::secrets;
use crate::trace::{About, Origin, StepTime, Tables, Work};

/// How long rows wait for others. Each part repeats its paths, but the first should soon be there to read.
const PATIENCE: Duration = Duration::from_secs(60);
const FIRST_PATIENCE: Duration = Duration::from_secs(10);

/// The end of a part, from which [`Writer::resume`] can go on.
#[derive(Serialize, Deserialize)]
pub struct Mark {
    process: ProcessRow,
    last_id: u64,
    totals: Totals,
}

pub struct Writer {
    part: writer::Writer,
    /// Of the open part.
    tables: Tables,
    repeats: Repeats,
    /// When that got its first row.
    begun: Option<Instant>,
    patience: Duration,
    /// The process's file lacks a note.
    is_stale: bool,
    deleted_parts: u64,
    totals: Totals,
}

impl Writer {
    /// Makes the folder of a process on this machine. `announce` learns its name before it exists.
    pub fn create(
        parent: &Path,
        identity: &Identity,
        announce: impl Fn(&str) -> io::Result<()>,
    ) -> Result<Self> {
        let node = Node::this_one()?;
        let names = names::folders(Some(&node.host), Some(identity.pid));
        let about = About {
            guid: Some(identity.guid()),
            pid: Some(identity.pid),
            host: Some(node.host),
            run: Some(identity.run.clone()),
            notes: vec![(Topic::Version, env!("CARGO_PKG_VERSION").to_owned())],
            origin: Some(Origin {
                parent_pid: identity.parent_pid,
                start: identity.start,
                end: identity.start,
                machine: node.machine,
                system: node.system,
            }),
            ..About::default()
        };
        let mark = Mark {
            process: ProcessRow::new(about, [modelled::agent(HOST, None)].into()),
            last_id: 0,
            totals: Totals::default(),
        };
        Self::new(store::claim(parent, names, announce)?, mark)
    }

    /// Goes on in a new folder under `parent`, with links to the parts that `original` had at `mark`.
    pub fn resume(original: &Path, parent: &Path, mark: Mark) -> Result<Self> {
        let files = fs::read_dir(path::absolute(original)?)?.collect::<io::Result<Vec<_>>>()?;
        let names = names::folders(mark.process.host.as_deref(), mark.process.pid);
        let folder = store::claim(parent, names, |_| Ok(()))?;
        for file in files {
            if names::table_and_part(&file.path()).is_some_and(|it| it.1 <= mark.process.parts) {
                symlink(file.path(), folder.join(file.file_name()))?;
            }
        }
        Self::new(folder, mark)
    }

    fn new(folder: PathBuf, mut mark: Mark) -> Result<Self> {
        mark.totals.file = folder.clone();
        let mut store = Store::new(folder, mark.process);
        store.last_id = mark.last_id;
        store.describe()?;
        Ok(Self {
            part: writer::Writer::new(store),
            tables: Tables::default(),
            repeats: Repeats::default(),
            begun: None,
            patience: FIRST_PATIENCE,
            is_stale: false,
            deleted_parts: 0,
            totals: mark.totals,
        })
    }

    pub fn folder(&self) -> &Path {
        &self.totals.file
    }

    /// About as many bytes as the open part will take.
    pub fn unwritten(&self) -> u64 {
        self.part.store.unwritten()
    }

    pub fn write(&mut self, row: Row) -> Result<()> {
        let pid = self.part.store.process.pid.unwrap_or(0);
        match row {
            Row::Range(ref range) => {
                self.totals.ranges += 1;
                (self.repeats).write(range, &mut self.tables, &mut self.part)?;
            }
            Row::ApiCall(call) => self.call(&call)?,
            Row::Dispatch(dispatch) => {
                dispatch.call.iter().try_for_each(|call| self.call(call))?;
                let mut work = modelled::dispatch(&dispatch, pid, &mut self.tables);
                if self.tables.is_kernel(&work) {
                    self.totals.kernels += 1;
                    work.number = self.totals.kernels;
                }
                self.work(&work, dispatch.owner.and_then(|it| it.replayed_in))?;
            }
            Row::Allocation(memory, owner) => {
                let work = modelled::allocation(memory, owner, pid, &mut self.tables);
                self.work(&work, owner.and_then(|it| it.replayed_in))?;
            }
            Row::Memory(block) => {
                let event = modelled::memory(&block, &mut self.tables);
                self.part.memory(&self.tables, &event, block.range)?;
            }
            Row::Device { index, name } => {
                self.name_device(index, &name);
                return Ok(());
            }
            Row::Note(Topic::Step, text) => {
                let step = StepTime::try_from(text).map_err(anyhow::Error::msg)?;
                self.part.store.part.steps.push(StepRow::new(&step))?;
            }
            Row::Note(topic, value) => {
                self.note(topic, value);
                return Ok(());
            }
        }
        self.begun.get_or_insert_with(Instant::now);
        if self.part.store.is_full() {
            self.end_part()?;
        }
        Ok(())
    }

    fn call(&mut self, call: &ApiCall) -> Result<()> {
        let region = modelled::call(call, &mut self.tables);
        self.part.range(&self.tables, &region, call.parent)
    }

    fn work(&mut self, work: &Work, replayed_in: Option<u64>) -> Result<()> {
        let (activity, agents) = (
            self.tables.activity(work),
            &mut self.part.store.process.agents.0,
        );
        // A GPU's name may come later.
        for index in [activity.agent, activity.source] {
            (agents.entry(index)).or_insert_with(|| modelled::agent(index.wrapping_sub(1), None).1);
        }
        (self.part).work(&self.tables, work, replayed_in.unwrap_or(0), None)
    }

    fn name_device(&mut self, place: Place, name: &str) {
        let agents = &mut self.part.store.process.agents.0;
        agents.extend([modelled::agent(place, Some(name))]);
    }

    fn note(&mut self, topic: Topic, value: String) {
        let process = &mut self.part.store.process;
        self.is_stale = true;
        match topic {
            Topic::Command => {
                let masked = secrets::mask(&value);
                process.command.0 = masked.split_terminator('\0').map(String::from).collect();
            }
            Topic::Rank if value.parse::<u64>().is_ok() => process.rank = value.parse().ok(),
            Topic::Problem => {
                process.problems.0.push(secrets::mask(&value));
                self.totals.problems.clone_from(&process.problems.0);
            }
            Topic::Warning => process.warnings.0.push(secrets::mask(&value)),
            Topic::DetailFrom | Topic::DroppedParts => {
                process.notes.0.retain(|note| note.0 != topic);
                process.notes.0.push((topic, value));
            }
            topic => process.notes.0.push((topic, value)),
        }
    }

    /// Writes what has waited for long enough.
    pub fn commit(&mut self) -> Result<()> {
        if (self.begun).is_some_and(|time| time.elapsed() >= self.patience) {
            self.end_part()?;
        } else if std::mem::take(&mut self.is_stale) {
            self.part.store.describe()?;
        }
        Ok(())
    }

    /// Keeps the open part's waiting rows within `bytes` of memory, and the rest of it too.
    pub fn fit(&mut self, bytes: usize) -> Result<()> {
        if !self.part.store.fit(bytes)? {
            self.end_part()?;
        }
        Ok(())
    }

    /// No more rows are due for now. The next part counts as a first one.
    pub fn pause(&mut self) -> Result<()> {
        if self.begun.is_some() {
            self.end_part()?;
        }
        self.patience = FIRST_PATIENCE;
        Ok(())
    }

    fn end_part(&mut self) -> Result<()> {
        self.patience = PATIENCE;
        (self.tables, self.repeats, self.begun, self.is_stale) = Default::default();
        self.part.commit()
    }

    /// Ends the open part.
    pub fn mark(&mut self) -> Result<Mark> {
        self.end_part()?;
        Ok(Mark {
            process: self.part.store.process.clone(),
            last_id: self.part.store.last_id,
            totals: self.totals.clone(),
        })
    }

    /// Ends the open part, and gives the number of parts.
    pub fn parts(&mut self) -> Result<u64> {
        self.end_part()?;
        Ok(self.part.store.process.parts)
    }

    /// From the end of the open part on, readers pass over the first `parts`, but for their steps.
    pub fn give_up(&mut self, parts: u64) {
        self.note(Topic::DroppedParts, parts.to_string());
        self.part.store.has_all_tables = true;
    }

    /// Deletes what was given up.
    pub fn shed(&mut self, parts: u64) -> Result<()> {
        let first = std::mem::replace(&mut self.deleted_parts, parts) + 1;
        self.part.store.delete(first..=parts)
    }

    pub fn finish(&mut self, end: u64, dropped: u64) -> Result<Totals> {
        let process = &mut self.part.store.process;
        (process.finished, process.dropped) = (true, dropped);
        if let Some(origin) = &mut process.origin {
            origin.0.end = origin.0.end.max(end);
        }
        self.end_part()?;
        Ok(self.totals.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_little_memory_rows_are_packed_and_parts_end_early() {
        let parent = tempfile::tempdir().unwrap();
        let mut writer = Writer::create(parent.path(), &Identity::default(), |_| Ok(())).unwrap();
        let mut write = |ids: std::ops::Range<u64>, name: fn(u64) -> String| {
            for id in ids {
                let call = ApiCall {
                    id,
                    parent: 0,
                    name: name(id).into(),
                    thread: 1,
                    start: id,
                    end: id,
                    source: None,
                    user_source: None,
                };
                writer.write(Row::ApiCall(call)).unwrap();
                writer.fit(100_000).unwrap();
                assert!(writer.part.store.part.ranges.memory()[0] <= 100_000);
            }
            writer.part.store.process.parts
        };
        assert_eq!(write(1..10_000, |_| "same".to_owned()), 0);
        assert_eq!(write(10_000..10_300, |id| format!("{id:10000}")), 1);
        let file = writer.finish(0, 0).unwrap().file.join(names::PROCESS_FILE);
        let read = super::super::read::read(&file, &mut Tables::default()).unwrap();
        assert!(read.process.regions.iter().map(|it| it.id).eq(1..10_300));
    }
}
