//! Shares a run's cases out among attempts.

use crate::model::{Called, Case, Kind};

/// An interrupted run loses about this many cases per job.
const MOST_PER_ATTEMPT: usize = 250;
/// The same for variants, whose attempts start a process more.
pub const MOST_VARIED: usize = 400;
/// Fewer are not worth another process under the profiler.
const LEAST_PER_ATTEMPT: usize = 25;
/// The scenarios of their own that take a minute or more on a GPU have one of these in their names.
const LONG: [&str; 2] = [".compiled", ".long_run"];

pub fn is_long(scenario: &Case) -> bool {
    LONG.iter().any(|part| scenario.name.contains(part))
}

/// No variant shares a process with a recipe, so none can harm one. There are two batches at least,
/// if there are cases enough: one for a run with details, and one without. The structural cases go
/// first, as they compile, and then the variants, which take longer than recipes.
pub fn of_a_run(cases: &[Case], variants: &[Case], jobs: usize) -> Vec<Vec<Case>> {
    let lanes = match cases.is_empty() || variants.is_empty() {
        true => jobs.max(2),
        false if cases.len() <= MOST_PER_ATTEMPT => jobs.div_ceil(2),
        false => jobs,
    };
    let batches = deal(cases, MOST_PER_ATTEMPT, lanes).into_iter();
    let (recipes, structural): (Vec<_>, Vec<_>) =
        batches.partition(|batch| batch.iter().all(|case| case.kind == Kind::Aten));
    [structural, deal(variants, MOST_VARIED, lanes), recipes].concat()
}

/// Even batches, in the order of `cases` within each, that keep so many lanes busy.
///
/// Neighbours in the alphabet are slow together, as `special_*` are, whose kernels a GPU compiles at
/// their first call. So they go to different batches. But an operator's overloads share kernels, and
/// the structural cases share imports, so those stay together.
pub fn deal(cases: &[Case], most: usize, lanes: usize) -> Vec<Vec<Case>> {
    let count = cases.len().div_ceil(most).next_multiple_of(lanes);
    let size = cases.len().div_ceil(count.max(1)).max(LEAST_PER_ATTEMPT);
    let groups = cases.chunk_by(|a, b| operator(a) == operator(b));
    let groups: Vec<_> = groups.flat_map(|group| group.chunks(size)).collect();
    let mut batches = vec![Vec::new(); cases.len().div_ceil(size)];
    for group in groups.into_iter().rev() {
        let smallest = batches.iter_mut().min_by_key(|batch| batch.len());
        let smallest = smallest.expect("where there are cases, there is a batch");
        smallest.splice(..0, group.iter().cloned());
    }
    batches.retain(|batch| !batch.is_empty());
    batches
}

/// With its in-place form. `None` for a case that is no overload.
fn operator(case: &Case) -> Option<&str> {
    Called::by(&case.name).map(|called| called.operator.trim_end_matches('_'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Three overloads of each operator, and then the structural cases.
    fn cases(overloads: usize, structural: usize) -> Vec<Case> {
        let case = |name, kind| Case {
            name,
            kind,
            own_kernel: false,
            skip: None,
            variants: Vec::new(),
        };
        let overload = |at: usize| format!("torch.ops.aten.op{:04}.{}", at / 3, at % 3);
        let overloads = (0..overloads).map(|at| case(overload(at), Kind::Aten));
        let structural = (0..structural).map(|at| case(format!("z{at:02}"), Kind::Structural));
        overloads.chain(structural).collect()
    }

    fn names(batch: &[Case]) -> Vec<&str> {
        batch.iter().map(|case| &*case.name).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(40))]
        #[test]
        fn batches_hold_every_case_once(overloads in 0_usize..900, others in 0_usize..90, jobs in 1_usize..20) {
            let cases = cases(overloads, others);
            let batches = deal(&cases, MOST_PER_ATTEMPT, jobs);
            prop_assert!(batches.iter().all(|it| (1..MOST_PER_ATTEMPT + 3).contains(&it.len())));
            prop_assert!(batches.iter().all(|batch| names(batch).is_sorted()));
            let mut all: Vec<_> = batches.iter().flat_map(|batch| names(batch)).collect();
            all.sort_unstable();
            prop_assert_eq!(all, names(&cases));
        }
    }

    #[test]
    fn neighbours_part_and_an_operators_overloads_stay_together() {
        let batches = deal(&cases(60, 0), MOST_PER_ATTEMPT, 2);
        let starts = batches.iter().map(|batch| names(&batch[..4]).join(" "));
        assert_eq!(
            starts
                .map(|it| it.replace("torch.ops.aten.op000", ""))
                .collect::<Vec<_>>(),
            ["1.0 1.1 1.2 3.0", "0.0 0.1 0.2 2.0"]
        );
    }

    #[test]
    fn a_sample_on_two_jobs_is_two_attempts() {
        let (all, overloads) = (cases(30, 70), cases(30, 0));
        let sizes = |variants| Vec::from_iter(of_a_run(&all, variants, 2).iter().map(Vec::len));
        assert_eq!([sizes(&overloads), sizes(&[])], [[100, 30], [50, 50]]);
    }
}
