//! One spelling for a kernel's name, whichever tool wrote it: torch.profiler's.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::LazyLock;

type Demangle =
    unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut c_int) -> *mut c_char;

const RTLD_LAZY: c_int = 1;

#[allow(unsafe_code)]
unsafe extern "C" {
    fn dlopen(file: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> Option<Demangle>;
    fn free(memory: *mut c_char);
}

/// torch.profiler's demangler is the C++ runtime's. Others spell lambdas and literals differently.
static DEMANGLE: LazyLock<Option<Demangle>> = LazyLock::new(|| {
    // SAFETY: the names are C strings, the library is never closed, and the type is the Itanium ABI's.
    #[allow(unsafe_code)]
    unsafe {
        let runtime = dlopen(c"libstdc++.so.6".as_ptr(), RTLD_LAZY);
        (!runtime.is_null()).then(|| dlsym(runtime, c"__cxa_demangle".as_ptr()))?
    }
});

/// Without the ending of AMD's symbols.
pub fn bare(name: &str) -> &str {
    let name = name.trim();
    let shorter = name
        .strip_suffix(" [clone .kd]")
        .or_else(|| name.strip_suffix(".kd"));
    shorter.map_or(name, bare)
}

/// Bare, and demangled if it can be.
pub fn normal(name: &str) -> String {
    let name = bare(name);
    // Short plain names are also the manglings of types: `f` is `float`.
    if !name.starts_with("_Z") {
        return name.to_owned();
    }
    let (Some(demangle), Ok(symbol)) = (*DEMANGLE, CString::new(name)) else {
        let demangled = cpp_demangle::Symbol::new(name)
            .ok()
            .and_then(|it| it.demangle().ok());
        return demangled.unwrap_or_else(|| name.to_owned());
    };
    // SAFETY: given no buffer, it returns null or a C string from malloc.
    #[allow(unsafe_code)]
    unsafe {
        let text = demangle(symbol.as_ptr(), ptr::null_mut(), ptr::null_mut(), &mut 0);
        let demangled = (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into());
        free(text);
        demangled.unwrap_or_else(|| name.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::normal;

    #[test]
    fn every_form_of_a_name_becomes_torch_profilers() {
        for name in [
            "_Z4fillILm2EEvPf",
            "_Z4fillILm2EEvPf.kd",
            "void fill<2ul>(float*) [clone .kd]",
            " void fill<2ul>(float*)",
        ] {
            assert_eq!(normal(name), "void fill<2ul>(float*)");
        }
        assert_eq!(["f.kd", "_Z", "Cijk_A"].map(normal), ["f", "_Z", "Cijk_A"]);
    }
}
