//! The ids and names that the writers give to processes, kernels and their counters.

use anyhow::Result;
use foldhash::HashSet;
use sha2::{Digest, Sha256};

use crate::protocol::note::Topic;
use crate::trace::{Activity, Interner, Process, Registers, Roofs, Tables, Text, Time, Trace};

/// AMD's formats key a process by its GUID and a kernel by its dispatch id, which some inputs lack or
/// repeat. Each process also gets the notes that an export carries.
///
/// A GUID may follow from the process's times, so it is given before `cut` takes any records out.
pub fn identify(trace: &mut Trace, cut: impl FnOnce(&mut Trace) -> Result<()>) -> Result<()> {
    give_guids(trace);
    cut(trace)?;
    for process in &mut trace.processes {
        process.make_ids_unique();
        let roofs = Roofs::of(&trace.roofs, process).and_then(|it| serde_json::to_string(it).ok());
        let about = &mut process.about;
        about.notes.retain(|note| note.0 != Topic::Roofs);
        about.notes.extend(roofs.map(|it| (Topic::Roofs, it)));
        if about.note(Topic::Version).is_none() {
            about
                .notes
                .push((Topic::Version, env!("CARGO_PKG_VERSION").to_owned()));
        }
        let (tables, mut numbers) = (&trace.tables, HashSet::default());
        if !(process.kernels(tables)).all(|(_, work)| numbers.insert(work.number)) {
            let kernels = process.work.iter_mut().filter(|it| tables.is_kernel(it));
            (kernels.zip(1..)).for_each(|(work, number)| work.number = number);
        }
    }
    Ok(())
}

fn give_guids(trace: &mut Trace) {
    let mut guids = HashSet::default();
    for process in &mut trace.processes {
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
    }
}

/// Not random, so that two exports of one process are known to be one.
fn derived_guid(process: &Process, attempt: u32) -> String {
    let (about, Time { start, end }) = (&process.about, process.span().unwrap_or_default());
    let facts = format!(
        "{:?}",
        (about.pid, about.rank, &about.host, start, end, attempt)
    );
    let random = Sha256::digest(facts)[..10]
        .try_into()
        .expect("it has 32 bytes");
    uuid::Builder::from_unix_timestamp_millis(start / 1_000_000, &random)
        .into_uuid()
        .to_string()
}

pub fn guid(process: &Process) -> &str {
    process
        .about
        .guid
        .as_deref()
        .expect("`identify` has given each process one")
}

/// A number for each process: its pid, unless it has none or an earlier one has the same.
pub fn process_numbers(trace: &Trace) -> Vec<u32> {
    let pid = |it: &Process| it.about.pid.filter(|&pid| (1..1 << 31).contains(&pid));
    let pids: HashSet<_> = trace.processes.iter().filter_map(pid).collect();
    let mut spare = (1..).filter(|number| !pids.contains(number));
    let mut taken = HashSet::default();
    let number = |process| {
        let own = pid(process).filter(|&pid| taken.insert(pid));
        own.or_else(|| spare.next()).map(|number| number as u32)
    };
    trace.processes.iter().filter_map(number).collect()
}

/// How timelines name a process.
pub fn process_title(process: &Process) -> String {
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
pub struct Symbols(pub Interner<(Text, Text, Registers)>);

impl Symbols {
    pub fn of(process: &Process, tables: &Tables) -> Self {
        let mut symbols = Interner::default();
        for (_, kernel) in process.kernels(tables) {
            symbols.add(Self::key(tables.activity(kernel)));
        }
        Self(symbols)
    }

    fn key(kernel: &Activity) -> (Text, Text, Registers) {
        (kernel.name, kernel.symbol, kernel.shape.registers)
    }

    /// Its `kernel_id`, from 1.
    pub fn id(&self, kernel: &Activity) -> u64 {
        let found = self.0.find(&Self::key(kernel));
        found.map_or(0, |id| id.index() as u64 + 1)
    }
}

/// The counters of each piece of work.
pub fn counters_by_work<'a>(
    process: &Process,
    tables: &'a Tables,
) -> impl Fn(usize) -> Vec<(&'a str, f64)> + use<'a> {
    let mut sorted = process.counters.clone();
    sorted.sort_by_key(|counter| counter.work.index());
    move |work| {
        let from = &sorted[sorted.partition_point(|counter| counter.work.index() < work)..];
        let own = from.iter().take_while(|it| it.work.index() == work);
        own.map(|it| (&*tables.texts[it.name], it.value)).collect()
    }
}
