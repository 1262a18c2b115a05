//! What the names of ranges and kernels say about communication.

use foldhash::HashMap;

use crate::analyze::steps::is_collective_kernel;
use crate::trace::{Label, Region, Tables, Text, WorkKind, kernel_name};

/// A collective whose name says nothing more.
pub const UNKNOWN: &str = "collective";
/// Parts of names, without case and underscores, and the collectives that they stand for.
const KINDS: [(&str, &str); 13] = [
    ("reducescatter", "reduce_scatter"),
    ("allreduce", "all_reduce"),
    ("crossdevicereduce", "all_reduce"),
    ("allgather", "all_gather"),
    ("alltoall", "all_to_all"),
    ("broadcast", "broadcast"),
    ("barrier", "barrier"),
    ("sendrecv", "send_recv"),
    ("send", "send"),
    ("recv", "recv"),
    ("reduce", "reduce"),
    ("gather", "gather"),
    ("scatter", "scatter"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The operator through which torch starts every collective.
    Issue(&'static str),
    /// It lasts while gloo runs a collective, mostly on a thread of gloo's own.
    Gloo(&'static str),
    /// NCCL's range inside an issue.
    Nccl(&'static str),
    /// The host may wait for a collective in it.
    Wait,
    /// An operator, or compiled code.
    Compute,
    Other,
}

pub struct Names {
    /// By label.
    roles: Vec<Role>,
    /// The collectives that kernels run, by their names.
    pub kernels: HashMap<Text, &'static str>,
}

impl Names {
    /// `None` if the trace has no collective.
    pub fn of(tables: &Tables) -> Option<Self> {
        let activities = tables.activities.iter().map(|(_, activity)| activity);
        let kernels = activities.filter(|activity| activity.kind == WorkKind::Kernel);
        let names: foldhash::HashSet<_> = kernels.map(|kernel| kernel.name).collect();
        let names = names.into_iter().map(|name| (name, &tables.texts[name]));
        let names = names.filter(|(_, name)| is_collective_kernel(name));
        let kinds = names.map(|(id, name)| (id, kind(&kernel_name::function(name))));
        let kernels: HashMap<_, _> = kinds.collect();
        let labels = || tables.labels.iter().map(|(_, label)| label);
        let has_gloo = || labels().any(|it| tables.messages.text(it.pattern).contains("gloo:"));
        (!kernels.is_empty() || has_gloo()).then(|| Self {
            roles: labels().map(|label| role(label, tables)).collect(),
            kernels,
        })
    }

    pub fn role(&self, region: &Region) -> Role {
        self.roles[region.label.index()]
    }
}

fn role(label: &Label, tables: &Tables) -> Role {
    let marker = tables.marker(label);
    match marker.name() {
        _ if !label.kind.is_range() => Role::Other,
        name if name.starts_with("c10d::") => Role::Issue(kind(name)),
        name if name.starts_with("gloo:") => Role::Gloo(kind(name)),
        name if name.starts_with("nccl:") => Role::Nccl(kind(name)),
        name if name.ends_with("::wait_tensor") || name.ends_with("Work.wait") => Role::Wait,
        name if name.contains("::") && name.starts_with(char::is_lowercase) => Role::Compute,
        name if name.contains("CompiledFxGraph") || name.starts_with("CompiledFunction") => {
            Role::Compute
        }
        _ => Role::Other,
    }
}

fn kind(name: &str) -> &'static str {
    let plain = name.to_ascii_lowercase().replace('_', "");
    let found = KINDS.iter().find(|(part, _)| plain.contains(part));
    found.map_or(UNKNOWN, |&(_, kind)| kind)
}

/// The bytes of each tensor among a range's inputs, from the shapes and types of torch.profiler.
pub fn tensor_bytes(label: &Label, tables: &Tables) -> Option<Vec<u64>> {
    let [shapes, dtypes] =
        [label.details.shapes?, label.details.dtypes?].map(|it| &tables.texts[it]);
    let shapes: Vec<serde_json::Value> = serde_json::from_str(shapes).ok()?;
    let dtypes = dtypes.trim_matches(['[', ']']).split(',');
    let sizes = shapes.iter().zip(dtypes).filter_map(|(shape, dtype)| {
        let width: u64 = match dtype {
            "bool" | "signed char" | "unsigned char" => 1,
            "c10::Half" | "c10::BFloat16" | "short int" => 2,
            "float" | "int" => 4,
            "double" | "long int" | "long" => 8,
            _ => return None,
        };
        let mut sides = shape.as_array()?.iter();
        sides.try_fold(width, |bytes, side| bytes.checked_mul(side.as_u64()?))
    });
    Some(sizes.collect())
}
