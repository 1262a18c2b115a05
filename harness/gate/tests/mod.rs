//! Gates, baselines, waivers, the release verdict and merging, on made-up outcomes.

mod baselines;
mod merging;

use jiff::civil::date;

use super::{Baseline, Decision, Demands, decide, exit, is_clean};
use crate::model::*;

const TODAY: jiff::civil::Date = date(2030, 1, 31);
const SHIP: Demands = Demands {
    ship: true,
    overhead: None,
};
const GAP: &str = "torch.ops.aten.gap";
const MODULE: &str = "nn.Module.Linear.__call__";

type Change = fn(&mut Outcome);

/// A clean full sweep of 100 cases, one of which is skipped.
fn sweep() -> Outcome {
    let overloads: Vec<_> = (0..97).map(|n| format!("torch.ops.aten.op{n}")).collect();
    let mut names: Vec<_> = overloads.iter().map(String::as_str).collect();
    names.push(GAP);
    names.sort_unstable();
    names.extend([MODULE, "scenario.a"]);
    let Plan {
        mut setup, cases, ..
    } = Plan::of_names(&names);
    setup.variants = Variants::All;
    let passed = |case| CaseResult {
        kernels: 1,
        ..CaseResult::new(case, Verdict::Pass)
    };
    let mut outcome = Outcome {
        setup,
        period: None,
        tracer: Some("cupti".to_owned()),
        stand_in: false,
        signature: Some(Signature::Full),
        probe: Some(Sentinels([2; 4])),
        faults: Vec::new(),
        checks: Checks::of_everything(),
        cases: cases.iter().map(passed).collect(),
        self_test: Vec::new(),
    };
    skip(&mut outcome, GAP, SkipCategory::NoWork);
    outcome
}

fn changed(change: impl FnOnce(&mut Outcome)) -> Outcome {
    let mut outcome = sweep();
    change(&mut outcome);
    outcome
}

fn case<'a>(outcome: &'a mut Outcome, name: &str) -> &'a mut CaseResult {
    outcome.cases.iter_mut().find(|it| it.name == name).unwrap()
}

fn skip(outcome: &mut Outcome, name: &str, category: SkipCategory) {
    case(outcome, name).verdict = category.because("why").into();
}

fn skip_more(outcome: &mut Outcome, more: usize, category: SkipCategory) {
    (0..more).for_each(|n| skip(outcome, &format!("torch.ops.aten.op{n}"), category));
}

fn fail(outcome: &mut Outcome) {
    case(outcome, MODULE).verdict = Failure::NeverReached.into();
}

fn planted(result: Catch) -> Planting {
    Planting {
        fault: "a fault".to_owned(),
        result,
        detail: String::new(),
    }
}

fn against(outcome: &Outcome, baseline: Option<&str>) -> Decision {
    let parse = |text: &str| Baseline::parse(text.to_owned(), "b.toml".as_ref()).unwrap();
    decide(
        outcome,
        baseline.map(parse).as_ref(),
        TODAY,
        Demands::default(),
    )
}

/// The exit status, the release verdict, and the gates that do not hold.
fn summary(
    Decision {
        breaches, release, ..
    }: &Decision,
) -> String {
    let gates = breaches.iter().map(|it| format!(" {}", it.gate.name()));
    format!(
        "{} {}{}",
        exit(breaches) as u8,
        release.verdict.name(),
        String::from_iter(gates)
    )
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected `{part}` in:\n{text}");
}

