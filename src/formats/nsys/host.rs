//! What the threads of an export did: CUDA calls and NVTX ranges.

use anyhow::{Result, ensure};

use super::Processes;
use super::nccl::Schemas;
use super::query::{Export, Global, lost_name};
use crate::formats::operators::emitted::Emitted;
use crate::trace::{Details, Domain, Found, RegionKind, Tables, Time};

pub fn read_calls(export: &Export, processes: &mut Processes, tables: &mut Tables) -> Result<()> {
    let columns = "start end globalTid correlationId? nameId @nameId";
    export.each("CUPTI_ACTIVITY_KIND_RUNTIME", columns, |row| {
        let (id, stored) = (Global::at(row, 2)?, row.text(5)?);
        ensure!(!stored.is_empty(), lost_name(row, 4));
        // CUPTI adds a version, as in `cudaLaunchKernel_v7000`.
        let name = stored
            .split('_')
            .find(|part| !part.is_empty())
            .unwrap_or(&stored);
        let category = match name.starts_with("cuda") {
            true => "CUDA_RUNTIME_API",
            false => "CUDA_DRIVER_API",
        };
        let found = Found {
            kind: RegionKind::Call(Domain::Hip),
            category: tables.texts.text(category),
            message: tables.messages.add(name),
            details: Details::default(),
            id: 0,
            thread: id.thread(),
            time: export.time(row)?,
        };
        let traced = processes.of(id);
        let call = traced.add(found, tables.texts.text(name), None, tables);
        if let correlation @ 1.. = row.bits(3)? {
            traced.calls.entry(correlation).or_insert(call);
        }
        Ok(())
    })
}

pub fn read_ranges(export: &Export, processes: &mut Processes, tables: &mut Tables) -> Result<()> {
    let schemas = Schemas::read(export)?;
    let category = tables.texts.text("MARKER_CORE_RANGE_API");
    let columns = "start end globalTid endGlobalTid? eventType? text? @textId? binaryData?";
    export.each("NVTX_EVENTS", columns, |row| {
        let kind = match row.id(4)? {
            None | Some(35 | 59 | 66 | 70) => RegionKind::Range,
            Some(37 | 60 | 68 | 71) => RegionKind::ProcessRange,
            Some(34 | 65) => RegionKind::Mark,
            // The others give names to domains, categories and threads.
            Some(_) => return Ok(()),
        };
        let (id, ender) = (Global::at(row, 2)?, Global::at(row, 3)?);
        let start = export
            .moment(row, 0)?
            .ok_or_else(|| row.fault(0, "empty"))?;
        let end = export.moment(row, 1)?;
        // A registered string has only its id.
        let text = match row.text(5)? {
            own if own.is_empty() => row.text(6)?,
            own => own,
        };
        let emitted = Emitted::parse(&text);
        let found = Found {
            kind,
            category,
            message: tables.messages.add(emitted.name),
            details: Details {
                unfinished: kind.is_range() && end.is_none(),
                ..emitted.details(tables)
            },
            id: 0,
            // What another thread ends is around the work of neither.
            thread: if [0, id.0].contains(&ender.0) {
                id.thread()
            } else {
                0
            },
            time: Time::between(start, end.unwrap_or(start)),
        };
        let traced = processes.of(id);
        traced.has_operators |= emitted.name != text;
        let range = traced.add(
            found,
            tables.texts.text(emitted.name),
            emitted.sequence,
            tables,
        );
        if let Some(payload) = row
            .value(7)
            .as_blob()
            .ok()
            .and_then(|it| schemas.decode(it))
        {
            traced.communicators.add(range, emitted.name, payload);
        }
        Ok(())
    })
}

/// Without `emit_nvtx`, only its name tells that a thread is autograd's.
pub fn read_threads(export: &Export, processes: &mut Processes) -> Result<()> {
    export.each("ThreadNames", "globalTid? @nameId?", |row| {
        let id = Global::at(row, 0)?;
        if let Some(traced) = processes.known(id)
            && row.text(1)?.starts_with("pt_autograd")
        {
            traced.operators.workers.insert(id.thread());
        }
        Ok(())
    })
}
