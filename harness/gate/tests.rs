//! Gates, baselines, waivers, the release verdict and merging, on made-up outcomes.

use std::fs;
use std::path::{Path, PathBuf};

use jiff::civil::date;

use super::{Baseline, Decision, bless, decide, exit, is_clean, merge};
use crate::model::{
    CaseResult, Catch, Device, Failure, Gate, Outcome, Plan, Planting, Rule, Sentinels, Shard,
    Signature, SkipCategory, Tool, Verdict,
};

const TODAY: jiff::civil::Date = date(2030, 1, 31);
const OP: &str = "torch.ops.aten.op0";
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
    let Plan { setup, cases, .. } = Plan::of_names(&names);
    let passed = |case| CaseResult {
        kernels: 1,
        ..CaseResult::new(case, Verdict::Pass)
    };
    let mut outcome = Outcome {
        setup,
        tracer: Some("cupti".to_owned()),
        stand_in: false,
        signature: Some(Signature::Full),
        probe: Some(Sentinels([2; 4])),
        faults: Vec::new(),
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
    decide(outcome, baseline.map(parse).as_ref(), TODAY, false)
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

/// The file's text after `outcome` was blessed into `old`.
fn blessed(outcome: &Outcome, old: Option<&str>) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("b.toml");
    old.inspect(|text| fs::write(&file, text).unwrap());
    let refusal = bless(&file, outcome, &against(outcome, old).breaches).err();
    let text = fs::read_to_string(file).ok();
    assert!(
        refusal.is_none() || text.as_deref() == old,
        "a refusal changed the file"
    );
    refusal.map_or_else(|| Ok(text.unwrap()), |error| Err(format!("{error:#}")))
}

fn baseline() -> String {
    blessed(&sweep(), None).unwrap()
}

