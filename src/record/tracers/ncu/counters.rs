//! Asks ncu which counters the GPU has, and refuses the others before the job has run.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::record::tracers::ask;
use crate::record::tracers::sets::{Listed, is_set};

pub const LISTING: &str = "ncu --query-metrics";
/// Each plain counter has these endings.
const ROLLUPS: [&str; 4] = ["sum", "avg", "min", "max"];
/// What ncu lists apart from the hardware's counters, by a part of its names.
const COLLECTIONS: [(&str, &str); 6] = [
    ("launch__", "launch"),
    ("device__", "device"),
    ("numa__", "numa"),
    ("nvlink__", "nvlink"),
    ("profiler__", "stats"),
    ("", "source"),
];
/// ncu has more of these than it lists.
const UNLISTED: [&str; 4] = ["derived__", "__pcsamp_", "__maximum_warps_", "c2clink__"];

/// Gives `groups` with their sets spelled out. It takes about two seconds.
pub fn resolve(ncu: &Path, groups: &[Vec<String>]) -> Result<Vec<Vec<String>>> {
    let (succeeded, listing) = ask(ncu, &["--query-metrics"])?;
    let errors = (listing.lines()).filter_map(|line| line.strip_prefix("==ERROR=="));
    let errors: Vec<_> = errors.map(|error| error.trim().to_owned()).collect();
    if let Some(failure) = meaning(&errors) {
        bail!(failure);
    }
    let hardware = listed(&listing);
    ensure!(
        succeeded && !hardware.names.is_empty(),
        "ncu finds no GPU whose counters it can read: {}. Cure: see that `nvidia-smi` lists one, and that `ncu --query-metrics` works",
        listing.trim()
    );
    let mut doubtful = Vec::new();
    for name in groups.iter().flatten().filter(|name| !is_set(name)) {
        let mut ends = name.match_indices('.').map(|it| it.0).chain([name.len()]);
        let Some(end) = ends.find(|&end| hardware.names.contains(&name[..end])) else {
            check_apart(ncu, name, &listing)?;
            continue;
        };
        let (base, ending) = (&name[..end], name.get(end + 1..));
        let is_plain = |line: &str| line.split_whitespace().take(2).eq([base, "Counter"]);
        if ending.is_some_and(|it| !(ROLLUPS.contains(&it) && listing.lines().any(is_plain))) {
            doubtful.push((base, &**name));
        }
    }
    check_endings(ncu, &doubtful)?;
    hardware.expand(groups)
}

/// An ncu that is too old to list the others is left to find out during the run.
fn check_apart(ncu: &Path, name: &str, hardware: &str) -> Result<()> {
    if UNLISTED.iter().any(|part| name.contains(part)) {
        return Ok(());
    }
    let collection = COLLECTIONS.iter().find(|it| name.starts_with(it.0));
    let collection = collection.map_or("", |it| it.1);
    let (succeeded, apart) = ask(ncu, &["--query-metrics-collection", collection])?;
    let both = format!("{hardware}\n{apart}");
    let all = listed(&both);
    let is_known = match succeeded {
        true => (all.names.iter()).any(|it| it.split('.').next() == name.split('.').next()),
        false => name.contains("__sass_") || name.contains('_') && !name.contains('.'),
    };
    ensure!(is_known, all.unknown(name));
    Ok(())
}

/// Takes each name with its start, which is listed.
fn check_endings(ncu: &Path, names: &[(&str, &str)]) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let bases = BTreeSet::from_iter(names.iter().map(|it| it.0));
    let bases = Vec::from_iter(bases).join(",");
    let (succeeded, listing) = ask(
        ncu,
        &["--query-metrics-mode", "suffix", "--metrics", &bases],
    )?;
    let whole = Listed {
        command: "ncu --query-metrics-mode suffix --metrics NAME",
        ..listed(&listing)
    };
    match names.iter().find(|it| !whole.names.contains(it.1)) {
        Some((_, name)) if succeeded && !whole.names.is_empty() => Err(whole.unknown(name)),
        _ => Ok(()),
    }
}

fn listed(listing: &str) -> Listed<'_> {
    let names = listing.lines().filter_map(|line| line.split(' ').next());
    Listed {
        names: names.filter(|name| name.contains('_')).collect(),
        command: LISTING,
    }
}

/// What ncu's error messages come to.
pub fn meaning(errors: &[String]) -> Option<String> {
    let any = |sign: &str| errors.iter().any(|error| error.contains(sign));
    let cure = if any("ERR_NVGPUCTRPERM") {
        return Some("this user has no permission to read the GPU's counters (ERR_NVGPUCTRPERM). Cure: run as root, in a container with \
            `--cap-add SYS_ADMIN`, or load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0".to_owned());
    } else if any("Failed to find metric") {
        " Cure: choose from `ncu --query-metrics`"
    } else if any("resource was unavailable") {
        " Cure: stop the other user of the GPU's counters, such as DCGM"
    } else {
        ""
    };
    let said: Vec<_> = errors
        .iter()
        .take(3)
        .map(|error| error.trim_end_matches('.'))
        .collect();
    (!said.is_empty()).then(|| format!("ncu failed: {}.{cure}", said.join(". ")))
}
