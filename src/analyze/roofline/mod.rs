//! What each operator had to compute and move, beside what the device can. `docs/roofline.md` gives the method.

mod effort;
mod formulas;
mod inputs;
mod models;
mod need;
mod passes;
mod products;
mod runs;
mod sums;

pub use effort::Effort;
pub use formulas::Formulas;
pub use inputs::{Inputs, Tensor};
pub use runs::{Basis, Run, Runs};
pub use sums::{Roofline, of_steps};
