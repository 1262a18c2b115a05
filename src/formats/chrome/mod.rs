//! torch.profiler's Chrome trace. Its operators become stacked markers, as if we had recorded them.

mod copy;
mod event;
mod inputs;
mod number;
mod python;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use serde_json::Value;

use super::device::Operation;
use super::operators::{BackwardPath, Link, Operators, Order};
use crate::trace::{
    About, Activity, Counter, Domain, Draft, Found, Id, Nesting, Process, Region, RegionKind,
    Tables, Text, Time, Work, nest_by_time,
};
use event::Event;
use inputs::Inputs;
use number::number;
use python::Stacks;

const PROFILER_RANGE: &str = "cuda_profiler_range";
/// The categories that hold no work: waits, the profiler's own doings, and other views of the rest.
const NO_WORK: [&str; 7] = [
    "cpu_instant_event",
    "gpu_user_annotation",
    "external_correlation",
    "cuda_sync",
    "cuda_event",
    "overhead",
    "trace",
];

type Piece = (Work, Links);

/// A thread, and a moment on it.
type Point = (u32, u64);

/// The ids by which an event names its launch call, and that call's operator.
#[derive(Clone, Copy)]
struct Links {
    correlation: Option<u64>,
    external: Option<u64>,
}

#[derive(Default)]
pub struct Events {
    about: About,
    /// The moment from which all times count.
    base_ns: u64,
    regions: Vec<Region>,
    noted: Operators,
    stacks: Stacks,
    inputs: Inputs,
    /// The name and the size of the process group, if the job has only one.
    only_group: Option<(String, u32)>,
    work: Vec<Piece>,
    /// The ranges of CUPTI's range profiler, with their counters.
    profiled: Vec<(Piece, Vec<(Text, f64)>)>,
    calls: HashMap<u64, Id<Region>>,
    /// Each call that names an operator.
    called_by: Vec<(Id<Region>, u64)>,
    operators: HashMap<u64, Id<Region>>,
    /// The forward operator and the backward node of each flow.
    flows: HashMap<u64, [Option<Point>; 2]>,
    /// The events that we cannot read: by category, pid, and whether they name a device or a stream.
    unknown: BTreeMap<(String, Option<u64>, bool), u64>,
}

impl Events {
    pub fn is_empty(&self) -> bool {
        self.regions.is_empty()
            && self.work.is_empty()
            && self.profiled.is_empty()
            && self.unknown.keys().all(|&(.., names_device)| !names_device)
    }

    /// Takes a field that stands beside the events, before or after them.
    pub fn describe(&mut self, key: &str, value: &Value) -> Result<()> {
        let unsigned = |value| number(value).filter(|number| number.cast_signed() >= 0);
        match key {
            "distributedInfo" => {
                self.about.rank = unsigned(&value["rank"]);
                if let Some([group]) = value["pg_config"].as_array().map(Vec::as_slice) {
                    let size = unsigned(&group["pg_size"]).and_then(|it| it.try_into().ok());
                    self.only_group = group["pg_name"].as_str().map(str::to_owned).zip(size);
                }
            }
            "host_name" => self.about.host = value.as_str().map(str::to_owned),
            _ if value.is_null() => {}
            _ => {
                self.base_ns =
                    unsigned(value).with_context(|| format!("its `{key}` is not a time"))?
            }
        }
        Ok(())
    }

    pub fn add(&mut self, mut event: Event, tables: &mut Tables) -> Result<()> {
        event.cat.make_ascii_lowercase();
        let is_hip = event.name.trim_start_matches('_').starts_with("hip");
        match &*event.cat {
            "cpu_op" | "operator" | "user_annotation" => self.region(&event, None, tables),
            "python_function" => match python::scope(&event.name).map(str::to_owned) {
                Some(name) => {
                    event.name = name;
                    self.region(&event, None, tables)
                }
                None => self.stacks.add(event, tables),
            },
            "cuda_runtime" | "runtime" if is_hip => {
                self.region(&event, Some("HIP_RUNTIME_API"), tables)
            }
            "cuda_runtime" | "runtime" => self.region(&event, Some("CUDA_RUNTIME_API"), tables),
            "cuda_driver" => self.region(&event, Some("CUDA_DRIVER_API"), tables),
            api if event.ph == "X" && (api.ends_with("_runtime") || api.ends_with("_driver")) => {
                self.region(
                    &event,
                    Some(&format!("{}_API", api.to_ascii_uppercase())),
                    tables,
                )
            }
            PROFILER_RANGE => {
                let values = event.args.counters.iter();
                let values = values
                    .filter_map(|(name, value)| Some((tables.texts.text(name), value.as_f64()?)));
                let values = values.collect();
                self.profiled.push((
                    piece(&event, Operation::Kernel(&event.name), tables)?,
                    values,
                ));
                Ok(())
            }
            "kernel" => self.work(&event, Operation::Kernel(&event.name), tables),
            "gpu_memcpy" | "memcpy" => self.work(&event, copy::operation(&event), tables),
            "gpu_memset" | "memset" => self.work(&event, Operation::Fill, tables),
            "fwdbwd" => {
                let ends = self
                    .flows
                    .entry(number(&event.id).unwrap_or(0))
                    .or_default();
                ends[usize::from(event.ph != "s")] = Some((event.thread(), event.start()?));
                Ok(())
            }
            // Flows, counters, instants and names take no time.
            kind if NO_WORK.contains(&kind) || !["X", "B", "b"].contains(&&*event.ph) => Ok(()),
            _ => {
                let names_device = !event.args.device.is_null() || !event.args.stream.is_null();
                *self
                    .unknown
                    .entry((event.cat, number(&event.pid), names_device))
                    .or_default() += 1;
                Ok(())
            }
        }
    }

