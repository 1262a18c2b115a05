mod limits;
mod tasks;

use foldhash::HashMap;

use super::*;
use crate::protocol::nesting::Range;
use crate::protocol::records::{Geometry, Operator, PythonFrame};

/// Feeds records as the agent would write them; a stream's number doubles as its thread's.
#[derive(Default)]
struct Script {
    attribution: Attribution,
    rows: Vec<Row>,
    time: u64,
    names: HashMap<u32, NameId>,
}

impl Script {
    fn feed(&mut self, stream: u32, record: Record, text: &str) {
        self.time += 1;
        let entry = Event {
            stream,
            thread: stream.into(),
            time: self.time,
            record,
            text: text.into(),
        };
        let row = self.attribution.apply(&entry);
        self.rows.extend(row);
        if self.time < 100 {
            self.save_and_restore();
        }
    }

    /// So every test also shows that a recovery can start from any record.
    fn save_and_restore(&mut self) {
        let state = serde_json::to_string(&self.attribution).unwrap();
        let paths = serde_json::to_string(&self.attribution.paths()).unwrap();
        self.attribution = serde_json::from_str(&state).unwrap();
        let paths = serde_json::from_str(&paths).unwrap();
        self.attribution.restore(paths).unwrap();
    }

    fn name(&mut self, stream: u32, text: &str) -> NameId {
        let id = *self
            .names
            .entry(stream)
            .and_modify(|id| *id += 1)
            .or_default();
        self.feed(stream, Record::Name(id), text);
        id
    }

    fn begin_as(&mut self, stream: u32, name: &str, operator: Operator) {
        let name = self.name(stream, name);
        self.feed(stream, Record::Begin(Operator { name, ..operator }), "");
    }

    fn begin(&mut self, stream: u32, name: &str, token: u64) {
        self.begin_as(
            stream,
            name,
            Operator {
                token,
                sequence: -1,
                ..Default::default()
            },
        );
    }

    fn end(&mut self, stream: u32, token: u64) {
        self.feed(
            stream,
            Record::End {
                token,
                made_node: true,
            },
            "",
        );
    }

    fn push(&mut self, stream: u32, name: &str, hand_off: u32) {
        let layer = name.to_lowercase();
        let [name, file, backend, layer] =
            [name, "t.py", "torch", &layer].map(|text| self.name(stream, text));
        self.feed(
            stream,
            Record::Push(PythonFrame {
                name,
                file,
                line: 3,
                backend,
                layer,
                autotuning: false,
                call: 2,
                hand_off,
                ..Default::default()
            }),
            "",
        );
    }

    fn launch(&mut self, stream: u32, correlation: u32) {
        self.feed(
            stream,
            Record::Launch {
                correlation,
                due: true,
            },
            "",
        );
    }

    fn kernel(&mut self, correlation: u32) {
        let name = self.name(9, "k");
        self.feed(
            9,
            Record::Work(
                Execution {
                    correlation,
                    ..Default::default()
                },
                Work::Kernel(name, Geometry::default()),
            ),
            "",
        );
    }

    fn ranges(&self) -> Vec<&Range> {
        self.rows
            .iter()
            .filter_map(|row| {
                if let Row::Range(range) = row {
                    Some(range)
                } else {
                    None
                }
            })
            .collect()
    }

    fn messages(&self) -> Vec<String> {
        self.ranges().into_iter().map(Range::marker).collect()
    }

    /// The names in each marker.
    fn paths(&self) -> Vec<String> {
        let messages = self.messages().into_iter();
        (messages.map(|text| text.split(":#").next().unwrap().to_owned())).collect()
    }

    fn owners(&self) -> Vec<u64> {
        self.rows
            .iter()
            .filter_map(|row| {
                if let Row::Dispatch(work) = row {
                    Some(work.owner.map_or(0, |owner| owner.stack_id))
                } else {
                    None
                }
            })
            .collect()
    }
}

#[test]
fn work_belongs_to_the_range_open_on_its_thread_at_launch() {
    let mut script = Script::default();
    script.begin(1, "aten::matmul", 1);
    script.begin(1, "aten::mm", 2);
    script.begin(2, "aten::add", 3);
    script.launch(1, 70);
    script.end(1, 2);
    script.launch(1, 71);
    script.end(1, 1);
    script.launch(1, 72);
    for correlation in [71, 70, 72, 73] {
        script.kernel(correlation);
    }
    assert_eq!(
        script.messages(),
        [
            "aten::matmul/aten::mm:#1@aten:0/#1@aten.nested:0|torch",
            "aten::matmul:#1@aten:0|torch"
        ]
    );
    assert_eq!(
        script
            .ranges()
            .iter()
            .map(|range| (range.id, range.parent))
            .collect::<Vec<_>>(),
        [(2, 1), (1, 0)]
    );
    assert_eq!(script.owners(), [1, 2, 4, 0]);
    assert_eq!(script.attribution.unanswered_launches(), 0);
}

#[test]
fn a_launch_without_its_kernel_is_counted_unless_it_failed() {
    let mut script = Script::default();
    script.launch(1, 1);
    script.launch(1, 2);
    script.feed(1, Record::Cancel { correlation: 2 }, "");
    script.feed(
        1,
        Record::Launch {
            correlation: 3,
            due: false,
        },
        "",
    );
    assert_eq!(script.attribution.unanswered_launches(), 1);
}

