//! One event of torch.profiler's Chrome trace, as it is stored.

use std::fmt;

use anyhow::{Context, Result};
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::protocol::scalars;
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
    strides: "Input Strides",
    scalars: "Concrete Inputs",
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

/// Whether that holds for any of the tensors, of which only a dense one has a stride for each size.
fn is_broadcast_or_sparse(shapes: &Value, strides: &Value) -> bool {
    match (shapes, strides) {
        (Value::Array(shapes), Value::Array(strides)) => {
            let mut pairs = shapes.iter().zip(strides);
            shapes.len() != strides.len() || pairs.any(|it| is_broadcast_or_sparse(it.0, it.1))
        }
        _ => number(strides) == Some(0) && number(shapes) > Some(1),
    }
}

/// From Python's spelling, `["", "[1, 1]", "True", "0.5"]`, to `[null,[1,1],true,null]`.
fn integers(inputs: &Value) -> Option<String> {
    let is_whole = |it: &Value| it.is_i64() || it.is_boolean();
    let integer = |input: &Value| {
        let value: Value = serde_json::from_str(&input.as_str()?.to_lowercase()).ok()?;
        let is_kept = value
            .as_array()
            .map_or(is_whole(&value), |all| all.iter().all(is_whole));
        is_kept.then_some(value)
    };
    let all: Vec<_> = inputs.as_array()?.iter().map(integer).collect();
    all.iter()
        .any(Option::is_some)
        .then(|| Value::from(all).to_string())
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
        let is_odd = is_broadcast_or_sparse(&args.shapes, &args.strides);
        let strides = is_odd.then(|| list(&args.strides)).flatten();
        let scalars = scalars::are_kept(&self.name).then(|| integers(&args.scalars));
        let scalars = scalars.flatten().map(|it| texts.text(&it));
        let elements = number(&args.elements_in).max(number(&args.elements_out));
        let width = args.element_type.as_str().and_then(element_bytes);
        let bytes = elements
            .zip(width)
            .and_then(|(count, width)| count.checked_mul(width));
        let group = args.group.as_str().filter(|name| !name.is_empty());
        Details {
            shapes,
            dtypes,
            strides,
            scalars,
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