    /// `api` is the category of a call.
    fn region(&mut self, event: &Event, api: Option<&str>, tables: &mut Tables) -> Result<()> {
        let pid = number(&event.pid);
        let kind = api.map_or(RegionKind::Range, |api| RegionKind::of(api, ""));
        // Other devices' runtimes may file their calls under any pid.
        if kind != RegionKind::Call(Domain::Other) {
            ensure!(
                self.about.pid.is_none() || self.about.pid == pid,
                "it holds several processes, whose kernels cannot be told apart; read each process's own trace"
            );
            self.about.pid = pid;
        }
        let place = Id::new(self.regions.len());
        let links = links(event);
        if api.is_some() {
            self.calls.extend(links.correlation.map(|id| (id, place)));
            self.called_by.extend(links.external.map(|id| (place, id)));
        } else {
            self.operators.extend(links.external.map(|id| (id, place)));
        }
        let found = Found {
            kind,
            category: tables.texts.text(api.unwrap_or("MARKER_CORE_RANGE_API")),
            message: tables.messages.add(&event.name),
            details: event.details(&mut self.inputs, &mut tables.texts)?,
            id: place.index() as u64 + 1,
            thread: event.thread(),
            time: event.time()?,
        };
        self.regions.push(tables.region(found));
        let sequence = number(&event.args.sequence).filter(|it| it.cast_signed() >= 0);
        self.noted.note(tables.texts.text(&event.name), sequence);
        Ok(())
    }

    fn work(&mut self, event: &Event, operation: Operation, tables: &mut Tables) -> Result<()> {
        self.work.push(piece(event, operation, tables)?);
        Ok(())
    }

    /// Makes kernels of the ranges of CUPTI's range profiler, unless the trace has its kernels already.
    ///
    /// Kineto gives these no ids, and no times but equal parts of the whole span. They are in the
    /// order of their launches.
    fn adopt_profiled(&mut self, tables: &Tables) -> Vec<Counter> {
        let mut profiled = std::mem::take(&mut self.profiled);
        if profiled.is_empty() {
            return Vec::new();
        }
        if (self.work.iter()).any(|(work, _)| tables.is_kernel(work)) {
            self.about.add_unread(PROFILER_RANGE, profiled.len() as u64);
            return Vec::new();
        }
        let launches = self.calls.iter().filter(|&(_, &call)| {
            let name = self.noted.name(call, tables);
            name.contains("Launch") && name.contains("Kernel")
        });
        let mut launches: Vec<_> = launches
            .map(|(&id, call)| (self.regions[call.index()].time.start, id))
            .collect();
        launches.sort_unstable();
        if launches.len() != profiled.len() {
            launches.clear();
        }
        profiled.sort_by_key(|((work, _), _)| work.time.start);
        let mut counters = Vec::new();
        for (index, ((mut kernel, mut links), values)) in profiled.into_iter().enumerate() {
            kernel.time = Time::default();
            links.correlation = links.correlation.or(launches.get(index).map(|&(_, id)| id));
            let work = Id::new(self.work.len());
            counters.extend(
                values
                    .into_iter()
                    .map(|(name, value)| Counter { work, name, value }),
            );
            self.work.push((kernel, links));
        }
        let warning = "its kernels come from CUPTI's range profiler, which does not time them";
        self.about.warnings.push(warning.to_owned());
        counters
    }

    /// Events are a device's if they say so, or are not of the operators' process.
    fn name_unknown(&mut self) {
        let mut kinds: BTreeMap<(&str, bool), u64> = BTreeMap::new();
        for ((kind, pid, names_device), events) in &self.unknown {
            *kinds
                .entry((kind, *names_device || *pid != self.about.pid))
                .or_default() += events;
        }
        for ((kind, is_of_device), events) in kinds {
            if is_of_device {
                self.about.add_unread_work(kind, events);
            } else {
                self.about.add_unread(kind, events);
            }
        }
    }

