//! The numbers of a Chrome trace, whose types differ between versions of torch.

use serde_json::Value;

/// `7`, `7.0`, `"7"` or `"stream 7"`. Old traces have negative thread ids.
pub fn number(value: &Value) -> Option<u64> {
    let whole = |real: f64| (real.fract() == 0.0 && real.abs() < 9e18).then_some(real as i64);
    let signed = || match value.as_str() {
        Some(text) => {
            let text = text.rsplit(' ').next()?;
            text.parse().ok().or_else(|| whole(text.parse().ok()?))
        }
        None => value.as_i64().or_else(|| whole(value.as_f64()?)),
    };
    value.as_u64().or_else(|| signed().map(i64::cast_unsigned))
}
