//! Looks up the numbers of a process in rocprofv3's JSON. They differ between versions of ROCm, so
//! only the file's own tables are used.

use std::collections::hash_map::Entry;
use std::path::Path;

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};

use super::layout::Size;
use super::{Operation, Raw, RawActivity};
use crate::formats::rocpd::check_format;
use crate::trace::counter::of_instances;
use crate::trace::{
    About, Activity, Agent, Counter, Draft, Found, Nesting, Process, Region, RegionKind, Registers,
    Shape, Tables, WorkKind, kernel_name, sort_nearly_sorted,
};

pub fn resolve(mut raw: Raw, path: &Path, tables: &mut Tables) -> Result<Draft> {
    let metadata = std::mem::take(&mut raw.metadata);
    let about = match metadata.optrace {
        Some(ours) => {
            check_format(&ours.format.to_string())?;
            ours.process
        }
        None => About {
            pid: metadata.pid,
            host: Some(metadata.node.hostname).filter(|host| !host.is_empty()),
            command: metadata.command,
            ..About::default()
        },
    };
    let mut process = Process::new(path, about);
    for (kind, records) in &raw.unread {
        process.about.add_unread(kind, *records);
    }
    for agent in &raw.agents {
        process.agents.insert(
            agent.node_id,
            Agent {
                is_gpu: agent.kind == 2,
                name: agent.name.clone(),
                product: agent.product_name.clone(),
            },
        );
    }

    process.regions = raw.take_regions(tables)?;
    raw.add_work_to(&mut process, tables)?;
    let nesting = if raw.parents.len() == process.regions.len() {
        Nesting::ById(raw.parents)
    } else {
        Nesting::ByTime
    };
    Ok(Draft { process, nesting })
}

impl Raw {
    fn take_regions(&mut self, tables: &mut Tables) -> Result<Vec<Region>> {
        let mut messages = std::mem::take(&mut self.messages);
        sort_nearly_sorted(&mut messages, |&(id, _)| id);
        let stored = |id| {
            let last = messages[..messages.partition_point(|entry| entry.0 <= id)].last();
            last.filter(|entry| entry.0 == id).map(|entry| entry.1)
        };
        let mut known = HashMap::default();
        let regions = std::mem::take(&mut self.regions).into_iter().map(|region| {
            let (kind, category, function) = match known.entry(region.operation) {
                Entry::Occupied(entry) => *entry.get(),
                Entry::Vacant(entry) => {
                    let (category, function) = self.names(region.operation)?;
                    *entry.insert((
                        RegionKind::of(category, function),
                        tables.texts.text(category),
                        function,
                    ))
                }
            };
            let message = match kind {
                RegionKind::Call(_) => None,
                _ => stored(region.id),
            };
            let found = Found {
                kind,
                category,
                message: message.unwrap_or_else(|| tables.messages.add(function)),
                details: self.details[region.details],
                id: region.id,
                thread: region.thread,
                time: region.time,
            };
            Ok(tables.region(found))
        });
        regions.collect()
    }

    fn names(&self, (kind, operation): Operation) -> Result<(&str, &str)> {
        let names = self
            .kinds
            .get(kind as usize)
            .and_then(|kind| Some((&*kind.kind, &**kind.operations.get(operation as usize)?)));
        names.with_context(|| {
            format!("`strings.buffer_records` has no operation {operation} of kind {kind}")
        })
    }

    fn add_work_to(&mut self, process: &mut Process, tables: &mut Tables) -> Result<()> {
        let renames = self.renames.iter().filter(|entry| entry.key != 0);
        let renames: HashMap<_, _> = renames.map(|entry| (entry.key, &entry.value)).collect();
        let mut activities = Vec::new();
        for (_, raw) in self.activities.iter() {
            let mut activity = self.activity(raw, tables)?;
            activity.rename = renames.get(&raw.rename).map(|name| tables.texts.text(name));
            activities.push(tables.activities.add(activity));
        }
        let counted = self.counted.iter_mut().map(|(work, _)| work);
        for work in self.work.iter_mut().chain(counted) {
            work.activity = activities[work.activity.index()];
        }
        for (index, work) in std::mem::take(&mut self.work).into_iter().enumerate() {
            process.add_work(work, self.replays.get(&index).copied());
        }
        if self.counted.is_empty() {
            return Ok(());
        }

        let names: HashMap<_, _> = self
            .counter_names
            .iter()
            .map(|counter| (counter.id, tables.texts.text(&counter.name)))
            .collect();
        let kernels = process.kernels(tables);
        let mut dispatches = HashMap::from_iter(kernels.map(|(id, it)| ((it.number, it.id), id)));
        // The passes of a replayed kernel are one dispatch, and may each have the same counter.
        let mut taken = HashSet::default();
        for (raw, sums) in &self.counted {
            let known = dispatches.entry((raw.number, raw.id));
            let work = *known.or_insert_with(|| process.add_work(*raw, None));
            for &(counter, sum, instances) in sums {
                let name = *names
                    .get(&counter)
                    .with_context(|| format!("`counters` has no id {}", counter.handle))?;
                let value = of_instances(&tables.texts[name], sum, instances);
                if taken.insert((work, name)) {
                    process.counters.push(Counter { work, name, value });
                }
            }
        }
        Ok(())
    }

    fn activity(&self, raw: &RawActivity, tables: &mut Tables) -> Result<Activity> {
        let mut activity = if raw.kind == WorkKind::Kernel {
            let (dispatch, size) = (&raw.dispatch, |size: Size| [size.x, size.y, size.z]);
            let missing = || format!("`kernel_symbols` has no entry {}", dispatch.kernel_id);
            let symbol = self.symbols.get(dispatch.kernel_id).with_context(missing)?;
            let name = match &symbol.formatted_kernel_name {
                Some(name) => name.into(),
                None => kernel_name::readable(&symbol.kernel_name),
            };
            let registers = Registers {
                vector: symbol.arch_vgpr_count,
                accumulator: symbol.accum_vgpr_count,
                scalar: symbol.sgpr_count,
            };
            Activity {
                symbol: tables.texts.text(&symbol.kernel_name),
                shape: Shape {
                    grid: size(dispatch.grid_size),
                    workgroup: size(dispatch.workgroup_size),
                    lds: dispatch.group_segment_size,
                    scratch: dispatch.private_segment_size,
                    registers,
                },
                ..Activity::new(raw.kind, tables.texts.text(&name))
            }
        } else {
            let (_, name) = self.names(raw.operation)?;
            let kind = match raw.kind {
                WorkKind::Copy => WorkKind::of_copy(name),
                kind => kind,
            };
            Activity::new(kind, tables.texts.text(name))
        };
        // A free has no agent.
        let agents = raw
            .agents
            .map(|id| self.agents.iter().find(|it| it.id == id));
        [activity.agent, activity.source] = agents.map(|it| it.map_or(0, |it| it.node_id));
        (activity.queue, activity.stream, activity.bytes) = (raw.queue, raw.stream, raw.bytes);
        activity.pageable = raw.pageable;
        Ok(activity)
    }
}
