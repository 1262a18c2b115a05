//! `--report-json`. `docs/formats.md` describes the fields.

use serde_json::{Map, Value, json};

use super::{CaseResult, Report};
use crate::harness::judge::Verdict;
use crate::harness::plan::Device;
use crate::wire::Sentinel;

const SCHEMA: u32 = 1;

pub fn render(report: &Report) -> String {
    let plan = &report.evidence.plan;
    let total = |status| report.with_status(status).count();
    let sentinels: Map<_, _> = Sentinel::ALL
        .iter()
        .zip(report.signature.0)
        .map(|(sentinel, count)| (sentinel.location().to_owned(), count.into()))
        .collect();
    let gates: Vec<_> = report
        .breaches
        .iter()
        .map(|breach| json!({"gate": breach.gate, "message": breach.message}))
        .collect();
    let value = json!({
        "schema": SCHEMA,
        "seed": plan.seed,
        "budget": plan.budget,
        "device": plan.device,
        "gpu": plan.gpu,
        "kernels_checked": plan.device != Device::Cpu,
        "versions": {"optrace": env!("CARGO_PKG_VERSION"), "python": plan.python, "torch": plan.torch},
        "pool": plan.pool,
        "tier": report.signature.tier(),
        "signature": report.signature.name(),
        "sentinels": sentinels,
        "totals": {"pass": total("PASS"), "fail": total("FAIL"), "skip": total("SKIP")},
        "failed_gates": gates,
        "exit_status": report.exit() as u8,
        "cases": report.results.iter().map(case).collect::<Vec<_>>(),
    });
    format!("{value:#}\n")
}

fn case(
    CaseResult {
        case,
        judgement,
        rerun,
    }: &CaseResult,
) -> Value {
    let (category, reason, rerun) = match &judgement.verdict {
        Verdict::Pass => (None, None, None),
        Verdict::Fail(reasons) => (None, Some(reasons.join("\n")), Some(rerun)),
        Verdict::Skip(skip) => (Some(skip.category), Some(skip.reason.clone()), None),
    };
    json!({
        "name": case.name,
        "kind": case.kind,
        "status": judgement.verdict.status(),
        "skip_category": category,
        "reason": reason,
        "rerun": rerun,
        "operators": judgement.seen.operators.len(),
        "kernels": judgement.seen.reference_kernels.len(),
    })
}
