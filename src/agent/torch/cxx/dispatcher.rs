//! Gives an operator a kernel at the dispatch key `BackendSelect`, which shows its arguments to an
//! observer and passes the call on.

use std::arch::naked_asm;
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::slice;
use std::sync::OnceLock;

use super::values::{List, Values};
use crate::sys::{self, Library, Text};

/// By ABI: the constructor of a `std::string`, and `Dispatcher::registerImpl`.
const OLD_ABI: [&CStr; 2] = [
    c"_ZNSsC1EPKcRKSaIcE",
    c"_ZN3c1010Dispatcher12registerImplENS_12OperatorNameESt8optionalINS_11DispatchKeyEENS_14KernelFunctionES2_INS_4impl12CppSignatureEESt10unique_ptrINS_14FunctionSchemaESt14default_deleteISA_EESs",
];
const NEW_ABI: [&CStr; 2] = [
    c"_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEC1EPKcRKS3_",
    c"_ZN3c1010Dispatcher12registerImplENS_12OperatorNameESt8optionalINS_11DispatchKeyEENS_14KernelFunctionES2_INS_4impl12CppSignatureEESt10unique_ptrINS_14FunctionSchemaESt14default_deleteISA_EENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
];

static DISPATCHER: OnceLock<Dispatcher> = OnceLock::new();
/// It takes no lock to read, so a forked child can.
static WATCHED: [OnceLock<Watched>; 128] = [const { OnceLock::new() }; _];

struct Watched {
    /// The address of its `OperatorEntry`.
    entry: usize,
    arguments: usize,
    observer: Box<dyn Fn(List) + Send + Sync>,
}

/// Room for a C++ object that is returned. Its size makes Rust pass its address, as C++ expects.
#[repr(C)]
struct Returned<T>(MaybeUninit<[T; 64]>);

/// A `std::optional`.
#[repr(C)]
struct Optional<T>(T, bool);

/// Room for a C++ object that is passed. C++ passes its address, and leaves it to the caller.
type Passed = [usize; 8];

type Register = extern "C" fn(
    dispatcher: usize,
    name: *mut Passed,
    key: Optional<u16>,
    kernel: *mut Passed,
    signature: Optional<usize>,
    schema: *mut Passed,
    debug: *mut Passed,
) -> Returned<usize>;

pub struct Dispatcher {
    values: Values,
    address: usize,
    /// For each functionality: its first index in an operator's kernels, and its mask of backends.
    places: Vec<[u16; 2]>,
    find: extern "C" fn(usize, Text, Text) -> Returned<usize>,
    make_string: extern "C" fn(*mut Passed, Text, &u8),
    register: Register,
    /// It throws, so it must only be jumped to.
    report_error: usize,
}

impl Dispatcher {
    /// Fails unless the layout leads to the kernels that torch itself chooses.
    pub fn start(torch: &Library, mut values: Values) -> Result<(), String> {
        values.reader.is_careful = true;
        let layout = &values.reader.layout;
        let [make_string, register] = match layout.string_size {
            8 => OLD_ABI,
            _ => NEW_ABI,
        };
        // SAFETY: each type matches the declaration in Dispatcher.h or DispatchKeySet.h.
        let (mut dispatcher, choose) = unsafe {
            let singleton: extern "C" fn() -> usize =
                torch.function(c"_ZN3c1010Dispatcher13realSingletonEv")?;
            let places: extern "C" fn() -> Returned<[u16; 2]> =
                torch.function(c"_ZN3c1038initializeFunctionalityOffsetsAndMasksEv")?;
            let (places, count) = (places(), highest(layout.after_mask >> layout.backends) + 1);
            let dispatcher = Self {
                places: slice::from_raw_parts(places.0.as_ptr().cast(), count.min(64)).to_vec(),
                values,
                address: singleton(),
                find: torch.function(c"_ZN3c1010Dispatcher17findSchemaOrThrowEPKcS2_")?,
                make_string: torch.function(make_string)?,
                register: torch.function(register)?,
                report_error: torch
                    .function(c"_ZNK3c104impl13OperatorEntry11reportErrorENS_11DispatchKeyE")?,
            };
            let choose = torch.function(
                c"_ZNK3c104impl13OperatorEntry25computeDispatchTableEntryERKNS_10DispatcherENS_11DispatchKeyE",
            )?;
            (dispatcher, choose)
        };
        dispatcher.check(choose)?;
        dispatcher.values.reader.is_careful = false;
        DISPATCHER.get_or_init(|| dispatcher);
        Ok(())
    }

    fn check(&self, choose: extern "C" fn(usize, usize, u16) -> usize) -> Result<(), String> {
        let (reader, name) = (&self.values.reader, c"aten::add");
        let entry = self.entry(name.into(), c"Tensor".into());
        let names = [0, reader.layout.string_size].map(|at| sys::bytes(reader.string(entry + at)));
        // A functor, and the boxed and the unboxed function.
        let kernel = |address| reader.read::<[usize; 3]>(address);
        let agrees = |keys| {
            let (ours, key) = self.kernel(entry, keys);
            kernel(ours) == kernel(choose(entry, self.address, key))
        };
        let backends = reader.layout.backends;
        let functionalities =
            (1..reader.layout.first_keys.len()).map(|at| 1 << (backends + at - 1));
        let mut sets = functionalities.flat_map(|bit| (0..backends).map(move |on| bit | 1 << on));
        let has_backends = |place: &[u16; 2]| place[1].count_ones() as usize == backends;
        if names == [name.to_bytes(), b"Tensor"]
            && self.places.get(1).is_some_and(has_backends)
            && sets.all(agrees)
        {
            return Ok(());
        }
        Err("the probe did not find an operator's kernels".to_owned())
    }

