//! Writes a trace as a rocpd database, with a set of tables for each process, or adds to a finished one.

use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::path::Path;

use anyhow::{Result, bail};
use foldhash::HashMap;
use rusqlite::Connection;

use super::agent::agents;
use super::writer::{Block, Event, Identity, Node, Placement, Writer};
use super::{schema, shelf};
use crate::formats::identity::{counters_by_work, guid};
use crate::protocol::note::Topic;
use crate::protocol::records::{HOST, Memory};
use crate::trace::rename::Renames;
use crate::trace::{
    ALLOCATIONS, Borrowed, Extdata, Origin, Process, RegionKind, Tables, Trace, WorkKind,
};

pub fn write(trace: &Trace, kernel_rename: bool, path: &Path) -> Result<()> {
    let mut connection = Connection::open(path)?;
    shelf::prepare(&connection)?;
    // A failed export is thrown away whole.
    connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA foreign_keys = OFF; BEGIN")?;
    let guids: Vec<_> = trace.processes.iter().map(guid).collect();
    for (process, guid) in trace.processes.iter().zip(&guids) {
        connection.execute_batch(&schema::tables(guid))?;
        let (about, span) = (&process.about, process.span().unwrap_or_default());
        let host = about.host.clone().unwrap_or_default();
        let origin = about.origin.clone().unwrap_or_else(|| Origin {
            parent_pid: 0,
            start: span.start,
            end: span.end,
            machine: host.clone(),
            system: Default::default(),
        });
        let node = Node::of(host, &origin);
        let identity = Identity {
            pid: about.pid.unwrap_or(0),
            parent_pid: origin.parent_pid,
            start: origin.start,
            ..Identity::default()
        };
        let mut writer = Writer::begin(path.to_owned(), connection, guid, node, &identity)?;
        let unread =
            (about.unread.iter()).map(|(kind, number)| (Topic::Unread, format!("{number} {kind}")));
        (about.run.iter().map(|run| (Topic::Run, run.clone())))
            .chain(about.rank.map(|rank| (Topic::Rank, rank.to_string())))
            .chain(unread)
            .chain([(Topic::Command, about.command.join("\0"))])
            .try_for_each(|(topic, value)| writer.note(topic, &value))?;
        contents(&mut writer, process, &trace.tables, kernel_rename)?;
        connection = writer.hand_on(origin.end.max(span.end), about.dropped)?;
        shelf::shelve(&connection)?;
    }
    connection.execute_batch(&schema::views(&guids))?;
    shelf::restore(&connection)?;
    Ok(connection.execute_batch("COMMIT")?)
}

/// Adds the records and notes of `process` to the collector's database of it, which has no GPU work
/// yet. It adds all or nothing.
pub fn append(path: &Path, guid: &str, process: &Process, tables: &Tables) -> Result<()> {
    let mut writer = Writer::extend(path, guid)?;
    contents(&mut writer, process, tables, false)?;
    let end = process.span().unwrap_or_default().end;
    writer.finish(end, process.about.dropped).map(drop)
}

fn contents(
    writer: &mut Writer,
    process: &Process,
    tables: &Tables,
    kernel_rename: bool,
) -> Result<()> {
    let mut times = process.times().map(|time| time.start.max(time.end));
    if let Some(time) = times.find(|&time| i64::try_from(time).is_err()) {
        bail!("rocpd cannot hold the time {time}");
    }
    let about = &process.about;
    (about.notes.iter()).try_for_each(|(topic, value)| writer.note(topic.clone(), value))?;
    (about.steps.iter()).try_for_each(|step| writer.note(Topic::Step, &step.to_string()))?;
    (about.problems.iter()).try_for_each(|text| writer.note(Topic::Problem, text))?;
    (about.warnings.iter()).try_for_each(|text| writer.note(Topic::Warning, text))?;
    agents(process).try_for_each(|agent| writer.agent(&agent))?;
    regions(writer, process, tables)?;
    memory(writer, process, tables)?;
    work(writer, process, tables, kernel_rename)
}

