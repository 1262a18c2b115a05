//! The end of a process by SIGTERM.

use crate::layout::control;
use crate::spool;

/// Says that this process works for a parent, which may end it with SIGTERM once it is idle.
#[unsafe(no_mangle)]
pub extern "C" fn optrace_become_worker() {
    spool::set_fact(control::WORKER, 1);
}
