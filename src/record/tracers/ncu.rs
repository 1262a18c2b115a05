//! NVIDIA's `ncu`: where it is, which counters it knows, and how it is run.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::{collectives, find};
use crate::formats::ncu::{DURATION, FLAGS, Report};
use crate::protocol::settings::SELECTED_RANGE;
use crate::support::terminal::count;

pub const MISSING: &str = "ncu is not on PATH, under CUDA_HOME or in /usr/local/cuda/bin. Cure: install NVIDIA's Nsight Compute, or put its folder on PATH";
/// The driver's device. WSL has `/dev/dxg` instead.
pub const DEVICE: &str = "/dev/nvidiactl";
/// ncu sets this for the programs that it runs.
pub const RUNNING_VARIABLE: &str = "NV_COMPUTE_PROFILER_PERFWORKS_DIR";
pub(super) const LISTING: &str = "ncu --query-metrics";
pub(super) const LOG: &str = "ncu.csv";
const FORWARD: &str = "--forward-signals";

pub struct Ncu {
    pub path: PathBuf,
    /// The last line of `--version`.
    pub version: String,
}

impl Ncu {
    pub fn find() -> Option<Self> {
        let path = find::tool("ncu", "CUDA_HOME", "/usr/local/cuda")?;
        let (_, text) = super::ask(&path, "--version").unwrap_or_default();
        let version = text.lines().last().unwrap_or_default().to_owned();
        Some(Self { path, version })
    }

    /// Refuses what is sure to fail, before the job has run. It takes about two seconds.
    pub fn check(&self, counters: &[String]) -> Result<()> {
        let (succeeded, listing) = super::ask(&self.path, "--query-metrics")?;
        let errors = listing
            .lines()
            .filter_map(|line| line.strip_prefix("==ERROR=="));
        let errors: Vec<_> = errors.map(|error| error.trim().to_owned()).collect();
        if let Some(failure) = meaning(&errors) {
            bail!(failure);
        }
        let names = listing.lines().filter_map(|line| line.split(' ').next());
        let known: BTreeSet<&str> = names.filter(|name| name.contains("__")).collect();
        ensure!(
            succeeded && !known.is_empty(),
            "ncu finds no GPU whose counters it can read: {}. Cure: see that `nvidia-smi` lists one, and that `ncu --query-metrics` works",
            listing.trim()
        );
        for counter in counters {
            // The listing has only the hardware's counters, whose names go on after a dot.
            let Some((base, _)) = counter.split_once('.') else {
                continue;
            };
            let is_listed = |name: &&str| {
                counter
                    .strip_prefix(*name)
                    .is_some_and(|rest| rest.starts_with('.'))
            };
            let is_computed = ["derived__", "profiler__"]
                .iter()
                .any(|start| base.starts_with(start));
            if !is_computed && !base.contains("__sass_") && !known.iter().any(is_listed) {
                let known: Vec<&str> = known.into_iter().collect();
                return Err(super::unknown_counter(counter, &known, LISTING));
            }
        }
        Ok(())
    }

    /// `ncu` on `PATH` is a shell script that waits for this program, and would keep signals from it.
    pub(super) fn program(&self) -> PathBuf {
        let asked = duct::cmd!(&self.path, "printenv", RUNNING_VARIABLE).stdin_null();
        let answer = asked.stderr_null().unchecked().read().unwrap_or_default();
        let mut programs = answer.lines().map(|folder| Path::new(folder).join("ncu"));
        (programs.find(|program| program.is_absolute() && program.is_file()))
            .unwrap_or_else(|| self.path.clone())
    }

    /// All before the command.
    pub(super) fn arguments(&self, folder: &Path, request: &super::Request) -> Vec<OsString> {
        let mut metrics = request.counters.clone();
        metrics.retain(|name| name != DURATION);
        metrics.push(DURATION.to_owned());
        let mut words: Vec<OsString> = FLAGS.map(Into::into).into();
        // ncu reports at its end, and without this a signal ends it with no report.
        if super::ask(&self.path, "--help").is_ok_and(|(_, help)| help.contains(FORWARD)) {
            words.push(FORWARD.into());
        }
        words.extend(["--metrics".into(), metrics.join(",").into()]);
        if !request.selection.is_empty() {
            words.extend(["--nvtx-include".into(), format!("{SELECTED_RANGE}/").into()]);
        }
        let others = format!("regex:^(?!{})", collectives::kernel_pattern());
        let collectives = format!("regex:{}/", collectives::marker_pattern());
        words.extend(["--kernel-name-base", "mangled", "--kernel-name", &others].map(Into::into));
        words.extend(["--nvtx-exclude".into(), collectives.into()]);
        // It would else put this into the shared temporary folder, and leave it there if killed.
        words.extend(["--export".into(), folder.join("report").into()]);
        words.extend(["--log-file".into(), folder.join(LOG).into()]);
        words
    }
}

/// Why the report cannot be taken for whole.
pub(super) fn failure(report: &Report) -> Option<String> {
    let unmeasured = report
        .kernels
        .iter()
        .filter(|kernel| kernel.ns.is_none())
        .count();
    meaning(&report.errors).or_else(|| {
        (unmeasured > 0).then(|| format!("ncu could not measure {}", count(unmeasured, "kernel")))
    })
}

/// What ncu's error messages come to.
fn meaning(errors: &[String]) -> Option<String> {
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
