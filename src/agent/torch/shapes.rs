//! Describes an operator's inputs.

use std::fmt::Write;

use super::cxx::values::{List, Tensor, Value};
use super::dtypes;

/// Two JSON arrays with one value for each input: a tensor's, a list of those, or null.
#[derive(Default)]
pub struct Description {
    pub shapes: String,
    pub dtypes: String,
    /// Torch refused to tell something.
    pub has_fault: bool,
}

impl Description {
    pub fn of(inputs: List) -> Self {
        let mut description = Self {
            shapes: String::with_capacity(128),
            dtypes: String::with_capacity(128),
            ..Self::default()
        };
        description.add_list(inputs);
        description
    }

    fn add_to_both(&mut self, text: &str) {
        self.shapes += text;
        self.dtypes += text;
    }

    fn add_list(&mut self, list: List) {
        self.add_to_both("[");
        for (index, value) in list.iter().enumerate() {
            self.add_to_both(if index == 0 { "" } else { "," });
            self.add(value);
        }
        self.add_to_both("]");
    }

    fn add(&mut self, value: Value) {
        if let Some(tensor) = value.tensor() {
            self.add_dtype(tensor);
            self.add_shape(tensor);
        } else if let Some(list) = tensors(value) {
            self.add_list(list);
        } else {
            self.add_to_both("null");
        }
    }

    fn add_dtype(&mut self, tensor: Tensor) {
        match dtypes::of(tensor) {
            Some(dtype) => self.dtypes.extend(["\"", &dtype.name, "\""]),
            None => self.dtypes += "null",
        }
    }

    fn add_shape(&mut self, tensor: Tensor) {
        let has_sizes = !tensor.is_nested() && !tensor.hides_sizes();
        let Some(sizes) = has_sizes.then(|| tensor.sizes()).flatten() else {
            self.has_fault |= has_sizes;
            self.shapes += "null";
            return;
        };
        self.shapes += "[";
        for (index, size) in sizes.iter().enumerate() {
            self.shapes += if index == 0 { "" } else { "," };
            let _ = write!(self.shapes, "{size}");
        }
        self.shapes += "]";
    }
}

fn listed(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(","))
}

fn tensors(value: Value<'_>) -> Option<List<'_>> {
    value.list().filter(|_| value.is_tensor_list())
}

/// Whether it is or holds a tensor whose sizes do not tell how much memory it has.
fn is_odd(value: Value) -> bool {
    let Some(tensor) = value
        .tensor()
        .filter(|it| !it.is_nested() && !it.hides_sizes())
    else {
        return tensors(value).is_some_and(|list| list.iter().any(is_odd));
    };
    let repeats = |(sizes, strides): (&[i64], &[i64])| {
        (sizes.iter().zip(strides)).any(|(&size, &stride)| stride == 0 && size > 1)
    };
    tensor.sizes().zip(tensor.strides()).is_none_or(repeats)
}

/// In the form of the shapes, if some input is broadcast or is not dense.
pub fn strides(inputs: List) -> Option<String> {
    fn describe(value: Value) -> String {
        match (value.tensor().and_then(Tensor::strides), tensors(value)) {
            (Some(strides), _) => listed(strides.iter().map(i64::to_string)),
            (_, Some(list)) => listed(list.iter().map(describe)),
            _ => "null".to_owned(),
        }
    }
    (inputs.iter().any(is_odd)).then(|| listed(inputs.iter().map(describe)))
}

/// The integers, truth values and lists of those, if there is any.
pub fn scalars(inputs: List) -> Option<String> {
    let word =
        |it: Value| (it.int().map(|it| it.to_string())).or(it.bool().map(|it| it.to_string()));
    let list = |it: Value| {
        let items = it.list().filter(|_| !it.is_tensor_list())?;
        let words: Option<Vec<_>> = items.iter().map(word).collect();
        Some(listed(words?.into_iter()))
    };
    let all: Vec<_> = inputs
        .iter()
        .map(|it| word(it).or_else(|| list(it)))
        .collect();
    let has_any = all.iter().any(Option::is_some);
    has_any.then(|| {
        listed(
            all.into_iter()
                .map(|it| it.unwrap_or_else(|| "null".to_owned())),
        )
    })
}
