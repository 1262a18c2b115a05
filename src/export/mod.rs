//! `optrace export`: writes a trace in another format.

mod csv;
mod destination;
mod folded;
mod json;
mod otf2;
mod perfetto;
pub mod rocpd;
mod timeline;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use foldhash::HashSet;
use sha2::{Digest, Sha256};

use crate::rocpd::agent::AgentRecord;
use crate::summary::{Settings, Summary};
use crate::trace::{Activity, Interner, Process, Registers, Tables, Text, Trace, Work, WorkKind};
use destination::Destination;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A folder: rocprofv3's files, and rocprof-compute's pair and consolidated.csv
    Csv,
    /// rocprofv3's JSON
    Json,
    /// One database
    Rocpd,
    /// For ui.perfetto.dev
    Perfetto,
    /// NAME.otf2, with NAME.def and NAME/ beside it
    Otf2,
    /// Stacks for flame graph tools
    Folded,
    /// A copy of one marker CSV, with each marker's backend moved to a column
    MarkerCsv,
}

/// Where an export will go. That is settled before the input is read, which takes long.
pub struct Export {
    format: Format,
    destination: Destination,
}

impl Export {
    pub fn new(format: Format, out: &Path, inputs: &[PathBuf]) -> Result<Self> {
        let file = |usual_name| Destination::file(out, usual_name, inputs);
        let destination = match format {
            Format::Csv => Destination::folder(out),
            Format::Json => file("trace_results.json"),
            Format::Rocpd => file("trace_results.db"),
            Format::Perfetto => file("trace_results.pftrace"),
            Format::Otf2 if out.extension().is_some_and(|ending| ending == "otf2") => {
                file("trace_results.otf2")
            }
            Format::Otf2 => Destination::file(
                &out.join("trace_results.otf2"),
                "trace_results.otf2",
                inputs,
            ),
            Format::Folded => file("trace.folded"),
            Format::MarkerCsv => file("marker_api_trace.csv"),
        };
        Ok(Self {
            format,
            destination: destination.with_context(|| cannot_write(out))?,
        })
    }

    /// For [`Format::MarkerCsv`], which needs no trace. Gives the path that was written.
    pub fn copy_markers(self, input: &Path) -> Result<PathBuf> {
        csv::backend::copy(input, &self.destination.draft())?;
        self.destination.commit()
    }

    /// Gives the path that was written. Summary tables go beside it, if `settings` names a file.
    pub fn write(self, mut trace: Trace, settings: &Settings) -> Result<PathBuf> {
        let (path, rename) = (&self.destination.draft(), settings.kernel_rename);
        self.destination.spare(&trace.files)?;
        identify(&mut trace);
        let trace = &trace;
        let written = match self.format {
            Format::Csv => csv::write(trace, rename, path),
            Format::Json => create(path, |out| json::write(trace, settings, out)),
            Format::Rocpd => rocpd::write(trace, rename, path),
            Format::Perfetto => create(path, |out| perfetto::write(trace, out)),
            Format::Otf2 => otf2::write(trace, rename, path),
            Format::Folded => create(path, |out| folded::write(trace, out)),
            Format::MarkerCsv => unreachable!("it goes through `copy_markers`"),
        };
        let tables = || {
            if !settings.asks_for_tables() {
                return Ok(());
            }
            let text = Summary::of(&trace.processes, &trace.tables, rename).render(settings)?;
            match settings.file.as_deref() {
                None | Some("stderr") => crate::output::say(&text),
                Some("stdout") => crate::output::print(&text)?,
                Some(name) => std::fs::write(summary_file(path, name), text)?,
            }
            Ok(())
        };
        written
            .and_then(|()| tables())
            .with_context(|| cannot_write(self.destination.target()))?;
        self.destination.commit()
    }
}

/// Writes a file as safely as an export of `trace`.
pub fn write_text(out: &Path, usual_name: &str, text: &str, trace: &Trace) -> Result<()> {
    let destination =
        Destination::file(out, usual_name, &trace.files).with_context(|| cannot_write(out))?;
    std::fs::write(destination.draft(), text).with_context(|| cannot_write(out))?;
    destination.commit().map(drop)
}

/// rocprofv3 puts `PREFIX_NAME.txt` beside `PREFIX_results.json`.
fn summary_file(export: &Path, name: &str) -> PathBuf {
    if export.is_dir() {
        return export.join(format!("trace_{name}.txt"));
    }
    let stem = export.file_stem().unwrap_or_default().to_string_lossy();
    export.with_file_name(format!(
        "{}_{name}.txt",
        stem.strip_suffix("_results").unwrap_or(&stem)
    ))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn create(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, File::create(path)?);
    write(&mut out)?;
    Ok(out.flush()?)
}

