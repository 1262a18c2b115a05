//! Reads what rocprofv3 left, and says what is missing from it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Rocprofv3;
use super::join::join;
use crate::formats::load;
use crate::record::processes;
use crate::record::tracers::appender::Appender;
use crate::support::files::files_under;
use crate::support::terminal::warn;
use crate::trace::{Agent, Process, Tables};

/// CAP_PERFMON and CAP_SYS_ADMIN. With either, rocprofv3 can lock a GPU for counting.
const CAPABILITIES: u64 = 1 << 38 | 1 << 21;

pub fn add(
    tool: &Rocprofv3,
    folder: &Path,
    status: u8,
    to: &mut Appender,
) -> Result<Option<String>> {
    let (files, request) = (files(folder)?, to.request);
    let targets = to.targets(files.keys().copied())?;
    let clash = match tool.clash {
        Some(_) => "; the clash of two ROCms, named above, can cause that",
        None => "",
    };
    if status != 0 && targets.is_empty() {
        warn(&format!(
            "rocprofv3 or the command ended with status {status} before anything was recorded{clash}"
        ));
    }
    let mut has_files = false;
    for target in targets {
        let files = files.get(&target.pid).filter(|_| !target.is_superseded);
        has_files |= files.is_some();
        let has_ended = !processes::is_running(target.pid);
        let theirs = files.map(|files| read(files));
        let is_read = matches!(theirs, Some(Ok(_)));
        let is_stored = to.add(target, |ours| {
            let mut added = Process::default();
            match theirs {
                Some(Ok((theirs, tables))) => {
                    added = join(ours, &theirs, &tables, request, tool.is_before_7);
                    if !added.agents.is_empty() && !added.agents.values().any(|agent| agent.is_gpu) {
                        added.about.problems.push(format!("rocprofv3 saw no GPU{clash}"));
                    }
                    return (added, tables);
                }
                Some(Err(error)) => added.about.problems.push(format!(
                    "GPU kernels are missing: rocprofv3's output is cut short or damaged: {}",
                    format!("{error:#}").replace(&format!("{}/", folder.display()), "")
                )),
                None if ours.is_deselected() => {}
                // Such a worker ends with `_exit` if it was forked, and hardly ever uses the GPU.
                None if ours.is_dataloader_worker() => added.about.warnings.push(
                    "rocprofv3 wrote nothing for this DataLoader worker, so any kernels of its own are missing".to_owned(),
                ),
                None => added.about.problems.push(format!(
                    "GPU kernels are missing: rocprofv3 wrote nothing for this process, as after SIGKILL, a crash or os._exit{clash}"
                )),
            }
            (added, Tables::default())
        });
        // They hold the environment, and the folder may have to stay for another process.
        if let Some(files) = files.filter(|_| is_read && is_stored && has_ended) {
            files.iter().for_each(|file| drop(fs::remove_file(file)));
        }
    }
    if has_files && to.stored.kernels == 0 && !request.counts() {
        to.warn(format!("rocprofv3 recorded no kernel{clash}"))?;
    }
    if !to.stored.counters.is_empty() && !to.stored.has_a_value_but_0 {
        let doubt = "every value of every counter is 0, as happens without the permission to read them. \
            Cure: run with CAP_PERFMON (in a container, `--cap-add PERFMON`); on a Radeon, also set the performance level to `stable_std`";
        let ours = procfs::process::Process::myself().and_then(|ours| ours.status());
        if !ours.is_ok_and(|ours| ours.capeff & CAPABILITIES != 0) {
            return Ok(Some(doubt.to_owned()));
        }
        to.warn(doubt.to_owned())?;
    }
    Ok(None)
}

/// The files that rocprofv3 left in `folder`, by process id.
fn files(folder: &Path) -> Result<BTreeMap<u64, Vec<PathBuf>>> {
    let mut files: BTreeMap<u64, Vec<PathBuf>> = BTreeMap::new();
    for file in files_under(folder)? {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let is_output = name.ends_with(".db") || name.ends_with(".csv");
        if let Some(Ok(pid)) = name.split('_').next().map(str::parse).filter(|_| is_output) {
            files.entry(pid).or_default().push(file);
        }
    }
    files.retain(|_, files| !files.iter().all(|file| lists_agents(file)));
    Ok(files)
}

fn lists_agents(file: &Path) -> bool {
    file.to_string_lossy().ends_with("_agent_info.csv")
}

/// One process's files.
fn read(files: &[PathBuf]) -> Result<(Process, Tables)> {
    let (agents, records): (Vec<_>, Vec<_>) =
        files.iter().cloned().partition(|file| lists_agents(file));
    let mut trace = load::read(&records, &[])?;
    ensure!(trace.processes.len() == 1, "it holds several processes");
    let mut process = trace.processes.remove(0);
    for file in agents {
        let listed =
            listed_agents(&file).with_context(|| format!("cannot read {}", file.display()))?;
        process.agents.extend(listed);
    }
    Ok((process, trace.tables))
}

fn listed_agents(file: &Path) -> Result<BTreeMap<u32, Agent>> {
    let mut agents = BTreeMap::new();
    for row in csv::Reader::from_path(file)?.deserialize() {
        let row: BTreeMap<String, String> = row?;
        let cell = |name: &str| row.get(name).cloned().unwrap_or_default();
        let agent = Agent {
            is_gpu: cell("Agent_Type") == "GPU",
            name: cell("Name"),
            product: cell("Product_Name"),
        };
        agents.insert(
            cell("Node_Id").parse().context("a Node_Id is no number")?,
            agent,
        );
    }
    Ok(agents)
}
