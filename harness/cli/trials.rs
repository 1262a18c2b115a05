//! One libtest trial per case, so that `cargo test` lists, filters and counts them as usual.

use libtest_mimic::{Arguments, Completion, Trial};

use crate::model::{Case, CaseResult, Exit, Plan, Selection, Shard, Status};
use crate::report::Report;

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

/// All cases share the profilers' runs, so their trials only tell the verdicts.
pub fn replay(arguments: &Arguments, report: &Report, filtered_out: &[String]) {
    let trial = |case: &CaseResult| {
        let result = match (case.status(), report.waiver(case)) {
            (Status::Pass, _) => Ok(Completion::Completed),
            (Status::Skip, _) => Ok(Completion::ignored_with(case.headline())),
            (Status::Fail, Some(waiver)) => Ok(Completion::ignored_with(waiver)),
            (Status::Fail, None) => Err(format!(
                "{} (details are in the report below)\nrerun: {}",
                case.headline(),
                case.rerun.as_deref().unwrap_or_default()
            )
            .into()),
        };
        Trial::ignorable_test(&case.name, move || result)
    };
    let in_order = Arguments {
        test_threads: Some(1),
        ..arguments.clone()
    };
    let unselected = filtered_out.iter().map(|name| placeholder(name));
    let trials = report.outcome.cases.iter().map(trial).chain(unselected);
    let _ = libtest_mimic::run(&in_order, trials.collect());
}
