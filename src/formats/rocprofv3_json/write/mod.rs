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
use crate::support::threads;
use crate::trace::{Domain, Process, Tables, Trace};
use records::Records;

const SEPARATOR: &[u8] = b",\n";

pub fn write(trace: &Trace, settings: &Settings, out: &mut (impl Write + Send)) -> Result<()> {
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
    out: &mut (impl Write + Send),
) -> Result<()> {
    threads::prepare();
    let (records, summary) = rayon::join(
        || Records::new(process, tables, settings.kernel_rename),
        || Summary::of([process], tables, settings.kernel_rename),
    );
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
    array(out, process.regions.len(), |index, text| {
        let region = &process.regions[index];
        if tables.label(region).kind.function().is_some() {
            marker(region.id, &tables.message(region), text)?;
        }
        Ok(())
    })?;

    write!(out, r#"}},"callback_records":{{"counter_collection":"#)?;
    let counted = records.counted();
    array(out, process.work.len(), |index, text| {
        element(counted(index), text)
    })?;

    write!(
        out,
        r#"}},"buffer_records":{{"pc_sample_host_trap":[],"pc_sample_stochastic":[]"#
    )?;
    for domain in Domain::ALL {
        write!(out, r#","{}":"#, domain.key())?;
        array(out, records.searched(domain), |index, text| {
            element(records.of(domain, index), text)
        })?;
    }
    Ok(write!(out, "}}}}")?)
}

/// `write` gets each index below `count`, and may add an element for it after a [`SEPARATOR`].
fn array(
    out: &mut (impl Write + Send),
    count: usize,
    write: impl Fn(usize, &mut Vec<u8>) -> serde_json::Result<()> + Sync,
) -> Result<()> {
    const BATCH: usize = 4096;
    let fill = |number: usize, text: &mut Vec<u8>| {
        text.clear();
        let mut indices = number * BATCH..count.min((number + 1) * BATCH);
        Ok(indices.try_for_each(|index| write(index, text))?)
    };
    write!(out, "[")?;
    let mut is_first = true;
    threads::in_order(count.div_ceil(BATCH), fill, |text| {
        let has_spare_comma = !text.is_empty() && std::mem::take(&mut is_first);
        Ok(out.write_all(&text[usize::from(has_spare_comma)..])?)
    })?;
    Ok(write!(out, "]")?)
}

fn element(value: Option<impl Serialize>, text: &mut Vec<u8>) -> serde_json::Result<()> {
    value.map_or(Ok(()), |value| {
        text.extend(SEPARATOR);
        serde_json::to_writer(text, &value)
    })
}

/// Markers are most of the file, and serde would look at their bytes one by one.
fn marker(id: u64, message: &str, text: &mut Vec<u8>) -> serde_json::Result<()> {
    let is_special = |byte| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    // Without an early end, the compiler tests many bytes at once.
    if (message.bytes()).fold(false, |any, byte| any | is_special(byte)) {
        return element(Some(json!({"key": id, "value": message})), text);
    }
    let mut digits = itoa::Buffer::new();
    text.extend(SEPARATOR);
    for piece in [
        r#"{"key":"#,
        digits.format(id),
        r#","value":""#,
        message,
        r#""}"#,
    ] {
        text.extend(piece.as_bytes());
    }
    Ok(())
}
