//! Servers that import torch once, and fork the processes that run without the profiler.
//! `workloads/optrace_coverage/server.py` is the other end.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, anyhow};
use serde::Deserialize;
use serde_json::{Value, json};

use super::process::{self, Process, Spawned};
use crate::model::Device;

/// Makes glibc overwrite freed memory at once. An operator that uses it (`cudnn_batch_norm.out` in
/// torch 2.11) then crashes by itself, instead of passing by luck and killing a later case.
const STRICT_HEAP: &str = "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165";

/// glibc settles this as a process starts, so each has a server of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Heap {
    Usual,
    Strict,
    /// Strict, and a write past the end of a block kills the process as that is freed.
    Checked,
}

impl Heap {
    /// For calls of overloads with no profiler running.
    pub fn of_overloads(device: Device) -> Self {
        match device {
            Device::Cpu => Self::Checked,
            _ => Self::Strict,
        }
    }

    pub fn apply(self, command: duct::Expression) -> duct::Expression {
        let after_users = |command: duct::Expression, name: &str, ours: &str| {
            let users = env::var(name).map(|value| value + ":").unwrap_or_default();
            command.env(name, users + ours)
        };
        match self {
            Self::Usual => command,
            Self::Strict => after_users(command, "GLIBC_TUNABLES", STRICT_HEAP),
            Self::Checked => {
                let tunables = format!("{STRICT_HEAP}:glibc.malloc.check=3");
                let command = after_users(command, "GLIBC_TUNABLES", &tunables);
                after_users(command, "LD_PRELOAD", "libc_malloc_debug.so.0")
            }
        }
    }
}

/// How a child that has done its work leaves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leaving {
    /// Through Python's teardown, as the profiled process does.
    AsUsual,
    AtOnce,
}

pub struct Child<'a> {
    /// Those that would follow `python`.
    pub words: &'a [OsString],
    /// For its environment. What torch reads as it is imported has been read.
    pub variables: &'a [(&'a str, OsString)],
    pub leaving: Leaving,
}

impl<'a> Child<'a> {
    pub fn new(words: &'a [OsString], leaving: Leaving) -> Self {
        Self {
            words,
            variables: &[],
            leaving,
        }
    }

    /// As bytes, since paths need not be text.
    fn request(&self, id: Option<usize>, output: &Path) -> Value {
        let variables = self.variables.iter();
        json!({
            "id": id,
            "words": Vec::from_iter(self.words.iter().map(|word| word.as_bytes())),
            "variables": Vec::from_iter(variables.map(|(name, value)| (name, value.as_bytes()))),
            "output": output.as_os_str().as_bytes(),
            "tears_down": self.leaving == Leaving::AsUsual,
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Event {
    Started(i32),
    Ended(i32),
}

/// Who hears of each child, by its id. `None` once the server has ended.
type Listeners = Arc<Mutex<Option<Vec<Sender<Event>>>>>;

/// It is killed with its children when it is dropped.
pub struct Server {
    process: Spawned,
    requests: Mutex<PipeWriter>,
    listeners: Listeners,
    output: PathBuf,
}

#[derive(Default)]
pub struct Servers(Mutex<HashMap<Heap, Arc<Server>>>);

impl Servers {
    pub fn get(&self, heap: Heap, start: impl FnOnce() -> Result<Server>) -> Result<Arc<Server>> {
        let mut all = self.0.lock().expect("no holder panics");
        if let Some(server) = all.get(&heap) {
            return Ok(server.clone());
        }
        Ok(all.entry(heap).or_insert(start()?.into()).clone())
    }
}

impl Server {
    /// Returns at once. Requests wait until the server is ready.
    pub fn start(command: &duct::Expression, output: PathBuf) -> Result<Self> {
        let ((its_input, requests), (events, its_output)) = (io::pipe()?, io::pipe()?);
        let connected = command.stdin_file(its_input).stdout_file(its_output);
        let process = Spawned::of(connected.stderr_path(&output))?;
        let listeners = Arc::new(Mutex::new(Some(Vec::new())));
        let told = listeners.clone();
        thread::spawn(move || pass_on(events, &told));
        Ok(Self {
            process,
            requests: requests.into(),
            listeners,
            output,
        })
    }

    /// Has it import what later children would each import.
    pub fn load(&self, has_gpu: bool, compiles: bool) {
        self.send(json!({"load": {"has_gpu": has_gpu, "compiles": compiles}}));
    }

    pub fn fork(&self, child: &Child, output: &Path) -> Forked<'_> {
        let (sender, events) = mpsc::channel();
        let mut listeners = self.listeners.lock().expect("no holder panics");
        let id = listeners.as_mut().map(|all| {
            all.push(sender);
            all.len() - 1
        });
        drop(listeners);
        self.send(child.request(id, output));
        Forked {
            server: self,
            events,
            pid: None,
        }
    }

    /// If the server has ended, waiting for a child tells why.
    fn send(&self, request: Value) {
        let mut requests = self.requests.lock().expect("no holder panics");
        let _ = requests.write_all(format!("{request}\n").as_bytes());
    }

    fn why_it_ended(&self) -> anyhow::Error {
        thread::sleep(process::SIGNAL_DELAY);
        let status = self.process.status().ok().flatten();
        let status = status.map(|it| format!(" with {it}")).unwrap_or_default();
        let tail = process::tail(&self.output);
        anyhow!("the process that forks the others ended{status}{tail}")
    }
}

fn pass_on(events: PipeReader, listeners: &Listeners) {
    for line in BufReader::new(events).split(b'\n').map_while(Result::ok) {
        let Ok((id, event)) = serde_json::from_slice::<(usize, Event)>(&line) else {
            continue;
        };
        let listeners = listeners.lock().expect("no holder panics");
        let sent = listeners
            .as_ref()
            .and_then(|all| Some(all.get(id)?.send(event)));
        // Its time ran out before it began.
        if let Some(Err(mpsc::SendError(Event::Started(pid)))) = sent {
            process::kill_trees(vec![pid]);
        }
    }
    listeners.lock().expect("no holder panics").take();
}

/// Kills the child, if it still runs, when it is dropped.
pub struct Forked<'a> {
    server: &'a Server,
    events: Receiver<Event>,
    pid: Option<i32>,
}

impl Forked<'_> {
    fn note(&mut self, event: Event) -> Option<ExitStatus> {
        let (pid, status) = match event {
            Event::Started(pid) => (Some(pid), None),
            Event::Ended(status) => (None, Some(ExitStatus::from_raw(status))),
        };
        self.pid = pid;
        status
    }
}

impl Process for Forked<'_> {
    fn wait(&mut self, patience: Duration) -> Result<Option<ExitStatus>> {
        match self.events.recv_timeout(patience) {
            Ok(event) => Ok(self.note(event)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(self.server.why_it_ended()),
        }
    }
}

impl Drop for Forked<'_> {
    fn drop(&mut self) {
        while let Ok(event) = self.events.try_recv() {
            self.note(event);
        }
        if let Some(pid) = self.pid {
            process::kill_trees(vec![pid]);
            // Until it has ended, it may hold the GPU's memory and write to its log.
            let _ = self.events.recv_timeout(Duration::from_secs(10));
        }
    }
}
