//! Holds the flags against a stored run, which says itself what it is.

use std::env;

use anyhow::{Result, ensure};

use super::options::{DeviceChoice, Options};
use crate::model::{Device, Setup, word};

impl Options {
    /// What no flag has chosen is as in the stored run.
    pub fn prefer(&mut self, stored: &Setup) {
        self.tool.get_or_insert(stored.method.tool);
        self.verdict.get_or_insert(stored.method.rule);
        self.variants.get_or_insert(stored.variants);
        if let Some(library) = stored.library.clone() {
            (self.imports, self.namespaces) = (library.imports, library.namespaces);
        }
        self.device = match (self.device, stored.device) {
            (DeviceChoice::Auto, Device::Cpu) => DeviceChoice::Cpu,
            (DeviceChoice::Auto, Device::Cuda) => DeviceChoice::Cuda,
            (DeviceChoice::Auto, Device::Rocm) => DeviceChoice::Rocm,
            (chosen, _) => chosen,
        };
    }

    /// A stored run says what it is. A flag that says otherwise means that it is the wrong run.
    pub fn check_against(&self, stored: &Setup) -> Result<()> {
        let (seed, device) = (stored.seed, self.device().unwrap_or(stored.device));
        ensure!(
            device == stored.device,
            "--device {} was asked for, but the stored run is of {}",
            device.name(),
            stored.device.name()
        );
        ensure!(
            self.library().is_none() || self.library() == stored.library,
            "another --import or --namespace was asked for than the stored run's, which is of {}",
            stored.namespaces()
        );
        // The variable is often set for a whole CI job, and then says nothing about this run.
        let ambient = env::var("COVERAGE_SEED")
            .ok()
            .and_then(|text| text.parse().ok());
        ensure!(
            [None, ambient, Some(seed)].contains(&self.coverage_seed),
            "another seed was asked for than the stored run's, which is {seed}"
        );
        ensure!(
            !self.coverage_all || stored.budget.is_none(),
            "--coverage-all was asked for, but the stored run is a sample of {}",
            stored.budget_name()
        );
        ensure!(
            self.variants.is_none_or(|it| it == stored.variants),
            "other variants were asked for than the stored run's, which has --variants {}",
            word(stored.variants)
        );
        ensure!(
            self.tool.is_none_or(|tool| tool == stored.method.tool),
            "another profiler was asked for than the stored run's, which is {}",
            (stored.method.tool.own_spec())
                .map_or(stored.method.tool.name(), |it| serde_json::json!(it)
                    .to_string())
        );
        Ok(())
    }

    /// For verdicts that are already given.
    pub fn check_rule(&self, stored: &Setup) -> Result<()> {
        ensure!(
            self.verdict.is_none_or(|rule| rule == stored.method.rule),
            "another --verdict was asked for than the stored run's, which is {}. --judge applies either to a kept folder",
            word(stored.method.rule)
        );
        Ok(())
    }
}
