//! Folded stacks: `frame;frame;kernel NANOSECONDS`, for flame graph tools.

use std::io::Write;

use anyhow::Result;

use crate::analyze::{Analysis, Clock, Own, REASONS};
use crate::support::terminal::printable;
use crate::trace::Trace;

/// The weight is GPU time, or host time for a trace without GPU work.
pub fn write(trace: &Trace, out: &mut impl Write) -> Result<()> {
    let analysis = Analysis::of_costs(trace);
    let mut stack = |path: &[&str], own: &Own| {
        let mut leaves = vec![(None, own.cost.host_ns)];
        if analysis.clock() == Clock::Gpu {
            leaves = own
                .kernels
                .iter()
                .map(|(name, tally)| (Some(&**name), tally.ns))
                .collect();
            leaves.extend([
                (Some("[copies]"), own.cost.copies.ns),
                (Some("[fills]"), own.cost.fills.ns),
            ]);
        }
        leaves
            .into_iter()
            .filter(|&(_, ns)| ns > 0)
            .try_for_each(|(leaf, ns)| {
                let frames: Vec<_> = path.iter().copied().chain(leaf).map(frame).collect();
                writeln!(out, "{} {ns}", frames.join(";"))
            })
    };
    for (path, node) in analysis.paths.paths() {
        stack(&path, &node.own)?;
    }
    for (own, reason) in analysis.unattributed.iter().zip(REASONS) {
        stack(&[&format!("[unattributed: {reason}]")], own)?;
    }
    Ok(())
}

/// The format has no escapes. Tools take a line that starts with `# ` for a comment, and a number at
/// the end of a stack for a second weight.
fn frame(name: &str) -> String {
    let name = printable(name).replace(';', ",").replace("# ", "#_");
    match name.rsplit_once(' ') {
        Some((start, end)) if end.parse::<f64>().is_ok() => format!("{start}_{end}"),
        _ => name,
    }
}
