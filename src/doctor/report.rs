//! The doctor's report, as text and as JSON.

use serde_json::json;

use super::diagnose::{Check, Status};
use super::facts::Facts;
use crate::support::terminal::{count, printable};

const SCHEMA: u32 = 1;

fn number_of(checks: &[Check], status: Status) -> usize {
    checks.iter().filter(|check| check.status == status).count()
}

pub fn text(checks: &[Check]) -> String {
    let mut text = String::new();
    for check in checks {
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
    let problems = count(number_of(checks, Status::Problem), "problem");
    let warnings = count(number_of(checks, Status::Warning), "warning");
    format!("{text}\n{problems}, {warnings}\n")
}

pub fn json(checks: &[Check], facts: &Facts) -> String {
    let report = json!({
        "schema": SCHEMA,
        "optrace": env!("CARGO_PKG_VERSION"),
        "problems": number_of(checks, Status::Problem),
        "warnings": number_of(checks, Status::Warning),
        "checks": checks,
        "facts": facts,
    });
    format!("{report:#}\n")
}
