//! What a region means for a step. That follows from its label, so each label is looked at once.

use std::borrow::Cow;

use foldhash::HashMap;

use super::kinds::Phase;
use crate::protocol::marker::Sentinel;
use crate::trace::marker::{Frame, is_engine_step};
use crate::trace::{Label, Region, RegionKind, Tables};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A range of the program's own, or any other around Python code.
    Wrapper,
    ProfilerStep,
    /// A call of `optrace.step()`.
    StepMark,
    Module,
    /// A call of compiled code.
    Compiled,
    /// The call that starts a backward pass.
    Backward,
    Optimizer,
    ZeroGrad,
    /// Waiting for a batch.
    Loader,
    /// The compiler at work.
    Compile,
    /// An autograd node, or the engine's range around one.
    Node,
    Operator,
    /// An operator that moves a tensor.
    Transfer,
    /// An operator that makes a tensor out of nothing.
    Factory,
    /// An operator that hands a tensor's value to Python.
    Readback,
    Replay,
    Collective,
    /// A collective that a thread of gloo runs.
    Exchange,
    /// A call that waits for the GPU.
    Sync,
    /// Any other call.
    Call,
    Mark,
}

impl Role {
    /// The time in it that nothing inside it covers is Python's.
    pub fn holds_python(self) -> bool {
        use Role::*;
        matches!(
            self,
            Wrapper | ProfilerStep | StepMark | Module | Compiled | Backward | Optimizer | ZeroGrad
        )
    }

