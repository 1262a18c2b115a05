//! What the collector gives the writer, and the records that each of those rows becomes.

use std::rc::Rc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::referents::Referent;
use super::{Block, Event, Placement, Writer};
use crate::formats::rocpd::agent::AgentRecord;
use crate::protocol::nesting::Range;
use crate::protocol::nesting::names::KernelName;
use crate::protocol::nesting::text::Text;
use crate::protocol::note::Topic;
use crate::protocol::records::{Allocation, Execution, Geometry, HOST, Place, Work};
use crate::trace::{Borrowed, Extdata, FILL_NAME, Shape, Time, WorkExtdata};

#[derive(Default)]
pub struct Identity {
    pub pid: u64,
    pub parent_pid: u64,
    pub start: u64,
    pub run: String,
    /// Its oldest rows may be dropped.
    pub sheds: bool,
}

impl Identity {
    /// It is the same at each recovery of a spool, so that all copies are known as one process's.
    pub fn guid(&self) -> String {
        let numbers = [self.pid, self.start].map(u64::to_le_bytes);
        let digest = Sha256::digest([numbers.as_flattened(), self.run.as_bytes()].concat());
        let bytes = digest[..16].try_into().expect("it has 32 bytes");
        uuid::Builder::from_custom_bytes(bytes)
            .into_uuid()
            .to_string()
    }
}

pub enum Row {
    Range(Range),
    Dispatch(Dispatch),
    ApiCall(ApiCall),
    Allocation(Allocation, Option<Owner>),
    Memory(Block),
    Device { index: u32, name: String },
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
    pub name: Text,
    pub source: Option<Text>,
    pub user_source: Option<Text>,
}

/// The launch of some GPU work.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Owner {
    /// The id of the range that launched it.
    pub stack_id: u64,
    pub thread: u64,
    /// The id of the range that was open at the launch. A row has it only for captured work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replayed_in: Option<u64>,
}

pub struct Dispatch {
    pub run: Execution,
    pub work: Work<Rc<KernelName>>,
    /// `None` if its launch is unknown.
    pub owner: Option<Owner>,
    /// The call that waited for a copy, if that is not a row yet.
    pub call: Option<Box<ApiCall>>,
}

impl Writer {
    pub fn write(&mut self, row: Row) -> Result<()> {
        match row {
            Row::Range(range) => self.write_range(&range),
            Row::Dispatch(dispatch) => self.write_dispatch(dispatch),
            Row::ApiCall(call) => self.write_call(&call),
            Row::Allocation(memory, owner) => self.write_allocation(memory, owner),
            Row::Memory(block) => self.write_block(&block),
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
        let marker = range.marker();
        let extdata = Extdata {
            message: Some(borrowed(&marker)),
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
        owner: Option<Owner>,
        time: Time,
        stream: u32,
        pageable: bool,
    ) -> Result<Placement> {
        let id = owner.map_or(0, |owner| owner.stack_id);
        let extdata = WorkExtdata {
            replayed_in: owner.and_then(|owner| owner.replayed_in),
            pageable,
        };
        Ok(Placement {
            thread: owner.map_or(self.known.pid.cast_unsigned(), |owner| owner.thread),
            time,
            queue: stream.into(),
            stream: stream.into(),
            event: self.write_event(category, [id, id], &extdata)?,
        })
    }

    fn write_allocation(&mut self, memory: Allocation, owner: Option<Owner>) -> Result<()> {
        let time = Time::between(memory.time, memory.time);
        let at = self.launched("MEMORY_ALLOCATION", owner, time, 0, false)?;
        let agent = self.place(memory.place)?;
        let kind = (Some(if memory.freed { "FREE" } else { "ALLOC" }), "REAL");
        self.allocation(&at, Some(agent), kind, [memory.address, memory.bytes])
    }

    fn write_dispatch(&mut self, dispatch: Dispatch) -> Result<()> {
        let (category, pageable) = match dispatch.work {
            Work::Kernel(..) => ("KERNEL_DISPATCH", false),
            Work::Copy(copy) => ("MEMORY_COPY", copy.pageable),
            Work::Fill { .. } => ("MEMORY_COPY", false),
        };
        let run = dispatch.run;
        let time = Time::between(run.start, run.end);
        let at = self.launched(category, dispatch.owner, time, run.stream, pageable)?;
        if let Some(call) = &dispatch.call {
            self.write_call(call)?;
        }
        let (name, bytes, from, to) = match dispatch.work {
            Work::Kernel(name, shape) => return self.write_kernel(&at, run.device, &name, shape),
            Work::Fill { bytes } => (FILL_NAME, bytes, run.device, run.device),
            Work::Copy(it) => (direction(it.from, it.to), it.bytes, it.from, it.to),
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
        let shape = shape(&launch);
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

pub fn shape(launch: &Geometry) -> Shape {
    let [blocks, threads] = [launch.blocks, launch.threads].map(|axes| axes.map(u64::from));
    Shape {
        scratch: launch.local_bytes.into(),
        ..Shape::of_blocks(
            blocks,
            threads,
            launch.shared_bytes.into(),
            launch.registers.into(),
        )
    }
}

fn borrowed(text: &str) -> Borrowed<'_> {
    Borrowed(text.into())
}

/// The host is agent 0, and GPU N is agent N+1.
pub fn described(place: Place, name: &str) -> AgentRecord<'_> {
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

pub fn direction(from: Place, to: Place) -> &'static str {
    match (from, to) {
        (HOST, HOST) => "MEMORY_COPY_HOST_TO_HOST",
        (HOST, _) => "MEMORY_COPY_HOST_TO_DEVICE",
        (_, HOST) => "MEMORY_COPY_DEVICE_TO_HOST",
        _ => "MEMORY_COPY_DEVICE_TO_DEVICE",
    }
}
