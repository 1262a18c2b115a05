//! torch.profiler's Chrome trace. Its operators become stacked markers, as if we had recorded them.

mod event;
mod paths;

use std::path::Path;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use serde_json::Value;

use super::too_large;
use crate::trace::{
    About, Activity, Details, Domain, Draft, Found, Id, Nesting, Process, Region, RegionKind,
    Tables, Text, Work, WorkKind, nest_by_time,
};
use event::{Event, number};

/// How `with_stack=True` names a module's call. Other Python frames are no operators.
const MODULE_PREFIX: &str = "nn.Module: ";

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
    pub about: About,
    regions: Vec<Region>,
    /// Of each region.
    names: Vec<Text>,
    work: Vec<(Work, Links)>,
    calls: HashMap<u64, Id<Region>>,
    /// Each call that names an operator.
    called_by: Vec<(Id<Region>, u64)>,
    operators: HashMap<u64, Id<Region>>,
    /// The forward operator and the backward node of each flow.
    flows: HashMap<u64, [Option<Point>; 2]>,
    kernels: u64,
}

impl Events {
    pub fn is_empty(&self) -> bool {
        self.regions.is_empty() && self.work.is_empty()
    }

    pub fn add(&mut self, mut event: Event, tables: &mut Tables) -> Result<()> {
        event.cat.make_ascii_lowercase();
        let is_hip = event.name.trim_start_matches('_').starts_with("hip");
        match &*event.cat {
            "cpu_op" | "operator" | "user_annotation" => self.region(&event, None, tables),
            "python_function" if event.name.starts_with(MODULE_PREFIX) => {
                self.region(&event, None, tables)
            }
            "cuda_runtime" | "runtime" if is_hip => {
                self.region(&event, Some("HIP_RUNTIME_API"), tables)
            }
            "cuda_runtime" | "runtime" => self.region(&event, Some("CUDA_RUNTIME_API"), tables),
            "cuda_driver" => self.region(&event, Some("CUDA_DRIVER_API"), tables),
            "kernel" => self.work(&event, WorkKind::Kernel, tables),
            "gpu_memcpy" | "memcpy" => self.work(&event, WorkKind::Copy, tables),
            "gpu_memset" | "memset" => self.work(&event, WorkKind::Fill, tables),
            "fwdbwd" => {
                let ends = self
                    .flows
                    .entry(number(&event.id).unwrap_or(0))
                    .or_default();
                ends[usize::from(event.ph != "s")] = Some((event.thread(), event.start()?));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// `api` is the category of a call.
    fn region(&mut self, event: &Event, api: Option<&str>, tables: &mut Tables) -> Result<()> {
        let pid = number(&event.pid);
        ensure!(
            self.regions.is_empty() || self.about.pid == pid,
            "it holds several processes, whose kernels cannot be told apart; read each process's own trace"
        );
        self.about.pid = pid;
        let place = Id::new(self.regions.len());
        let links = links(event);
        if api.is_some() {
            self.calls.extend(links.correlation.map(|id| (id, place)));
            self.called_by.extend(links.external.map(|id| (place, id)));
        } else {
            self.operators.extend(links.external.map(|id| (id, place)));
        }
        let mut list = |value: &Value| {
            let is_given = value.as_array().is_some_and(|items| !items.is_empty());
            is_given.then(|| tables.texts.text(&value.to_string().replace('"', "")))
        };
        let details = Details {
            shapes: list(&event.args.shapes),
            dtypes: list(&event.args.dtypes),
            ..Details::default()
        };
        let found = Found {
            kind: api.map_or(RegionKind::Range, |_| RegionKind::Call(Domain::Hip)),
            category: tables.texts.text(api.unwrap_or("MARKER_CORE_RANGE_API")),
            message: tables.messages.add(&event.name),
            details,
            id: place.index() as u64 + 1,
            thread: event.thread(),
            time: event.time()?,
        };
        self.regions.push(tables.region(found));
        self.names.push(tables.texts.text(&event.name));
        Ok(())
    }

    fn work(&mut self, event: &Event, kind: WorkKind, tables: &mut Tables) -> Result<()> {
        // As in our databases, agent 0 is the host.
        let device = number(&event.args.device)
            .or(number(&event.pid))
            .unwrap_or(0);
        let gpu = u32::try_from(device.saturating_add(1)).map_err(|_| too_large("device"))?;
        let ends = event
            .name
            .split(' ')
            .nth(1)
            .and_then(|direction| direction.split_once("to"));
        let [from, to] = <[_; 2]>::from(ends.unwrap_or_default()).map(|end| {
            if end == "H" {
                (0, "HOST")
            } else {
                (gpu, "DEVICE")
            }
        });
        let (name, agent, source) = match kind {
            WorkKind::Copy => (
                &format!("MEMORY_COPY_{}_TO_{}", from.1, to.1)[..],
                to.0,
                from.0,
            ),
            WorkKind::Fill => (crate::rocpd::FILL_NAME, gpu, gpu),
            _ => (&*event.name, gpu, 0),
        };
        let stream = number(&event.args.stream).unwrap_or(event.thread().into());
        let activity = Activity {
            agent,
            source,
            queue: stream,
            stream,
            bytes: number(&event.args.bytes).unwrap_or(0),
            shape: event.shape(),
            ..Activity::new(kind, tables.texts.text(name))
        };
        let is_kernel = kind == WorkKind::Kernel;
        self.kernels += u64::from(is_kernel);
        let work = Work {
            time: event.time()?,
            id: 0,
            number: if is_kernel { self.kernels } else { 0 },
            thread: 0,
            activity: tables.activities.add(activity),
            launch: None,
        };
        self.work.push((work, links(event)));
        Ok(())
    }

    pub fn finish(mut self, path: &Path, tables: &mut Tables) -> Result<Draft> {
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
        for (work, links) in self.work {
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
        let flows = self
            .flows
            .into_values()
            .filter_map(|[forward, backward]| forward.zip(backward));
        paths::stack(&mut process.regions, &self.names, flows, tables)?;
        Ok(Draft {
            process,
            nesting: Nesting::Done,
        })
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
