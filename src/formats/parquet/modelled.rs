//! The collector's rows as the model has them: just as if they had been read from a database.

use crate::formats::rocpd::writer::{ApiCall, Block, Dispatch, Owner, described, direction, shape};
use crate::protocol::nesting::Range;
use crate::protocol::records::{self, Allocation, HOST, Place};
use crate::trace::{
    Activity, Agent, Details, Domain, FILL_NAME, Found, MemoryEvent, Region, RegionKind, Tables,
    Time, Work, WorkKind,
};

/// With its index.
pub fn agent(place: Place, name: Option<&str>) -> (u32, Agent) {
    let record = described(
        place,
        name.unwrap_or(if place == HOST { "CPU" } else { "GPU" }),
    );
    let agent = Agent {
        is_gpu: record.is_gpu,
        name: record.name.to_owned(),
        product: record.product.to_owned(),
    };
    (record.index, agent)
}

fn index(place: Place) -> u32 {
    described(place, "").index
}

/// Linux's ids of threads have 22 bits.
pub fn thread(id: u64) -> u32 {
    id as u32
}

pub fn range(range: &Range, tables: &mut Tables) -> Region {
    let found = Found {
        kind: RegionKind::Range,
        category: tables.texts.text("MARKER_CORE_RANGE_API"),
        message: tables.messages.add(&range.marker()),
        details: range.details.map(|text| tables.texts.text(text)),
        id: range.id,
        thread: thread(range.thread),
        time: Time::between(range.start, range.end),
    };
    tables.region(found)
}

pub fn call(call: &ApiCall, tables: &mut Tables) -> Region {
    let lines = [&call.source, &call.user_source];
    let [source, user_source] = lines.map(|line| Some(tables.texts.text(line.as_ref()?)));
    let found = Found {
        kind: RegionKind::Call(Domain::Hip),
        category: tables.texts.text("CUDA_RUNTIME_API"),
        message: tables.messages.add(&call.name),
        details: Details {
            source,
            user_source,
            ..Details::default()
        },
        id: call.id,
        thread: thread(call.thread),
        time: Time::between(call.start, call.end),
    };
    tables.region(found)
}

/// Work whose launch is unknown goes to the main thread.
fn launched(owner: Option<Owner>, pid: u64, work: Work) -> Work {
    Work {
        id: owner.map_or(0, |owner| owner.stack_id),
        thread: thread(owner.map_or(pid, |owner| owner.thread)),
        ..work
    }
}

pub fn dispatch(dispatch: &Dispatch, pid: u64, tables: &mut Tables) -> Work {
    let (run, texts) = (dispatch.run, &mut tables.texts);
    let mut activity = match &dispatch.work {
        records::Work::Kernel(name, launch) => Activity {
            symbol: texts.text(&name.symbol),
            agent: index(run.device),
            shape: shape(launch),
            ..Activity::new(WorkKind::Kernel, texts.text(&name.display))
        },
        records::Work::Copy(copy) => Activity {
            bytes: copy.bytes,
            pageable: copy.pageable,
            source: index(copy.from),
            agent: index(copy.to),
            ..Activity::new(WorkKind::Copy, texts.text(direction(copy.from, copy.to)))
        },
        &records::Work::Fill { bytes } => Activity {
            bytes,
            source: index(run.device),
            agent: index(run.device),
            ..Activity::new(WorkKind::Fill, texts.text(FILL_NAME))
        },
    };
    (activity.queue, activity.stream) = (run.stream.into(), run.stream.into());
    let work = Work::new(
        tables.activities.add(activity),
        Time::between(run.start, run.end),
    );
    launched(dispatch.owner, pid, work)
}

pub fn allocation(memory: Allocation, owner: Option<Owner>, pid: u64, tables: &mut Tables) -> Work {
    let name = match memory.freed {
        true => "MEMORY_ALLOCATION_FREE",
        false => "MEMORY_ALLOCATION_ALLOCATE",
    };
    let activity = Activity {
        agent: index(memory.place),
        bytes: memory.bytes,
        ..Activity::new(WorkKind::Allocation, tables.texts.text(name))
    };
    let time = Time::between(memory.time, memory.time);
    let work = Work {
        number: memory.address,
        ..Work::new(tables.activities.add(activity), time)
    };
    launched(owner, pid, work)
}

pub fn memory(row: &Block, tables: &mut Tables) -> MemoryEvent {
    let (block, label) = (&row.block, row.label.as_ref().filter(|it| !it.is_empty()));
    MemoryEvent {
        fact: row.fact,
        number: block.number,
        time: row.time,
        thread: thread(row.thread),
        device: Some(block.place).filter(|&place| place != HOST),
        address: block.address,
        bytes: block.bytes,
        totals: row
            .has_totals()
            .then_some([block.allocated, block.reserved]),
        label: label.map(|label| tables.texts.text(label)),
        range: None,
    }
}
