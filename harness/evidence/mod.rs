//! Reads what an attempt left in its folder. The verdict rests on nothing else.
//!
//! These readers share no code with the profiler's, and refuse what `optrace analyze` would forgive.

mod compute;
mod marker;
mod nvtx;
mod recording;
mod rocpd;
mod spelling;

use std::path::Path;

use anyhow::Result;

use crate::model::{Case, Device, EventKind, Log, Method, Promises, Setup, Tool, Work, files};
use crate::run::folder;
use crate::run::folder::ProcessFailures;
pub use marker::{Frame, Marker};
pub use recording::{Activity, Process, Range, Recording};

/// What one attempt left.
#[derive(Clone)]
pub struct Evidence {
    pub device: Device,
    pub method: Method,
    pub cases: Vec<Case>,
    pub failures: ProcessFailures,
    pub alone: Log,
    pub reference: Log,
    pub profiled: Log,
    pub recording: Recording,
}

/// Reads a run's finished attempts one at a time, in order, and hands each over with its number.
pub fn read_each(run: &Path, setup: &Setup, mut take: impl FnMut(u32, Evidence)) -> Result<()> {
    for number in folder::attempt_numbers(run)? {
        let attempt = folder::of_attempt(run, number);
        if attempt.join(folder::ATTEMPT).exists() {
            take(number, Evidence::read(&attempt, setup)?);
        }
    }
    Ok(())
}

impl Evidence {
    pub fn read(attempt: &Path, setup: &Setup) -> Result<Self> {
        let folder::Attempt { cases, failures } = files::read_json(&attempt.join(folder::ATTEMPT))?;
        let observed = failures.alone.is_none();
        let log = |name, wanted| match wanted {
            true => folder::read_log(&attempt.join(name)),
            false => Ok(Log::new()),
        };
        let read = match setup.method.tool {
            Tool::Optrace => rocpd::read,
            Tool::RocprofCompute => compute::read,
            Tool::EmitNvtx => nvtx::read,
        };
        let mut evidence = Self {
            device: setup.device,
            method: setup.method,
            cases,
            failures,
            alone: log(folder::ALONE_LOG, !observed)?,
            reference: log(folder::REFERENCE_LOG, observed)?,
            profiled: log(folder::PROFILED_LOG, observed)?,
            recording: read(&attempt.join(folder::PROFILE)).unwrap_or_else(|error| Recording {
                unreadable: Some(format!("{error:#}")),
                ..Recording::default()
            }),
        };
        // On NVIDIA, optrace promises torch.profiler's very spelling.
        if setup.device == Device::Rocm || setup.method.tool != Tool::Optrace {
            evidence.respell();
        }
        Ok(evidence)
    }

    pub fn promises(&self) -> Promises {
        self.method.tool.promises(self.device)
    }

    fn respell(&mut self) {
        let events = self.reference.values_mut().flat_map(|it| &mut it.events);
        for event in events.filter(|event| event.kind == EventKind::Gpu) {
            event.name = spelling::normal(&event.name);
        }
        let processes = self.recording.processes.iter_mut();
        for activity in processes.flat_map(|process| &mut process.activities) {
            if let Work::Kernel(name) = &activity.work {
                activity.work = Work::of_dispatch(&spelling::normal(name));
                activity.symbol = spelling::bare(&activity.symbol).to_owned();
            }
        }
    }
}
