//! What the installed torch offers, and the plan that follows from it.

use std::collections::HashSet;
use std::iter::repeat;

use anyhow::{Result, bail};
use serde::Deserialize;

use super::sample;
use crate::model::{
    Case, Device, Family, Kind, Library, Method, Plan, Selection, Setup, SkipCategory, Variants,
    nearest, without_label,
};

/// What a job's processes need of a GPU's memory at most, for variants with a model's sizes.
const GPU_BYTES_PER_JOB: u64 = 5_000_000_000;

/// What the user asked for.
pub struct Choice {
    pub seed: u64,
    /// `None` for every overload.
    pub budget: Option<usize>,
    pub variants: Variants,
    /// `None` for a GPU if torch sees one.
    pub device: Option<Device>,
    pub method: Method,
    pub library: Option<Library>,
    /// The name filter, or nothing. It can add cases that the budget leaves out.
    pub filter: String,
    pub is_exact: bool,
}

/// The output of `workloads/optrace_coverage/discover.py`.
#[derive(Deserialize)]
pub struct Discovery {
    python: String,
    torch: String,
    rocm: bool,
    gpu: Option<String>,
    gpu_bytes: Option<u64>,
    driver: Option<String>,
    /// Those with a kernel of their own for the device.
    cpu_overloads: HashSet<String>,
    gpu_overloads: HashSet<String>,
    composite_overloads: HashSet<String>,
    structural: Vec<String>,
    scenarios: Vec<String>,
    need_a_gpu: Vec<String>,
    /// The cases whose function this torch does not have.
    #[serde(default)]
    absent: Vec<String>,
    /// The cases that build code for the device, if there is no compiler for that.
    #[serde(default)]
    cpu_lacks_a_compiler: Vec<String>,
    #[serde(default)]
    gpu_lacks_a_compiler: Vec<String>,
    #[serde(default)]
    namespaces: Vec<String>,
    import_error: Option<String>,
    /// Of the files of the imported modules.
    pub imports_hash: Option<String>,
}

impl Discovery {
    pub fn check(&self, library: &Library) -> Result<()> {
        if let Some(error) = &self.import_error {
            bail!("--import {} failed: {error}", library.imports.join(", "));
        }
        match library
            .namespaces
            .iter()
            .find(|it| !self.namespaces.contains(it))
        {
            Some(unknown) => bail!(
                "torch.ops.{unknown} has no operator. --import names the module that registers them. {}",
                nearest(unknown, &self.namespaces)
            ),
            None => Ok(()),
        }
    }

    /// How many jobs the GPU has the memory for.
    pub fn most_jobs(&self) -> usize {
        let fit = |bytes: u64| (bytes / GPU_BYTES_PER_JOB).max(1) as usize;
        self.gpu_bytes.map_or(usize::MAX, fit)
    }

    /// Every case that some flags select, on some device.
    pub fn names(&self, has_library: bool) -> Vec<String> {
        let overloads = [
            &self.cpu_overloads,
            &self.gpu_overloads,
            &self.composite_overloads,
        ];
        let written_out = self
            .structural
            .iter()
            .chain(&self.scenarios)
            .filter(|_| !has_library);
        overloads
            .into_iter()
            .flatten()
            .chain(written_out)
            .cloned()
            .collect()
    }

    /// An error means that this machine lacks the device for it. The user's `further` cases of an
    /// overload run whatever the budget.
    pub fn plan(mut self, choice: &Choice, further: &[&str]) -> Result<Plan> {
        let Choice {
            seed,
            budget,
            method,
            ref filter,
            ..
        } = *choice;
        let device = self.device(choice.device)?;
        if let Some(needed) = method.tool.needs(device) {
            let (tool, device) = (method.tool.name(), device.name());
            bail!("the profiler {tool} needs {needed}, and the device is {device}");
        }
        if choice.library.is_some() {
            (self.structural, self.scenarios) = Default::default();
        }
        let own = if device == Device::Cpu {
            &self.cpu_overloads
        } else {
            &self.gpu_overloads
        };
        let pool: Vec<_> = own.union(&self.composite_overloads).cloned().collect();

        let mut overloads = sample::overloads(
            &pool,
            seed,
            budget.unwrap_or(usize::MAX),
            self.structural.len(),
        );
        // An overload asked for by its exact name runs even if the seed did not draw it.
        if choice.is_exact && pool.contains(filter) && !overloads.contains(filter) {
            overloads.push(filter.clone());
        }
        let further = further
            .iter()
            .filter(|case| pool.iter().any(|it| it == without_label(case)));
        let pool = pool.len() + further.clone().count();
        overloads.extend(further.map(|&case| case.to_owned()));
        overloads.sort();

        // They are outside the budget.
        if budget.is_some() && !filter.starts_with("scenario") {
            self.scenarios.clear();
        }
        self.scenarios.sort();
        self.structural.sort();
        let aten = overloads.into_iter().map(|name| Case {
            own_kernel: own.contains(without_label(&name)),
            name,
            kind: Kind::Aten,
            skip: None,
            variants: Vec::new(),
        });
        let structural = self.structural.into_iter().zip(repeat(Kind::Structural));
        let scenarios = self.scenarios.into_iter().zip(repeat(Kind::Scenario));
        let lack_a_compiler = match device {
            Device::Cpu => &self.cpu_lacks_a_compiler,
            _ => &self.gpu_lacks_a_compiler,
        };
        let needs_compiler = || SkipCategory::NeedsCompiler.because("this case compiles code");
        let absent = || SkipCategory::AlwaysRaises.because("this torch has no such function");
        let written_out = structural.chain(scenarios).map(|(name, kind)| Case {
            skip: (device == Device::Cpu && self.need_a_gpu.contains(&name))
                .then(|| SkipCategory::NeedsGpu.because("this call needs a GPU"))
                .or_else(|| self.absent.contains(&name).then(absent))
                .or_else(|| lack_a_compiler.contains(&name).then(needs_compiler))
                .or_else(|| {
                    Family::of(&name)?.skip(method, device, self.need_a_gpu.contains(&name))
                }),
            name,
            kind,
            own_kernel: false,
            variants: Vec::new(),
        });
        let setup = Setup {
            seed,
            budget,
            variants: choice.variants,
            device,
            gpu: self.gpu.filter(|_| device != Device::Cpu),
            python: self.python,
            torch: self.torch,
            driver: self.driver.filter(|_| device != Device::Cpu),
            optrace: env!("CARGO_PKG_VERSION").to_owned(),
            profiler: None,
            method,
            workload: None,
            library: choice.library.clone(),
            pool,
            selection: Selection::default(),
            shard: None,
            program: None,
        };
        Ok(Plan {
            schema: Plan::SCHEMA,
            setup,
            cases: aten.chain(written_out).collect(),
        })
    }

