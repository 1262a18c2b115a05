//! Writes the workload script.

use std::collections::HashMap;

use askama::Template;
use serde::Deserialize;

use super::plan::{Kind, PROBE, Plan};

/// A call of one overload, as Python source.
#[derive(Deserialize)]
pub struct Recipe {
    schema: String,
    arguments: Vec<Argument>,
    call: String,
}

#[derive(Deserialize)]
struct Argument {
    variable: String,
    value: String,
}

struct Call<'a> {
    name: &'a str,
    recipe: &'a Recipe,
}

#[derive(Template)]
#[template(path = "coverage_workload.py.jinja", escape = "none")]
struct Workload<'a> {
    seed: u64,
    device: &'a str,
    calls: Vec<Call<'a>>,
    structural: Vec<&'a str>,
    probe: &'a str,
}

/// The script for the plan's cases that are not skipped.
pub fn workload(plan: &Plan, recipes: &HashMap<String, Recipe>) -> String {
    let cases = |kind| {
        plan.cases
            .iter()
            .filter(move |case| case.kind == kind && case.skip.is_none())
            .map(|case| &*case.name)
    };
    let workload = Workload {
        seed: plan.seed,
        device: plan.device.name(),
        calls: cases(Kind::Aten)
            .filter_map(|name| {
                Some(Call {
                    name,
                    recipe: recipes.get(name)?,
                })
            })
            .collect(),
        structural: cases(Kind::Structural).collect(),
        probe: PROBE,
    };
    workload.render().expect("writing to a string cannot fail")
}
