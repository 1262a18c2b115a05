//! What the collector gives the writer, and the records that each of those rows becomes.

use std::rc::Rc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::referents::Referent;
use super::{Event, Placement, Writer};
use crate::formats::rocpd::agent::AgentRecord;
use crate::protocol::nesting::Range;
use crate::protocol::nesting::names::KernelName;
use crate::protocol::note::Topic;
use crate::protocol::records::{Allocation, Execution, Geometry, HOST, Place};
use crate::trace::{Borrowed, Extdata, FILL_NAME, Registers, Shape, Time, WorkExtdata};

#[derive(Default)]
pub struct Identity {
    pub pid: u64,
    pub parent_pid: u64,
    pub start: u64,
    pub run: String,
}

pub enum Row {
    Range(Range),
    Dispatch(Dispatch),
    ApiCall(ApiCall),
    /// The last two fields are as in [`Dispatch`].
    Allocation {
        memory: Allocation,
        stack_id: u64,
        thread: Option<u64>,
    },
    Device {
        index: u32,
        name: String,
    },
    Note(Topic, String),
}

/// A call of the CUDA runtime. Its id comes from the same series as those of ranges.
#[derive(Serialize, Deserialize)]
pub struct ApiCall {
    pub id: u64,
    pub parent: u64,
    pub thread: u64,
    pub start: u64,
    pub end: u64,
    pub name: Rc<str>,
    pub source: Option<Rc<str>>,
    pub user_source: Option<Rc<str>>,
}

pub struct Dispatch {
    pub run: Execution,
    pub activity: Activity,
    /// The id of the range that launched it; 0 if its launch is unknown.
    pub stack_id: u64,
    pub thread: Option<u64>,
    /// For captured work, the id of the range in which its graph was launched.
    pub replayed_in: Option<u64>,
}

pub enum Activity {
    Kernel(Rc<KernelName>, Geometry),
    Copy {
        bytes: u64,
        from: Place,
        to: Place,
        pageable: bool,
        /// The call that waited for it, if that is not a row yet.
        call: Option<ApiCall>,
    },
    Fill {
        bytes: u64,
    },
}

impl Writer {
    pub fn write(&mut self, row: Row) -> Result<()> {
        match row {
            Row::Range(range) => self.write_range(&range),
            Row::Dispatch(dispatch) => self.write_dispatch(dispatch),
            Row::ApiCall(call) => self.write_call(&call),
            Row::Allocation {
                memory,
                stack_id,
                thread,
            } => {
                let at = self.launched(
                    "MEMORY_ALLOCATION",
                    stack_id,
                    thread,
                    [memory.time; 2],
                    0,
                    WorkExtdata::default(),
                )?;
                let (agent, kind) = (
                    self.place(memory.place)?,
                    if memory.freed { "FREE" } else { "ALLOC" },
                );
                self.allocation(
                    &at,
                    agent,
                    (Some(kind), "REAL"),
                    [memory.address, memory.bytes],
                )
            }
            Row::Device { index, name } => self.agent(&described(index, &name)),
            Row::Note(topic, value) => self.note(topic, &value),
        }
    }

    /// The rows that rocprofv3 writes even where there is no GPU work.
    pub(super) fn write_host(&mut self) -> Result<()> {
        self.place(HOST)?;
        self.queue(0)?;
        self.stream(0).map(drop)
    }

    fn write_event(
        &mut self,
        category: &str,
        [id, parent]: [u64; 2],
        extdata: &impl Serialize,
    ) -> Result<i64> {
        let event = Event {
            category,
            id,
            parent,
            external: 0,
        };
        self.event(&event, extdata)
    }

    fn write_call(&mut self, call: &ApiCall) -> Result<()> {
        let extdata = Extdata {
            source: call.source.as_deref().map(borrowed),
            user_source: call.user_source.as_deref().map(borrowed),
            ..Extdata::default()
        };
        let event = self.write_event("CUDA_RUNTIME_API", [call.id, call.parent], &extdata)?;
        let time = Time::between(call.start, call.end);
        self.region(&call.name, call.thread, time, event)
    }

    fn write_range(&mut self, range: &Range) -> Result<()> {
        let extdata = Extdata {
            message: Some(borrowed(&range.message)),
            ..range.details.map(|text| borrowed(text))
        };
        let event =
            self.write_event("MARKER_CORE_RANGE_API", [range.id, range.parent], &extdata)?;
        self.known.totals.ranges += 1;
        let time = Time::between(range.start, range.end);
        self.region("roctxThreadRangeA", range.thread, time, event)
    }

