//! Finds the copies to and from a GPU, and the operators that waited for them.

use foldhash::HashMap;

use super::device::Device;
use super::kinds::{Cause, Use};
use super::roles::Classes;
use crate::trace::{Id, Process, Region, Tables, Work};

/// From here on a copy costs by its size, and not by the wait for it.
const LARGE_BYTES: u64 = 1 << 20;
const LONG_NS: u64 = 100_000;
/// The GPU's clock and the host's agree about this well.
pub const SKEW_NS: u64 = 10_000;

/// Of one operator.
#[derive(Default)]
pub struct Copies {
    pub blocks: bool,
    pub large: Vec<Id<Work>>,
}

impl Copies {
    pub fn cause(&self) -> Cause {
        if self.large.is_empty() {
            Cause::HostSync
        } else {
            Cause::Copy
        }
    }
}

/// Those that are large or that the host waited for, by operator, if they have one.
pub fn find(
    process: &Process,
    tables: &Tables,
    classes: &Classes,
    device: &Device,
) -> HashMap<Option<Id<Region>>, Copies> {
    let mut found = HashMap::<_, Copies>::default();
    let is_operator = |&id: &Id<Region>| classes.role(process.region(id)).is_operator();
    for job in device.jobs.iter().filter(|job| job.kind == Use::Copy) {
        let work = &process.work[job.work.index()];
        let activity = tables.activity(work);
        let name = &tables.texts[activity.name];
        let is_readback = name.ends_with("DEVICE_TO_HOST");
        let is_between_gpus =
            name.ends_with("DEVICE_TO_DEVICE") && activity.source != activity.agent;
        if !(is_readback || is_between_gpus || name.ends_with("HOST_TO_DEVICE")) {
            continue;
        }
        let owner = work
            .launch
            .filter(|id| is_operator(id) && work.replayed_in.is_none());
        let owner = owner.map(|id| match process.region(id) {
            range if tables.label(range).kind.is_range() => id,
            call => call.parent.filter(is_operator).unwrap_or(id),
        });
        let blocks = owner.map(|id| process.region(id).time).is_some_and(|held| {
            job.time.start < held.end
                && (held.ns() >= Some(LONG_NS)
                    || is_readback && job.time.end <= held.end.saturating_add(SKEW_NS))
        });
        let is_large = activity.bytes >= LARGE_BYTES || job.time.ns() >= Some(LONG_NS);
        if blocks || is_large {
            let copies = found.entry(owner).or_default();
            copies.blocks |= blocks;
            copies.large.extend(is_large.then_some(job.work));
        }
    }
    found
}
