//! One libtest trial per case, so that `cargo test` lists, filters and counts them as usual.

use libtest_mimic::{Arguments, Completion, Trial};

use super::exit::Exit;
use super::judge::Verdict;
use super::plan::Case;
use super::report::CaseResult;

/// A trial that is only ever listed or filtered out.
fn placeholder(name: &str) -> Trial {
    Trial::test(name, || Err("this case was not run".into()))
}

/// Removes the cases that libtest's filters leave out, and returns their names.
pub fn select(arguments: &Arguments, cases: &mut Vec<Case>) -> Vec<String> {
    let is_left_out = |case: &mut Case| {
        let trial = placeholder(&case.name);
        arguments.is_filtered_out(&trial) || arguments.is_ignored(&trial)
    };
    cases
        .extract_if(.., is_left_out)
        .map(|case| case.name)
        .collect()
}

pub fn list<'a>(arguments: &Arguments, names: impl Iterator<Item = &'a str>) -> Exit {
    let _ = libtest_mimic::run(arguments, names.map(placeholder).collect());
    Exit::Passed
}

/// All cases share one run of each profiler, so their trials only tell the verdicts.
pub fn replay(arguments: &Arguments, results: &[CaseResult], filtered_out: &[String]) {
    let trials = results.iter().map(|result| {
        let (verdict, rerun) = (result.judgement.verdict.clone(), result.rerun.clone());
        Trial::ignorable_test(&result.case.name, move || match verdict {
            Verdict::Pass => Ok(Completion::Completed),
            Verdict::Skip(skip) => Ok(Completion::ignored_with(format!(
                "{}: {}",
                skip.category.name(),
                first_line(&skip.reason)
            ))),
            Verdict::Fail(reasons) => Err(format!(
                "{} (details are in the report below)\nrerun: {rerun}",
                first_line(&reasons[0])
            )
            .into()),
        })
    });
    let in_order = Arguments {
        test_threads: Some(1),
        ..arguments.clone()
    };
    let unselected = filtered_out.iter().map(|name| placeholder(name));
    let _ = libtest_mimic::run(&in_order, trials.chain(unselected).collect());
}

pub fn first_line(text: &str) -> &str {
    text.lines()
        .next()
        .unwrap_or_default()
        .trim_end_matches(':')
}
