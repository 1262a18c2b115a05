//! One event of a Chrome trace, with its times to the nanosecond.

use std::borrow::Cow;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::model::files::stable_hash;

/// Tools write a number as a whole one, as a fraction or as a string.
type Cell<'a> = Option<&'a RawValue>;

#[derive(Deserialize)]
pub struct Event<'a> {
    #[serde(borrow, default)]
    pub ph: Cow<'a, str>,
    pub cat: Option<String>,
    pub name: Option<String>,
    #[serde(borrow)]
    pub pid: Cell<'a>,
    #[serde(borrow)]
    pub tid: Cell<'a>,
    #[serde(borrow)]
    pub ts: Cell<'a>,
    #[serde(borrow)]
    pub dur: Cell<'a>,
    #[serde(borrow)]
    pub args: Option<Args<'a>>,
}

#[derive(Deserialize, Default, Clone, Copy)]
pub struct Args<'a> {
    #[serde(borrow, rename = "External id", alias = "external id")]
    pub external: Cell<'a>,
    #[serde(borrow)]
    pub correlation: Cell<'a>,
    #[serde(borrow)]
    pub stream: Cell<'a>,
    #[serde(borrow, rename = "Sequence number")]
    pub sequence: Cell<'a>,
    #[serde(borrow, rename = "Fwd thread id")]
    pub forward_thread: Cell<'a>,
}

#[derive(Deserialize)]
struct File<'a> {
    #[serde(borrow, rename = "traceEvents")]
    events: Vec<Event<'a>>,
}

/// The format allows a bare list too.
pub fn parse(bytes: &[u8]) -> Result<Vec<Event<'_>>> {
    let events = match bytes.trim_ascii_start().starts_with(b"[") {
        true => serde_json::from_slice(bytes),
        false => serde_json::from_slice::<File>(bytes).map(|file| file.events),
    };
    events.context("it is not a valid Chrome trace")
}

fn text(cell: &RawValue) -> &str {
    cell.get().trim_matches('"').trim()
}

pub fn whole(cell: Cell) -> Option<u64> {
    text(cell?).trim_end_matches(".0").parse().ok()
}

/// A process, thread or stream, which may have a name in place of a number.
pub fn label(cell: Cell) -> u64 {
    whole(cell).unwrap_or_else(|| cell.map_or(0, |it| stable_hash(text(it))))
}

/// A float would lose the nanoseconds of a time since 1970.
pub fn nanoseconds(cell: Cell) -> Option<i64> {
    let text = text(cell?);
    let (micros, fraction) = text.split_once('.').unwrap_or((text, ""));
    if fraction.len() <= 3 && !micros.is_empty() {
        let exact = format!("{micros}{fraction:0<3}").parse().ok();
        if exact.is_some() {
            return exact;
        }
    }
    let rounded = (text.parse::<f64>().ok()? * 1e3).round();
    (rounded.abs() < i64::MAX as f64).then_some(rounded as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_keeps_its_nanoseconds_in_every_spelling() {
        for (text, expected) in [
            ("1695835542514261.007", Some(1_695_835_542_514_261_007)),
            ("\"12.5\"", Some(12_500)),
            ("7", Some(7000)),
            ("-0.25", Some(-250)),
            ("1.5e3", Some(1_500_000)),
            ("0.30000000000000004", Some(300)),
            ("1e300", None),
            ("\"soon\"", None),
            ("\"\"", None),
        ] {
            let cell: &RawValue = serde_json::from_str(text).unwrap();
            assert_eq!(nanoseconds(Some(cell)), expected, "{text}");
        }
    }
}
