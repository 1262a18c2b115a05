//! Finds ROCTX or NVTX at run time, and wraps the calls that we make.

use std::ffi::{CStr, CString, c_int};
use std::{env, fs};

use crate::protocol::settings::{CLOSED_RANGE, PASSED_RANGE, SELECTED_RANGE, TURNS_DOMAIN};
use crate::sys::{Library, Text, loader};

#[derive(Clone, Copy)]
pub enum Kind {
    Roctx,
    Nvtx,
}

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes<'a> {
    version: u16,
    size: u16,
    category: u32,
    colour: [u32; 2],
    payload_type: i32,
    reserved: i32,
    payload: u64,
    message_type: i32,
    message: Text<'a>,
}

impl<'a> Attributes<'a> {
    fn new(text: &'a CStr, payload: u64) -> Self {
        Self {
            version: NVTX_VERSION,
            size: size_of::<Self>() as u16,
            category: 0,
            colour: [0; 2],
            payload_type: UNSIGNED_PAYLOAD,
            reserved: 0,
            payload,
            message_type: ASCII_MESSAGE,
            message: text.into(),
        }
    }
}

/// An NVTX domain, which has its own stack of ranges.
struct Domain {
    handle: usize,
    push: extern "C" fn(usize, &Attributes) -> c_int,
    pop: extern "C" fn(usize) -> c_int,
}

const NVTX_VERSION: u16 = 3;
const UNSIGNED_PAYLOAD: i32 = 1;
const ASCII_MESSAGE: i32 = 1;

/// Takes a thread's id, or 0 for all.
type Control = extern "C" fn(u64) -> c_int;

/// Both libraries copy the texts that they are given.
pub struct Annotator {
    push: extern "C" fn(Text) -> c_int,
    pop: extern "C" fn() -> c_int,
    /// Only NVTX has these.
    push_with: Option<extern "C" fn(&Attributes) -> c_int>,
    start: Option<extern "C" fn(Text) -> u64>,
    turns: Option<Domain>,
    /// Only rocprofiler-sdk's ROCTX has these.
    pause: Option<Control>,
    resume: Option<Control>,
}

impl Kind {
    /// Where to look after the global scope, best first.
    fn candidates(self) -> Vec<String> {
        let root = |variable, default: &str| env::var(variable).unwrap_or_else(|_| default.into());
        let beside = |library| {
            let path = fs::canonicalize(loader::path_of(library)?).ok()?;
            Some(format!("{}/", path.parent()?.display()))
        };
        let mut folders = vec![String::new()];
        let names: &[&str] = match self {
            Self::Roctx => {
                folders.extend(beside("libamdhip64"));
                folders.push(root("ROCM_PATH", "/opt/rocm") + "/lib/");
                &[
                    "librocprofiler-sdk-roctx.so.1",
                    "librocprofiler-sdk-roctx.so",
                    "libroctx64.so.4",
                    "libroctx64.so",
                ]
            }
            Self::Nvtx => {
                // CUDA 13's wheels share one folder, and CUDA 12's have one each.
                let runtime = beside("libcudart").into_iter();
                folders.extend(runtime.flat_map(|own| [own.clone(), own + "../../nvtx/lib/"]));
                folders.push(root("CUDA_HOME", "/usr/local/cuda") + "/lib64/");
                &["libnvtx3interop.so.1", "libnvToolsExt.so.1"]
            }
        };
        let places = |name| folders.iter().map(move |folder| format!("{folder}{name}"));
        names.iter().flat_map(places).collect()
    }

    fn missing(self) -> &'static str {
        match self {
            Self::Roctx => {
                "ROCTX bindings not found, so no live ranges are opened: neither \
                 librocprofiler-sdk-roctx nor libroctx64 can be loaded. Cure: install ROCm's \
                 rocprofiler-sdk, and set ROCM_PATH or LD_LIBRARY_PATH."
            }
            Self::Nvtx => {
                "NVTX bindings not found, so no live ranges are opened: neither libnvtx3interop \
                 nor libnvToolsExt can be loaded. Cure: install the pip package nvidia-nvtx (or \
                 nvidia-nvtx-cu12), or set CUDA_HOME or LD_LIBRARY_PATH."
            }
        }
    }
}

