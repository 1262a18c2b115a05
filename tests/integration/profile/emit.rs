//! `--emit`, as heard by the library of `tests/recorder`, and by AMD's own.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use duct::Expression;
use tempfile::TempDir;

use super::recorded::{
    after, databases, expression, profile, python, query, quietly, under_optrace,
};
use crate::support::{OPTRACE, Out, PYTHON, assert_has, build_library, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        the_programs_own_ranges_are_heard_once,
        roctx_hears_the_ranges_of_the_database,
        nvtx_hears_them_with_their_starts,
        the_fallback_tier_is_heard_too,
        crossing_ranges_are_closed_and_opened_again,
        a_range_that_ends_on_another_thread_is_closed_on_its_own,
        a_tasks_ranges_are_open_only_while_it_runs,
        roctx_is_sought_in_order,
        a_selection_pauses_and_resumes,
        nvtx_hears_the_end_of_a_window_under_a_selection,
        nvtx_hears_which_calls_are_passed_over,
        a_missing_library_is_named,
    ];
    all.extend(tests![Program("with-roctx"): amds_library_counts_our_ranges]);
    all
}

const SDK: &str = "librocprofiler-sdk-roctx.so.1";
const OLD: &str = "libroctx64.so.4";
/// The agent carries its clock forward by the cycle counter.
const CLOCK_ERROR_NS: u64 = 20_000;

static RECORDER: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("built");
    build_library("tests/recorder/ranges.cpp", &library);
    fs::read(library).unwrap()
});

/// A folder for copies of the recorder, and their log.
struct Recorder(TempDir);

#[derive(Debug)]
struct Call {
    library: PathBuf,
    /// With its process.
    thread: (u64, u64),
    time: u64,
    kind: String,
    payload: u64,
    text: String,
}

/// A range, live or stored.
#[derive(Debug)]
struct Span {
    depth: usize,
    text: String,
    start: u64,
    end: u64,
    payload: u64,
}

/// Each thread's ranges, in order of start.
type Threads = BTreeMap<(u64, u64), Vec<Span>>;

