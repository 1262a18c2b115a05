//! What one attempt says: of its cases, and of the profiler as a whole.

use super::case::{Judge, sentinels};
use super::details::Recorded;
use super::durations::Of;
use super::{durations, process, times};
use crate::evidence::{Evidence, Recording};
use crate::model::{
    Breach, Case, CaseResult, Checks, Device, Durations, Failure, Gate, Log, PROBE, PROBES, Pace,
    Sentinels, Signature, SkipCategory, Status, TIMING_PROBE, Verdict, interrupted,
};

/// optrace's warning starts so when its fallback runs, whose markers have sentinels too.
const FALLBACK_WARNING: &str = "the C++ tier is unavailable";

#[derive(Default)]
pub struct Findings {
    /// After a crash, the case that it happened in is the first.
    pub judged: Vec<CaseResult>,
    /// Cases that a crash left without a verdict, in the groups in which to try them again.
    pub void: Vec<Vec<String>>,
    pub crashed: bool,
    /// Failures of the profiler that belong to no case. No retry undoes them.
    pub faults: Vec<Breach>,
    /// Why torch.profiler's whole record cannot be trusted.
    pub distrust: Option<String>,
    /// All three processes came to their last probe.
    pub is_closed: bool,
    /// `None` if the trace cannot be read.
    pub signature: Option<Signature>,
    /// What was compared outside the cases.
    pub checks: Checks,
    pub durations: Durations,
    pub probe: Option<Sentinels>,
    pub tracer: Option<String>,
    pub stand_in: bool,
}

impl Findings {
    pub fn of(evidence: &Evidence) -> Self {
        let position = |log: &Log| {
            let name = interrupted(log)?;
            evidence.cases.iter().position(|case| case.name == name)
        };
        if let Some(failure) = &evidence.failures.alone {
            let only_case = (evidence.cases.len() == 1).then_some(0);
            return Self::after_crash(evidence, position(&evidence.alone).or(only_case), |case| {
                CaseResult::new(case, SkipCategory::WorkloadRuntimeError.because(failure))
            });
        }
        let judge = Judge::new(evidence);
        let under_profiler = position(&evidence.profiled);
        let Some(culprit) = under_profiler.or(position(&evidence.reference)) else {
            return Self::whole(evidence, &judge);
        };
        let mut findings = Self::after_crash(evidence, Some(culprit), |case| judge.case(case));
        // The reference's crash excuses nothing that the profiler did. The profiler's own
        // may have cost its trace, but excuses no exception that came before it.
        let raised = |case: &Case| {
            let logged = evidence.profiled.get(&case.name);
            logged.is_some_and(|logged| logged.error.is_some())
        };
        let others = evidence.cases.iter().enumerate();
        for (_, case) in others.filter(|&(index, _)| index != culprit) {
            if under_profiler.is_none() || raised(case) {
                findings.keep_failure(judge.case(case));
            }
        }
        if under_profiler.is_none() {
            findings.faults = faults(evidence, signature(evidence));
        }
        findings
    }

    /// Whether anything fails in an attempt that ran to its end. It stops at the first thing that does.
    pub fn has_a_fault(evidence: &Evidence) -> bool {
        if !faults(evidence, signature(evidence)).is_empty()
            || process::check(evidence, &mut Checks::default()).is_err()
        {
            return true;
        }
        let (judge, mut all) = (Judge::new(evidence), Durations::default());
        let fails = |case: Case| {
            let result = judge.case(&case);
            result.seen.iter().for_each(|seen| all.add(&seen.durations));
            result.status() == Status::Fail
        };
        probes(evidence)
            .chain(evidence.cases.iter().cloned())
            .any(fails)
            || durations::check(&all, Of::Run, &mut Checks::default()).is_some()
    }

    /// A process that died may have lost GPU records, and never ran its last probe. So only the
    /// case that it died in gets a verdict. With no such case, halving will find one.
    fn after_crash(
        evidence: &Evidence,
        culprit: Option<usize>,
        judge: impl Fn(&Case) -> CaseResult,
    ) -> Self {
        let cases = &evidence.cases;
        let (before, after) = match culprit {
            Some(culprit) => (&cases[..culprit], &cases[culprit + 1..]),
            None => cases.split_at(cases.len() / 2),
        };
        let names = |cases: &[Case]| cases.iter().map(|case| case.name.clone()).collect();
        let blamed = culprit.map(|culprit| judge(&cases[culprit]));
        Self {
            judged: blamed.into_iter().collect(),
            void: vec![names(before), names(after)],
            crashed: true,
            ..Self::default()
        }
    }

    fn keep_failure(&mut self, case: CaseResult) {
        if case.status() == Status::Fail {
            for group in &mut self.void {
                group.retain(|name| *name != case.name);
            }
            self.judged.push(case);
        }
    }

