//! C strings. A pointer that may be null crosses the C interface as an `Option<Text>`.

use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::ptr::NonNull;

unsafe extern "C" {
    safe fn strcmp(left: Text, right: Text) -> c_int;
}

/// A C string whose length has not been measured.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text<'a>(NonNull<c_char>, PhantomData<&'a CStr>);

// SAFETY: it is a `&CStr` without the length.
unsafe impl Send for Text<'_> {}
// SAFETY: as above.
unsafe impl Sync for Text<'_> {}

impl<'a> Text<'a> {
    /// # Safety
    /// The address is 0, or that of a C string that outlives `'a`.
    pub unsafe fn at(address: usize) -> Option<Self> {
        Some(Self(NonNull::new(address as *mut c_char)?, PhantomData))
    }

    pub fn address(self) -> usize {
        self.0.addr().get()
    }

    pub fn as_c_str(self) -> &'a CStr {
        // SAFETY: that is what this type stands for.
        unsafe { CStr::from_ptr(self.0.as_ptr()) }
    }

    pub fn bytes(self) -> &'a [u8] {
        self.as_c_str().to_bytes()
    }

    #[inline(always)]
    pub fn equals(self, other: &CStr) -> bool {
        strcmp(self, other.into()) == 0
    }
}

impl<'a> From<&'a CStr> for Text<'a> {
    #[inline(always)]
    fn from(text: &'a CStr) -> Self {
        Self(NonNull::from(text).cast(), PhantomData)
    }
}

impl Default for Text<'_> {
    #[inline(always)]
    fn default() -> Self {
        c"".into()
    }
}

/// A null pointer has no bytes.
pub fn bytes(text: Option<Text<'_>>) -> &[u8] {
    text.unwrap_or_default().bytes()
}
