//! Finds the finished parts of a process, and sees that their files belong together.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::formats::parquet::cells::Row;
use crate::formats::parquet::file::Decoder;
use crate::formats::parquet::names::{self, PROCESS_FILE};
use crate::formats::parquet::tables::{ProcessRow, StepRow, TABLES};
use crate::support::terminal::count;
use crate::support::threads;
use crate::trace::About;

pub fn process_row(file: &Path) -> Result<ProcessRow> {
    let mut rows = Vec::new();
    Decoder::new(fs::read(file)?)?.each(|row| {
        rows.push(row);
        Ok(())
    })?;
    ensure!(rows.len() == 1, "it has {} rows, and not one", rows.len());
    Ok(rows.remove(0))
}

pub struct Folder<'a> {
    path: &'a Path,
    guid: String,
    /// So many of the first have only their steps.
    dropped_parts: u64,
    last_part: u64,
    /// The parts that have each table.
    tables: BTreeMap<String, BTreeSet<u64>>,
}

impl<'a> Folder<'a> {
    /// A job that still runs may have begun later parts than `process` tells. They are left out.
    pub fn open(path: &'a Path, process: &ProcessRow) -> Result<Self> {
        let (mut tables, dropped_parts) =
            (BTreeMap::<_, BTreeSet<_>>::new(), process.dropped_parts());
        for entry in fs::read_dir(path)? {
            if let Some((table, part)) = names::table_and_part(&entry?.path())
                && (1..=process.parts).contains(&part)
                && (part > dropped_parts || table == StepRow::TABLE)
            {
                tables.entry(table.to_owned()).or_default().insert(part);
            }
        }
        Ok(Self {
            path,
            guid: process.guid.clone(),
            dropped_parts,
            last_part: process.parts,
            tables,
        })
    }

    /// Hands the table's rows to `take`, in the order in which they were written.
    pub fn each<R: Row>(&self, mut take: impl FnMut(R) -> Result<()>) -> Result<()> {
        self.each_file(R::TABLE, |file| file.each(&mut take))
    }

    /// For a large table. On any thread, `read` adds each row of a group to a batch. `take` gets the
    /// batches in order, and must empty them.
    pub fn in_groups<R: Row, Batch: Default + Send>(
        &self,
        read: impl Fn(R, &mut Batch) -> Result<()> + Sync,
        mut take: impl FnMut(&mut Batch) + Send,
    ) -> Result<()> {
        let mut files = Vec::new();
        self.each_file(R::TABLE, |file| {
            files.push(file);
            Ok(())
        })?;
        let groups = (files.iter()).flat_map(|file| (0..file.groups()).map(move |it| (file, it)));
        let groups: Vec<_> = groups.collect();
        let fill = |number: usize, batch: &mut Batch| {
            let (file, group) = groups[number];
            let rows = file.each_of_group(group, |row| read(row, batch));
            rows.with_context(|| file.heading().name.to_owned())
        };
        threads::in_order(groups.len(), fill, |batch| {
            take(batch);
            Ok(())
        })
    }

    /// It reads no file after the one with that row.
    pub fn first<R: Row>(&self) -> Result<Option<R>> {
        let (mut first, mut parts) = (None, self.tables.get(R::TABLE).into_iter().flatten());
        while let (None, Some(&part)) = (&first, parts.next()) {
            self.file(&names::table_file(R::TABLE, part), part)?
                .each(|row| {
                    first.get_or_insert(row);
                    Ok(())
                })?;
        }
        Ok(first)
    }

    fn each_file(&self, table: &str, mut take: impl FnMut(Decoder) -> Result<()>) -> Result<()> {
        for &part in self.tables.get(table).into_iter().flatten() {
            let name = names::table_file(table, part);
            // Only the process's own file may turn out to be no trace, so the error loses its type.
            if let Err(error) = self.file(&name, part).and_then(&mut take) {
                bail!("{name}: {error:#}");
            }
        }
        Ok(())
    }

    fn file(&self, name: &str, part: u64) -> Result<Decoder> {
        let file = Decoder::new(fs::read(self.path.join(name))?)?;
        let heading = file.heading();
        ensure!(
            heading.guid == self.guid,
            "it is of another process than {PROCESS_FILE}"
        );
        ensure!(
            heading.name == name,
            "it was written as {:.80}",
            heading.name
        );
        for table in heading.tables.iter().filter(|_| part > self.dropped_parts) {
            let parts = self.tables.get(*table).filter(|it| it.contains(&part));
            parts.with_context(|| format!("its part lacks {}", names::table_file(table, part)))?;
        }
        Ok(file)
    }

    /// Tells of the parts that are gone, and of a later release's tables.
    pub fn note_gaps(&self, about: &mut About) -> Result<()> {
        let mut parts: BTreeSet<_> = self.tables.values().flatten().copied().collect();
        parts.retain(|&part| part > self.dropped_parts);
        let mut due = (self.dropped_parts..self.last_part).map(|before| before + 1);
        if let Some(first) = due.find(|part| !parts.contains(part)) {
            about.problems.push(format!(
                "it lacks {} of its {}, starting with part {first}",
                self.last_part - self.dropped_parts - parts.len() as u64,
                count(self.last_part, "part")
            ));
        }
        for table in (self.tables.keys()).filter(|table| !TABLES.contains(&table.as_str())) {
            let mut rows = 0_u64;
            self.each_file(table, |file| {
                rows = rows.saturating_add(file.rows());
                Ok(())
            })?;
            if rows > 0 {
                about.add_unread(table, rows);
            }
        }
        Ok(())
    }
}
