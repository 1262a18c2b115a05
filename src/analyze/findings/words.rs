//! What a finding says, and what it advises.

use bytesize::ByteSize;

use super::suspects::Suspect;
use crate::analyze::steps::Cause;
use crate::support::terminal::duration;

/// The text and the advice, for a suspect's sums over so many `steps`.
pub fn of_suspect(suspect: &Suspect, steps: Option<u64>) -> (String, &'static str) {
    let (sums, what) = (suspect.sums, &suspect.site.what);
    let what = what.trim_start_matches("autograd::engine::evaluate_function: ");
    let (each, steps) = steps.map_or(("", 1), |steps| (" a step", steps));
    let time = duration(sums.ns / steps) + each;
    let often = match (sums.count + steps / 2) / steps {
        _ if sums.count < steps => format!("in {} of {steps} steps", sums.count),
        1 => format!("once{each}"),
        times => format!("{times} times{each}"),
    };
    match suspect.cause {
        Cause::Input => (
            format!("The loop waits {time} for its next batch."),
            "more DataLoader workers, persistent_workers=True, or less work for each sample",
        ),
        Cause::Compile => (
            match &suspect.site.reason {
                Some(reason) => {
                    format!("{what} is compiled again {often}, because of: {reason}")
                }
                None => format!("The compiler runs {often}, for {what}."),
            },
            "TORCH_LOGS=recompiles; pass changing numbers as tensors, and pad shapes or mark them dynamic",
        ),
        Cause::Copy => (
            format!(
                "{what} copies {}{each} to or from a GPU{}, in {}.",
                ByteSize(sums.bytes / steps).display().si(),
                if sums.is_pageable {
                    " through pageable memory"
                } else {
                    ""
                },
                duration(sums.copy_ns / steps)
            ),
            "keep the data on the GPU, or copy pinned memory with non_blocking=True on a stream of its own",
        ),
        Cause::HostSync => (
            format!("{what} waits for the GPU {often}, and the GPU then runs out of work."),
            "keep the value on the GPU, or read it later and less often",
        ),
        _ if what.starts_with("Python") => (
            match sums.count < steps {
                true => format!(
                    "{what} takes {} outside any operator, {often}.",
                    duration(sums.ns / sums.count)
                ),
                false => format!("{what} takes {time} outside any operator."),
            },
            "move this work into DataLoader workers or another thread, or do it less often",
        ),
        _ => (
            format!("{what} takes {time} on the host, and launches next to nothing."),
            "if its tensors are on the CPU, move them; if it plans anew for each shape, as cuDNN does, pad the shapes",
        ),
    }
}

pub fn of_launches(launches: usize, mean_ns: u64) -> (String, &'static str) {
    (
        format!(
            "The GPU runs {launches} kernels, of {} on average, faster than the host launches them.",
            duration(mean_ns)
        ),
        "CUDA graphs, torch.compile(mode=\"reduce-overhead\"), fused operators, or a larger batch",
    )
}
