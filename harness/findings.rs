//! What one attempt says: of its cases, and of the profiler as a whole. It does no I/O.

use crate::evidence::{self, Evidence, Log};
use crate::gates::{Breach, Gate};
use crate::judge::{Judge, Judgement, Verdict};
use crate::plan::{Case, Device, PROBE, SkipCategory};
use crate::signature::{Sentinels, Signature};
use optrace::support::terminal::count;

/// optrace's warning starts so when its fallback runs, whose markers have sentinels too.
const FALLBACK_WARNING: &str = "the C++ tier is unavailable";

#[derive(Default)]
pub struct Findings {
    /// After a crash, the case that it happened in is the first.
    pub judged: Vec<(String, Judgement)>,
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
            let name = evidence::interrupted(log)?;
            evidence.cases.iter().position(|case| case.name == name)
        };
        if let Some(failure) = &evidence.failures.alone {
            let only_case = (evidence.cases.len() == 1).then_some(0);
            return Self::after_crash(evidence, position(&evidence.alone).or(only_case), |_| {
                Verdict::Skip(SkipCategory::WorkloadRuntimeError.because(failure)).into()
            });
        }
        let judge = Judge::new(evidence);
        let under_profiler = position(&evidence.profiled);
        match under_profiler.or(position(&evidence.reference)) {
            Some(culprit) if !evidence.is_format_1 => {
                let mut findings =
                    Self::after_crash(evidence, Some(culprit), |case| judge.case(case));
                // The reference's crash excuses nothing that the profiler did. The profiler's own
                // may have cost its trace, but excuses no exception that came before it.
                let raised = |case: &Case| {
                    let entry = evidence.profiled.get(&case.name);
                    entry.is_some_and(|entry| entry.error.is_some())
                };
                let others = evidence.cases.iter().enumerate();
                for (_, case) in others.filter(|&(index, _)| index != culprit) {
                    if under_profiler.is_none() || raised(case) {
                        findings.keep_failure(case, judge.case(case));
                    }
                }
                if under_profiler.is_none() {
                    findings.faults = faults(evidence, signature(evidence));
                }
                findings
            }
            _ => Self::whole(evidence, &judge),
        }
    }

    /// A process that died may have lost GPU records, and never ran its last probe. So only the
    /// case that it died in gets a verdict. With no such case, halving will find one.
    fn after_crash(
        evidence: &Evidence,
        culprit: Option<usize>,
        judge: impl Fn(&Case) -> Judgement,
    ) -> Self {
        let cases = &evidence.cases;
        let (before, after) = match culprit {
            Some(culprit) => (&cases[..culprit], &cases[culprit + 1..]),
            None => cases.split_at(cases.len() / 2),
        };
        let names = |cases: &[Case]| cases.iter().map(|case| case.name.clone()).collect();
        let blamed = culprit.map(|culprit| (cases[culprit].name.clone(), judge(&cases[culprit])));
        Self {
            judged: blamed.into_iter().collect(),
            void: vec![names(before), names(after)],
            crashed: true,
            ..Self::default()
        }
    }

    fn keep_failure(&mut self, case: &Case, judgement: Judgement) {
        if matches!(judgement.verdict, Verdict::Fail(_)) {
            for group in &mut self.void {
                group.retain(|name| *name != case.name);
            }
            self.judged.push((case.name.clone(), judgement));
        }
    }

    fn whole(evidence: &Evidence, judge: &Judge) -> Self {
        let distrust = distrust(evidence, judge);
        let judgement = |case: &Case| {
            let mut judgement = judge.case(case);
            if judgement.verdict == Verdict::Pass && is_from_fallback(evidence) {
                judgement.verdict = Verdict::Fail(vec!["the C++ tier did not run".to_owned()]);
            }
            // Two tools that both see nothing agree.
            if let (Verdict::Pass, Some(why)) = (&judgement.verdict, &distrust) {
                let reason = format!("torch.profiler's run cannot be trusted: {why}");
                judgement.verdict =
                    Verdict::Skip(SkipCategory::ReferenceIncomplete.because(reason));
            }
            (case.name.clone(), judgement)
        };
        let signature = signature(evidence);
        let mut faults = faults(evidence, signature);
        if faults.is_empty() && distrust.is_none() {
            let probes = evidence.probes().iter();
            let blind =
                probes.filter_map(|probe| blindness(evidence, judge.profiled_kernels(probe)));
            faults.extend(blind.map(|why| Gate::Probe.breach(format!("the profiler {why}"))));
        }
        Self {
            judged: evidence.cases.iter().map(judgement).collect(),
            faults,
            signature: Some(signature),
            probe: Some(judge.sentinels(PROBE)),
            tracer: evidence
                .profiled
                .get(PROBE)
                .and_then(|entry| entry.tracer.clone()),
            stand_in: evidence
                .trace
                .iter()
                .flatten()
                .any(|process| process.is_stand_in),
            distrust,
            ..Self::default()
        }
    }
}

fn is_from_fallback(evidence: &Evidence) -> bool {
    let processes = evidence.trace.iter().flatten();
    let mut warnings = processes.flat_map(|process| &process.warnings);
    warnings.any(|text| text.starts_with(FALLBACK_WARNING))
}

fn signature(evidence: &Evidence) -> Signature {
    if is_from_fallback(evidence) {
        return Signature::None;
    }
    let processes = evidence.trace.iter().flatten();
    Sentinels::of(processes.flat_map(|process| &process.ranges)).signature()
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
        let mut probes = evidence.probes().iter();
        let why = probes.find_map(|probe| blindness(evidence, judge.reference_kernels(probe)))?;
        Some(format!("it {why}"))
    })
}

fn faults(evidence: &Evidence, signature: Signature) -> Vec<Breach> {
    let mut faults = Vec::new();
    if let Some(failure) = &evidence.failures.profiler {
        faults.push(Gate::ProfilerExit.breach(format!("the profiler failed: {failure}")));
    }
    if let Err(error) = &evidence.trace {
        let message = format!("the profiler left no readable trace: {error}");
        faults.push(Gate::TraceReadable.breach(message));
    }
    let processes = || evidence.trace.iter().flatten();
    let dropped = processes()
        .filter(|process| process.dropped > 0)
        .map(|process| format!("{} dropped", count(process.dropped, "record")));
    let losses: Vec<_> = processes()
        .flat_map(|process| process.problems.clone())
        .chain(dropped)
        .collect();
    if !losses.is_empty() {
        let message = format!("the profiler's trace is partial: {}", losses.join("; "));
        faults.push(Gate::TraceWhole.breach(message));
    }
    if signature == Signature::None && evidence.promises().sentinels {
        let warnings: String = processes()
            .flat_map(|process| &process.warnings)
            .flat_map(|text| ["\n    ", text])
            .collect();
        faults.push(Gate::Sentinels.breach(format!(
            "no marker has a C++ sentinel, so the C++ tier did not run{warnings}"
        )));
    }
    faults
}