impl Annotator {
    /// The global scope comes first: rocprofv3 hears only the library that it has preloaded.
    pub fn load(kind: Kind, takes_turns: bool) -> Result<Self, &'static str> {
        let opened = (kind.candidates().into_iter()).filter_map(|path| Library::open(&path).ok());
        [Library::program()]
            .into_iter()
            .chain(opened)
            .find_map(|library| Self::bind(kind, takes_turns, &library).ok())
            .ok_or(kind.missing())
    }

    #[expect(unsafe_code)]
    fn bind(kind: Kind, takes_turns: bool, library: &Library) -> Result<Self, String> {
        // SAFETY: each type matches the declaration in roctx.h or nvToolsExt.h.
        unsafe {
            Ok(match kind {
                Kind::Roctx => Self {
                    push: library.function(c"roctxRangePushA")?,
                    pop: library.function(c"roctxRangePop")?,
                    push_with: None,
                    start: None,
                    turns: None,
                    pause: library.function(c"roctxProfilerPause").ok(),
                    resume: library.function(c"roctxProfilerResume").ok(),
                },
                Kind::Nvtx => Self {
                    push: library.function(c"nvtxRangePushA")?,
                    pop: library.function(c"nvtxRangePop")?,
                    push_with: Some(library.function(c"nvtxRangePushEx")?),
                    start: library.function(c"nvtxRangeStartA").ok(),
                    turns: if takes_turns {
                        let create: extern "C" fn(Text) -> usize =
                            library.function(c"nvtxDomainCreateA")?;
                        let name = CString::new(TURNS_DOMAIN).unwrap_or_default();
                        Some(Domain {
                            handle: create(Text::from(&*name)),
                            push: library.function(c"nvtxDomainRangePushEx")?,
                            pop: library.function(c"nvtxDomainRangePop")?,
                        })
                    } else {
                        None
                    },
                    pause: None,
                    resume: None,
                },
            })
        }
    }

    /// ROCTX has no place for the payload.
    pub fn push(&self, text: &CStr, payload: u64) {
        match self.push_with {
            Some(push) => push(&Attributes::new(text, payload)),
            None => (self.push)(text.into()),
        };
    }

    pub fn pop(&self) {
        (self.pop)();
    }

    /// Tells a tool that filters by NVTX range that this thread enters or leaves the selection.
    pub fn select(&self, entering: bool) {
        match (self.push_with, entering) {
            (None, _) => {}
            (Some(_), false) => self.pop(),
            (Some(_), true) => {
                let name = CString::new(SELECTED_RANGE).unwrap_or_default();
                (self.push)(Text::from(&*name));
            }
        }
    }

    /// Tells ncu to pass over this thread's kernels, or to measure them again.
    pub fn pass_over(&self, on: bool) {
        let Some(domain) = &self.turns else { return };
        if on {
            let name = CString::new(PASSED_RANGE).unwrap_or_default();
            (domain.push)(domain.handle, &Attributes::new(&name, 0));
        } else {
            (domain.pop)(domain.handle);
        }
    }

    /// Tells a tool that lists NVTX ranges that the window has closed, for all threads.
    pub fn mark_closed(&self) {
        if let Some(start) = self.start {
            let name = CString::new(CLOSED_RANGE).unwrap_or_default();
            start(Text::from(&*name));
        }
    }

    pub fn can_pause(&self) -> bool {
        self.pause.is_some()
    }

    /// Resumes or pauses rocprofv3, for all threads.
    pub fn collect(&self, on: bool) {
        if let Some(control) = if on { self.resume } else { self.pause } {
            control(0);
        }
    }
}
