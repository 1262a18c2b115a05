//! Reads what the tool left, and says what is missing from it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;

use super::{Ending, Session};
use crate::record::tracers::rocprofv3::{self, Rocprofv3};
use crate::record::tracers::store::{Store, Stored};
use crate::record::tracers::{Tool, join, ncu};
use crate::support::terminal::warn;
use crate::trace::counter::without_instance;
use crate::trace::{Process, Tables};

/// Each `add_` gives the reason, if there is one, why the counters cannot be used.
impl Session<'_> {
    pub(super) fn add_rocprofv3(
        &self,
        program: &Rocprofv3,
        may_clash: bool,
        Ending { status, .. }: Ending,
        store: &mut Store,
    ) -> Result<Option<String>> {
        let files = rocprofv3::files(self.folder.path())?;
        let targets = store.targets(files.keys().copied())?;
        let clash = if may_clash {
            "; the clash of two ROCms, named above, can cause that"
        } else {
            ""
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
            let (mut is_read, has_ended) =
                (false, !Path::new(&format!("/proc/{}", target.pid)).exists());
            let is_stored = store.add(target, |ours| match files.map(|files| rocprofv3::read(files)) {
                Some(Ok((theirs, tables))) => {
                    is_read = true;
                    let mut added = join::rocprofv3::join(ours, &theirs, &tables, &self.request, program.is_before_7);
                    if !added.agents.is_empty() && !added.agents.values().any(|agent| agent.is_gpu) {
                        added.about.problems.push(format!("rocprofv3 saw no GPU{clash}"));
                    }
                    (added, tables)
                }
                Some(Err(error)) => without_work(Some(format!(
                    "GPU kernels are missing: rocprofv3's output is cut short or damaged: {}",
                    format!("{error:#}").replace(&format!("{}/", self.folder.path().display()), "")
                ))),
                None if ours.is_deselected() => without_work(None),
                // Such a worker ends with `_exit` if it was forked, and hardly ever uses the GPU.
                None if ours.is_dataloader_worker() => {
                    let (mut added, tables) = without_work(None);
                    let warning = "rocprofv3 wrote nothing for this DataLoader worker, so any kernels of its own are missing";
                    added.about.warnings.push(warning.to_owned());
                    (added, tables)
                }
                None => without_work(Some(format!(
                    "GPU kernels are missing: rocprofv3 wrote nothing for this process, as after SIGKILL, a crash or os._exit{clash}"
                ))),
            });
            // They hold the environment, and the folder may have to stay for another process.
            if is_read && is_stored && has_ended {
                files
                    .into_iter()
                    .flatten()
                    .for_each(|file| drop(fs::remove_file(file)));
            }
        }
        let counts = !self.request.counters.is_empty();
        if has_files && store.stored.kernels == 0 && !counts {
            store.warn(format!("rocprofv3 recorded no kernel{clash}"))?;
        }
        if !store.stored.counters.is_empty() && !store.stored.has_a_value_but_0 {
            let doubt = "every value of every counter is 0, as happens without the permission to read them. \
                Cure: run with CAP_PERFMON (in a container, `--cap-add PERFMON`); on a Radeon, also set the performance level to `stable_std`";
            if !rocprofv3::has_permission() {
                return Ok(Some(doubt.to_owned()));
            }
            store.warn(doubt.to_owned())?;
        }
        Ok(None)
    }

    pub(super) fn add_ncu(&self, store: &mut Store) -> Result<Option<String>> {
        let log = self.folder.path().join(ncu::LOG);
        let (report, failure) = match crate::formats::ncu::read(&log, &self.request.counters) {
            Ok(report) => {
                let failure = ncu::failure(&report);
                (report, failure)
            }
            Err(error) => (
                Default::default(),
                Some(format!("ncu left no sound report: {error:#}")),
            ),
        };
        // A killed ncu leaves a log without a word of its failure.
        if failure.is_some() || report.kernels.is_empty() {
            let problem = "ncu failed or reported no kernel, so kernels may be missing";
            store.common.problems.push(problem.to_owned());
        }
        let mut by_pid: BTreeMap<u64, Vec<_>> = BTreeMap::new();
        for kernel in &report.kernels {
            by_pid.entry(kernel.pid).or_default().push(kernel);
        }
        for target in store.targets(by_pid.keys().copied())? {
            let kernels = by_pid.get(&target.pid).filter(|_| !target.is_superseded);
            store.add(target, |ours| {
                let mut tables = Tables::default();
                for (name, unit) in report.units.iter().filter(|(_, unit)| !unit.is_empty()) {
                    let [name, unit] = [name, unit].map(|text| tables.texts.text(text));
                    tables.units.insert(name, unit);
                }
                let kernels = kernels.map_or(&[][..], Vec::as_slice);
                (join::ncu::join(ours, kernels, &mut tables), tables)
            });
        }
        Ok(failure)
    }

    /// Where no glob matches, [`Self::missing_counters`] says so.
    pub(super) fn note_idle_globs(&self, store: &Store) -> Result<()> {
        let (globs, matched) = (self.request.selection.iter(), &store.stored.matched_globs);
        let mut idle = globs.filter(|glob| !matched.is_empty() && !matched.contains(*glob));
        idle.try_for_each(|glob| store.warn(format!("no range matches {glob} of --counters-in")))
    }

    /// Neither tool fails for a counter that it cannot collect.
    pub(super) fn missing_counters(&self, stored: &Stored) -> Option<String> {
        let is_missing = |wanted: &&str| {
            let mut names = stored.counters.iter().map(|name| without_instance(name));
            !names.any(|name| crate::formats::ncu::brings(wanted, name))
        };
        let wanted = self.request.counters.iter().map(String::as_str);
        let missing: Vec<_> = wanted.filter(is_missing).collect();
        let (listing, too_many) = match self.tool {
            Tool::Ncu(_) => (ncu::LISTING, ""),
            _ => (
                rocprofv3::LISTING,
                " If rocprofv3 says that the request exceeds the hardware's capabilities, split the counters over several --counters.",
            ),
        };
        (!missing.is_empty()).then(|| match (stored.kernels, &*self.request.selection.join(",")) {
            (0, "") => format!("no counters were collected, as no kernel was recorded.{too_many}"),
            (0, globs) => format!("no counters were collected, as no kernel was recorded inside a range that matches {globs}.{too_many}"),
            _ => format!("no kernel has a value of {}. Cure: choose from `{listing}`", missing.join(", ")),
        })
    }
}

pub(super) fn add_notes(store: &mut Store) -> Result<()> {
    for target in store.targets([])? {
        store.add(target, |_| without_work(None));
    }
    Ok(())
}

fn without_work(problem: Option<String>) -> (Process, Tables) {
    let mut process = Process::default();
    process.about.problems.extend(problem);
    (process, Tables::default())
}
