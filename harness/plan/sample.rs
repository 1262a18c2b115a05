//! Chooses the ATen overloads of a run.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Draws what the budget leaves after the structural cases, and returns it in order of name.
///
/// Each name of the sorted pool gets one ChaCha word, and the lowest words win. So a seed's sample
/// depends on no library's shuffling algorithm, and grows with the budget without changing.
pub fn overloads(pool: &[String], seed: u64, budget: usize, structural: usize) -> Vec<String> {
    let mut names: Vec<&String> = pool.iter().collect();
    names.sort();
    names.dedup();
    let mut key = [0; 32];
    key[..8].copy_from_slice(&seed.to_le_bytes());
    let mut generator = ChaCha8Rng::from_seed(key);
    let mut drawn: Vec<_> = names
        .into_iter()
        .map(|name| (generator.next_u64(), name))
        .collect();
    drawn.sort();
    let mut sample: Vec<_> = drawn
        .into_iter()
        .take(budget.saturating_sub(structural))
        .map(|(_, name)| name.clone())
        .collect();
    sample.sort();
    sample
}

#[cfg(test)]
mod tests {
    use super::overloads;

    fn pool() -> Vec<String> {
        (0..50).map(|index| format!("op{index:02}")).collect()
    }

    #[test]
    fn the_budget_counts_the_structural_cases() {
        assert_eq!(
            [0, 70, 71, 100, 500].map(|budget| overloads(&pool(), 1, budget, 70).len()),
            [0, 0, 1, 30, 50]
        );
    }

    #[test]
    fn a_seed_means_the_same_cases_whatever_the_order_of_discovery() {
        let reversed: Vec<_> = pool().into_iter().rev().collect();
        assert_eq!(
            overloads(&pool(), 7, 4, 0),
            ["op02", "op17", "op26", "op40"]
        );
        assert_eq!(overloads(&reversed, 7, 4, 0), overloads(&pool(), 7, 4, 0));
        assert_ne!(overloads(&pool(), 8, 4, 0), overloads(&pool(), 7, 4, 0));
    }
}
