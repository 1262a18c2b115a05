//! Sets up rayon, which would otherwise start a thread for each core, and panic if it cannot, and
//! shares out work whose results must stay in order.

use std::error::Error;
use std::sync::LazyLock;

use anyhow::Result;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

/// An analysis has no more parts that run side by side.
const MOST: usize = 4;

/// Call this before using rayon outside a pool. Where no thread can start, this one does all the work.
pub fn prepare() {
    static HAS_FAILED: LazyLock<bool> = LazyLock::new(|| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let built = ThreadPoolBuilder::new()
            .num_threads(cores.min(MOST))
            .build_global();
        // An error without a source says that the pool is there already.
        built.is_err_and(|error| error.source().is_some())
    });
    if *HAS_FAILED && rayon::current_thread_index().is_none() {
        let alone = ThreadPoolBuilder::new().num_threads(1).use_current_thread();
        std::mem::forget(alone.build());
    }
}

/// On any thread, `fill` puts the batch with each number into a buffer. `empty` gets the buffers in
/// order, while the next ones are filled, and they are then used again.
///
/// The error is the first in that order, so the number of threads makes no difference.
pub fn in_order<Buffer: Default + Send>(
    count: usize,
    fill: impl Fn(usize, &mut Buffer) -> Result<()> + Sync,
    mut empty: impl FnMut(&mut Buffer) -> Result<()> + Send,
) -> Result<()> {
    if count == 1 {
        let mut only = Buffer::default();
        return fill(0, &mut only).and_then(|()| empty(&mut only));
    }
    prepare();
    let wave = 2 * rayon::current_num_threads();
    let (mut full, mut spare) = (Vec::new(), Vec::new());
    let mut empty_all = |buffers: &mut [Buffer], filled: Vec<Result<()>>| {
        let mut each = filled.into_iter().zip(buffers);
        each.try_for_each(|(filled, buffer)| filled.and_then(|()| empty(buffer)))
    };
    let mut filled = Vec::new();
    for first in (0..count).step_by(wave) {
        spare.resize_with(wave.min(count - first), Buffer::default);
        let buffers = spare.par_iter_mut().enumerate();
        let next = || buffers.map(|(at, it)| fill(first + at, it)).collect();
        let emptied;
        (emptied, filled) = rayon::join(|| empty_all(&mut full, filled), next);
        emptied?;
        std::mem::swap(&mut full, &mut spare);
    }
    empty_all(&mut full, filled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_batches_before_the_first_error_come_in_order() {
        for count in 0..40 {
            let fill = |number, buffer: &mut usize| {
                anyhow::ensure!(number < 30, "{number} is too large");
                *buffer = number;
                Ok(())
            };
            let mut all = Vec::new();
            let result = in_order(count, fill, |buffer| {
                all.push(*buffer);
                Ok(())
            });
            assert_eq!(all, Vec::from_iter(0..count.min(30)));
            let error = result.err().map(|it| it.to_string());
            assert_eq!(error.as_deref(), (count > 30).then_some("30 is too large"));
        }
    }
}
