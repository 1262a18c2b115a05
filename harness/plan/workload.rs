//! Writes the workload script.

use std::collections::HashMap;

use askama::Template;

use super::recipes::Recipe;
use crate::model::{ATEN_PREFIX, FIRST_PROBE, Kind, PROBE, Plan};

struct Call<'a> {
    name: &'a str,
    function: String,
    side: u32,
    dtype: &'a str,
    recipe: &'a Recipe,
}

#[derive(Template)]
#[template(path = "coverage_workload.py.jinja", escape = "none")]
struct Workload<'a> {
    seed: u64,
    device: &'a str,
    calls: Vec<Call<'a>>,
    structural: Vec<&'a str>,
    scenarios: Vec<&'a str>,
    first_probe: &'a str,
    probe: &'a str,
}

/// The script for the plan's cases that are not skipped.
pub fn render(plan: &Plan, recipes: &HashMap<String, Recipe>) -> String {
    let seed = plan.setup.seed;
    let cases = |kind| {
        plan.cases
            .iter()
            .filter(move |case| case.kind == kind && case.skip.is_none())
            .map(|case| &*case.name)
    };
    let calls = cases(Kind::Aten).filter_map(|name| {
        let recipe = recipes.get(name)?;
        let (side, dtype) = recipe.variant(seed, name);
        Some(Call {
            name,
            function: function(name),
            side,
            dtype,
            recipe,
        })
    });
    let workload = Workload {
        seed,
        device: plan.setup.device.torch_name(),
        calls: calls.collect(),
        structural: cases(Kind::Structural).collect(),
        scenarios: cases(Kind::Scenario).collect(),
        first_probe: FIRST_PROBE,
        probe: PROBE,
    };
    workload.render().expect("writing to a string cannot fail")
}

/// Source for the very overload that a case names. Its packet alone would choose by the arguments.
fn function(case: &str) -> String {
    match case.trim_start_matches(ATEN_PREFIX).split_once('.') {
        None => format!("{case}.default"),
        Some((packet, "from")) => format!("getattr({ATEN_PREFIX}{packet}, \"from\")"),
        Some(_) => case.to_owned(),
    }
}
