//! The verdict on one case of an attempt.

use super::details::Recorded;
use super::overlap::Pool;
use super::pairing::Pairing;
use super::profiled::Trace;
use super::reference::Reference;
use super::tree::Extent;
use super::{fields, paths, python_tier, results, session, times};
use crate::evidence::{Evidence, Frame, Range};
use crate::model::{
    CALL_PREFIX, Called, Case, CaseLog, CaseResult, Device, Failure, Kind, MARKED_RANGE,
    MODULE_PREFIX, Promises, Rule, Seen, Sentinels, SkipCategory, Subject, Verdict, files,
};

pub struct Judge<'a> {
    evidence: &'a Evidence,
    promises: Promises,
    recorded: Recorded,
    trace: Trace<'a>,
    /// Only under the overlap rule.
    pool: Option<Pool>,
}

/// How often each sentinel occurs in the markers of some ranges.
pub fn sentinels<'a>(ranges: impl Iterator<Item = &'a Range>) -> Sentinels {
    let frames = ranges.flat_map(|range| &range.marker.frames);
    Sentinels::count(frames.filter_map(Frame::sentinel))
}

fn incomplete(reason: impl Into<String>) -> Verdict {
    SkipCategory::ReferenceIncomplete.because(reason).into()
}

fn all_of(checked: impl IntoIterator<Item = Result<(), Failure>>) -> Result<(), Verdict> {
    let failures: Vec<_> = checked.into_iter().filter_map(Result::err).collect();
    match failures.is_empty() {
        true => Ok(()),
        false => Err(Verdict::Fail(failures)),
    }
}

impl<'a> Judge<'a> {
    pub fn new(evidence: &'a Evidence) -> Self {
        let (processes, promises) = (&evidence.recording.processes, evidence.promises());
        Self {
            evidence,
            promises,
            recorded: Recorded::of(evidence),
            trace: Trace::new(processes, promises),
            pool: (evidence.method.rule == Rule::Overlap)
                .then(|| Pool::of(processes, promises.sentinels)),
        }
    }

    /// Whether more is compared than the trees of the measured rounds.
    pub fn is_thorough(&self) -> bool {
        self.promises.first_calls && self.pool.is_none()
    }

    pub fn case(&self, case: &Case) -> CaseResult {
        let mut seen = Seen::default();
        let verdict = self.compare(case, &mut seen).err().unwrap_or(Verdict::Pass);
        CaseResult {
            operators: seen.operators.len(),
            kernels: seen.reference_kernels.len(),
            copies: seen.copies,
            sentinels: self.sentinels(&case.name),
            duration_ns: self
                .evidence
                .reference
                .get(&case.name)
                .and_then(CaseLog::duration_ns),
            details: self.evidence.details,
            seen: Some(seen),
            ..CaseResult::new(case, verdict)
        }
    }

    /// How many kernels torch.profiler saw in a probe; `None` if it did not see the probe.
    pub fn reference_kernels(&self, probe: &str) -> Option<usize> {
        let (_, reference) = self.reference(probe, Extent::Measured).ok()?;
        Some(reference.seen.kernels().len())
    }

    /// The same for the profiler.
    pub fn profiled_kernels(&self, probe: &str) -> Option<usize> {
        self.trace.kernels(probe)
    }

    pub fn sentinels(&self, case: &str) -> Sentinels {
        sentinels(self.trace.ranges(case))
    }

    /// The error says why the reference has nothing to compare with.
    fn reference(
        &self,
        case: &str,
        extent: Extent,
    ) -> Result<(&'a CaseLog, Reference<'a>), String> {
        let logged = self.evidence.reference.get(case).filter(|it| it.done);
        let logged = logged.ok_or("the reference run did not complete this case")?;
        if let Some(error) = &logged.error {
            return Err(format!("under torch.profiler it raised {error}"));
        }
        let reference = Reference::build(&logged.events, case, extent, self.promises.graphs)?;
        Ok((logged, reference))
    }

    /// Whatever can fail the case is checked before whatever can only skip it.
    fn compare(&self, case: &Case, seen: &mut Seen) -> Result<(), Verdict> {
        if let Some(skip) = &case.skip {
            return Err(skip.clone().into());
        }
        let reference = self.reference(&case.name, Extent::Measured);
        if let Ok((_, reference)) = &reference {
            seen.reference_shape = Some(files::stable_hash(&reference.seen.render(true)));
        }
        let profiled = self.check_that_it_ran(&case.name)?;
        let (logged, mut reference) = reference.map_err(incomplete)?;
        let mut unreported = Called::by(&case.name).map(|called| called.range());
        unreported.take_if(|name| reference.seen.nodes.iter().any(|node| node.name == *name));
        if self.pool.is_none() {
            reference.keep_promised(self.promises);
        }
        describe(&reference, seen);
        if let Some(pool) = &self.pool {
            // A hole may have taken the one kernel that the two have in common.
            return reference
                .hole
                .map_or_else(|| pool.judge(case, seen), |hole| Err(incomplete(hole)));
        }
        if let Some(plain) = self.evidence.alone.get(&case.name) {
            results::check(
                [plain, logged, profiled],
                self.evidence.device,
                &mut seen.checks,
            )?;
        }
        self.compare_exactly(case, logged, &reference, seen)?;
        let mut hole = reference.hole;
        if self.is_thorough() && logged.is_whole() {
            let (_, mut whole) = self
                .reference(&case.name, Extent::Whole)
                .map_err(incomplete)?;
            whole.keep_promised(self.promises);
            self.compare_exactly(case, logged, &whole, seen)?;
            seen.checks.note(Subject::FirstCalls, true);
            hole = hole.or(whole.hole);
        }
        if let Some(hole) = hole {
            return Err(incomplete(hole));
        }
        if case.kind == Kind::Structural && logged.marker.is_none() {
            return Err(incomplete(
                "the reference run does not say which marker to expect",
            ));
        }
        unreported.map_or(Ok(()), |name| {
            let reason = format!("PyTorch reports no {name} to any profiler");
            Err(SkipCategory::NoReferenceEvent.because(reason).into())
        })
    }

