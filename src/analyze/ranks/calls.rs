//! The collectives of one process, and the compute beside them.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};

use super::cover::Cover;
use super::names::{Names, Role, UNKNOWN, tensor_bytes};
use crate::trace::{Id, Process, Region, Tables, Text, Time, WorkKind};

/// One run of a collective on one rank.
#[derive(Debug, Clone, Default)]
pub struct Call {
    pub name: &'static str,
    /// That of its kernels, or of gloo's range. It never ends before it starts.
    pub time: Time,
    /// When the program asked for it. All ranks of a group ask in the same order.
    pub asked: u64,
    /// With `--every`, the step in which it did. Ranks need not have recorded the same ones.
    pub step: Option<u32>,
    pub caller: Option<Id<Region>>,
    /// The caller's line, among the texts of the [`Evidence`](super::Evidence) that holds the call.
    pub location: Option<Text>,
    pub group: Option<Text>,
    pub ranks: Option<u32>,
    pub bytes: Option<u64>,
    /// The least time that any rank took for it, if another has it.
    pub moving_ns: Option<u64>,
    /// No rank waited less.
    pub is_last: bool,
}

impl Call {
    pub fn ns(&self) -> u64 {
        self.time.end - self.time.start
    }
}

/// By start.
pub fn of(process: &Process, tables: &Tables, names: &Names) -> Vec<Call> {
    let search = Search {
        process,
        tables,
        names,
    };
    let mut calls = search.on_gpu();
    calls.extend(search.on_host(&calls));
    calls.sort_by_key(|call| call.time.start);
    let steps = &process.about.steps;
    for call in calls.iter_mut().filter(|_| !steps.is_empty()) {
        call.step = Some(steps.partition_point(|step| step.end < call.asked) as u32);
    }
    calls
}

/// The other kernels of a process. Without any, its operators, but for those that hold a collective.
///
/// A short pause is part of it, unless one of `calls` ends there. The process went on by itself, so it
/// was only dispatching.
pub fn compute(process: &Process, tables: &Tables, names: &Names, calls: &[Call]) -> Cover {
    const SHORT_NS: u64 = 2_000_000;
    let mut ends: Vec<_> = calls.iter().map(|call| call.time.end).collect();
    ends.sort_unstable();
    let is_dispatch = |pause: Time| {
        let next = ends.get(ends.partition_point(|&end| end <= pause.start));
        pause.end - pause.start < SHORT_NS && next.is_none_or(|&end| end > pause.end)
    };
    let kernels = process.work.iter().filter(|work| {
        let activity = tables.activity(work);
        activity.kind == WorkKind::Kernel && !names.kernels.contains_key(&activity.name)
    });
    if kernels.clone().next().is_some() {
        return Cover::bridged(kernels.map(|kernel| kernel.time), is_dispatch);
    }
    let times = operators(process, names).map(|id| process.region(id).time);
    Cover::bridged(times, is_dispatch)
}

/// The outermost operators that hold no collective, and are in none.
pub fn operators<'a>(
    process: &'a Process,
    names: &'a Names,
) -> impl Iterator<Item = Id<Region>> + 'a {
    let mut holders = HashSet::default();
    for region in &process.regions {
        if matches!(names.role(region), Role::Issue(_) | Role::Wait) {
            let mut outer = region.parent;
            while let Some(id) = outer.filter(|&id| holders.insert(id)) {
                outer = process.region(id).parent;
            }
        }
    }
    // gloo's threads copy tensors outside its ranges too.
    let threads = |is_wanted: fn(Role) -> bool| -> HashSet<u32> {
        let regions = process
            .regions
            .iter()
            .filter(|it| is_wanted(names.role(it)));
        regions.map(|region| region.thread).collect()
    };
    let gloos = &threads(|role| matches!(role, Role::Gloo(_)))
        - &threads(|role| matches!(role, Role::Issue(_)));
    let ids = (0..process.regions.len()).map(Id::new);
    ids.filter(move |&id| {
        let is_plain =
            |id| names.role(process.region(id)) == Role::Compute && !holders.contains(&id);
        let mut around = outward(process, process.region(id).parent);
        is_plain(id) && !gloos.contains(&process.region(id).thread) && !around.any(is_plain)
    })
}

fn outward(process: &Process, from: Option<Id<Region>>) -> impl Iterator<Item = Id<Region>> {
    std::iter::successors(from, |&id| process.region(id).parent)
}

struct Search<'a> {
    process: &'a Process,
    tables: &'a Tables,
    names: &'a Names,
}

