//! Probes, crashes and retries: what whole attempts add up to.

use super::super::History;
use super::*;

const ADD_NAME: &str = "torch.ops.aten.add.Tensor";

fn both() -> Evidence {
    attempt(&[LINEAR, ADD], &[LINEAR, ADD])
}

/// The profiler has a wrong kernel in the linear case.
fn one_failing() -> Evidence {
    attempt(&[LINEAR, ADD], &[&LINEAR.replace("* relu", "* gelu"), ADD])
}

fn dies_in(log: &mut Log, case: &str) {
    log.get_mut(case).unwrap().done = false;
}

fn blind(log: &mut Log, probe: &str) {
    let events = &mut log.get_mut(probe).unwrap().events;
    events.retain(|event| event.kind == EventKind::Operator);
}

fn outcome(attempts: &[Evidence]) -> Outcome {
    let mut history = History::default();
    for (number, evidence) in (1..).zip(attempts) {
        history.add(number, Findings::of(evidence));
    }
    history.outcome(&Plan::of_names(&["linear", ADD_NAME]))
}

/// The statuses of the two cases, and then the gates that the attempts breach.
fn summary(attempts: &[Evidence]) -> String {
    let Outcome { cases, faults, .. } = outcome(attempts);
    let mut words: Vec<_> = cases.iter().map(|case| case.status().name()).collect();
    words.extend(faults.iter().map(|fault| fault.gate.name()));
    let mut gates = words.split_off(2);
    gates.dedup();
    [words, gates].concat().join(" ")
}

#[test]
fn a_fault_of_the_profiler_breaches_a_gate_that_no_retry_mends() {
    type Damage = fn(&mut Evidence);
    let faults: [(Damage, &str); 6] = [
        (|_| {}, "PASS PASS"),
        (
            |it| it.failures.profiler = Some("9".into()),
            "PASS PASS profiler_exit",
        ),
        (
            |it| it.recording.unreadable = Some("why".into()),
            "FAIL FAIL trace_readable",
        ),
        (
            |it| it.recording.losses.push("why".into()),
            "PASS PASS trace_whole",
        ),
        (|it| it.kernel("mul").work = Work::Copy, "PASS PASS probe"),
        (
            |it| it.range("optrace.case probe").marker = Marker::parse("x"),
            "PASS PASS probe",
        ),
    ];
    for (damage, expected) in faults {
        assert_eq!(summary(&[both().with(damage), both()]), expected);
    }
    let on_a_cpu = both().with(|it| {
        (it.device, it.kernel("mul").work) = (Device::Cpu, Work::Copy);
        let probe = Arc::make_mut(&mut it.reference)
            .get_mut(FIRST_PROBE)
            .unwrap();
        probe
            .events
            .iter_mut()
            .find(|it| it.name == "mul")
            .unwrap()
            .name = "Memcpy DtoD".into();
    });
    assert_eq!(summary(&[on_a_cpu]), "PASS PASS");
}

#[test]
fn the_fallback_tier_fails_every_case_that_would_pass() {
    let warned = |text: &str| both().with(|it| it.recording.warnings.push(text.to_owned()));
    assert_eq!(
        summary(&[warned("the C++ tier is unavailable: no g++")]),
        "FAIL FAIL sentinels"
    );
    assert_eq!(summary(&[warned("something else")]), "PASS PASS");
    let fallback = warned("the C++ tier is unavailable");
    fallback.without_event("gemm").gives("SKIP");
}

#[test]
fn the_weakest_attempt_gives_the_signature() {
    let forward_only = both().with(|it| {
        let ranges = &mut it.process().ranges;
        for range in ranges.iter_mut().filter(|it| it.name() == "AccumulateGrad") {
            range.marker.frames[1].location = "aten.nested:0".into();
        }
        it.recording.is_stand_in = true;
        Arc::make_mut(&mut it.profiled)
            .get_mut(PROBE)
            .unwrap()
            .tracer = Some("cupti".into());
    });
    let full = outcome(&[both()]);
    assert_eq!(
        (full.signature, full.stand_in),
        (Some(Signature::Full), false)
    );
    for attempts in [[both(), forward_only.clone()], [forward_only, both()]] {
        let weak = outcome(&attempts);
        assert_eq!(
            (weak.signature, weak.stand_in),
            (Some(Signature::ForwardOnly), true)
        );
        assert_eq!(
            (weak.probe, weak.tracer.as_deref()),
            (Some(Sentinels([3, 1, 0, 1])), Some("cupti"))
        );
    }
}

#[test]
fn a_reference_that_is_blind_or_failed_passes_nothing_until_a_retry() {
    type Damage = fn(&mut Evidence);
    let doubts: [Damage; 4] = [
        |it| blind(Arc::make_mut(&mut it.reference), FIRST_PROBE),
        |it| blind(Arc::make_mut(&mut it.reference), PROBE),
        |it| drop(Arc::make_mut(&mut it.reference).remove(PROBE)),
        |it| it.failures.reference = Some("it died".into()),
    ];
    for doubt in doubts {
        let doubted = || {
            both()
                .with(doubt)
                .with(|it| it.kernel("mul").work = Work::Copy)
        };
        assert_eq!(summary(&[doubted(), doubted()]), "SKIP SKIP reference");
        assert_eq!(summary(&[doubted(), both()]), "PASS PASS");
        assert_eq!(summary(&[one_failing().with(doubt), both()]), "FAIL PASS");
        assert_eq!(
            summary(&[both(), attempt(&[], &[]).with(doubt)]),
            "PASS PASS reference"
        );
    }
}

