//! Reads what an attempt left in its folder. The verdict rests on nothing else.
//!
//! These readers share no code with the profiler's, and refuse what `optrace analyze` would forgive.

mod kineto;
mod marker;
mod nsys;
mod nvtx;
mod packed;
mod program;
mod recording;
mod rocpd;
mod rocprofv3;
mod scenario;
mod secret;
mod spelling;
pub mod survey;
mod tables;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use crate::model::{
    Case, CaseLog, Details, Device, EventKind, Format, Log, MarkerForm, Method, Promises, Setup,
    Tool, Work, files,
};
use crate::run::folder;
use crate::run::folder::ProcessFailures;
pub use marker::{Frame, Marker};
pub use program::{ProgramEvidence, Watched};
pub use recording::{Activity, Agent, Listing, Process, Range, Recording, parents_by_time};
pub use rocpd::Rules;
pub use rocpd::tally::{Group, Tally};
pub use scenario::{Ran, Scenario, Told};

/// What one attempt left.
#[derive(Clone)]
pub struct Evidence {
    pub device: Device,
    pub method: Method,
    pub details: Details,
    pub cases: Vec<Case>,
    pub failures: ProcessFailures,
    pub alone: Arc<Log>,
    pub reference: Arc<Log>,
    pub profiled: Arc<Log>,
    pub recording: Recording,
}

/// The folders of a run's finished attempts, in order, each with its number.
pub fn attempts(run: &Path) -> Result<Vec<(u32, PathBuf)>> {
    let numbers = folder::attempt_numbers(run)?.into_iter();
    let folders = numbers.map(|number| (number, folder::of_attempt(run, number)));
    Ok(folders
        .filter(|(_, attempt)| attempt.join(folder::ATTEMPT).exists())
        .collect())
}

impl Evidence {
    pub fn read(attempt: &Path, setup: &Setup) -> Result<Self> {
        let folder::Attempt {
            cases,
            details,
            failures,
        } = files::read_json(&attempt.join(folder::ATTEMPT))?;
        let observed = failures.alone.is_none();
        let log = |name, wanted| match wanted {
            true => folder::read_log(&attempt.join(name)),
            false => Ok(Log::new()),
        };
        let mut reference = log(folder::REFERENCE_LOG, observed)?;
        let mut profiled = log(folder::PROFILED_LOG, observed)?;
        if is_respelled(setup.method.tool, setup.device) {
            let logs = reference.values_mut().chain(profiled.values_mut());
            logs.for_each(respell_events);
        }
        let logs = Self {
            device: setup.device,
            method: setup.method,
            details,
            cases,
            failures,
            alone: log(folder::ALONE_LOG, true)?.into(),
            reference: reference.into(),
            profiled: profiled.into(),
            recording: Recording::default(),
        };
        Ok(logs.with_profile(&attempt.join(folder::PROFILE), Rules::Note))
    }

    /// The same attempt, had the profiler left the files in this folder.
    pub fn with_profile(&self, profile: &Path, rules: Rules) -> Self {
        let read = match self.method.tool {
            Tool::Optrace if self.device == Device::Rocm => rocpd::read(profile, Rules::Ignore),
            Tool::Optrace if !self.is_whole() => rocpd::read(profile, Rules::NoteOld),
            Tool::Optrace => rocpd::read(profile, rules),
            Tool::TorchProfiler => Ok(kineto::read_each(profile, &self.profiled)),
            tool => match tool.spec().format {
                Format::Rocpd => rocpd::read(profile, Rules::Foreign),
                Format::Rocprofv3Csv => tables::read(profile),
                Format::KinetoJson => kineto::read(profile),
                Format::Ncu => nvtx::read(profile),
            },
        };
        let mut recording = read.unwrap_or_else(|error| Recording {
            unreadable: Some(format!("{error:#}")),
            ..Recording::default()
        });
        if is_respelled(self.method.tool, self.device) {
            respell(&mut recording);
        }
        Self {
            cases: self.cases.clone(),
            failures: self.failures.clone(),
            alone: self.alone.clone(),
            reference: self.reference.clone(),
            profiled: self.profiled.clone(),
            recording,
            ..*self
        }
    }

    /// Whether the reference watched whole cases. In release 0.1.0 it watched their measured rounds.
    pub fn is_whole(&self) -> bool {
        self.reference.values().any(CaseLog::is_whole)
    }

    pub fn promises(&self) -> Promises {
        let mut promises = self.method.tool.promises(self.device);
        promises.sentinels &= !self.is_flat();
        promises
    }

    /// Whether the profiler may write flat markers, and wrote no others.
    pub fn is_flat(&self) -> bool {
        let forms = [MarkerForm::Flat, MarkerForm::StackedOrFlat];
        let markers = || self.recording.ranges().map(|range| &range.marker);
        forms.contains(&self.method.tool.spec().markers)
            && markers().any(|it| it.flat.is_some())
            && markers().all(|it| it.flat.is_some() || it.is_plain())
    }
}

/// On NVIDIA, optrace promises torch.profiler's very spelling.
fn is_respelled(tool: Tool, device: Device) -> bool {
    device == Device::Rocm || tool != Tool::Optrace
}

fn respell_events(logged: &mut CaseLog) {
    let events = logged.events.iter_mut();
    for event in events.filter(|event| event.kind == EventKind::Gpu) {
        event.name = spelling::normal(&event.name);
    }
    for row in logged.averages.iter_mut().filter(|row| row.on_gpu) {
        row.name = spelling::normal(&row.name);
    }
}

fn respell(recording: &mut Recording) {
    let processes = recording.processes.iter_mut();
    for activity in processes.flat_map(|process| &mut process.activities) {
        if let Work::Kernel(name) = &activity.work {
            activity.work = Work::of_dispatch(&spelling::normal(name));
            activity.symbol = spelling::bare(&activity.symbol).to_owned();
        }
    }
}
