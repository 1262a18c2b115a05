//! The tables of a rocpd database that hold records.

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::batch::{Cells, Repeat, missing};
use super::counters::{self, Dispatches};
use super::info::Info;
use super::repeats::{END, EVENT_ID, NUMBER, Records, STACK_ID, START};
use super::rows::{EVENT, Record, TableSet};
use crate::trace::{
    ALLOCATIONS, Activity, Details, Draft, Extdata, Found, Id, Message, Nesting, Region,
    RegionKind, Shape, Tables, Text, Time, Work, WorkKind,
};

/// Those whose rows take nearly all the time.
pub const LARGE_TABLES: [&str; 3] = ["rocpd_region", "rocpd_kernel_dispatch", "rocpd_pmc_event"];
/// Columns 1 to 4 of each query. Then come a number of the record's own, its process and its thread.
const OWN: &str = "x.event_id, e.stack_id, x.start, x.end";

pub fn read(set: &mut TableSet, info: Info, tables: &mut Tables) -> Result<Vec<Draft>> {
    let mut reader = Reader {
        info,
        tables,
        last_names: None,
        dispatches: (set.last_id("rocpd_pmc_event")? > 0).then(HashMap::default),
    };
    let (regions, work) = (Some(Records::Regions), Some(Records::Work));
    let region = |of: &str| {
        format!(
            "e.parent_stack_id, {of}.pid, {of}.tid, e.category_id AS string, {of}.name_id AS string, e.extdata"
        )
    };
    let columns = format!("{OWN}, {}", region("x"));
    set.each_of(regions, "rocpd_region", &columns, EVENT, |record| {
        reader.region(record, false)
    })?;
    let columns = format!(
        "x.event_id, e.stack_id, x.timestamp, x.timestamp, {}",
        region("t")
    );
    let joins = format!("{EVENT} LEFT JOIN `rocpd_track$` t ON t.id = x.track_id");
    set.each_of(regions, "rocpd_sample", &columns, &joins, |record| {
        reader.region(record, true)
    })?;

    let of_work = |number: &str| format!("{OWN}, {number}, x.pid, x.tid, x.queue_id, x.stream_id");
    let columns = format!(
        "{}, x.agent_id, x.kernel_id, x.region_name_id AS string, x.group_segment_size, \
         x.private_segment_size, x.grid_size_x, x.grid_size_y, x.grid_size_z, x.workgroup_size_x, \
         x.workgroup_size_y, x.workgroup_size_z",
        of_work("x.dispatch_id")
    );
    set.each_of(work, "rocpd_kernel_dispatch", &columns, EVENT, |record| {
        reader.kernel(record)
    })?;
    let columns = of_work("0") + ", x.dst_agent_id, x.src_agent_id, x.name_id AS string, x.size";
    set.each_of(work, "rocpd_memory_copy", &columns, EVENT, |record| {
        reader.copy(record)
    })?;
    let columns = of_work("x.address") + ", x.agent_id, x.type, x.level, x.size";
    set.each("rocpd_memory_allocate", &columns, EVENT, |row| {
        reader.allocation(row)
    })?;
    if let Some(dispatches) = &reader.dispatches {
        counters::read(set, dispatches, &mut reader.info, reader.tables)?;
    }
    Ok(reader.info.drafts)
}

/// A record, and the index of its process.
type Placed<T> = (usize, T);

fn time_of(repeat: &Repeat) -> Time {
    Time {
        start: repeat.start,
        end: repeat.end,
    }
}

/// What follows from a region's category and name.
struct Names {
    kind: RegionKind,
    category: Text,
    name: String,
}

struct Reader<'a> {
    info: Info,
    tables: &'a mut Tables,
    last_names: Option<Names>,
    /// If there are counters.
    dispatches: Option<Dispatches>,
}

