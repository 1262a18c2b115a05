//! Counters in `analyze`: what is summed, and how passes are matched up.

use serde_json::json;

use super::support::Folder;
use crate::support::assert_has;
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        passes_are_matched_by_operator_and_order,
        a_pass_that_differs_is_named,
        a_process_that_only_copies_counts_once,
        other_programs_and_repeated_runs_are_added,
    ];
    all.extend(tests![Program("chromium"): the_page_has_a_column_for_each_counter]);
    all
}

/// Writes a pass in which each of `launches` is an operator, its kernel's time and its counter's value.
/// Ids and times differ from pass to pass, and `COMMON` is in each.
fn add_pass(folder: &Folder, pass: u64, counter: &str, launches: &[(&str, u64, u64)]) {
    let mut markers =
        "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n"
            .to_owned();
    let mut counters = "Correlation_Id,Dispatch_Id,Process_Id,Thread_Id,Kernel_Name,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp\n".to_owned();
    for (&(operator, ns, value), number) in launches.iter().zip(1..) {
        let (id, start) = (number + 7 * pass, 100_000 * pass + 1000 * number);
        markers += &format!(
            "MARKER_CORE_RANGE_API,nn.Module.Net.forward/{operator}:#{number}@a.py:1/#1@aten.nested:0,{pass},{pass},{id},{start},{}\n",
            start + 5
        );
        for (name, value) in [(counter, value), ("COMMON", pass)] {
            counters += &format!(
                "{id},{number},{pass},{pass},k,{name},{value},{},{}\n",
                start + 9,
                start + 9 + ns
            );
        }
    }
    folder.write(
        &format!("in/pmc_{pass}/{pass}_marker_api_trace.csv"),
        markers,
    );
    folder.write(
        &format!("in/pmc_{pass}/{pass}_counter_collection.csv"),
        counters,
    );
}

fn two_passes() -> Folder {
    let folder = Folder::new();
    add_pass(
        &folder,
        1,
        "SQ_WAVES",
        &[("a", 100, 1), ("b", 200, 2), ("a", 300, 4)],
    );
    add_pass(
        &folder,
        2,
        "L2CacheHit",
        &[("b", 250, 20), ("a", 150, 10), ("a", 350, 90)],
    );
    folder
}

fn passes_are_matched_by_operator_and_order() {
    let folder = two_passes();
    folder.output("export in --format rocpd -o one.db");
    for input in ["in", "one.db"] {
        let analysis = folder.analyze(input);
        assert_eq!(
            analysis.ledger(&["processes", "ranges", "kernels", "kernel_ns", "warnings"]),
            json!([1, 3, 3, 600, []])
        );
        assert_eq!(
            analysis.at(&["nn.Module.Net.forward", "a"])["counters"],
            json!({"SQ_WAVES": 5.0, "L2CacheHit": 70.0, "COMMON": 2.0})
        );
        assert_eq!(analysis.0["counters"]["L2CacheHit"], 32_000.0 / 600.0);
    }
    let text = folder.output("analyze in");
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(&words, "~L2CacheHit: 53.333 (time-weighted mean)");
    assert_has(
        &words,
        "backward kernels COMMON ~L2CacheHit SQ_WAVES 0.6 us 100.00% 0.6 us 0 3 3 53.333 7 Net",
    );
}

fn a_pass_that_differs_is_named() {
    let folder = two_passes();
    add_pass(
        &folder,
        3,
        "TCC_HIT",
        &[("a", 1, 8), ("b", 1, 16), ("c", 1, 32)],
    );
    let analysis = folder.analyze("in");
    assert_eq!(analysis.ledger(&["kernels", "kernel_ns"]), json!([3, 600]));
    assert_eq!(analysis.0["counters"]["TCC_HIT"], 24.0);
    assert_has(
        &analysis.0["ledger"]["warnings"].to_string(),
        "missing for 1 kernel, and left out for 1 kernel that only it ran",
    );
}

fn a_process_that_only_copies_counts_once() {
    let folder = two_passes();
    for pass in 1..=2 {
        let head = "Kind,Direction,Source_Agent_Id,Destination_Agent_Id,Correlation_Id,Start_Timestamp,End_Timestamp";
        folder.write(
            &format!("in/pmc_{pass}/9{pass}_memory_copy_trace.csv"),
            format!("{head}\nMEMORY_COPY,MEMORY_COPY_HOST_TO_DEVICE,0,1,1,{pass}00,{pass}50\n"),
        );
    }
    assert_eq!(
        folder.analyze("in").ledger(&["processes", "copies"]),
        json!([2, 1])
    );
}

fn other_programs_and_repeated_runs_are_added() {
    let folder = two_passes();
    add_pass(
        &folder,
        3,
        "SQ_WAVES",
        &[("a", 100, 1), ("b", 200, 2), ("a", 300, 4)],
    );
    add_pass(
        &folder,
        4,
        "TCC_HIT",
        &[("c", 1, 1), ("d", 1, 1), ("a", 1, 1)],
    );
    let analysis = folder.analyze("in");
    assert_eq!(analysis.ledger(&["processes", "kernels"]), json!([3, 9]));
    assert_eq!(analysis.0["counters"]["SQ_WAVES"], 14.0);
    assert_has(
        &analysis.0["ledger"]["warnings"].to_string(),
        "are added together",
    );
}

fn the_page_has_a_column_for_each_counter() {
    let folder = two_passes();
    let seen = super::html::visit(&folder, "Net");
    assert_has(
        &folder.read("page.html"),
        "<th>COMMON</th><th>~L2CacheHit</th><th>SQ_WAVES</th>",
    );
    assert_has(&seen["first_row"].to_string(), r#""3","53.333","7""#);
}
