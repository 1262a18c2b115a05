//! Writes a trace as a folder for each process.

use std::path::Path;

use anyhow::Result;
use foldhash::HashMap;

use super::names;
use super::store::{self, Store};
use super::tables::{ProcessRow, StepRow};
use super::writer::Writer;
use crate::trace::rename::Renames;
use crate::trace::{Process, Tables, Trace};

pub fn write(trace: &Trace, kernel_rename: bool, folder: &Path) -> Result<()> {
    let mut unused_names = HashMap::default();
    for process in &trace.processes {
        let about = &process.about;
        let names = (unused_names.entry((&about.host, about.pid)))
            .or_insert_with(|| names::folders(about.host.as_deref(), about.pid));
        let row = ProcessRow::new(about.clone(), process.agents.clone());
        let mut writer = Writer::new(Store::new(store::claim(folder, names, |_| Ok(()))?, row));
        records(&mut writer, process, &trace.tables, kernel_rename)?;
        writer.store.process.finished = true;
        writer.commit()?;
    }
    Ok(())
}

fn records(
    writer: &mut Writer,
    process: &Process,
    tables: &Tables,
    kernel_rename: bool,
) -> Result<()> {
    let id = |range: Option<_>| range.map_or(0, |range| process.region(range).id);
    for (index, region) in process.regions.iter().enumerate() {
        with_room(writer)?.range(tables, region, process.parent_id(index))?;
    }
    let renames = Renames::new(process, tables, kernel_rename);
    for (index, work) in process.work.iter().enumerate() {
        with_room(writer)?.work(tables, work, id(work.replayed_in), renames.of(index))?;
    }
    for counter in &process.counters {
        with_room(writer)?.counter(tables, counter, process.work[counter.work.index()].number)?;
    }
    for event in &process.memory {
        with_room(writer)?.memory(tables, event, id(event.range))?;
    }
    for step in &process.about.steps {
        (with_room(writer)?.store.part.steps).push(StepRow::new(step))?;
    }
    Ok(())
}

fn with_room(writer: &mut Writer) -> Result<&mut Writer> {
    if writer.store.is_full() {
        writer.commit()?;
    }
    Ok(writer)
}
