//! Stretches of time, each moment of which counts once.

use crate::trace::Time;

/// In order and apart, each with the length of all before it.
#[derive(Default)]
pub struct Cover(Vec<(Time, u64)>);

impl Cover {
    pub fn of(times: impl Iterator<Item = Time>) -> Self {
        Self::bridged(times, |_| false)
    }

    /// It also covers the gaps that `is_bridged`.
    pub fn bridged(times: impl Iterator<Item = Time>, is_bridged: impl Fn(Time) -> bool) -> Self {
        let times = times.filter(|time| time.start < time.end);
        let mut spans: Vec<_> = times.map(|time| (time, 0)).collect();
        spans.sort_unstable_by_key(|(time, _)| time.start);
        spans.dedup_by(|(next, _), (kept, _)| {
            let touches = next.start <= kept.end || is_bridged(Time::between(kept.end, next.start));
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        spans.shrink_to_fit();
        let mut sum = 0;
        for (time, before) in &mut spans {
            *before = sum;
            sum += time.end - time.start;
        }
        Self(spans)
    }

    /// Its length before `moment`.
    fn until(&self, moment: u64) -> u64 {
        let begun = &self.0[..self.0.partition_point(|(time, _)| time.start < moment)];
        (begun.last()).map_or(0, |(time, before)| {
            before + (time.end.min(moment) - time.start)
        })
    }

    /// How much of `period` it covers, and `other` does not.
    pub fn outside(&self, other: &Self, period: Time) -> u64 {
        let first = self.0.partition_point(|(time, _)| time.end <= period.start);
        let spans = self.0[first..].iter().map(|(time, _)| time);
        let bare = spans
            .take_while(|time| time.start < period.end)
            .map(|time| {
                let (start, end) = (time.start.max(period.start), time.end.min(period.end));
                (end - start) - (other.until(end) - other.until(start))
            });
        bare.sum()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn time((start, length): (u64, u64)) -> Time {
        let end = start + length;
        Time { start, end }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_agrees_with_counting_each_moment(
            sides in [(); 2].map(|()| prop::collection::vec((0..60_u64, 0..15_u64), 0..8)),
            period in (0..60_u64, 0..40_u64),
        ) {
            let has = |side: usize, at: u64| sides[side].iter().any(|it| (it.0..it.0 + it.1).contains(&at));
            let moments = (period.0..period.0 + period.1).filter(|&at| has(0, at) && !has(1, at));
            let [one, other] = sides.each_ref().map(|side| Cover::of(side.iter().copied().map(time)));
            prop_assert_eq!(one.outside(&other, time(period)), moments.count() as u64);
        }
    }
}
