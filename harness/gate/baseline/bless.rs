//! Writes a run into its section of a baseline. The rest of the file stays as it was written.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use toml_edit::{Array, DocumentMut, Item, Table, Value, value};

use super::{Baseline, Mark};
use crate::model::{Breach, Gate, Method, Outcome, files, word};

pub const HEADER: &str = "\
# A baseline for optrace-coverage. --bless writes the cases; waivers are written by hand:
#
#   [[waivers]]
#   case = \"torch.ops.aten.add.*\"
#   reason = \"why it may fail\"
#   expires = 2030-01-31
";

/// Returns the new baseline. After an error the file is as it was.
pub fn bless(path: &Path, outcome: &Outcome, breaches: &[Breach]) -> Result<Baseline> {
    // To accept these is what blessing is for. Whether the run ships is decided again afterwards.
    let is_accepted = |gate| matches!(gate, Gate::StillTested | Gate::BaselineKey | Gate::Ship);
    if let Some(breach) = breaches.iter().find(|breach| !is_accepted(breach.gate)) {
        let hint = match breach.gate {
            Gate::NoFailures => "; a failure needs a waiver",
            _ => "",
        };
        bail!("the gate {} does not hold{hint}", breach.gate.name());
    }
    ensure!(
        outcome.setup.shard.is_none(),
        "this is one shard; bless the merge of all"
    );
    ensure!(
        !outcome.setup.selection.filtered,
        "a name filter left cases out"
    );

    ensure!(!outcome.stand_in, "the GPU's tracer was a stand-in");

    // Read again: another device's section may have been blessed during this run.
    let old = Baseline::read_or_new(path)?;
    old.check_method(outcome.setup.method)?;
    if let Some(section) = old
        .section(&outcome.setup)
        .filter(|_| !outcome.is_full_sweep())
    {
        let names: HashSet<_> = outcome.cases.iter().map(|case| &case.name).collect();
        let lost = section
            .marks
            .keys()
            .filter(|name| !names.contains(name))
            .count();
        ensure!(
            lost == 0,
            "this run is a sample that lacks {lost} of the baseline's cases; use --coverage-all"
        );
    }
    let new = Baseline::parse(with_section(&old.text, outcome)?, path)?;
    files::write_text(path, &new.text)?;
    Ok(new)
}

fn with_section(text: &str, outcome: &Outcome) -> Result<String> {
    let setup = &outcome.setup;
    let mut cases = Array::new();
    for case in &outcome.cases {
        let line = format!("{} {}", case.name, Mark::of(case));
        cases.push_formatted(Value::from(line).decorated("\n  ", ""));
    }
    cases.set_trailing_comma(true);
    cases.set_trailing("\n");
    let blessed = format!(
        "seed {}, budget {}, torch {} on {}",
        setup.seed,
        setup.budget_name(),
        setup.torch,
        setup.gpu.as_deref().unwrap_or("a CPU")
    );

    let mut document: DocumentMut = text.parse()?;
    if setup.method != Method::default() {
        document["profiler"] = value(setup.method.tool.name());
        document["verdict"] = value(word(setup.method.rule));
    }
    if let Some(spec) = setup.method.tool.own_spec() {
        let table: DocumentMut = toml::to_string(spec)?.parse()?;
        document.entry("spec").or_insert(table.into_item());
    }
    let mut section = document.as_item_mut();
    for key in [setup.device.name(), setup.torch_release()] {
        let mut table = Table::new();
        table.set_implicit(true);
        let parent = section
            .as_table_like_mut()
            .context("a section is not a table")?;
        section = parent.entry(key).or_insert(Item::Table(table));
    }
    section["blessed"] = value(blessed);
    section["full_sweep"] = value(outcome.is_full_sweep());
    section["cases"] = value(cases);
    Ok(document.to_string())
}