    pub fn is_operator(self) -> bool {
        use Role::*;
        matches!(
            self,
            Operator | Transfer | Factory | Readback | Replay | Collective | Sync | Call
        )
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Class {
    pub role: Role,
    /// What its marker alone tells.
    pub phase: Option<Phase>,
    pub has_line: bool,
    /// The Python tier opened it.
    pub is_scope: bool,
    /// It ran outside the window, and so is of no step.
    pub is_capture_only: bool,
}

/// By label.
#[derive(Default)]
pub struct Classes(Vec<Class>);

impl Classes {
    pub fn of(tables: &Tables) -> Self {
        let mut known = HashMap::default();
        let classes = tables.labels.iter().map(|(_, label)| {
            let class = *known
                .entry((label.kind, label.pattern))
                .or_insert_with(|| classify(label, tables));
            let details = &label.details;
            Class {
                has_line: class.has_line || details.source.or(details.user_source).is_some(),
                is_capture_only: details.capture_only,
                ..class
            }
        });
        Self(classes.collect())
    }

    pub fn get(&self, region: &Region) -> Class {
        self.0[region.label.index()]
    }

    pub fn have_capture_only(&self) -> bool {
        self.0.iter().any(|class| class.is_capture_only)
    }

    pub fn role(&self, region: &Region) -> Role {
        self.get(region).role
    }
}

fn classify(label: &Label, tables: &Tables) -> Class {
    let marker = tables.marker(label);
    let mut class = Class {
        role: Role::Mark,
        phase: None,
        has_line: false,
        is_scope: false,
        is_capture_only: false,
    };
    match label.kind {
        RegionKind::Mark => {}
        RegionKind::Call(_) if waits(marker.name()) => class.role = Role::Sync,
        RegionKind::Call(_) => class.role = Role::Call,
        RegionKind::Range | RegionKind::ProcessRange => {
            for frame in &marker.frames {
                class.role = role(frame);
                class.phase = within(class.phase, phase(class.role, &frame.name));
            }
            if marker.field("scope") == Some("BACKWARD_FUNCTION") {
                (class.role, class.phase) = (Role::Node, Some(Phase::Backward));
            }
            class.is_scope = is_line(marker.innermost().location);
            class.has_line = class.is_scope;
        }
    }
    class
}

/// Sentinels and other stand-ins have the line 0.
pub fn is_line(location: &str) -> bool {
    !location.is_empty() && !location.ends_with(":0")
}

/// The phase of a range that tells `own`, inside one that tells `outer`.
pub fn within(outer: Option<Phase>, own: Option<Phase>) -> Option<Phase> {
    match (outer, own) {
        // A dataset's transforms are modules, and a checkpoint runs its modules again.
        (Some(Phase::Input), _) | (Some(Phase::Backward), Some(Phase::Forward)) => outer,
        _ => own.or(outer),
    }
}

fn waits(call: &str) -> bool {
    let call = call.split('_').next().unwrap_or(call);
    let rest = call.strip_prefix("cuda").or(call.strip_prefix("hip"));
    call.ends_with("Synchronize") || matches!(rest, Some("Free" | "Memcpy" | "MemcpyWithStream"))
}

fn role(frame: &Frame) -> Role {
    // `emit_nvtx` appends `, seq = 7`.
    let name = frame.name.split(", ").next().unwrap_or_default();
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    if let Some(operator) = name.strip_prefix("aten::") {
        return aten_role(operator);
    }
    match name {
        _ if is_engine_step(name) => Role::Node,
        _ if matches!(
            frame.sentinel(),
            Some(Sentinel::Backward | Sentinel::Engine)
        ) =>
        {
            Role::Node
        }
        "torch.Tensor.backward" | "torch.autograd.backward" | "torch.autograd.grad" => {
            Role::Backward
        }
        "optrace.step" => Role::StepMark,
        "torch.cuda.synchronize" => Role::Sync,
        "torch.cuda.CUDAGraph.replay" => Role::Replay,
        "torch.compile.compiling" | "torch.compile.recompiling" | "torch.compile.autotuning" => {
            Role::Compile
        }
        _ if name.ends_with("(dynamo_timed)") => Role::Compile,
        _ if starts(&["nn.Module."]) => Role::Module,
        _ if starts(&["ProfilerStep#"]) => Role::ProfilerStep,
        _ if starts(&["Optimizer.step#"]) => Role::Optimizer,
        _ if starts(&["optimizer."]) && name.ends_with(".step") => Role::Optimizer,
        _ if starts(&["Optimizer.zero_grad#"]) => Role::ZeroGrad,
        _ if starts(&["enumerate(DataLoader)", "enumerate(DataPipe)"]) => Role::Loader,
        _ if name.ends_with("_dataloader_next") => Role::Loader,
        _ if starts(&[
            "torch.compile.",
            "Torch-Compiled Region",
            "## Call Compiled",
        ]) =>
        {
            Role::Compiled
        }
        "CompiledFunction" => Role::Compiled,
        _ if starts(&["gloo:"]) => Role::Exchange,
        _ if starts(&["nccl:", "c10d::", "_c10d_functional::", "ProcessGroup."]) => {
            Role::Collective
        }
        _ if starts(&["torch.distributed.", "record_param_comms"]) => Role::Collective,
        _ if starts(&["torch.autograd."]) => Role::Wrapper,
        _ if starts(&["torch.", "aten.", "triton"]) || name.contains("::") => Role::Operator,
        _ if named_phase(name) == Some(Phase::Input) => Role::Loader,
        _ => Role::Wrapper,
    }
}

fn aten_role(operator: &str) -> Role {
    match operator {
        "to" | "_to_copy" | "copy_" | "pin_memory" => Role::Transfer,
        "item" | "_local_scalar_dense" | "is_nonzero" => Role::Readback,
        "empty" | "zeros" | "ones" | "full" | "arange" | "rand" | "randn" | "randint"
        | "randperm" | "lift_fresh" | "detach_" => Role::Factory,
        _ => Role::Operator,
    }
}

fn phase(role: Role, name: &str) -> Option<Phase> {
    match role {
        Role::Loader => Some(Phase::Input),
        Role::Module | Role::Compiled => Some(Phase::Forward),
        Role::Backward | Role::Node => Some(Phase::Backward),
        Role::Optimizer | Role::ZeroGrad => Some(Phase::Optimizer),
        Role::Wrapper => named_phase(name),
        _ => None,
    }
}

/// Programs name their phases too, as in `## forward ##`.
fn named_phase(name: &str) -> Option<Phase> {
    let letters = name.chars().filter(char::is_ascii_alphabetic);
    match &*letters.collect::<String>().to_ascii_lowercase() {
        "data" | "input" | "dataload" | "dataloader" | "dataloading" | "loaddata" | "loadbatch"
        | "getbatch" | "nextbatch" => Some(Phase::Input),
        "forward" | "distributeddataparallelforward" => Some(Phase::Forward),
        "backward" => Some(Phase::Backward),
        "optimizer" | "optimizerstep" => Some(Phase::Optimizer),
        _ => None,
    }
}

pub fn is_collective_kernel(name: &str) -> bool {
    let name = name.strip_prefix("void ").unwrap_or(name);
    let families = ["nccl", "rccl", "mscclKernel", "nvshmem"];
    families.iter().any(|family| name.starts_with(family))
}

/// The name with `*` for each number, so that `step 1` and `step 2` are one.
pub fn folded(name: &str) -> Cow<'_, str> {
    if !name.contains(|letter: char| letter.is_ascii_digit()) {
        return name.into();
    }
    let (mut text, mut in_number) = (String::new(), false);
    for letter in name.chars() {
        let is_digit = letter.is_ascii_digit();
        if !(is_digit && in_number) {
            text.push(if is_digit { '*' } else { letter });
        }
        in_number = is_digit;
    }
    text.into()
}
