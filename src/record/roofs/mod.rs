//! Has torch measure a device's roofs.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::tracers::find;
use crate::support::{cache, text};

/// Returns them as JSON. Unless `again`, they may come from the cache.
pub fn measure(python: Option<&Path>, device: &str, again: bool) -> Result<String> {
    let python = python
        .map(Path::to_owned)
        .or_else(|| find::pythons().next());
    let python = python.context("there is no python3 on PATH; name one with --python")?;
    let (cache, answer) = (
        cache::folder()?.join("roofs"),
        tempfile::NamedTempFile::new()?,
    );
    let script = include_str!("measure.py");
    let ran = duct::cmd!(
        &python,
        "-c",
        script,
        device,
        again.to_string(),
        cache,
        answer.path()
    )
    .stdout_to_stderr()
    .unchecked()
    .run()
    .with_context(|| format!("cannot run {}", python.display()))?;
    ensure!(
        ran.status.success(),
        "the benchmark under {} ended with {}",
        python.display(),
        ran.status
    );
    Ok(text::decode(&fs::read(answer.path())?).into_owned())
}
