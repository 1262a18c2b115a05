//! One libtest trial per case, so that `cargo test` lists and filters them as usual.

use libtest_mimic::{Arguments, Trial};

use crate::model::{Case, Exit, Plan, Selection, Shard, nearest};

/// A trial that is only ever listed or filtered out.
fn placeholder(name: &str) -> Trial {
    Trial::test(name, || Err("this case was not run".into()))
}

/// Removes the cases that libtest's filters leave out, and returns their names. Then removes those
/// of other shards.
pub fn select(arguments: &Arguments, shard: Option<Shard>, plan: &mut Plan) -> Vec<String> {
    let Plan { setup, cases, .. } = plan;
    let left_out = cases.extract_if(.., |case| {
        let trial = placeholder(&case.name);
        arguments.is_filtered_out(&trial) || arguments.is_ignored(&trial)
    });
    let filtered_out: Vec<_> = left_out.map(|case| case.name).collect();
    // A kept shard holds only some of the names, so its selection stays unless it is narrowed.
    if setup.shard.is_none() || !filtered_out.is_empty() {
        let filtered = setup.selection.filtered || !filtered_out.is_empty();
        setup.selection = Selection::of(cases.iter().map(|case| &*case.name), filtered);
    }
    if let Some(shard) = shard {
        setup.shard = Some(shard);
        cases.retain(|case| shard.holds(&case.name));
    }
    filtered_out
}

/// nextest cannot skip a test once it has begun, so `ignore_skips` tells it of those known by now.
pub fn list(arguments: &Arguments, shard: Option<Shard>, plan: &Plan, ignore_skips: bool) -> Exit {
    let cases = plan
        .cases
        .iter()
        .filter(|case| shard.is_none_or(|shard| shard.holds(&case.name)));
    let trial = |case: &Case| {
        placeholder(&case.name).with_ignored_flag(ignore_skips && case.skip.is_some())
    };
    let _ = libtest_mimic::run(arguments, cases.map(trial).collect());
    Exit::Passed
}

/// Help for a filter that selects nothing. `names` has all cases, whatever the budget.
pub fn advice(arguments: &Arguments, names: &[String]) -> String {
    let is_selected = |name: &String| !arguments.is_filtered_out(&placeholder(name));
    match &arguments.filter {
        Some(_) if names.iter().any(is_selected) => {
            "It names cases outside this sample or device; try --coverage-all".to_owned()
        }
        Some(filter) => nearest(filter, names),
        None => "Look at the budget, --skip and --ignored".to_owned(),
    }
}