/// AMD's formats key a process by its GUID and a kernel by its dispatch id, which some inputs lack or
/// repeat.
fn identify(trace: &mut Trace) {
    let mut guids = HashSet::default();
    for process in &mut trace.processes {
        process.make_ids_unique();
        let is_fit = |guid: &String| {
            !guid.is_empty()
                && guid
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        let given = process.about.guid.clone().filter(is_fit);
        let mut candidates = given
            .into_iter()
            .chain((0..).map(|attempt| derived_guid(process, attempt)));
        process.about.guid = candidates.find(|guid| guids.insert(guid.to_ascii_lowercase()));
        let about = &mut process.about;
        if about.notes.iter().all(|(key, _)| key != "version") {
            about
                .notes
                .push(("version".to_owned(), env!("CARGO_PKG_VERSION").to_owned()));
        }
        let is_kernel = |work: &Work| trace.tables.activity(work).kind == WorkKind::Kernel;
        let mut numbers = HashSet::default();
        if !process
            .work
            .iter()
            .filter(|work| is_kernel(work))
            .all(|work| numbers.insert(work.number))
        {
            for (work, number) in process
                .work
                .iter_mut()
                .filter(|work| is_kernel(work))
                .zip(1..)
            {
                work.number = number;
            }
        }
    }
}

/// Not random, so that two exports of one process are known to be one.
fn derived_guid(process: &Process, attempt: u32) -> String {
    let (about, span) = (&process.about, process.span().unwrap_or_default());
    let facts = format!(
        "{:?}",
        (
            about.pid,
            about.rank,
            &about.host,
            span.start,
            span.end,
            attempt
        )
    );
    let random = Sha256::digest(facts)[..10]
        .try_into()
        .expect("it has 32 bytes");
    uuid::Builder::from_unix_timestamp_millis(span.start / 1_000_000, &random)
        .into_uuid()
        .to_string()
}

fn guid(process: &Process) -> &str {
    process
        .about
        .guid
        .as_deref()
        .expect("`identify` has given each process one")
}

/// A number for each process: its pid, unless it has none or an earlier one has the same.
fn process_numbers(trace: &Trace) -> Vec<u32> {
    let pid = |process: &Process| {
        process
            .about
            .pid
            .and_then(|pid| i32::try_from(pid).ok())
            .filter(|&pid| pid > 0)
    };
    let pids: HashSet<_> = trace.processes.iter().filter_map(pid).collect();
    let (mut taken, mut spare) = (
        HashSet::default(),
        (1..).filter(|number| !pids.contains(number)),
    );
    let number = |process| {
        pid(process)
            .filter(|&pid| taken.insert(pid))
            .or_else(|| spare.next())
    };
    trace
        .processes
        .iter()
        .filter_map(number)
        .map(i32::cast_unsigned)
        .collect()
}

/// The process's CPUs and GPUs, as AMD's formats describe them.
fn agents(process: &Process) -> impl Iterator<Item = AgentRecord<'_>> {
    process.agents.iter().map(|(&index, agent)| AgentRecord {
        index,
        type_index: process.type_index(index) as u32,
        is_gpu: agent.is_gpu,
        name: &agent.name,
        product: if agent.product.is_empty() {
            &agent.name
        } else {
            &agent.product
        },
        vendor: match &agent.name {
            _ if !agent.is_gpu => "CPU",
            name if name.starts_with("gfx") => "AMD",
            name if name.starts_with("NVIDIA") => "NVIDIA",
            _ => "",
        },
    })
}

/// How timelines name a process.
fn process_title(process: &Process) -> String {
    let about = &process.about;
    let rank = about.rank.map(|rank| format!("rank {rank}"));
    let pid = about.pid.map(|pid| format!("pid {pid}"));
    let parts: Vec<_> = [rank, about.host.clone(), pid]
        .into_iter()
        .flatten()
        .collect();
    if parts.is_empty() {
        process.file_name().into_owned()
    } else {
        parts.join(", ")
    }
}

/// A process's kernels: each one's display name, symbol and registers.
struct Symbols(Interner<(Text, Text, Registers)>);

impl Symbols {
    fn of(process: &Process, tables: &Tables) -> Self {
        let mut symbols = Self(Interner::default());
        for activity in process.work.iter().map(|work| tables.activity(work)) {
            if activity.kind == WorkKind::Kernel {
                symbols.id(activity);
            }
        }
        symbols
    }

    /// Its `kernel_id`, from 1.
    fn id(&mut self, kernel: &Activity) -> u64 {
        self.0
            .add((kernel.name, kernel.symbol, kernel.shape.registers))
            .index() as u64
            + 1
    }
}

/// The counters of each piece of work.
fn counters_by_work(process: &Process) -> impl Fn(usize) -> Vec<(Text, f64)> + use<> {
    let mut sorted = process.counters.clone();
    sorted.sort_by_key(|counter| counter.work.index());
    move |work| {
        let from = &sorted[sorted.partition_point(|counter| counter.work.index() < work)..];
        let own = from
            .iter()
            .take_while(|counter| counter.work.index() == work);
        own.map(|counter| (counter.name, counter.value)).collect()
    }
}
