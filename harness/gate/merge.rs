//! Joins the reports of shards into the outcome of one run. It does no I/O.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use crate::model::{Outcome, Period, Selection, Shard};

const NAMED_SHARDS: usize = 20;

/// There must be at least one part. A report that is no shard counts as 1/1.
pub fn merge(parts: Vec<(PathBuf, Outcome)>) -> Result<Outcome> {
    check_shards(&parts)?;
    check_environments(&parts)?;
    for (file, part) in &parts {
        let shard = shard_of(part);
        if let Some(stray) = part.cases.iter().find(|case| !shard.holds(&case.name)) {
            bail!(
                "{} is damaged: {} is not of shard {shard}",
                file.display(),
                stray.name
            );
        }
    }
    let sizes: Vec<_> = parts
        .iter()
        .map(|(file, part)| format!("{} in {}", part.cases.len(), file.display()))
        .collect();

    let mut parts: Vec<_> = parts.into_iter().map(|(_, part)| part).collect();
    parts.sort_by_key(|part| shard_of(part).index);
    let mut whole = parts.remove(0);
    for part in parts {
        whole.cases.extend(part.cases);
        whole.faults.extend(part.faults);
        whole.checks.add(&part.checks);
        whole.self_test.extend(part.self_test);
        whole.signature = whole.signature.into_iter().chain(part.signature).min();
        whole.probe = whole.probe.into_iter().chain(part.probe).min();
        whole.period = whole
            .period
            .into_iter()
            .chain(part.period)
            .reduce(Period::join);
        whole.stand_in |= part.stand_in;
        whole.tracer = whole.tracer.or(part.tracer);
    }
    whole.setup.shard = None;
    whole
        .cases
        .sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));

    let planned = &whole.setup.selection;
    ensure!(
        Selection::of(whole.cases.iter().map(|case| &*case.name), planned.filtered) == *planned,
        "a report is damaged: its cases ({}) are not the {} that were planned",
        sizes.join(", "),
        planned.cases
    );
    Ok(whole)
}

fn shard_of(part: &Outcome) -> Shard {
    part.setup.shard.unwrap_or(Shard::WHOLE)
}

fn check_shards(parts: &[(PathBuf, Outcome)]) -> Result<()> {
    let (first_file, first) = (parts[0].0.display(), shard_of(&parts[0].1));
    let mut files = BTreeMap::new();
    for (file, part) in parts {
        let (file, shard) = (file.display(), shard_of(part));
        ensure!(
            shard.count == first.count,
            "{first_file} is shard {first} and {file} is shard {shard}: they are of different runs"
        );
        if let Some(other) = files.insert(shard.index, file.to_string()) {
            bail!("shard {shard} is given twice: {other} and {file}");
        }
    }
    let missing: Vec<_> = (1..=first.count)
        .filter(|index| !files.contains_key(index))
        .map(|index| Shard { index, ..first }.to_string())
        .collect();
    let named = missing[..missing.len().min(NAMED_SHARDS)].join(", ");
    match missing.len() {
        0 => Ok(()),
        1 => bail!("shard {named} is missing"),
        count => bail!("{count} shards are missing: {named}"),
    }
}

fn check_environments(parts: &[(PathBuf, Outcome)]) -> Result<()> {
    // A shard that never reached its probe knows no tracer, and fails a gate for that.
    let (first_file, first) = parts
        .iter()
        .find(|(_, part)| part.tracer.is_some())
        .unwrap_or(&parts[0]);
    for (file, part) in parts {
        let mut differences = first.setup.differences(&part.setup);
        if let Some((a, b)) = first
            .tracer
            .as_ref()
            .zip(part.tracer.as_ref())
            .filter(|(a, b)| a != b)
        {
            differences.push(format!("tracer: {a} and {b}"));
        }
        ensure!(
            differences.is_empty(),
            "{} and {} are of different environments:\n    {}",
            first_file.display(),
            file.display(),
            differences.join("\n    ")
        );
    }
    Ok(())
}
