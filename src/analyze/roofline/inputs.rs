//! An operator's inputs, from the texts of its details. They are JSON in our traces, and in those
//! of torch.profiler the same lists without quotes.

use std::iter;

/// Deeper lists are no shapes.
const MOST_DEPTH: usize = 4;

#[derive(Debug, Clone)]
enum Item<'a> {
    Word(&'a str),
    List(Vec<Item<'a>>),
}

impl<'a> Item<'a> {
    fn take(text: &mut &'a str, depth: usize) -> Option<Self> {
        let Some(mut rest) = text.strip_prefix('[') else {
            let (word, rest) = text.split_at(text.find([',', ']'])?);
            *text = rest;
            return Some(Self::Word(word.trim_matches(['"', ' '])));
        };
        let mut items = Vec::new();
        let mut has_more = !rest.starts_with(']');
        while has_more {
            items.push(Self::take(&mut rest, depth.checked_sub(1)?)?);
            has_more = rest.starts_with(',');
            rest = &rest[usize::from(has_more)..];
        }
        *text = rest.strip_prefix(']')?;
        Some(Self::List(items))
    }

    /// The items of the list that `text` is, or none.
    fn all(text: Option<&'a str>) -> Vec<Self> {
        match text.and_then(|mut text| Self::take(&mut text, MOST_DEPTH)) {
            Some(Self::List(items)) => items,
            _ => Vec::new(),
        }
    }

    fn number(&self) -> Option<f64> {
        match self {
            Self::Word("true") => Some(1.0),
            Self::Word("false") => Some(0.0),
            Self::Word(word) => word.parse::<i64>().ok().map(|it| it as f64),
            Self::List(_) => None,
        }
    }

    fn numbers(&self) -> Option<Vec<f64>> {
        match self {
            Self::List(items) => items.iter().map(Self::number).collect(),
            word => word.number().map(|it| vec![it]),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Dtype {
    /// As Python spells it, but all floats of one byte are `float8`.
    pub name: &'static str,
    pub bytes: f64,
}

impl Dtype {
    pub const BOOL: Self = Self {
        name: "bool",
        bytes: 1.0,
    };

    pub const FLOAT32: Self = Self {
        name: "float32",
        bytes: 4.0,
    };

    fn named(word: &str) -> Option<Self> {
        let (name, bytes) = match word {
            "float32" | "float" => ("float32", 4),
            "float64" | "double" => ("float64", 8),
            "float16" | "c10::Half" => ("float16", 2),
            "bfloat16" | "c10::BFloat16" => ("bfloat16", 2),
            "complex64" | "c10::complex<float>" => ("complex64", 8),
            "complex128" | "c10::complex<double>" => ("complex128", 16),
            "int64" | "long int" | "long" => ("int64", 8),
            "int32" | "int" => ("int32", 4),
            "int16" | "short int" | "short" => ("int16", 2),
            "int8" | "signed char" => ("int8", 1),
            "uint8" | "unsigned char" => ("uint8", 1),
            "bool" => ("bool", 1),
            _ if word.starts_with("float8") || word.starts_with("c10::Float8") => ("float8", 1),
            _ => return None,
        };
        let bytes = f64::from(bytes);
        Some(Self { name, bytes })
    }

    pub fn has_fractions(self) -> bool {
        self.kind() >= 2
    }

    /// Of two tensors' types, a result has the one that ranks higher.
    pub fn rank(&self) -> (u8, u8) {
        (self.kind(), self.bytes as u8)
    }

    /// Truth values, integers, floats and complex numbers, in the order in which torch promotes them.
    pub fn kind(self) -> u8 {
        match self.name {
            "bool" => 0,
            name if name.contains("float") => 2,
            name if name.starts_with("complex") => 3,
            _ => 1,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Tensor {
    pub sizes: Vec<f64>,
    pub dtype: Dtype,
    /// The bytes that it holds, which are fewer than its sizes say if it is broadcast.
    pub bytes: f64,
}

impl Tensor {
    /// `strides` is given only if some input is broadcast or not dense.
    fn new(shape: &Item, dtype: &str, strides: Option<&Item>) -> Option<Self> {
        let (Item::List(_), Some(sizes)) = (shape, shape.numbers()) else {
            return None;
        };
        let strides = strides.map_or(Some(vec![1.0; sizes.len()]), Item::numbers)?;
        if strides.len() != sizes.len() || sizes.iter().any(|&size| size < 0.0) {
            return None;
        }
        let held = |(&size, stride): (&f64, f64)| if stride == 0.0 { size.min(1.0) } else { size };
        let dtype = Dtype::named(dtype)?;
        let bytes = iter::zip(&sizes, strides).map(held).product::<f64>() * dtype.bytes;
        Some(Self {
            sizes,
            dtype,
            bytes,
        })
    }

    pub fn elements(&self) -> f64 {
        self.sizes.iter().product()
    }

    /// The bytes of a new tensor like it.
    pub fn dense_bytes(&self) -> f64 {
        self.elements() * self.dtype.bytes
    }

    /// A negative `dimension` counts from the last.
    pub fn size(&self, dimension: isize) -> Option<f64> {
        let from = if dimension < 0 { self.sizes.len() } else { 0 };
        self.sizes.get(from.checked_add_signed(dimension)?).copied()
    }
}

#[derive(Debug, Clone)]
enum Input {
    Tensor(Tensor),
    Tensors(Vec<Tensor>),
    Numbers(Vec<f64>),
    Other,
}

impl Input {
    /// `None` for a tensor whose size in memory cannot be told.
    fn new(shape: &Item, dtype: &Item, strides: Option<&Item>) -> Option<Self> {
        match (shape, dtype) {
            (Item::List(shapes), Item::List(dtypes)) => {
                let each = iter::zip(shapes, dtypes).enumerate().map(|(at, pair)| {
                    let strides = match strides {
                        Some(Item::List(all)) => all.get(at),
                        other => other,
                    };
                    match pair {
                        (shape, Item::Word(dtype)) => Tensor::new(shape, dtype, strides),
                        _ => None,
                    }
                });
                each.collect::<Option<_>>().map(Self::Tensors)
            }
            (_, Item::Word("" | "null" | "Scalar" | "ScalarList" | "GenericList")) => {
                Some(Self::Other)
            }
            (_, Item::Word(dtype)) => Tensor::new(shape, dtype, strides).map(Self::Tensor),
            _ => None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Inputs(Vec<Input>);

impl Inputs {
    /// `None` unless each tensor is dense, and has a known shape and type.
    pub fn parse([shapes, dtypes, strides, scalars]: [Option<&str>; 4]) -> Option<Self> {
        let [shapes, dtypes, strides, scalars] = [shapes, dtypes, strides, scalars].map(Item::all);
        if shapes.is_empty() || shapes.len() != dtypes.len() {
            return None;
        }
        let each = iter::zip(&shapes, &dtypes).enumerate();
        let each = each.map(
            |(at, (shape, dtype))| match scalars.get(at).and_then(Item::numbers) {
                Some(numbers) => Some(Input::Numbers(numbers)),
                None => Input::new(shape, dtype, strides.get(at)),
            },
        );
        each.collect::<Option<_>>().map(Self)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn tensor(&self, at: usize) -> Option<&Tensor> {
        match self.0.get(at)? {
            Input::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// The tensors of that input, be it one or a list.
    pub fn tensors(&self, at: usize) -> &[Tensor] {
        match self.0.get(at) {
            Some(Input::Tensor(tensor)) => std::slice::from_ref(tensor),
            Some(Input::Tensors(tensors)) => tensors,
            _ => &[],
        }
    }

    /// The bytes that the tensors of those inputs hold.
    pub fn bytes(&self, places: impl IntoIterator<Item = usize>) -> f64 {
        let tensors = places.into_iter().flat_map(|at| self.tensors(at));
        tensors.map(|it| it.bytes).sum()
    }

    /// An integer, a truth value, or a list of those.
    pub fn numbers(&self, at: usize) -> Option<&[f64]> {
        match self.0.get(at)? {
            Input::Numbers(numbers) => Some(numbers),
            _ => None,
        }
    }

    pub fn number(&self, at: usize) -> Option<f64> {
        self.numbers(at)?.first().copied()
    }

    pub fn flag(&self, at: usize) -> Option<bool> {
        Some(self.number(at)? != 0.0)
    }

    /// The calls that a `_foreach_` operator stands for, each with one tensor of every list.
    pub fn each(&self) -> impl Iterator<Item = Self> {
        (0..self.tensors(0).len()).map(|turn| {
            let own = |input: &Input| match input {
                Input::Tensors(all) => all.get(turn).cloned().map_or(Input::Other, Input::Tensor),
                other => other.clone(),
            };
            Self(self.0.iter().map(own).collect())
        })
    }
}
