//! The tables of a rocpd database that hold records.

use std::sync::Mutex;

use anyhow::{Context, Result};
use rusqlite::types::ValueRef;

use super::cells::{Cells, missing};
use super::counters::{self, Dispatches};
use super::info::Info;
use super::repeats::Repeats;
use super::table_set::{Strings, TableSet, lock};
use crate::trace::{
    ALLOCATIONS, Activity, Draft, Extdata, Found, Id, MemoryEvent, MemoryExtdata, Nesting, Region,
    RegionKind, Shape, Tables, Time, Work, WorkExtdata, WorkKind,
};

/// Those whose rows take nearly all the time.
pub const LARGE_TABLES: [&str; 3] = ["rocpd_region", "rocpd_kernel_dispatch", "rocpd_pmc_event"];
const EVENT: &str = "LEFT JOIN `rocpd_event$` e ON e.id = x.event_id";

// Each query begins with the columns that are a record's own.
const EVENT_ID: usize = 1;
const STACK_ID: usize = 2;
const START: usize = 3;
const END: usize = 4;
/// A region's parent, a kernel's dispatch id, or an allocation's address.
const NUMBER: usize = 5;
/// From here on, the columns are the same in many records.
const PROCESS: usize = 6;
const THREAD: usize = 7;
/// The last column of a region.
const EXTDATA: usize = 10;

#[derive(Clone, Copy, PartialEq)]
enum Table {
    Regions,
    Samples,
    Kernels,
    Copies,
    Allocations,
}

impl Table {
    /// Its name, its columns and their joins.
    fn query(self) -> (&'static str, String, String) {
        let region = |times: &str, of: &str| {
            format!(
                "x.event_id, e.stack_id, {times}, e.parent_stack_id, {of}.pid, {of}.tid, e.category_id, {of}.name_id, e.extdata"
            )
        };
        let work = |number: &str, rest: &str| {
            format!(
                "x.event_id, e.stack_id, x.start, x.end, {number}, x.pid, x.tid, x.queue_id, x.stream_id, {rest}, e.extdata"
            )
        };
        let (name, columns) = match self {
            Self::Regions => ("rocpd_region", region("x.start, x.end", "x")),
            Self::Samples => {
                let joins = format!("{EVENT} LEFT JOIN `rocpd_track$` t ON t.id = x.track_id");
                return (
                    "rocpd_sample",
                    region("x.timestamp, x.timestamp", "t"),
                    joins,
                );
            }
            Self::Kernels => {
                let rest = "x.agent_id, x.kernel_id, x.region_name_id, x.group_segment_size, \
                    x.private_segment_size, x.grid_size_x, x.grid_size_y, x.grid_size_z, \
                    x.workgroup_size_x, x.workgroup_size_y, x.workgroup_size_z";
                ("rocpd_kernel_dispatch", work("x.dispatch_id", rest))
            }
            Self::Copies => {
                let rest = "x.dst_agent_id, x.src_agent_id, x.name_id, x.size";
                ("rocpd_memory_copy", work("0", rest))
            }
            Self::Allocations => {
                let rest = "x.agent_id, x.type, x.level, x.size";
                ("rocpd_memory_allocate", work("x.address", rest))
            }
        };
        (name, columns, EVENT.to_owned())
    }
}

/// The records of one stretch, each after the index of its process.
#[derive(Default)]
struct Batch {
    /// With the ids of their parents.
    regions: Vec<(usize, Region, u64)>,
    /// For each region, the numbers that its marker is still to get, and a 0.
    numbers: Vec<u8>,
    /// With their events, and the ids of the ranges that replayed them.
    work: Vec<(usize, Work, Option<i64>, Option<u64>)>,
    /// With the ids of their ranges.
    memory: Vec<(usize, MemoryEvent, u64)>,
}

