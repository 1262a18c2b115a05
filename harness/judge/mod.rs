//! The exact verdict on one case. It does no I/O.

mod overlap;
mod paths;
mod profiled;
mod python_tier;
mod reference;
mod tree;

use crate::evidence::{Entry, Evidence};
use crate::files::stable_hash;
use crate::method::Rule;
use crate::plan::{self, Case, Kind, Skip, SkipCategory};
use crate::signature::Sentinels;
use overlap::Pool;
use profiled::Trace;
pub use reference::Event;
use reference::Reference;
pub use tree::in_both;

/// The names of the workload's own ranges; see `workloads/optrace_coverage/running.py`.
const WORKLOAD_PREFIX: &str = "optrace.";
pub const CASE_PREFIX: &str = "optrace.case ";
const MARKED_RANGE: &str = "optrace.marked";
const MODULE_PREFIX: &str = "optrace.module ";
const CALL_PREFIX: &str = "optrace.call ";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    /// With at least one reason. A reason's first line can stand alone.
    Fail(Vec<String>),
    Skip(Skip),
}

#[derive(Debug, Clone)]
pub struct Judgement {
    pub verdict: Verdict,
    pub seen: Seen,
}

impl From<Verdict> for Judgement {
    fn from(verdict: Verdict) -> Self {
        Self {
            verdict,
            seen: Seen::default(),
        }
    }
}

/// What was compared, for the report.
#[derive(Debug, Clone, Default)]
pub struct Seen {
    pub operators: Vec<String>,
    pub reference_kernels: Vec<String>,
    pub profiled_kernels: Vec<String>,
    /// The reference's copies and fills.
    pub copies: usize,
    pub sentinels: Sentinels,
    /// A hash of each side's tree with its GPU work, to tell which one varies between attempts.
    pub reference_shape: Option<u64>,
    pub profiled_shape: Option<u64>,
}

pub struct Judge<'a> {
    evidence: &'a Evidence,
    trace: Trace<'a>,
    /// Only under the overlap rule.
    pool: Option<Pool>,
}

impl<'a> Judge<'a> {
    pub fn new(evidence: &'a Evidence) -> Self {
        let (processes, promises) = (
            evidence.trace.as_deref().unwrap_or_default(),
            evidence.promises(),
        );
        Self {
            evidence,
            trace: Trace::new(processes, promises),
            pool: (evidence.method.rule == Rule::Overlap)
                .then(|| Pool::of(processes, promises.sentinels)),
        }
    }

    pub fn case(&self, case: &Case) -> Judgement {
        let mut seen = Seen {
            sentinels: self.sentinels(&case.name),
            ..Seen::default()
        };
        let verdict = self.compare(case, &mut seen).err().unwrap_or(Verdict::Pass);
        Judgement { verdict, seen }
    }

    /// How many kernels torch.profiler saw in a probe; `None` if it did not see the probe.
    pub fn reference_kernels(&self, probe: &str) -> Option<usize> {
        self.reference(probe)
            .ok()
            .map(|(_, reference)| reference.seen.kernels().len())
    }

    /// The same for the profiler.
    pub fn profiled_kernels(&self, probe: &str) -> Option<usize> {
        self.trace.kernels(&format!("{CASE_PREFIX}{probe}"))
    }

    pub fn sentinels(&self, case: &str) -> Sentinels {
        Sentinels::of(self.trace.ranges(&format!("{CASE_PREFIX}{case}")))
    }

    fn reference(&self, name: &str) -> Result<(&'a Entry, Reference<'a>), String> {
        let entry = self
            .evidence
            .reference
            .get(name)
            .filter(|entry| entry.done)
            .ok_or("the reference run did not complete this case")?;
        if let Some(error) = &entry.error {
            return Err(format!("under torch.profiler it raised {error}"));
        }
        Ok((
            entry,
            Reference::build(
                &entry.events,
                &format!("{CASE_PREFIX}{name}"),
                self.evidence.promises().graphs,
            )?,
        ))
    }

