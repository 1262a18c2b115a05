//! Writes a whole trace as one workload.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail};
use rusqlite::{Connection, params};
use serde_json::{Map, Value, json};

use super::launch::Launch;
use super::metrics::Metrics;
use crate::analyze::owners::{Owner, Owners};
use crate::analyze::roofline::Effort;
use crate::formats::identity::counters_by_work;
use crate::formats::rocpd::FORMAT_VERSION;
use crate::support::terminal::warn;
use crate::trace::marker::each_number;
use crate::trace::{Extdata, Id, Interner, Process, Roofs, Tables, Text, Time, Trace};

const SCHEMA_VERSION: &str = "1.3.0";
/// rocprof-compute's names for the roofs of matrix products.
const ROOFS: [(&str, &str); 5] = [
    ("float64", "MFMAF64Flops"),
    ("float32", "MFMAF32Flops"),
    ("float16", "MFMAF16Flops"),
    ("bfloat16", "MFMABF16Flops"),
    ("float8", "MFMAF8Flops"),
];

pub fn write(trace: &Trace, path: &Path) -> Result<()> {
    let times = trace.processes.iter().flat_map(Process::times);
    if let Some(time) =
        (times.map(|it| it.start.max(it.end))).find(|&it| i64::try_from(it).is_err())
    {
        bail!("an analysis database cannot hold the time {time}");
    }
    let database = &Connection::open(path)?;
    // A failed export is thrown away whole.
    database.execute_batch("PRAGMA journal_mode = OFF; PRAGMA foreign_keys = OFF; BEGIN")?;
    database.execute_batch(include_str!("compute.sql"))?;
    database.execute_batch(include_str!("optrace.sql"))?;
    workload(database, trace)?;
    let (tables, owners) = (&trace.tables, Owners::of(trace));
    let mut writer = Writer {
        database,
        tables,
        kernels: Interner::default(),
        counters: Interner::default(),
        metrics: Metrics::default(),
        dispatches: 0,
    };
    for ((process, owners), id) in trace.processes.iter().zip(&owners.of_work).zip(1..) {
        writer.process(id, process)?;
        writer.work(id, process, owners)?;
    }
    if writer.dispatches == 0 {
        warn("the trace has no kernels, so only optrace's own tables have rows");
    }
    writer.referents(trace)?;
    writer.operators(&owners.all)?;
    writer.roofline(&owners)?;
    Ok(database.execute_batch("COMMIT")?)
}

fn workload(database: &Connection, trace: &Trace) -> Result<()> {
    let version = concat!("optrace ", env!("CARGO_PKG_VERSION"));
    let sql = "INSERT INTO compute_metadata VALUES (1, ?, '', ?)";
    database.execute(sql, [version, SCHEMA_VERSION])?;
    let working = || trace.processes.iter().filter(|it| !it.work.is_empty());
    let gpus = || working().flat_map(|it| it.agents.values().filter(|agent| agent.is_gpu));
    let listed = |mut names: BTreeSet<&str>| {
        names.remove("");
        Vec::from_iter(names).join(", ")
    };
    let first = working().chain(&trace.processes).next();
    let command = first.map_or(String::new(), |it| it.about.command.join(" "));
    let name = match first {
        Some(process) if command.is_empty() => process.file_name().into_owned(),
        _ => command.clone(),
    };
    let hosts = trace
        .processes
        .iter()
        .filter_map(|it| it.about.host.as_deref());
    let model = listed(gpus().map(|it| &*it.product).collect());
    let system = json!({
        "workload_name": name,
        "command": command,
        "hostname": listed(hosts.collect()),
        "gpu_model": model,
        "gpu_arch": listed(gpus().map(|it| &*it.name).collect()),
    });
    // One workload has one set of roofs.
    let mut each = working().map(|process| Roofs::of(&trace.roofs, process));
    let roofs = each.next().flatten();
    let roofs = roofs.filter(|&first| each.all(|other| other == Some(first)));
    let sql = "INSERT INTO compute_workload VALUES (1, ?, ?, ?, ?, '{}')";
    database.execute(
        sql,
        [name, model, system.to_string(), ceilings(roofs).to_string()],
    )?;
    Ok(())
}

