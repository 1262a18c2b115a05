//! Finds the traces under a path by their content, whichever tool wrote them, for `--check`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use optrace::support::files::files_under;
use tempfile::{NamedTempFile, TempDir};

use super::tables::{self, Table};
use super::{Listing, Recording, Rules, kineto, nsys, packed, rocpd, rocprofv3};
use crate::run::parquet::{self, PROCESS_FILE};

pub const FORMATS: &str = "rocpd, optrace's Parquet, rocprofv3's CSV and JSON, Chrome JSON, and the SQLite export of Nsight Systems";
/// A file under such a name is a damaged trace if its content is none.
const ENDINGS: [&str; 3] = ["results.db", "results.json", ".trace.json"];
const START_BYTES: u64 = 4096;

/// One file, or the CSV files of one run.
pub struct Trace {
    pub name: PathBuf,
    pub format: &'static str,
    /// The error says how it is damaged.
    pub processes: Result<Vec<Listing>>,
    /// Why it is partial, by its own account.
    pub losses: Vec<String>,
}

/// Hands over one trace at a time, and returns the files that hold none.
pub fn each(path: &Path, mut take: impl FnMut(Trace)) -> Result<Vec<PathBuf>> {
    let cannot_read = |path: &Path| format!("cannot read {}", path.display());
    let kind = path.metadata().with_context(|| cannot_read(path))?;
    ensure!(
        kind.is_dir() || kind.is_file(),
        "{} is neither a file nor a folder",
        path.display()
    );
    let files = match kind.is_dir() {
        true => files_under(path).with_context(|| cannot_read(path))?,
        false => vec![path.to_owned()],
    };
    let (mut runs, mut others) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    let in_parquet: BTreeSet<_> = files.iter().filter_map(|it| process_folder(it)).collect();
    for process in &in_parquet {
        let damaged = |error| Trace::of(process, "damaged", Err(error));
        take(read_parquet(process).unwrap_or_else(damaged));
    }
    let is_a_table = |file: &Path| {
        file.extension().is_some_and(|ending| ending == "parquet")
            && file
                .parent()
                .is_some_and(|folder| in_parquet.contains(folder))
    };
    for file in files.into_iter().filter(|file| !is_a_table(file)) {
        let is_packed = packed::is_packed(&file).with_context(|| cannot_read(&file))?;
        let start = match packed::read_start(&file, START_BYTES) {
            Ok(start) => start,
            Err(error) => {
                take(Trace::of(&file, "damaged", Err(error.into())));
                continue;
            }
        };
        let text = String::from_utf8_lossy(&start);
        let header = Table::with_header(text.trim_start().lines().next().unwrap_or_default());
        let named = tables::run_of(&file);
        if let Some(table) = header.or(named.as_ref().map(|it| it.1)) {
            let run = named.map_or(file.clone(), |it| it.0);
            runs.entry(run).or_default().push((file, table));
        } else if let Some(trace) = read(&file, &text, is_packed) {
            take(trace);
        } else {
            others.push(file);
        }
    }
    for (run, tables) in runs {
        let name = if tables.len() == 1 {
            &tables[0].0
        } else {
            &run
        };
        take(Trace::of(name, "CSV", tables::listings(&tables, false)));
    }
    Ok(others)
}

impl Trace {
    fn of(file: &Path, format: &'static str, processes: Result<Vec<Listing>>) -> Self {
        Self {
            name: file.to_owned(),
            format,
            processes,
            losses: Vec::new(),
        }
    }
}

fn read(file: &Path, start: &str, is_packed: bool) -> Option<Trace> {
    let name = file.to_string_lossy();
    let has_a_traces_name = (ENDINGS.iter()).any(|it| name.trim_end_matches(".gz").ends_with(it));
    let read = if start.starts_with("SQLite format 3") {
        read_database(file, is_packed)
    } else if start.trim_start().starts_with(['{', '[']) {
        read_json(file)
    } else if has_a_traces_name {
        Err(anyhow::anyhow!("it has a trace's name, and no trace in it"))
    } else {
        Ok(None)
    };
    read.unwrap_or_else(|error| Some(Trace::of(file, "damaged", Err(error))))
}

/// Either of two files tells of a process in optrace's Parquet store, so that a lost one is noticed.
fn process_folder(file: &Path) -> Option<PathBuf> {
    let folder = file.parent()?;
    let is_named = folder
        .file_name()
        .is_some_and(|it| it.as_encoded_bytes().ends_with(b"_results"));
    let is_ours =
        file.ends_with("ranges-000001.parquet") || is_named && file.ends_with(PROCESS_FILE);
    is_ours.then(|| folder.to_owned())
}

fn read_parquet(process: &Path) -> Result<Trace> {
    let folder = TempDir::new()?;
    let database = folder.path().join("results.db");
    parquet::export(&Path::new(".").join(process), &database)?;
    let trace = read_database(&database, false)?.context("its export is no trace")?;
    Ok(Trace {
        name: process.to_owned(),
        format: "Parquet",
        ..trace
    })
}

fn read_json(file: &Path) -> Result<Option<Trace>> {
    let bytes = packed::read(file)?;
    Ok(if kineto::is_a_trace(&bytes) {
        let processes = kineto::listings(&bytes, &mut BTreeSet::new());
        Some(Trace::of(file, "Chrome JSON", processes))
    } else {
        let root = memchr::memmem::find(&bytes, rocprofv3::ROOT.as_bytes());
        root.map(|_| Trace::of(file, "rocprofv3's JSON", rocprofv3::listings(&bytes)))
    })
}

fn read_database(file: &Path, is_packed: bool) -> Result<Option<Trace>> {
    let mut unpacked = is_packed.then(NamedTempFile::new).transpose()?;
    if let Some(copy) = &mut unpacked {
        io::copy(&mut packed::open(file)?, copy)?;
    }
    let plain = unpacked.as_ref().map_or(file, NamedTempFile::path);
    let database = nsys::open(plain)?;
    let sql = "SELECT count(*) > 0 FROM sqlite_master WHERE type = 'table' AND name LIKE ?";
    let has = |table: &str| database.query_row(sql, [table], |row| row.get::<_, bool>(0));
    if has("StringIds")? {
        let processes = nsys::listings(&database);
        return Ok(Some(Trace::of(file, "Nsight Systems", processes)));
    }
    if !has("rocpd_event%")? && !has("rocpd_region%")? {
        return Ok(None);
    }
    let mut about = Recording::default();
    let processes = rocpd::listings(plain, Rules::Foreign, &mut about);
    let processes = processes.map(|all| all.into_values().collect());
    Ok(Some(Trace {
        losses: about.losses,
        ..Trace::of(file, "rocpd", processes)
    }))
}
