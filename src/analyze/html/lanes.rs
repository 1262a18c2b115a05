//! Stacks a timeline's items into rows, and merges the shortest until few enough are left.

use std::cmp::Reverse;

use crate::trace::Time;

/// One item, or several neighbours of which `what` is the longest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Item<T> {
    pub time: Time,
    pub what: T,
    pub count: u32,
    /// The percentage of `time` that they fill.
    pub filled: u8,
}

impl<T> Item<T> {
    pub fn ns(&self) -> u64 {
        self.time.end - self.time.start
    }
}

/// In order, and without overlap.
pub type Row<T> = Vec<Item<T>>;

/// Puts each item below all that it overlaps, so that nested ranges hang from their parents. Gives the
/// rows, and the number of items for which `most_rows` are too few.
pub fn stack<T>(mut items: Vec<Item<T>>, most_rows: usize) -> (Vec<Row<T>>, usize) {
    items.sort_by_key(|item| (item.time.start, Reverse(item.time.end)));
    let (mut rows, mut left_out) = (Vec::<Row<T>>::new(), 0);
    for item in items {
        let is_busy = |row: &Row<T>| {
            row.last()
                .is_some_and(|last| last.time.end > item.time.start)
        };
        let below = rows.iter().rposition(is_busy).map_or(0, |row| row + 1);
        // Items that overlap without nesting would otherwise step down without end.
        let free = || rows.iter().position(|row| !is_busy(row));
        let is_nested = below == 0
            || rows[below - 1]
                .last()
                .is_some_and(|it| it.time.end >= item.time.end);
        let row = if is_nested {
            below
        } else {
            free().unwrap_or(below)
        };
        match rows.get_mut(row) {
            Some(row) => row.push(item),
            None if row < most_rows => rows.push(vec![item]),
            None => left_out += 1,
        }
    }
    (rows, left_out)
}

/// Leaves about `most` items in all. The longest stay as they are, and the others merge with their
/// neighbours in one slice of `span`.
pub fn thin<T: Copy>(rows: &[&Row<T>], span: Time, most: usize) -> Vec<Row<T>> {
    let mut lengths: Vec<_> = rows.iter().copied().flatten().map(Item::ns).collect();
    if lengths.len() <= most {
        return rows.iter().map(|&row| row.clone()).collect();
    }
    let short = *lengths
        .select_nth_unstable_by_key(most / 3, |&ns| Reverse(ns))
        .1;
    let slices = (most / 3 / rows.len()).max(1) as u64;
    let slice =
        |item: &Item<T>| (item.time.start - span.start) / (span.end - span.start).div_ceil(slices);
    let is_one = |a: &Item<T>, b: &Item<T>| a.ns().max(b.ns()) <= short && slice(a) == slice(b);
    let merged = |run: &[Item<T>]| Item {
        filled: filled(run),
        time: Time {
            end: run[run.len() - 1].time.end,
            ..run[0].time
        },
        what: run
            .iter()
            .max_by_key(|item| item.ns())
            .unwrap_or(&run[0])
            .what,
        count: run.len() as u32,
    };
    rows.iter()
        .map(|row| row.chunk_by(is_one).map(merged).collect())
        .collect()
}

fn filled<T>(run: &[Item<T>]) -> u8 {
    let span = run[run.len() - 1].time.end - run[0].time.start;
    (100.0 * run.iter().map(Item::ns).sum::<u64>() as f64 / span as f64).round() as u8
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 200, ..Default::default() })]

        #[test]
        fn every_item_is_counted_and_few_are_left(spans in prop::collection::vec((0..900_u64, 0..30_u64), 1..200)) {
            let item = |&(start, ns): &(u64, u64)| Item { time: Time { start, end: start + ns }, what: (), count: 1, filled: 100 };
            let (rows, left_out) = stack(spans.iter().map(item).collect(), 4);
            let rows = thin(&rows.iter().collect::<Vec<_>>(), Time { start: 0, end: 1000 }, 30);
            let counted: u32 = rows.iter().flatten().map(|item| item.count).sum();
            prop_assert_eq!(counted as usize + left_out, spans.len());
            prop_assert!(rows.iter().flatten().count() <= 30 && rows.len() <= 4);
            prop_assert!(rows.iter().all(|row| row.is_sorted_by(|a, b| a.time.end <= b.time.start)));
        }
    }
}
