//! Has optrace make a database of each process in its Parquet store, for the harness's own readers.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use optrace::support::files::listing;
use optrace::support::programs;

use super::folder::EXPORTED;

/// Every process's folder has it.
pub const PROCESS_FILE: &str = "process.parquet";

/// The `optrace` that belongs to this harness.
pub fn optrace() -> Result<PathBuf> {
    let own = std::env::current_exe().ok();
    let beside = own.and_then(|own| programs::find(own.with_file_name("optrace")));
    (beside.or_else(|| programs::find("optrace")))
        .context("`optrace` is neither beside this program nor on PATH")
}

/// Exports each process of the run in `out` into [`EXPORTED`] there.
pub fn export_all(out: &Path) -> Result<()> {
    fs::create_dir(out.join(EXPORTED))?;
    for process in listing(out).filter(|it| it.path().join(PROCESS_FILE).exists()) {
        let mut name = process.file_name();
        name.push(".db");
        export(&process.path(), &out.join(EXPORTED).join(name))?;
    }
    Ok(())
}

pub fn export(process: &Path, database: &Path) -> Result<()> {
    let command = duct::cmd!(
        optrace()?,
        "export",
        "--format=rocpd",
        "-o",
        database,
        "--",
        process
    );
    let output = command.stderr_capture().unchecked().run()?;
    let told = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}", told.trim_end());
    Ok(())
}
