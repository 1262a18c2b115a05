//! Reads the kernels from rocprof-compute's tables, and all else from ours, if the file has them.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use prost::encoding::encode_varint;

use super::launch::Launch;
use crate::formats::rocpd::check_format;
use crate::formats::rocpd::read::cells::{Cells, missing};
use crate::formats::rocpd::read::database::Database;
use crate::support::secrets::mask;
use crate::support::terminal::count;
use crate::trace::{
    About, Activity, Agent, Counter, Draft, Extdata, Found, Id, Nesting, Process, Region,
    RegionKind, Tables, Text, Time, Work, WorkKind,
};

const LACKS: &str = "rocprof-compute's analysis database has only kernels and their times: \
    no operators, layers, steps, shapes or copies, and no counters of single dispatches";
/// Figures that rocprof-compute has worked out, which the model has no place for.
const FIGURES: [&str; 6] = [
    "compute_metric_value",
    "compute_kernel_metric_value",
    "compute_workload_metric_value",
    "compute_roofline_data",
    "compute_kernel_roofline_data",
    "compute_workload_roofline_data",
];

pub fn is_one(database: &Database) -> bool {
    database.has_table("compute_workload") && database.suffixes().is_empty()
}

pub fn is_ours(database: &Database) -> bool {
    database.has_table("optrace_process")
}

struct Dispatch {
    workload: i64,
    name: Text,
    gpu: u32,
    number: u64,
    time: Time,
}

pub fn read(path: &Path, database: &Database, tables: &mut Tables) -> Result<Vec<Draft>> {
    let source = Source { path, database };
    source.each("compute_metadata", "schema_version", |row| {
        let version = row.text(0)?;
        ensure!(
            matches!(version.split('.').next(), Some("1" | "2" | "3")),
            "its schema is version {version}, and this optrace reads versions 1 to 3"
        );
        Ok(())
    })?;
    let mut dispatches = source.dispatches(tables)?;
    let mut drafts = Vec::new();
    if is_ours(database) {
        drafts = source.processes(&mut dispatches, tables)?;
    }
    if drafts.is_empty() || !dispatches.is_empty() {
        drafts.extend(source.workloads(dispatches, tables)?);
    }
    Ok(drafts)
}

/// The row that the id in `column` refers to.
fn referent<'a, T>(
    rows: &'a HashMap<i64, T>,
    table: &str,
    row: Cells,
    column: usize,
) -> Result<&'a T> {
    let id = row.id(column)?.ok_or_else(|| row.fault(column, "empty"))?;
    rows.get(&id).ok_or_else(|| missing(table, id))
}

/// From `column` and the next. Without both, a record has no time.
fn time(row: Cells, column: usize) -> Result<Time> {
    Ok(match row.id(column)?.and(row.id(column + 1)?) {
        Some(_) => Time::between(row.number(column)?, row.number(column + 1)?),
        None => Time::default(),
    })
}

struct Source<'a> {
    path: &'a Path,
    database: &'a Database,
}

