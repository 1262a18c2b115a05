//! Finds the copies between host and GPU, and the operators that waited for them.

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

/// By operator, those that it waited for or that are large.
pub fn find(
    process: &Process,
    tables: &Tables,
    classes: &Classes,
    device: &Device,
) -> HashMap<Id<Region>, Copies> {
    let mut found = HashMap::<_, Copies>::default();
    let is_operator = |&id: &Id<Region>| classes.role(process.region(id)).is_operator();
    for job in device.jobs.iter().filter(|job| job.kind == Use::Copy) {
        let work = &process.work[job.work.index()];
        let activity = tables.activity(work);
        let name = &tables.texts[activity.name];
        let is_readback = name.ends_with("DEVICE_TO_HOST");
        let Some(mut owner) = work.launch.filter(is_operator) else {
            continue;
        };
        if !(is_readback || name.ends_with("HOST_TO_DEVICE")) || work.replayed_in.is_some() {
            continue;
        }
        if !tables.label(process.region(owner)).kind.is_range() {
            owner = (process.region(owner).parent.filter(is_operator)).unwrap_or(owner);
        }
        let held = process.region(owner).time;
        let blocks = job.time.start < held.end
            && (held.ns() >= Some(LONG_NS)
                || is_readback && job.time.end <= held.end.saturating_add(SKEW_NS));
        let is_large = activity.bytes >= LARGE_BYTES || job.time.ns() >= Some(LONG_NS);
        if blocks || is_large {
            let copies = found.entry(owner).or_default();
            copies.blocks |= blocks;
            copies.large.extend(is_large.then_some(job.work));
        }
    }
    found
}