    /// Whatever can fail the case is checked before whatever can only skip it.
    fn compare(&self, case: &Case, seen: &mut Seen) -> Result<(), Verdict> {
        let fail = |reason: String| Verdict::Fail(vec![reason]);
        let incomplete =
            |reason: String| Verdict::Skip(SkipCategory::ReferenceIncomplete.because(reason));
        if let Some(skip) = &case.skip {
            return Err(Verdict::Skip(skip.clone()));
        }
        let reference = self.reference(&case.name);
        if let Ok((_, reference)) = &reference {
            seen.reference_shape = Some(stable_hash(&reference.seen.render(true)));
        }
        match self.evidence.profiled.get(&case.name) {
            None => {
                return Err(fail(
                    "the workload never reached this case under the profiler".to_owned(),
                ));
            }
            Some(Entry { done: false, .. }) => {
                let how = self.evidence.failures.profiler.as_deref();
                return Err(fail(format!(
                    "the workload ended in this case under the profiler: {}",
                    how.unwrap_or("the profiler exited with 0")
                )));
            }
            Some(Entry {
                error: Some(error), ..
            }) => {
                return Err(fail(format!(
                    "it runs alone, but under the profiler it raised {error}"
                )));
            }
            Some(_) => {}
        }
        let range_name = format!("{CASE_PREFIX}{}", case.name);
        let promises = self.evidence.promises();
        if promises.idle_operators && self.pool.is_none() {
            self.trace.own_range(&range_name).map_err(fail)?;
        }
        let (entry, mut reference) = reference.map_err(incomplete)?;
        let is_reported = plan::operator(&case.name).is_none_or(|operator| {
            let mut names = reference
                .seen
                .nodes
                .iter()
                .map(|node| node.name.strip_prefix("aten::"));
            names.any(|name| name == Some(operator))
        });
        if self.pool.is_none() {
            reference.keep_promised(promises);
        }
        let own = |names: Vec<&str>| names.into_iter().map(str::to_owned).collect();
        seen.operators = own(reference
            .seen
            .nodes
            .iter()
            .skip(1)
            .map(|node| &*node.name)
            .filter(|&name| name != MARKED_RANGE)
            .filter(|name| !name.starts_with(MODULE_PREFIX) && !name.starts_with(CALL_PREFIX))
            .collect());
        seen.reference_kernels = own(reference.seen.kernels());
        let work = reference.seen.nodes.iter().map(|node| node.work.len());
        seen.copies = work.sum::<usize>() - seen.reference_kernels.len();

        if let Some(pool) = &self.pool {
            // With a hole, the kernel that the two have in common may be the one that is missing.
            return match reference.hole {
                Some(hole) => Err(incomplete(hole)),
                None => pool.judge(case, seen),
            };
        }
        // Such a profiler sees a case only through its kernels.
        if !promises.idle_operators && self.trace.kernels(&range_name).is_none() {
            let expected = reference.kernel_names().len();
            return Err(match reference.hole {
                _ if expected > 0 => fail(format!(
                    "the profiler has no kernel in this case, and torch.profiler has {expected}"
                )),
                Some(hole) => incomplete(hole),
                None => Verdict::Skip(
                    SkipCategory::NothingPromised
                        .because("it launches no kernel, and this profiler records nothing else"),
                ),
            });
        }
        let mut profiled = self
            .trace
            .case(&range_name, &reference.seen, &reference.kernel_names())
            .map_err(fail)?;
        seen.profiled_kernels = own(profiled.seen.kernels());
        seen.profiled_shape = Some(stable_hash(&profiled.seen.render(true)));
        let mut orphans = Ok(());
        if promises.idle_operators && reference.hole.is_some() {
            let left_over = profiled.seen.keep_only_work_of(&reference.seen);
            orphans = reference.check_orphans(&left_over);
        }
        let trees = if !promises.idle_operators && reference.hole.is_some() {
            // Each missing kernel takes its operators with it, so the trees cannot be lined up.
            reference.check_kernels(&seen.profiled_kernels)
        } else if let Some(diff) = reference.seen.difference(&profiled.seen, false) {
            Err(format!("the operator trees differ:\n{diff}"))
        } else if let Some(diff) = reference.seen.difference(&profiled.seen, true) {
            Err(format!("the GPU work differs:\n{diff}"))
        } else if promises.sentinels {
            paths::check(&profiled, &reference, promises.links)
        } else {
            Ok(())
        };
        let markers = python_tier::check(
            &profiled,
            case.kind,
            entry.marker.as_ref(),
            promises.markers,
        );
        let reasons: Vec<_> = [trees.and(orphans), markers]
            .into_iter()
            .filter_map(Result::err)
            .collect();
        if !reasons.is_empty() {
            return Err(Verdict::Fail(reasons));
        }

        if let Some(hole) = reference.hole {
            return Err(incomplete(hole));
        }
        if case.kind == Kind::Structural && entry.marker.is_none() {
            return Err(incomplete(
                "the reference run does not say which marker to expect".to_owned(),
            ));
        }
        match plan::operator(&case.name).map(|operator| format!("aten::{operator}")) {
            Some(name) if !is_reported => Err(Verdict::Skip(
                SkipCategory::NoReferenceEvent
                    .because(format!("PyTorch reports no {name} to any profiler")),
            )),
            _ => Ok(()),
        }
    }
}
