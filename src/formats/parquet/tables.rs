//! The tables and their columns. This is a stored format: `docs/parquet.md` says what may change.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use parquet::data_type::ByteArray;
use serde::{Deserialize, Serialize};

use super::cells::{self, Json, Row, tables};
use crate::protocol::details::DetailsOf;
use crate::protocol::note::Topic;
use crate::protocol::step_time::{Recorded, StepTime};
use crate::trace::marker::Marker;
use crate::trace::{About, Agent, Domain, Origin, RegionKind, Registers, Shape, Time};

/// Those of a part. A table comes after those that it refers to.
pub const TABLES: [&str; 9] = [
    PathRow::TABLE,
    RangeRow::TABLE,
    ConfigRow::TABLE,
    KernelRow::TABLE,
    CopyRow::TABLE,
    AllocationRow::TABLE,
    CounterRow::TABLE,
    MemoryRow::TABLE,
    StepRow::TABLE,
];

tables! {
    #[derive(Clone, Default, Serialize, Deserialize)]
    ProcessRow in "process" {
        guid: String = Plain,
        host: Option<String> = Plain,
        pid: Option<u64> = Plain,
        rank: Option<u64> = Plain,
        run: Option<String> = Plain,
        command: Json<Vec<String>> = Plain,
        /// The number of the last finished part.
        parts: u64 = Plain,
        finished: bool = Plain,
        dropped: u64 = Plain,
        problems: Json<Vec<String>> = Plain,
        warnings: Json<Vec<String>> = Plain,
        notes: Json<Vec<(Topic, String)>> = Plain,
        unread: Json<BTreeMap<String, u64>> = Plain,
        agents: Json<BTreeMap<u32, Agent>> = Plain,
        origin: Option<Json<Origin>> = Plain,
    }

    /// All of a range that repeats.
    PathRow in "paths" {
        path: u64 = Delta,
        kind: String = Plain,
        category: String = Plain,
        /// It follows from the marker, and is there for queries.
        name: String = Plain,
        marker: String = Plain,
        layer: Option<String> = Plain,
        details: Json<DetailsOf<String>> = Plain,
    }

    RangeRow in "ranges" {
        id: u64 = Delta,
        parent: u64 = Delta,
        path: u64 = Plain,
        calls: ByteArray = Plain,
        thread: u32 = Plain,
        start: u64 = Delta,
        duration: u64 = Plain,
    }

    /// All of a kernel that repeats.
    ConfigRow in "configs" {
        config: u64 = Delta,
        name: String = Plain,
        symbol: String = Plain,
        renamed: Option<String> = Plain,
        agent: u32 = Plain,
        queue: u64 = Plain,
        stream: u64 = Plain,
        grid_x: u64 = Plain,
        grid_y: u64 = Plain,
        grid_z: u64 = Plain,
        workgroup_x: u64 = Plain,
        workgroup_y: u64 = Plain,
        workgroup_z: u64 = Plain,
        lds_bytes: u64 = Plain,
        scratch_bytes: u64 = Plain,
        vgprs: u64 = Plain,
        accum_vgprs: u64 = Plain,
        sgprs: u64 = Plain,
    }

    KernelRow in "kernels" {
        dispatch: u64 = Delta,
        config: u64 = Plain,
        launch: u64 = Delta,
        replayed_in: u64 = Plain,
        thread: u32 = Plain,
        start: u64 = Delta,
        duration: u64 = Plain,
    }

    CopyRow in "copies" {
        name: String = Plain,
        bytes: u64 = Plain,
        pageable: bool = Plain,
        source_agent: u32 = Plain,
        agent: u32 = Plain,
        queue: u64 = Plain,
        stream: u64 = Plain,
        launch: u64 = Delta,
        replayed_in: u64 = Plain,
        thread: u32 = Plain,
        start: u64 = Delta,
        duration: u64 = Plain,
    }

    AllocationRow in "allocations" {
        name: String = Plain,
        scratch: bool = Plain,
        address: u64 = Plain,
        bytes: u64 = Plain,
        agent: u32 = Plain,
        queue: u64 = Plain,
        stream: u64 = Plain,
        launch: u64 = Delta,
        replayed_in: u64 = Plain,
        thread: u32 = Plain,
        start: u64 = Delta,
        duration: u64 = Plain,
    }

    CounterRow in "counters" {
        dispatch: u64 = Delta,
        name: String = Plain,
        unit: Option<String> = Plain,
        value: f64 = Plain,
    }

    MemoryRow in "memory" {
        number: u64 = Delta,
        fact: String = Plain,
        device: Option<u32> = Plain,
        address: u64 = Plain,
        bytes: u64 = Plain,
        allocated: Option<u64> = Plain,
        reserved: Option<u64> = Plain,
        label: Option<String> = Plain,
        range_id: u64 = Delta,
        thread: u32 = Plain,
        time: u64 = Delta,
    }

    StepRow in "steps" {
        step: u64 = Delta,
        start: u64 = Delta,
        duration: u64 = Plain,
        recorded: String = Plain,
    }
}

