//! Gives each moment to one owner, where spans of time overlap.

use std::cmp::Reverse;

use crate::trace::Time;

pub type Spans<T> = Vec<(Time, T)>;

/// Cuts spans into pieces that are in order and do not overlap. A moment goes to the span that began
/// last, which among nested ranges is the innermost.
pub fn innermost<T: Copy>(mut spans: Spans<T>) -> Spans<T> {
    spans.sort_by_key(|(time, _)| (time.start, Reverse(time.end)));
    let (mut pieces, mut open, mut now) = (Vec::new(), Spans::new(), 0);
    for next in spans.into_iter().map(Some).chain([None]) {
        let until = next.map_or(u64::MAX, |(time, _)| time.start);
        while let Some(&(time, owner)) = open.last() {
            let end = time.end.min(until);
            if now < end {
                pieces.push((Time { start: now, end }, owner));
                now = end;
            }
            if time.end > until {
                break;
            }
            open.pop();
        }
        now = until;
        open.extend(next);
    }
    pieces
}

/// Tells `credit` of each overlap of a window with a piece, and gives what is left of the windows.
/// Both are in order, and neither overlap among themselves.
pub fn claim<W: Copy, T: Copy>(
    windows: &[(Time, W)],
    pieces: &[(Time, T)],
    mut credit: impl FnMut(W, T, u64),
) -> Spans<W> {
    let (mut left, mut first) = (Vec::new(), 0);
    for &(window, name) in windows {
        while pieces.get(first).is_some_and(|it| it.0.end <= window.start) {
            first += 1;
        }
        let mut now = window.start;
        for &(piece, owner) in pieces[first..]
            .iter()
            .take_while(|it| it.0.start < window.end)
        {
            let (start, end) = (piece.start.max(now), piece.end.min(window.end));
            if now < start {
                left.push((
                    Time {
                        start: now,
                        end: start,
                    },
                    name,
                ));
            }
            credit(name, owner, end.saturating_sub(start));
            now = end;
        }
        if now < window.end {
            left.push((
                Time {
                    start: now,
                    ..window
                },
                name,
            ));
        }
    }
    left
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 300, ..Default::default() })]

        #[test]
        fn each_moment_goes_to_the_span_that_began_last(ends in prop::collection::vec((0..40_u64, 0..40_u64), 0..8)) {
            let spans: Spans<usize> = ends.iter().map(|&(start, end)| Time { start, end }).zip(0..).collect();
            let windows = [(3, 11), (11, 20), (25, 36)].map(|(start, end)| (Time { start, end }, ()));
            let (mut found, mut expected) = ([0; 9], [0; 9]);
            let left = claim(&windows, &innermost(spans.clone()), |(), owner, ns| found[owner] += ns);
            found[8] = left.iter().map(|(time, ())| time.end - time.start).sum();
            for moment in windows.iter().flat_map(|(time, ())| time.start..time.end) {
                let around = spans.iter().filter(|(time, _)| (time.start..time.end).contains(&moment));
                expected[around.max_by_key(|(time, _)| (time.start, Reverse(time.end))).map_or(8, |it| it.1)] += 1;
            }
            prop_assert_eq!(found, expected);
        }
    }
}