    /// Returns its log under the profiler.
    fn check_that_it_ran(&self, case: &str) -> Result<&'a CaseLog, Failure> {
        let evidence = self.evidence;
        let logged = evidence.profiled.get(case).ok_or(Failure::NeverReached)?;
        if !logged.done {
            let how = evidence.failures.profiler.clone();
            return Err(Failure::Ended { how });
        }
        if let Some(error) = logged.error.clone() {
            return Err(Failure::Raised { error });
        }
        if evidence.recording.unreadable.is_some() {
            return Err(Failure::Unreadable);
        }
        if let Some(error) = evidence.recording.unreadable_cases.get(case).cloned() {
            return Err(Failure::UnreadableCase { error });
        }
        if self.promises.idle_operators && self.pool.is_none() {
            self.trace.window(case, Extent::Measured)?;
        }
        Ok(logged)
    }

    /// With a hole in the reference, what it does have must still match.
    fn compare_exactly(
        &self,
        case: &Case,
        logged: &CaseLog,
        reference: &Reference,
        seen: &mut Seen,
    ) -> Result<(), Verdict> {
        let (promises, kernels) = (self.promises, reference.kernel_names());
        let has_a_hole = reference.hole.is_some();
        // Such a profiler sees a case only through its kernels.
        let is_idle = |own: usize| own == 0 && reference.seen.work().next().is_none();
        if !promises.idle_operators && self.trace.kernels(&case.name).is_none_or(is_idle) {
            let idle = "it launches no kernel, and this profiler promises nothing else";
            return match kernels.len() + reference.lost.len() {
                0 if has_a_hole => Ok(()),
                0 => Err(SkipCategory::NothingPromised.because(idle).into()),
                expected => Err(Failure::NoKernels { expected }.into()),
            };
        }
        let mut profiled =
            (self.trace).case(&case.name, reference.extent, &reference.seen, &kernels)?;
        if reference.extent == Extent::Measured {
            seen.profiled_kernels = profiled.seen.kernels();
            seen.profiled_shape = Some(files::stable_hash(&profiled.seen.render(true)));
        }
        let markers = python_tier::check(
            &profiled,
            case.kind,
            logged.marker.as_ref(),
            promises.markers,
        );
        if !promises.idle_operators {
            profiled.seen.drop_idle_nodes();
        }
        if has_a_hole && !promises.idle_operators {
            // Each missing kernel takes its operators with it, so the trees cannot be lined up.
            return all_of([reference.check_kernels(&profiled.seen), markers]);
        }
        let left_over = match has_a_hole {
            true => profiled.seen.keep_only_work_of(&reference.seen),
            false => Vec::new(),
        };
        if let Err(failure) = reference.seen.compare(&profiled.seen) {
            return all_of([Err(failure), markers]);
        }
        let pairing = Pairing::new(&profiled, reference);
        let paths =
            paths::check(&pairing, promises).and_then(|()| reference.check_hole(&left_over));
        all_of([paths, markers])?;
        let is_widest = (reference.extent == Extent::Whole) == logged.is_whole();
        if !self.is_thorough() || !is_widest {
            return Ok(());
        }
        if promises.fields {
            let (evidence, recorded) = (self.evidence, self.recorded);
            return all_of(fields::check(evidence, recorded, &pairing, logged, seen));
        }
        let (own, mut checked) = (&self.evidence.profiled[&case.name], Vec::new());
        if promises.times {
            let is_cuda = self.evidence.device == Device::Cuda;
            checked.extend([
                times::check_ranges_on_any_clock(&profiled, own, promises.markers),
                times::check_lengths(&profiled, own, &mut seen.checks),
                times::check_causes(&profiled, is_cuda),
            ]);
        }
        if promises.averages {
            checked.extend([
                session::check_export(&profiled, own),
                session::check_averages(own),
            ]);
        }
        all_of(checked)
    }
}

/// Notes what torch.profiler saw, less the workload's own ranges.
pub fn describe(reference: &Reference, seen: &mut Seen) {
    let is_the_workloads = |name: &str| {
        name == MARKED_RANGE || name.starts_with(MODULE_PREFIX) || name.starts_with(CALL_PREFIX)
    };
    let names = reference.seen.nodes.iter().skip(1).map(|node| &node.name);
    seen.operators = names
        .filter(|name| !is_the_workloads(name))
        .cloned()
        .collect();
    seen.reference_kernels = reference.seen.kernels();
    seen.copies = reference.seen.work().count() - seen.reference_kernels.len();
}