#[test]
fn a_flaky_failure_names_the_side_that_varied() {
    let reference = attempt(&[&LINEAR.replace("* relu", "* gelu"), ADD], &[LINEAR, ADD]);
    for (first, side) in [
        (one_failing(), Side::Profiler),
        (reference, Side::Reference),
    ] {
        let case = outcome(&[first, both()]).cases.remove(0);
        assert_eq!(
            (case.flaky, &case.attempts[1]),
            (Some(side), &Verdict::Pass)
        );
        assert_eq!(
            (case.status(), &case.attempts[0]),
            (Status::Fail, &case.verdict)
        );
    }
    assert!(outcome(&[both()]).cases[0].attempts.is_empty());
}

#[test]
fn a_crash_voids_its_neighbours_and_needs_a_probe_after_it() {
    // The crash may have taken the neighbour's kernel with it, but not have caused its exception.
    let crashed = || one_failing().with(|it| dies_in(Arc::make_mut(&mut it.profiled), ADD_NAME));
    assert_eq!(summary(&[crashed()]), "SKIP FAIL complete");
    assert_eq!(summary(&[both(), crashed()]), "PASS FAIL complete");
    assert_eq!(summary(&[crashed(), both()]), "PASS FAIL");
    let raised = crashed().with(|it| {
        Arc::make_mut(&mut it.profiled)
            .get_mut("linear")
            .unwrap()
            .error = Some("Boom".into())
    });
    assert_eq!(summary(&[raised, both()]), "FAIL FAIL");
    let ended_badly = crashed().with(|it| it.failures.profiler = Some("139".into()));
    assert_eq!(summary(&[ended_badly, both()]), "PASS FAIL");
}

#[test]
fn a_crash_of_the_reference_excuses_nothing_of_the_profilers() {
    let crashed = |evidence: Evidence| {
        evidence.with(|it| dies_in(Arc::make_mut(&mut it.reference), ADD_NAME))
    };
    assert_eq!(summary(&[crashed(both())]), "SKIP SKIP complete");
    assert_eq!(summary(&[crashed(one_failing()), both()]), "FAIL PASS");
    let ended_badly = crashed(both()).with(|it| it.failures.profiler = Some("9".into()));
    assert_eq!(summary(&[ended_badly, both()]), "PASS PASS profiler_exit");
}

#[test]
fn the_cases_that_need_another_attempt_come_in_groups() {
    let again = |evidence: Evidence| {
        let groups = History::default().add(1, Findings::of(&evidence));
        groups
            .iter()
            .map(|group| group.join(" "))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let alone = |names: &str, culprit: Option<&str>| {
        both().with(|it| {
            it.cases = names.split(' ').map(Case::named).collect();
            it.failures.alone = Some("it died".into());
            let started = |case: &str| {
                (
                    case.to_owned(),
                    CaseLog {
                        case: case.to_owned(),
                        ..CaseLog::default()
                    },
                )
            };
            Arc::make_mut(&mut it.alone).extend(culprit.map(started));
        })
    };
    assert_eq!(again(alone("a b c d e", Some("c"))), "a b, d e, c");
    assert_eq!(again(alone("a b c d e f", None)), "a b c, d e f");
    alone("a", None).gives("SKIP workload_runtime_error: it died");
    assert_eq!(
        (again(both()), again(one_failing())),
        (String::new(), "linear".to_owned())
    );
    let three = [LINEAR, "optrace.case scenario.x", ADD];
    let first_fails = attempt(
        &three,
        &[&LINEAR.replace("* relu", "* gelu"), three[1], ADD],
    );
    let crashed = first_fails.with(|it| dies_in(Arc::make_mut(&mut it.reference), ADD_NAME));
    assert_eq!(again(crashed), format!("scenario.x, {ADD_NAME} linear"));
}

#[test]
fn only_an_unsettled_case_without_a_skip_needs_an_attempt() {
    let mut history = History::default();
    history.add(1, Findings::of(&one_failing()));
    let skipped = Case {
        skip: Some(SkipCategory::NoWork.because("why")),
        ..Case::named("skipped")
    };
    let cases = [
        Case::named("linear"),
        Case::named(ADD_NAME),
        Case::named("new"),
        skipped,
    ];
    assert_eq!(
        cases.map(|case| history.needs_an_attempt(&case)),
        [true, false, true, false]
    );
}

#[test]
fn only_rocm_has_its_own_skip_categories() {
    let mut plan = Plan::of_names(&["torch.ops.aten.cudnn_convolution"]);
    plan.cases[0].skip = Some(SkipCategory::WorkloadRuntimeError.because("it raised"));
    let categories = [Device::Cuda, Device::Rocm].map(|device| {
        plan.setup.device = device;
        History::default().outcome(&plan).cases[0]
            .skip_category()
            .unwrap()
            .name()
    });
    assert_eq!(categories, ["workload_runtime_error", "nvidia_only"]);
}