    pub fn finish(mut self, path: &Path, tables: &mut Tables) -> Result<Draft> {
        let counters = self.adopt_profiled(tables);
        self.name_unknown();
        // Some versions of torch number a call's thread in another way than its operator's.
        for &(call, external) in &self.called_by {
            let Some(operator) = self
                .operators
                .get(&external)
                .map(|id| self.regions[id.index()])
            else {
                continue;
            };
            let call = &mut self.regions[call.index()];
            if (operator.time.start..=operator.time.end).contains(&call.time.start)
                && is_foreign(call.thread)
            {
                call.thread = operator.thread;
            }
        }
        let mut process = Process::new(path, self.about);
        process.regions = self.regions;
        process.counters = counters;
        let mut kernels = 0;
        for (mut work, links) in self.work {
            if tables.is_kernel(&work) {
                kernels += 1;
                work.number = kernels;
            }
            let call = links.correlation.and_then(|id| self.calls.get(&id));
            // Old traces repeat the correlation id as the external one.
            let operator = || {
                self.operators
                    .get(&links.external.filter(|&id| Some(id) != links.correlation)?)
            };
            let id = call
                .or_else(operator)
                .map_or(0, |&region| process.region(region).id);
            process.work.push(Work { id, ..work });
        }
        nest_by_time(&mut process.regions, tables);
        self.stacks.give_lines(&mut process, tables);
        if let Some((name, size)) = self.only_group {
            name_group(&mut process, &self.noted, (&name, size), tables);
        }
        // Flows tell the threads of a model apart, which sequence numbers do not. Old traces have none.
        let mut links = links_by_flow(self.flows, &process, &self.noted, tables);
        if links.is_empty() {
            links = self.noted.links_by_sequence(&process, tables);
        }
        self.noted.hang_backward(&mut process, &links, tables);
        (self.noted).stack(
            &mut process,
            &links,
            BackwardPath::Plain,
            python::is_scope,
            tables,
        )?;
        let regions = process.regions.iter_mut().map(|region| &mut region.time);
        let work = process.work.iter_mut().map(|work| &mut work.time);
        // Both are below 2^63. Work without times stays so.
        for time in regions.chain(work.filter(|time| **time != Time::default())) {
            (time.start, time.end) = (
                time.start + self.base_ns,
                time.end.saturating_add(self.base_ns),
            );
        }
        Ok(Draft {
            process,
            nesting: Nesting::Done,
        })
    }
}

fn piece(event: &Event, operation: Operation, tables: &mut Tables) -> Result<Piece> {
    let device = number(&event.args.device).or(number(&event.pid));
    let stream = number(&event.args.stream).unwrap_or(event.thread().into());
    let activity = Activity {
        bytes: number(&event.args.bytes).unwrap_or(0),
        shape: event.shape(),
        ..operation.activity(device.unwrap_or(0), stream, tables)?
    };
    let work = Work::new(tables.activities.add(activity), event.time()?);
    Ok((work, links(event)))
}

/// A flow leads from the start of a forward operator to that of its node.
fn links_by_flow(
    flows: HashMap<u64, [Option<Point>; 2]>,
    process: &Process,
    noted: &Operators,
    tables: &Tables,
) -> Vec<Link> {
    let order = (!flows.is_empty()).then(|| Order::of(process));
    // Old traces have whole microseconds, so several ranges may start at one moment.
    let starting = |point: Point| {
        let around = order
            .iter()
            .flat_map(move |it| it.around(process, tables, point));
        around.take_while(move |&id| process.region(id).time.start == point.1)
    };
    let link = |[forward, node]: [Option<Point>; 2]| {
        let inner = starting(node?).find(|&id| noted.is_node(id, process, tables));
        Some(Link {
            forward: starting(forward?).last()?,
            node: inner.or(starting(node?).last())?,
        })
    };
    flows.into_values().filter_map(link).collect()
}

/// gloo's collectives do not name their process group.
fn name_group(process: &mut Process, noted: &Operators, group: (&str, u32), tables: &mut Tables) {
    let name = tables.texts.text(group.0);
    for (index, region) in process.regions.iter_mut().enumerate() {
        if noted.name(Id::new(index), tables).starts_with("c10d::") {
            tables.edit_details(region, |it| {
                (it.group, it.group_size) = (Some(name), Some(group.1))
            });
        }
    }
}

/// Linux numbers its threads below 2^22, so a larger id is part of a `pthread_t`.
fn is_foreign(thread: u32) -> bool {
    thread >= 1 << 22
}

/// 0 stands for none.
fn links(event: &Event) -> Links {
    let id = |value| number(value).filter(|&id| id != 0);
    Links {
        correlation: id(&event.args.correlation),
        external: id(&event.args.external),
    }
}
