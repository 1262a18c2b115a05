//! Locks for state that several of the program's threads share.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The agent aborts on a panic, so no lock is ever left poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// State that few programs need. Until it is woken, a look at it takes no lock.
#[derive(Default)]
pub struct Dormant<T> {
    is_awake: AtomicBool,
    state: Mutex<T>,
}

impl<T> Dormant<T> {
    pub fn wake(&self) -> MutexGuard<'_, T> {
        self.is_awake.store(true, Relaxed);
        lock(&self.state)
    }

    #[inline]
    pub fn get(&self) -> Option<MutexGuard<'_, T>> {
        self.is_awake.load(Relaxed).then(|| lock(&self.state))
    }
}
