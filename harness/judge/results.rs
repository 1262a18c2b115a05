//! Compares what a case computed under the profiler with what it computed without one.
//!
//! The plain and the reference runs show what repeats. In the plain run alone, fresh memory is
//! full of a pattern, so a result that nothing initialises differs between the two.

use std::iter;
use std::sync::LazyLock;

use regex::Regex;

use crate::model::{CaseLog, Checks, Device, Digest, Failure, Subject, VARIANT, operator_of};

const UNREPEATABLE: &str = "results that are uninitialised, unreadable or differ from run to run";
const ROUNDED: &str = "the last digits of results whose kernels add in no fixed order";

/// Operators with a few possible results, so that two runs can agree by chance and a third differ.
/// On a GPU, any of several writes to one place can come last.
static RACING: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"^(_unsafe)?_?(scatter|as_strided_scatter|put|index_put(_impl)?|index_copy|max_unpool\dd|embedding_renorm)_?$";
    Regex::new(pattern).expect("the pattern is valid")
});
/// The first gives the quickest algorithm, and the second lets LAPACK read pivots that it never set.
const ERRATIC: [&str; 2] = ["_cslt_sparse_mm_search", "linalg_lstsq"];
/// A variant's inputs have equal values, and on a GPU these give the index of any of them.
const PICKING: [&str; 4] = ["kthvalue", "median", "nanmedian", "mode"];

fn is_unspecified(case: &str, device: Device) -> bool {
    let operator = operator_of(case).unwrap_or_default();
    let has_ties = case.contains(VARIANT) && PICKING.contains(&operator);
    // A copy of uninitialised memory as bool keeps too little of the plain run's pattern.
    let is_unset =
        case.contains(VARIANT) && ["empty", "resize"].iter().any(|it| operator.contains(it));
    ERRATIC.contains(&operator)
        || is_unset
        || device != Device::Cpu && (RACING.is_match(operator) || has_ties)
}

/// The logs are those of the plain run, the reference, and the run under the profiler.
pub fn check(logs: [&CaseLog; 3], device: Device, checks: &mut Checks) -> Result<(), Failure> {
    let [Some(plain), Some(reference), profiled] = logs.map(|log| log.results.as_deref()) else {
        return Ok(());
    };
    let (case, profiled) = (Some(&*logs[0].case), profiled.unwrap_or_default());
    if plain.len() != reference.len() {
        checks.leave_out(UNREPEATABLE, case);
        return Ok(());
    }
    if plain.len() != profiled.len() {
        let [expected, got] = [plain, profiled].map(|all| format!("{} values", all.len()));
        return Err(Failure::Results { expected, got });
    }
    for ((plain, reference), got) in iter::zip(plain, reference).zip(profiled) {
        // On a GPU, two runs of a kernel with atomic additions can also agree by chance.
        let may_round = device != Device::Cpu || plain != reference;
        let repeats = is_close(plain, reference);
        let may_differ = !repeats && (plain.form != reference.form || plain.form == got.form)
            || is_unspecified(&logs[0].case, device)
                && (&got.form, got.not_finite) == (&plain.form, plain.not_finite);
        if got == plain && plain.checksum.is_some() {
            checks.note(Subject::Results, true);
        } else if repeats && may_round && is_close(plain, got) {
            checks.leave_out(ROUNDED, case);
        } else if may_differ {
            checks.leave_out(UNREPEATABLE, case);
        } else {
            let [expected, got] = [plain, got].map(spell);
            return Err(Failure::Results { expected, got });
        }
    }
    Ok(())
}

/// As a share of the sum of the magnitudes.
fn tolerance(form: &str) -> f64 {
    match form.split('[').next() {
        Some("float64" | "complex128") => 1e-9,
        Some("float32" | "complex64") => 1e-4,
        _ => 2e-2,
    }
}

fn is_close(a: &Digest, b: &Digest) -> bool {
    let sums_agree = a.sums.zip(b.sums).is_some_and(|(ours, theirs)| {
        let gap = (ours.0 - theirs.0).abs().max((ours.1 - theirs.1).abs());
        gap <= tolerance(&a.form) * ours.0
    });
    (&a.form, a.not_finite) == (&b.form, b.not_finite)
        && (sums_agree || a.checksum.is_some() && a.checksum == b.checksum)
}