/// In GB/s and GFLOP/s.
fn ceilings(roofs: Option<&Roofs>) -> Value {
    let rates = roofs.into_iter().flat_map(|roofs| {
        let known = |(dtype, name)| Some((name, *roofs.flops_per_second.get(dtype)?));
        (ROOFS.into_iter().filter_map(known)).chain([("HBMBw", roofs.bytes_per_second)])
    });
    Map::from_iter(rates.map(|(name, rate)| (name.to_owned(), (rate / 1e9).into()))).into()
}

/// Rows count from 1.
fn row<T>(id: Id<T>) -> i64 {
    id.index() as i64 + 1
}

fn moments(time: Time) -> (i64, i64) {
    (time.start.cast_signed(), time.end.cast_signed())
}

struct Writer<'a> {
    database: &'a Connection,
    tables: &'a Tables,
    /// Their names.
    kernels: Interner<Text>,
    counters: Interner<&'a str>,
    metrics: Metrics<'a>,
    dispatches: i64,
}

impl Writer<'_> {
    fn process(&self, id: i64, process: &Process) -> Result<()> {
        let (about, agents) = (json!(process.about), json!(process.agents));
        self.database.execute(
            "INSERT INTO optrace_process VALUES (?, ?, ?, ?)",
            params![id, FORMAT_VERSION, about.to_string(), agents.to_string()],
        )?;
        let sql = "INSERT INTO optrace_range VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
        let mut insert = self.database.prepare_cached(sql)?;
        for (index, region) in process.regions.iter().enumerate() {
            let (message, label) = (self.tables.message(region), self.tables.label(region));
            let counts = (message != self.tables.messages.text(label.pattern)).then(|| {
                let mut counts = Vec::new();
                each_number(message.as_bytes(), |_, it| counts.push(it.to_string()));
                counts.join(" ")
            });
            let [own, parent] = [region.id, process.parent_id(index)].map(u64::cast_signed);
            let (marker, (start, end)) = (row(region.label), moments(region.time));
            insert.execute(params![
                id,
                marker,
                counts,
                own,
                parent,
                region.thread,
                start,
                end
            ])?;
        }
        Ok(())
    }

    fn work(&mut self, id: i64, process: &Process, owners: &[Option<Id<Owner>>]) -> Result<()> {
        let (tables, prepare) = (self.tables, |sql| self.database.prepare_cached(sql));
        let mut dispatch = prepare("INSERT INTO compute_dispatch VALUES (?1, ?, ?1 - 1, ?, ?, ?)")?;
        let mut counter = prepare("INSERT INTO optrace_counter VALUES (?, ?, ?)")?;
        let mut insert = prepare("INSERT INTO optrace_work VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
        let counters_of = counters_by_work(process, tables);
        for ((index, work), owner) in process.work.iter().enumerate().zip(owners) {
            let (activity, (start, end)) = (tables.activity(work), moments(work.time));
            let uuid = tables.is_kernel(work).then_some(self.dispatches + 1);
            if uuid.is_some() {
                self.dispatches += 1;
                let (kernel, counters) = (row(self.kernels.add(activity.name)), counters_of(index));
                dispatch.execute(params![uuid, kernel, activity.agent, start, end])?;
                for &(name, value) in &counters {
                    counter.execute(params![uuid, row(self.counters.add(name)), value])?;
                }
                self.metrics.add(kernel, &counters);
            }
            let (start, end) = uuid.is_none().then_some((start, end)).unzip();
            let replay = process.work_extdata(work, tables).replayed_in;
            insert.execute(params![
                id,
                row(work.activity),
                uuid,
                owner.map(row),
                work.id.cast_signed(),
                replay.map(u64::cast_signed),
                work.thread,
                work.number.cast_signed(),
                start,
                end
            ])?;
        }
        Ok(())
    }

    /// Writes only the markers and launches that some record has.
    fn referents(&self, trace: &Trace) -> Result<()> {
        let (tables, texts) = (self.tables, &self.tables.texts);
        let prepare = |sql| self.database.prepare(sql);
        let mut insert = prepare("INSERT INTO optrace_marker VALUES (?, ?, ?, ?, ?)")?;
        let regions = trace.processes.iter().flat_map(|it| &it.regions);
        for id in BTreeSet::from_iter(regions.map(|it| it.label.index()))
            .into_iter()
            .map(Id::new)
        {
            let label = &tables.labels[id];
            let extdata = serde_json::to_string(&Extdata::new(&label.details, texts))?;
            let (category, text) = (&*texts[label.category], tables.messages.text(label.pattern));
            insert.execute(params![
                row(id),
                category,
                label.kind.function(),
                text,
                extdata
            ])?;
        }
        let mut insert = prepare("INSERT INTO optrace_launch VALUES (?, ?)")?;
        let work = trace.processes.iter().flat_map(|it| &it.work);
        for id in BTreeSet::from_iter(work.map(|it| it.activity.index()))
            .into_iter()
            .map(Id::new)
        {
            let launch = serde_json::to_string(&Launch::new(&tables.activities[id], texts))?;
            insert.execute(params![row(id), launch])?;
        }
        let mut insert = prepare("INSERT INTO compute_kernel VALUES (?, 1, ?)")?;
        for (id, &name) in self.kernels.iter() {
            insert.execute(params![row(id), &*texts[name]])?;
        }
        let unit = |name: &str| Some(&*texts[*tables.units.get(&texts.find(name)?)?]);
        let mut insert = prepare("INSERT INTO optrace_counter_name VALUES (?, ?, ?)")?;
        for (id, name) in self.counters.iter() {
            insert.execute(params![row(id), name, unit(name)])?;
        }
        self.metrics.write(self.database, unit)
    }

    fn operators(&self, owners: &[Owner]) -> Result<()> {
        let sql = "INSERT INTO optrace_operator VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let mut insert = self.database.prepare(sql)?;
        let whole = |number| i64::try_from(number).unwrap_or(i64::MAX);
        for (it, id) in owners.iter().zip(1_i64..) {
            let (flops, bytes) = it.effort.totals().unzip();
            insert.execute(params![
                id,
                it.path,
                it.name,
                it.overload,
                it.shapes,
                it.dtypes,
                it.layer,
                it.line,
                it.is_backward,
                whole(it.calls.count),
                whole(it.calls.ns),
                flops,
                bytes,
                flops.and(Some(whole(it.effort.ns)))
            ])?;
        }
        Ok(())
    }

    /// The model knows nothing of the caches, so their columns stay NULL.
    fn roofline(&self, owners: &Owners) -> Result<()> {
        let point = |table: &str, id: i64, effort: &Effort| {
            let Some((flops, bytes)) = effort.rates().filter(|it| it.1 > 0.0) else {
                return Ok(0);
            };
            let sql = format!("INSERT INTO {table} VALUES (NULL, ?, ?, NULL, NULL, ?)");
            (self.database.prepare_cached(&sql)?).execute(params![id, flops / 1e9, flops / bytes])
        };
        for (id, name) in self.kernels.iter() {
            if let Some(effort) = owners.lone_kernels.get(name) {
                point("compute_kernel_roofline_data", row(id), effort)?;
            }
        }
        let mut all = Effort::default();
        owners.all.iter().for_each(|it| all += it.effort);
        if self.dispatches > 0 {
            point("compute_workload_roofline_data", 1, &all)?;
        }
        Ok(())
    }
}
