//! Finds what repeats in a sequence.

use std::hash::Hash;

use foldhash::HashMap;

/// The least period, up to `most`, with which nearly all of `items` repeat. The first round may differ.
pub fn period<T: PartialEq>(items: &[T], most: usize) -> Option<usize> {
    (1..=most.min(items.len() / 2)).find(|&period| {
        let rest = &items[if items.len() < 3 * period { 0 } else { period }..];
        let pairs = rest.iter().zip(&rest[period..]);
        10 * pairs.filter(|(a, b)| a != b).count() <= rest.len() - period
    })
}

#[derive(Default)]
struct Beat {
    count: usize,
    last: usize,
    distance: usize,
    /// How often the distance changed.
    changes: usize,
}

/// The item that comes once in each round of a loop, and last in it: one of those that always come back
/// after the same number of items.
pub fn round_end<T: Copy + Hash + Eq>(items: impl Iterator<Item = T>) -> Option<T> {
    let (mut beats, mut length) = (HashMap::<T, Beat>::default(), 0);
    for (index, item) in items.enumerate() {
        let beat = beats.entry(item).or_default();
        let distance = index - beat.last;
        beat.changes += usize::from(beat.count > 1 && distance != beat.distance);
        (beat.count, beat.last, beat.distance) = (beat.count + 1, index, distance);
        length = index + 1;
    }
    beats.retain(|_, beat| {
        beat.count >= 3 + beat.changes
            && beat.changes <= 2 + beat.count / 50
            && 2 * beat.count * beat.distance >= length
    });
    let mut votes = HashMap::<usize, usize>::default();
    for beat in beats.values() {
        *votes.entry(beat.distance).or_default() += 1;
    }
    let beats = beats.into_iter();
    let best = beats.max_by_key(|(_, beat)| (votes[&beat.distance], beat.distance, beat.last));
    best.map(|(item, _)| item)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_is_the_least_that_fits() {
        for (text, expected) in [
            ("aaaaaa", Some(1)),
            ("xaaaaa", Some(1)),
            ("abab", Some(2)),
            ("xyababab", Some(2)),
            ("aabaabaab", Some(3)),
            ("abcdefg", None),
        ] {
            assert_eq!(period(text.as_bytes(), 8), expected, "{text}");
        }
    }

    #[test]
    fn a_round_is_a_step_and_not_a_layer() {
        let step = format!("e{}lo", "mn".repeat(12));
        let text = format!("xxyz{}", step.repeat(5));
        assert_eq!(round_end(text.chars()), Some('o'));
        assert_eq!(round_end("abcdefabx".chars()), None);
    }
}