    fn device(&self, asked: Option<Device>) -> Result<Device> {
        let gpu = self.gpu.as_ref().map(|_| {
            if self.rocm {
                Device::Rocm
            } else {
                Device::Cuda
            }
        });
        match asked {
            None => Ok(gpu.unwrap_or(Device::Cpu)),
            Some(device) if device == Device::Cpu || asked == gpu => Ok(device),
            Some(device) => bail!(
                "--device {} was asked for, but torch {} sees no {} GPU",
                device.name(),
                self.torch,
                if device == Device::Rocm {
                    "AMD"
                } else {
                    "NVIDIA"
                }
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn plan(gpu: Option<&str>, change: impl FnOnce(&mut Choice)) -> Result<Plan> {
        let found = json!({
            "python": "3", "torch": "2", "rocm": gpu == Some("AMD"), "gpu": gpu,
            "cpu_overloads": ["c"], "gpu_overloads": ["g"], "composite_overloads": ["b"],
            "structural": ["z", "s"], "scenarios": ["scenario.a"], "need_a_gpu": ["z"],
        });
        let mut choice = Choice {
            seed: 1,
            budget: Some(0),
            variants: Variants::None,
            device: None,
            method: Method::default(),
            library: None,
            filter: String::new(),
            is_exact: false,
        };
        change(&mut choice);
        Discovery::deserialize(found)?.plan(&choice, &[])
    }

    #[test]
    fn the_budget_and_the_filter_choose_the_cases() {
        for (budget, filter, is_exact, expected) in [
            (Some(0), "", false, "s z"),
            (Some(4), "", false, "b c s z"),
            (None, "", false, "b c s z scenario.a"),
            (Some(0), "scenario.a", true, "s z scenario.a"),
            (Some(0), "c", true, "c s z"),
            (Some(0), "c", false, "s z"),
            (Some(0), "g", true, "s z"),
        ] {
            let plan = plan(None, |it| {
                (it.budget, it.filter, it.is_exact) = (budget, filter.into(), is_exact)
            });
            let names: Vec<_> = plan
                .unwrap()
                .cases
                .into_iter()
                .map(|case| case.name)
                .collect();
            assert_eq!(names.join(" "), expected);
        }
    }

    #[test]
    fn the_device_is_the_one_asked_for_or_else_a_gpu() {
        let device = |gpu, asked| {
            let plan = plan(gpu, |choice| choice.device = asked).map_err(|error| error.to_string());
            plan.map(|plan| (plan.setup.device, plan.cases[1].skip.is_some()))
        };
        assert_eq!(device(None, None), Ok((Device::Cpu, true)));
        assert_eq!(device(Some("AMD"), None), Ok((Device::Rocm, false)));
        assert_eq!(
            device(Some("H200"), Some(Device::Cuda)),
            Ok((Device::Cuda, false))
        );
        assert_eq!(
            device(Some("H200"), Some(Device::Cpu)),
            Ok((Device::Cpu, true))
        );
        for (gpu, asked, cause) in [
            (None, Device::Cuda, "sees no NVIDIA GPU"),
            (Some("AMD"), Device::Cuda, "sees no NVIDIA GPU"),
            (Some("H200"), Device::Rocm, "sees no AMD GPU"),
        ] {
            assert!(device(gpu, Some(asked)).unwrap_err().ends_with(cause));
        }
    }
}
