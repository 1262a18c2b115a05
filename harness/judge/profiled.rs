//! Builds one case's tree from the profiler's markers, and nothing else.
//!
//! A range is one node, named by its marker's innermost frame. The frames before it are not nodes,
//! so spliced and inherited ones drop out. Ranges without a sentinel are the Python tier's: they
//! drop out too, and what they hold moves up. `paths` and `python_tier` check what was taken out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::tree::{self, Node, Observation, Role, Span, Work};
use super::{CASE_PREFIX, WORKLOAD_PREFIX};
use crate::method::Promises;
use crate::recorded::{self, Owner, Process, Range, WorkKind};
use optrace::protocol::marker::Sentinel;
use optrace::trace::marker::Marker;

/// How far a GPU's time, converted to the host's, may be off.
const CLOCK_SLACK_NS: u64 = 20_000_000;

/// The profiler's files, indexed so that one case can be cut out quickly.
pub struct Trace<'a> {
    processes: Vec<Indexed<'a>>,
    promises: Promises,
    /// The (process, range) of each case range, by its name.
    cases: HashMap<String, Vec<(usize, usize)>>,
}

struct Indexed<'a> {
    ranges: &'a [Range],
    /// By start, outer ranges first.
    order: Vec<usize>,
    last_end: u64,
    owned: HashMap<usize, Vec<&'a recorded::Work>>,
    unowned: Vec<&'a recorded::Work>,
    /// The owned work by start, each with its owner.
    timeline: Vec<(&'a recorded::Work, &'a Range)>,
}

/// A range inside a case.
pub struct Scope<'a> {
    pub range: &'a Range,
    pub marker: Marker<'a>,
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
}

pub struct Profiled<'a> {
    /// In order of start; the first is the case's own. A node's `source` is an index into this.
    pub scopes: Vec<Scope<'a>>,
    pub asynchronous: Vec<Scope<'a>>,
    pub seen: Observation,
}

impl<'a> Trace<'a> {
    pub fn new(processes: &'a [Process], promises: Promises) -> Self {
        let mut trace = Self {
            promises,
            processes: Vec::new(),
            cases: HashMap::new(),
        };
        for (number, Process { ranges, work, .. }) in processes.iter().enumerate() {
            for (index, range) in ranges.iter().enumerate() {
                let marker = Marker::parse(&range.message);
                if marker.innermost().name.starts_with(CASE_PREFIX) {
                    trace
                        .cases
                        .entry(marker.innermost().name.to_string())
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
            };
            indexed.order.sort_by_key(|&index| {
                (
                    ranges[index].start,
                    Reverse(ranges[index].end),
                    ranges[index].id,
                )
            });
            for work in work {
                match work.owner {
                    Owner::Range(range) => {
                        indexed.owned.entry(range).or_default().push(work);
                        indexed.timeline.push((work, &ranges[range]));
                    }
                    Owner::OutsideAnyRange | Owner::NoLaunchRecord => indexed.unowned.push(work),
                }
            }
            indexed.timeline.sort_by_key(|(work, _)| work.start);
            trace.processes.push(indexed);
        }
        trace
    }

    /// The ranges of all threads that start while one of this name is open, with their processes.
    fn during(&self, range_name: &str) -> impl Iterator<Item = (&Indexed<'a>, usize)> {
        let places = self.cases.get(range_name).into_iter().flatten();
        places.flat_map(|&(process, own)| {
            let process = &self.processes[process];
            process.during(own).map(move |index| (process, index))
        })
    }

    pub fn ranges(&self, range_name: &str) -> impl Iterator<Item = &'a Range> {
        self.during(range_name)
            .map(|(process, index)| &process.ranges[index])
    }