pub fn read(
    set: &mut TableSet,
    info: &Info,
    drafts: &mut [Draft],
    tables: &mut Tables,
) -> Result<()> {
    use Table::*;
    let has_counters = set.last_id("rocpd_pmc_event")? > 0;
    let mut dispatches = Dispatches::default();
    for table in [Regions, Samples, Kernels, Copies, Allocations] {
        let (name, columns, joins) = table.query();
        let query = (name, &*columns, &*joins);
        let tables = Mutex::new(&mut *tables);
        let reader = Reader {
            table,
            info,
            tables,
        };
        let take = |batch: Batch| {
            let numbers = batch.numbers.split(|&byte| byte == 0);
            let mut tables = lock(&reader.tables);
            for ((process, mut region, parent), list) in batch.regions.into_iter().zip(numbers) {
                // A call's text is its name, whatever its `extdata` holds.
                if !list.is_empty() && !matches!(tables.label(&region).kind, RegionKind::Call(_)) {
                    tables.recount(&mut region, list);
                }
                drafts[process].process.regions.push(region);
                if let Nesting::ById(parents) = &mut drafts[process].nesting {
                    parents.push(parent);
                }
            }
            for (process, event, range) in batch.memory {
                drafts[process].process.add_memory(event, range);
            }
            for (process, work, event, replayed_in) in batch.work {
                let work = drafts[process].process.add_work(work, replayed_in);
                if let Some(event) = event.filter(|_| has_counters && table == Kernels) {
                    dispatches.insert(event, (process, work));
                }
            }
        };
        if matches!(table, Regions | Samples) {
            set.in_stretches(
                query,
                |row, strings, repeats, batch| reader.region(row, strings, repeats, batch),
                take,
            )?;
        } else {
            set.in_stretches(
                query,
                |row, strings, repeats, batch| reader.work(row, strings, repeats, batch),
                take,
            )?;
        }
    }
    if has_counters {
        counters::read(set, &dispatches, info, drafts, tables)?;
    }
    Ok(())
}

fn id_and_time(row: Cells) -> Result<(u64, Time)> {
    let id = row.id(STACK_ID)?;
    if id.is_none()
        && let Some(event) = row.id(EVENT_ID)?
    {
        return Err(missing("rocpd_event", event));
    }
    let (start, end) = (row.number(START)?, row.number(END)?);
    Ok((id.unwrap_or(0).cast_unsigned(), Time { start, end }))
}

struct Reader<'a> {
    table: Table,
    info: &'a Info,
    /// Threads need them only for a row that is no repeat.
    tables: Mutex<&'a mut Tables>,
}

