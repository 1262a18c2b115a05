//! Builds one case's tree from the profiler's markers, and nothing else.
//!
//! A range is one node, named by its marker's innermost frame. The frames before it are not nodes,
//! so spliced and inherited ones drop out. Ranges without a sentinel are the Python tier's: they
//! drop out too, and what they hold moves up. `paths` and `python_tier` check what was taken out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::tree::{self, Extent, Node, Observation, Role, Span};
use crate::evidence::{Activity, Marker, Process, Range};
use crate::model::{CASE_PREFIX, Failure, Promises, Sentinel, WORKLOAD_PREFIX, Work};

/// How far the GPU's times may be off the host's, for any profiler and device. `times` is stricter.
const CLOCK_SLACK_NS: u64 = 20_000_000;

/// The profiler's files, indexed so that one case can be cut out quickly.
pub struct Trace<'a> {
    processes: Vec<Indexed<'a>>,
    promises: Promises,
    /// The (process, range) of each of the workload's own ranges, by name.
    named: HashMap<&'a str, Vec<(usize, usize)>>,
}

/// One [`Extent`] of a case.
pub struct Window {
    process: usize,
    first: usize,
    time: std::ops::Range<u64>,
}

struct Indexed<'a> {
    ranges: &'a [Range],
    /// By start, outer ranges first.
    order: Vec<usize>,
    last_end: u64,
    owned: HashMap<usize, Vec<&'a Activity>>,
    unowned: Vec<&'a Activity>,
    /// The owned work by start, each with its owner.
    timeline: Vec<(&'a Activity, &'a Range)>,
    /// By start.
    calls: Vec<&'a Range>,
}

/// A range inside a case.
pub struct Scope<'a> {
    pub range: &'a Range,

    /// The scope around it on its thread, judged by time.
    pub parent: Option<usize>,
    pub owns_work: bool,
    pub source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// A record of PyTorch's, which torch.profiler has too.
    Torch,
    /// The profiler's Python tier.
    Python,
    /// The workload, past the profiler: it is in no marker's path.
    Workload,
    /// A record of PyTorch's that the profiler has, but does not promise.
    Unpromised,
}

pub struct Profiled<'a> {
    /// In order of start; the first is the case's own. A node's `source` is an index into this.
    pub scopes: Vec<Scope<'a>>,
    pub asynchronous: Vec<Scope<'a>>,
    pub seen: Observation,
    pub placed: Vec<Placed<'a>>,
    pub calls: Vec<&'a Range>,
    pub end: u64,
}

pub struct Placed<'a> {
    pub node: usize,
    pub activity: &'a Activity,
    /// Under the name that the reference has for it.
    pub work: Work,
    /// The innermost range at its launch, or at its graph's replay.
    pub launcher: &'a Range,
}

impl<'a> Trace<'a> {
    pub fn new(processes: &'a [Process], promises: Promises) -> Self {
        let mut trace = Self {
            promises,
            processes: Vec::new(),
            named: HashMap::new(),
        };
        for (
            number,
            Process {
                ranges,
                activities,
                calls,
                ..
            },
        ) in processes.iter().enumerate()
        {
            for (index, range) in ranges.iter().enumerate() {
                if range.name().starts_with(WORKLOAD_PREFIX) {
                    trace
                        .named
                        .entry(range.name())
                        .or_default()
                        .push((number, index));
                }
            }
            let mut indexed = Indexed {
                ranges,
                order: (0..ranges.len()).collect(),
                last_end: ranges.iter().map(|range| range.end).max().unwrap_or(0),
                owned: HashMap::new(),
                unowned: Vec::new(),
                timeline: Vec::new(),
                calls: calls.iter().collect(),
            };
            indexed.calls.sort_by_key(|call| call.start);
            indexed.order.sort_by_key(|&index| {
                (
                    ranges[index].start,
                    Reverse(ranges[index].end),
                    ranges[index].id,
                )
            });
            for work in activities {
                match work.owner {
                    Some(range) => {
                        indexed.owned.entry(range).or_default().push(work);
                        indexed.timeline.push((work, &ranges[range]));
                    }
                    None => indexed.unowned.push(work),
                }
            }
            indexed.timeline.sort_by_key(|(work, _)| work.start);
            trace.processes.push(indexed);
        }
        trace
    }

