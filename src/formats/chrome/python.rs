//! The Python frames of `with_stack=True`, which give ranges and calls their lines.
//!
//! A frame is named `folder/file.py(12): function`. Its line is the function's first, and torch has
//! cut from its path the folder on `sys.path`. So only a list can tell a library from the user's code.

use std::cmp::Reverse;

use anyhow::Result;

use super::event::Event;
use crate::formats::operators::{MODULE_PREFIX, Order};
use crate::trace::{Process, Region, Tables, Text, Time};

/// Our own recordings leave torch's lines out too, and those of the standard library help nobody.
const PASSED_OVER: &str = "torch functorch torchgen triton _collections_abc _weakrefset abc ast asyncio \
    codecs collections concurrent contextlib copy copyreg ctypes dataclasses dis enum functools genericpath \
    importlib inspect json linecache logging multiprocessing os pathlib pickle posixpath queue random re runpy \
    selectors socket ssl subprocess tempfile threading traceback types typing typing_extensions warnings weakref";
const LIBRARIES: &str = "IPython PIL accelerate aiter apex bitsandbytes composer datasets deepspeed diffusers \
    einops fairscale fairseq flash_attn flashinfer huggingface_hub hydra ipykernel lightning lightning_fabric \
    megatron mmcv mmengine nemo numpy pandas peft pytorch_lightning ray safetensors scipy sentence_transformers \
    sglang sklearn sympy tensorboard timm tokenizers torch_geometric torchao torchaudio torchdata torchmetrics \
    torchrec torchtune torchvision tornado tqdm transformer_engine transformers trl ultralytics vllm wandb xformers";
/// The frames that become ranges besides the modules: each one's file, function, and name in our markers.
const SCOPES: [(&str, &str, &str); 3] = [
    (
        "torch/autograd/__init__.py",
        "backward",
        "torch.autograd.backward",
    ),
    ("torch/autograd/__init__.py", "grad", "torch.autograd.grad"),
    (
        "torch/cuda/graphs.py",
        "replay",
        "torch.cuda.CUDAGraph.replay",
    ),
];
/// As in our own recordings.
const LEAST_STALL_NS: u64 = 1_000_000;

/// The file, the line and the function.
fn parts(frame: &str) -> Option<(&str, &str, &str)> {
    let (place, function) = frame.rsplit_once("): ")?;
    let (file, line) = place.rsplit_once('(')?;
    line.parse::<u32>().ok().map(|_| (file, line, function))
}

/// The name of the range that a frame stands for, if it is one.
pub fn scope(frame: &str) -> Option<&str> {
    if frame.starts_with(MODULE_PREFIX) {
        return Some(frame);
    }
    let (file, _, function) = parts(frame)?;
    let found = SCOPES
        .iter()
        .find(|it| it.1 == function && file.ends_with(it.0));
    found.map(|it| it.2)
}

pub fn is_scope(name: &str) -> bool {
    name.starts_with(MODULE_PREFIX) || SCOPES.iter().any(|it| it.2 == name)
}

/// Of the innermost frame that is kept, and of the innermost that is the user's.
#[derive(Clone, Copy, PartialEq)]
struct Lines {
    any: Text,
    users: Option<Text>,
}

impl Lines {
    fn of(frame: &str, tables: &mut Tables) -> Option<Self> {
        let (file, line, _) = parts(frame)?;
        let installed = file.rsplit_once("-packages/").map(|(_, rest)| rest);
        let file = installed.unwrap_or(file);
        let package = file.split('/').next()?.trim_end_matches(".py");
        let is_in = |list: &str| list.split(' ').any(|name| name == package);
        let is_generated = file.starts_with('<') && !file.starts_with("<ipython")
            || file.contains("torchinductor_");
        if is_in(PASSED_OVER) || is_generated || file.contains("/lib/python") {
            return None;
        }
        let any = tables.texts.text(&format!("{file}:{line}"));
        let users = (installed.is_none() && !is_in(LIBRARIES)).then_some(any);
        Some(Self { any, users })
    }
}

