//! Torch's dtypes, as Python tells of them.

use std::sync::OnceLock;

use super::cxx::values::Tensor;

pub struct Dtype {
    pub name: String,
    /// Of one element.
    pub bytes: u64,
}

/// By `c10::ScalarType`.
static DTYPES: [OnceLock<Dtype>; 256] = [const { OnceLock::new() }; _];

pub fn add(number: u8, dtype: Dtype) {
    DTYPES[usize::from(number)].get_or_init(|| dtype);
}

pub(super) fn of(tensor: Tensor) -> Option<&'static Dtype> {
    DTYPES[usize::from(tensor.dtype()?)].get()
}