impl Reader<'_> {
    /// The process, the thread, the time and the id.
    #[inline]
    fn common(&self, row: Cells) -> Result<(usize, u32, Time, u64)> {
        let id = match row.id(STACK_ID)? {
            Some(id) => id.cast_unsigned(),
            None => match row.id(EVENT_ID)? {
                Some(event) => return Err(missing("rocpd_event", event)),
                None => 0,
            },
        };
        Ok((
            self.info.processes.get(row, 6)?,
            self.info.threads.optional(row, 7)?.unwrap_or(0),
            Time {
                start: row.number(START)?,
                end: row.number(END)?,
            },
            id,
        ))
    }

    #[inline(always)]
    fn region(
        &mut self,
        record: Record<Placed<Region>>,
        is_sample: bool,
    ) -> Result<Placed<Region>> {
        let ((process, region), parent) = match record {
            Record::Whole(row) => (self.whole_region(row, is_sample)?, row.bits(NUMBER)?),
            Record::Repeat(repeat, counts, &(process, model)) => {
                let mut region = model;
                // A call's text is its name, whatever its `extdata` holds.
                if !counts.is_empty()
                    && !matches!(self.tables.label(&model).kind, RegionKind::Call(_))
                {
                    self.tables.recount(&mut region, counts);
                }
                (region.id, region.time) = (repeat.id, time_of(repeat));
                ((process, region), repeat.number)
            }
        };
        let draft = &mut self.info.drafts[process];
        draft.process.regions.push(region);
        if let Nesting::ById(parents) = &mut draft.nesting {
            parents.push(parent);
        }
        Ok((process, region))
    }

    fn whole_region(&mut self, row: Cells, is_sample: bool) -> Result<Placed<Region>> {
        let (process, thread, time, id) = self.common(row)?;
        let names = match self.last_names.take() {
            Some(names)
                if row.bytes(8) == Some(self.tables.texts[names.category].as_bytes())
                    && row.bytes(9) == Some(names.name.as_bytes()) =>
            {
                names
            }
            _ => {
                let (category, name) = (row.text(8)?, row.text(9)?.into_owned());
                Names {
                    kind: RegionKind::of(&category, &name),
                    category: self.tables.texts.text(&category),
                    name,
                }
            }
        };
        let (message, details) = self.message(row, &names)?;
        let region = self.tables.region(Found {
            kind: if is_sample && names.kind.is_range() {
                RegionKind::Mark
            } else {
                names.kind
            },
            category: names.category,
            message,
            details,
            id,
            thread,
            time,
        });
        self.last_names = Some(names);
        Ok((process, region))
    }

    fn message(&mut self, row: Cells, names: &Names) -> Result<(Message, Details)> {
        let is_call = matches!(names.kind, RegionKind::Call(_));
        let stored = row.text(10)?;
        let extdata = if is_call || stored.is_empty() {
            Extdata::default()
        } else {
            serde_json::from_str(&stored).context("its extdata is not valid")?
        };
        let text = extdata
            .message
            .as_ref()
            .map_or(&*names.name, |text| &text.0);
        Ok((
            self.tables.messages.add(text),
            extdata.details(&mut self.tables.texts),
        ))
    }

    /// Adds what columns 1 to 10 say.
    fn work(&mut self, row: Cells, activity: Activity, number: u64) -> Result<Placed<Work>> {
        let (process, thread, time, id) = self.common(row)?;
        let activity = self.tables.activities.add(Activity {
            queue: row.bits(8)?,
            stream: row.bits(9)?,
            agent: self.info.agents.optional(row, 10)?.unwrap_or(0),
            ..activity
        });
        let work = Work {
            time,
            id,
            number,
            thread,
            activity,
            launch: None,
        };
        self.info.drafts[process].process.work.push(work);
        Ok((process, work))
    }

    fn repeated_work(&mut self, repeat: &Repeat, (process, model): Placed<Work>) -> Placed<Work> {
        let work = Work {
            time: time_of(repeat),
            id: repeat.id,
            number: repeat.number,
            ..model
        };
        self.info.drafts[process].process.work.push(work);
        (process, work)
    }

    #[inline(always)]
    fn kernel(&mut self, record: Record<Placed<Work>>) -> Result<Placed<Work>> {
        let (placed @ (process, _), event) = match record {
            Record::Whole(row) => (self.whole_kernel(row)?, row.id(EVENT_ID)?),
            Record::Repeat(repeat, _, &model) => {
                (self.repeated_work(repeat, model), Some(repeat.event))
            }
        };
        if let (Some(dispatches), Some(event)) = (&mut self.dispatches, event) {
            let index = self.info.drafts[process].process.work.len() - 1;
            dispatches.insert(event, (process, Id::new(index)));
        }
        Ok(placed)
    }

    fn whole_kernel(&mut self, row: Cells) -> Result<Placed<Work>> {
        let symbol = self.info.symbols.get(row, 11)?;
        let rename = row.text(12)?;
        let three = |first: usize| {
            Ok::<_, anyhow::Error>([
                row.number(first)?,
                row.number(first + 1)?,
                row.number(first + 2)?,
            ])
        };
        let activity = Activity {
            symbol: symbol.symbol,
            rename: (!rename.is_empty()).then(|| self.tables.texts.text(&rename)),
            shape: Shape {
                grid: three(15)?,
                workgroup: three(18)?,
                lds: row.number(13)?,
                scratch: row.number(14)?,
                registers: symbol.registers,
            },
            ..Activity::new(WorkKind::Kernel, symbol.name)
        };
        self.work(row, activity, row.number(NUMBER)?)
    }

    fn copy(&mut self, record: Record<Placed<Work>>) -> Result<Placed<Work>> {
        let row = match record {
            Record::Whole(row) => row,
            Record::Repeat(repeat, _, &model) => return Ok(self.repeated_work(repeat, model)),
        };
        let name = row.text(12)?;
        let activity = Activity {
            source: self.info.agents.optional(row, 11)?.unwrap_or(0),
            bytes: row.bits(13)?,
            ..Activity::new(WorkKind::of_copy(&name), self.tables.texts.text(&name))
        };
        self.work(row, activity, 0)
    }

    fn allocation(&mut self, row: Cells) -> Result<()> {
        let (action, level) = (row.text(11)?, row.text(12)?);
        let kind = if level == "SCRATCH" {
            WorkKind::Scratch
        } else {
            WorkKind::Allocation
        };
        let name = match ALLOCATIONS
            .iter()
            .find(|known| known.1 == action && known.2 == level)
        {
            Some(known) => self.tables.texts.text(known.0),
            None => self
                .tables
                .texts
                .text(&format!("{}_{action}", kind.domain().name())),
        };
        let activity = Activity {
            bytes: row.bits(13)?,
            ..Activity::new(kind, name)
        };
        self.work(row, activity, row.bits(NUMBER)?).map(drop)
    }
}
