//! Ctrl-C or SIGTERM ends the run in good order. A second Ctrl-C ends the process at once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn install() -> std::io::Result<()> {
    // Not for SIGTERM: `timeout` and schedulers send theirs to the process and to its group.
    flag::register_conditional_default(SIGINT, INTERRUPTED.clone())?;
    for signal in [SIGINT, SIGTERM] {
        flag::register(signal, INTERRUPTED.clone())?;
    }
    Ok(())
}

pub fn has_come() -> bool {
    INTERRUPTED.load(Ordering::SeqCst)
}

pub fn check() -> Result<()> {
    ensure!(!has_come(), "the run was interrupted");
    Ok(())
}
