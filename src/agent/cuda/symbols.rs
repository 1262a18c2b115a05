//! The names that kernels had as they were launched.
//!
//! CUPTI 13.0 remembers a kernel's name by its handle, which the driver hands out again once the
//! module is unloaded. Its records then carry the old name, while its launch callback has the right
//! one. Copying that costs time, so it starts at the first unload.

use std::sync::{LazyLock, Mutex};

use crate::protocol::nesting::hash::Map;
use crate::protocol::nesting::recent::Recent;
use crate::sys::sync::lock;

/// Of launches that await their record. Older ones keep the record's name.
const MOST: usize = 1 << 20;
/// Stands for a name that cannot be known.
pub const UNKNOWN: Symbol = b"<unknown kernel>";

pub type Symbol = &'static [u8];

/// Each name is kept once and for good, as CUPTI keeps its own.
pub fn keep(name: &[u8]) -> Symbol {
    static KNOWN: LazyLock<Mutex<Map<Symbol, ()>>> = LazyLock::new(Mutex::default);
    let mut known = lock(&KNOWN);
    if let Some((&symbol, ())) = known.get_key_value(name) {
        return symbol;
    }
    let symbol: Symbol = Box::leak(name.into());
    known.insert(symbol, ());
    symbol
}

/// By correlation id.
#[derive(Default)]
pub struct Launched(Recent<u32, Symbol, MOST>);

impl Launched {
    pub fn insert(&mut self, correlation: u32, name: &[u8]) {
        let symbol = if name.is_empty() { UNKNOWN } else { keep(name) };
        self.0.insert(correlation, symbol);
    }

    /// The launch has had its answer.
    pub fn take(&mut self, correlation: u32) -> Option<Symbol> {
        self.0.remove(&correlation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_is_named_once_and_a_name_is_kept_once() {
        let mut launched = Launched::default();
        for (correlation, name) in [(1, "plain"), (2, ""), (3, "plain")] {
            launched.insert(correlation, name.as_bytes());
        }
        let [first, again, nameless, last] = [1, 1, 2, 3].map(|id| launched.take(id));
        assert_eq!(
            [first, again, nameless],
            [Some(&b"plain"[..]), None, Some(UNKNOWN)]
        );
        assert!(std::ptr::eq(first.unwrap(), last.unwrap()));
    }
}
