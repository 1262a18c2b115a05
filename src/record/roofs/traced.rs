//! Stores the roofs of the devices that a run used beside its databases, once the command has ended.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IsTerminal};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OpenFlags, OptionalExtension};

use super::benchmark::{Benchmark, Cached, store};
use crate::formats::parquet;
use crate::protocol::note::Topic;
use crate::protocol::settings;
use crate::record::collector::has_spools;
use crate::record::launcher::Recorded;
use crate::record::signals::stop_signal;
use crate::support::terminal::{printable, say, warn};

/// When to measure roofs that the cache lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Measuring {
    Auto,
    Always,
    Never,
}

/// The device on which a process computed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Device {
    /// Its name; `None` for the CPU.
    gpu: Option<String>,
    torch: String,
}

/// The processes that used one kind of device.
#[derive(Default)]
struct Users {
    folders: BTreeSet<PathBuf>,
    /// Of one of their GPUs, in hexadecimal.
    uuid: Option<String>,
    have_ranks: bool,
}

/// A failure is only a warning, as the trace is whole without roofs.
pub fn provide(recorded: &Recorded, measuring: Measuring) {
    let is_wanted = match measuring {
        // A script or a batch job is never kept waiting.
        Measuring::Auto => io::stderr().is_terminal() && settings::rank().is_none(),
        Measuring::Always => true,
        Measuring::Never => false,
    };
    let measure = |device: &Device, users: &Users| {
        let is_unasked = measuring == Measuring::Auto;
        let roofs = is_wanted.then(|| measure(device, users, recorded, is_unasked))?;
        let tell = |why: &_| {
            let cure = by_hand(device, recorded);
            warn(&format!(
                "the trace has no roofs: {why:#}. Once the device is idle, run: {cure}"
            ));
        };
        roofs.inspect_err(tell).ok()
    };
    store_all(&recorded.databases, measure);
}

/// For a job that is still running, and must not be disturbed.
pub fn copy_cached(databases: &[PathBuf]) {
    store_all(databases, |_, _| None);
}

fn store_all(databases: &[PathBuf], measure: impl Fn(&Device, &Users) -> Option<String>) {
    let work = || {
        let cached = Cached::all()?;
        for (device, users) in devices(databases) {
            // A launcher gives each rank some of the CPU's threads, and the trace does not tell how many.
            if device.gpu.is_none() && users.have_ranks {
                continue;
            }
            let fits = |it: &&Cached| it.are_of(device.gpu.as_deref(), &device.torch);
            let roofs = cached.iter().find(fits).map(|it| it.text.clone());
            if let Some(roofs) = roofs.or_else(|| measure(&device, &users)) {
                (users.folders.iter()).try_for_each(|folder| store(&roofs, folder).map(drop))?;
            }
        }
        anyhow::Ok(())
    };
    if let Err(error) = work() {
        warn(&format!("cannot store the roofs: {error:#}"));
    }
}

fn measure(device: &Device, users: &Users, run: &Recorded, is_unasked: bool) -> Result<String> {
    ensure!(settings::rank().is_none(), "other ranks may still run");
    let has_ended_well = run.status == 0 && stop_signal().is_none();
    ensure!(has_ended_well, "the command failed or was stopped");
    let is_alone = !users.folders.iter().any(|folder| has_spools(folder));
    ensure!(is_alone, "some process is still being recorded");
    let python = (run.python.as_deref()).context("the command does not name its Python")?;
    let name = printable(device.gpu.as_deref().unwrap_or("the CPU"));
    say(&format!(
        "optrace: measuring the roofs of {name}, once for this host and torch. Ctrl-C skips it"
    ));
    let uuid = (users.uuid.as_deref()).and_then(|it| uuid::Uuid::try_parse(it).ok());
    let benchmark = Benchmark {
        python,
        device: device.gpu.as_ref().map_or("cpu", |_| "only-gpu"),
        visible: uuid.map(|uuid| format!("GPU-{uuid}")),
        again: false,
        is_unasked,
    };
    benchmark.run()
}

/// The command that measures them.
fn by_hand(device: &Device, run: &Recorded) -> String {
    let mut words = vec![Path::new("-o"), &run.folder];
    if device.gpu.is_none() {
        words.extend(["--device", "cpu"].map(Path::new));
    }
    words.extend(
        run.python
            .iter()
            .flat_map(|it| ["--python".as_ref(), &**it]),
    );
    let words = words.iter().map(|word| word.to_string_lossy());
    format!("optrace roofs {}", shell_words::join(words))
}

/// The CPU is among them only if no process ran a kernel. A database that cannot be read tells none.
fn devices(databases: &[PathBuf]) -> BTreeMap<Device, Users> {
    let mut all = BTreeMap::<_, Users>::new();
    for file in databases {
        if let Ok((device, uuid, has_rank)) = device(file) {
            let users = all.entry(device).or_default();
            users.folders.insert(file.with_file_name("."));
            users.uuid = users.uuid.take().or(uuid);
            users.have_ranks |= has_rank;
        }
    }
    if all.keys().any(|it| it.gpu.is_some()) {
        all.retain(|it, _| it.gpu.is_some());
    }
    all
}

/// That of its first kernel, with its UUID; and whether the process has a rank. It reads only a few rows.
fn device(file: &Path) -> Result<(Device, Option<String>, bool)> {
    if file.is_dir() {
        let (about, gpu) = (parquet::read::about(file)?, parquet::read::first_gpu(file)?);
        let (index, gpu) = gpu.map(|(index, agent)| (index, agent.product)).unzip();
        let uuid = index
            .and_then(|index| about.gpu_uuid(index))
            .map(str::to_owned);
        let torch = about
            .note(Topic::Torch)
            .context("it used no torch")?
            .to_owned();
        return Ok((Device { gpu, torch }, uuid, about.rank.is_some()));
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY;
    let database = Connection::open_with_flags(path::absolute(file)?, flags)?;
    let note = |topic: &str, start: &str| {
        let sql = "SELECT substr(value, length(?2) + 1) FROM rocpd_metadata \
            WHERE tag = 'optrace.' || ?1 AND value LIKE ?2 || '%'";
        let found = database.query_row(sql, [topic, start], |row| row.get(0));
        found.optional()
    };
    let sql = "SELECT absolute_index, product_name FROM rocpd_info_agent \
        WHERE id = (SELECT agent_id FROM rocpd_kernel_dispatch LIMIT 1)";
    let agent = database.query_row(sql, [], |row| Ok((row.get::<_, i64>(0)?, row.get(1)?)));
    let (index, gpu) = agent.optional()?.unzip();
    let uuid = index.map_or(Ok(None), |index| note("gpu", &format!("{index} ")))?;
    let torch = note("torch", "")?.context("it used no torch")?;
    Ok((Device { gpu, torch }, uuid, note("rank", "")?.is_some()))
}
