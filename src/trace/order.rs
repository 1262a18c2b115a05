//! Sorts and searches records that are nearly in order.

/// A stable sort. Ranges are stored as they close, so each is only behind those inside it. That suits
/// an insertion sort, which needs no memory, and gives way if the order turns out to be another.
pub fn sort_nearly_sorted<T: Copy, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    let mut moves_left = 16 * items.len();
    for next in 1..items.len() {
        let (moving, mut place) = (items[next], next);
        let wanted = key(&moving);
        while place > 0 && moves_left > 0 && key(&items[place - 1]) > wanted {
            items[place] = items[place - 1];
            (place, moves_left) = (place - 1, moves_left - 1);
        }
        items[place] = moving;
        if moves_left == 0 {
            return items.sort_by_key(key);
        }
    }
}

/// As `partition_point`, but quick if the answer is close to `near`.
pub fn search_near<T>(items: &[T], near: usize, is_before: impl Fn(&T) -> bool) -> usize {
    let mut reach = 2;
    loop {
        let (low, high) = (near.saturating_sub(reach), (near + reach).min(items.len()));
        if items[..low].last().is_none_or(&is_before) && !items.get(high).is_some_and(&is_before) {
            return low + items[low..high].partition_point(is_before);
        }
        reach *= 8;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_has_the_same_answer_from_any_start() {
        let items: Vec<usize> = (0..40).collect();
        for (near, wanted) in (0..=40).flat_map(|near| (0..=40).map(move |it| (near, it))) {
            assert_eq!(search_near(&items, near, |&item| item < wanted), wanted);
        }
    }

    #[test]
    fn equal_keys_keep_their_order_however_far_items_move() {
        for period in [5, 1000] {
            let key = |item: &u32| item / period * period + (period - item % period) / 2;
            let mut items: Vec<u32> = (0..1000).collect();
            let mut expected = items.clone();
            expected.sort_by_key(key);
            sort_nearly_sorted(&mut items, key);
            assert_eq!(items, expected);
        }
    }
}