fn waived(fields: &str) -> String {
    format!(
        "{}\n[[waivers]]\ncase = \"nn.Module.Linear.*\"\nreason = \"known\" # ask Ann\n{fields}\n",
        baseline()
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
    let table: [(Change, &str); 15] = [
        (|_| {}, ships),
        (
            |it| it.setup.device = Device::Cpu,
            "passed, for operators only, with no",
        ),
        (|it| skip(it, MODULE, NeedsGpu), ships),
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
            "only optrace's can say ship",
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
        let (plain, strict) = (against(&outcome, None), decide(&outcome, None, TODAY, true));
        assert_has(&plain.release.reason, reason);
        let expected = match reason.contains("passed") {
            true => ["0 ship"; 2],
            false => ["0 inconclusive", "4 inconclusive ship"],
        };
        assert_eq!([summary(&plain), summary(&strict)], expected, "{reason}");
    }
    assert_eq!(
        summary(&decide(&changed(fail), None, TODAY, true)),
        "1 block no_failures"
    );
}

#[test]
fn a_baseline_that_cannot_vouch_for_the_run_does_not_ship() {
    let all = baseline();
    assert_eq!(
        against(&sweep(), Some(&all)).release.reason,
        "a full sweep on the C++ tier passed"
    );
    let without_the_skip = all.replace(&format!("  \"{GAP} SKIP no_work\",\n"), "");
    for (text, expected, reason) in [
        (
            all.replace("= true", "= false"),
            "0 inconclusive",
            "is of a sample",
        ),
        (
            all.replace("2.11.0\"]", "2.10.0\"]"),
            "4 inconclusive baseline_key",
            "baseline_key",
        ),
        (
            all.replace("[cuda", "[rocm"),
            "4 inconclusive baseline_key",
            "baseline_key",
        ),
        (
            without_the_skip,
            "0 inconclusive",
            "the baseline does not have it",
        ),
    ] {
        let decision = against(&sweep(), Some(&text));
        assert_eq!(summary(&decision), expected);
        assert_has(&decision.release.reason, reason);
        let text = blessed(&sweep(), Some(&text)).unwrap();
        assert_eq!(summary(&against(&sweep(), Some(&text))), "0 ship");
    }
}

#[test]
fn a_pass_that_is_skipped_vanishes_or_loses_its_kernels_blocks() {
    let (all, vanish) = (baseline(), |it: &mut Outcome| {
        it.cases.retain(|case| case.name != MODULE)
    });
    let table: [(Change, &str); 3] = [
        (
            |it| skip(it, MODULE, SkipCategory::NeedsGpu),
            "it is skipped now: needs_gpu: why",
        ),
        (vanish, "it has vanished"),
        (
            |it| case(it, MODULE).kernels = 0,
            "it launches no kernel now",
        ),
    ];
    for (change, why) in table {
        let decision = against(&changed(change), Some(&all));
        let lost = &decision.comparison.no_longer_tested;
        assert_eq!(summary(&decision), "1 block still_tested");
        assert_eq!(
            (lost.len(), &*lost[0].name, &*lost[0].why),
            (1, MODULE, why)
        );
        let text = blessed(&changed(change), Some(&all)).unwrap();
        assert_eq!(summary(&against(&changed(change), Some(&text))), "0 ship");
    }
    let lost = |outcome: Outcome| {
        against(&outcome, Some(&all))
            .comparison
            .no_longer_tested
            .len()
    };
    assert_eq!(
        lost(changed(|it| skip(it, MODULE, SkipCategory::NotRun))),
        0
    );
    assert_eq!(lost(changed(|it| drop(it.cases.remove(0)))), 0);
    assert_eq!(
        lost(changed(|it| {
            vanish(it);
            it.setup.budget = Some(99)
        })),
        0
    );
    for shard in [1, 2].map(|index| Shard { index, count: 2 }) {
        let part = changed(|it| {
            vanish(it);
            it.setup.shard = Some(shard)
        });
        assert_eq!(lost(part), usize::from(shard.holds(MODULE)));
    }
}

#[test]
fn a_new_pass_is_listed() {
    for mark in ["SKIP needs_gpu", "FAIL"] {
        let text = baseline().replace(&format!("{OP} PASS kernels"), &format!("{OP} {mark}"));
        let decision = against(&sweep(), Some(&text));
        assert_eq!(summary(&decision), "0 ship");
        assert_eq!(decision.comparison.newly_passing, [OP]);
    }
}

#[test]
fn a_failure_blocks_unless_its_waiver_is_in_date() {
    let (in_date, failing) = (waived("expires = 2030-01-31"), changed(fail));
    assert_eq!(
        against(&sweep(), Some(&in_date))
            .comparison
            .unexpected_passes,
        [MODULE]
    );
    let waiver = against(&failing, Some(&in_date)).comparison.waived[MODULE].to_string();
    assert_eq!(waiver, "waived until 2030-01-31: known");
    // That the baseline then knows of the failure does not excuse it.
    let knowing = blessed(&failing, Some(&in_date)).unwrap();
    assert_has(&knowing, &format!("{MODULE} FAIL"));
    for (old, new, expected) in [
        (
            "= 2030-01-31\n",
            "= \"2030-01-31\"\ndevice = \"cuda\"\ntorch = \"2.11.0\"\n",
            "0 ship",
        ),
        (
            "= 2030-01-31\n",
            "= 2030-01-30\n",
            "1 block no_failures waivers_in_date",
        ),
        ("# ask Ann", "\ndevice = \"cpu\"", "1 block no_failures"),
        ("# ask Ann", "\ntorch = \"2.10.0\"", "1 block no_failures"),
        ("Linear.*", "ReLU.*", "1 block no_failures"),
        ("Linear.*", "{Linear,ReLU}.*", "1 block no_failures"),
    ] {
        let (header, body) = knowing.split_once("schema").unwrap();
        let text = format!("{header}schema{}", body.replace(old, new));
        assert_eq!(summary(&against(&failing, Some(&text))), expected, "{new}");
    }
}

#[test]
fn blessing_keeps_waivers_comments_and_other_sections() {
    let before = waived("expires = 2999-01-31");
    assert_eq!(blessed(&sweep(), Some(&before)).unwrap(), before);
    let after = blessed(
        &changed(|it| it.setup.torch = "2.12.0".into()),
        Some(&before),
    )
    .unwrap();
    assert_has(&after, "[cuda.\"2.12.0\"]");
    assert!(before.lines().all(|line| after.contains(line)));
    assert_eq!(
        after
            .matches(&format!("  \"{MODULE} PASS kernels\",\n"))
            .count(),
        2
    );
}

#[test]
fn an_incomplete_or_failing_run_is_never_blessed() {
    let all = baseline();
    let table: [(Change, &str); 7] = [
        (fail, "a failure needs a waiver"),
        (
            |it| it.faults.push(Gate::Reference.breach("")),
            "the gate reference does not hold",
        ),
        (
            |it| it.setup.shard = Some(Shard::WHOLE),
            "this is one shard",
        ),
        (
            |it| it.setup.selection.filtered = true,
            "a name filter left cases out",
        ),
        (|it| it.stand_in = true, "the GPU's tracer was a stand-in"),
        (
            |it| it.setup.method.rule = Rule::Overlap,
            "is a baseline for --profiler optrace --verdict exact",
        ),
        (
            |it| it.cases.truncate(40),
            "a sample that lacks 60 of the baseline's cases",
        ),
    ];
    for (change, cause) in table {
        assert_has(&blessed(&changed(change), Some(&all)).unwrap_err(), cause);
    }
    let sample = blessed(&changed(|it| it.setup.budget = Some(100)), Some(&all));
    assert_has(&sample.unwrap(), "full_sweep = false");
}

#[test]
fn a_baseline_is_of_one_method_once_it_holds_anything() {
    let theirs = changed(|it| it.setup.method.tool = Tool::EmitNvtx);
    let takes = |text: &str| {
        let baseline = Baseline::parse(text.to_owned(), "b.toml".as_ref()).unwrap();
        [&sweep(), &theirs].map(|it| baseline.check_method(it.setup.method).is_ok())
    };
    assert_eq!(takes("schema = 1"), [true, true]);
    assert_eq!(takes(&baseline()), [true, false]);
    assert_eq!(takes(&blessed(&theirs, None).unwrap()), [false, true]);
    assert_eq!(takes("schema = 1\nprofiler = \"emit-nvtx\""), [false, true]);
    assert_eq!(takes("schema = 1\nverdict = \"overlap\""), [false, false]);
    let waiver = "schema = 1\n[[waivers]]\ncase = \"a\"\nreason = \"r\"\nexpires = 2999-01-01";
    assert_eq!(takes(waiver), [true, false]);
}

#[test]
fn a_damaged_baseline_names_the_file_the_line_and_the_cause() {
    let section = |cases: &str| {
        format!("schema = 1\n[cuda.\"2.11.0\"]\nfull_sweep = true\ncases = [\n\"a PASS\",\n{cases}")
    };
    let waiver = |fields: &str| format!("schema = 1\n\n[[waivers]]\ncase = \"a\"\n{fields}");
    let second = "reason = \"r\"\nexpires = 2999-01-01\n[[waivers]]\ncase = \"[z-a]\"\nreason = \"r\"\nexpires = 2999-01-01";
    for (text, cause) in [
        (String::new(), "line 1: missing field `schema`"),
        (
            "schema = 2\nnew = 1".to_owned(),
            "is in format 2; upgrade optrace",
        ),
        (section(""), "unclosed array"),
        (
            section("\"b PAS\"]"),
            "line 6: `b PAS` does not end in PASS",
        ),
        (section("\"PASS\"]"), "line 6: `PASS` names no case"),
        (
            section("\"b SKIP other\"]"),
            "line 6: unknown variant `other`",
        ),
        (section("\"a FAIL\"]"), "line 6: a is listed twice"),
        (waiver(second), "line 7: `[z-a]` is no valid pattern"),
        (waiver("reason = \"r\""), "line 3: missing field `expires`"),
        (
            waiver("reason = \" \"\nexpires = 2999-01-01"),
            "line 3: the waiver of a gives no reason",
        ),
        (
            waiver("reason = \"r\"\nexpires = \"01/02/2999\""),
            "`01/02/2999`, which is no date",
        ),
        (
            waiver("reason = \"r\"\nexpiry = 2999-01-01"),
            "line 6: unknown field `expiry`",
        ),
    ] {
        let error = format!(
            "{:#}",
            Baseline::parse(text, "b.toml".as_ref()).err().unwrap()
        );
        assert!(error.starts_with("b.toml is "), "{error}");
        assert_has(&error, cause);
    }
    assert!(Baseline::read(Path::new("no such baseline")).is_err());
}

fn shards(count: u16) -> Vec<(PathBuf, Outcome)> {
    let part = |index| {
        let shard = Shard { index, count };
        let outcome = changed(|it| {
            it.cases.retain(|case| shard.holds(&case.name));
            it.setup.shard = Some(shard);
        });
        (format!("{index}.json").into(), outcome)
    };
    (1..=count).map(part).collect()
}

#[test]
fn merged_shards_are_the_whole_run() {
    let whole = merge(shards(3).into_iter().rev().collect()).unwrap();
    assert_eq!(format!("{whole:?}"), format!("{:?}", sweep()));
    assert!(merge(vec![("whole.json".into(), sweep())]).is_ok());
}

#[test]
fn what_is_wrong_with_one_shard_survives_the_merge() {
    for weak in 0..3 {
        let mut parts = shards(3);
        let part = &mut parts[weak].1;
        part.faults.push(Gate::ProfilerExit.breach("9"));
        part.self_test.push(planted(Catch::Missed));
        (part.signature, part.probe) = (Some(Signature::ForwardOnly), Some(Sentinels([1; 4])));
        (part.stand_in, part.tracer) = (true, None);
        let whole = merge(parts).unwrap();
        assert_eq!(
            summary(&against(&whole, None)),
            "1 block profiler_exit backward_sentinel self_test"
        );
        assert_eq!(
            (whole.stand_in, whole.probe, whole.tracer),
            (true, Some(Sentinels([1; 4])), sweep().tracer)
        );
    }
}

#[test]
fn missing_doubled_mixed_and_damaged_shards_are_refused_by_name() {
    type Damage = fn(&mut Vec<(PathBuf, Outcome)>);
    let table: [(Damage, &str); 11] = [
        (|all| drop(all.remove(1)), "shard 2/3 is missing"),
        (|all| all.truncate(1), "2 shards are missing: 2/3, 3/3"),
        (
            |all| all.push(all[1].clone()),
            "shard 2/3 is given twice: 2.json and 2.json",
        ),
        (
            |all| all[1] = shards(2).remove(1),
            "1.json is shard 1/3 and 2.json is shard 2/2",
        ),
        (
            |all| all[2].1.setup.seed = 2,
            "1.json and 3.json are of different environments:\n    seed: 1 and 2",
        ),
        (
            |all| all[2].1.setup.torch = "2.12.0".into(),
            "torch: \"2.11.0+cu130\" and \"2.12.0\"",
        ),
        (
            |all| all[2].1.setup.driver = Some("580.1".into()),
            "driver: null and \"580.1\"",
        ),
        (
            |all| all[2].1.setup.method.rule = Rule::Overlap,
            "verdict_rule: \"exact\" and \"overlap\"",
        ),
        (
            |all| (all[0].1.tracer, all[2].1.tracer) = (None, Some("other".into())),
            "tracer: cupti and other",
        ),
        (
            |all| all[2].1.cases[0] = all[0].1.cases[0].clone(),
            "3.json is damaged: ",
        ),
        (
            |all| drop(all[2].1.cases.pop()),
            "are not the 100 that were planned",
        ),
    ];
    for (damage, cause) in table {
        let mut parts = shards(3);
        damage(&mut parts);
        assert_has(&merge(parts).unwrap_err().to_string(), cause);
    }
}
