//! How the rows of a run's files find each other.

use serde_json::json;

use super::{gpu_paths, kernels, markers, run_of};
use crate::analysis::support::{Folder, gzip, pick};
use crate::support::assert_has;
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        hip_calls_join_by_thread_and_time,
        rocm_6_2_files_join,
        impossible_joins_are_told,
        a_dispatch_in_two_files_is_one_kernel,
        colliding_ids_keep_their_own_kernels,
        flat_markers_nest_by_time_and_thread,
        a_stacked_marker_stays_under_a_plain_range,
    ]
}

/// No CSV has parent ids, and before ROCm 7 no kernel has its range's id.
fn hip_calls_join_by_thread_and_time() {
    let folder = run_of(
        markers(&[
            "inner,7,7,2,20,40",
            "outer,7,7,1,10,90",
            "other thread,7,8,9,0,200",
        ]),
        kernels(&[
            "7,1,k,3,100,101",
            "7,2,k,4,110,112",
            "7,3,k,5,120,124",
            "7,4,k,6,130,138",
        ]),
    );
    let calls = markers(&[
        "hipLaunchKernel,7,7,3,25,30",
        "hipLaunchKernel,7,7,4,50,60",
        "hipLaunchKernel,7,7,5,95,99",
    ]);
    folder.write(
        "1_hip_api_trace.csv",
        calls.replace("MARKER_CORE_RANGE_API", "HIP_RUNTIME_API"),
    );
    assert_eq!(
        gpu_paths(&folder),
        json!([
            [["outer"], 3],
            [["outer", "inner"], 1],
            [["other thread"], 0]
        ])
    );
    assert_eq!(
        folder.analyze(".").0["ledger"]["unattributed_ns_by_reason"],
        json!({"outside_any_range": 4, "no_launch_record": 8})
    );
}

fn rocm_6_2_files_join() {
    let counters = "Correlation_Id,Dispatch_Id,Agent_Id,Process_Id,Thread_Id,Kernel_Name,Counter_Name,Counter_Value\n\
        1,1,2,7,7,k,A,1.5\n1,1,2,7,7,k,B,2\n2,2,2,7,7,k,A,4\n";
    let folder = Folder::with("counter_collection.csv", counters);
    let alone = folder.analyze(".");
    assert_eq!(alone.ledger(&["kernels", "kernel_ns"]), json!([2, 0]));
    assert_has(
        &alone.0["ledger"]["warnings"].to_string(),
        "has no timestamps",
    );
    folder.write("kernel_trace.csv", "Kind,Agent_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp\nK,2,k,1,10,20\nK,2,k,2,30,45\n");
    let both = folder.analyze(".");
    assert_eq!(
        (both.ledger(&["kernels", "kernel_ns"]), &both.0["counters"]),
        (json!([2, 25]), &json!({"A": 5.5, "B": 2.0}))
    );
}

fn impossible_joins_are_told() {
    let ranges = markers(&[
        "a,7,7,1,5000000000,5000000100",
        "b,7,8,2,5000000000,5000000100",
    ]);
    let analysis = run_of(
        ranges,
        kernels(&["7,1,k,1,10,20", "7,2,k,2,5000000010,5000000020"]),
    )
    .analyze(".");
    assert_eq!(
        analysis.ledger(&["attributed", "unattributed"]),
        json!([1, 1])
    );
    let warnings = analysis.0["ledger"]["warnings"].to_string();
    assert_has(&warnings, "ran before the range or call with its id began");
    assert_has(
        &warnings,
        "1 record of GPU work with the id of a range or call on another thread",
    );
}

fn a_dispatch_in_two_files_is_one_kernel() {
    // Both kernels are in one range, and the second is listed twice.
    let folder = run_of(
        markers(&["op,7,7,1,1,9"]),
        kernels(&["7,1,k,1,10,20", "7,2,k,1,30,45", "7,2,k,1,30,45"]),
    );
    folder.write(
        "1_counter_collection.csv",
        "Correlation_Id,Dispatch_Id,Process_Id,Kernel_Name,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp\n\
         1,1,7,k,HIT[0],1,10,20\n1,1,7,k,HIT[1],2,10,20\n1,2,7,k,HIT[0],4,31,45\n1,2,7,k.kd,MISS,8,31,45\n",
    );
    folder.write(
        "1_kernel_trace.csv.gz",
        gzip(folder.read("1_kernel_trace.csv")),
    );
    let analysis = folder.analyze(".");
    assert_eq!(
        analysis.ledger(&["kernels", "kernel_ns", "attributed"]),
        json!([2, 25, 2])
    );
    assert_eq!(
        analysis.at(&["op"])["counters"],
        json!({"HIT": 7.0, "MISS": 8.0})
    );
    assert_has(
        &analysis.0["ledger"]["warnings"].to_string(),
        "1 repeated row",
    );
    assert_has(
        &analysis.0["ledger"]["skipped"].to_string(),
        "1_kernel_trace.csv.gz: the same process as in",
    );
}

