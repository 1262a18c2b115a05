//! State that several of the program's threads share.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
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

/// A place for a value that is never freed, so it can be replaced while it is in use. A forked
/// child does that, as one of its parent's threads may have held a lock in the value.
pub struct Leaked<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

impl<T> Leaked<T> {
    pub const fn none() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null, or came from a box that is never freed.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    #[inline(always)]
    pub fn address(&self) -> usize {
        self.0.load(Relaxed).addr()
    }

    /// Gives the new value, unless another thread has replaced `old` first.
    pub fn replace(&self, old: Option<&T>, new: T) -> Option<&'static T> {
        let pointer = |value: Option<&T>| value.map_or(ptr::null(), ptr::from_ref).cast_mut();
        let new: &T = Box::leak(Box::new(new));
        let exchanged =
            (self.0).compare_exchange(pointer(old), pointer(Some(new)), AcqRel, Acquire);
        exchanged.is_ok().then_some(new)
    }

    pub fn get_or_default(&self) -> &'static T
    where
        T: Default,
    {
        (self.get().or_else(|| self.replace(None, T::default())))
            .unwrap_or_else(|| self.get_or_default())
    }

    pub fn clear(&self) {
        self.0.store(ptr::null_mut(), Release);
    }
}
