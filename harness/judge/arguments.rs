//! Checks the strides and scalars of a range, from which FLOPs and bytes are worked out.

use std::iter;

use serde_json::Value;

use crate::evidence::Range;
use crate::model::{Event, Failure};

/// ATen's operators with one of these in their names must have their scalars, and so must the reductions.
const TELLING: &str = "convolution attention pool vector_norm index_select embedding_dense";
const REDUCTIONS: &str = "sum nansum mean prod amax amin max min argmax argmin any all var std";

fn must_have_scalars(operator: &str) -> bool {
    let Some(name) = operator.strip_prefix("aten::") else {
        return operator.contains("::") && !operator.starts_with("c10d::");
    };
    TELLING.split(' ').any(|it| name.contains(it)) || REDUCTIONS.split(' ').any(|it| it == name)
}

/// Whether it is or holds a tensor that is broadcast, or has sizes but no strides.
fn is_odd(shape: &Value, strides: &Value) -> bool {
    match (shape, strides) {
        (Value::Array(a), Value::Array(b)) => iter::zip(a, b).any(|(a, b)| is_odd(a, b)),
        (Value::Array(_), _) => true,
        _ => strides == 0 && shape.as_i64() > Some(1),
    }
}

/// The profiler may withhold the strides of a tensor that is not broadcast, such as a quantized one.
fn strides_agree(expected: &Value, got: &Value) -> bool {
    match (expected, got) {
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && iter::zip(a, b).all(|(a, b)| strides_agree(a, b))
        }
        (Value::Array(all), Value::Null) => all.iter().all(|it| it.as_i64() > Some(0)),
        _ => expected == got,
    }
}

/// Of a custom autograd function, only torch.profiler hears the inputs that are no tensors.
fn of_tensors(shapes: &Value, strides: &Value) -> Value {
    let [shapes, strides] = [shapes, strides].map(|it| it.as_array().into_iter().flatten());
    iter::zip(shapes, strides)
        .filter(|it| !it.0.is_null())
        .map(|it| it.1.clone())
        .collect()
}

/// torch.profiler leaves out a list that is long, or empty and of no numbers.
fn scalars_agree(expected: &[Value], got: &Value) -> bool {
    let agrees = |(a, b): (&Value, &Value)| a == b || a.is_null() && b.is_array();
    (got.as_array())
        .is_some_and(|got| got.len() == expected.len() && iter::zip(expected, got).all(agrees))
}

/// Without an `event` that tells them, the range must have neither.
pub fn check(range: &Range, event: Option<&Event>) -> Result<(), Failure> {
    let strides = event.and_then(|it| it.shapes.as_ref().zip(it.strides.as_ref()));
    let is_due = strides.is_some_and(|(shapes, strides)| is_odd(shapes, strides));
    let agrees = |got: &Value| {
        strides.is_some_and(|(shapes, all)| {
            strides_agree(all, got) || strides_agree(&of_tensors(shapes, all), got)
        })
    };
    compare(
        range,
        "strides",
        strides.map(|it| it.1.clone()),
        is_due,
        agrees,
    )?;
    let scalars = event.and_then(|it| it.scalars.as_deref());
    let is_due = scalars.is_some_and(|all| all.iter().any(|it| !it.is_null()))
        && must_have_scalars(range.name());
    compare(range, "scalars", scalars.map(Value::from), is_due, |got| {
        scalars.is_some_and(|it| scalars_agree(it, got))
    })
}

fn compare(
    range: &Range,
    key: &str,
    expected: Option<Value>,
    is_due: bool,
    agrees: impl Fn(&Value) -> bool,
) -> Result<(), Failure> {
    let got = range.extdata.text(key);
    let is_right = match got {
        Some(text) => serde_json::from_str(text).is_ok_and(|got| agrees(&got)),
        None => !is_due && !range.extdata.has(key),
    };
    let expected = || expected.map_or("none".to_owned(), |it| it.to_string());
    match is_right {
        true => Ok(()),
        false => Err(Failure::field(
            range.name(),
            key,
            expected(),
            got.unwrap_or("none"),
        )),
    }
}