#[test]
fn the_first_gate_that_does_not_hold_decides_the_status() {
    use SkipCategory::*;
    let table: [(Change, &str); 13] = [
        (|_| {}, "0 ship"),
        (fail, "1 block no_failures"),
        (
            |it| it.signature = Some(Signature::ForwardOnly),
            "1 block backward_sentinel",
        ),
        (|it| it.self_test.push(planted(Catch::Caught)), "0 ship"),
        (
            |it| it.self_test.push(planted(Catch::NotPlanted)),
            "1 block self_test",
        ),
        (|it| skip_more(it, 1, ReferenceIncomplete), "0 ship"),
        (
            |it| skip_more(it, 2, ReferenceIncomplete),
            "4 inconclusive reference",
        ),
        (|it| skip_more(it, 1, NotRun), "4 inconclusive complete"),
        (|it| it.cases.truncate(1), "4 inconclusive some_pass"),
        (
            |it| {
                fail(it);
                it.cases.retain(|case| case.name == MODULE)
            },
            "1 block no_failures",
        ),
        (
            |it| it.faults.push(Gate::Environment.breach("")),
            "3 inconclusive environment",
        ),
        (
            |it| {
                fail(it);
                it.faults.push(Gate::Complete.breach(""))
            },
            "1 block no_failures complete",
        ),
        (
            |it| {
                it.faults = [Gate::Probe, Gate::TraceWhole, Gate::Probe]
                    .map(|it| it.breach(""))
                    .into()
            },
            "1 block trace_whole probe",
        ),
    ];
    for (change, expected) in table {
        let outcome = changed(change);
        assert_eq!(summary(&against(&outcome, None)), expected);
        assert_eq!(is_clean(&outcome), expected.starts_with('0'));
    }
}

#[test]
fn a_breach_names_its_cause() {
    let message = |change: Change| against(&changed(change), None).breaches.remove(0).message;
    assert_eq!(
        message(fail),
        format!("1 case failed (seed 1, budget all; 98 PASS, 1 FAIL, 1 SKIP). First: {MODULE}")
    );
    let distrusted = |it: &mut Outcome| {
        skip_more(it, 2, SkipCategory::ReferenceIncomplete);
        it.faults.push(Gate::Reference.breach("it died"));
    };
    assert_eq!(message(distrusted), "it died");
}

#[test]
fn only_a_whole_clean_sweep_of_optrace_ships() {
    use SkipCategory::*;
    let ships = "a full sweep on the C++ tier passed, with no baseline to compare";
    let table: [(Change, &str); 17] = [
        (|_| {}, ships),
        (
            |it| it.setup.variants = Variants::None,
            "passed, with --variants none, with no",
        ),
        (
            |it| it.setup.device = Device::Cpu,
            "passed, for operators only, with no",
        ),
        (|it| skip(it, MODULE, NeedsGpu), ships),
        (|it| skip(it, MODULE, AlwaysRaises), ships),
        (|it| skip_more(it, 19, NoWork), ships),
        (|it| skip_more(it, 20, NoWork), "fewer than 80%"),
        (
            |it| skip(it, MODULE, WorkloadRuntimeError),
            "Linear.__call__ was not checked",
        ),
        (
            |it| skip(it, "scenario.a", NoReferenceEvent),
            "scenario.a was not checked",
        ),
        (
            |it| it.setup.method.rule = Rule::Overlap,
            "the overlap rule is for comparison",
        ),
        (
            |it| it.setup.method.tool = Tool::EmitNvtx,
            "passed for what emit-nvtx promises only, which is kernels, user-ranges",
        ),
        (|it| it.stand_in = true, "was a stand-in"),
        (|it| it.setup.budget = Some(100), "only a full sweep"),
        (|it| it.setup.selection.filtered = true, "only a full sweep"),
        (
            |it| it.setup.shard = Some(Shard::WHOLE),
            "only a full sweep",
        ),
        (|it| it.setup.pool += 1, "only a full sweep"),
        (|it| it.signature = None, "only the C++ tier"),
    ];
    for (change, reason) in table {
        let outcome = changed(change);
        let (plain, strict) = (against(&outcome, None), decide(&outcome, None, TODAY, SHIP));
        assert_has(&plain.release.reason, reason);
        let expected = match reason.contains("passed") {
            true => ["0 ship"; 2],
            false => ["0 inconclusive", "4 inconclusive ship"],
        };
        assert_eq!([summary(&plain), summary(&strict)], expected, "{reason}");
    }
    assert_eq!(
        summary(&decide(&changed(fail), None, TODAY, SHIP)),
        "1 block no_failures"
    );
}

