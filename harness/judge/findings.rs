//! What one attempt says: of its cases, and of the profiler as a whole.

use super::case::{Judge, sentinels};
use crate::evidence::{Evidence, Recording};
use crate::model::{
    Breach, Case, CaseResult, Device, Failure, Gate, Log, PROBE, PROBES, Sentinels, Signature,
    SkipCategory, Status, Verdict, interrupted,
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
    pub signature: Option<Signature>,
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
        Self {
            judged: evidence.cases.iter().map(judged).collect(),
            faults,
            signature: Some(signature),
            probe: Some(judge.sentinels(PROBE)),
            tracer: evidence
                .profiled
                .get(PROBE)
                .and_then(|entry| entry.tracer.clone()),
            stand_in: evidence.recording.is_stand_in,
            distrust,
            ..Self::default()
        }
    }
}

fn is_from_fallback(evidence: &Evidence) -> bool {
    let mut warnings = evidence.recording.warnings.iter();
    warnings.any(|text| text.starts_with(FALLBACK_WARNING))
}

fn signature(evidence: &Evidence) -> Signature {
    if is_from_fallback(evidence) {
        return Signature::None;
    }
    sentinels(evidence.recording.ranges()).signature()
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

fn faults(evidence: &Evidence, signature: Signature) -> Vec<Breach> {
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
    if signature == Signature::None && evidence.promises().sentinels {
        let warnings: String = warnings.iter().flat_map(|text| ["\n    ", text]).collect();
        faults.push(Gate::Sentinels.breach(format!(
            "no marker has a C++ sentinel, so the C++ tier did not run{warnings}"
        )));
    }
    faults
}
