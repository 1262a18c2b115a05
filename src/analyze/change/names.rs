//! The names under which two traces' rows are matched, and the words for a change.

use crate::analyze::NO_LAYER;
use crate::support::terminal::duration;

/// Stands for the GPU's work that no operator owns.
pub const UNATTRIBUTED: &str = "(unattributed)";
/// Stands for the time in which the host is in no range, and the GPU is idle.
pub const OUTSIDE: &str = "(outside any operator)";
/// Stands for all that the filters leave out.
pub const NOT_SELECTED: &str = "(not selected)";

/// A layer keeps its name when `torch.compile` wraps it.
pub fn layer_name(path: &str) -> String {
    let pieces: Vec<_> = path.split('.').filter(|it| *it != "_orig_mod").collect();
    let name = pieces.join(".");
    if name.is_empty() {
        NO_LAYER.to_owned()
    } else {
        name
    }
}

pub fn is_layer(name: &str) -> bool {
    ![NO_LAYER, UNATTRIBUTED, OUTSIDE, NOT_SELECTED].contains(&name)
}

pub fn delta([a, b]: [u64; 2]) -> i64 {
    (i128::from(b) - i128::from(a)).clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

pub fn signed(ns: i64) -> String {
    let sign = ["-", "", "+"][(ns.signum() + 1) as usize];
    format!("{sign}{}", duration(ns.unsigned_abs()))
}

/// `+20.0%`, or from eleven times on `x11`. Nothing if there was nothing before.
pub fn relative(ns: [u64; 2]) -> String {
    match delta(ns) as f64 / ns[0] as f64 {
        _ if ns[0] == 0 => String::new(),
        growth @ 10.0.. => format!("x{:.0}", growth + 1.0),
        growth => format!("{:+.1}%", 100.0 * growth),
    }
}

/// `+1.2 us (+20.0%)`.
pub fn change(ns: [u64; 2]) -> String {
    match ns[0] {
        0 => signed(delta(ns)),
        _ => format!("{} ({})", signed(delta(ns)), relative(ns)),
    }
}
