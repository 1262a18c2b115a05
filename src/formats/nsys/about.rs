//! What an export says of its processes besides their records: host, ranks, GPUs and losses.

use anyhow::Result;
use foldhash::HashMap;

use super::Processes;
use super::query::{Export, Global};
use crate::protocol::settings::RANK_VARIABLES;
use crate::trace::Agent;

pub fn read(export: &Export, processes: &mut Processes) -> Result<()> {
    export.each("TARGET_INFO_SYSTEM_ENV", "name? value?", |row| {
        if row.text(0)? == "Hostname" {
            for traced in processes.0.values_mut() {
                traced.process.about.host = Some(row.text(1)?.into_owned());
            }
        }
        Ok(())
    })?;
    read_ranks(export, processes)?;
    read_gpus(export, processes)?;
    read_losses(export, processes)
}

/// The environment is that of the command, so it tells nothing of the ranks that the command starts.
fn read_ranks(export: &Export, processes: &mut Processes) -> Result<()> {
    let mut ranks = [None; RANK_VARIABLES.len()];
    export.each("META_DATA_CAPTURE", "name? value?", |row| {
        if row.text(0)? == "PROCESS_0:ENVIRONMENT_VARIABLE"
            && let Some((name, value)) = row.text(1)?.split_once('=')
            && let Some(index) = RANK_VARIABLES.iter().position(|known| *known == name)
        {
            ranks[index] = value.trim_matches('"').parse().ok();
        }
        Ok(())
    })?;
    let with_work = processes
        .0
        .values()
        .filter(|traced| !traced.work.is_empty());
    let is_alone = with_work.count() == 1;
    for traced in processes.0.values_mut() {
        let commands = ranks.into_iter().flatten().next();
        let commands = commands.filter(|_| is_alone && !traced.work.is_empty());
        traced.process.about.rank = commands.or(traced.communicators.rank());
    }
    export.each("MPI_RANKS", "globalTid? rank?", |row| {
        if let Some(traced) = processes.known(Global::at(row, 0)?) {
            traced.process.about.rank = row.id(1)?.and_then(|rank| rank.try_into().ok());
        }
        Ok(())
    })
}

/// Each process numbers the GPUs that it can see.
fn read_gpus(export: &Export, processes: &mut Processes) -> Result<()> {
    let mut names = HashMap::default();
    export.each("TARGET_INFO_GPU", "id? name?", |row| {
        names.insert(row.id(0)?, row.text(1)?.into_owned());
        Ok(())
    })?;
    export.each("TARGET_INFO_CUDA_DEVICE", "gpuId? cudaId? pid?", |row| {
        let pid = Some(row.bits(2)?);
        let mut all = processes.0.values_mut().map(|traced| &mut traced.process);
        if let Some(process) = all.find(|process| process.about.pid == pid)
            && let Some(name) = names.get(&row.id(0)?)
        {
            let gpu = Agent {
                is_gpu: true,
                name: name.clone(),
                product: String::new(),
            };
            process.agents.insert(row.small(1)?.saturating_add(1), gpu);
        }
        Ok(())
    })
}

/// Nsight Systems tells in words that records are missing.
fn read_losses(export: &Export, processes: &mut Processes) -> Result<()> {
    const WARNING_OR_ERROR: [Option<i64>; 2] = [Some(2), Some(3)];
    export.each("DIAGNOSTIC_EVENT", "globalPid? severity? text?", |row| {
        let text = row.text(2)?;
        let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
        if WARNING_OR_ERROR.contains(&row.id(1)?)
            && has(&["CUDA", "CUPTI", "NVTX"])
            && has(&["Not all", "dropped", "lost", "incomplete"])
            && let Some(traced) = processes.known(Global::at(row, 0)?)
        {
            let (about, said) = (
                &mut traced.process.about,
                format!("Nsight Systems says: {}", text.trim()),
            );
            // It says "might" of every recording that was stopped before the program ended.
            let notes = if has(&["might"]) {
                &mut about.warnings
            } else {
                &mut about.problems
            };
            if !notes.contains(&said) {
                notes.push(said);
            }
        }
        Ok(())
    })
}
