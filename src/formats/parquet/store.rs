//! Writes one process's folder, a part at a time, so that what is there is always whole.

use std::io::Write;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::{fs, io, mem};

use anyhow::{Context, Result};

use super::cells::Row;
use super::file::{Encoder, Heading};
use super::names::{self, PROCESS_FILE};
use super::tables::*;
use crate::support::files::replace_unsynced;

/// A part waits in memory, at about 8 bytes a row, and repeats the paths that it needs.
const PART_ROWS: usize = 1 << 20;
/// Paths and configs are long, and a program may never repeat one.
const PART_TEXT_BYTES: usize = 32 << 20;
/// With less memory than this, a part would hold little more than its paths.
const LEAST_PART_BYTES: usize = 2 << 20;

const EMPTY_PART_BYTES: usize = 8 << 10;
const ROW_BYTES: usize = 12;

macro_rules! part {
    ($($table:ident: $row:ty,)*) => {
        /// The rows that are in no file yet.
        pub struct Part {
            $(pub $table: Encoder<$row>,)*
            text_bytes: usize,
        }

        impl Part {
            fn new(guid: &str) -> Self {
                Self { $($table: Encoder::new(guid),)* text_bytes: 0 }
            }

            /// In the order of [`TABLES`].
            fn rows(&self) -> [usize; TABLES.len()] {
                [$(self.$table.rows,)*]
            }

            /// As [`Encoder::memory`].
            fn memory(&self) -> [usize; 2] {
                [0, 1].map(|kind| 0 $(+ self.$table.memory()[kind])*)
            }

            fn pack(&mut self) -> Result<()> {
                $(self.$table.pack()?;)*
                Ok(())
            }

            fn write(self, folder: &Path, guid: &str, number: u64, tables: &[&str]) -> Result<()> {
                $(if tables.contains(&<$row>::TABLE) {
                    let name = &names::table_file(<$row>::TABLE, number);
                    write(folder, self.$table, &Heading { guid, name, tables: tables.to_vec() })?;
                })*
                Ok(())
            }
        }
    };
}

part! {
    paths: PathRow,
    ranges: RangeRow,
    configs: ConfigRow,
    kernels: KernelRow,
    copies: CopyRow,
    allocations: AllocationRow,
    counters: CounterRow,
    memory: MemoryRow,
    steps: StepRow,
}

pub struct Store {
    pub folder: PathBuf,
    pub process: ProcessRow,
    pub part: Part,
    /// The last id that a path or a config has got.
    pub last_id: u64,
    /// Whether the open part gets a file even for a table without rows. An engine refuses a pattern
    /// that matches no file, so some part must.
    pub has_all_tables: bool,
}

impl Store {
    /// It goes on after the parts that `process` has.
    pub fn new(folder: PathBuf, process: ProcessRow) -> Self {
        Self {
            folder,
            part: Part::new(&process.guid),
            has_all_tables: process.parts == 0,
            process,
            last_id: 0,
        }
    }

    /// Gives an id, which only the rows of this part may use.
    pub fn add_path(&mut self, row: PathRow) -> Result<u64> {
        let details = row.details.0.inputs().into_iter().flatten().flatten();
        let path = self.next_id(row.marker.len() + details.map(String::len).sum::<usize>());
        self.part.paths.push(PathRow { path, ..row })?;
        Ok(path)
    }

    /// As [`Self::add_path`].
    pub fn add_config(&mut self, row: ConfigRow) -> Result<u64> {
        let config = self.next_id(row.name.len() + row.symbol.len());
        self.part.configs.push(ConfigRow { config, ..row })?;
        Ok(config)
    }

    fn next_id(&mut self, text_bytes: usize) -> u64 {
        self.part.text_bytes += size_of::<PathRow>() + text_bytes;
        self.last_id += 1;
        self.last_id
    }

    pub fn is_full(&self) -> bool {
        self.part.rows().iter().sum::<usize>() >= PART_ROWS
            || self.part.text_bytes >= PART_TEXT_BYTES
    }

    /// Packs the open part's rows if they take over `bytes` of memory. Returns false if the part takes
    /// too much even so.
    pub fn fit(&mut self, bytes: usize) -> Result<bool> {
        if self.part.memory()[0] > bytes {
            self.part.pack()?;
        }
        Ok(self.part.memory()[1] + self.part.text_bytes <= bytes.max(LEAST_PART_BYTES))
    }

    /// Somewhat more bytes than the open part usually takes in its files.
    pub fn unwritten(&self) -> u64 {
        let rows: usize = self.part.rows().iter().sum();
        (EMPTY_PART_BYTES + rows * ROW_BYTES + self.part.text_bytes / 8) as u64
    }

    /// Writes the rows so far as a part, and then the file that says so.
    pub fn commit(&mut self) -> Result<()> {
        let part = mem::replace(&mut self.part, Part::new(&self.process.guid));
        let has_all = mem::take(&mut self.has_all_tables);
        let counted = TABLES.into_iter().zip(part.rows());
        let tables = counted.filter_map(|(table, rows)| (has_all || rows > 0).then_some(table));
        let tables: Vec<_> = tables.collect();
        if !tables.is_empty() {
            self.process.parts += 1;
            part.write(
                &self.folder,
                &self.process.guid,
                self.process.parts,
                &tables,
            )?;
        }
        self.describe()
    }

    /// Deletes these parts' files, but for their steps.
    pub fn delete(&self, parts: RangeInclusive<u64>) -> Result<()> {
        for part in parts {
            for table in TABLES.into_iter().filter(|&it| it != StepRow::TABLE) {
                let file = self.folder.join(names::table_file(table, part));
                match fs::remove_file(&file) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    result => {
                        result.with_context(|| format!("cannot delete {}", file.display()))?
                    }
                }
            }
        }
        Ok(())
    }

    pub fn describe(&self) -> Result<()> {
        let mut encoder = Encoder::new(&self.process.guid);
        encoder.push(self.process.clone())?;
        let heading = Heading {
            guid: &self.process.guid,
            name: PROCESS_FILE,
            tables: Vec::new(),
        };
        write(&self.folder, encoder, &heading)
    }
}

/// Makes a folder in `parent`, under the first of `names` that is free. `announce` learns the
/// name before the folder exists.
pub fn claim(
    parent: &Path,
    names: impl Iterator<Item = String>,
    announce: impl Fn(&str) -> io::Result<()>,
) -> Result<PathBuf> {
    for name in names.filter(|name| !parent.join(name).exists()) {
        let folder = parent.join(&name);
        match announce(&name).and_then(|()| fs::create_dir(&folder)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            result => {
                result.with_context(|| format!("cannot create {}", folder.display()))?;
                return Ok(folder);
            }
        }
    }
    unreachable!("the names never end")
}

fn write<R: Row>(folder: &Path, rows: Encoder<R>, heading: &Heading) -> Result<()> {
    let (bytes, file) = (rows.finish(heading)?, folder.join(heading.name));
    replace_unsynced(&file, 0o666, |out| out.write_all(&bytes))
        .with_context(|| format!("cannot write {}", file.display()))
}
