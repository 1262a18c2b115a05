//! The least that a call must compute and move.

use std::iter::Sum;

use super::inputs::Dtype;

/// Floats hold any product of sizes, and are exact up to 9 x 10^15.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Need {
    pub flops: f64,
    /// Each input is read once, and each result written once.
    pub bytes: f64,
    /// The type of its matrix products, if it has any.
    pub multiplies: Option<Dtype>,
}

impl Need {
    pub fn plain(flops: f64, bytes: f64) -> Self {
        Self {
            flops,
            bytes,
            multiplies: None,
        }
    }

    /// `terms` counts the multiplications, each of which is added to a sum.
    pub fn products(terms: f64, dtype: Dtype, bytes: f64) -> Self {
        Self {
            flops: 2.0 * terms,
            bytes,
            multiplies: Some(dtype),
        }
    }
}

impl Sum for Need {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, it| Self {
            flops: sum.flops + it.flops,
            bytes: sum.bytes + it.bytes,
            ..it
        })
    }
}
