//! Turns one process's records into rows: markers for its ranges, and an owner for its GPU work.
//!
//! It does no I/O, and needs the records in the order that [`super::spool::Spool::drain`] gives.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::path::{Frame, Path};
use super::recent::Recent;
use super::spool::Entry;
use crate::layout::{Execution, NameId, Operator, PythonFrame, Record, SCOPE_BACKWARD};
use crate::rocpd::writer::{Activity, Dispatch, KernelName, Range, Row};
use crate::wire::{self, Sentinel};

/// A backward node finds its forward operator if at most this many nodes were made in between.
const FORWARD_PATHS: usize = 1 << 17;
/// GPU work finds its launch if at most this many others were launched before its record came.
const LAUNCHES: usize = 1 << 20;

/// How a range's end is recognised.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Key {
    Operator(u64),
    Python { hand_off: u64 },
}

struct Open {
    key: Key,
    id: u64,
    parent: u64,
    thread: u64,
    start: u64,
    frame: Frame,
    path: Path,
    /// Its path now, if a range around it has ended first.
    moved: Option<Path>,
    backend: Rc<str>,
}

impl Open {
    /// The frames around a range that opens inside this one now.
    fn inner_path(&self) -> &Path {
        self.moved.as_ref().unwrap_or(&self.path)
    }

    fn close(self, end: u64, unfinished: bool) -> Row {
        let Self {
            id,
            parent,
            thread,
            start,
            ..
        } = self;
        Row::Range(Range {
            id,
            parent,
            thread,
            start,
            end,
            message: self.path.marker(&self.backend),
            unfinished,
        })
    }
}

#[derive(Clone)]
struct Name {
    plain: Rc<str>,
    encoded: Rc<str>,
    kernel: Option<Rc<KernelName>>,
}

struct Launch {
    stack_id: u64,
    thread: u64,
    /// A record of it must still come.
    due: bool,
}

pub struct Attribution {
    names: HashMap<u32, Vec<Name>>,
    /// The open ranges of each stream that has any, outermost first.
    stacks: BTreeMap<u32, Vec<Open>>,
    /// Asynchronous ranges hold nothing, so they stay off the stacks.
    detached: HashMap<u64, Open>,
    /// By PyTorch's thread id and sequence number.
    forward: Recent<(u32, i64), Path>,
    launches: Recent<u32, Launch>,
    forgotten_launches: u64,
    last_id: u64,
    sentinels: [Rc<str>; 4],
    torch: Rc<str>,
}

impl Default for Attribution {
    fn default() -> Self {
        Self {
            names: HashMap::new(),
            stacks: BTreeMap::new(),
            detached: HashMap::new(),
            forward: Recent::new(FORWARD_PATHS),
            launches: Recent::new(LAUNCHES),
            forgotten_launches: 0,
            last_id: 0,
            sentinels: Sentinel::ALL.map(|sentinel| sentinel.location().into()),
            torch: "torch".into(),
        }
    }
}

impl Attribution {
    /// Takes the next record, and returns the row that it completes, if any.
    pub fn apply(&mut self, entry: &Entry) -> Option<Row> {
        let text = || String::from_utf8_lossy(&entry.text).into_owned();
        match entry.record {
            Record::Name(id) => self.define(entry.stream, id, &text()),
            Record::Demangled(id) => {
                let name = self.names.get_mut(&entry.stream)?.get_mut(id as usize)?;
                name.kernel = Some(Rc::new(KernelName {
                    symbol: name.plain.to_string(),
                    display: text(),
                }));
            }
            Record::Device(index) => {
                return Some(Row::Device {
                    index,
                    name: text(),
                });
            }
            Record::Note => {
                let text = text();
                let (key, value) = text.split_once('=')?;
                return Some(Row::Note {
                    key: key.to_owned(),
                    value: value.to_owned(),
                });
            }
            Record::Begin(operator) => self.begin(entry, operator),
            Record::Push(frame) => self.push(entry, frame),
            Record::End { token } => {
                return Some(
                    self.take_operator(entry.stream, token)?
                        .close(entry.time, false),
                );
            }
            Record::Pop => {
                let open = self.take(entry.stream, |key| matches!(key, Key::Python { .. }))?;
                return Some(open.close(entry.time, false));
            }
            Record::Launch { correlation, due } => {
                // As in rocprofv3, work launched outside any range gets an id that no range has.
                let stack_id = self
                    .top(entry.stream)
                    .map(|open| open.id)
                    .unwrap_or_else(|| self.next_id());
                let forgotten = self.launches.insert(
                    correlation,
                    Launch {
                        stack_id,
                        thread: entry.thread,
                        due,
                    },
                );
                self.forgotten_launches += u64::from(forgotten.is_some_and(|launch| launch.due));
            }
            Record::Cancel { correlation } => self.launches.get_mut(&correlation)?.due = false,
            Record::Kernel(run, name, shape) => {
                let name = self.kernel_name(entry.stream, name);
                return Some(self.dispatch(run, Activity::Kernel(name, shape)));
            }
            Record::Copy {
                run,
                bytes,
                from,
                to,
            } => return Some(self.dispatch(run, Activity::Copy { bytes, from, to })),
            Record::Fill { run, bytes } => {
                return Some(self.dispatch(run, Activity::Fill { bytes }));
            }
        }
        None
    }

    /// Closes, at `end`, the ranges that the process left open.
    pub fn unfinished(&mut self, end: u64) -> Vec<Row> {
        let stacked = std::mem::take(&mut self.stacks).into_values().flatten();
        stacked
            .chain(self.detached.drain().map(|(_, open)| open))
            .map(|open| open.close(end, true))
            .collect()
    }

