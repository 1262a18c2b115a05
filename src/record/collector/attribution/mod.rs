//! Turns one process's records into rows: markers for its ranges, and an owner for its GPU work.
//!
//! It does no I/O, and needs the records in the order that [`super::spool::Spool::drain`] gives.

mod calls;

use serde::{Deserialize, Serialize};

use self::calls::{OpenCalls, Role, Undecided};
use super::captures::Captures;
use super::owners::Owners;
use crate::formats::rocpd::writer::{ApiCall, Block, Dispatch, Owner, Row};
use crate::protocol::nesting::Nesting;
use crate::protocol::nesting::forward::{Forward, MOST_NODES};
use crate::protocol::nesting::limits::{MOST_FRAMES, MOST_NAME_BYTES, MOST_TEXT_BYTES, shorten};
use crate::protocol::nesting::path::Table;
use crate::protocol::note::{self, Topic};
use crate::protocol::records::{Event, Execution, Fact, NameId, Record, Work};
use crate::support::terminal::count;

#[derive(Default, Serialize, Deserialize)]
pub struct Attribution {
    nesting: Nesting,
    owners: Owners,
    api_calls: OpenCalls,
    #[serde(default)]
    undecided: Undecided,
    #[serde(default)]
    pub captures: Captures,
    is_worker: bool,
    uses_a_gpu: bool,
}

impl Attribution {
    /// Takes the next record, and returns the row that it completes, if any.
    pub fn apply(&mut self, entry: &Event) -> Option<Row> {
        let text = || String::from_utf8_lossy(&entry.text).into_owned();
        let stream = entry.stream;
        match entry.record {
            Record::Name(_)
            | Record::Demangled(_)
            | Record::Attribute(..)
            | Record::Collective(_)
            | Record::Turn(_)
            | Record::PopAnnotation
            | Record::Switch { .. }
            | Record::Suspend { .. }
            | Record::HandOver(_)
            | Record::End { .. }
            | Record::Pop => return self.nesting.apply(entry).map(Row::Range),
            Record::Device(index) => {
                return Some(Row::Device {
                    index,
                    name: text(),
                });
            }
            Record::Note => {
                let text = text();
                let (topic, value) = note::decode(&text)?;
                self.is_worker |= topic == Topic::Worker;
                self.uses_a_gpu |= topic == Topic::Tracer;
                self.nesting.ranges.cuts.texts += u64::from(value.len() > MOST_TEXT_BYTES);
                return Some(Row::Note(
                    topic,
                    shorten(value, MOST_TEXT_BYTES).into_owned(),
                ));
            }
            Record::Begin(_) | Record::Push(_) => {
                self.nesting.apply(entry);
                return self.api_calls.abandon(stream).map(Row::ApiCall);
            }
            Record::Enter(name) => return self.enter(entry, name, Role::Owner),
            Record::Wait { name, if_pageable } => {
                let role = if if_pageable {
                    Role::Copy(None)
                } else {
                    Role::Wait
                };
                return self.enter(entry, name, role);
            }
            Record::Leave => {
                let call = self
                    .api_calls
                    .leave(stream, entry.time, &mut self.undecided);
                return call.map(Row::ApiCall);
            }
            Record::Launch { correlation, due } => {
                let owner = self.launcher(entry, correlation);
                self.owners.launch(correlation, owner, due);
            }
            Record::Cancel { correlation } => {
                self.owners.settle(correlation, 0);
            }
            Record::Node(node) => {
                let range = self.nesting.ranges.innermost(stream);
                self.owners.capture(node, range);
                self.captures.add_node(range);
            }
            Record::NodeCopy { node, original } => self.owners.copy(node, original),
            Record::Work(run, work) => return Some(self.dispatch(stream, run, work)),
            Record::Allocation(memory) => {
                let owner = self.owners.settle(memory.correlation, 0);
                return Some(Row::Allocation(memory, owner));
            }
            Record::Memory(block) => {
                let fact = Fact::numbered(block.fact)?;
                let label = || self.nesting.names.get(stream, block.label).brief().clone();
                return Some(Row::Memory(Block {
                    fact,
                    block,
                    label: fact.is_a_use().then(label),
                    range: self.nesting.ranges.innermost(stream).unwrap_or(0),
                    thread: entry.thread,
                    time: entry.time,
                }));
            }
        }
        None
    }

    pub fn nodes(&mut self) -> &mut Forward {
        &mut self.nesting.ranges.nodes
    }

