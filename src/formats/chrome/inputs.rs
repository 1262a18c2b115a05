//! What an event says of its operator's inputs. Most events repeat an earlier one's lists.

use anyhow::{Context, Result};
use foldhash::HashMap;
use serde_json::Value;
use serde_json::value::RawValue;

use super::number::number;
use crate::trace::{Details, Text, Texts};

#[derive(Default)]
pub struct Inputs {
    /// By the texts of the lists, each ended by a 0.
    known: HashMap<Box<str>, [Option<Text>; 4]>,
    key: String,
}

impl Inputs {
    /// `lists` are the shapes, the types, the strides and the scalars.
    pub fn details(&mut self, lists: [Option<&RawValue>; 4], texts: &mut Texts) -> Result<Details> {
        let lists = lists.map(|list| list.map_or("null", RawValue::get));
        self.key.clear();
        self.key
            .extend(lists.into_iter().flat_map(|list| [list, "\0"]));
        let [shapes, dtypes, strides, scalars] = match self.known.get(&*self.key) {
            Some(&known) => known,
            None => {
                let new = parse(lists, texts).context("an operator's inputs are not valid")?;
                *self.known.entry(self.key.as_str().into()).or_insert(new)
            }
        };
        Ok(Details {
            shapes,
            dtypes,
            strides,
            scalars,
            ..Details::default()
        })
    }
}

fn parse(lists: [&str; 4], texts: &mut Texts) -> Result<[Option<Text>; 4]> {
    let [shapes, dtypes, strides, scalars] = lists.map(serde_json::from_str::<Value>);
    let (shapes, strides) = (shapes?, strides?);
    let mut list = |value: &Value| {
        let is_given = value.as_array().is_some_and(|items| !items.is_empty());
        is_given.then(|| texts.text(&listed(value)))
    };
    let is_odd = is_broadcast_or_sparse(&shapes, &strides);
    Ok([
        list(&shapes),
        list(&dtypes?),
        is_odd.then(|| list(&strides)).flatten(),
        integers(&scalars?).map(|it| texts.text(&it)),
    ])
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
