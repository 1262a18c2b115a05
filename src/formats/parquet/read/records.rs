//! Adds the rows of each table to a process.

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::folder::Folder;
use crate::formats::parquet::calls::Calls;
use crate::formats::parquet::tables::*;
use crate::protocol::records::Fact;
use crate::support::terminal::count;
use crate::trace::{
    Activity, Counter, Found, Id, MemoryEvent, Process, Region, Tables, Work, WorkKind,
};

/// The ranges of one group of rows.
#[derive(Default)]
struct Ranges {
    regions: Vec<Region>,
    parents: Vec<u64>,
    /// For each, the numbers that its marker is still to get, and a 0.
    numbers: Vec<u8>,
    calls: Calls,
}

/// Gives the id of each one's parent.
pub fn ranges(folder: &Folder, process: &mut Process, tables: &mut Tables) -> Result<Vec<u64>> {
    let mut paths = HashMap::default();
    folder.each(|mut row: PathRow| {
        row.details.0.layer = row.layer.take();
        let found = Found {
            kind: row.kind()?,
            category: tables.texts.text(&row.category),
            message: tables.messages.add(&row.marker),
            details: row.details.0.map(|text| tables.texts.text(text)),
            id: 0,
            thread: 0,
            time: Default::default(),
        };
        paths.insert(row.path, tables.region(found));
        Ok(())
    })?;
    let read = |row: RangeRow, batch: &mut Ranges| {
        let mut region = *paths.get(&row.path).context("no path has its id")?;
        (region.id, region.thread) = (row.id, row.thread);
        region.time = time(row.start, row.duration);
        batch.regions.push(region);
        batch.parents.push(row.parent);
        (batch.numbers).extend_from_slice(batch.calls.list(row.calls)?);
        batch.numbers.push(0);
        Ok(())
    };
    let mut parents = Vec::new();
    folder.in_groups(read, |batch| {
        let lists = batch.numbers.split(|&byte| byte == 0);
        for (region, list) in (batch.regions.iter_mut().zip(lists)).filter(|it| !it.1.is_empty()) {
            tables.recount(region, list);
        }
        process.regions.append(&mut batch.regions);
        parents.append(&mut batch.parents);
        batch.numbers.clear();
    })?;
    Ok(parents)
}

/// The work of a row of any of the three tables, with that number, and the id of its replay.
macro_rules! work {
    ($row:ident, $activity:expr, $number:expr) => {{
        let work = Work {
            id: $row.launch,
            number: $number,
            thread: $row.thread,
            ..Work::new($activity, time($row.start, $row.duration))
        };
        (work, Some($row.replayed_in).filter(|&id| id != 0))
    }};
}

pub fn kernels(folder: &Folder, process: &mut Process, tables: &mut Tables) -> Result<()> {
    let mut configs = HashMap::default();
    folder.each(|row: ConfigRow| {
        let activity = Activity {
            symbol: tables.texts.text(&row.symbol),
            rename: row.renamed.as_ref().map(|name| tables.texts.text(name)),
            agent: row.agent,
            queue: row.queue,
            stream: row.stream,
            shape: row.shape(),
            ..Activity::new(WorkKind::Kernel, tables.texts.text(&row.name))
        };
        configs.insert(row.config, tables.activities.add(activity));
        Ok(())
    })?;
    let read = |row: KernelRow, batch: &mut Vec<_>| {
        let activity = *configs.get(&row.config).context("no config has its id")?;
        batch.push(work!(row, activity, row.dispatch));
        Ok(())
    };
    folder.in_groups(read, |batch| {
        for (work, replay) in batch.drain(..) {
            process.add_work(work, replay);
        }
    })
}

pub fn copies(folder: &Folder, process: &mut Process, tables: &mut Tables) -> Result<()> {
    folder.each(|row: CopyRow| {
        let activity = Activity {
            bytes: row.bytes,
            pageable: row.pageable,
            source: row.source_agent,
            agent: row.agent,
            queue: row.queue,
            stream: row.stream,
            ..Activity::new(WorkKind::of_copy(&row.name), tables.texts.text(&row.name))
        };
        let (work, replay) = work!(row, tables.activities.add(activity), 0);
        process.add_work(work, replay);
        Ok(())
    })
}

pub fn allocations(folder: &Folder, process: &mut Process, tables: &mut Tables) -> Result<()> {
    folder.each(|row: AllocationRow| {
        let kind = match row.scratch {
            true => WorkKind::Scratch,
            false => WorkKind::Allocation,
        };
        let activity = Activity {
            bytes: row.bytes,
            agent: row.agent,
            queue: row.queue,
            stream: row.stream,
            ..Activity::new(kind, tables.texts.text(&row.name))
        };
        let (work, replay) = work!(row, tables.activities.add(activity), row.address);
        process.add_work(work, replay);
        Ok(())
    })
}

/// The process must have its kernels, and no other work yet.
pub fn counters(folder: &Folder, process: &mut Process, tables: &mut Tables) -> Result<()> {
    let numbered = (0..).zip(&process.work);
    let kernels = std::cell::LazyCell::new(|| -> HashMap<_, _> {
        numbered.map(|(at, it)| (it.number, Id::new(at))).collect()
    });
    let mut without_kernel = 0;
    folder.each(|row: CounterRow| {
        let (name, value) = (tables.texts.text(&row.name), row.value);
        if let Some(unit) = row.unit {
            tables.units.insert(name, tables.texts.text(&unit));
        }
        match kernels.get(&row.dispatch) {
            Some(&work) => process.counters.push(Counter { work, name, value }),
            None => without_kernel += 1,
        }
        Ok(())
    })?;
    if without_kernel > 0 {
        let values = count(without_kernel, "counter value");
        (process.about.warnings).push(format!("{values} of no kernel left out"));
    }
    Ok(())
}

pub fn memory(folder: &Folder, process: &mut Process, tables: &mut Tables) -> Result<()> {
    folder.each(|row: MemoryRow| {
        let fact = Fact::ALL.into_iter().find(|it| it.name() == row.fact);
        let event = MemoryEvent {
            fact: fact
                .with_context(|| format!("`{:.40}` is nothing that a tensor does", row.fact))?,
            number: row.number,
            time: row.time,
            thread: row.thread,
            device: row.device,
            address: row.address,
            bytes: row.bytes,
            totals: row.allocated.zip(row.reserved).map(Into::into),
            label: row.label.map(|label| tables.texts.text(&label)),
            range: None,
        };
        process.add_memory(event, row.range_id);
        Ok(())
    })
}
