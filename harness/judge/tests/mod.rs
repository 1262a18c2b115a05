//! Writes both sides of a case from an outline, so that a test can state a fault in one line.
//!
//! An outline has a line for each range, indented by its depth. `name@file:line` is a marker of the
//! Python tier, `* k` launches a kernel, and `> call a b` is any call with its GPU work. A name can
//! have these words after a `;`: `user`, `async`, `engine`, `thread=N`, `seq=N` and `backward=N`.

mod attempts;
mod cases;
mod jobs;
mod promises;

use std::collections::HashMap;
use std::sync::Arc;

use super::Findings;
use crate::evidence::{Activity, Agent, Evidence, Frame, Marker, Process, Range, Recording};
use crate::model::*;
use crate::run::folder::ProcessFailures;

const PROBE_BODY: &str = "\n aten::mul\n  * mul\n AccumulateGrad; engine";
const LINEAR: &str = "optrace.case linear
 optrace.marked
  nn.Module.Linear.forward@s.py:7
   optrace.module nn.Module.Linear.forward s.py:7
    aten::linear
     aten::t
     aten::addmm
      * gemm
      > cudaMemcpyAsync copy
    aten::relu
     * relu";
const ADD: &str = "optrace.case torch.ops.aten.add.Tensor\n aten::add\n  * add";
/// Ranges start this many nanoseconds apart.
const STEP: u64 = 10;

#[derive(Default)]
struct Writer {
    now: u64,
    events: Vec<Event>,
    process: Process,
    /// Each open range's index, and its event's if it has one.
    open: Vec<(usize, Option<usize>)>,
    forwards: HashMap<i64, Vec<Frame>>,
}

impl Writer {
    fn write(&mut self, outline: &str) {
        for line in outline.lines() {
            self.close(line.len() - line.trim_start().len());
            self.now += STEP;
            match line.trim_start().split_once(' ') {
                Some(("*", kernel)) => self.call(&format!("cudaLaunchKernel {kernel}")),
                Some((">", call)) => self.call(call),
                _ => self.range(line.trim_start()),
            }
        }
        self.close(0);
    }

    fn close(&mut self, depth: usize) {
        for (range, event) in self.open.split_off(depth).into_iter().rev() {
            self.now += STEP;
            self.process.ranges[range].end = self.now;
            event.inspect(|&event| self.events[event].end = self.now as i64);
        }
    }

    fn event(&self, kind: EventKind, name: &str, thread: u64) -> Event {
        Event {
            kind,
            name: name.to_owned(),
            start: self.now as i64,
            end: self.now as i64 + 5,
            id: self.now,
            linked: 0,
            thread,
            os_thread: thread as i64,
            sequence: -1,
            ..Event::default()
        }
    }

    fn call(&mut self, text: &str) {
        let owner = self.open.last().unwrap().0;
        let thread = self.process.ranges[owner].thread;
        let mut around = self.open.iter().rev().filter_map(|(_, event)| *event);
        let operator = around.find(|&event| self.events[event].scope != 7);
        let linked = operator.map_or(0, |event| self.events[event].id);
        for (index, word) in text.split(' ').enumerate() {
            let (kind, name) = match (index, word) {
                (0, _) => (EventKind::Runtime, word),
                (_, "copy") => (EventKind::Gpu, "Memcpy DtoD"),
                (_, "fill") => (EventKind::Gpu, "Memset (Device)"),
                _ => (EventKind::Gpu, word),
            };
            let event = Event {
                linked,
                os_thread: if index == 0 { thread as i64 } else { 7 },
                ..self.event(kind, name, thread)
            };
            self.process
                .activities
                .extend((index > 0).then(|| Activity {
                    work: event.as_work(),
                    symbol: format!("_Z{name}"),
                    owner: Some(owner),
                    start: self.now,
                    end: self.now + 5,
                    thread,
                    agents: [Agent::Gpu(0); 2],
                    ..Activity::default()
                }));
            self.events.push(event);
        }
    }

