//! Cuts a table's row ids into stretches, which threads take as they become free.

use std::sync::mpsc::Sender;
use std::sync::{Mutex, PoisonError};

/// Few enough for a thread to hand over several stretches while another's is being read.
pub const STRETCH_ROWS: u64 = 4096;

/// A table's row ids, cut into equal parts.
#[derive(Clone, Copy)]
pub struct Stretches {
    first: i64,
    last: i64,
    /// Of each.
    ids: u64,
}

impl Stretches {
    /// `after` gives the id that is [`STRETCH_ROWS`] rows past the given one, as ids can have gaps.
    ///
    /// With more ids than the file has bytes, nearly all stretches could be empty.
    pub fn new(
        (first, last): (i64, i64),
        file_bytes: u64,
        after: impl Fn(i64) -> Option<i64>,
    ) -> Option<Self> {
        const PROBES: u64 = 5;
        let all = last.abs_diff(first);
        if all <= STRETCH_ROWS || all >= file_bytes {
            return None;
        }
        let starts = (0..PROBES).map(|probe| first.saturating_add_unsigned(all / PROBES * probe));
        let spans = starts.filter_map(|start| Some(after(start)?.abs_diff(start)));
        let ids = spans.min().unwrap_or(0).max(STRETCH_ROWS);
        Some(Self { first, last, ids })
    }

    /// The first and the last id of each.
    fn bounds(self) -> impl Iterator<Item = Vec<i64>> {
        let starts = (self.first..=self.last).step_by(self.ids as usize);
        starts.map(move |start| vec![start, start.saturating_add_unsigned(self.ids - 1)])
    }
}

/// The stretches that no thread has taken yet.
pub struct Queue(Mutex<Box<dyn Iterator<Item = Vec<i64>> + Send>>);

impl Queue {
    /// Without stretches, all rows are one, which has no bounds.
    pub fn new(stretches: Option<Stretches>) -> Self {
        Self(Mutex::new(match stretches {
            Some(stretches) => Box::new(stretches.bounds()),
            None => Box::new([Vec::new()].into_iter()),
        }))
    }

    /// Gives the bounds of those that `thread` is to fetch. `turns` hears who took each, in their order.
    pub fn share(&self, thread: usize, turns: Sender<usize>) -> impl Iterator<Item = Vec<i64>> {
        std::iter::from_fn(move || {
            let mut left = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            left.next().filter(|_| turns.send(thread).is_ok())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bounds(ends: (i64, i64), after: impl Fn(i64) -> Option<i64>) -> Vec<Vec<i64>> {
        let stretches = Stretches::new(ends, 1 << 30, after).unwrap();
        stretches.bounds().collect()
    }

    #[test]
    fn stretches_are_as_long_as_the_densest_part_allows() {
        let after = |id| Some(id + if id < 30_000 { 90_000 } else { 40_000 });
        assert_eq!(
            bounds((1, 80_001), after),
            [[1, 40_000], [40_001, 80_000], [80_001, 120_000]]
        );
    }

    #[test]
    fn they_reach_the_largest_id_whatever_the_probes_say() {
        let first = i64::MAX - 5000;
        assert_eq!(
            bounds((first, i64::MAX), |_| None),
            [[first, first + 4095], [first + 4096, i64::MAX]]
        );
        assert_eq!(bounds((first, i64::MAX), Some).len(), 2);
        assert_eq!(
            bounds((first, i64::MAX), |_| Some(i64::MIN)),
            [[first, i64::MAX]]
        );
    }

    #[test]
    fn turns_tell_who_took_each_stretch() {
        let queue = Queue::new(Stretches::new((0, 10_000), 1 << 30, |_| None));
        let (told, turns) = std::sync::mpsc::channel();
        let mut shares = [0, 1].map(|thread| queue.share(thread, told.clone()));
        let firsts = [1, 1, 0, 1].map(|thread| shares[thread].next().map(|bounds| bounds[0]));
        assert_eq!(firsts, [Some(0), Some(4096), Some(8192), None]);
        assert_eq!(Vec::from_iter(turns.try_iter()), [1, 1, 0]);
    }
}