impl Reader<'_> {
    fn process_and_thread(&self, row: Cells) -> Result<(usize, u32)> {
        let process = self.info.processes.get(row, PROCESS)?;
        Ok((
            process,
            self.info.threads.optional(row, THREAD)?.unwrap_or(0),
        ))
    }

    fn region(
        &self,
        row: Cells,
        strings: &Strings,
        repeats: &mut Repeats<(usize, Region)>,
        batch: &mut Batch,
    ) -> Result<()> {
        let (id, time) = id_and_time(row)?;
        let shared = (PROCESS..EXTDATA).map(|column| row.value(column));
        let (process, mut region) =
            repeats.with_marker(shared, row.value(EXTDATA), &mut batch.numbers, || {
                self.new_region(row, strings)
            })?;
        (region.id, region.time) = (id, time);
        batch.regions.push((process, region, row.bits(NUMBER)?));
        batch.numbers.push(0);
        Ok(())
    }

    /// It has no id and no time yet.
    fn new_region(&self, row: Cells, strings: &Strings) -> Result<(usize, Region)> {
        let (process, thread) = self.process_and_thread(row)?;
        let (category, name) = (strings.get(row, 8)?, strings.get(row, 9)?);
        let kind = match RegionKind::of(&category, &name) {
            kind if kind.is_range() && self.table == Table::Samples => RegionKind::Mark,
            kind => kind,
        };
        let stored = row.text(EXTDATA)?;
        let extdata = match kind {
            _ if stored.is_empty() => Extdata::default(),
            // Other tools keep what they like there.
            RegionKind::Call(_) => Extdata {
                message: None,
                ..serde_json::from_str(&stored).unwrap_or_default()
            },
            _ => serde_json::from_str(&stored).context("its extdata is not valid")?,
        };
        let text = extdata.message.as_ref().map_or(&*name, |text| &text.0);
        let mut tables = lock(&self.tables);
        let found = Found {
            kind,
            category: tables.texts.text(&category),
            message: tables.messages.add(text),
            details: extdata.details(&mut tables.texts),
            id: 0,
            thread,
            time: Time::default(),
        };
        Ok((process, tables.region(found)))
    }

    fn work(
        &self,
        row: Cells,
        strings: &Strings,
        repeats: &mut Repeats<((usize, u32), Id<Activity>)>,
        batch: &mut Batch,
    ) -> Result<()> {
        let (id, time) = id_and_time(row)?;
        let last = row.0.as_ref().column_count() - 1;
        let extdata: WorkExtdata = match row.value(last) {
            ValueRef::Text(stored) if self.is_of_a_tensor(stored) => {
                return self.tensor(row, stored, batch);
            }
            ValueRef::Text(stored) if stored != b"{}" => {
                serde_json::from_slice(stored).unwrap_or_default()
            }
            _ => WorkExtdata::default(),
        };
        let shared = (PROCESS..last).map(|column| row.value(column));
        let shared = shared.chain([ValueRef::Integer(extdata.pageable.into())]);
        let ((process, thread), activity) = repeats.without_marker(shared, || {
            Ok((
                self.process_and_thread(row)?,
                self.new_activity(row, strings, extdata.pageable)?,
            ))
        })?;
        let number = match self.table {
            Table::Kernels => row.number(NUMBER)?,
            _ => row.bits(NUMBER)?,
        };
        let work = Work {
            id,
            number,
            thread,
            ..Work::new(activity, time)
        };
        batch
            .work
            .push((process, work, row.id(EVENT_ID)?, extdata.replayed_in));
        Ok(())
    }

    fn is_of_a_tensor(&self, extdata: &[u8]) -> bool {
        self.table == Table::Allocations && memchr::memmem::find(extdata, b"\"tensor\"").is_some()
    }

    fn tensor(&self, row: Cells, stored: &[u8], batch: &mut Batch) -> Result<()> {
        let extdata: MemoryExtdata =
            serde_json::from_slice(stored).context("its extdata is not valid")?;
        let ((range, time), (process, thread)) = (id_and_time(row)?, self.process_and_thread(row)?);
        let label = || lock(&self.tables).texts.text(&extdata.label);
        let event = MemoryEvent {
            fact: extdata.fact()?,
            number: extdata.number,
            time: time.start,
            thread,
            device: extdata.device,
            address: row.bits(NUMBER)?,
            bytes: row.bits(13)?,
            totals: extdata.allocated.zip(extdata.reserved).map(Into::into),
            label: (!extdata.label.is_empty()).then(label),
            range: None,
        };
        batch.memory.push((process, event, range));
        Ok(())
    }

    fn new_activity(&self, row: Cells, strings: &Strings, pageable: bool) -> Result<Id<Activity>> {
        let text = |text: &str| lock(&self.tables).texts.text(text);
        let agent = |column| anyhow::Ok(self.info.agents.optional(row, column)?.unwrap_or(0));
        let three = |x| anyhow::Ok([row.number(x)?, row.number(x + 1)?, row.number(x + 2)?]);
        let mut activity = match self.table {
            Table::Kernels => {
                let (symbol, rename) = (self.info.symbols.get(row, 11)?, strings.get(row, 12)?);
                Activity {
                    symbol: symbol.symbol,
                    rename: (!rename.is_empty()).then(|| text(&rename)),
                    shape: Shape {
                        grid: three(15)?,
                        workgroup: three(18)?,
                        lds: row.number(13)?,
                        scratch: row.number(14)?,
                        registers: symbol.registers,
                    },
                    ..Activity::new(WorkKind::Kernel, symbol.name)
                }
            }
            Table::Copies => {
                let name = strings.get(row, 12)?;
                Activity {
                    source: agent(11)?,
                    pageable,
                    bytes: row.bits(13)?,
                    ..Activity::new(WorkKind::of_copy(&name), text(&name))
                }
            }
            _ => {
                let (kind, name) = allocation(&row.text(11)?, &row.text(12)?);
                Activity {
                    bytes: row.bits(13)?,
                    ..Activity::new(kind, text(&name))
                }
            }
        };
        (activity.queue, activity.stream, activity.agent) =
            (row.bits(8)?, row.bits(9)?, agent(10)?);
        Ok(lock(&self.tables).activities.add(activity))
    }
}

/// The kind and the name of an allocation with this `type` and `level`.
fn allocation(action: &str, level: &str) -> (WorkKind, String) {
    let kind = match level {
        "SCRATCH" => WorkKind::Scratch,
        _ => WorkKind::Allocation,
    };
    let mut known = ALLOCATIONS.iter();
    match known.find(|known| (known.1, known.2) == (action, level)) {
        Some(known) => (kind, known.0.to_owned()),
        None => (kind, format!("{}_{action}", kind.domain().name())),
    }
}
