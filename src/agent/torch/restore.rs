//! Autograd restores a thread's RecordFunction state before and after every node that it runs. Each
//! time, PyTorch rebuilds a table for every scope, even if the state is the same. With a callback
//! installed, that costs more than recording the node. So while we record, the calls go through a
//! check that leaves out those which would change nothing.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::cxx::state::{Set, State};
use super::library::{TORCH, Torch};
use super::torchscript;

static ENTRY: OnceLock<&AtomicUsize> = OnceLock::new();

/// A torch that is linked without such an entry stays as it is, and only runs a little slower.
pub fn switch(torch: &Torch, on: bool) {
    let knows_state = torch.reader().layout.state_enabled != 0;
    if on
        && knows_state
        && ENTRY.get().is_none()
        && let Some(entry) = torch.states.import()
    {
        ENTRY.get_or_init(|| entry);
    }
    if let Some(entry) = ENTRY.get() {
        let function: Set = if on { if_changed } else { torch.states.set };
        entry.store(function as usize, Relaxed);
    }
}

extern "C" fn if_changed(state: &State) {
    // A thread of a pool restores its state between any two pieces of work.
    torchscript::check();
    let Some(torch) = TORCH.get() else { return };
    let (reader, own) = (torch.reader(), (torch.states.own)());
    if reader.has_callbacks(state)
        || reader.has_callbacks(own)
        || reader.is_enabled(state) != reader.is_enabled(own)
    {
        (torch.states.set)(state);
    }
}