#[test]
fn backward_on_a_worker_carries_its_caller_and_its_own_threads_forward() {
    let mut script = Script::default();
    let numbered = |token, sequence_thread| Operator {
        token,
        sequence: 5,
        sequence_thread,
        ..Default::default()
    };
    script.push(1, "Net", 0);
    script.begin_as(1, "aten::mm", numbered(1, 1));
    script.end(1, 1);
    script.feed(1, Record::Pop, "");
    script.begin_as(3, "aten::other", numbered(2, 3));
    script.end(3, 2);
    script.push(1, "backward", 8);
    script.begin_as(
        2,
        "evaluate",
        Operator {
            token: 3,
            sequence: -1,
            origin: 8,
            ..Default::default()
        },
    );
    script.begin_as(
        2,
        "MmBackward0",
        Operator {
            backward: true,
            ..numbered(4, 1)
        },
    );
    script.end(2, 4);
    script.begin_as(
        2,
        "AccumulateGrad",
        Operator {
            backward: true,
            token: 4,
            sequence: -1,
            ..Default::default()
        },
    );
    script.end(2, 4);
    script.end(2, 3);
    assert_eq!(
        script.messages()[3..],
        [
            "backward/evaluate/Net/aten::mm/MmBackward0:#2@t.py:3/#1@aten.nested:0/#2@t.py:3/#1@aten.nested:0/#1@autograd.bwd:0|torch",
            "backward/evaluate/AccumulateGrad:#2@t.py:3/#1@aten.nested:0/#1@autograd.engine:0|torch",
            "backward/evaluate:#2@t.py:3/#1@aten.nested:0|torch",
        ]
    );
    assert_eq!(script.ranges()[5].parent, 0);
    let node = &script.ranges()[3].details;
    assert_eq!(
        (node.layer.as_deref(), node.source.as_deref()),
        (Some("net"), Some("t.py:3"))
    );
}

#[test]
fn an_operator_that_only_showed_a_nodes_number_is_not_its_forward() {
    let mut script = Script::default();
    let numbered = Operator {
        token: 1,
        sequence: 5,
        ..Default::default()
    };
    script.begin_as(1, "aten::ones_like", numbered);
    script.feed(
        1,
        Record::End {
            token: 1,
            made_node: false,
        },
        "",
    );
    script.begin_as(
        1,
        "GraphRoot",
        Operator {
            backward: true,
            ..numbered
        },
    );
    script.end(1, 1);
    assert_eq!(script.messages()[1], "GraphRoot:#1@autograd.bwd:0|torch");
    assert!(script.ranges()[1].details.unpaired);
}

#[test]
fn an_ended_streams_names_are_freed_and_its_open_ranges_kept() {
    let mut script = Script::default();
    script.begin(1, "a", 1);
    script.attribution.forget(1);
    assert_eq!(
        &*script.attribution.nesting.names.get(1, 0).plain,
        "<unknown>"
    );
    script.end(2, 1);
    assert_eq!(script.messages(), ["a:#1@aten:0|torch"]);
}

#[test]
fn an_api_call_cut_by_a_window_owns_no_later_work() {
    let mut script = Script::default();
    script.feed(1, Record::Note, "window=standby");
    let name = script.name(1, "cudaMalloc");
    script.feed(1, Record::Enter(name), "");
    script.begin(1, "aten::mm", 1);
    script.launch(1, 70);
    script.end(1, 1);
    script.kernel(70);
    assert_eq!(script.owners(), [script.ranges()[0].id]);
}

#[test]
fn work_in_a_window_is_kept_without_a_launch() {
    let mut script = Script::default();
    script.feed(1, Record::Note, "window=standby");
    script.kernel(69);
    assert_eq!(script.owners(), [0]);
}

#[test]
fn a_range_that_ended_early_leaves_later_paths() {
    let mut script = Script::default();
    script.begin(1, "a", 1);
    script.begin(1, "b", 2);
    script.end(2, 1);
    script.begin(1, "op", 3);
    script.end(1, 3);
    script.end(1, 2);
    assert_eq!(script.paths(), ["a", "b/op", "a/b"]);
}

#[test]
fn an_asynchronous_range_holds_nothing_and_may_end_elsewhere() {
    let mut script = Script::default();
    script.begin_as(
        1,
        "gloo:all_reduce",
        Operator {
            token: 1,
            asynchronous: true,
            sequence: -1,
            ..Default::default()
        },
    );
    script.begin(1, "aten::add", 2);
    script.end(1, 2);
    script.end(2, 1);
    assert_eq!(
        script.messages(),
        [
            "aten::add:#1@aten:0|torch",
            "gloo:all_reduce:#1@aten:0|torch"
        ]
    );
    assert_eq!(script.ranges()[1].thread, 1);
}

#[test]
fn ends_from_before_a_fork_are_ignored_and_open_ranges_are_kept() {
    let mut script = Script::default();
    script.begin(1, "a", 1);
    script.feed(1, Record::Pop, "");
    script.end(1, 7);
    assert!(script.rows.is_empty());
    script.rows = script.attribution.unfinished(50);
    assert_eq!(
        script
            .ranges()
            .iter()
            .map(|range| (range.end, range.details.unfinished))
            .collect::<Vec<_>>(),
        [(50, true)]
    );
}

#[test]
fn a_range_that_is_held_for_its_graph_keeps_its_marker_in_a_checkpoint() {
    let mut script = Script::default();
    script.push(1, "Net", 0);
    script.begin(1, "aten::mm", 1);
    script.feed(1, Record::Node(5), "");
    script.end(1, 1);
    let (marker, mut row) = (script.messages(), script.rows.pop().unwrap());
    assert!(script.attribution.captures.sift(&mut row, 1, true));
    script.save_and_restore();
    script.rows.extend(script.attribution.captures.rescue(1, 2));
    assert_eq!(script.messages(), marker);
}