    /// How many kernels those ranges own; `None` if there is no such range.
    pub fn kernels(&self, range_name: &str) -> Option<usize> {
        let kernels = self
            .during(range_name)
            .filter_map(|(process, index)| process.owned.get(&index))
            .flatten()
            .filter(|work| matches!(work.kind, WorkKind::Kernel(_)));
        self.cases.contains_key(range_name).then(|| kernels.count())
    }

    /// The (process, range) of a case's own range. The error is a reason to fail the case.
    pub fn own_range(&self, range_name: &str) -> Result<(usize, usize), String> {
        match self.cases.get(range_name).map_or(&[][..], Vec::as_slice) {
            [] => Err("the profiler did not record the case's range".to_owned()),
            &[place] => Ok(place),
            all => Err(format!(
                "the profiler recorded the case's range {} times",
                all.len()
            )),
        }
    }

    fn is_promised(&self, work: &recorded::Work) -> bool {
        self.promises.copies || matches!(work.kind, WorkKind::Kernel(_))
    }

    fn source(&self, marker: &Marker) -> Source {
        let own = marker.innermost();
        let is_plain = own.location.is_empty() && own.name.starts_with(WORKLOAD_PREFIX);
        if !self.promises.sentinels || own.sentinel().is_some() {
            Source::Torch
        } else if is_plain && !self.promises.user_ranges {
            Source::Workload
        } else {
            Source::Python
        }
    }

    /// Cuts out one case. The reference says only which names are asynchronous, and which kernels
    /// torch.profiler left mangled. The error is a reason to fail the case.
    pub fn case(
        &self,
        range_name: &str,
        reference: &Observation,
        reference_kernels: &[&str],
    ) -> Result<Profiled<'a>, String> {
        let (process, own) = self.own_range(range_name)?;
        let process = &self.processes[process];
        let Range { start, end, .. } = process.ranges[own];
        let others = process.during(own).filter(|&index| index != own);

        let mut profiled = Profiled {
            scopes: Vec::new(),
            asynchronous: Vec::new(),
            seen: Observation::default(),
        };
        let mut owned = Vec::new();
        for index in std::iter::once(own).chain(others) {
            let range = &process.ranges[index];
            let work = process.owned.get(&index).into_iter().flatten().copied();
            let work: Vec<_> = work.filter(|work| self.is_promised(work)).collect();
            let marker = Marker::parse(&range.message);
            let scope = Scope {
                range,
                source: self.source(&marker),
                marker,
                parent: None,
                owns_work: !work.is_empty(),
            };
            let name = &scope.marker.innermost().name;
            // The case ends by waiting for the GPU.
            let possible =
                range.start.saturating_sub(CLOCK_SLACK_NS)..end.saturating_add(CLOCK_SLACK_NS);
            if let Some(work) = work
                .iter()
                .find(|work| !possible.contains(&work.start) || !possible.contains(&work.end))
            {
                return Err(format!(
                    "the profiler has GPU work of {name} at {} ns, which is not between its launch and the case's end",
                    work.start
                ));
            }
            if range.unfinished {
                return Err(format!("the profiler never closed {name}"));
            } else if !reference.asynchronous.contains_key(&**name) {
                profiled.scopes.push(scope);
                owned.push(work);
            } else if work.is_empty() {
                *profiled
                    .seen
                    .asynchronous
                    .entry(name.to_string())
                    .or_default() += 1;
                profiled.asynchronous.push(scope);
            } else {
                return Err(format!(
                    "the profiler gives GPU work to the asynchronous record {name}"
                ));
            }
        }
        profiled.nest()?;
        profiled.build_nodes(&owned, reference_kernels)?;
        if let Some((work, owner)) = process.intruder(own, &owned.concat()) {
            return Err(format!(
                "the profiler gives {:?}, which ran among the case's work, to {} outside the case",
                comparable(work, &[]),
                Marker::parse(&owner.message).innermost().name
            ));
        }
        // Work timed outside the whole run could be any case's.
        let run = process.ranges[process.order[0]]
            .start
            .saturating_sub(CLOCK_SLACK_NS)
            ..process.last_end.saturating_add(CLOCK_SLACK_NS);
        match process
            .unowned
            .iter()
            .filter(|work| self.is_promised(work))
            .find(|work| (start..end).contains(&work.start) || !run.contains(&work.start))
        {
            Some(work) => Err(format!(
                "the profiler has GPU work without an owner during the case: {:?}",
                comparable(work, &[])
            )),
            None => Ok(profiled),
        }
    }
}

