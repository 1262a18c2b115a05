//! Keeps to `--jobs`: a process runs cases only while it holds a slot.

use std::sync::{Condvar, Mutex};

pub struct Slots {
    free: Mutex<usize>,
    freed: Condvar,
}

pub struct Slot<'a>(&'a Slots);

impl Slots {
    pub fn new(count: usize) -> Self {
        Self {
            free: count.into(),
            freed: Condvar::new(),
        }
    }

    pub fn take(&self) -> Slot<'_> {
        let free = self.free.lock().expect("no holder panics");
        let free = self.freed.wait_while(free, |free| *free == 0);
        *free.expect("no holder panics") -= 1;
        Slot(self)
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        *self.0.free.lock().expect("no holder panics") += 1;
        self.0.freed.notify_one();
    }
}
