//! Edits a copy of what a profiler recorded, and keeps it consistent, as a profiler with the fault would.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use optrace::support::files::files_under;
use rusqlite::{Connection, Params, params};
use tempfile::TempDir;

use super::Sound;
use crate::evidence::{Activity, Evidence, Frame, Process, Range, Rules};
use crate::model::{CASE_PREFIX, ExpectedMarker, Promises};

/// The ways in which a fault changes what a profiler recorded.
pub trait Edit {
    /// Writes a range's marker, parent and times.
    fn save(&self, range: &Range) -> Result<()>;
    /// Takes out a range. What it held moves up.
    fn lose(&self, range: &Range) -> Result<()>;
    /// Adds a twin of the range as it is stored, which starts then.
    fn repeat(&self, range: &Range, start: u64) -> Result<()>;
    fn lose_work(&self, work: &Activity) -> Result<()>;
    fn repeat_kernel(&self, kernel: &Activity) -> Result<()>;
    fn give(&self, kernel: &Activity, owner: &Range) -> Result<()>;
    /// Replaces a location in every marker.
    fn relocate(&self, old: &str, new: &str) -> Result<()>;
}

/// An attempt's database, in a folder of its own.
pub struct Copy {
    folder: TempDir,
    pub database: Connection,
    pub suffix: String,
}

impl Copy {
    pub fn of(attempt: &Sound) -> Result<Self> {
        let files = files_under(&attempt.profile)?;
        let is_one = |file: &&PathBuf| file.extension().is_some_and(|it| it == "db");
        let original = files
            .iter()
            .find(is_one)
            .context("an attempt has no database")?;
        let folder = TempDir::new()?;
        let file = folder.path().join("results.db");
        fs::copy(original, &file)?;
        let database = Connection::open(file)?;
        database.execute_batch("PRAGMA foreign_keys = OFF; PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY; BEGIN")?;
        let sql = "SELECT value FROM rocpd_metadata WHERE tag = 'uuid'";
        let suffix = database.query_row(sql, [], |row| row.get(0))?;
        Ok(Self {
            folder,
            database,
            suffix,
        })
    }

    /// In `sql`, `~` stands for the tables' suffix. Returns how many rows changed.
    pub fn run(&self, sql: &str, values: impl Params) -> rusqlite::Result<usize> {
        self.database
            .prepare_cached(&sql.replace('~', &self.suffix))?
            .execute(values)
    }

    /// The attempt, had the profiler left this copy.
    pub fn read(self, attempt: &Sound, rules: Rules) -> Result<Evidence> {
        self.database.execute_batch("COMMIT")?;
        Ok(attempt.evidence.with_profile(self.folder.path(), rules))
    }

    /// Adds a twin of a row and of its event. `change` sets columns of the row, and `event` those of the event.
    fn duplicate(&self, table: &str, row: u64, change: &str, event: &str) -> Result<()> {
        let sql = format!(
            "CREATE TEMP TABLE twin AS SELECT * FROM {table}~ WHERE id = {row};
            CREATE TEMP TABLE event AS SELECT * FROM rocpd_event~ WHERE id = (SELECT event_id FROM twin);
            UPDATE event SET id = NULL {event};
            INSERT INTO rocpd_event~ SELECT * FROM event;
            UPDATE twin SET id = NULL, event_id = last_insert_rowid() {change};
            INSERT INTO {table}~ SELECT * FROM twin;
            DROP TABLE twin; DROP TABLE event"
        );
        Ok(self
            .database
            .execute_batch(&sql.replace('~', &self.suffix))?)
    }
}

impl Edit for Copy {
    fn save(&self, range: &Range) -> Result<()> {
        let [row, parent, start, end] =
            [range.row, range.parent, range.start, range.end].map(u64::cast_signed);
        self.run(
            "UPDATE rocpd_region~ SET start = ?, end = ? WHERE id = ?",
            [start, end, row],
        )?;
        self.run(
            "UPDATE rocpd_event~ SET parent_stack_id = ?, extdata = json_set(extdata, '$.message', ?) \
             WHERE id = (SELECT event_id FROM rocpd_region~ WHERE id = ?)",
            params![parent, range.marker.to_string(), row],
        )?;
        Ok(())
    }

    fn lose(&self, range: &Range) -> Result<()> {
        let ids = [range.parent, range.id].map(u64::cast_signed);
        self.run(
            "DELETE FROM rocpd_region~ WHERE id = ?",
            [range.row.cast_signed()],
        )?;
        self.run(
            "UPDATE rocpd_event~ SET stack_id = ?1 WHERE stack_id = ?2",
            ids,
        )?;
        self.run(
            "UPDATE rocpd_event~ SET parent_stack_id = ?1 WHERE parent_stack_id = ?2",
            ids,
        )?;
        Ok(())
    }