impl Recorder {
    fn new(names: &[&str]) -> Self {
        let recorder = Self(tempfile::tempdir().unwrap());
        for name in names {
            fs::create_dir_all(recorder.file(name).parent().unwrap()).unwrap();
            fs::write(recorder.file(name), &*RECORDER).unwrap();
        }
        recorder
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn around(&self, command: &Expression) -> Expression {
        command
            .env("RANGES_LOG", self.file("log"))
            .env("LD_LIBRARY_PATH", self.file(""))
            .env("ROCM_PATH", self.file("rocm"))
            .env("NVTX_INJECTION64_PATH", self.file(SDK))
    }

    fn profile(&self, out: &Out, kind: &str, function: &str) -> Expression {
        self.around(&profile(
            out,
            &["--emit", kind],
            python("live.py", &[function]),
        ))
    }

    fn calls(&self) -> Vec<Call> {
        let log = fs::read_to_string(self.file("log")).unwrap();
        let call = |record: &str| {
            let fields: Vec<_> = record.splitn(7, '\t').collect();
            let number = |index: usize| fields[index].parse().unwrap();
            Call {
                library: fields[0].into(),
                thread: (number(1), number(2)),
                time: number(3),
                kind: fields[4].to_owned(),
                payload: number(5),
                text: fields[6].to_owned(),
            }
        };
        log.split_terminator('\0').map(call).collect()
    }

    /// Every push must have its pop, and every pop its push.
    fn ranges(&self) -> Threads {
        let mut threads = Threads::new();
        for call in self.calls() {
            let spans = threads.entry(call.thread).or_default();
            let mut open = spans.iter_mut().filter(|span| span.end == 0);
            if call.kind == "pop" {
                open.next_back().expect("a pop without a push").end = call.time;
                continue;
            }
            assert_eq!(call.kind, "push");
            let depth = open.count();
            spans.push(Span {
                depth,
                text: call.text,
                start: call.time,
                end: 0,
                payload: call.payload,
            });
        }
        let open = threads.values().flatten().find(|span| span.end == 0);
        assert!(open.is_none(), "{open:?}");
        threads
    }

    /// The calls in short: `+name` for a push, `-` for a pop. torch's own ranges are left out.
    fn story(&self) -> String {
        let mut hidden = BTreeMap::<_, Vec<bool>>::new();
        let mut words = Vec::new();
        for call in self.calls() {
            let hidden = hidden.entry(call.thread).or_default();
            let name = call.text.split(":#").next().unwrap();
            match call.kind.as_str() {
                "push" => {
                    hidden.push(name.contains("profiler::"));
                    words.extend((!name.contains("profiler::")).then(|| format!("+{name}")));
                }
                "pop" => words.extend((!hidden.pop().unwrap()).then(|| "-".to_owned())),
                other => words.push(format!("{other}({})", call.payload)),
            }
        }
        words.join(" ")
    }
}

fn stored(out: &Out) -> Threads {
    let sql = "WITH RECURSIVE nested AS (
            SELECT *, 0 AS depth FROM regions WHERE parent_stack_id = 0
            UNION ALL SELECT regions.*, depth + 1 FROM regions JOIN nested ON regions.parent_stack_id = nested.stack_id)
        SELECT pid, tid, depth, start, end, json_extract(extdata, '$.message') FROM nested ORDER BY start";
    let mut threads = Threads::new();
    for row in databases(out).iter().flat_map(|file| query(file, sql)) {
        let cells: Vec<_> = row.splitn(6, '|').collect();
        let number = |index: usize| cells[index].parse::<u64>().unwrap();
        threads
            .entry((number(0), number(1)))
            .or_default()
            .push(Span {
                depth: number(2) as usize,
                text: cells[5].to_owned(),
                start: number(3),
                end: number(4),
                payload: number(3),
            });
    }
    threads
}

/// Gives each live range with its stored one.
#[track_caller]
fn assert_same_ranges(recorder: &Recorder, out: &Out) -> Vec<(Span, Span)> {
    let (live, stored) = (recorder.ranges(), stored(out));
    assert!(
        live.keys().eq(stored.keys()),
        "{:?} {:?}",
        live.keys(),
        stored.keys()
    );
    let mut pairs = Vec::new();
    for (live, stored) in live.into_values().zip(stored.into_values()) {
        for (live, stored) in live.iter().zip(&stored) {
            assert_eq!((live.depth, &live.text), (stored.depth, &stored.text));
            let is_inside = live.start + CLOCK_ERROR_NS >= stored.start
                && live.end <= stored.end + CLOCK_ERROR_NS;
            assert!(is_inside, "{live:?} is not inside {stored:?}");
        }
        assert_eq!(live.len(), stored.len());
        pairs.extend(live.into_iter().zip(stored));
    }
    pairs
}

fn hears_everything(kind: &str) -> Vec<(Span, Span)> {
    let (out, recorder) = (Out::new(), Recorder::new(&[SDK]));
    quietly(&recorder.profile(&out, kind, "nested"));
    // Two threads of the parent, and its child.
    assert_eq!((databases(&out).len(), recorder.ranges().len()), (2, 3));
    let pairs = assert_same_ranges(&recorder, &out);
    let spliced = "nn.Module.ReLU.forward/aten::relu/ReluBackward0:#";
    assert_eq!(
        pairs
            .iter()
            .filter(|(live, _)| live.text.contains(spliced))
            .count(),
        3
    );
    pairs
}

fn the_programs_own_ranges_are_heard_once() {
    let (out, recorder) = (Out::new(), Recorder::new(&[SDK]));
    quietly(&recorder.profile(&out, "roctx", "own"));
    assert_eq!(recorder.story(), "+own +own/nn.Module.Identity.forward - -");
}

fn roctx_hears_the_ranges_of_the_database() {
    hears_everything("roctx");
}