struct Frame {
    thread: u32,
    time: Time,
    lines: Lines,
    /// The index of the frame around it.
    outer: Option<usize>,
}

#[derive(Default)]
pub struct Stacks {
    frames: Vec<Frame>,
    /// By a frame's name.
    known: foldhash::HashMap<String, Option<Lines>>,
}

impl Stacks {
    pub fn add(&mut self, event: Event, tables: &mut Tables) -> Result<()> {
        // The names of built-in methods hold their objects' addresses.
        if event.ph != "X" || event.name.starts_with("<built-in") {
            return Ok(());
        }
        let (thread, time) = (event.thread(), event.time());
        let known = self.known.entry(event.name);
        if let Some(lines) = *known.or_insert_with_key(|name| Lines::of(name, tables)) {
            let (time, outer) = (time?, None);
            self.frames.push(Frame {
                thread,
                time,
                lines,
                outer,
            });
        }
        Ok(())
    }

    /// Gives its lines to each call from Python, and to each region that has others than the one around it.
    /// The region after a stall also gets the line at which the thread stood.
    pub fn give_lines(mut self, process: &mut Process, tables: &mut Tables) {
        if self.frames.is_empty() {
            return;
        }
        self.nest();
        let mut previous = None;
        for id in Order::of(process).0 {
            let region = *process.region(id);
            let lines_of = |it: &Region| self.lines(it.thread, it.time.start);
            let outer = region.parent.and_then(|id| lines_of(process.region(id)));
            let is_scope = is_scope(&tables.message(&region));
            let own = lines_of(&region).filter(|&own| is_scope || Some(own) != outer);

            let (thread, start) = (region.thread, region.time.start);
            // The thread's last edge is the previous region's start, or the end of one around that.
            let last = previous.filter(|&id| process.region(id).thread == thread);
            let ends = process.outwards(last).map(|id| process.region(id).time.end);
            let ended = ends.take_while(|&end| end <= start).max();
            let since = ended.max(last.map(|id| process.region(id).time.start));
            let stall = since.filter(|since| start - since >= LEAST_STALL_NS);
            let stall = stall.and_then(|since| self.lines(thread, since.midpoint(start)));
            previous = Some(id);
            if own.or(stall).is_some() {
                tables.edit_details(&mut process.regions[id.index()], |details| {
                    details.source = own.map(|lines| lines.any);
                    details.user_source = own.and_then(|lines| lines.users);
                    details.stalled_at = stall.map(|lines| lines.users.unwrap_or(lines.any));
                });
            }
        }
    }

    fn nest(&mut self) {
        (self.frames).sort_by_key(|it| (it.thread, it.time.start, Reverse(it.time.end)));
        for index in 1..self.frames.len() {
            let Frame { thread, time, .. } = self.frames[index];
            let outer = self.holding(index - 1, thread, time.start);
            let users = outer.and_then(|outer| self.frames[outer].lines.users);
            let frame = &mut self.frames[index];
            (frame.outer, frame.lines.users) = (outer, frame.lines.users.or(users));
        }
    }

    /// From the frame at `index` outwards, the first that is still open at that moment of that thread.
    fn holding(&self, index: usize, thread: u32, time: u64) -> Option<usize> {
        let first = (self.frames[index].thread == thread).then_some(index);
        let mut outwards = std::iter::successors(first, |&at| self.frames[at].outer);
        outwards.find(|&at| self.frames[at].time.end > time)
    }

    fn lines(&self, thread: u32, time: u64) -> Option<Lines> {
        let begun =
            (self.frames).partition_point(|it| (it.thread, it.time.start) <= (thread, time));
        Some(self.frames[self.holding(begun.checked_sub(1)?, thread, time)?].lines)
    }
}