    fn whole(evidence: &Evidence, judge: &Judge) -> Self {
        let distrust = distrust(evidence, judge);
        let judged = |case: &Case| {
            let mut result = judge.case(case);
            if result.verdict == Verdict::Pass && is_from_fallback(evidence) {
                result.verdict = Failure::FallbackTier.into();
            }
            // Two tools that both see nothing agree.
            if let (Verdict::Pass, Some(why)) = (&result.verdict, &distrust) {
                let reason = format!("torch.profiler's run cannot be trusted: {why}");
                result.verdict = Verdict::Skip(SkipCategory::ReferenceIncomplete.because(reason));
            }
            result
        };
        let signature = signature(evidence);
        let mut faults = faults(evidence, signature);
        if faults.is_empty() && distrust.is_none() {
            let probes = PROBES.iter();
            let blind =
                probes.filter_map(|probe| blindness(evidence, judge.profiled_kernels(probe)));
            faults.extend(blind.map(|why| Gate::Probe.breach(format!("the profiler {why}"))));
        }
        let mut findings = Self {
            judged: evidence.cases.iter().map(judged).collect(),
            faults,
            is_closed: true,
            signature,
            probe: Some(judge.sentinels(PROBE)),
            tracer: evidence
                .profiled
                .get(PROBE)
                .and_then(|entry| entry.tracer.clone()),
            stand_in: evidence.recording.is_stand_in,
            distrust,
            ..Self::default()
        };
        if findings.faults.is_empty() && findings.distrust.is_none() && judge.is_thorough() {
            findings.add_probes(evidence, judge);
            let checked = process::check(evidence, &mut findings.checks);
            let wrong = |why| Gate::Process.breach(format!("the profiler's trace is wrong: {why}"));
            findings.faults.extend(checked.err().map(wrong));
            let mut all = findings.durations.clone();
            findings
                .judged
                .iter()
                .flat_map(|case| &case.seen)
                .for_each(|seen| all.add(&seen.durations));
            findings
                .faults
                .extend(durations::check(&all, Of::Attempt, &mut Checks::default()));
        }
        findings
    }

    fn add_probes(&mut self, evidence: &Evidence, judge: &Judge) {
        for probe in probes(evidence) {
            let (name, result) = (&*probe.name, judge.case(&probe));
            if let Some(first) = result.verdict.failures().first() {
                let is_of_time = matches!(
                    first,
                    Failure::RangeTime { .. } | Failure::KernelLength { .. }
                );
                let lines: Vec<_> = first.lines().into_iter().map(|(_, line)| line).collect();
                let gate = if is_of_time { Gate::Times } else { Gate::Probe };
                self.faults
                    .push(gate.breach(format!("in {name}, {}", lines.join("\n    "))));
            }
            if let Some(seen) = &result.seen {
                self.checks.add(&seen.checks);
                self.durations.add(&seen.durations);
            }
            if let (TIMING_PROBE, Some(plain)) = (name, evidence.alone.get(name)) {
                times::note_precision(plain, result.verdict == Verdict::Pass, &mut self.checks);
            }
        }
        // torch.profiler's cost is the measure of the others'.
        let is_measured = !evidence.promises().averages;
        self.checks
            .paces
            .extend(pace(evidence).filter(|_| is_measured));
    }
}

fn probes(evidence: &Evidence) -> impl Iterator<Item = Case> {
    let names = PROBES.into_iter().chain([TIMING_PROBE]);
    names
        .filter(|name| evidence.reference.contains_key(*name))
        .map(Case::probe)
}

/// All three steps at the speed that the processor had for the plain one.
fn pace(evidence: &Evidence) -> Option<Pace> {
    let (reference, has_details) = (
        evidence.reference.get(TIMING_PROBE)?,
        Recorded::of(evidence).lines,
    );
    let (plain_ns, plain_ruler) = reference.plain_pace?;
    let scaled = |(step, ruler): (u64, u64)| step.saturating_mul(plain_ruler).checked_div(ruler);
    Some(Pace {
        has_details,
        plain_ns,
        reference_ns: scaled(if has_details {
            reference.detailed_pace?
        } else {
            reference.pace?
        })?,
        profiled_ns: scaled(evidence.profiled.get(TIMING_PROBE)?.pace?)?,
    })
}

fn is_from_fallback(evidence: &Evidence) -> bool {
    let mut warnings = evidence.recording.warnings.iter();
    warnings.any(|text| text.starts_with(FALLBACK_WARNING))
}

pub fn signature(evidence: &Evidence) -> Option<Signature> {
    let has_no_sentinels = !evidence.promises().roles && evidence.recording.unreadable.is_none();
    if is_from_fallback(evidence) || has_no_sentinels {
        return Some(Signature::None);
    }
    if evidence.is_flat() {
        return Some(Signature::Flat);
    }
    let is_readable = evidence.recording.unreadable.is_none();
    is_readable.then(|| sentinels(evidence.recording.ranges()).signature())
}

fn blindness(evidence: &Evidence, probe_kernels: Option<usize>) -> Option<&'static str> {
    match probe_kernels {
        None => Some("did not record a small backward pass"),
        Some(0) if evidence.device != Device::Cpu => Some("saw no kernel where there must be some"),
        Some(_) => None,
    }
}

fn distrust(evidence: &Evidence, judge: &Judge) -> Option<String> {
    evidence.failures.reference.clone().or_else(|| {
        let mut probes = PROBES.iter();
        let why = probes.find_map(|probe| blindness(evidence, judge.reference_kernels(probe)))?;
        Some(format!("it {why}"))
    })
}

pub fn faults(evidence: &Evidence, signature: Option<Signature>) -> Vec<Breach> {
    let mut faults = Vec::new();
    if let Some(failure) = &evidence.failures.profiler {
        faults.push(Gate::ProfilerExit.breach(format!("the profiler failed: {failure}")));
    }
    let Recording {
        unreadable,
        losses,
        warnings,
        ..
    } = &evidence.recording;
    if let Some(error) = unreadable {
        let message = format!("the profiler left no readable trace: {error}");
        faults.push(Gate::TraceReadable.breach(message));
    }
    if !losses.is_empty() {
        let message = format!("the profiler's trace is partial: {}", losses.join("; "));
        faults.push(Gate::TraceWhole.breach(message));
    }
    if signature == Some(Signature::None) && evidence.promises().sentinels {
        let warnings: String = warnings.iter().flat_map(|text| ["\n    ", text]).collect();
        faults.push(Gate::Sentinels.breach(format!(
            "no marker has a C++ sentinel, so the C++ tier did not run{warnings}"
        )));
    }
    faults
}