fn nvtx_hears_them_with_their_starts() {
    for (live, stored) in hears_everything("nvtx") {
        assert_eq!(live.payload, stored.start, "{}", live.text);
    }
}

fn the_fallback_tier_is_heard_too() {
    let (out, recorder) = (Out::new(), Recorder::new(&[SDK]));
    let command = recorder.profile(&out, "roctx", "crossing");
    let ran = run(&crate::support::OtherTorch::unknown().without_a_compiler(&command));
    assert_has(&ran.stderr, "so the fallback tier records");
    assert_crossing_story(&recorder, &out);
}

fn crossing_ranges_are_closed_and_opened_again() {
    let (out, recorder) = (Out::new(), Recorder::new(&[SDK]));
    quietly(&recorder.profile(&out, "roctx", "crossing"));
    assert_crossing_story(&recorder, &out);
}

fn assert_crossing_story(recorder: &Recorder, out: &Out) {
    assert_eq!(
        recorder.story(),
        "+outer +outer/inner +outer/inner/aten::empty - - - \
         +outer/inner +inner/aten::empty - - +aten::empty -"
    );
    let texts = |threads: Threads| {
        let spans = threads.into_values().flatten();
        spans
            .map(|span| span.text)
            .collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(texts(recorder.ranges()), texts(stored(out)));
}

fn a_range_that_ends_on_another_thread_is_closed_on_its_own() {
    let (out, recorder) = (Out::new(), Recorder::new(&[SDK]));
    quietly(&recorder.profile(&out, "roctx", "handed_over"));
    assert_eq!(recorder.story(), "+handed - +aten::empty -");
    assert_eq!(recorder.ranges().len(), 1);
}

fn a_tasks_ranges_are_open_only_while_it_runs() {
    let (out, recorder) = (Out::new(), Recorder::new(&[SDK]));
    quietly(&recorder.profile(&out, "roctx", "tasks"));
    assert_eq!(
        recorder.story(),
        "+loop +loop/a - +loop/b - +loop/a +loop/a/aten::empty - - \
         +loop/b +loop/b/aten::empty - - -"
    );
}

fn roctx_is_sought_in_order() {
    let in_rocm = format!("rocm/lib/{SDK}");
    // The first name is the one that must be heard.
    for names in [
        &["global.so", SDK, OLD][..],
        &[SDK, &in_rocm, OLD],
        &[&in_rocm, OLD],
        &[OLD],
    ] {
        let (out, recorder) = (Out::new(), Recorder::new(names));
        let wanted = recorder.file(names[0]);
        let preloaded = if names[0] == "global.so" {
            &wanted
        } else {
            Path::new("")
        };
        quietly(
            &recorder
                .profile(&out, "roctx", "crossing")
                .env("LD_PRELOAD", preloaded),
        );
        let calls = recorder.calls();
        assert!(calls.iter().all(|call| call.library == wanted), "{calls:?}");

        if names[0] == in_rocm {
            let doctor = duct::cmd!(OPTRACE, "doctor", "--python", &*PYTHON);
            let named = format!("roctx      {}\n", wanted.display());
            assert_has(&run(&recorder.around(&doctor)).stdout, &named);
        }
    }
}

fn a_selection_pauses_and_resumes() {
    let story = |kind, program| {
        let (out, recorder) = (Out::new(), Recorder::new(&[SDK]));
        // The launcher sets the selection only for counters, which need a vendor's tool.
        let command = after(
            &["env", "OPTRACE_SELECTION=nothing\nwanted*"],
            python("live.py", &[program]),
        );
        quietly(&recorder.around(&profile(&out, &["--emit", kind], command)));
        recorder.story()
    };
    assert_eq!(
        story("roctx", "selected"),
        "pause(0) resume(0) +around/wanted 1 +around/wanted 1/wanted within +wanted 2 - - - \
         pause(0) resume(0) +around/wanted 3 - pause(0)"
    );
    assert_eq!(
        story("roctx", "abandoned"),
        "pause(0) resume(0) +wanted 1 pause(0) resume(0) +wanted 2 - pause(0)"
    );
    assert_eq!(
        story("nvtx", "selected"),
        "+around +optrace.selected +around/wanted 1 +around/wanted 1/wanted within \
         +optrace.selected +wanted 2 - - - - - +optrace.selected +around/wanted 3 - - -"
    );
}

fn nvtx_hears_the_end_of_a_window_under_a_selection() {
    let (out, recorder) = (Out::new(), Recorder::new(&[SDK]));
    let command = after(
        &["env", "OPTRACE_SELECTION=*"],
        python("live.py", &["outlasts"]),
    );
    let flags = ["--emit", "nvtx", "--skip-steps", "1", "--steps", "1"];
    quietly(&recorder.around(&profile(&out, &flags, command)));
    let calls = recorder.calls();
    let start = calls.iter().position(|call| call.kind == "start").unwrap();
    let rest = calls[start..].iter().map(|call| [&*call.kind, &*call.text]);
    assert_eq!(
        rest.collect::<Vec<_>>(),
        [["start", "optrace.closed"], ["pop", ""], ["pop", ""]]
    );
}

fn nvtx_hears_which_calls_are_passed_over() {
    let (out, recorder) = (Out::new(), Recorder::new(&[SDK]));
    let details = ["env", "OPTRACE_DETAILS=nvtx,shapes,turns"];
    let command = after(&details, python("repeats.py", &["9", "captures"]));
    quietly(&recorder.around(&profile(&out, &[], command)));
    let passed = "json_extract(extdata, '$.passed_over')";
    let ask = |sql: String| query(&databases(&out)[0], &sql);
    let starts = ask(format!("SELECT start FROM regions WHERE {passed}"));
    let (mut open, mut is_inside) = (Vec::new(), false);
    for call in recorder.calls() {
        if let "enter" | "leave" = &*call.kind {
            let expected = if is_inside {
                "optrace"
            } else {
                "optrace@passed_over"
            };
            assert_eq!(call.text, expected);
            is_inside = !is_inside;
            continue;
        }
        assert_eq!(is_inside, open.last().is_some_and(|it| starts.contains(it)));
        match &*call.kind {
            "push" => open.push(call.payload.to_string()),
            _ => drop(open.pop()),
        }
    }
    // Calls 1, 2 and 16 are measured, and the last two are captured.
    let layers = ask(format!(
        "SELECT iif({passed}, '-', 'm') FROM regions WHERE extdata LIKE '%Square.forward/aten::mm:#%' ORDER BY start"
    ));
    assert_eq!(layers.concat(), "mm-------------m--mm");
}

fn a_missing_library_is_named() {
    let (out, recorder) = (Out::new(), Recorder::new(&[]));
    // A file that is no library hides nothing, and must not be taken for one.
    fs::write(recorder.file(SDK), "").unwrap();
    let ran = run(&recorder.profile(&out, "roctx", "crossing"));
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    assert_eq!(
        ran.stderr.matches("ROCTX bindings not found").count(),
        1,
        "{}",
        ran.stderr
    );
    assert_has(&ran.stderr, "Cure: ");
    let analysis = out.analysis();
    assert_eq!(analysis.at(&["outer", "inner", "aten::empty"])["calls"], 1);
    assert_has(
        &analysis.0["ledger"]["warnings"].to_string(),
        "ROCTX bindings not found",
    );
}

fn amds_library_counts_our_ranges() {
    let depths = |flags| {
        let out = Out::new();
        let command = under_optrace(&out, flags, python("live.py", &["depths"]));
        let command = expression(&after(&["with-roctx"], command));
        quietly(&command.env("ROCM_PATH", out.path())).stdout
    };
    assert_eq!(depths(&["--emit", "roctx"]), "0 0\n1 1\n2 2\n0 0\n0 0\n");
    assert_eq!(depths(&[]), "0 0\n".repeat(5));
}