impl Indexed<'_> {
    /// A case waits for the GPU before and after, so no other work can run among its own. Only the
    /// GPU's times are compared, as they may be off the host's by more than a case lasts.
    fn intruder(&self, own: usize, work: &[&recorded::Work]) -> Option<(&recorded::Work, &Range)> {
        let first = work.iter().map(|work| work.start).min()?;
        let last = work.iter().map(|work| work.end).max()?;
        let Range { start, end, .. } = self.ranges[own];
        let from = self
            .timeline
            .partition_point(|(work, _)| work.start < first);
        let among = self.timeline[from..].iter().copied();
        among
            .take_while(|(work, _)| work.start < last)
            .find(|(_, owner)| !(start..end).contains(&owner.start))
    }

    fn during(&self, own: usize) -> impl Iterator<Item = usize> {
        let position = |time| {
            self.order
                .partition_point(|&index| self.ranges[index].start < time)
        };
        let Range { start, end, .. } = self.ranges[own];
        self.order[position(start)..position(end)].iter().copied()
    }
}

impl Scope<'_> {
    pub fn name(&self) -> &str {
        &self.marker.innermost().name
    }

    pub fn is_python(&self) -> bool {
        self.source == Source::Python
    }
}

impl Profiled<'_> {
    fn nest(&mut self) -> Result<(), String> {
        let span = |scope: &Scope| Span {
            thread: scope.range.thread,
            start: scope.range.start as i64,
            end: scope.range.end as i64,
        };
        let parents =
            tree::nest(&self.scopes.iter().map(span).collect::<Vec<_>>()).map_err(|(a, b)| {
                format!(
                    "the profiler's {} and {} overlap without nesting",
                    self.scopes[a].name(),
                    self.scopes[b].name()
                )
            })?;
        for (scope, parent) in self.scopes.iter_mut().zip(parents) {
            scope.parent = parent;
        }
        Ok(())
    }

    fn build_nodes(
        &mut self,
        owned: &[Vec<&recorded::Work>],
        reference_kernels: &[&str],
    ) -> Result<(), String> {
        // Each scope's own node, or else the nearest one around it.
        let mut node_of: BTreeMap<usize, usize> = BTreeMap::new();
        for (source, scope) in self.scopes.iter().enumerate() {
            let parent = scope
                .parent
                .and_then(|parent| node_of.get(&parent).copied());
            let node = if source > 0 && scope.is_python() {
                parent
            } else {
                let role = match scope.marker.innermost().sentinel() {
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
            for work in &owned[source] {
                let node = node.ok_or_else(|| {
                    format!(
                        "the profiler gives GPU work to {}, outside any operator",
                        scope.name()
                    )
                })?;
                self.seen.nodes[node]
                    .work
                    .push(comparable(work, reference_kernels));
            }
        }
        Ok(())
    }
}

/// torch.profiler leaves very long symbols mangled; those are compared as symbols.
fn comparable(work: &recorded::Work, reference_kernels: &[&str]) -> Work {
    match &work.kind {
        WorkKind::Kernel(name)
            if name.symbol.starts_with("_Z") && reference_kernels.contains(&&*name.symbol) =>
        {
            Work::Kernel(name.symbol.clone())
        }
        WorkKind::Kernel(name) => Work::Kernel(name.display.clone()),
        WorkKind::Copy => Work::Copy,
        WorkKind::Fill => Work::Fill,
    }
}