    fn entry(&self, name: Text, overload: Text) -> usize {
        let handle = (self.find)(self.address, name, overload);
        // SAFETY: an `OperatorHandle` starts with that address, and owns nothing.
        unsafe { handle.0.as_ptr().cast::<usize>().read() }
    }

    /// The address of the `KernelFunction` for a set of keys, and the key that decides.
    fn kernel(&self, entry: usize, keys: usize) -> (usize, u16) {
        let layout = &self.values.reader.layout;
        let functionality = highest(keys >> layout.backends);
        let [first, mask] = self.places[functionality].map(usize::from);
        let backend = highest((keys & mask) >> 1);
        let first_key = layout.first_keys.get(functionality).copied();
        (
            entry + layout.kernels + (first + backend) * layout.kernel_size,
            first_key.unwrap_or(functionality as u16) + backend as u16,
        )
    }

    /// The kernel stays for as long as the process does.
    fn add_kernel(&self, name: Text, overload: Text) {
        let layout = &self.values.reader.layout;
        let [names, kernel, schema, debug]: [*mut Passed; 4] =
            [(); 4].map(|()| Box::into_raw(Box::new([0; _])));
        let second = names.wrapping_byte_add(layout.string_size);
        for (place, text) in [
            (names, name),
            (second, overload),
            (debug, c"optrace".into()),
        ] {
            (self.make_string)(place, text, &0);
        }
        // SAFETY: it comes from a box. A `KernelFunction` with only a boxed function is 0 elsewhere.
        unsafe { (*kernel)[1] = pass_on as *const () as usize };
        let key = Optional(layout.first_keys.len() as u16, true);
        let signature = Optional(0, false);
        (self.register)(self.address, names, key, kernel, signature, schema, debug);
    }
}

/// Counts from 1, and gives 0 for no bit.
fn highest(bits: usize) -> usize {
    (usize::BITS - bits.leading_zeros()) as usize
}

/// The operator must exist, take so many arguments, and have no kernel at that key. One call is made
/// at a time.
pub fn watch(
    name: Text,
    overload: Text,
    arguments: usize,
    observer: impl Fn(List) + Send + Sync + 'static,
) {
    let free = WATCHED.iter().find(|place| place.get().is_none());
    if let Some((dispatcher, free)) = DISPATCHER.get().zip(free) {
        free.get_or_init(|| Watched {
            entry: dispatcher.entry(name, overload),
            arguments,
            observer: Box::new(observer),
        });
        dispatcher.add_kernel(name, overload);
    }
}

/// Takes a boxed kernel's arguments, and makes them those of the function that it returns.
extern "C" fn observe(call: &mut [usize; 4]) -> usize {
    let dispatcher = DISPATCHER.wait();
    let (reader, [_, handle, keys, stack]) = (&dispatcher.values.reader, *call);
    let entry = reader.read(handle);
    if let Some(watched) = (WATCHED.iter().map_while(OnceLock::get)).find(|it| it.entry == entry)
        && let Some(arguments) = dispatcher.values.vector(stack).last(watched.arguments)
    {
        (watched.observer)(arguments);
    }
    let keys = keys & reader.layout.after_mask;
    let (kernel, key) = dispatcher.kernel(entry, keys);
    let [functor, function] = reader.read(kernel);
    if function == 0 {
        *call = [entry, key.into(), 0, 0];
        return dispatcher.report_error;
    }
    *call = [functor, handle, keys, stack];
    function
}

/// The kernel. It jumps to the next one, so no frame of ours is in the way if that throws.
#[unsafe(naked)]
extern "C" fn pass_on() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "push rax", "push rcx", "push rdx", "push rsi", "push rdi",
        ".cfi_adjust_cfa_offset 40",
        "mov rdi, rsp",
        "call {}",
        "pop rdi", "pop rsi", "pop rdx", "pop rcx", "pop r11",
        ".cfi_adjust_cfa_offset -40",
        "jmp rax",
        ".cfi_endproc",
        sym observe,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-48]!",
        ".cfi_def_cfa_offset 48", ".cfi_offset x29, -48", ".cfi_offset x30, -40",
        "mov x29, sp",
        "stp x0, x1, [sp, #16]", "stp x2, x3, [sp, #32]",
        "add x0, sp, #16",
        "bl {}",
        "mov x16, x0",
        "ldp x0, x1, [sp, #16]", "ldp x2, x3, [sp, #32]",
        "ldp x29, x30, [sp], #48",
        ".cfi_def_cfa_offset 0", ".cfi_restore x29", ".cfi_restore x30",
        "br x16",
        ".cfi_endproc",
        sym observe,
    );
}