    /// The ranges of all threads that start while a case's range is open, with their processes.
    fn during<'s>(
        &'s self,
        case: &str,
    ) -> impl Iterator<Item = (&'s Indexed<'a>, usize)> + use<'s, 'a> {
        self.places(&format!("{CASE_PREFIX}{case}"))
            .iter()
            .flat_map(|&(process, own)| {
                let process = &self.processes[process];
                let Range { start, end, .. } = process.ranges[own];
                process
                    .during(start..end)
                    .map(move |index| (process, index))
            })
    }

    pub fn ranges(&self, case: &str) -> impl Iterator<Item = &'a Range> {
        self.during(case)
            .map(|(process, index)| &process.ranges[index])
    }

    /// How many kernels those ranges own; `None` if there is no such range.
    pub fn kernels(&self, case: &str) -> Option<usize> {
        let kernels = self
            .during(case)
            .filter_map(|(process, index)| process.owned.get(&index))
            .flatten()
            .filter_map(|activity| activity.work.kernel());
        let is_there = !self.places(&format!("{CASE_PREFIX}{case}")).is_empty();
        is_there.then(|| kernels.count())
    }

    fn places(&self, name: &str) -> &[(usize, usize)] {
        self.named.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn window(&self, case: &str, extent: Extent) -> Result<Window, Failure> {
        let [first, last] = extent.bounds(case).map(|name| match self.places(&name) {
            &[place] => Ok(place),
            all => Err(Failure::CaseRanges { got: all.len() }),
        });
        let ((process, first), (other, last)) = (first?, last?);
        let time =
            self.processes[process].ranges[first].start..self.processes[other].ranges[last].end;
        Ok(Window {
            process,
            first,
            time,
        })
    }

    fn is_promised(&self, activity: &Activity) -> bool {
        self.promises.copies || activity.work.kernel().is_some()
    }

    fn source(&self, marker: &Marker, reference: &Observation) -> Source {
        let own = marker.own();
        let is_plain = marker.is_plain() && own.name.starts_with(WORKLOAD_PREFIX);
        if reference.unpromised.contains_key(&own.name) {
            Source::Unpromised
        } else if !self.promises.roles || marker.role().is_some() {
            Source::Torch
        } else if is_plain && self.promises.roctx {
            Source::Workload
        } else {
            Source::Python
        }
    }

    /// Cuts out one case. The reference says only which names are asynchronous, and which kernels
    /// torch.profiler left mangled.
    pub fn case(
        &self,
        case: &str,
        extent: Extent,
        reference: &Observation,
        reference_kernels: &[&str],
    ) -> Result<Profiled<'a>, Failure> {
        let Window {
            process,
            first: own,
            time,
        } = self.window(case, extent)?;
        let (process, end) = (&self.processes[process], time.end);
        let others = process.during(time.clone()).filter(|&index| index != own);
        let calls = process
            .calls
            .iter()
            .copied()
            .filter(|call| time.contains(&call.start));

        let mut profiled = Profiled {
            scopes: Vec::new(),
            asynchronous: Vec::new(),
            seen: Observation::of(extent),
            placed: Vec::new(),
            calls: calls.collect(),
            end,
        };
        let mut owned = Vec::<Vec<_>>::new();
        for index in std::iter::once(own).chain(others) {
            let range = &process.ranges[index];
            let work = process.owned.get(&index).into_iter().flatten().copied();
            let mut work: Vec<_> = work.filter(|work| self.is_promised(work)).collect();
            let scope = Scope {
                range,
                source: self.source(&range.marker, reference),
                parent: None,
                owns_work: !work.is_empty(),
            };
            let name = range.name();
            check_times(range, end, &work)?;
            let is_counted = reference.asynchronous.contains_key(name);
            let is_asynchronous = is_counted || reference.unpromised.get(name) == Some(&true);
            if is_asynchronous && self.promises.owns_by_time {
                let holds = |outer: &Scope| {
                    outer.range.thread == range.thread && outer.range.holds(range.start)
                };
                if let Some(outer) = profiled.scopes.iter().rposition(holds) {
                    owned[outer].append(&mut work);
                }
            }
            if range.extdata.flag("unfinished") {
                return Err(Failure::Unclosed {
                    range: name.to_owned(),
                });
            } else if !is_asynchronous {
                profiled.scopes.push(scope);
                owned.push(work);
            } else if !work.is_empty() {
                return Err(Failure::AsynchronousOwner {
                    range: name.to_owned(),
                });
            } else if is_counted {
                *profiled
                    .seen
                    .asynchronous
                    .entry(name.to_string())
                    .or_default() += 1;
                profiled.asynchronous.push(scope);
            }
        }
        profiled.nest()?;
        // Outside the measured round, a library may launch work outside any range.
        let unowned = process
            .unowned
            .iter()
            .copied()
            .filter(|work| self.is_promised(work));
        let (loose, unowned): (Vec<_>, Vec<_>) =
            unowned.partition(|work| extent == Extent::Whole && time.contains(&work.start));
        owned[0].extend(loose);
        profiled.build_nodes(&owned, extent, process.ranges, reference_kernels)?;
        if let Some((activity, owner)) = process.intruder(&time, &owned.concat()) {
            let (work, got) = (activity.work.clone(), owner.name().to_owned());
            return Err(Failure::OwnerOutsideCase { work, got });
        }
        // Work timed outside the whole run could be any case's.
        let run = process.ranges[process.order[0]]
            .start
            .saturating_sub(CLOCK_SLACK_NS)
            ..process.last_end.saturating_add(CLOCK_SLACK_NS);
        match unowned
            .iter()
            .find(|work| time.contains(&work.start) || !run.contains(&work.start))
        {
            Some(activity) => Err(Failure::NoOwner {
                work: activity.work.clone(),
            }),
            None => Ok(profiled),
        }
    }
}

