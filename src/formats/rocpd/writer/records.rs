//! The rows of ranges, marks, GPU work and counters.

use anyhow::{Context, Result};
use rusqlite::params;
use serde::Serialize;

use super::batch::Batch;
use super::{Known, Writer};
use crate::trace::{Shape, Time};

/// What ties a record to the others.
pub struct Event<'a> {
    pub category: &'a str,
    pub id: u64,
    pub parent: u64,
    /// The id that `rocprofv3 --kernel-rename` finds a kernel's name by.
    pub external: u64,
}

/// Who launched a piece of GPU work, and when and where it ran.
pub struct Placement {
    pub thread: u64,
    pub time: Time,
    pub queue: u64,
    pub stream: u64,
    /// From [`Writer::event`].
    pub event: i64,
}

/// The tables that get a row for each record, in the order of [`batches`].
#[derive(Clone, Copy)]
enum Large {
    Event,
    Region,
    Kernel,
    Copy,
}

pub(super) fn batches(known: &Known) -> [Batch; 4] {
    const PLACEMENT: &str = "tid, queue_id, stream_id, start, end, event_id";
    let batch = |name, fixed: &[_], columns: &str| {
        Batch::new(&format!("rocpd_{name}{}", known.suffix), fixed, columns)
    };
    let [node, pid] = [("nid", known.node), ("pid", known.pid)];
    let kernel = format!(
        "{PLACEMENT}, region_name_id, agent_id, kernel_id, dispatch_id, private_segment_size, group_segment_size, \
         workgroup_size_x, workgroup_size_y, workgroup_size_z, grid_size_x, grid_size_y, grid_size_z"
    );
    let copy = format!("{PLACEMENT}, region_name_id, name_id, size, src_agent_id, dst_agent_id");
    [
        batch(
            "event",
            &[],
            "category_id, stack_id, parent_stack_id, correlation_id, extdata",
        ),
        batch("region", &[node, pid], "tid, start, end, name_id, event_id"),
        batch("kernel_dispatch", &[node, pid], &kernel),
        batch(
            "memory_copy",
            &[node, pid, ("src_address", 0), ("dst_address", 0)],
            &copy,
        ),
    ]
}

impl Writer {
    fn add(&mut self, table: Large, values: impl IntoIterator<Item = i64>) -> Result<()> {
        (self.batches[table as usize].add(&self.connection, values)).with_context(|| self.failure())
    }

    /// Gives the row's id.
    pub fn event(&mut self, event: &Event, extdata: &impl Serialize) -> Result<i64> {
        let category = self.string(event.category)?;
        let [id, parent, external] = [event.id, event.parent, event.external].map(u64::cast_signed);
        serde_json::to_writer(self.batches[Large::Event as usize].text(), extdata)?;
        self.add(Large::Event, [category, id, parent, external])?;
        // SQLite numbers the rows from 1.
        self.known.events += 1;
        Ok(self.known.events)
    }

    pub fn region(&mut self, name: &str, thread: u64, time: Time, event: i64) -> Result<()> {
        let (thread, name) = (self.thread(thread)?, self.string(name)?);
        let [start, end] = [time.start, time.end].map(u64::cast_signed);
        self.add(Large::Region, [thread, start, end, name, event])
    }

    /// Gives the id of a new track, which holds one thread's marks of one category.
    pub fn track(&mut self, category: &str, thread: u64) -> Result<i64> {
        let values = [
            self.known.node,
            self.known.pid,
            self.thread(thread)?,
            self.string(category)?,
        ];
        self.execute(
            "INSERT INTO rocpd_track$ (nid, pid, tid, name_id) VALUES (?, ?, ?, ?)",
            values,
        )
    }

    pub fn sample(&mut self, track: i64, time: u64, event: i64) -> Result<()> {
        let sql = "INSERT INTO rocpd_sample$ (track_id, timestamp, event_id) VALUES (?, ?, ?)";
        self.execute(sql, [track, time.cast_signed(), event])
            .map(drop)
    }

    fn placement(&mut self, at: &Placement) -> Result<[i64; 6]> {
        let (thread, queue, stream) = (
            self.thread(at.thread)?,
            self.queue(at.queue)?,
            self.stream(at.stream)?,
        );
        let [start, end] = [at.time.start, at.time.end].map(u64::cast_signed);
        Ok([thread, queue, stream, start, end, at.event])
    }

    /// `ids` are those of its agent, its symbol and its dispatch.
    pub fn kernel(
        &mut self,
        at: &Placement,
        ids: [i64; 3],
        rename: &str,
        shape: &Shape,
    ) -> Result<()> {
        let (placement, rename) = (self.placement(at)?, self.string(rename)?);
        let sizes = [shape.scratch, shape.lds]
            .into_iter()
            .chain(shape.workgroup)
            .chain(shape.grid);
        let values = placement.into_iter().chain([rename]).chain(ids);
        self.add(Large::Kernel, values.chain(sizes.map(u64::cast_signed)))
    }

    /// `agents` are the source and the destination.
    pub fn copy(&mut self, at: &Placement, name: &str, bytes: u64, agents: [i64; 2]) -> Result<()> {
        let placement = self.placement(at)?;
        let own = [self.string("")?, self.string(name)?, bytes.cast_signed()];
        self.add(Large::Copy, placement.into_iter().chain(own).chain(agents))
    }

    /// `kind` is rocpd's `type` and `level`, and `block` the address and the size.
    pub fn allocation(
        &mut self,
        at: &Placement,
        agent: Option<i64>,
        kind: (Option<&str>, &str),
        block: [u64; 2],
    ) -> Result<()> {
        let [thread, queue, stream, start, end, event] = self.placement(at)?;
        let (node, pid, [address, bytes]) =
            (self.known.node, self.known.pid, block.map(u64::cast_signed));
        self.execute(
            "INSERT INTO rocpd_memory_allocate$ (nid, pid, tid, queue_id, stream_id, start, end, event_id, \
             agent_id, type, level, address, size) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![node, pid, thread, queue, stream, start, end, event, agent, kind.0, kind.1, address, bytes],
        )
        .map(drop)
    }

    /// `counter` is from [`Writer::counter`].
    pub fn counter_value(&mut self, event: i64, counter: i64, value: f64) -> Result<()> {
        let sql = "INSERT INTO rocpd_pmc_event$ (event_id, pmc_id, value) VALUES (?, ?, ?)";
        self.execute(sql, params![event, counter, value]).map(drop)
    }
}
