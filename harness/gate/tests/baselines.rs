//! Baselines, waivers and blessing.

use std::fs;

use super::*;
use crate::gate::bless;

const OP: &str = "torch.ops.aten.op0";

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
}
