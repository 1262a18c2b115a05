//! Follows the stepping thread through time: its phases, and all that is not plain dispatch.

use foldhash::{HashMap, HashSet};

use super::bounds::Search;
use super::copies::{self, Copies};
use super::device::Device;
use super::kinds::{Cause, Phase};
use super::outline::sort_key;
use super::roles::Role;
use super::sites::{Site, Sites};
use crate::trace::{Id, Region, Time, Work, search_near};

/// Python between two operators takes less than this, unless it does work of its own.
pub(super) const STALL_NS: u64 = 200_000;
/// The same for an operator that launches next to nothing, and for torch's own Python.
const LONG_STALL_NS: u64 = 1_000_000;
/// The longest that a scheduler is likely to hold a thread back.
pub const TIME_SLICE_NS: u64 = 20_000_000;
/// Reading the value of a tensor that is on the host takes less.
const READBACK_NS: u64 = 50_000;

/// Time in which the host did something else than to dispatch operators.
#[derive(Debug, Clone, Copy)]
pub struct Stretch {
    pub time: Time,
    pub site: u32,
    /// What recording added to it.
    pub overhead_ns: u64,
}

#[derive(Default)]
pub struct Host {
    /// When each phase began. The first begins at 0.
    pub changes: Vec<(u64, Phase)>,
    /// In order and apart.
    pub stretches: Vec<Stretch>,
    pub sites: Vec<Site>,
    /// The site of each large copy.
    pub copy_sites: HashMap<Id<Work>, u32>,
}

struct Open {
    id: Id<Region>,
    role: Role,
    /// No later than that of the one around it.
    end: u64,
}

struct Walk<'a> {
    search: &'a Search<'a>,
    sites: Sites<'a>,
    copies: HashMap<Option<Id<Region>>, Copies>,
    /// Sorted. Empty without a GPU.
    launches: Vec<u64>,
    /// How many of them are known to lie in the past.
    launched: usize,
    /// The collectives on gloo's threads, by end.
    exchanges: Vec<Id<Region>>,
    open: Vec<Open>,
    /// The range that has just ended.
    before: Option<Id<Region>>,
    now: u64,
    host: Host,
}

impl Host {
    pub fn of(search: &Search, thread: u32, device: &Device) -> Self {
        let Search {
            process,
            tables,
            classes,
            ..
        } = *search;
        let mut walk = Walk {
            search,
            sites: Sites::new(process, tables, classes),
            copies: copies::find(process, tables, classes, device),
            launches: device.jobs.iter().map(|job| device.launch(job)).collect(),
            launched: 0,
            exchanges: search.outline.all(|role| role == Role::Exchange).collect(),
            open: Vec::new(),
            before: None,
            now: 0,
            host: Self::default(),
        };
        walk.launches.sort();
        (walk.exchanges).sort_by_key(|&id| process.region(id).time.end);
        walk.host.changes.push((0, Phase::Other));
        let order = walk.order(thread);
        walk.now = order.first().map_or(0, |&id| walk.region(id).time.start);
        for index in 0..order.len() {
            walk.enter(&order[index..]);
        }
        walk.leave_until(u64::MAX, &[]);
        walk.note_phase(Phase::Other);
        // The rest have no operator, or another thread launched them.
        let (elsewhere, copy_sites) = (walk.sites.all.len() as u32, &mut walk.host.copy_sites);
        walk.sites.all.push(Site {
            cause: Some(Cause::Copy),
            what: "Code outside the step's operators".to_owned(),
            ..Site::default()
        });
        for &work in walk.copies.values().flat_map(|copies| &copies.large) {
            copy_sites.entry(work).or_insert(elsewhere);
        }
        Self {
            sites: walk.sites.all,
            ..walk.host
        }
    }
}

