//! One event of torch.profiler's Chrome trace, as it is stored.

use std::fmt;

use anyhow::{Context, Result};
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::inputs::Inputs;
use super::number::number;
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
    #[serde(deserialize_with = "boxed")]
    pub args: Box<Arguments>,
}

macro_rules! arguments {
    ($($visibility:vis $field:ident: $key:pat,)+) => {
        /// Their types differ between versions of torch.
        #[derive(Default)]
        pub struct Arguments {
            $($visibility $field: Value,)+
            /// As [`Inputs::details`] takes them.
            inputs: [Option<Box<RawValue>>; 4],
            /// The metrics of CUPTI's range profiler, whose names all have two underscores in a row.
            pub counters: Vec<(String, Value)>,
        }

        impl<'de> Visitor<'de> for &mut Arguments {
            type Value = ();

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
                while let Some(Borrowed(key)) = map.next_key()? {
                    match &*key {
                        $($key => self.$field = map.next_value()?,)+
                        "Input Dims" => self.inputs[0] = map.next_value()?,
                        "Input type" => self.inputs[1] = map.next_value()?,
                        "Input Strides" => self.inputs[2] = map.next_value()?,
                        "Concrete Inputs" => self.inputs[3] = map.next_value()?,
                        name if name.contains("__") => {
                            self.counters.push((name.to_owned(), map.next_value()?));
                        }
                        _ => map.next_value().map(|IgnoredAny| ())?,
                    }
                }
                Ok(())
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

/// They are large, and are filled in place so that they are never moved.
fn boxed<'de, D: Deserializer<'de>>(input: D) -> Result<Box<Arguments>, D::Error> {
    let mut arguments = Box::<Arguments>::default();
    input.deserialize_map(&mut *arguments).map(|()| arguments)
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

    pub fn details(&self, inputs: &mut Inputs, texts: &mut Texts) -> Result<Details> {
        let args = &self.args;
        let mut lists = args.inputs.each_ref().map(Option::as_deref);
        lists[3] = lists[3].filter(|_| scalars::are_kept(&self.name));
        let inputs = inputs.details(lists, texts)?;
        let elements = number(&args.elements_in).max(number(&args.elements_out));
        let width = args.element_type.as_str().and_then(element_bytes);
        let bytes = elements
            .zip(width)
            .and_then(|(count, width)| count.checked_mul(width));
        let group = args.group.as_str().filter(|name| !name.is_empty());
        Ok(Details {
            bytes: bytes.filter(|&bytes| bytes > 0),
            group: group.map(|name| texts.text(name)),
            group_size: number(&args.group_size).and_then(|size| size.try_into().ok()),
            ..inputs
        })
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
    let (digits, is_negative) = (
        whole.strip_prefix(['-', '+']).unwrap_or(whole),
        whole.starts_with('-'),
    );
    let digit = |byte| char::from(byte).to_digit(10).map(u64::from);
    let mut fraction = fraction.bytes().chain([b'0'; 4]);
    let mut exact = digits.bytes().chain(fraction.by_ref().take(3));
    let ns = exact.try_fold(0_u64, |sum, byte| {
        sum.checked_mul(10)?.checked_add(digit(byte)?)
    })?;
    let ns = i128::from(ns) + i128::from(digit(fraction.next()?)? >= 5);
    i64::try_from(if is_negative { -ns } else { ns }).ok()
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
            ("-0.0005", -1),
            ("1e-3", 1),
            ("\"7\"", 7000),
        ] {
            assert_eq!(nanoseconds(text), Some(ns));
        }
        assert_eq!((nanoseconds("null"), nanoseconds("1e30")), (None, None));
    }
}
