//! Writes the two ends of each of torch's ranges. This is the hot path.

use super::cxx::callbacks::RecordFunction;
use super::torchscript;
use crate::protocol::records::{Operator, Record};
use crate::python::lines::Lines;
use crate::python::stalls;
use crate::spool;
use crate::sys::Text;

/// An `at::RecordFunction` that is starting.
pub struct Range<'a> {
    pub name: Option<Text<'a>>,
    pub record: &'a RecordFunction,
    pub sequence: i64,
    pub sequence_thread: u32,
    pub origin: u32,
    pub backward: bool,
    pub asynchronous: bool,
    /// It is a `record_function`'s.
    pub is_users: bool,
}

/// `overload` gives an operator's overload name. It is asked only once for each operator.
#[inline(always)]
pub fn begin<'a>(range: &Range<'a>, overload: impl Fn() -> Option<Text<'a>>) {
    torchscript::check();
    if range.is_users {
        Lines::without_gil().announce();
    }
    let mut paused_at = 0;
    let name = range.name.unwrap_or_default();
    let overload = || overload().map(Text::bytes);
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
            }))?;
            paused_at = stream.take_pause();
            Ok(())
        },
    );
    if paused_at != 0 && !range.asynchronous {
        stalls::note(paused_at, true);
    }
}

/// It may be called on any thread. With one copy, the compiler inlines all that it calls.
#[inline(never)]
pub fn end(record: &RecordFunction, made_node: bool) {
    let token = record.token();
    torchscript::end(token);
    spool::record(
        #[inline(always)]
        |stream| stream.write(Record::End { token, made_node }),
    );
}
