//! The user's own formulas, which `docs/roofline.md` describes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, ensure};
use fasteval::ez_eval;
use serde::Deserialize;

use super::inputs::Inputs;
use super::need::Need;
use crate::trace::Tables;

/// By the operator's name, such as `my_ops::rotate`.
#[derive(Debug, Default, Deserialize)]
pub struct Formulas(BTreeMap<String, Formula>);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Formula {
    flops: String,
    bytes: String,
    /// Its FLOPs are those of matrix products, in the type of its first tensor.
    #[serde(default)]
    products: bool,
}

const FUNCTIONS: [(&str, usize); 4] = [("size", 2), ("elements", 1), ("bytes", 1), ("scalar", 1)];

impl Formulas {
    pub fn parse(text: &str) -> Result<Self> {
        let formulas: Self = toml::from_str(text)?;
        for (name, formula) in &formulas.0 {
            let with_operator = || format!("in the formula of `{name}`");
            ensure!(
                name.contains("::"),
                "`{name}` has no namespace, as in my_ops::{name}"
            );
            [&formula.flops, &formula.bytes]
                .into_iter()
                .try_for_each(|it| check(it).with_context(with_operator))?;
        }
        Ok(formulas)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Refuses a formula for an operator that the trace does not have.
    pub fn check(&self, tables: &Tables) -> Result<()> {
        let mut unused: BTreeSet<_> = self.0.keys().map(String::as_str).collect();
        for (_, label) in tables.labels.iter().take_while(|_| !self.0.is_empty()) {
            unused.remove(tables.marker(label).name());
        }
        let refuse = |name| {
            Err(anyhow!(
                "there is a formula for `{name}`, but the trace has no such operator"
            ))
        };
        unused.first().map_or(Ok(()), refuse)
    }

    /// `None` if it has no formula, or that names an input which this call lacks.
    pub fn need(&self, name: &str, inputs: &Inputs) -> Option<Need> {
        let formula = self.0.get(name)?;
        let mut call = |function: &str, arguments: Vec<f64>| {
            let at = *arguments.first()? as usize;
            let tensors = || Some(inputs.tensors(at)).filter(|it| !it.is_empty());
            match function {
                "size" => inputs.tensor(at)?.size(*arguments.get(1)? as isize),
                "elements" => Some(tensors()?.iter().map(|it| it.elements()).sum()),
                "bytes" => tensors().map(|_| inputs.bytes([at])),
                _ => inputs.number(at),
            }
        };
        let first = (0..inputs.count()).find_map(|at| inputs.tensors(at).first());
        Some(Need {
            flops: ez_eval(&formula.flops, &mut call).ok()?,
            bytes: ez_eval(&formula.bytes, &mut call).ok()?,
            multiplies: first.map(|it| it.dtype).filter(|_| formula.products),
        })
    }
}

fn check(expression: &str) -> Result<()> {
    let mut call =
        |name: &str, all: Vec<f64>| FUNCTIONS.contains(&(name, all.len())).then_some(1.0);
    ez_eval(expression, &mut call).map(drop).map_err(|error| match error {
        fasteval::Error::Undefined(name) => anyhow!(
            "`{name}` is none of size(input, dimension), elements(input), bytes(input) and scalar(input)"
        ),
        _ => anyhow!("`{expression}` is no arithmetic expression"),
    })
}