    fn repeat(&self, range: &Range, start: u64) -> Result<()> {
        let (start, id) = (
            format!(", start = {start}"),
            ", stack_id = stack_id + (1 << 40)",
        );
        self.duplicate("rocpd_region", range.row, &start, id)
    }

    fn lose_work(&self, work: &Activity) -> Result<()> {
        let table = work
            .work
            .kernel()
            .map_or("memory_copy", |_| "kernel_dispatch");
        let sql = format!("DELETE FROM rocpd_{table}~ WHERE id = ?");
        Ok(self.run(&sql, [work.row.cast_signed()]).map(drop)?)
    }

    fn repeat_kernel(&self, kernel: &Activity) -> Result<()> {
        let change = ", dispatch_id = dispatch_id + (1 << 40)";
        self.duplicate("rocpd_kernel_dispatch", kernel.row, change, "")
    }

    fn give(&self, kernel: &Activity, owner: &Range) -> Result<()> {
        let sql = "UPDATE rocpd_event~ SET stack_id = ?1, parent_stack_id = ?1 \
            WHERE id = (SELECT event_id FROM rocpd_kernel_dispatch~ WHERE id = ?2)";
        let ids = [owner.id, kernel.row].map(u64::cast_signed);
        Ok(self.run(sql, ids).map(drop)?)
    }

    fn relocate(&self, old: &str, new: &str) -> Result<()> {
        let sql = "UPDATE rocpd_event~ SET extdata = replace(extdata, '@' || ?, '@' || ?)";
        Ok(self.run(sql, [old, new]).map(drop)?)
    }
}

/// The measured round of one case that passed.
pub struct Site<'a> {
    pub name: &'a str,
    /// On all threads, in order of start. The first is its own.
    pub ranges: Vec<&'a Range>,
    /// Each with its owner.
    pub work: Vec<(&'a Activity, &'a Range)>,
    /// The one that its case must get, if the profiler promises it.
    pub marker: Option<&'a ExpectedMarker>,
    pub promises: Promises,
}

pub fn sites(attempt: &Sound) -> Vec<Site<'_>> {
    let Evidence {
        recording,
        reference,
        ..
    } = &attempt.evidence;
    let (mut sites, promises) = (Vec::new(), attempt.evidence.promises());
    for Process {
        ranges, activities, ..
    } in &recording.processes
    {
        let mut order: Vec<_> = ranges.iter().collect();
        order.sort_by_key(|range| range.start);
        for (position, own) in order.iter().enumerate() {
            let Some(name) = own
                .name()
                .strip_prefix(CASE_PREFIX)
                .filter(|&it| attempt.passed.contains(it))
            else {
                continue;
            };
            let inside = order[position..]
                .iter()
                .take_while(|range| range.start < own.end);
            let work = activities
                .iter()
                .filter_map(|it| Some((it, &ranges[it.owner?])));
            sites.push(Site {
                name,
                ranges: inside.copied().collect(),
                work: work.filter(|(_, owner)| own.holds(owner.start)).collect(),
                marker: (reference[name].marker.as_ref())
                    .filter(|it| promises.markers.include(&it.name)),
                promises,
            });
        }
    }
    sites
}

impl<'a> Site<'a> {
    /// Its last ATen operator that holds no range and owns no GPU work, and the range around that.
    pub fn idle_leaf(&self) -> Option<(Range, &'a Range)> {
        self.ranges.iter().rev().find_map(|&leaf| {
            let is_idle_leaf = leaf.name().starts_with("aten::")
                && self.ranges.iter().all(|other| other.parent != leaf.id)
                && self.work.iter().all(|(_, owner)| owner.id != leaf.id);
            let parent = self
                .ranges
                .iter()
                .find(|other| is_idle_leaf && other.id == leaf.parent)?;
            Some((leaf.clone(), *parent))
        })
    }

    pub fn kernels(&self) -> impl DoubleEndedIterator<Item = (&'a Activity, &'a Range)> {
        self.work
            .iter()
            .copied()
            .filter(|(it, _)| it.work.kernel().is_some())
    }

    /// Whether a frame is the marker that a structural case must get.
    pub fn is_marker(&self, frame: &Frame) -> bool {
        self.marker
            .is_some_and(|it| (&it.name, &it.location) == (&frame.name, &frame.location))
    }

    pub fn edit_frames(&self, copy: &dyn Edit, change: impl Fn(&mut Vec<Frame>)) -> Result<()> {
        for mut range in self.ranges.iter().copied().cloned() {
            change(&mut range.marker.frames);
            copy.save(&range)?;
        }
        Ok(())
    }
}
