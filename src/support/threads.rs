//! Sets up rayon, which would otherwise start a thread for each core, and panic if it cannot.

use std::error::Error;
use std::sync::LazyLock;

use rayon::ThreadPoolBuilder;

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
