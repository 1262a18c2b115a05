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
        } else if let Some(list) = value.list().filter(|_| value.is_tensor_list()) {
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