impl Search<'_> {
    fn on_gpu(&self) -> Vec<Call> {
        // One collective can be several kernels in a row.
        const MOST_BETWEEN_NS: u64 = 100_000;
        let kernels = self.process.work.iter().filter_map(|work| {
            let name = self.names.kernels.get(&self.tables.activity(work).name)?;
            (work.time.start < work.time.end).then_some((work, *name))
        });
        let mut kernels: Vec<_> = kernels.collect();
        kernels.sort_by_key(|(work, _)| work.time.start);
        let mut calls: Vec<Call> = Vec::new();
        let mut latest: HashMap<_, usize> = HashMap::default();
        for (work, name) in kernels {
            let (mut call, issue) = self.describe(work.launch, name, work.time);
            let asker = work.replayed_in.or(work.launch);
            call.asked = asker.map_or(work.time.start, |id| self.process.region(id).time.start);
            let key = issue.map(|issue| (issue, work.replayed_in));
            match key
                .and_then(|key| latest.get(&key))
                .map(|&at| &mut calls[at].time)
            {
                Some(time) if work.time.start.saturating_sub(time.end) < MOST_BETWEEN_NS => {
                    time.end = time.end.max(work.time.end);
                }
                _ => {
                    latest.extend(key.map(|key| (key, calls.len())));
                    calls.push(call);
                }
            }
        }
        calls
    }

    /// gloo takes up the collectives in the order in which they were issued.
    fn on_host(&self, on_gpu: &[Call]) -> Vec<Call> {
        let (mut issues, mut runs) = (Vec::new(), Vec::new());
        let mut of_gpu: Vec<_> = on_gpu.iter().map(|call| call.caller).collect();
        for (index, region) in self.process.regions.iter().enumerate() {
            match self.names.role(region) {
                Role::Issue(name) => issues.push((Id::new(index), region, name)),
                Role::Gloo(name) if region.time.ns().is_some() => {
                    runs.push((Id::new(index), region, name))
                }
                Role::Nccl(_) => of_gpu.push(Some(Id::new(index))),
                _ => {}
            }
        }
        let of_gpu = of_gpu.into_iter().flat_map(|id| outward(self.process, id));
        let of_gpu: HashSet<_> = of_gpu.collect();
        issues.retain(|(id, ..)| !of_gpu.contains(id));
        issues.sort_by_key(|(_, region, _)| region.time.start);
        runs.sort_by_key(|(_, region, _)| region.time.start);

        let (mut issues, mut queues) = (issues.into_iter().peekable(), Queues::default());
        let calls = runs.into_iter().map(|(id, run, name)| {
            while let Some((id, issue, name)) =
                issues.next_if(|it| it.1.time.start <= run.time.start)
            {
                queues.add(name, self.describe(Some(id), name, issue.time).0);
            }
            let own = self.describe(Some(id), name, run.time).0;
            match queues.take(name, run) {
                Some(issued) => Call {
                    time: run.time,
                    bytes: issued.bytes.or(own.bytes.filter(|_| issued.name == name)),
                    ..issued
                },
                None => own,
            }
        });
        calls.collect()
    }

    /// What the ranges from `inner` outward say, and the issue among them.
    fn describe(
        &self,
        inner: Option<Id<Region>>,
        name: &'static str,
        time: Time,
    ) -> (Call, Option<Id<Region>>) {
        let mut call = Call {
            name,
            time,
            asked: time.start,
            caller: inner,
            ..Call::default()
        };
        let (mut issue, mut from_shapes) = (None, None);
        for id in outward(self.process, inner) {
            let region = self.process.region(id);
            let label = self.tables.label(region);
            call.group = call.group.or(label.details.group);
            call.ranks = call.ranks.or(label.details.group_size);
            call.bytes = label.details.bytes.or(call.bytes);
            let role = self.names.role(region);
            if let Role::Issue(name) | Role::Nccl(name) | Role::Gloo(name) = role {
                if name != UNKNOWN {
                    call.name = name;
                }
                // Of a gather or a scatter, one tensor alone may be only a rank's share.
                let least = if name.contains("gather") || name.contains("scatter") {
                    2
                } else {
                    1
                };
                let tensors = tensor_bytes(label, self.tables).filter(|it| it.len() >= least);
                from_shapes = from_shapes.max(tensors.and_then(|it| it.into_iter().max()));
                issue = Some(id);
            }
            if matches!(role, Role::Issue(_)) {
                break;
            }
        }
        call.bytes = call
            .bytes
            .or(from_shapes)
            .filter(|_| call.name != "barrier");
        (call, issue)
    }
}

/// The issues that gloo has yet to take up.
#[derive(Default)]
struct Queues {
    /// By the name under which gloo runs them.
    pending: HashMap<&'static str, VecDeque<Call>>,
    /// Each of gloo's threads serves one group.
    groups: HashMap<u32, Text>,
    /// Until when gloo has been busy.
    reached: u64,
}

impl Queues {
    fn add(&mut self, name: &'static str, issue: Call) {
        // An issue that an idle gloo left for so long failed, or ran while nothing was recorded.
        const STALE_NS: u64 = 200_000_000;
        let name = if name == "reduce_scatter" {
            "all_reduce"
        } else {
            name
        };
        let queue = self.pending.entry(name).or_default();
        let is_stale =
            |old: &Call| issue.asked.saturating_sub(old.asked.max(self.reached)) > STALE_NS;
        while queue.front().is_some_and(is_stale) {
            queue.pop_front();
        }
        queue.push_back(issue);
    }

    fn take(&mut self, name: &'static str, run: &Region) -> Option<Call> {
        const MOST_SEARCHED: usize = 256;
        self.reached = self.reached.max(run.time.end);
        let queue = self.pending.get_mut(name)?;
        let group = self.groups.get(&run.thread).copied();
        let own = queue
            .iter()
            .take(MOST_SEARCHED)
            .position(|it| it.group == group);
        let issue = queue.remove(own.unwrap_or(0))?;
        if queue
            .iter()
            .take(MOST_SEARCHED)
            .all(|it| it.group == issue.group)
        {
            self.groups
                .extend(issue.group.map(|group| (run.thread, group)));
        }
        Some(issue)
    }
}