impl StepRow {
    pub fn new(step: &StepTime) -> Self {
        Self {
            step: step.index,
            start: step.start,
            duration: step.wall_ns(),
            recorded: step.recorded.name().to_owned(),
        }
    }

    pub fn time(&self) -> Result<StepTime> {
        let end = self.start.checked_add(self.duration);
        let known = end.zip(Recorded::named(&self.recorded));
        let (end, recorded) = known.context("it is no step's time")?;
        Ok(StepTime {
            index: self.step,
            start: self.start,
            end,
            recorded,
        })
    }
}

/// It is stored as a negative number if the record ends before it starts.
pub fn duration(time: Time) -> u64 {
    time.end.wrapping_sub(time.start)
}

pub fn time(start: u64, duration: u64) -> Time {
    Time::between(start, start.wrapping_add(duration))
}

impl ProcessRow {
    /// It has no parts yet.
    pub fn new(about: About, agents: BTreeMap<u32, Agent>) -> Self {
        Self {
            guid: about.guid.unwrap_or_default(),
            host: about.host,
            pid: about.pid,
            rank: about.rank,
            run: about.run,
            command: Json(about.command),
            dropped: about.dropped,
            problems: Json(about.problems),
            warnings: Json(about.warnings),
            notes: Json(about.notes),
            unread: Json(about.unread),
            agents: Json(agents),
            origin: about.origin.map(Json),
            ..Self::default()
        }
    }

    /// So many of the first parts have only their steps left.
    pub fn dropped_parts(&self) -> u64 {
        let note = self.notes.0.iter().find(|it| it.0 == Topic::DroppedParts);
        note.and_then(|it| it.1.parse().ok()).unwrap_or(0)
    }

    /// It has no steps yet.
    pub fn about(mut self) -> (About, BTreeMap<u32, Agent>) {
        self.notes.0.retain(|it| it.0 != Topic::DroppedParts);
        let about = About {
            guid: Some(self.guid),
            host: self.host,
            pid: self.pid,
            rank: self.rank,
            run: self.run,
            command: self.command.0,
            dropped: self.dropped,
            problems: self.problems.0,
            warnings: self.warnings.0,
            notes: self.notes.0,
            steps: Vec::new(),
            unread: self.unread.0,
            origin: self.origin.map(|it| it.0),
        };
        (about, self.agents.0)
    }
}

impl PathRow {
    /// It has no id yet.
    pub fn new(
        kind: RegionKind,
        category: &str,
        marker: &str,
        mut details: DetailsOf<String>,
    ) -> Self {
        let kind = match kind {
            RegionKind::Range => "range",
            RegionKind::ProcessRange => "start_stop",
            RegionKind::Mark => "mark",
            RegionKind::Call(_) => "call",
        };
        Self {
            path: 0,
            kind: kind.to_owned(),
            category: category.to_owned(),
            name: Marker::parse(marker).name().to_owned(),
            marker: marker.to_owned(),
            layer: details.layer.take(),
            details: Json(details),
        }
    }

    pub fn kind(&self) -> Result<RegionKind> {
        Ok(match &*self.kind {
            "range" => RegionKind::Range,
            "start_stop" => RegionKind::ProcessRange,
            "mark" => RegionKind::Mark,
            "call" => RegionKind::Call(Domain::of(&self.category)),
            other => bail!("`{other:.40}` is no kind of range"),
        })
    }
}

impl ConfigRow {
    /// `lane` is the queue and the stream. It has no id yet.
    pub fn new([name, symbol]: [&str; 2], agent: u32, lane: [u64; 2], shape: &Shape) -> Self {
        Self {
            config: 0,
            name: name.to_owned(),
            symbol: symbol.to_owned(),
            renamed: None,
            agent,
            queue: lane[0],
            stream: lane[1],
            grid_x: shape.grid[0],
            grid_y: shape.grid[1],
            grid_z: shape.grid[2],
            workgroup_x: shape.workgroup[0],
            workgroup_y: shape.workgroup[1],
            workgroup_z: shape.workgroup[2],
            lds_bytes: shape.lds,
            scratch_bytes: shape.scratch,
            vgprs: shape.registers.vector,
            accum_vgprs: shape.registers.accumulator,
            sgprs: shape.registers.scalar,
        }
    }

    pub fn shape(&self) -> Shape {
        Shape {
            grid: [self.grid_x, self.grid_y, self.grid_z],
            workgroup: [self.workgroup_x, self.workgroup_y, self.workgroup_z],
            lds: self.lds_bytes,
            scratch: self.scratch_bytes,
            registers: Registers {
                vector: self.vgprs,
                accumulator: self.accum_vgprs,
                scalar: self.sgprs,
            },
        }
    }
}
