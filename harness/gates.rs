//! The conditions on a whole run, beyond each case's verdict.

use std::fmt;

use super::exit::Exit;
use super::plan::{Device, SkipCategory};
use super::recorded::Process;
use super::report::Report;
use crate::output::count;
use crate::wire::{Marker, Sentinel};

const NAMED_FAILURES: usize = 5;

/// How often each of [`Sentinel::ALL`] occurs in all markers, ancestor frames included.
#[derive(Debug, Clone, Copy, Default)]
pub struct Signature(pub [u64; 4]);

impl Signature {
    pub fn of(processes: &[Process]) -> Self {
        let mut counts = [0; 4];
        for range in processes.iter().flat_map(|process| &process.ranges) {
            for sentinel in Marker::parse(&range.message)
                .frames
                .iter()
                .filter_map(|frame| frame.sentinel())
            {
                counts[sentinel as usize] += 1;
            }
        }
        Self(counts)
    }

    pub fn is_empty(self) -> bool {
        self.0 == [0; 4]
    }

    fn has_backward(self) -> bool {
        self.0[Sentinel::Backward as usize] + self.0[Sentinel::Engine as usize] > 0
    }

    pub fn name(self) -> &'static str {
        match (self.is_empty(), self.has_backward()) {
            (true, _) => "NONE",
            (false, false) => "FORWARD-ONLY",
            (false, true) => "FULL",
        }
    }

    pub fn tier(self) -> &'static str {
        if self.is_empty() { "python" } else { "c++" }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let counts = Sentinel::ALL
            .map(|sentinel| format!("@{} x{}", sentinel.location(), self.0[sentinel as usize]));
        write!(f, "{} ({})", self.name(), counts.join(", "))
    }
}

/// A gate that did not hold.
#[derive(Debug, Clone)]
pub struct Breach {
    pub gate: &'static str,
    pub exit: Exit,
    pub message: String,
}

/// Failures come before what only makes the run inconclusive, so the first decides the status.
/// `probe_kernels` is how many kernels torch.profiler saw in the probe, if it saw the probe.
pub fn check(report: &Report, probe_kernels: Option<usize>) -> Vec<Breach> {
    let Report {
        evidence,
        signature,
        ..
    } = report;
    let plan = &evidence.plan;
    let mut breaches = Vec::new();
    let mut breach = |gate, exit, message| {
        breaches.push(Breach {
            gate,
            exit,
            message,
        })
    };

    if let Some(failure) = &evidence.failures.profiler {
        breach(
            "profiler_exit",
            Exit::Failed,
            format!("the profiler failed: {failure}"),
        );
    }
    match &evidence.trace {
        Err(error) => breach(
            "trace_readable",
            Exit::Failed,
            format!("the profiler left no readable trace: {error}"),
        ),
        Ok(processes) => {
            let dropped = processes
                .iter()
                .filter(|process| process.dropped > 0)
                .map(|process| format!("{} dropped", count(process.dropped, "record")));
            let losses: Vec<_> = processes
                .iter()
                .flat_map(|process| process.problems.clone())
                .chain(dropped)
                .collect();
            if !losses.is_empty() {
                breach(
                    "trace_whole",
                    Exit::Failed,
                    format!("the profiler's trace is partial: {}", losses.join("; ")),
                );
            }
        }
    }
    if signature.is_empty() {
        let warnings: String = evidence
            .trace
            .iter()
            .flatten()
            .flat_map(|process| &process.warnings)
            .flat_map(|text| ["\n    ", text])
            .collect();
        breach(
            "sentinels",
            Exit::Failed,
            format!("no marker has a C++ sentinel, so the C++ tier did not run{warnings}"),
        );
    }
    let failed: Vec<_> = report
        .with_status("FAIL")
        .map(|result| &*result.case.name)
        .collect();
    if !failed.is_empty() {
        let budget = plan
            .budget
            .map_or("all".to_owned(), |budget| budget.to_string());
        let first = failed[..failed.len().min(NAMED_FAILURES)].join(", ");
        let message = format!(
            "{} failed (seed {}, budget {budget}; {}). First: {first}",
            count(failed.len(), "case"),
            plan.seed,
            report.totals()
        );
        breach("no_failures", Exit::Failed, message);
    }
    if !signature.is_empty() && !signature.has_backward() {
        breach(
            "backward_sentinel",
            Exit::Failed,
            format!("no marker has a backward sentinel: {signature}"),
        );
    }

    let holes = report
        .skipped()
        .filter(|(_, skip)| skip.category == SkipCategory::ReferenceIncomplete)
        .count();
    let distrust = match (&evidence.failures.reference, probe_kernels) {
        (Some(failure), _) => Some(failure.clone()),
        (None, None) => Some("it did not record a small backward pass".to_owned()),
        (None, Some(0)) if plan.device != Device::Cpu => {
            Some("it saw no kernel where there must be some".to_owned())
        }
        _ if holes * 100 > report.results.len() => Some(format!(
            "its record of {} is incomplete, which is over 1%",
            count(holes, "case")
        )),
        _ => None,
    };
    if let Some(why) = distrust {
        breach(
            "reference",
            Exit::Inconclusive,
            format!("torch.profiler's run cannot be trusted: {why}"),
        );
    }
    if failed.is_empty() && report.with_status("PASS").next().is_none() {
        breach("some_pass", Exit::Inconclusive, "no case passed".to_owned());
    }
    breaches
}
