//! The tables of a rocpd database that hold records.

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::batch::{Cells, missing};
use super::info::Info;
use super::rows::{EVENT, TableSet};
use crate::output::count;
use crate::trace::counter::of_instances;
use crate::trace::{
    ALLOCATIONS, Activity, Counter, Details, Draft, Extdata, Found, Id, Message, Nesting, Recall,
    RegionKind, Shape, Tables, Text, Time, Work, WorkKind,
};

/// Those whose rows take nearly all the time.
pub const LARGE_TABLES: [&str; 3] = ["rocpd_region", "rocpd_kernel_dispatch", "rocpd_pmc_event"];
/// Columns 1 to 6 of each query. Those of a kind of record follow.
const COMMON: &str = "x.pid, x.tid, x.start, x.end, e.stack_id, x.event_id";

pub fn read(set: &mut TableSet, info: Info, tables: &mut Tables) -> Result<Vec<Draft>> {
    let mut reader = Reader {
        info,
        tables,
        last_names: None,
        recall: Recall::default(),
        dispatches: (set.last_id("rocpd_pmc_event")? > 0).then(HashMap::default),
    };
    let marker = "e.parent_stack_id, e.category_id AS string, e.extdata";
    set.each(
        "rocpd_region",
        &format!("{COMMON}, {marker}, x.name_id AS string"),
        EVENT,
        |row| reader.region(row, false),
    )?;
    set.each(
        "rocpd_sample",
        &format!(
            "t.pid, t.tid, x.timestamp, x.timestamp, e.stack_id, x.event_id, {marker}, t.name_id AS string"
        ),
        &format!("{EVENT} LEFT JOIN `rocpd_track$` t ON t.id = x.track_id"),
        |row| reader.region(row, true),
    )?;

    let work = format!("{COMMON}, x.queue_id, x.stream_id");
    let columns = format!(
        "{work}, x.agent_id, x.kernel_id, x.dispatch_id, x.region_name_id AS string, x.group_segment_size, \
         x.private_segment_size, x.grid_size_x, x.grid_size_y, x.grid_size_z, x.workgroup_size_x, \
         x.workgroup_size_y, x.workgroup_size_z"
    );
    set.each("rocpd_kernel_dispatch", &columns, EVENT, |row| {
        reader.kernel(row)
    })?;
    let columns = format!("{work}, x.dst_agent_id, x.src_agent_id, x.name_id AS string, x.size");
    set.each("rocpd_memory_copy", &columns, EVENT, |row| reader.copy(row))?;
    let columns = format!("{work}, x.agent_id, x.type, x.level, x.size, x.address");
    set.each("rocpd_memory_allocate", &columns, EVENT, |row| {
        reader.allocation(row)
    })?;
    reader.counters(set)?;
    Ok(reader.info.drafts)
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
    recall: Recall,
    /// Each dispatch's process and place by its event, if there are counters.
    dispatches: Option<HashMap<i64, (usize, Id<Work>)>>,
}