fn spell(digest: &Digest) -> String {
    let mut text = format!(
        "{} with checksum {:08x}",
        digest.form,
        digest.checksum.unwrap_or(0)
    );
    if let Some((magnitudes, _)) = digest.sums {
        let odd = digest.not_finite;
        text += &format!(", magnitudes that add up to {magnitudes}, and {odd} NaN or infinite");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A word is a float32's value, `int=N`, `nan`, or `?` for one that cannot be read.
    fn log(words: &str) -> CaseLog {
        let digest = |word: &str| Digest {
            form: if word.starts_with("int") {
                "int"
            } else {
                "float32[1]"
            }
            .to_owned(),
            checksum: (word != "?").then(|| crate::model::files::stable_hash(word) as u32),
            sums: (word.parse::<f64>().ok()).map(|it| {
                if it.is_nan() {
                    (0., 0.)
                } else {
                    (it.abs(), it)
                }
            }),
            not_finite: u64::from(word == "nan"),
        };
        CaseLog {
            results: Some(words.split_whitespace().map(digest).collect()),
            ..CaseLog::default()
        }
    }

    #[test]
    fn an_operator_with_racing_writes_must_still_give_numbers() {
        let passes = |name: &str, device, got| {
            let mut logs = ["1", "1", got].map(log);
            logs[0].case = format!("torch.ops.aten.{name}");
            check(logs.each_ref(), device, &mut Checks::default()).is_ok()
        };
        assert!(
            passes("scatter_.src", Device::Cuda, "2") && passes("linalg_lstsq", Device::Cpu, "2")
        );
        assert!(!passes("scatter_.src", Device::Cuda, "nan"));
        assert!(
            !passes("scatter_.src", Device::Cpu, "2") && !passes("scatter_add", Device::Cuda, "2")
        );
    }

    #[test]
    fn only_a_variant_may_have_ties_or_unset_truth_values() {
        let passes = |name: &str, device| {
            let mut logs = ["int=1", "int=1", "int=2"].map(log);
            logs[0].case = format!("torch.ops.aten.{name}");
            check(logs.each_ref(), device, &mut Checks::default()).is_ok()
        };
        assert!(passes("empty.out+bool", Device::Cpu) && passes("median.dim+bool", Device::Cuda));
        assert!(!passes("empty.out", Device::Cpu) && !passes("median.dim", Device::Cuda));
        assert!(!passes("add.out+bool", Device::Cuda) && !passes("median.dim+bool", Device::Cpu));
    }

    #[test]
    fn only_what_repeats_without_the_profiler_can_fail() {
        use Device::*;
        for (device, sides, expected) in [
            (Cpu, ["1 int=2", "1 int=2", "1 int=2"], "same"),
            (Cpu, ["1", "1", "1.00001"], "fail"),
            (Cuda, ["1", "1", "1.00001"], ROUNDED),
            (Cpu, ["1", "1.00002", "1.00001"], ROUNDED),
            (Cuda, ["1", "1.00002", "1.001"], "fail"),
            (Cuda, ["1", "1", "-1"], "fail"),
            (Cuda, ["0", "0", "nan"], "fail"),
            (Cuda, ["int=1", "int=1", "int=2"], "fail"),
            (Cuda, ["1", "1", ""], "fail"),
            (Cpu, ["9", "0", "3"], UNREPEATABLE),
            (Cpu, ["9", "0", "int=3"], "fail"),
            (Cpu, ["9 1", "0 1", "3 2"], "fail"),
            (Cpu, ["?", "?", "?"], UNREPEATABLE),
            (Cpu, ["1", "1 2", "3"], UNREPEATABLE),
        ] {
            let mut checks = Checks::default();
            let got = match check(sides.map(log).each_ref(), device, &mut checks) {
                Ok(()) => checks.left_out.keys().next().map_or("same", |it| it),
                Err(_) => "fail",
            };
            assert_eq!(got, expected, "{sides:?}");
        }
    }
}
