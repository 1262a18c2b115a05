//! NVIDIA's `ncu`: where it is, which counters it knows, and how it is run.

mod counters;
pub(super) mod join;
mod repeats;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::appender::Appender;
use super::{Launch, Properties, Request, Tracer, collectives, find};
use crate::formats::ncu::{self, DURATION, FLAGS, Report};
use crate::protocol::settings::{Detail, PASSED_RANGE, SELECTED_RANGE, TURNS_DOMAIN, allowance};
use crate::support::terminal::count;
use crate::trace::Tables;
use counters::{LISTING, meaning};

pub const MISSING: &str = "ncu is not on PATH, under CUDA_HOME or in /usr/local/cuda/bin. Cure: install NVIDIA's Nsight Compute, or put its folder on PATH";
/// The driver's device. WSL has `/dev/dxg` instead.
pub const DEVICE: &str = "/dev/nvidiactl";
/// ncu sets this for the programs that it runs.
pub const RUNNING_VARIABLE: &str = "NV_COMPUTE_PROFILER_PERFWORKS_DIR";
const LOG: &str = "ncu.csv";
const FORWARD: &str = "--forward-signals";

pub struct Ncu {
    pub path: PathBuf,
    /// The last line of `--version`.
    pub version: String,
}

impl Ncu {
    pub fn find() -> Option<Self> {
        let path = find::tool("ncu", "CUDA_HOME", "/usr/local/cuda")?;
        let (_, text) = super::ask(&path, &["--version"]).unwrap_or_default();
        let version = text.lines().last().unwrap_or_default().to_owned();
        Some(Self { path, version })
    }

    /// The ncu that will serve `request`, or the reason why none can.
    pub(super) fn accept(request: &mut Request) -> Result<Self> {
        for (detail, flag) in [
            (Detail::ApiCalls, "--api-calls"),
            (Detail::Allocations, "--allocations"),
        ] {
            ensure!(
                !request.wants(detail),
                "{flag} does not work with --counters on NVIDIA, as ncu records only kernels. Cure: record them in another run"
            );
        }
        // ncu would otherwise take its time over every kernel outside the window.
        if request.window.is_some() && request.selection.is_empty() {
            request.selection.push("*".to_owned());
        }
        request
            .details
            .extend(request.multiplexes.then_some(Detail::Turns));
        let ncu = Self::find().context(MISSING)?;
        request.groups = counters::resolve(&ncu.path, &request.groups)?;
        Ok(ncu)
    }

    /// Fails if it cannot read a GPU's counters.
    pub fn check(&self) -> Result<()> {
        counters::resolve(&self.path, &[]).map(drop)
    }

    /// `ncu` on `PATH` is a shell script that waits for this program, and would keep signals from it.
    fn program(&self) -> PathBuf {
        let asked = duct::cmd!(&self.path, "printenv", RUNNING_VARIABLE).stdin_null();
        let answer = asked.stderr_null().unchecked().read().unwrap_or_default();
        let mut programs = answer.lines().map(|folder| Path::new(folder).join("ncu"));
        (programs.find(|program| program.is_absolute() && program.is_file()))
            .unwrap_or_else(|| self.path.clone())
    }
}

impl Tracer for Ncu {
    fn properties(&self, _: &Request) -> Properties {
        Properties {
            details: &[Detail::OutsideTracer, Detail::Nvtx],
            way_to_stop: allowance::MARK_FOR_NCU,
            program: Some(format!("{} ({})", self.path.display(), self.version)),
            listing: LISTING,
            ..Properties::default()
        }
    }

    fn prepare(&self, launch: &mut Launch, request: &Request, folder: &Path) -> Result<()> {
        let mut metrics = request.counters();
        metrics.retain(|name| name != DURATION);
        metrics.push(DURATION.to_owned());
        let mut words: Vec<OsString> = vec![self.program().into()];
        words.extend(FLAGS.map(Into::into));
        // ncu reports at its end, and without this a signal ends it with no report.
        if super::ask(&self.path, &["--help"]).is_ok_and(|(_, help)| help.contains(FORWARD)) {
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
        if request.multiplexes {
            let passed = format!("{TURNS_DOMAIN}@{PASSED_RANGE}/");
            words.extend(["--nvtx-exclude".into(), passed.into()]);
        }
        // It would else put this into the shared temporary folder, and leave it there if killed.
        words.extend(["--export".into(), folder.join("report").into()]);
        words.extend(["--log-file".into(), folder.join(LOG).into()]);
        launch.wrap(words, request);
        Ok(())
    }

    fn add_work(&self, folder: &Path, _: u8, to: &mut Appender) -> Result<Option<String>> {
        let read = ncu::read(&folder.join(LOG), &to.request.counters());
        let failure = match &read {
            Ok(report) => failure(report),
            Err(error) => Some(format!("ncu left no sound report: {error:#}")),
        };
        let report = read.unwrap_or_default();
        // A killed ncu leaves a log without a word of its failure.
        if failure.is_some() || report.kernels.is_empty() {
            let problem = "ncu failed or reported no kernel, so kernels may be missing";
            to.common.problems.push(problem.to_owned());
        }
        let mut by_pid: BTreeMap<u64, Vec<_>> = BTreeMap::new();
        for kernel in &report.kernels {
            by_pid.entry(kernel.pid).or_default().push(kernel);
        }
        for target in to.targets(by_pid.keys().copied())? {
            let kernels = by_pid.get(&target.pid).filter(|_| !target.is_superseded);
            to.add(target, |ours| {
                let mut tables = Tables::default();
                for (name, unit) in report.units.iter().filter(|(_, unit)| !unit.is_empty()) {
                    let [name, unit] = [name, unit].map(|text| tables.texts.text(text));
                    tables.units.insert(name, unit);
                }
                let kernels = kernels.map_or(&[][..], Vec::as_slice);
                (join::join(ours, kernels, &mut tables), tables)
            });
        }
        Ok(failure)
    }
}

/// Why the report cannot be taken for whole.
fn failure(report: &Report) -> Option<String> {
    let unmeasured = report.kernels.iter().filter(|it| it.ns.is_none()).count();
    meaning(&report.errors).or_else(|| {
        (unmeasured > 0).then(|| format!("ncu could not measure {}", count(unmeasured, "kernel")))
    })
}