/// Work runs after its launch, and the case ends by waiting for the GPU.
fn check_times(owner: &Range, case_end: u64, work: &[&Activity]) -> Result<(), Failure> {
    let possible =
        owner.start.saturating_sub(CLOCK_SLACK_NS)..case_end.saturating_add(CLOCK_SLACK_NS);
    match work
        .iter()
        .find(|work| !possible.contains(&work.start) || !possible.contains(&work.end))
    {
        Some(work) => Err(Failure::WorkTime {
            range: owner.name().to_owned(),
            expected: (owner.start, case_end),
            got: (work.start, work.end),
        }),
        None => Ok(()),
    }
}

impl Indexed<'_> {
    /// A case waits for the GPU before and after, so no other work can run among its own. Only the
    /// GPU's times are compared, as they may be off the host's by more than a case lasts.
    fn intruder(
        &self,
        time: &std::ops::Range<u64>,
        work: &[&Activity],
    ) -> Option<(&Activity, &Range)> {
        let first = work.iter().map(|work| work.start).min()?;
        let last = work.iter().map(|work| work.end).max()?;
        let from = self
            .timeline
            .partition_point(|(work, _)| work.start < first);
        let among = self.timeline[from..].iter().copied();
        among
            .take_while(|(work, _)| work.start < last)
            .find(|(_, owner)| !time.contains(&owner.start))
    }

    fn during(&self, time: std::ops::Range<u64>) -> impl Iterator<Item = usize> {
        let position = |time| {
            self.order
                .partition_point(|&index| self.ranges[index].start < time)
        };
        self.order[position(time.start)..position(time.end.max(time.start))]
            .iter()
            .copied()
    }
}

impl Scope<'_> {
    pub fn name(&self) -> &str {
        self.range.name()
    }

    pub fn marker(&self) -> &Marker {
        &self.range.marker
    }

    pub fn is_python(&self) -> bool {
        self.source == Source::Python
    }
}

impl<'a> Profiled<'a> {
    fn nest(&mut self) -> Result<(), Failure> {
        let span = |scope: &Scope| Span {
            thread: scope.range.thread,
            start: scope.range.start as i64,
            end: scope.range.end as i64,
        };
        let parents =
            tree::nest(&self.scopes.iter().map(span).collect::<Vec<_>>()).map_err(|(a, b)| {
                Failure::Crossing {
                    first: self.scopes[a].name().to_owned(),
                    second: self.scopes[b].name().to_owned(),
                }
            })?;
        for (scope, parent) in self.scopes.iter_mut().zip(parents) {
            scope.parent = parent;
        }
        Ok(())
    }

    fn build_nodes(
        &mut self,
        owned: &[Vec<&'a Activity>],
        extent: Extent,
        ranges: &'a [Range],
        reference_kernels: &[&str],
    ) -> Result<(), Failure> {
        // Each scope's own node, or else the nearest one around it.
        let mut node_of: BTreeMap<usize, usize> = BTreeMap::new();
        for (source, scope) in self.scopes.iter().enumerate() {
            let parent = scope
                .parent
                .and_then(|parent| node_of.get(&parent).copied());
            let is_left_out = matches!(scope.source, Source::Python | Source::Unpromised);
            let node = if source > 0 && is_left_out {
                parent
            } else {
                let role = match scope.marker().role() {
                    Some(Sentinel::Backward) => Role::Backward,
                    Some(Sentinel::Engine) => Role::Engine,
                    _ => Role::Operator,
                };
                self.seen.nodes.push(Node {
                    name: scope.name().to_owned(),
                    role,
                    source,
                    parent,
                    thread: scope.range.thread,
                    work: Vec::new(),
                });
                Some(self.seen.nodes.len() - 1)
            };
            node_of.extend(node.map(|node| (source, node)));
            for &activity in &owned[source] {
                let node = node.or((extent == Extent::Whole).then_some(0));
                let node = node.ok_or_else(|| Failure::OwnerOutsideOperators {
                    got: scope.name().to_owned(),
                })?;
                let work = comparable(activity, reference_kernels);
                self.seen.nodes[node].work.push(work.clone());
                let launcher = activity
                    .replayed_in
                    .map_or(scope.range, |range| &ranges[range]);
                self.placed.push(Placed {
                    node,
                    activity,
                    work,
                    launcher,
                });
            }
        }
        Ok(())
    }
}

/// torch.profiler leaves very long symbols mangled; those are compared as symbols.
fn comparable(Activity { work, symbol, .. }: &Activity, reference_kernels: &[&str]) -> Work {
    match work {
        Work::Kernel(_) if symbol.starts_with("_Z") && reference_kernels.contains(&&**symbol) => {
            Work::Kernel(symbol.clone())
        }
        _ => work.clone(),
    }
}
