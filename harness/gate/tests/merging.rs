//! Joining the outcomes of shards.

use std::path::PathBuf;

use super::*;
use crate::gate::merge;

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