    /// Frees what was kept for a stream that has ended.
    pub fn forget(&mut self, stream: u32) {
        self.nesting.forget(stream);
    }

    /// What serde leaves out; see [`crate::protocol::nesting::ranges::Ranges::paths`].
    pub fn paths(&mut self) -> Table {
        Table::of(self.nesting.ranges.paths().chain(self.captures.paths()))
    }

    /// Completes a saved copy. `None` if the paths are not its own.
    pub fn restore(&mut self, paths: Table) -> Option<()> {
        paths.restore(self.nesting.ranges.paths().chain(self.captures.paths()))?;
        self.nesting.ranges.restore();
        Some(())
    }

    /// The notes that tell what the limits of a recording have cost.
    pub fn cuts(&self) -> Vec<(Topic, String)> {
        let cuts = self.nesting.ranges.cuts;
        let paths = format!(
            "cut the path of {}, nested more than {MOST_FRAMES} deep or in very long names \
             (is a range never closed?)",
            count(cuts.paths, "range")
        );
        let texts = format!(
            "cut {}: a name may have {} KiB, and shapes or any other text {} KiB",
            count(cuts.texts, "text"),
            MOST_NAME_BYTES >> 10,
            MOST_TEXT_BYTES >> 10
        );
        let links = format!(
            "lost the forward operator of {}: it is kept only while {} are made, and for a few \
             steps while --max-size drops old records",
            count(cuts.links, "backward node"),
            count(MOST_NODES as u64, "newer node")
        );
        let notes = [
            (cuts.paths, Topic::Warning, paths),
            (cuts.texts, Topic::Warning, texts),
            (cuts.links, Topic::Problem, links),
        ];
        (notes.into_iter())
            .filter_map(|(number, topic, text)| (number > 0).then_some((topic, text)))
            .collect()
    }

    pub fn is_idle(&self) -> bool {
        self.nesting.ranges.are_all_closed()
    }

    /// Closes, at `end`, what the process left open.
    pub fn unfinished(&mut self, end: u64) -> Vec<Row> {
        let calls = self.api_calls.abandon_all().map(Row::ApiCall);
        self.nesting
            .ranges
            .unfinished(end)
            .map(Row::Range)
            .chain(calls)
            .collect()
    }

    /// A DataLoader ends the workers that it still has with a signal. Outside any range, and with
    /// no GPU records on their way, that loses nothing.
    pub fn may_be_dismissed(&self) -> bool {
        self.is_worker && !self.uses_a_gpu
    }

    /// How many kernels were launched and never reported.
    pub fn unanswered_launches(&mut self) -> u64 {
        self.owners.unanswered()
    }

    fn enter(&mut self, entry: &Event, name: NameId, role: Role) -> Option<Row> {
        let details = self.nesting.ranges.take_announced(entry.stream);
        let call = ApiCall {
            id: self.nesting.ranges.next_id(),
            parent: self.nesting.ranges.innermost(entry.stream).unwrap_or(0),
            thread: entry.thread,
            start: entry.time,
            end: entry.time,
            name: self.nesting.names.get(entry.stream, name).plain.clone(),
            source: details.source,
            user_source: details.user_source,
        };
        self.api_calls
            .enter(entry.stream, call, role)
            .map(Row::ApiCall)
    }

    /// Its id is, as in rocprofv3, the API call's, else the range's, else one that no range has.
    fn launcher(&mut self, entry: &Event, correlation: u32) -> Owner {
        let range = self.nesting.ranges.innermost(entry.stream);
        let call = self.api_calls.launch(entry.stream, correlation);
        Owner {
            stack_id: (call.or(range)).unwrap_or_else(|| self.nesting.ranges.next_id()),
            thread: entry.thread,
            replayed_in: range,
        }
    }

    fn dispatch(&mut self, stream: u32, run: Execution, work: Work<NameId>) -> Row {
        let call = match work {
            Work::Copy(copy) => {
                self.api_calls
                    .copied(run.correlation, copy.pageable, &mut self.undecided)
            }
            _ => None,
        };
        let work = work.map_name(|name| {
            let name = self.nesting.names.get(stream, name);
            self.nesting.ranges.cuts.texts += u64::from(name.is_cut);
            name.kernel()
        });
        let owner = self.owners.settle(run.correlation, run.node);
        Row::Dispatch(Dispatch {
            run,
            work,
            owner,
            call: call.map(Box::new),
        })
    }
}

#[cfg(test)]
mod tests;
