//! A sorted map that takes little room while it has few entries. A `BTreeMap` takes that of eleven.

use std::collections::BTreeMap;

const MOST_FEW: usize = 10;

#[derive(Debug, Clone)]
pub enum SmallMap<K, V> {
    /// By key.
    Few(Box<[(K, V)]>),
    Many(BTreeMap<K, V>),
}

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self::Few(Box::default())
    }
}

impl<K: Ord + Clone, V: Default> SmallMap<K, V> {
    /// A new key gets the default value.
    pub fn entry(&mut self, key: &K) -> &mut V {
        if let Self::Few(few) = self
            && few.len() == MOST_FEW
        {
            *self = Self::Many(std::mem::take(few).into_iter().collect());
        }
        match self {
            Self::Many(many) => many.entry(key.clone()).or_default(),
            Self::Few(few) => {
                let at = few
                    .binary_search_by(|it| it.0.cmp(key))
                    .unwrap_or_else(|at| {
                        let mut longer = std::mem::take(few).into_vec();
                        longer.reserve_exact(1);
                        longer.insert(at, (key.clone(), V::default()));
                        *few = longer.into();
                        at
                    });
                &mut few[at].1
            }
        }
    }

    /// By key.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        let (few, many) = match self {
            Self::Few(few) => (&few[..], None),
            Self::Many(many) => (&[][..], Some(many)),
        };
        let few = few.iter().map(|(key, value)| (key, value));
        few.chain(many.into_iter().flatten())
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_tree_at_any_size() {
        let (mut small, mut tree) = (SmallMap::<u32, u32>::default(), BTreeMap::new());
        assert!(small.is_empty());
        for turn in 0..100 {
            let key = turn * turn % 37;
            for _ in 0..2 {
                *small.entry(&key) += turn;
                *tree.entry(key).or_default() += turn;
            }
            assert!(small.iter().eq(&tree) && !small.is_empty());
        }
        assert!(matches!(small, SmallMap::Many(_)));
    }
}
