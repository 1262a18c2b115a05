//! distilgpt2, trained and generating, against torch.profiler. It needs what `.ci/extras`
//! installs.

use serde_json::json;

use super::recorded::{
    Ranges, WITH_EXTRAS, after, assert_same_tree, profile, python, quietly, reference,
};
use crate::support::{Out, rows};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Program(WITH_EXTRAS): a_real_model_matches_the_reference];
    all.extend(tests![Gpu:
        its_eager_gpu_kernels_have_the_references_owners,
        its_compiled_gpu_kernels_have_the_references_owners,
        its_replayed_gpu_kernels_are_under_their_captors,
    ]);
    all
}

/// A kernel's name, and its owner's.
type Owned = (String, Option<String>);

fn a_real_model_matches_the_reference() {
    let (out, command) = (
        Out::new(),
        after(&[WITH_EXTRAS], python("real_model.py", &["cpu", "eager"])),
    );
    let ran = quietly(&profile(&out, &[], command.clone()));
    let (ranges, (printed, seen)) = (Ranges::of(&out), reference(&command, |command| command));
    assert_eq!(ran.stdout, printed);
    assert_same_tree(&ranges, &seen);
    assert!(ranges.measured_tree().len() > 5000);
    let layers = ranges.values("AddmmBackward0", "layer");
    assert_eq!(layers.as_array().unwrap().len(), 2 * 6 * 4);
    assert_eq!(
        (&layers[0], &layers[23]),
        (
            &json!("transformer.h.5.mlp.c_proj"),
            &json!("transformer.h.0.attn.c_attn")
        )
    );
}

/// Checks the operators, the kernels' names and the ledger. Returns our kernels and the reference's.
fn on_the_gpu(mode: &str) -> [Vec<Owned>; 2] {
    let out = Out::new();
    let command = after(&[WITH_EXTRAS], python("real_model.py", &["cuda", mode]));
    let ran = quietly(&profile(&out, &[], command.clone()));
    let ledger = out
        .analysis()
        .ledger(&["attributed_ns", "kernel_ns", "partial"]);
    assert!(
        ledger[0].as_f64().unwrap() >= 0.999 * ledger[1].as_f64().unwrap() && ledger[2] == false,
        "{ledger}"
    );
    let (ranges, (printed, seen)) = (Ranges::of(&out), reference(&command, |command| command));
    assert_eq!(ran.stdout, printed);
    assert_same_tree(&ranges, &seen);

    let start = ranges.named("measured").next().unwrap().time.start;
    let sql = format!("SELECT stack_id, name FROM kernels WHERE start > {start}");
    let owned = |row: &String| {
        let (id, name) = row.split_once('|').unwrap();
        let mut around = ranges.outward(ranges.with_id(id.parse().unwrap()));
        let owner = around.find(|range| range.is_native());
        (name.to_owned(), owner.map(|range| range.name.clone()))
    };
    let mut both: [Vec<Owned>; 2] = [
        rows(&out.database(), &sql).iter().map(owned).collect(),
        serde_json::from_value(seen["kernels"].clone()).unwrap(),
    ];
    both.iter_mut().for_each(|kernels| kernels.sort());
    let names = both.each_ref().map(|kernels| {
        let names = kernels.iter().map(|(name, _)| (name.clone(), None));
        names.collect::<Vec<_>>()
    });
    assert_eq!(only_ours(names), []);
    assert_eq!(both[0].len(), both[1].len());
    let sql = format!("SELECT count(*) FROM memory_copies WHERE start > {start}");
    let copies: usize = rows(&out.database(), &sql)[0].parse().unwrap();
    assert_eq!(both[0].len() + copies, seen["work"]);
    println!(
        "{mode}: {} kernels; attributed and all ns: {ledger}",
        both[0].len()
    );
    assert!(both[0].len() > 500);
    both
}

/// The kernels of ours that are left once each of the reference's has taken its like.
fn only_ours([mut ours, theirs]: [Vec<Owned>; 2]) -> Vec<Owned> {
    for kernel in theirs {
        if let Some(index) = ours.iter().position(|other| *other == kernel) {
            ours.swap_remove(index);
        }
    }
    ours
}

fn its_eager_gpu_kernels_have_the_references_owners() {
    assert_eq!(only_ours(on_the_gpu("eager")), []);
}

fn its_compiled_gpu_kernels_have_the_references_owners() {
    let both = on_the_gpu("compiled");
    assert!(both[0].iter().any(|(name, _)| name.starts_with("triton_")));
    assert_eq!(only_ours(both), []);
}

/// The reference gives a replay's kernels to the compiled function. Its products have operators.
fn its_replayed_gpu_kernels_are_under_their_captors() {
    let moved = only_ours(on_the_gpu("graph"));
    let owners = || moved.iter().map(|(_, owner)| owner.as_deref().unwrap());
    assert!(owners().filter(|&owner| owner == "aten::mm").count() >= 2 * 6 * 4);
    assert!(
        owners().all(|owner| owner.starts_with("aten::")),
        "{moved:#?}"
    );
}
