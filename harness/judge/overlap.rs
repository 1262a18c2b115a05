//! AMD's rule, for comparison. A case passes if markers of its name, anywhere in the process, have
//! one kernel name in common with the reference.

use std::collections::{BTreeMap, BTreeSet};

use crate::evidence::Process;
use crate::model::{
    Called, Case, Failure, Kind, Seen, SkipCategory, Verdict, WORKLOAD_PREFIX, operator_of,
};

const KERNEL_FREE: [&str; 4] = ["view", "view_as_real", "view_as_complex", "unfold"];

/// Each innermost marker name, with the names of the kernels under that name at any depth.
pub struct Pool(BTreeMap<String, BTreeSet<[String; 2]>>);

impl Pool {
    /// `stacked` says that a marker spells out its whole path.
    pub fn of(processes: &[Process], stacked: bool) -> Self {
        let mut pool: BTreeMap<String, BTreeSet<[String; 2]>> = BTreeMap::new();
        for range in processes.iter().flat_map(|process| &process.ranges) {
            pool.entry(range.name().to_owned()).or_default();
        }
        for Process {
            ranges, activities, ..
        } in processes
        {
            for activity in activities {
                let (Some(kernel), Some(owner)) = (activity.work.kernel(), activity.owner) else {
                    continue;
                };
                let owner = &ranges[owner];
                let path = if stacked {
                    vec![owner]
                } else {
                    let around = ranges.iter().filter(|outer| {
                        outer.thread == owner.thread && outer.holds(activity.start)
                    });
                    around.collect()
                };
                for frame in path.iter().flat_map(|range| &range.marker.frames) {
                    if let Some(kernels) = pool.get_mut(&*frame.name) {
                        kernels.insert([kernel.to_owned(), activity.symbol.clone()]);
                    }
                }
            }
        }
        // The workload's own ranges are named after the markers that it hopes for.
        pool.retain(|name, _| !name.starts_with(WORKLOAD_PREFIX));
        Self(pool)
    }

    /// `seen` has the reference's kernels, and gets the profiler's.
    pub fn judge(&self, case: &Case, seen: &mut Seen) -> Result<(), Verdict> {
        let matching = self.0.iter().filter(|(name, _)| matches(&case.name, name));
        let matching: Vec<_> = matching.map(|(_, kernels)| kernels).collect();
        let found: BTreeSet<_> = matching.iter().copied().flatten().collect();
        seen.profiled_kernels = found.iter().map(|[name, _]| name.clone()).collect();
        let expected = &seen.reference_kernels;
        let skip =
            |category: SkipCategory| Err(Verdict::Skip(category.because("no marker has its name")));
        let is_kernel_free = operator_of(&case.name).is_some_and(|it| KERNEL_FREE.contains(&it));
        match (case.kind, !matching.is_empty()) {
            (Kind::Structural | Kind::Scenario | Kind::Program | Kind::Probe, true) => Ok(()),
            (Kind::Structural | Kind::Scenario | Kind::Program | Kind::Probe, false) => {
                skip(SkipCategory::StructuralMarkerGap)
            }
            (_, true) if expected.is_empty() => Ok(()),
            (_, false) if expected.is_empty() => skip(SkipCategory::NoKernelInGroundTruth),
            (_, false) => Err(Failure::NoNamesake.into()),
            // torch.profiler leaves a very long symbol mangled.
            _ if (found.iter().copied().flatten()).any(|name| expected.contains(name)) => Ok(()),
            _ if found.is_empty() && is_kernel_free => Ok(()),
            _ => Err(Failure::NoCommonKernel {
                expected: expected.clone(),
                got: seen.profiled_kernels.clone(),
            }
            .into()),
        }
    }
}

fn tail(name: &str) -> &str {
    let name = name.rsplit("::").next().unwrap_or(name);
    name.rsplit('.').next().unwrap_or(name)
}

fn matches(case: &str, marker: &str) -> bool {
    let between = |start, end| case.strip_prefix(start)?.strip_suffix(end);
    if case == marker {
        true
    } else if let Some(called) = Called::by(case) {
        tail(marker) == called.operator
    } else if case == "nn.Module.__call__" {
        marker.starts_with("nn.Module.") && marker.ends_with(".forward")
    } else if let Some(class) = between("nn.Module.", ".__call__") {
        marker.ends_with(&format!(".{class}.forward"))
    } else if let Some(class) = between("Optimizer.", ".step") {
        marker.ends_with(&format!(".{class}.step"))
    } else {
        tail(marker) == tail(case)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_case_matches_as_amds_does() {
        for (case, yes, no) in [
            ("torch.ops.aten.add.Tensor", "aten::add", "aten::add_"),
            ("torch.ops.aten.sum", "torch.Tensor.sum", "aten::cumsum"),
            ("nn.Module.__call__", "nn.Module.X.forward", "X.forward"),
            (
                "nn.Module.RNN.__call__",
                "nn.Module.RNN.forward",
                "nn.Module.MyRNN.forward",
            ),
            (
                "Optimizer.Adam.step",
                "optimizer.Adam.step",
                "optimizer.NAdam.step",
            ),
            ("Optimizer.step", "optimizer.SGD.step", "optimizer.SGD.zero"),
            (
                "torch.autograd.backward",
                "torch.Tensor.backward",
                "MmBackward0",
            ),
        ] {
            assert!(matches(case, yes) && !matches(case, no), "{case}");
        }
    }

    #[test]
    fn the_first_row_of_amds_table_that_applies_decides() {
        use crate::model::Status::*;
        let names = |names: &'static str| names.split_whitespace().map(str::to_owned);
        let with_symbol = |name: String| [name.clone(), format!("_Z{name}")];
        let pool = [
            ("aten::mm", "a b"),
            ("aten::t", ""),
            ("aten::view", ""),
            ("aten::unfold", "a"),
            ("x.grad", ""),
        ];
        let pool = Pool(
            pool.map(|(name, kernels)| {
                (name.to_owned(), names(kernels).map(with_symbol).collect())
            })
            .into(),
        );
        for (name, expected, status) in [
            ("torch.autograd.grad", "z", Pass),
            ("torch.compile", "a", Skip),
            ("torch.ops.aten.t", "", Pass),
            ("torch.ops.aten.abs", "", Skip),
            ("torch.ops.aten.abs", "a", Fail),
            ("torch.ops.aten.mm", "b z z", Pass),
            ("torch.ops.aten.mm", "_Zb", Pass),
            ("torch.ops.aten.mm", "z", Fail),
            ("torch.ops.aten.t", "z", Fail),
            ("torch.ops.aten.view", "z", Pass),
            ("torch.ops.aten.unfold", "z", Fail),
        ] {
            let case = Case::named(name);
            let mut seen = Seen {
                reference_kernels: names(expected).collect(),
                ..Seen::default()
            };
            let verdict = pool.judge(&case, &mut seen).err().unwrap_or(Verdict::Pass);
            assert_eq!(verdict.status(), status, "{name} {expected}");
        }
    }
}
