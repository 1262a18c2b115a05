//! What the installed torch offers, and the plan that follows from it.

use std::collections::HashSet;
use std::iter::repeat;

use anyhow::anyhow;
use serde::Deserialize;

use crate::exit::{Exit, OrStop, Stop};
use crate::options::{DeviceChoice, Options};
use crate::plan::{self, Case, Device, Kind, Plan, Selection, Setup, SkipCategory};
use crate::sample;

/// How every scenario's name starts.
const SCENARIO: &str = "scenario";

/// The output of `workloads/optrace_coverage/discover.py`.
#[derive(Deserialize)]
pub struct Discovery {
    python: String,
    torch: String,
    rocm: bool,
    gpu: Option<String>,
    driver: Option<String>,
    /// Those with a kernel of their own for the device.
    cpu_overloads: HashSet<String>,
    gpu_overloads: HashSet<String>,
    composite_overloads: HashSet<String>,
    structural: Vec<String>,
    scenarios: Vec<String>,
    need_a_gpu: Vec<String>,
}

impl Discovery {
    pub fn plan(mut self, options: &Options, seed: u64) -> Result<Plan, Stop> {
        let device = self.device(options.device).or_stop(Exit::Environment)?;
        let method = options.method();
        if let Some(needed) = method.tool.needs(device) {
            let (tool, device) = (method.tool.name(), device.name());
            let error = anyhow!("--profiler {tool} needs {needed}, and the device is {device}");
            return Err(error).or_stop(Exit::Environment);
        }
        let own = if device == Device::Cpu {
            &self.cpu_overloads
        } else {
            &self.gpu_overloads
        };
        let pool: Vec<_> = own.union(&self.composite_overloads).cloned().collect();
        let budget = options.budget();
        let mut overloads = sample::overloads(
            &pool,
            seed,
            budget.unwrap_or(usize::MAX),
            self.structural.len(),
        );
        // An overload asked for by its exact name runs even if the seed did not draw it.
        let asked_for = options.libtest.filter.as_ref().filter(|name| {
            options.libtest.exact && pool.contains(name) && !overloads.contains(name)
        });
        overloads.extend(asked_for.cloned());
        overloads.sort();

        // Scenarios are outside the budget: a sample has them only if the filter asks for them.
        let filter = options.libtest.filter.as_deref().unwrap_or_default();
        if budget.is_some() && !filter.starts_with(SCENARIO) {
            self.scenarios.clear();
        }
        self.scenarios.sort();
        self.structural.sort();
        let aten = overloads.into_iter().map(|name| Case {
            own_kernel: own.contains(&name),
            name,
            kind: Kind::Aten,
            skip: None,
        });
        let structural = self.structural.into_iter().zip(repeat(Kind::Structural));
        let scenarios = self.scenarios.into_iter().zip(repeat(Kind::Scenario));
        let written_out = structural.chain(scenarios).map(|(name, kind)| Case {
            skip: (device == Device::Cpu && self.need_a_gpu.contains(&name))
                .then(|| SkipCategory::NeedsGpu.because("this call needs a GPU")),
            name,
            kind,
            own_kernel: false,
        });
        let setup = Setup {
            seed,
            budget,
            device,
            gpu: self.gpu.filter(|_| device != Device::Cpu),
            python: self.python,
            torch: self.torch,
            driver: self.driver.filter(|_| device != Device::Cpu),
            optrace: env!("CARGO_PKG_VERSION").to_owned(),
            profiler: None,
            method,
            workload: None,
            pool: pool.len(),
            selection: Selection::default(),
            shard: None,
        };
        Ok(Plan {
            schema: plan::SCHEMA,
            setup,
            cases: aten.chain(written_out).collect(),
        })
    }

    fn device(&self, choice: DeviceChoice) -> anyhow::Result<Device> {
        let torch = &self.torch;
        match (choice, self.gpu.is_some(), self.rocm) {
            (DeviceChoice::Cpu, ..) | (DeviceChoice::Auto, false, _) => Ok(Device::Cpu),
            (DeviceChoice::Auto | DeviceChoice::Cuda, true, false) => Ok(Device::Cuda),
            (DeviceChoice::Auto | DeviceChoice::Rocm, true, true) => Ok(Device::Rocm),
            (DeviceChoice::Cuda, ..) => Err(anyhow!(
                "--device cuda was asked for, but torch {torch} sees no NVIDIA GPU"
            )),
            (DeviceChoice::Rocm, ..) => Err(anyhow!(
                "--device rocm was asked for, but torch {torch} sees no AMD GPU"
            )),
        }
    }
}