impl<'a> Walk<'a> {
    fn region(&self, id: Id<Region>) -> &'a Region {
        self.search.process.region(id)
    }

    fn role(&self, id: Id<Region>) -> Role {
        self.search.outline.roles[id.index()]
    }

    fn phase(&self, id: Id<Region>) -> Phase {
        self.search.outline.phases[id.index()]
    }

    fn has_gpu(&self) -> bool {
        !self.launches.is_empty()
    }

    /// The outline with all that holds up the host, on `thread` and on those that run its backward.
    fn order(&self, thread: u32) -> Vec<Id<Region>> {
        let seen = &self.search.outline.order;
        let nodes = seen.iter().filter(|&&id| self.role(id) == Role::Node);
        let mut threads: HashSet<u32> = nodes.map(|&id| self.region(id).thread).collect();
        threads.insert(thread);
        let is_followed = |id: &Id<Region>| {
            let region = self.region(*id);
            let is_near = region.thread == thread || threads.contains(&region.thread);
            is_near && region.time.ns().is_some() && self.role(*id) != Role::Exchange
        };
        let key = |id: &Id<Region>| sort_key(self.region(*id), self.search.classes);
        let mut hidden = self.hidden();
        hidden.sort_by_key(|id| (key(id), id.index()));
        let (mut order, mut rest) = (Vec::with_capacity(seen.len() + hidden.len()), &seen[..]);
        for id in hidden {
            let before;
            (before, rest) = rest.split_at(search_near(rest, 0, |it| key(it) <= key(&id)));
            order.extend(before.iter().copied().chain([id]).filter(is_followed));
        }
        order.extend(rest.iter().copied().filter(is_followed));
        order
    }

    /// What holds up the host from inside an operator, where the outline does not see it.
    fn hidden(&self) -> Vec<Id<Region>> {
        let outline = self.search.outline;
        let mut is_seen = vec![false; outline.roles.len()];
        (outline.order.iter()).for_each(|id| is_seen[id.index()] = true);
        let holds = outline.all(|role| matches!(role, Role::Sync | Role::Compile));
        let holds = holds.chain(self.copies.keys().flatten().copied());
        let hidden = holds.filter(|id| !std::mem::replace(&mut is_seen[id.index()], true));
        hidden.collect()
    }

    /// Enters the first of the regions that are still to come.
    fn enter(&mut self, rest: &[Id<Region>]) {
        let (id, next) = (rest[0], rest.get(1).copied());
        let (time, role) = (self.region(id).time, self.role(id));
        self.leave_until(time.start, rest);
        self.pass(time.start, Some(id), rest);
        let end = (self.open.last()).map_or(time.end, |outer| outer.end.min(time.end));
        self.open.push(Open { id, role, end });
        self.before = None;
        // The call inside an operator has the line.
        let line =
            next.filter(|&it| self.region(it).parent == Some(id) && self.role(it) == Role::Sync);
        let line = line.unwrap_or(id);
        let cause = match role {
            _ if self.copies.contains_key(&Some(id)) => return self.enter_copy(id, line, end),
            Role::Loader => Some(Cause::Input),
            Role::Compile => Some(Cause::Compile),
            Role::Sync if self.has_gpu() => Some(Cause::HostSync),
            Role::Readback if self.has_gpu() && time.ns() >= Some(READBACK_NS) => {
                // Where the call or the copy is recorded, that comes next.
                if next.is_some_and(|it| self.region(it).time.start < end) {
                    return;
                }
                Some(Cause::HostSync)
            }
            Role::Collective if !self.has_gpu() => None,
            _ => return,
        };
        if self.covered() < end {
            let site = self.sites.of_region(cause, id, line);
            self.add(time.start, end, site);
        }
    }

    fn enter_copy(&mut self, id: Id<Region>, line: Id<Region>, end: u64) {
        let copies = &self.copies[&Some(id)];
        let site = self.sites.of_region(Some(copies.cause()), id, line);
        let large = copies.large.iter().map(|&work| (work, site));
        self.host.copy_sites.extend(large);
        if copies.blocks || line != id {
            self.add(self.region(id).time.start, end, site);
        }
    }

    fn leave_until(&mut self, time: u64, rest: &[Id<Region>]) {
        while let Some(&Open { id, end, .. }) = self.open.last().filter(|open| open.end <= time) {
            self.pass(end, None, rest);
            self.open.pop();
            self.before = Some(id);
        }
    }

    /// Goes on to `end`, where the range `after` starts or the innermost one ends.
    fn pass(&mut self, end: u64, after: Option<Id<Region>>, rest: &[Id<Region>]) {
        if end <= self.now {
            return;
        }
        let around = self.open.last().map(|open| open.id);
        let phase = around.map_or(Phase::Other, |id| self.phase(id));
        self.note_phase(
            self.bridge(after)
                .filter(|_| phase > Phase::Backward)
                .unwrap_or(phase),
        );
        let mut start = std::mem::replace(&mut self.now, end).max(self.covered());
        if end.saturating_sub(start) < STALL_NS {
            return;
        }
        if let Some(exchange) = self.exchange_in(start, end) {
            let site = self
                .sites
                .of_region(None, exchange, around.unwrap_or(exchange));
            self.add(start, self.region(exchange).time.end.min(end), site);
            start = self.covered();
        }
        let ns = end.saturating_sub(start);
        let site = match self.open.last().map(|open| (open.id, open.role)) {
            Some((id, Role::Collective)) if ns >= LONG_STALL_NS => {
                self.sites.of_region(None, id, id)
            }
            Some((id, role)) if !role.holds_python() => {
                if ns < LONG_STALL_NS || !self.has_gpu() || self.is_launching(start, end) {
                    return;
                }
                self.sites.of_region(Some(Cause::HostCode), id, id)
            }
            // On a CPU, compiled code computes without any operator.
            Some((_, Role::Compiled)) if !self.has_gpu() => return,
            Some((_, Role::Compiled | Role::Backward | Role::Optimizer | Role::ZeroGrad))
                if ns < LONG_STALL_NS =>
            {
                return;
            }
            _ if ns < STALL_NS || self.is_launching(start, end) => return,
            _ => self.sites.of_python([around, self.before, after], rest),
        };
        self.add(start, end, site);
    }

    /// The Python between two operators of one phase is of that phase too. That between two calls of
    /// the model is not.
    fn bridge(&self, after: Option<Id<Region>>) -> Option<Phase> {
        let (before, after) = (self.before?, after?);
        let are_calls = self.role(before).holds_python() && self.role(after).holds_python();
        Some(self.phase(before)).filter(|&phase| !are_calls && phase == self.phase(after))
    }

    /// The last collective that ended in this time or just after it.
    fn exchange_in(&self, start: u64, end: u64) -> Option<Id<Region>> {
        // gloo's thread may lose its core to the one that it wakes. Backward has no Python that could stall instead.
        let is_backward = self.open.last().is_some_and(|it| it.role == Role::Backward);
        let latest = end.saturating_add(if is_backward { TIME_SLICE_NS } else { STALL_NS });
        let ended = (self.exchanges).partition_point(|&id| self.region(id).time.end <= latest);
        let times = self.exchanges[..ended]
            .iter()
            .map(|&id| (id, self.region(id).time));
        let mut recent = times.rev().take_while(|(_, time)| time.end > start);
        recent.find(|(_, time)| time.start < end).map(|(id, _)| id)
    }

    /// Whether more than two launches fall in this time, which starts no earlier than the last one did.
    fn is_launching(&mut self, start: u64, end: u64) -> bool {
        let rest = self.launches[self.launched..].iter();
        self.launched += rest.take_while(|&&launch| launch < start).count();
        (self.launches.get(self.launched + 2)).is_some_and(|&launch| launch < end)
    }

    fn note_phase(&mut self, phase: Phase) {
        let changes = &mut self.host.changes;
        if changes.last().is_some_and(|last| last.1 != phase) {
            changes.push((self.now, phase));
        }
    }

    /// The end of the last stretch.
    fn covered(&self) -> u64 {
        self.host.stretches.last().map_or(0, |last| last.time.end)
    }

    fn add(&mut self, start: u64, end: u64, site: u32) {
        let time = Time::between(start.max(self.covered()), end);
        if time.ns() > Some(0) {
            self.host.stretches.push(Stretch {
                time,
                site,
                overhead_ns: 0,
            });
        }
    }
}
