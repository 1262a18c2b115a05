//! One event of torch.profiler's Chrome trace, as it is stored.

use std::fmt;

use anyhow::{Context, Result};
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::trace::{Borrowed, Details, Shape, Texts, Time};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Event {
    pub ph: String,
    pub cat: String,
    pub name: String,
    pub pid: Value,
    pub tid: Value,
    /// Of a flow.
    pub id: Value,
    ts: Option<Box<RawValue>>,
    dur: Option<Box<RawValue>>,
    pub args: Arguments,
}

macro_rules! arguments {
    ($($visibility:vis $field:ident: $key:pat,)+) => {
        /// Their types differ between versions of torch.
        #[derive(Default)]
        pub struct Arguments {
            $($visibility $field: Value,)+
            /// The metrics of CUPTI's range profiler, whose names all have two underscores in a row.
            pub counters: Vec<(String, Value)>,
        }

        impl<'de> Visitor<'de> for Arguments {
            type Value = Self;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
                while let Some(Borrowed(key)) = map.next_key()? {
                    match &*key {
                        $($key => self.$field = map.next_value()?,)+
                        name if name.contains("__") => {
                            self.counters.push((name.to_owned(), map.next_value()?));
                        }
                        _ => map.next_value().map(|IgnoredAny| ())?,
                    }
                }
                Ok(self)
            }
        }
    };
}

arguments! {
    pub external: "External id" | "external id",
    pub correlation: "correlation",
    pub device: "device" | "inDevice",
    pub stream: "stream",
    pub bytes: "bytes",
    grid: "grid",
    block: "block",
    shared: "shared memory",
    registers: "registers per thread",
    shapes: "Input Dims",
    dtypes: "Input type",
    pub sequence: "Sequence number",
    elements_in: "In msg nelems",
    elements_out: "Out msg nelems",
    element_type: "dtype",
    group: "Process Group Name",
    group_size: "Group size",
    pub copy_kind: "copy kind" | "kind",
    pub source_kind: "src kind",
    pub destination_kind: "dst kind",
    pub from_device: "fromDevice",
    pub to_device: "toDevice",
}

impl<'de> Deserialize<'de> for Arguments {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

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

/// Nested lists of sizes or types, as `[[2,3],[]]`.
fn listed(value: &Value) -> String {
    match (value, number(value)) {
        (Value::Array(items), _) => {
            format!("[{}]", Vec::from_iter(items.iter().map(listed)).join(","))
        }
        (Value::Number(_), Some(size)) => size.cast_signed().to_string(),
        _ => value.to_string().replace('"', ""),
    }
}

impl Event {
    pub fn start(&self) -> Result<u64> {
        let start = self
            .ts
            .as_ref()
            .and_then(|ts| u64::try_from(nanoseconds(ts.get())?).ok());
        start.with_context(|| format!("the event `{}` has no valid `ts`", self.name))
    }

    pub fn time(&self) -> Result<Time> {
        let start = self.start()?;
        let length = self.dur.as_ref().and_then(|dur| nanoseconds(dur.get()));
        let length =
            length.with_context(|| format!("the event `{}` has no valid `dur`", self.name))?;
        Ok(Time::between(start, start.saturating_add_signed(length)))
    }

    /// The low half is enough to tell threads apart.
    pub fn thread(&self) -> u32 {
        number(&self.tid).unwrap_or(0) as u32
    }

    pub fn details(&self, texts: &mut Texts) -> Details {
        let args = &self.args;
        let mut list = |value: &Value| {
            let is_given = value.as_array().is_some_and(|items| !items.is_empty());
            is_given.then(|| texts.text(&listed(value)))
        };
        let (shapes, dtypes) = (list(&args.shapes), list(&args.dtypes));
        let elements = number(&args.elements_in).max(number(&args.elements_out));
        let width = args.element_type.as_str().and_then(element_bytes);
        let bytes = elements
            .zip(width)
            .and_then(|(count, width)| count.checked_mul(width));
        let group = args.group.as_str().filter(|name| !name.is_empty());
        Details {
            shapes,
            dtypes,
            bytes: bytes.filter(|&bytes| bytes > 0),
            group: group.map(|name| texts.text(name)),
            group_size: number(&args.group_size).and_then(|size| size.try_into().ok()),
            ..Details::default()
        }
    }

    pub fn shape(&self) -> Shape {
        let three = |sizes: &Value| [0, 1, 2].map(|axis| number(&sizes[axis]).unwrap_or(0));
        let args = &self.args;
        let [shared, registers] = [&args.shared, &args.registers].map(|it| number(it).unwrap_or(0));
        Shape::of_blocks(three(&args.grid), three(&args.block), shared, registers)
    }
}

/// Of one of c10's scalar types.
fn element_bytes(name: &str) -> Option<u64> {
    match name {
        "Bool" | "Byte" | "Char" => Some(1),
        "Half" | "BFloat16" | "Short" | "UInt16" => Some(2),
        "Float" | "Int" | "UInt32" => Some(4),
        "Double" | "Long" | "UInt64" | "ComplexFloat" => Some(8),
        "ComplexDouble" => Some(16),
        _ => name.starts_with("Float8").then_some(1),
    }
}

/// From microseconds. They have more digits than a float holds.
fn nanoseconds(text: &str) -> Option<i64> {
    let text = text.trim_matches('"');
    if text.contains(['e', 'E']) {
        let exact = (text.parse::<f64>().ok()? * 1e3).round();
        return (exact.abs() < 9e18).then_some(exact as i64);
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let tenths: i128 = format!("{whole}{fraction:0<4.4}").parse().ok()?;
    i64::try_from((tenths + 5 * tenths.signum()) / 10).ok()
}

#[cfg(test)]
mod tests {
    use super::nanoseconds;

    #[test]
    fn microseconds_keep_every_nanosecond() {
        for (text, ns) in [
            ("1712345678901234.567", 1_712_345_678_901_234_567),
            ("22.5", 22_500),
            ("0.00299999", 3),
            ("-0.25", -250),
            ("1e-3", 1),
            ("\"7\"", 7000),
        ] {
            assert_eq!(nanoseconds(text), Some(ns));
        }
        assert_eq!((nanoseconds("null"), nanoseconds("1e30")), (None, None));
    }
}