impl Reader<'_> {
    /// The process, the thread, the time and the id.
    #[inline]
    fn common(&self, row: Cells) -> Result<(usize, u32, Time, u64)> {
        let id = match row.id(5)? {
            Some(id) => id.cast_unsigned(),
            None => match row.id(6)? {
                Some(event) => return Err(missing("rocpd_event", event)),
                None => 0,
            },
        };
        Ok((
            self.info.processes.get(row, 1)?,
            self.info.threads.optional(row, 2)?.unwrap_or(0),
            Time {
                start: row.number(3)?,
                end: row.number(4)?,
            },
            id,
        ))
    }

    fn region(&mut self, row: Cells, is_sample: bool) -> Result<()> {
        let (process, thread, time, id) = self.common(row)?;
        let names = match self.last_names.take() {
            Some(names)
                if row.bytes(8) == Some(self.tables.texts[names.category].as_bytes())
                    && row.bytes(10) == Some(names.name.as_bytes()) =>
            {
                names
            }
            _ => {
                let (category, name) = (row.text(8)?, row.text(10)?.into_owned());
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
        let draft = &mut self.info.drafts[process];
        draft.process.regions.push(region);
        if let Nesting::ById(parents) = &mut draft.nesting {
            parents.push(row.bits(7)?);
        }
        Ok(())
    }

    fn message(&mut self, row: Cells, names: &Names) -> Result<(Message, Details)> {
        let is_call = matches!(names.kind, RegionKind::Call(_));
        if !is_call
            && let Some(stored) = row.bytes(9)
            && let Some(known) = self.recall.extdata(stored, self.tables)
        {
            return Ok(known);
        }
        let stored = row.text(9)?;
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

    /// Adds what columns 1 to 9 say.
    fn work(&mut self, row: Cells, activity: Activity, number: u64) -> Result<(usize, Id<Work>)> {
        let (process, thread, time, id) = self.common(row)?;
        let activity = self.tables.activities.add(Activity {
            queue: row.bits(7)?,
            stream: row.bits(8)?,
            agent: self.info.agents.optional(row, 9)?.unwrap_or(0),
            ..activity
        });
        let work = &mut self.info.drafts[process].process.work;
        work.push(Work {
            time,
            id,
            number,
            thread,
            activity,
            launch: None,
        });
        Ok((process, Id::new(work.len() - 1)))
    }

    fn kernel(&mut self, row: Cells) -> Result<()> {
        let symbol = self.info.symbols.get(row, 10)?;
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
        let place = self.work(row, activity, row.number(11)?)?;
        if let (Some(dispatches), Some(event)) = (&mut self.dispatches, row.id(6)?) {
            dispatches.insert(event, place);
        }
        Ok(())
    }

    fn copy(&mut self, row: Cells) -> Result<()> {
        let name = row.text(11)?;
        let activity = Activity {
            source: self.info.agents.optional(row, 10)?.unwrap_or(0),
            bytes: row.bits(12)?,
            ..Activity::new(WorkKind::of_copy(&name), self.tables.texts.text(&name))
        };
        self.work(row, activity, 0).map(drop)
    }

    fn allocation(&mut self, row: Cells) -> Result<()> {
        let (action, level) = (row.text(10)?, row.text(11)?);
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
            bytes: row.bits(12)?,
            ..Activity::new(kind, name)
        };
        self.work(row, activity, row.bits(13)?).map(drop)
    }

    /// A counter has a row for each of its instances, which are added up; a ratio's are averaged.
    fn counters(&mut self, set: &mut TableSet) -> Result<()> {
        let Some(dispatches) = self.dispatches.take() else {
            return Ok(());
        };
        let (mut places, mut strays) = (HashMap::default(), 0_u64);
        set.each("rocpd_pmc_event", "event_id, pmc_id, value", "", |row| {
            let Some(&(process, work)) = row.id(1)?.and_then(|event| dispatches.get(&event)) else {
                strays += 1;
                return Ok(());
            };
            let name = self.info.counters.get(row, 2)?;
            let counters = &mut self.info.drafts[process].process.counters;
            let (place, instances) = places.entry((process, work, name)).or_insert_with(|| {
                counters.push(Counter {
                    work,
                    name,
                    value: 0.0,
                });
                (counters.len() - 1, 0_u32)
            });
            counters[*place].value += row.real(3)?;
            *instances += 1;
            Ok(())
        })?;
        for ((process, _, name), (place, instances)) in places {
            let value = &mut self.info.drafts[process].process.counters[place].value;
            *value = of_instances(&self.tables.texts[name], *value, instances);
        }
        if strays > 0 {
            let warning = format!("{} of no kernel left out", count(strays, "counter value"));
            self.info.drafts[0].process.about.warnings.push(warning);
        }
        Ok(())
    }
}
