//! Writes the two ends of each of torch's ranges. This is the hot path.

use super::{RecordFunction, torchscript};
use crate::protocol::records::{Attribute, Operator, Record};
use crate::python::call_site;
use crate::spool;
use crate::sys::{self, Text};

/// An `at::RecordFunction` that is starting; see `Range` in `shim.cpp`.
#[repr(C)]
pub struct Range<'a> {
    pub name: Option<Text<'a>>,
    pub record: &'a RecordFunction,
    /// Gives an operator's overload name, which lasts until this thread asks again.
    pub overload: extern "C" fn(&RecordFunction) -> Option<Text<'_>>,
    pub sequence: i64,
    pub sequence_thread: u32,
    pub origin: u32,
    pub backward: bool,
    pub asynchronous: bool,
}

pub extern "C" fn begin(range: &Range) {
    torchscript::check();
    let name = range.name.unwrap_or_default();
    let overload = || (range.overload)(range.record).map(Text::bytes);
    spool::record(
        #[inline(always)]
        |stream| {
            let name = stream.range_name(name, overload)?;
            stream.write(Record::Begin(Operator {
                name,
                token: range.record.token(),
                backward: range.backward,
                asynchronous: range.asynchronous,
                sequence: range.sequence,
                sequence_thread: range.sequence_thread,
                origin: range.origin,
            }))
        },
    );
}

/// It may be called on any thread.
pub extern "C" fn end(record: &RecordFunction, made_node: bool) {
    let token = record.token();
    torchscript::end(token);
    spool::record(
        #[inline(always)]
        |stream| stream.write(Record::End { token, made_node }),
    );
}

fn describe_next_range(kind: Attribute, value: &[u8]) {
    spool::record_name(value, |value| Record::Attribute(kind, value));
}

pub extern "C" fn shapes(shapes: Option<Text>, dtypes: Option<Text>) {
    describe_next_range(Attribute::Shapes, sys::bytes(shapes));
    describe_next_range(Attribute::Dtypes, sys::bytes(dtypes));
}

pub extern "C" fn source() {
    if let Some(line) = call_site::user_line() {
        describe_next_range(Attribute::Source, &line);
    }
}
