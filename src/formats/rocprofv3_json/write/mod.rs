//! rocprofv3's JSON, written a record at a time.

mod header;
mod layout;
mod records;

use std::io::Write;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::analyze::summary::{Settings, Summary};
use crate::formats::rocpd::agent::agents;
use crate::trace::{Domain, Process, Region, Tables, Trace};
use records::Records;

pub fn write(trace: &Trace, settings: &Settings, out: &mut impl Write) -> Result<()> {
    write!(out, r#"{{"rocprofiler-sdk-tool":["#)?;
    for (index, process) in trace.processes.iter().enumerate() {
        write!(out, "{}", if index == 0 { "" } else { "," })?;
        write_process(process, &trace.tables, settings, out)?;
    }
    Ok(writeln!(out, "]}}")?)
}

fn write_process(
    process: &Process,
    tables: &Tables,
    settings: &Settings,
    out: &mut impl Write,
) -> Result<()> {
    let records = Records::new(process, tables, settings.kernel_rename);
    let summary = Summary::of([process], tables, settings.kernel_rename);
    write!(out, "{{")?;
    for (key, value) in [
        ("metadata", header::metadata(process, settings)),
        ("agents", agents(process).map(|it| it.json()).collect()),
        ("counters", records.counter_names()),
        ("code_objects", json!([])),
        ("host_functions", json!([])),
        ("kernel_symbols", header::symbols(&records.symbols, tables)),
    ] {
        write!(out, r#""{key}":{value},"#)?;
    }
    write!(out, r#""summary":"#)?;
    serde_json::to_writer(&mut *out, &header::summary(&summary))?;

    write!(out, r#","strings":{{"buffer_records":{}"#, records.kinds())?;
    write!(
        out,
        r#","correlation_id":{},"marker_api":"#,
        records.renames()
    )?;
    let markers = (process.regions.iter()).filter(|it| tables.label(it).kind.function().is_some());
    let entry = |region: &Region| Entry {
        key: region.id,
        value: tables.message(region),
    };
    array(out, markers.map(entry))?;

    write!(out, r#"}},"callback_records":{{"counter_collection":"#)?;
    array(out, records.counted())?;

    write!(
        out,
        r#"}},"buffer_records":{{"pc_sample_host_trap":[],"pc_sample_stochastic":[]"#
    )?;
    for domain in Domain::ALL {
        write!(out, r#","{}":"#, domain.key())?;
        array(out, records.of(domain))?;
    }
    Ok(write!(out, "}}}}")?)
}

fn array(out: &mut impl Write, elements: impl Iterator<Item = impl Serialize>) -> Result<()> {
    write!(out, "[")?;
    for (index, element) in elements.enumerate() {
        out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        serde_json::to_writer(&mut *out, &element)?;
    }
    Ok(write!(out, "]")?)
}

#[derive(Serialize)]
struct Entry<T> {
    key: u64,
    value: T,
}
