//! The doctor: finds what a profile needs, tries one, and reports each problem with its cure.

mod diagnose;
mod facts;
mod gather;
mod runner;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::record::tracers::Vendor;
use crate::support::terminal::{count, printable};
use diagnose::{Check, Status};

const SCHEMA: u32 = 1;

pub struct Report {
    facts: facts::Facts,
    checks: Vec<Check>,
}

impl Report {
    /// Each run of Python may take as long as `limit`.
    pub fn examine(python: Option<&Path>, gpu: Option<Vendor>, limit: Duration) -> Result<Self> {
        let facts = gather::facts(python, gpu, limit)?;
        let checks = diagnose::checks(&facts);
        Ok(Self { facts, checks })
    }

    pub fn is_fit(&self) -> bool {
        self.number_of(Status::Problem) == 0
    }

    fn number_of(&self, status: Status) -> usize {
        self.checks.iter().filter(|it| it.status == status).count()
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for check in &self.checks {
            let status = match check.status {
                Status::Ok => "ok",
                Status::Absent => "absent",
                Status::Skipped => "skipped",
                Status::Warning => "WARNING",
                Status::Problem => "PROBLEM",
            };
            text += &format!("{status:9}{:11}{}\n", check.name, printable(&check.text));
            if let Some(cure) = &check.cure {
                text += &format!("{:20}Cure: {}\n", "", printable(cure));
            }
        }
        let problems = count(self.number_of(Status::Problem), "problem");
        let warnings = count(self.number_of(Status::Warning), "warning");
        format!("{text}\n{problems}, {warnings}\n")
    }

    pub fn json(&self) -> String {
        let report = json!({
            "schema": SCHEMA,
            "optrace": env!("CARGO_PKG_VERSION"),
            "problems": self.number_of(Status::Problem),
            "warnings": self.number_of(Status::Warning),
            "checks": self.checks,
            "facts": self.facts,
        });
        format!("{report:#}\n")
    }
}