    /// How many kernels were launched and never reported.
    pub fn unanswered_launches(&self) -> u64 {
        self.forgotten_launches + self.launches.values().filter(|launch| launch.due).count() as u64
    }

    fn define(&mut self, stream: u32, id: NameId, text: &str) {
        // Ids are handed out in order, and start again from 0 when the agent's table is full.
        let names = self.names.entry(stream).or_default();
        names.truncate(id as usize);
        names.push(Name {
            plain: text.into(),
            encoded: wire::encode(text).into(),
            kernel: None,
        });
    }

    fn name(&self, stream: u32, id: NameId) -> Name {
        let known = self
            .names
            .get(&stream)
            .and_then(|names| names.get(id as usize))
            .cloned();
        known.unwrap_or_else(|| Name {
            plain: "<unknown>".into(),
            encoded: "<unknown>".into(),
            kernel: None,
        })
    }

    fn kernel_name(&self, stream: u32, id: NameId) -> Rc<KernelName> {
        let Name { plain, kernel, .. } = self.name(stream, id);
        kernel.unwrap_or_else(|| {
            Rc::new(KernelName {
                symbol: plain.to_string(),
                display: plain.to_string(),
            })
        })
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn top(&self, stream: u32) -> Option<&Open> {
        self.stacks.get(&stream)?.last()
    }

    /// The frames around a new range: its thread's, or else those of the scope that it works for.
    fn surroundings(&self, stream: u32, origin: u64) -> Path {
        let inherited = || {
            let key = Key::Python { hand_off: origin };
            self.stacks
                .values()
                .flatten()
                .find(|open| origin != 0 && open.key == key)
        };
        self.top(stream)
            .or_else(inherited)
            .map(Open::inner_path)
            .cloned()
            .unwrap_or_default()
    }

    fn open(
        &mut self,
        entry: &Entry,
        key: Key,
        around: &Path,
        frame: Frame,
        backend: Rc<str>,
    ) -> Open {
        Open {
            key,
            id: self.next_id(),
            parent: self.top(entry.stream).map_or(0, |open| open.id),
            thread: entry.thread,
            start: entry.time,
            path: around.with(frame.clone()),
            moved: None,
            frame,
            backend,
        }
    }

    fn begin(&mut self, entry: &Entry, operator: Operator) {
        let mut around = self.surroundings(entry.stream, operator.origin);
        let link =
            (operator.sequence >= 0).then_some((operator.sequence_thread, operator.sequence));
        let sentinel = match (operator.scope == SCOPE_BACKWARD, link) {
            (true, Some(link)) => {
                if let Some(forward) = self.forward.get_mut(&link) {
                    around = around.spliced(forward);
                }
                Sentinel::Backward
            }
            (true, None) => Sentinel::Engine,
            (false, _) if around.is_empty() => Sentinel::Top,
            (false, _) => Sentinel::Nested,
        };
        let name = self.name(entry.stream, operator.name).encoded;
        let frame = Frame {
            name,
            call: 1,
            location: self.sentinels[sentinel as usize].clone(),
        };
        let open = self.open(
            entry,
            Key::Operator(operator.token),
            &around,
            frame,
            self.torch.clone(),
        );
        // Operators that make no node show the same number as the next; the last one made it.
        if let Some(link) = link.filter(|_| operator.scope != SCOPE_BACKWARD) {
            self.forward.insert(link, open.path.clone());
        }
        if operator.asynchronous {
            self.detached.insert(operator.token, open);
        } else {
            self.stacks.entry(entry.stream).or_default().push(open);
        }
    }

    fn push(&mut self, entry: &Entry, python: PythonFrame) {
        let name = |id| self.name(entry.stream, id);
        let location = format!("{}:{}", name(python.file).plain, python.line).into();
        let frame = Frame {
            name: name(python.name).encoded,
            call: python.call,
            location,
        };
        let backend = name(python.backend).plain;
        let around = self.surroundings(entry.stream, 0);
        let open = self.open(
            entry,
            Key::Python {
                hand_off: python.hand_off,
            },
            &around,
            frame,
            backend,
        );
        self.stacks.entry(entry.stream).or_default().push(open);
    }

    /// An operator nearly always ends on its own thread, but a future's callback can end it on any.
    fn take_operator(&mut self, stream: u32, token: u64) -> Option<Open> {
        let wanted = |key| key == Key::Operator(token);
        self.take(stream, wanted)
            .or_else(|| self.detached.remove(&token))
            .or_else(|| {
                let (&owner, _) = self
                    .stacks
                    .iter()
                    .find(|(_, stack)| stack.iter().any(|open| wanted(open.key)))?;
                self.take(owner, wanted)
            })
    }

    /// Removes the stream's innermost wanted range. It need not be the top: users' ranges can cross.
    fn take(&mut self, stream: u32, wanted: impl Fn(Key) -> bool) -> Option<Open> {
        let stack = self.stacks.get_mut(&stream)?;
        let position = stack.iter().rposition(|open| wanted(open.key))?;
        let open = stack.remove(position);
        for index in position..stack.len() {
            let below = index.checked_sub(1).map(|below| &stack[below]);
            let around = below.map(Open::inner_path).cloned().unwrap_or_default();
            stack[index].moved = Some(around.with(stack[index].frame.clone()));
        }
        if stack.is_empty() {
            self.stacks.remove(&stream);
        }
        Some(open)
    }

    fn dispatch(&mut self, run: Execution, activity: Activity) -> Row {
        let launch = self.launches.get_mut(&run.correlation).map(|launch| {
            launch.due = false;
            (launch.stack_id, launch.thread)
        });
        Row::Dispatch(Dispatch {
            run,
            activity,
            stack_id: launch.map_or(0, |(id, _)| id),
            thread: launch.map(|(_, thread)| thread),
        })
    }
}

#[cfg(test)]
mod tests;