    /// CUDA has no queues apart from its streams, so each stream is also the queue with its id.
    fn launched(
        &mut self,
        category: &str,
        id: u64,
        thread: Option<u64>,
        [start, end]: [u64; 2],
        stream: u32,
        extdata: WorkExtdata,
    ) -> Result<Placement> {
        Ok(Placement {
            thread: thread.unwrap_or(self.known.pid.cast_unsigned()),
            time: Time { start, end },
            queue: stream.into(),
            stream: stream.into(),
            event: self.write_event(category, [id, id], &extdata)?,
        })
    }

    fn write_dispatch(&mut self, dispatch: Dispatch) -> Result<()> {
        let Dispatch {
            run,
            activity,
            stack_id,
            thread,
            replayed_in,
        } = dispatch;
        let category = match activity {
            Activity::Kernel(..) => "KERNEL_DISPATCH",
            _ => "MEMORY_COPY",
        };
        let extdata = WorkExtdata {
            replayed_in,
            pageable: matches!(activity, Activity::Copy { pageable: true, .. }),
        };
        let at = self.launched(
            category,
            stack_id,
            thread,
            [run.start, run.end],
            run.stream,
            extdata,
        )?;
        let (name, bytes, from, to) = match activity {
            Activity::Kernel(name, shape) => {
                return self.write_kernel(&at, run.device, &name, shape);
            }
            Activity::Fill { bytes } => (FILL_NAME, bytes, run.device, run.device),
            Activity::Copy {
                bytes,
                from,
                to,
                call,
                ..
            } => {
                call.map_or(Ok(()), |call| self.write_call(&call))?;
                (direction(from, to), bytes, from, to)
            }
        };
        let agents = [self.place(from)?, self.place(to)?];
        self.copy(&at, name, bytes, agents)
    }

    fn write_kernel(
        &mut self,
        at: &Placement,
        device: u32,
        name: &KernelName,
        launch: Geometry,
    ) -> Result<()> {
        let workgroup = launch.threads.map(u64::from);
        let shape = Shape {
            // rocpd's grid counts work-items, where CUDA's counts blocks.
            grid: [0, 1, 2].map(|axis| workgroup[axis] * u64::from(launch.blocks[axis])),
            workgroup,
            lds: launch.shared_bytes.into(),
            scratch: launch.local_bytes.into(),
            registers: Registers {
                vector: launch.registers.into(),
                ..Registers::default()
            },
        };
        let agent = self.place(device)?;
        // Kernels of two modules can share a name.
        let key = agent | i64::from(launch.registers) << 32;
        let symbol = match (self.known.symbols.get(&name.symbol)).and_then(|ids| ids.get(&key)) {
            Some(&id) => id,
            None => {
                let id = self.symbol(agent, &name.symbol, &name.display, shape.registers)?;
                let ids = self.known.symbols.entry(name.symbol.clone()).or_default();
                *ids.entry(key).or_insert(id)
            }
        };
        self.known.totals.kernels += 1;
        self.kernel(
            at,
            [agent, symbol, self.known.totals.kernels.cast_signed()],
            "",
            &shape,
        )
    }

    /// Gives the agent's id. A GPU's name may come later.
    fn place(&mut self, place: Place) -> Result<i64> {
        let agent = described(place, if place == HOST { "CPU" } else { "GPU" });
        if !(self.known.referents).contains(&Referent::Agent(agent.index.into())) {
            self.agent(&agent)?;
        }
        Ok(agent.index.into())
    }
}

fn borrowed(text: &str) -> Borrowed<'_> {
    Borrowed(text.into())
}

/// The host is agent 0, and GPU N is agent N+1.
fn described(place: Place, name: &str) -> AgentRecord<'_> {
    let is_gpu = place != HOST;
    AgentRecord {
        index: place.wrapping_add(1),
        type_index: if is_gpu { place } else { 0 },
        is_gpu,
        name,
        product: name,
        vendor: if is_gpu { "NVIDIA" } else { "CPU" },
    }
}

fn direction(from: Place, to: Place) -> &'static str {
    match (from, to) {
        (HOST, HOST) => "MEMORY_COPY_HOST_TO_HOST",
        (HOST, _) => "MEMORY_COPY_HOST_TO_DEVICE",
        (_, HOST) => "MEMORY_COPY_DEVICE_TO_HOST",
        _ => "MEMORY_COPY_DEVICE_TO_DEVICE",
    }
}
