//! The time in which a GPU ran at least one kernel, whichever process launched it.

use foldhash::HashMap;

use super::steps::Window;
use crate::trace::{Process, Tables, Time, WorkKind, sort_nearly_sorted};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Gpu<'a> {
    Uuid(&'a str),
    /// AMD's tools number all of a host's GPUs, whichever of them a process can see.
    OfHost(&'a str, u32),
    /// Each process may call another GPU its first, so this one is taken to be its own.
    OfProcess(usize, u32),
}

impl<'a> Gpu<'a> {
    fn of(position: usize, process: &'a Process, agent: u32) -> Self {
        let is_amds = process
            .agents
            .get(&agent)
            .is_some_and(|it| it.name.starts_with("gfx"));
        match (process.about.gpu_uuid(agent), &process.about.host) {
            (Some(uuid), _) => Self::Uuid(uuid),
            (None, Some(host)) if is_amds => Self::OfHost(host, agent),
            _ => Self::OfProcess(position, agent),
        }
    }
}

/// The GPUs that ran the process's kernels, of those that others can know by the same name.
pub fn names(process: &Process, tables: &Tables) -> Vec<String> {
    let kernels = process.kernels(tables).map(|(_, it)| tables.activity(it));
    let agents: foldhash::HashSet<_> = kernels.map(|kernel| kernel.agent).collect();
    let name = |agent| match Gpu::of(0, process, agent) {
        Gpu::Uuid(uuid) => Some(uuid.to_owned()),
        Gpu::OfHost(host, agent) => Some(format!("{host} {agent}")),
        Gpu::OfProcess(..) => None,
    };
    agents.into_iter().filter_map(name).collect()
}

/// Whether two of them may have run kernels on one GPU.
pub fn share_a_gpu(parts: &[(&Process, &Window)]) -> bool {
    let mut seen = foldhash::HashSet::default();
    let mut at_work = parts
        .iter()
        .enumerate()
        .filter(|(_, it)| !it.0.work.is_empty());
    at_work.any(|(position, (process, _))| {
        (process.agents.keys()).any(|&agent| !seen.insert(Gpu::of(position, process, agent)))
    })
}

/// Summed over the GPUs, of the kernels in each process's window.
pub fn ns(parts: &[(&Process, &Window)], tables: &Tables) -> u64 {
    let mut gpus: HashMap<Gpu, Vec<Time>> = HashMap::default();
    for (position, (process, window)) in parts.iter().enumerate() {
        let mut agents: HashMap<u32, Vec<Time>> = HashMap::default();
        for (index, work) in process.work.iter().enumerate() {
            let activity = tables.activity(work);
            if activity.kind == WorkKind::Kernel && window.has_work(index, work) {
                agents.entry(activity.agent).or_default().push(work.time);
            }
        }
        for (agent, mut times) in agents {
            let all = gpus.entry(Gpu::of(position, process, agent));
            all.and_modify(|all| all.append(&mut times))
                .or_insert(times);
        }
    }
    let mut busy = 0_u64;
    for mut times in gpus.into_values() {
        sort_nearly_sorted(&mut times, |time| time.start);
        let mut reached = 0;
        for time in times.iter().filter(|time| time.ns().is_some()) {
            busy = busy.saturating_add(time.end.saturating_sub(time.start.max(reached)));
            reached = time.end.max(reached);
        }
    }
    busy
}
