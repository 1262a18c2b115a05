//! The rows of ranges, calls, allocations and GPU work.

use anyhow::Result;
use rusqlite::params;

use super::{Activity, Dispatch, Large, Writer};
use crate::protocol::nesting::Range;
use crate::protocol::nesting::names::KernelName;
use crate::protocol::records::{Allocation, Geometry, HOST, Place};
use crate::trace::FILL_NAME;

impl Writer {
    pub(super) fn event(
        &mut self,
        category: &'static str,
        id: u64,
        parent: u64,
        range: Option<&Range>,
    ) -> Result<i64> {
        let category = self.string(category)?;
        let extdata = self.batches[Large::Event as usize].text();
        match range {
            Some(range) => range.write_extdata(extdata)?,
            None => extdata.extend(b"{}"),
        }
        self.add(Large::Event, [category, id as i64, parent as i64])?;
        // SQLite numbers the rows from 1.
        self.known.events += 1;
        Ok(self.known.events)
    }

    pub(super) fn range(&mut self, range: &Range) -> Result<()> {
        let event = self.event("MARKER_CORE_RANGE_API", range.id, range.parent, Some(range))?;
        self.known.totals.ranges += 1;
        self.region(
            "roctxThreadRangeA",
            range.thread,
            [range.start, range.end],
            event,
        )
    }

    pub(super) fn region(
        &mut self,
        name: &str,
        thread: u64,
        [start, end]: [u64; 2],
        event: i64,
    ) -> Result<()> {
        let (thread, name) = (self.thread(thread as i64)?, self.string(name)?);
        self.add(
            Large::Region,
            [thread, start as i64, end as i64, name, event],
        )
    }

    pub(super) fn allocation(
        &mut self,
        memory: Allocation,
        stack_id: u64,
        thread: Option<u64>,
    ) -> Result<()> {
        let event = self.event("MEMORY_ALLOCATION", stack_id, stack_id, None)?;
        let thread = self.thread(thread.map_or(self.known.pid, |thread| thread as i64))?;
        let (node, pid, agent) = (self.known.node, self.known.pid, self.agent(memory.place)?);
        let kind = if memory.freed { "FREE" } else { "ALLOC" };
        let [time, address, bytes] =
            [memory.time, memory.address, memory.bytes].map(|value| value as i64);
        self.execute(
            "INSERT INTO rocpd_memory_allocate$ (nid, pid, tid, agent_id, type, level, start, end, address, \
             size, queue_id, stream_id, event_id) VALUES (?1, ?2, ?3, ?4, ?5, 'REAL', ?6, ?6, ?7, ?8, 0, 0, ?9)",
            params![node, pid, thread, agent, kind, time, address, bytes, event],
        )
        .map(drop)
    }

    pub(super) fn dispatch(
        &mut self,
        Dispatch {
            run,
            activity,
            stack_id,
            thread,
        }: Dispatch,
    ) -> Result<()> {
        let category = if matches!(activity, Activity::Kernel(..)) {
            "KERNEL_DISPATCH"
        } else {
            "MEMORY_COPY"
        };
        let event = self.event(category, stack_id, stack_id, None)?;
        let thread = self.thread(thread.map_or(self.known.pid, |thread| thread as i64))?;
        let (stream, not_renamed) = (self.stream(run.stream)?, self.string("")?);
        let common = [
            thread,
            stream,
            stream,
            run.start as i64,
            run.end as i64,
            not_renamed,
            event,
        ];
        let (name, bytes, from, to) = match activity {
            Activity::Kernel(name, shape) => return self.kernel(common, run.device, &name, shape),
            Activity::Fill { bytes } => (FILL_NAME, bytes, run.device, run.device),
            Activity::Copy { bytes, from, to } => (direction(from, to), bytes, from, to),
        };
        let own = [
            self.string(name)?,
            bytes as i64,
            self.agent(from)?,
            self.agent(to)?,
        ];
        self.add(Large::Copy, common.into_iter().chain(own))
    }

    fn kernel(
        &mut self,
        common: [i64; 7],
        device: u32,
        name: &KernelName,
        shape: Geometry,
    ) -> Result<()> {
        let agent = self.agent(device)?;
        self.known.totals.kernels += 1;
        let symbol = self.symbol(name, agent, shape.registers)?;
        let own = [
            agent,
            symbol,
            self.known.totals.kernels as i64,
            shape.local_bytes.into(),
            shape.shared_bytes.into(),
        ];
        let threads = shape.threads.map(i64::from);
        // rocpd's grid counts work-items, where CUDA's counts blocks.
        let grid = [0, 1, 2].map(|axis| threads[axis] * i64::from(shape.blocks[axis]));
        self.add(
            Large::Kernel,
            common.into_iter().chain(own).chain(threads).chain(grid),
        )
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
