//! Counts a trace's ranges and kernels by path. It keeps a few words of each range, so that it can
//! read millions.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use optrace::support::files::files_under;
use rusqlite::{Connection, OpenFlags};

use super::{Database, memory};
use crate::evidence::{Marker, Recording};
use crate::model::Sentinel;
use crate::run::folder::EXPORTED;

#[derive(Debug, Default)]
pub struct Tally {
    pub groups: Vec<Group>,
    pub unowned_kernels: u64,
    pub longest_kernel_ns: u64,
    pub pids: Vec<u64>,
    /// The records of `--memory`, as lines.
    pub memory: Vec<String>,
    /// Of all files that the profiler left.
    pub bytes: u64,
    /// It has no processes.
    pub recording: Recording,
}

/// The ranges of one process whose markers have the same names.
#[derive(Debug, Clone, Default)]
pub struct Group {
    pub path: Vec<String>,
    pub is_backward: bool,
    pub calls: u64,
    pub unfinished: u64,
    /// Those that they own directly.
    pub kernels: u64,
    /// How many have a parent of each name; the empty name is for none.
    pub parents: BTreeMap<String, u64>,
    /// How many have a pause before them at each line.
    pub pauses: BTreeMap<String, u64>,
}

/// A row of `regions`. A call of the GPU's runtime is in no group.
struct Link {
    id: i64,
    parent: i64,
    group: Option<usize>,
}

impl Tally {
    /// Reads every `*.db` under the folder.
    pub fn read(folder: &Path) -> Result<Self> {
        let mut tally = Self::default();
        for file in files_under(folder)? {
            if !file.starts_with(folder.join(EXPORTED)) {
                tally.bytes += fs::metadata(&file)?.len();
            }
            if file.extension().is_some_and(|ending| ending == "db") {
                (tally.add_file(&file))
                    .with_context(|| format!("cannot read {}", file.display()))?;
            }
        }
        let folder = folder.display();
        ensure!(
            !tally.pids.is_empty(),
            "{folder} holds no rocpd database (*.db)"
        );
        Ok(tally)
    }

    fn add_file(&mut self, file: &Path) -> Result<()> {
        let database = Database(Connection::open_with_flags(
            file,
            OpenFlags::SQLITE_OPEN_READ_ONLY,
        )?);
        let suffixes = database.suffixes()?;
        for suffix in &suffixes {
            database.add_metadata(suffix, &mut BTreeMap::new(), &mut self.recording)?;
        }
        database.check(&suffixes)?;
        let processes = database.number("SELECT count(*) FROM processes")?;
        ensure!(processes == 1, "it names {processes} processes");
        self.pids
            .push(database.number("SELECT pid FROM processes")?.try_into()?);

        self.memory.extend(memory::lines(&database)?);

        let mut links = self.add_ranges(&database)?;
        links.sort_unstable_by_key(|link| link.id);
        let is_unique = links.windows(2).all(|pair| pair[0].id != pair[1].id);
        ensure!(is_unique, "two ranges or calls share an id");
        let find = |id| Some(&links[links.binary_search_by_key(&id, |link| link.id).ok()?]);
        for run in links.chunk_by(|a, b| (a.group, a.parent) == (b.group, b.parent)) {
            let parent =
                find(run[0].parent).and_then(|parent| self.groups[parent.group?].path.last());
            let name = parent.cloned().unwrap_or_default();
            if let Some(group) = run[0].group {
                *self.groups[group].parents.entry(name).or_default() += run.len() as u64;
            }
        }
        let sql = "SELECT ifnull(stack_id, 0), end - start FROM kernels";
        database.each(sql, |row| {
            let ns = row.get::<_, i64>(1)?.unsigned_abs();
            self.longest_kernel_ns = self.longest_kernel_ns.max(ns);
            let owner =
                find(row.get(0)?).and_then(|it| it.group.or_else(|| find(it.parent)?.group));
            match owner {
                Some(group) => self.groups[group].kernels += 1,
                None => self.unowned_kernels += 1,
            }
            Ok(())
        })
    }

    fn add_ranges(&mut self, database: &Database) -> Result<Vec<Link>> {
        let sql = "SELECT stack_id, ifnull(parent_stack_id, 0), start <= end, extdata ->> 'message', \
            extdata ->> 'unfinished' IS 1, extdata ->> 'stalled_at' FROM regions";
        let (mut links, mut known) = (Vec::new(), HashMap::<String, usize>::new());
        database.each(sql, |row| {
            let (id, parent) = (row.get(0)?, row.get(1)?);
            ensure!(
                row.get::<_, bool>(2)?,
                "the range with id {id} ends before its start"
            );
            let group = row.get_ref(3)?.as_str_or_null()?.map(|text| {
                let names = text.split_once(":#").map_or(text, |(names, _)| names);
                known.get(names).copied().unwrap_or_else(|| {
                    self.groups.push(Group::of(&Marker::parse(text)));
                    *known
                        .entry(names.to_owned())
                        .or_insert(self.groups.len() - 1)
                })
            });
            if let Some(group) = group.map(|group| &mut self.groups[group]) {
                group.calls += 1;
                group.unfinished += u64::from(row.get::<_, bool>(4)?);
                if let Some(line) = row.get::<_, Option<String>>(5)? {
                    *group.pauses.entry(line).or_default() += 1;
                }
            }
            links.push(Link { id, parent, group });
            Ok(())
        })?;
        Ok(links)
    }
}

impl Group {
    fn of(marker: &Marker) -> Self {
        Self {
            path: marker.frames.iter().map(|it| it.name.clone()).collect(),
            is_backward: marker.own().sentinel() == Some(Sentinel::Backward),
            ..Self::default()
        }
    }
}
