//! What a recording holds so that `analyze` can say why a step is slow.

use serde_json::json;

use super::fake_gpu::{on_fake_gpu, with_driver};
use super::recorded::{Ranges, quietly};
use crate::support::{Out, assert_has, rows, script};
use crate::tests;

const SCRIPT: &str = "causes/main.py";
/// Each call's range, name, and lines.
const CALLS: &str = "SELECT substr(r.extdata ->> 'message', 1, instr(r.extdata ->> 'message', ':#') - 1), \
    c.name, c.extdata ->> 'source', c.extdata ->> 'user_source' FROM regions c JOIN regions r \
    ON r.stack_id = c.parent_stack_id WHERE c.category = 'CUDA_RUNTIME_API' ORDER BY c.start";
/// The marker of the range in which each replayed kernel's graph was launched, and of its owner.
const REPLAYS: &str = "SELECT r.extdata ->> 'message', o.extdata ->> 'message' FROM kernels k \
    JOIN rocpd_kernel_dispatch d ON d.id = k.id JOIN rocpd_event e ON e.id = d.event_id \
    JOIN regions r ON r.stack_id = e.extdata ->> 'replayed_in' JOIN regions o ON o.stack_id = k.stack_id \
    ORDER BY k.start";
const PAGEABLE: &str = "SELECT count(*) FROM rocpd_memory_copy c JOIN rocpd_event e ON e.id = c.event_id \
    WHERE e.extdata ->> 'pageable'";

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        they_are_the_same_without_patches, the_causes_of_a_slow_step_are_recorded];
    all.extend(tests![Gpu: the_causes_are_recorded_on_a_gpu]);
    all
}

/// `file:line` of the script's line that ends in this comment.
fn line_of(name: &str, comment: &str) -> String {
    let text = std::fs::read_to_string(script(name)).unwrap();
    let index = (text.lines()).position(|line| line.ends_with(&format!("  # {comment}")));
    let file = name.rsplit('/').next().unwrap();
    format!("{file}:{}", index.unwrap() + 1)
}

fn line(comment: &str) -> String {
    line_of(SCRIPT, comment)
}

fn the_causes_of_a_slow_step_are_recorded() {
    check_causes("0");
}

fn they_are_the_same_without_patches() {
    check_causes("1");
}

fn check_causes(no_patches: &str) {
    let out = Out::new();
    let command = with_driver(on_fake_gpu(&out, &[], SCRIPT, &["compile"]));
    quietly(&command.env("OPTRACE_NO_PATCHES", no_patches));
    let ranges = Ranges::of(&out);
    check_lines(&ranges);
    check_annotations(&ranges);
    check_collectives(&ranges);
    check_compiles(&ranges);
    check_waits(&out);
    check_notes(&out);
    let scratch = "SELECT scratch_size FROM kernels ORDER BY start";
    assert_eq!(rows(&out.database(), scratch), ["64", "8", "64", "64"]);
    let replays = rows(&out.database(), REPLAYS);
    let owner = "|nn.Module.Net.forward/fake::gemm:#";
    assert_eq!(replays.len(), 2);
    for (row, range) in replays.iter().zip(["first:#", "second:#"]) {
        assert!(row.starts_with(range) && row.contains(owner), "{row}");
    }
}

fn check_lines(ranges: &Ranges) {
    let of = |name: &str| {
        let range = ranges.named(name).next().unwrap();
        json!(["layer", "source", "user_source"].map(|key| &range.extdata[key]))
    };
    let module = |class| of(&format!("nn.Module.{class}.forward"));
    assert_eq!(module("Linear"), json!(["encoder.0", null, line("encode")]));
    assert_eq!(module("Tanh"), json!(["head", null, line("predict")]));
    assert_eq!(
        of("TanhBackward0"),
        json!(["head", "trainer.py:9", line("predict")])
    );
    assert_eq!(
        module("Sigmoid"),
        json!([null, "other/main.py:5", "other/main.py:5"])
    );
    let marker = ranges.values("nn.Module.Sigmoid.forward", "message");
    assert_eq!(
        marker,
        json!(["nn.Module.Sigmoid.forward:#1@main.py:5|torch"])
    );
    assert_eq!(of("waits"), json!([null, line("waits"), line("waits")]));
    let loader = of("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__");
    assert_eq!(loader[2], line("load"));
    assert_eq!(ranges.values("aten::sinh", "stalled_at")[1], line("sleep"));
    assert_eq!(
        ranges.values("nn.Module.Softplus.forward", "stalled_at")[0],
        line("busy")
    );
    assert_eq!(
        ranges.values("aten::cosh", "stalled_at")[0],
        line("no line inside")
    );
    assert_eq!(module("Mish")[2], line("no line inside"));
}

fn check_annotations(ranges: &Ranges) {
    let path = |name| {
        let marker = ranges.values(name, "message")[0]
            .as_str()
            .unwrap()
            .to_owned();
        marker.split(":#").next().unwrap().to_owned()
    };
    assert_eq!(
        ["aten::cos", "aten::tan", "aten::exp"].map(path),
        [
            "phase 1/aten::cos",
            "phase 1/crossing/aten::tan",
            "aten::exp"
        ]
    );
    let phase = line("phase");
    let mut extdata = ranges.named("phase 1").next().unwrap().extdata.clone();
    // On a busy machine, any range can come after a pause.
    extdata.as_object_mut().unwrap().remove("stalled_at");
    assert_eq!(
        extdata,
        json!({"message": format!("phase 1:#1@{phase}|torch"), "user_source": phase, "annotation": true})
    );
}

