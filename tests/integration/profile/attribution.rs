//! Layers, overloads, shapes and lines, forward and backward, on a CPU.

use serde_json::{Value, json};

use super::recorded::{Ranges, assert_same_tree, profile, python, quietly, reference};
use crate::support::{Out, location, rows};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        modules_have_their_layer_and_operators_their_overload,
        layers_of_several_models_stay_apart,
        shapes_dtypes_and_lines_are_recorded_on_request,
        backward_nodes_have_their_forward_layer_and_line,
        backward_on_a_worker_thread_is_under_the_users_range,
        compiled_code_matches_the_reference_cold_and_warm,
    ]
}

fn modules_have_their_layer_and_operators_their_overload() {
    let ranges = Ranges::of(&Out::of("layers.py", &[]));
    let layers = |name| -> Value {
        ranges
            .named(name)
            .map(|range| ranges.layer(range))
            .collect()
    };
    let attention = [0, 1, 2, 3].map(|index| format!("encoder.layers.{index}.self_attn"));
    assert_eq!(
        ranges.values("nn.Module.MultiheadAttention.forward", "layer"),
        json!([attention.clone(), attention].concat())
    );
    assert_eq!(layers("aten::sin"), json!(["early", "early", "early"]));
    assert_eq!(layers("aten::cos"), json!(["body.1", "body.1"]));
    assert_eq!(layers("aten::exp"), json!(["heads.late"]));
    assert_eq!(layers("aten::tan"), json!([null, null]));

    assert_eq!(
        ranges.values("aten::xlogy", "overload"),
        json!(["Scalar_Other", "Tensor", "OutTensor"])
    );
    assert_eq!(ranges.values("aten::exp", "overload"), json!(["default"]));
    for key in ["shapes", "dtypes", "source"] {
        assert_eq!(ranges.values("aten::exp", key), json!([null]));
    }
}

fn shapes_dtypes_and_lines_are_recorded_on_request() {
    let (out, command) = (Out::new(), python("inputs.py", &[]));
    quietly(&profile(&out, &["--shapes", "--lines"], command.clone()));
    let (ranges, (_, seen)) = (Ranges::of(&out), reference(&command, |command| command));
    assert_same_tree(&ranges, &seen);

    // torch.profiler writes an empty list for what is no tensor.
    let theirs = seen["shapes"].as_array().unwrap().iter();
    let theirs: Vec<_> = theirs
        .filter(|row| row[0].as_str().unwrap().starts_with("aten::"))
        .cloned()
        .collect();
    let ours = ranges
        .all()
        .iter()
        .filter(|range| range.name.starts_with("aten::"));
    let ours: Vec<_> = ours
        .filter(|range| ranges.outward(range).any(|outer| outer.name == "measured"))
        .map(|range| {
            let text = range.extdata["shapes"]
                .as_str()
                .unwrap()
                .replace("null", "[]");
            json!([range.name, text.parse::<Value>().unwrap()])
        })
        .collect();
    assert_eq!(ours, theirs);
    assert_eq!(
        ranges.values("aten::index_select", "dtypes"),
        json!([r#"["float32",null,"int64"]"#])
    );
    assert_eq!(
        ranges.values("aten::cat", "shapes")[0],
        "[[[3,5],[1,5]],null]"
    );
    assert_eq!(
        ranges.values("aten::cat", "dtypes")[0],
        r#"[["float32","float16"],null]"#
    );
    assert_eq!(ranges.values("aten::neg", "shapes")[0], "[null]");

    let line = json!([location("inputs.py", "a @ b")]);
    assert_eq!(ranges.values("aten::matmul", "source"), line);
    assert_eq!(ranges.values("MmBackward0", "source"), line);
}

fn backward_nodes_have_their_forward_layer_and_line() {
    let ranges = Ranges::of(&Out::of("backward.py", &[]));
    let [direct, checkpointed] =
        ["return layer(x)", "return checkpoint("].map(|text| location("backward.py", text));
    let under = |node: &str, range: &str| -> Vec<_> {
        let nodes = ranges.named(node);
        nodes
            .filter(|node| ranges.outward(node).any(|outer| outer.name == range))
            .collect()
    };
    for (node, range, count, layer, line) in [
        ("TanBackward0", "tan", 20, "tan_layer", Some(&direct)),
        ("ExpBackward0", "exp", 20, "exp_layer", Some(&direct)),
        ("LogBackward0", "log", 1, "log_layer", Some(&checkpointed)),
        ("SqrtBackward0", "sqrt", 1, "sqrt_layer", None),
        ("TanhBackward0", "retained", 2, "tanh_layer", Some(&direct)),
        ("SinBackward0", "first", 1, "sin_layer", Some(&direct)),
        ("CosBackward0", "second", 1, "sin_layer", Some(&direct)),
    ] {
        assert_eq!(
            (under(node, range).len(), ranges.named(node).count()),
            (count, count),
            "{node}"
        );
        for found in ranges
            .named(node)
            .flat_map(|node| ranges.outward(node).take(2))
        {
            assert_eq!(found.extdata["layer"], layer, "{}", found.extdata);
            assert!(
                line.is_none_or(|line| found.extdata["source"] == **line),
                "{}",
                found.extdata
            );
        }
    }
    let unpaired = ranges
        .all()
        .iter()
        .filter(|range| range.extdata["unpaired"] == true);
    let unpaired: Vec<_> = unpaired
        .map(|range| (&*range.name, &range.extdata["source"]))
        .collect();
    assert_eq!(unpaired, [("torch::autograd::GraphRoot", &Value::Null)]);
}

fn backward_on_a_worker_thread_is_under_the_users_range() {
    let out = Out::of("deep_backward.py", &[]);
    let sql = "SELECT tid != pid, extdata LIKE '{\"message\":\"around/torch.Tensor.backward/%' \
        FROM regions WHERE extdata LIKE '%/SinBackward0:#%'";
    assert_eq!(rows(&out.database(), sql), ["1|1"]);
}

fn compiled_code_matches_the_reference_cold_and_warm() {
    // Inductor cannot cope with the quotes in the name of an `Out`.
    let (cache, command) = (tempfile::tempdir().unwrap(), python("compiled.py", &[]));
    let cached = |command: duct::Expression| command.env("TORCHINDUCTOR_CACHE_DIR", cache.path());
    let runs = [(); 2].map(|()| {
        let out = Out::new();
        (
            quietly(&cached(profile(&out, &[], command.clone()))).stdout,
            Ranges::of(&out),
        )
    });
    let (printed, seen) = reference(&command, cached);
    // The second number counts hits in Inductor's cache.
    assert_eq!(
        [&runs[0].0.replace(" 0\n", " 1\n"), &runs[1].0],
        [&printed; 2]
    );
    assert_ne!(runs[0].0, printed);
    for (_, ranges) in &runs {
        assert_same_tree(ranges, &seen);
        assert_eq!(ranges.named("torch.compile.fused").count(), 2);
        let is_trial = |name| {
            ranges
                .named(name)
                .map(|range| range.extdata["autotuning"] == true)
        };
        assert_eq!(is_trial("aten::neg").min(), Some(true));
        assert_eq!(is_trial("aten::mm").max(), Some(false));
    }
}

fn layers_of_several_models_stay_apart() {
    let ranges = Ranges::of(&Out::of("several_models.py", &[]));
    let layers = ["Softsign", "Tanh", "ReLU", "Sigmoid"]
        .map(|class| ranges.values(&format!("nn.Module.{class}.forward"), "layer")[0].clone());
    assert_eq!(layers, ["net", "net", "Critic.net", "Critic#2.net"]);
}
