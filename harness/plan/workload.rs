//! Writes the workload script.

use std::collections::HashMap;

use askama::Template;
use serde_json::json;

use super::recipes::Recipe;
use crate::model::{Called, FIRST_PROBE, Family, Kind, PROBE, Plan};

const PYTHON_KEYWORDS: &str = "False None True and as assert async await break class continue def del \
    elif else except finally for from global if import in is lambda nonlocal not or pass raise return \
    try while with yield";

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
    /// The arguments of `import_modules`.
    imports: Option<String>,
    calls: Vec<Call<'a>>,
    structural: Vec<&'a str>,
    scenarios: Vec<&'a str>,
    first_probe: &'a str,
    probe: &'a str,
}

/// The script for the plan's cases that are not skipped. Imports are looked for in `folder`.
pub fn render(plan: &Plan, recipes: &HashMap<String, Recipe>, folder: &str) -> String {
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
            function: function(&Called::by(name)?),
            side,
            dtype,
            recipe,
        })
    });
    let library = plan
        .setup
        .library
        .as_ref()
        .filter(|it| !it.imports.is_empty());
    let workload = Workload {
        imports: library.map(|it| format!("{}, {}", json!(it.imports), json!(folder))),
        seed,
        device: plan.setup.device.torch_name(),
        calls: calls.collect(),
        structural: cases(Kind::Structural).collect(),
        scenarios: (cases(Kind::Scenario).filter(|it| Family::of(it).is_none())).collect(),
        first_probe: FIRST_PROBE,
        probe: PROBE,
    };
    workload.render().expect("writing to a string cannot fail")
}

/// Source for the very overload that a case names. Its packet alone would choose by the arguments.
fn function(called: &Called) -> String {
    let attribute =
        |source: String, name: &str| match PYTHON_KEYWORDS.split(' ').any(|word| word == name) {
            true => format!("getattr({source}, \"{name}\")"),
            false => format!("{source}.{name}"),
        };
    let names = [called.namespace, called.operator, called.overload];
    names.into_iter().fold("torch.ops".to_owned(), attribute)
}
