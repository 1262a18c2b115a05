//! Writes the workload script.

use std::collections::HashMap;

use askama::Template;
use serde_json::json;

use super::recipes::Recipe;
use crate::model::{Called, FIRST_PROBE, Family, Kind, PROBE, Plan, Variants};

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
    has_variants: bool,
    device: &'a str,
    /// The arguments of `import_modules`.
    imports: Option<String>,
    calls: Vec<Call<'a>>,
    structural: Vec<&'a str>,
    scenarios: Vec<&'a str>,
    first_probe: &'a str,
    probe: &'a str,
}

#[derive(Template)]
#[template(path = "coverage_inputs.py.jinja", escape = "none")]
struct Inputs<'a> {
    calls: Vec<Call<'a>>,
}

fn runnable(plan: &Plan, kind: Kind) -> impl Iterator<Item = &str> {
    let cases = plan.cases.iter();
    let cases = cases.filter(move |case| case.kind == kind && case.skip.is_none());
    cases.map(|case| &*case.name)
}

fn calls<'a>(plan: &'a Plan, recipes: &'a HashMap<String, Recipe>) -> Vec<Call<'a>> {
    let call = |name: &'a str| {
        let (recipe, called) = (recipes.get(name)?, Called::by(name)?);
        let (side, dtype) = recipe.seeded(plan.setup.seed, name);
        Some(Call {
            name,
            function: (recipe.function.clone()).unwrap_or_else(|| function(&called)),
            side,
            dtype,
            recipe,
        })
    };
    runnable(plan, Kind::Aten).filter_map(call).collect()
}

/// The module from which variants take their recipes.
pub fn render_inputs(plan: &Plan, recipes: &HashMap<String, Recipe>) -> String {
    let calls = calls(plan, recipes);
    let text = Inputs { calls }.render();
    text.expect("writing to a string cannot fail")
}

/// The script for the plan's cases that are not skipped. Imports are looked for in `folder`.
pub fn render(plan: &Plan, recipes: &HashMap<String, Recipe>, folder: &str) -> String {
    let library = plan
        .setup
        .library
        .as_ref()
        .filter(|it| !it.imports.is_empty());
    let workload = Workload {
        imports: library.map(|it| format!("{}, {}", json!(it.imports), json!(folder))),
        seed: plan.setup.seed,
        has_variants: plan.setup.variants != Variants::None,
        device: plan.setup.device.torch_name(),
        calls: calls(plan, recipes),
        structural: runnable(plan, Kind::Structural).collect(),
        scenarios: (runnable(plan, Kind::Scenario).filter(|it| Family::of(it).is_none())).collect(),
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
