//! The exact verdict on one case. It does no I/O.

mod paths;
mod profiled;
mod python_tier;
mod reference;
mod tree;

use super::evidence::{Entry, Evidence};
use super::plan::{Case, Kind, PROBE, Skip, SkipCategory};
use profiled::Trace;
pub use reference::Event;
use reference::Reference;
pub use tree::in_both;

/// The names of the workload's own ranges; see `workloads/optrace_coverage/running.py`.
const CASE_PREFIX: &str = "optrace.case ";
const MARKED_RANGE: &str = "optrace.marked";
const MODULE_PREFIX: &str = "optrace.module ";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    /// With at least one reason. A reason's first line can stand alone.
    Fail(Vec<String>),
    Skip(Skip),
}

impl Verdict {
    pub fn status(&self) -> &'static str {
        match self {
            Self::Pass => "PASS",
            Self::Fail(_) => "FAIL",
            Self::Skip(_) => "SKIP",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Judgement {
    pub verdict: Verdict,
    pub seen: Seen,
}

/// What was compared, for the report.
#[derive(Debug, Clone, Default)]
pub struct Seen {
    pub operators: Vec<String>,
    pub reference_kernels: Vec<String>,
    pub profiled_kernels: Vec<String>,
}

pub struct Judge<'a> {
    evidence: &'a Evidence,
    trace: Trace<'a>,
}

impl<'a> Judge<'a> {
    pub fn new(evidence: &'a Evidence) -> Self {
        Self {
            evidence,
            trace: Trace::new(evidence.trace.as_deref().unwrap_or_default()),
        }
    }

    pub fn case(&self, case: &Case) -> Judgement {
        let mut seen = Seen::default();
        let verdict = self.compare(case, &mut seen).err().unwrap_or(Verdict::Pass);
        Judgement { verdict, seen }
    }

    /// How many kernels torch.profiler saw in the probe; `None` if it did not see the probe.
    pub fn probe_kernels(&self) -> Option<usize> {
        self.reference(PROBE)
            .ok()
            .map(|(_, reference)| reference.seen.kernels().len())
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
            Reference::build(&entry.events, &format!("{CASE_PREFIX}{name}"))?,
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
        match self.evidence.profiled.get(&case.name) {
            None => {
                return Err(fail(
                    "the workload never reached this case under the profiler".to_owned(),
                ));
            }
            Some(Entry { done: false, .. }) => {
                return Err(fail(
                    "the workload ended in this case under the profiler".to_owned(),
                ));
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
        let (entry, reference) = self.reference(&case.name).map_err(incomplete)?;
        let own = |names: Vec<&str>| names.into_iter().map(str::to_owned).collect();
        seen.operators = own(reference
            .seen
            .nodes
            .iter()
            .skip(1)
            .map(|node| &*node.name)
            .filter(|&name| name != MARKED_RANGE && !name.starts_with(MODULE_PREFIX))
            .collect());
        seen.reference_kernels = own(reference.seen.kernels());

        let mut profiled = self
            .trace
            .case(&format!("{CASE_PREFIX}{}", case.name), &reference.seen)
            .map_err(fail)?;
        seen.profiled_kernels = own(profiled.seen.kernels());
        if reference.hole.is_some() {
            profiled.seen.keep_only_work_of(&reference.seen);
        }
        let trees = if let Some(diff) = reference.seen.difference(&profiled.seen, false) {
            Err(format!("the operator trees differ:\n{diff}"))
        } else if let Some(diff) = reference.seen.difference(&profiled.seen, true) {
            Err(format!("the GPU work differs:\n{diff}"))
        } else {
            paths::check(&profiled, &reference)
        };
        let reasons: Vec<_> = [trees, python_tier::check(&profiled, entry.marker.as_ref())]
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
        match case.operator().map(|operator| format!("aten::{operator}")) {
            Some(name) if !seen.operators.contains(&name) => Err(Verdict::Skip(
                SkipCategory::NoReferenceEvent
                    .because(format!("PyTorch reports no {name} to any profiler")),
            )),
            _ => Ok(()),
        }
    }
}