fn colliding_ids_keep_their_own_kernels() {
    let expected = json!([[["b"], 20], [["a"], 10]]);
    // Two runs beside each other, with one pid.
    let folder = run_of(markers(&["a,7,7,1,1,9"]), kernels(&["7,1,k,1,10,20"]));
    folder.write("2_marker_api_trace.csv", markers(&["b,7,7,1,101,109"]));
    folder.write("2_kernel_trace.csv", kernels(&["7,1,k,1,110,130"]));
    assert_eq!(gpu_paths(&folder), expected);
    // The same, joined into one pair of files.
    assert_eq!(
        gpu_paths(&run_of(
            markers(&["a,7,7,1,1,9", "b,7,7,1,101,109"]),
            kernels(&["7,1,k,1,10,20", "7,1,k,1,110,130"])
        )),
        expected
    );
    // Two processes at one time, told apart by their threads.
    assert_eq!(
        gpu_paths(&run_of(
            markers(&["a,7,7,1,1,9", "b,8,8,1,1,9"]),
            kernels(&["7,1,k,1,10,20", "8,1,k,1,10,30"])
        )),
        expected
    );
    // Two ranks that differ only in their GUIDs.
    let with_guids = |text: String| -> String {
        text.lines()
            .zip(["Guid", "x", "y"])
            .map(|(line, guid)| format!("{guid},{line}\n"))
            .collect()
    };
    let folder = run_of(
        with_guids(markers(&["a,7,7,1,1,9", "b,7,7,1,1,9"])),
        with_guids(kernels(&["7,1,k,1,10,20", "7,1,k,1,10,20"])),
    );
    assert_eq!(gpu_paths(&folder), json!([[["a"], 10], [["b"], 10]]));
}

fn flat_markers_nest_by_time_and_thread() {
    for launcher in ["|ltid=7", ""] {
        let folder = run_of(
            markers(&[
                "nn.Module.Linear.forward:net.py:19|seqNr=n/a|tid=n/a|ftid=n/a|scope=n/a|args=()|torch,7,7,1,10,40",
                "aten::mm:n/a|seqNr=5|tid=1|ftid=0|scope=FUNCTION|args=(f32[2x2])|torch,7,7,2,20,30",
                "torch.Tensor.backward:net.py:21|seqNr=n/a|tid=n/a|ftid=n/a|scope=n/a|args=()|torch,7,7,3,50,90",
                &format!(
                    "MmBackward0:n/a|seqNr=5|tid=2|ftid=1{launcher}|scope=BACKWARD_FUNCTION|args=()|torch,7,8,4,60,80"
                ),
            ]),
            kernels(&["7,1,k,2,100,103", "8,2,k,4,110,111"]),
        );
        let report = folder.analyze(".").0;
        assert_eq!(
            pick(
                &report["sources"],
                &["location", "gpu_ns", "operators/1/path"]
            ),
            json!([
                ["net.py:19", 3, ["nn.Module.Linear.forward", "aten::mm"]],
                ["net.py:21", 1, ["torch.Tensor.backward", "MmBackward0"]]
            ])
        );
        assert_eq!(report["shapes"][0]["shapes"], "(f32[2x2])");
        assert_eq!(
            pick(
                &report["layers"],
                &["layer", "forward/gpu_ns", "backward/gpu_ns"]
            ),
            json!([["Linear", 3, 0], ["(no layer)", 0, 1]])
        );
    }
}

fn a_stacked_marker_stays_under_a_plain_range() {
    let folder = run_of(
        markers(&[
            "epoch,7,7,1,1,99",
            "a:#1@x.py:1,7,7,2,10,90",
            "a/b:#1@x.py:1/#1@x.py:2,7,7,3,20,80",
        ]),
        kernels(&["7,1,k,3,100,105"]),
    );
    assert_eq!(
        gpu_paths(&folder),
        json!([
            [["epoch"], 5],
            [["epoch", "a"], 5],
            [["epoch", "a", "b"], 5]
        ])
    );
}
