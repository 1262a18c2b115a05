//! Reads the arguments of an operator, each of which is a `c10::IValue`.

use std::slice;

use super::Reader;
use super::callbacks::RecordFunction;
use crate::sys::Library;

const VALUE_SIZE: usize = 16;
const TAG: usize = 8;
/// A careful reader takes no longer list for true.
const MOST_IN_PROBE: usize = 16;

type Array = extern "C" fn(usize, &mut *const i64) -> i32;

/// The `aoti_torch_*` functions are torch's stable C interface, and return 0 on success.
#[derive(Clone)]
pub struct Values {
    pub reader: Reader,
    /// The address of `UndefinedTensorImpl::_singleton`.
    undefined: usize,
    is_tensor_list: extern "C" fn(usize) -> bool,
    dimensions: extern "C" fn(usize, &mut i64) -> i32,
    sizes: Array,
    strides: Array,
    elements: extern "C" fn(usize, &mut i64) -> i32,
    dtype: extern "C" fn(usize, &mut i32) -> i32,
}

impl Values {
    pub fn load(torch: &Library, reader: Reader) -> Result<Self, String> {
        // SAFETY: each type matches the declaration in ivalue.h or in aoti_torch/c/shim.h.
        unsafe {
            Ok(Self {
                reader,
                undefined: torch.function(c"_ZN3c1019UndefinedTensorImpl10_singletonE")?,
                is_tensor_list: torch.function(c"_ZNK3c106IValue12isTensorListEv")?,
                dimensions: torch.function(c"aoti_torch_get_dim")?,
                sizes: torch.function(c"aoti_torch_get_sizes")?,
                strides: torch.function(c"aoti_torch_get_strides")?,
                elements: torch.function(c"aoti_torch_get_numel")?,
                dtype: torch.function(c"aoti_torch_get_dtype")?,
            })
        }
    }

    /// Only a range that is beginning has them, and only if a callback needs them.
    pub fn inputs<'a>(&'a self, record: &'a RecordFunction) -> List<'a> {
        let array = record.address() + self.reader.layout.inputs;
        self.list(self.reader.read(array), self.reader.read(array + 8))
    }

    /// The items of a `std::vector`.
    pub(super) fn vector(&self, address: usize) -> List<'_> {
        let [start, end]: [usize; 2] = self.reader.read(address);
        self.list(start, end.wrapping_sub(start) / VALUE_SIZE)
    }

    fn list(&self, start: usize, length: usize) -> List<'_> {
        let is_wild = self.reader.is_careful && length > MOST_IN_PROBE;
        List {
            torch: self,
            start,
            length: if is_wild { 0 } else { length },
        }
    }
}

#[derive(Clone, Copy)]
pub struct List<'a> {
    torch: &'a Values,
    start: usize,
    length: usize,
}

impl<'a> List<'a> {
    pub fn iter(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        (0..self.length).map(move |index| Value {
            torch: self.torch,
            address: self.start.wrapping_add(index * VALUE_SIZE),
        })
    }

    pub(super) fn last(self, length: usize) -> Option<Self> {
        Some(Self {
            start: self.start + self.length.checked_sub(length)? * VALUE_SIZE,
            length,
            ..self
        })
    }
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    torch: &'a Values,
    address: usize,
}

impl<'a> Value<'a> {
    /// Its number or its pointer, if it has that tag.
    fn target(self, tag: usize) -> Option<usize> {
        let reader = &self.torch.reader;
        let own: u32 = reader.read(self.address.wrapping_add(TAG));
        (own as usize == tag).then(|| reader.read(self.address))
    }

    /// `None` for an undefined one too.
    pub fn tensor(self) -> Option<Tensor<'a>> {
        let body = self.target(self.torch.reader.layout.tensor_tag)?;
        (body != self.torch.undefined).then_some(Tensor { value: self, body })
    }

    pub fn int(self) -> Option<i64> {
        Some(self.target(self.torch.reader.layout.int_tag)? as i64)
    }

    pub fn bool(self) -> Option<bool> {
        Some(self.target(self.torch.reader.layout.bool_tag)? as u8 != 0)
    }

    pub fn list(self) -> Option<List<'a>> {
        let layout = &self.torch.reader.layout;
        let list = self.target(layout.list_tag)?;
        Some(self.torch.vector(list.wrapping_add(layout.items)))
    }

    pub fn is_tensor_list(self) -> bool {
        (self.torch.is_tensor_list)(self.address)
    }

    /// The address of the C++ object that it wraps, such as a process group.
    pub fn wrapped(self) -> Option<usize> {
        let layout = &self.torch.reader.layout;
        let slots = self.target(layout.object_tag)?.wrapping_add(layout.slots);
        (self.torch.vector(slots).iter().next()?).target(layout.capsule_tag)
    }
}

#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    /// It starts with the `at::Tensor`.
    value: Value<'a>,
    /// The address of its `TensorImpl`.
    pub body: usize,
}

impl<'a> Tensor<'a> {
    /// Its set of dispatch keys.
    pub fn keys(self) -> usize {
        let reader = &self.value.torch.reader;
        reader.read(self.body.wrapping_add(reader.layout.keys))
    }

    pub fn is_nested(self) -> bool {
        self.keys() & self.value.torch.reader.layout.nested_mask != 0
    }

    pub fn is_sparse(self) -> bool {
        self.keys() & self.value.torch.reader.layout.sparse_mask != 0
    }

    fn has_either(self, bits: [usize; 2]) -> bool {
        let byte = |at| (self.value.torch.reader).read::<u8>(self.body.wrapping_add(at));
        (bits.into_iter()).any(|bit| byte(bit / 8) >> (bit % 8) & 1 == 1)
    }

    /// Torch would refuse to tell its sizes, as they are symbolic, or would ask Python for them.
    pub fn hides_sizes(self) -> bool {
        let layout = &self.value.torch.reader.layout;
        self.has_either([layout.symbolic_bit, layout.python_sizes_bit])
    }

    fn ask<T>(self, question: extern "C" fn(usize, &mut T) -> i32, mut answer: T) -> Option<T> {
        (question(self.value.address, &mut answer) == 0).then_some(answer)
    }

    fn for_each_dimension(self, question: Array) -> Option<&'a [i64]> {
        let length = usize::try_from(self.ask(self.value.torch.dimensions, 0)?).ok()?;
        if length == 0 {
            return Some(&[]);
        }
        let start = self.ask(question, std::ptr::null())?;
        // SAFETY: a tensor has one for each dimension, and keeps them while it is an argument.
        Some(unsafe { slice::from_raw_parts(start, length) })
    }

    /// It must neither be nested nor hide its sizes.
    pub fn sizes(self) -> Option<&'a [i64]> {
        self.for_each_dimension(self.value.torch.sizes)
    }

    /// `None` for all but a plain, dense tensor.
    pub fn strides(self) -> Option<&'a [i64]> {
        let (torch, layout) = (self.value.torch, &self.value.torch.reader.layout);
        let is_plain = self.keys() & layout.dense_mask != 0
            && !self.has_either([layout.custom_strides_bit, layout.custom_sizes_bit])
            && !self.hides_sizes();
        is_plain.then(|| self.for_each_dimension(torch.strides))?
    }

    pub fn elements(self) -> Option<u64> {
        self.ask(self.value.torch.elements, 0)?.try_into().ok()
    }

    /// Its `c10::ScalarType`.
    pub fn dtype(self) -> Option<u8> {
        self.ask(self.value.torch.dtype, 0)?.try_into().ok()
    }
}