    fn range(&mut self, line: &str) {
        let (name, words) = line.split_once(';').unwrap_or((line, ""));
        let number = |key| {
            words
                .split(' ')
                .find_map(|it| it.strip_prefix(key)?.parse::<i64>().ok())
        };
        let outer = self
            .open
            .last()
            .map(|&(range, _)| &self.process.ranges[range]);
        let thread = number("thread=").map_or(outer.map_or(1, |it| it.thread), |it| it as u64);
        let parent = outer.filter(|outer| outer.thread == thread);
        let inherits = parent.is_some() || name.starts_with("autograd::engine");
        let mut frames = outer
            .filter(|_| inherits)
            .map_or(Vec::new(), |it| it.marker.frames.clone());
        if let Some(forward) = number("backward=").and_then(|it| self.forwards.get(&it)) {
            let common = std::iter::zip(&frames, forward).take_while(|(a, b)| a == b);
            frames.extend_from_slice(&forward[common.count()..]);
        }
        let (sentinel, scope) = match () {
            _ if words.contains("backward") => ("autograd.bwd:0", 1),
            _ if words.contains("engine") => ("autograd.engine:0", 1),
            _ => (
                if frames.is_empty() {
                    "aten:0"
                } else {
                    "aten.nested:0"
                },
                if name.starts_with("optrace.") || words.contains("user") {
                    7
                } else {
                    0
                },
            ),
        };
        let (name, location) = name.split_once('@').unwrap_or((name, sentinel));
        frames.push(Frame {
            name: name.to_owned(),
            call: 1,
            location: location.to_owned(),
        });
        self.forwards
            .extend(number("seq=").map(|it| (it, frames.clone())));
        let backend = Some(if name.starts_with("triton.") {
            "triton"
        } else {
            "torch"
        });
        let mut range = Range {
            row: 0,
            id: self.now,
            parent: parent.map_or(0, |parent| parent.id),
            thread,
            start: self.now,
            end: 0,
            marker: Marker {
                frames,
                backend,
                flat: None,
            },
            extdata: Default::default(),
        };
        if name == "aten::add" {
            range
                .extdata
                .0
                .insert("overload".to_owned(), "Tensor".into());
        }
        if number("backward=").is_some_and(|it| !self.forwards.contains_key(&it)) {
            range.extdata.0.insert("unpaired".to_owned(), true.into());
        }
        let event = (location == sentinel).then(|| Event {
            scope,
            sequence: number("seq=").or(number("backward=")).unwrap_or(-1),
            forward_thread: number("backward=").map_or(0, |_| 1),
            asynchronous: words.contains("async"),
            ..self.event(EventKind::Operator, name, thread)
        });
        let places = (
            self.process.ranges.len(),
            event.as_ref().map(|_| self.events.len()),
        );
        self.open.push(places);
        self.process.ranges.push(range);
        self.events.extend(event);
    }
}

/// One process's log and record of the cases, between the two probes.
fn record(outlines: &[&str]) -> (Log, Process) {
    let [first, last] = PROBES.map(|probe| format!("{CASE_PREFIX}{probe}{PROBE_BODY}"));
    let (mut writer, mut log) = (Writer::default(), Log::new());
    for outline in [&[&*first], outlines, &[&last]].concat() {
        writer.now += 1_000_000_000;
        writer.write(outline);
        let mut lines = outline.lines().map(str::trim);
        let case = case_of(outline).name;
        let marked = lines
            .find(|&line| line == MARKED_RANGE)
            .and_then(|_| lines.next()?.split_once('@'));
        let logged = CaseLog {
            case: case.clone(),
            done: true,
            marker: marked.map(|(name, location)| ExpectedMarker {
                name: name.to_owned(),
                location: location.to_owned(),
            }),
            events: std::mem::take(&mut writer.events),
            ..CaseLog::default()
        };
        log.insert(case, logged);
    }
    (log, writer.process)
}

fn case_of(outline: &str) -> Case {
    Case::named(
        outline
            .lines()
            .next()
            .unwrap()
            .trim_start_matches(CASE_PREFIX),
    )
}

/// An attempt on a GPU, in which torch.profiler saw `expected` and the profiler `got`.
fn attempt(expected: &[&str], got: &[&str]) -> Evidence {
    let (profiled, process) = record(got);
    Evidence {
        device: Device::Cuda,
        method: Method::default(),
        cases: expected.iter().copied().map(case_of).collect(),
        failures: ProcessFailures::default(),
        details: Details::IfPresent,
        alone: Arc::default(),
        reference: record(expected).0.into(),
        profiled: profiled.into(),
        recording: Recording {
            processes: vec![process],
            ..Recording::default()
        },
    }
}

fn clean(outline: &str) -> Evidence {
    attempt(&[outline], &[outline])
}

/// The profiler saw `new` in place of `old`.
#[track_caller]
fn changed(outline: &str, old: &str, new: &str) -> Evidence {
    assert!(outline.contains(old), "{old}");
    attempt(&[outline], &[&outline.replace(old, new)])
}

/// Ways to damage an attempt's first case.
impl Evidence {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn process(&mut self) -> &mut Process {
        &mut self.recording.processes[0]
    }

    fn range(&mut self, name: &str) -> &mut Range {
        let mut ranges = self.process().ranges.iter_mut();
        ranges.find(|range| range.name() == name).unwrap()
    }

    fn kernel(&mut self, name: &str) -> &mut Activity {
        let mut all = self.process().activities.iter_mut();
        all.find(|it| it.work.kernel() == Some(name)).unwrap()
    }

    fn logged(&mut self) -> &mut CaseLog {
        Arc::make_mut(&mut self.reference)
            .get_mut(&self.cases[0].name)
            .unwrap()
    }

    fn event(&mut self, name: &str) -> &mut Event {
        let mut events = self.logged().events.iter_mut();
        events.find(|event| event.name == name).unwrap()
    }

    fn without_event(self, name: &str) -> Self {
        self.with(|it| it.logged().events.retain(|event| event.name != name))
    }

    fn result(&self) -> CaseResult {
        Findings::of(self).judged.remove(0)
    }

    /// `PASS`, or the status and the headline must start with `expected`.
    #[track_caller]
    fn gives(&self, expected: &str) {
        let result = self.result();
        let got = format!("{} {}", result.status().name(), result.headline());
        assert!(
            got.starts_with(expected),
            "expected `{expected}`, got {:#?}",
            result.verdict
        );
    }
}