fn check_collectives(ranges: &Ranges) {
    let of = |name| json!(["bytes", "group", "group_size"].map(|key| ranges.values(name, key)));
    assert_eq!(of("c10d::allreduce_"), json!([[20], ["0"], [1]]));
    assert_eq!(of("c10d::allgather_"), json!([[24], ["1"], [1]]));
    assert_eq!(of("c10d::barrier"), json!([[null], ["0"], [1]]));
    assert_eq!(
        ranges.values("torch.distributed.Work.wait", "user_source")[0],
        line("reduce")
    );
}

fn check_compiles(ranges: &Ranges) {
    let function = json!([format!("doubled ({})", line("defined"))]);
    for name in ["torch.compile.compiling", "torch.compile.recompiling"] {
        assert_eq!(ranges.values(name, "compiled"), function);
        assert_eq!(ranges.values(name, "user_source"), json!([line("compile")]));
    }
    let reason = ranges.values("torch.compile.recompiling", "reason");
    assert_has(
        &reason.to_string(),
        "size mismatch at index 0. expected 2, actual 3",
    );
}

fn check_waits(out: &Out) {
    let rows = |sql| rows(&out.database(), sql);
    let call = |name, comment| format!("waits|{name}|{0}|{0}", line(comment));
    assert_eq!(
        rows(CALLS),
        [
            call("cudaStreamSynchronize", "synchronize"),
            format!(
                "waits|cudaStreamSynchronize|trainer.py:13|{}",
                line("through a library")
            ),
            call("cuStreamSynchronize", "the driver"),
            call("cudaMemcpyAsync", "upload"),
            call("cudaMemcpyAsync", "download"),
        ]
    );
    let long = "SELECT count(*) FROM regions WHERE name LIKE '%Synchronize' AND duration >= 2e6";
    assert_eq!(rows(long), ["3"]);
    let owned = "SELECT count(*) FROM memory_copies JOIN regions r USING (stack_id) \
        WHERE r.extdata ->> 'message' LIKE 'waits:#%'";
    assert_eq!([rows(owned), rows(PAGEABLE)], [["5"], ["2"]]);
}

/// The figures of `optrace.overhead`, which must all be there.
fn overhead(out: &Out) -> [u64; 3] {
    let sql = "SELECT value FROM rocpd_metadata WHERE tag = 'optrace.overhead'";
    let text = rows(&out.database(), sql).join(" ");
    ["operator=", "scope=", "launch="].map(|name| {
        let figure = text.split(' ').find_map(|word| word.strip_prefix(name));
        figure.expect(&text).parse().unwrap()
    })
}

fn check_notes(out: &Out) {
    let [_, scope, launch] = overhead(out);
    assert!(
        (1..20_000).contains(&scope) && (19_000..30_000).contains(&launch),
        "{scope} {launch}"
    );
    // Nothing of the measuring is in the trace. The two fills are the graph's.
    let rows = |sql| rows(&out.database(), sql);
    let fills = "SELECT count(*) FROM memory_copies WHERE name = 'MEMORY_FILL'";
    let ranges = "SELECT count(*) FROM regions WHERE extdata LIKE '%rehearsal%'";
    assert_eq!([rows(fills), rows(ranges)], [["2"], ["0"]]);
    let gpu = rows("SELECT value FROM rocpd_metadata WHERE tag = 'optrace.gpu'");
    assert_eq!(gpu, [format!("1 {}", "0a".repeat(16))]);
}

fn the_causes_are_recorded_on_a_gpu() {
    let out = Out::of("gpu_causes.py", &[]);
    let (database, ranges) = (out.database(), Ranges::of(&out));
    assert_eq!(
        out.analysis().ledger(&["dropped", "partial"]),
        json!([0, false])
    );
    // The GPU is busy as each of these ranges begins, so it spends its time in the calls that wait.
    for name in [
        "item", "cpu", "upload", "nonzero", "device", "event", "free",
    ] {
        let time = &ranges.named(name).next().unwrap().time;
        let sql = format!(
            "SELECT extdata ->> 'user_source', sum(duration) > 0.8 * {} FROM regions \
             WHERE category = 'CUDA_RUNTIME_API' AND start BETWEEN {} AND {} GROUP BY 1",
            time.end - time.start,
            time.start,
            time.end
        );
        let expected = (name != "free").then(|| format!("{}|1", line_of("gpu_causes.py", name)));
        assert_eq!(rows(&database, &sql), Vec::from_iter(expected), "{name}");
    }
    let copies = "SELECT count(*) FROM regions WHERE name LIKE 'cudaMemcpyAsync%'";
    assert_eq!(rows(&database, PAGEABLE), rows(&database, copies));
    let replays = rows(&database, REPLAYS);
    let is_sine = |row: &&String| {
        row.starts_with("steady/torch.cuda.CUDAGraph.replay:#") && row.contains("|aten::sin:#")
    };
    assert_eq!(replays.iter().filter(is_sine).count(), 3, "{replays:?}");
    assert_eq!(
        ranges.values("c10d::allreduce_", "bytes"),
        json!([4 * (4096 + 4)])
    );
    assert!((1..50_000).contains(&overhead(&out)[2]));
}