impl Source<'_> {
    fn each(
        &self,
        table: &str,
        columns: &str,
        mut take: impl FnMut(Cells) -> Result<()>,
    ) -> Result<()> {
        let sql = format!("SELECT {columns} FROM {table}");
        let statement = self.database.connection.prepare(&sql);
        let mut statement =
            statement.with_context(|| format!("its table {table} cannot be read"))?;
        let taken = statement.query_and_then([], |row| take(Cells(row)))?;
        (taken.zip(1_u64..)).try_for_each(|(result, number)| {
            result.with_context(|| format!("row {number} of {table}"))
        })
    }

    /// By the id in the first of `columns`.
    fn by_id<T>(
        &self,
        table: &str,
        columns: &str,
        mut value: impl FnMut(Cells) -> Result<T>,
    ) -> Result<HashMap<i64, T>> {
        let mut rows = HashMap::default();
        self.each(table, columns, |row| {
            let is_new = rows.insert(row.id(0)?.unwrap_or(0), value(row)?).is_none();
            ensure!(is_new, row.fault(0, "that of an earlier row"));
            Ok(())
        })?;
        Ok(rows)
    }

    fn dispatches(&self, tables: &mut Tables) -> Result<HashMap<i64, Dispatch>> {
        let kernels = self.by_id(
            "compute_kernel",
            "kernel_uuid, workload_id, kernel_name",
            |row| Ok((row.id(1)?.unwrap_or(0), tables.texts.text(&row.text(2)?))),
        )?;
        let columns =
            "dispatch_uuid, kernel_uuid, gpu_id, dispatch_id, start_timestamp, end_timestamp";
        self.by_id("compute_dispatch", columns, |row| {
            let &(workload, name) = referent(&kernels, "compute_kernel", row, 1)?;
            Ok(Dispatch {
                workload,
                name,
                gpu: row.small(2)?,
                number: row.number(3)?,
                time: time(row, 4)?,
            })
        })
    }

    /// Each workload as a process.
    fn workloads(
        &self,
        dispatches: HashMap<i64, Dispatch>,
        tables: &mut Tables,
    ) -> Result<Vec<Draft>> {
        let facts = ["hostname", "command", "gpu_arch", "gpu_model"].map(|key| {
            format!("iif(json_valid(sys_info_extdata), sys_info_extdata ->> '{key}', NULL)")
        });
        let columns = format!("workload_id, {}", facts.join(", "));
        let workloads = self.by_id("compute_workload", &columns, |row| {
            let about = About {
                host: Some(row.text(1)?.into_owned()).filter(|host| !host.is_empty()),
                command: mask(&row.text(2)?)
                    .split_whitespace()
                    .map(String::from)
                    .collect(),
                ..About::default()
            };
            let gpu = Agent {
                is_gpu: true,
                name: row.text(3)?.into_owned(),
                product: row.text(4)?.into_owned(),
            };
            Ok((Process::new(self.path, about), gpu))
        })?;
        let mut workloads = BTreeMap::from_iter(workloads);
        for it in BTreeMap::from_iter(dispatches).into_values() {
            let workload = workloads.get_mut(&it.workload);
            let (process, gpu) =
                workload.ok_or_else(|| missing("compute_workload", it.workload))?;
            process.agents.entry(it.gpu).or_insert_with(|| gpu.clone());
            let activity = tables.activities.add(Activity {
                agent: it.gpu,
                ..Activity::new(WorkKind::Kernel, it.name)
            });
            let number = it.number;
            process.work.push(Work {
                number,
                ..Work::new(activity, it.time)
            });
        }
        let mut processes: Vec<_> = workloads.into_values().map(|it| it.0).collect();
        let all = processes.len();
        let first = processes
            .first_mut()
            .context("it is damaged: it names no workload")?;
        self.tell_of_gaps(&mut first.about, all)?;
        let nesting = || Nesting::Done;
        Ok(Vec::from_iter(processes.into_iter().map(|process| Draft {
            process,
            nesting: nesting(),
        })))
    }

    fn tell_of_gaps(&self, about: &mut About, workloads: usize) -> Result<()> {
        about.warnings.push(LACKS.to_owned());
        for table in FIGURES.into_iter().filter(|it| self.database.has_table(it)) {
            let rows = self.database.rows(table)?;
            about
                .unread
                .extend((rows > 0).then(|| (table.to_owned(), rows)));
        }
        if !about.unread.is_empty() {
            let rows = count(about.unread.values().sum::<u64>(), "row");
            let warning = format!("no view shows its {rows} of metrics and roofline data");
            about.warnings.push(warning);
        }
        if workloads > 1 {
            let warning = format!("it has {workloads} workloads, which are added together");
            about.warnings.push(warning);
        }
        Ok(())
    }

    /// Takes their kernels out of `dispatches`.
    fn processes(
        &self,
        dispatches: &mut HashMap<i64, Dispatch>,
        tables: &mut Tables,
    ) -> Result<Vec<Draft>> {
        let mut processes = Vec::new();
        let places = self.by_id(
            "optrace_process",
            "process_id, format, about, agents",
            |row| {
                check_format(&row.text(1)?)?;
                let mut process = Process::new(self.path, serde_json::from_str(&row.text(2)?)?);
                process.agents = serde_json::from_str(&row.text(3)?)?;
                processes.push((process, Vec::new()));
                Ok(processes.len() - 1)
            },
        )?;
        let place = |row: Cells| referent(&places, "optrace_process", row, 0).copied();
        self.ranges(tables, |row, region, parent| {
            let (process, parents) = &mut processes[place(row)?];
            process.regions.push(region);
            parents.push(parent);
            Ok(())
        })?;

        let launches = self.by_id("optrace_launch", "launch_id, extdata", |row| {
            let launch: Launch = serde_json::from_str(&row.text(1)?)?;
            (launch.activity(&mut tables.texts)).context("its kind is unknown")
        })?;
        let mut kernels = HashMap::default();
        let columns = "process_id, launch_id, dispatch_uuid, stack_id, replayed_in, thread_id, number, \
            start_timestamp, end_timestamp";
        self.each("optrace_work", columns, |row| {
            let mut activity = *referent(&launches, "optrace_launch", row, 1)?;
            let (uuid, mut time) = (row.id(2)?, time(row, 7)?);
            if let Some(uuid) = uuid {
                let it = dispatches.remove(&uuid);
                let it = it.ok_or_else(|| missing("compute_dispatch", uuid))?;
                (activity.name, time) = (it.name, it.time);
            }
            let work = Work {
                id: row.bits(3)?,
                thread: row.small(5)?,
                number: row.bits(6)?,
                ..Work::new(tables.activities.add(activity), time)
            };
            let (place, replay) = (place(row)?, row.id(4)?.map(i64::cast_unsigned));
            let work: Id<Work> = processes[place].0.add_work(work, replay);
            kernels.extend(uuid.map(|uuid| (uuid, (place, work))));
            Ok(())
        })?;

        let names = self.by_id("optrace_counter_name", "counter_id, name, unit", |row| {
            let (name, unit) = (tables.texts.text(&row.text(1)?), row.text(2)?);
            if !unit.is_empty() {
                tables.units.insert(name, tables.texts.text(&unit));
            }
            Ok(name)
        })?;
        self.each(
            "optrace_counter",
            "dispatch_uuid, counter_id, value",
            |row| {
                let &(place, work) = referent(&kernels, "compute_dispatch", row, 0)?;
                let (name, value) = (
                    *referent(&names, "optrace_counter_name", row, 1)?,
                    row.real(2)?,
                );
                processes[place]
                    .0
                    .counters
                    .push(Counter { work, name, value });
                Ok(())
            },
        )?;
        let draft = |(process, parents)| Draft {
            process,
            nesting: Nesting::ById(parents),
        };
        Ok(processes.into_iter().map(draft).collect())
    }

    /// `take` gets each row, which begins with its process, with its region and its parent's id.
    fn ranges(
        &self,
        tables: &mut Tables,
        mut take: impl FnMut(Cells, Region, u64) -> Result<()>,
    ) -> Result<()> {
        let columns = "marker_id, category, function, text, extdata";
        let markers = self.by_id("optrace_marker", columns, |row| {
            let (category, function, text) = (row.text(1)?, row.text(2)?, row.text(3)?);
            let extdata = row.text(4)?;
            let found = Found {
                kind: RegionKind::of(
                    &category,
                    if function.is_empty() {
                        &text
                    } else {
                        &function
                    },
                ),
                category: tables.texts.text(&category),
                message: tables.messages.add(&text),
                details: serde_json::from_str::<Extdata>(&extdata)?.details(&mut tables.texts),
                id: 0,
                thread: 0,
                time: Time::default(),
            };
            Ok(tables.region(found))
        })?;
        let mut list = Vec::new();
        let columns = "process_id, marker_id, counts, stack_id, parent_stack_id, thread_id, \
            start_timestamp, end_timestamp";
        self.each("optrace_range", columns, |row| {
            let mut region = *referent(&markers, "optrace_marker", row, 1)?;
            (region.id, region.thread, region.time) = (row.bits(3)?, row.small(5)?, time(row, 6)?);
            list.clear();
            for word in row.text(2)?.split_whitespace() {
                let count = word.parse().ok().filter(|&count| count > 0);
                encode_varint(
                    count.ok_or_else(|| row.fault(2, "no list of counts"))?,
                    &mut list,
                );
            }
            if !list.is_empty() {
                tables.recount(&mut region, &list);
            }
            take(row, region, row.bits(4)?)
        })
    }
}
