//! JSON whose lists make each row as it is written. A whole report as a [`Value`] takes ten times the
//! room of its text.

use std::cell::RefCell;
use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::Value;

/// It can be written once.
pub enum Lazy<'a> {
    Value(Value),
    List(RefCell<Box<dyn Iterator<Item = Self> + 'a>>),
    Object(BTreeMap<String, Self>),
}

impl<'a> Lazy<'a> {
    pub fn list<T: Into<Self> + 'a>(rows: impl IntoIterator<Item = T, IntoIter: 'a>) -> Self {
        Self::List(RefCell::new(Box::new(rows.into_iter().map(T::into))))
    }

    /// The fields of `object`, and more.
    pub fn with(object: Value, more: impl IntoIterator<Item = (&'static str, Self)>) -> Self {
        let mut all: BTreeMap<_, _> = (more.into_iter().map(|it| (it.0.into(), it.1))).collect();
        if let Value::Object(fields) = object {
            all.extend(fields.into_iter().map(|(key, value)| (key, value.into())));
        }
        Self::Object(all)
    }
}

impl From<Value> for Lazy<'_> {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl Serialize for Lazy<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Value(value) => value.serialize(serializer),
            Self::List(rows) => serializer.collect_seq(&mut *rows.borrow_mut()),
            Self::Object(fields) => fields.serialize(serializer),
        }
    }
}