fn memory(writer: &mut Writer, process: &Process, tables: &Tables) -> Result<()> {
    process.memory.iter().try_for_each(|event| {
        let [allocated, reserved] = event.totals.unwrap_or_default();
        writer.write_block(&Block {
            fact: event.fact,
            block: Memory {
                place: event.device.unwrap_or(HOST),
                number: event.number,
                address: event.address,
                bytes: event.bytes,
                allocated,
                reserved,
                ..Memory::default()
            },
            label: event.label.map(|text| (*tables.texts[text]).into()),
            range: event.range.map_or(0, |range| process.region(range).id),
            thread: event.thread.into(),
            time: event.time,
        })
    })
}

/// The id of the row for `key`, which `write` makes at first sight.
fn once<K: Hash + Eq>(
    ids: &mut HashMap<K, i64>,
    key: K,
    write: impl FnOnce() -> Result<i64>,
) -> Result<i64> {
    Ok(match ids.entry(key) {
        Entry::Occupied(known) => *known.get(),
        Entry::Vacant(new) => *new.insert(write()?),
    })
}

fn regions(writer: &mut Writer, process: &Process, tables: &Tables) -> Result<()> {
    let mut tracks = HashMap::default();
    for (index, region) in process.regions.iter().enumerate() {
        let (label, message) = (tables.label(region), tables.message(region));
        let (category, thread) = (&*tables.texts[label.category], u64::from(region.thread));
        let event = Event {
            category,
            id: region.id,
            parent: process.parent_id(index),
            external: 0,
        };
        let extdata = Extdata {
            message: label.kind.function().map(|_| Borrowed(message.clone())),
            ..Extdata::new(&label.details, &tables.texts)
        };
        let event = writer.event(&event, &extdata)?;
        if label.kind == RegionKind::Mark {
            let track = once(&mut tracks, (category, thread), || {
                writer.track(category, thread)
            })?;
            writer.sample(track, region.time.start, event)?;
        } else {
            writer.region(
                label.kind.function().unwrap_or(&message),
                thread,
                region.time,
                event,
            )?;
        }
    }
    Ok(())
}

fn work(
    writer: &mut Writer,
    process: &Process,
    tables: &Tables,
    kernel_rename: bool,
) -> Result<()> {
    let (mut symbols, mut counters) = (HashMap::default(), HashMap::default());
    let counters_of = counters_by_work(process, tables);
    let renames = Renames::new(process, tables, kernel_rename);
    for (index, work) in process.work.iter().enumerate() {
        let (activity, (external, rename)) =
            (tables.activity(work), renames.of(index).unwrap_or_default());
        let (name, agent) = (&*tables.texts[activity.name], i64::from(activity.agent));
        let event = Event {
            category: activity.kind.domain().name(),
            id: work.id,
            parent: work.id,
            external,
        };
        let at = Placement {
            thread: work.thread.into(),
            time: work.time,
            queue: activity.queue,
            stream: activity.stream,
            event: writer.event(&event, &process.work_extdata(work, tables))?,
        };
        match activity.kind {
            WorkKind::Kernel => {
                let registers = activity.shape.registers;
                let symbol = once(
                    &mut symbols,
                    (activity.name, activity.symbol, registers, agent),
                    || writer.symbol(agent, &tables.texts[activity.symbol], name, registers),
                )?;
                writer.kernel(
                    &at,
                    [agent, symbol, work.number.cast_signed()],
                    rename,
                    &activity.shape,
                )?;
            }
            WorkKind::Copy | WorkKind::Fill => {
                writer.copy(&at, name, activity.bytes, [activity.source.into(), agent])?;
            }
            WorkKind::Allocation | WorkKind::Scratch => {
                let kind = match ALLOCATIONS.iter().find(|known| known.0 == name) {
                    Some(&(_, action, level)) => (Some(action), level),
                    None if activity.kind == WorkKind::Scratch => (None, "SCRATCH"),
                    None => (None, "REAL"),
                };
                writer.allocation(&at, Some(agent), kind, [work.number, activity.bytes])?;
            }
        }
        for (name, value) in counters_of(index) {
            let counter = once(&mut counters, (name, agent), || {
                let unit = tables.texts.find(name).and_then(|it| tables.units.get(&it));
                writer.counter(agent, name, unit.map_or("", |&unit| &tables.texts[unit]))
            })?;
            writer.counter_value(at.event, counter, value)?;
        }
    }
    Ok(())
}