#[test]
fn a_run_ships_only_with_its_times_results_and_first_calls_checked() {
    use Subject::*;
    let without = |subject, device| {
        let outcome = changed(|it| {
            it.setup.device = device;
            it.checks.compared.remove(&subject);
        });
        (
            summary(&against(&outcome, None)) == "0 ship",
            outcome.unchecked().len(),
        )
    };
    for subject in [
        FirstCalls,
        Process,
        Results,
        HostTimes,
        KernelTimes,
        Durations,
        Order,
    ] {
        assert_eq!(without(subject, Device::Cuda), (false, 1), "{subject:?}");
    }
    assert_eq!(without(Shapes, Device::Cuda), (true, 1));
    assert_eq!(without(KernelTimes, Device::Cpu), (true, 0));

    let busy = changed(|it| drop(it.checks.too_busy.insert(Durations, "why".to_owned())));
    assert_has(
        &against(&busy, None).release.reason,
        "the machine was too busy (why)",
    );
    assert_eq!(
        summary(&decide(&busy, None, TODAY, SHIP)),
        "4 inconclusive ship"
    );
}

#[test]
fn the_overhead_is_gated_only_on_request() {
    let pace = |has_details, profiled_ns| Pace {
        has_details,
        plain_ns: 100,
        reference_ns: 200,
        profiled_ns,
    };
    let measured = changed(|it| {
        it.checks.paces = vec![
            pace(false, 190),
            pace(true, 900),
            pace(false, 120),
            pace(false, 150),
        ]
    });
    let at_most = |outcome, overhead| {
        summary(&decide(
            outcome,
            None,
            TODAY,
            Demands {
                ship: false,
                overhead,
            },
        ))
    };
    assert_eq!(at_most(&measured, None), "0 ship");
    assert_eq!(at_most(&measured, Some(0.5)), "0 ship");
    assert_eq!(at_most(&measured, Some(0.49)), "1 block overhead");
    let unmeasured = sweep();
    assert_eq!(
        at_most(&unmeasured, Some(9.0)),
        "4 inconclusive overhead_known"
    );
}

#[test]
fn waivers_are_counted_and_must_match() {
    let baseline = |waivers: &[(&str, &str)]| {
        let waiver = |(case, torch): &(&str, &str)| {
            format!(
                "[[waivers]]\ncase = '{case}'\nreason = 'r'\nexpires = 2999-01-01\ntorch = '{torch}'\n"
            )
        };
        let sections = format!(
            "[cuda.'2.11.0']\nfull_sweep = true\ncases = ['{GAP} SKIP no_work']\n\
            [cpu.'2.6.0']\nfull_sweep = true\ncases = ['old PASS']"
        );
        format!(
            "schema = 1\n{}{sections}",
            String::from_iter(waivers.iter().map(waiver))
        )
    };
    let one = changed(fail);
    for torch in ["2.11.0", "2.11.0+cu130"] {
        let decision = against(&one, Some(&baseline(&[("*", torch)])));
        assert_eq!(summary(&decision), "0 ship");
        assert_has(&decision.release.reason, "passed; 1 failure waived");
    }
    let two = changed(|it| {
        it.cases[98..]
            .iter_mut()
            .for_each(|case| case.verdict = Failure::NeverReached.into())
    });
    assert_eq!(
        summary(&against(&two, Some(&baseline(&[("*", "2.11.0")])))),
        "0 inconclusive"
    );

    let waivers = [
        ("typo", "2.11.0"),
        ("*", "2.11"),
        ("*", "2.11.0+cpu"),
        ("old", "2.6.0+cpu"),
        (GAP, "2.11.0"),
    ];
    let decision = against(&one, Some(&baseline(&waivers)));
    assert_eq!(summary(&decision), "1 block no_failures");
    let unmatched = decision
        .comparison
        .unmatched_waivers
        .iter()
        .map(|it| &it.case);
    assert_eq!(Vec::from_iter(unmatched), ["typo", "*", "*"]);
}
