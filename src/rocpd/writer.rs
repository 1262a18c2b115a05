//! Writes one process's database, a transaction at a time, so that it is always valid.

mod batch;
mod file;
mod rows;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use rusqlite::{Connection, ErrorCode, Params, params};
use serde::{Deserialize, Serialize};

use self::batch::Batch;
pub use self::rows::{Activity, ApiCall, Dispatch, Identity, Row};
use super::{FILL_NAME, FORMAT_VERSION, TAG_PREFIX, schema};
use crate::cache;
use crate::layout::{Allocation, Geometry, HOST, Place};
use crate::nesting::Range;
use crate::nesting::names::KernelName;

/// How long the last commit waits for readers. Earlier ones leave their rows to the next instead.
const READER_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Totals {
    #[serde(skip)]
    pub file: PathBuf,
    pub ranges: u64,
    pub kernels: u64,
    pub problems: Vec<String>,
}

/// The rows that others refer to. A view drops a row whose referent is missing. Their ids come in
/// no order, so after [`Writer::resume`] one may be there already.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Referent {
    Thread(i64),
    Agent(i64),
    Stream(i64),
}

/// What the writer knows of the rows that it has written.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Known {
    suffix: String,
    node: i64,
    pid: i64,
    parent_pid: i64,
    strings: HashMap<String, i64>,
    /// By name, and then by agent.
    symbols: HashMap<String, HashMap<i64, i64>>,
    referents: HashSet<Referent>,
    events: i64,
    totals: Totals,
}

/// A commit from which [`Writer::resume`] can go on.
#[derive(Serialize, Deserialize)]
pub struct Mark {
    known: Known,
    lengths: file::Lengths,
}

/// The tables that get a row for each record.
#[derive(Clone, Copy)]
enum Large {
    Event,
    Region,
    Kernel,
    Copy,
}

pub struct Writer {
    connection: Connection,
    /// Each statement with the table suffix filled in.
    statements: HashMap<&'static str, String>,
    batches: [Batch; 4],
    known: Known,
}

impl Writer {
    pub fn create(folder: &Path, identity: &Identity) -> Result<Self> {
        Self::create_announced(folder, identity, |_| Ok(()))
    }

    /// `announce` learns the file's name before the file exists.
    pub fn create_announced(
        folder: &Path,
        identity: &Identity,
        announce: impl Fn(&str) -> io::Result<()>,
    ) -> Result<Self> {
        let system = rustix::system::uname();
        let host = system.nodename().to_string_lossy();
        let file = file::claim(
            folder,
            &format!("{}_{}", host.replace('/', "_"), identity.pid),
            announce,
        )?;
        let guid = uuid::Uuid::now_v7().to_string();
        let connection = file::connect(&file)?;
        connection.execute_batch(&schema::statements(&guid))?;

        // systemd asks that the machine id not be passed on as it is.
        let machine = cache::key([
            &*fs::read("/etc/machine-id").unwrap_or_default(),
            host.as_bytes(),
        ]);
        let hash = i64::from_str_radix(&machine[..15], 16)?;
        let known = Known {
            suffix: schema::suffix(&guid),
            node: hash & 0x7fff_ffff,
            pid: identity.pid as i64,
            parent_pid: identity.parent_pid as i64,
            ..Known::default()
        };
        let mut writer = Self::new(file, connection, known);
        for (tag, value) in [
            ("schema_version", "3"),
            ("uuid", &writer.known.suffix.clone()),
            ("guid", &guid),
        ] {
            writer.tag(tag, value)?;
        }
        writer.note("format", &FORMAT_VERSION.to_string())?;
        writer.note("version", env!("CARGO_PKG_VERSION"))?;
        writer.note("run", &identity.run)?;
        let [name, release, version, hardware, domain] = [
            system.sysname(),
            system.release(),
            system.version(),
            system.machine(),
            system.domainname(),
        ]
        .map(|text| text.to_string_lossy());
        let (node, pid, parent, start) = (
            writer.known.node,
            writer.known.pid,
            writer.known.parent_pid,
            identity.start as i64,
        );
        writer.execute(
            "INSERT INTO rocpd_info_node$ (id, hash, machine_id, system_name, hostname, release, version, \
             hardware_name, domain_name) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![node, hash, machine, name, host, release, version, hardware, domain],
        )?;
        writer.execute(
            "INSERT INTO rocpd_info_process$ (id, nid, ppid, pid, init, start, fini, end, command) \
             VALUES (?1, ?2, ?3, ?1, ?4, ?4, ?4, ?4, '')",
            [pid, node, parent, start],
        )?;
        writer.agent(HOST)?;
        writer.stream(0)?;
        Ok(writer)
    }

    /// Goes on in a copy, under `folder`, of a database that was left unfinished.
    pub fn resume(original: &Path, folder: &Path, mark: Mark) -> Result<Self> {
        let copy = file::claim(folder, &mark.known.pid.to_string(), |_| Ok(()))?;
        let connection = file::rewind(original, &copy, &mark.lengths).inspect_err(|_| {
            let _ = fs::remove_file(&copy);
        })?;
        Ok(Self::new(copy, connection, mark.known))
    }

    fn new(file: PathBuf, connection: Connection, mut known: Known) -> Self {
        const WORK: &str = "tid, queue_id, stream_id, start, end, region_name_id, event_id";
        let table = |name| format!("rocpd_{name}{}", known.suffix);
        let [node, pid] = [("nid", known.node), ("pid", known.pid)];
        let batches = [
            Batch::new(
                &table("event"),
                &[("correlation_id", 0)],
                "category_id, stack_id, parent_stack_id, extdata",
            ),
            Batch::new(
                &table("region"),
                &[node, pid],
                "tid, start, end, name_id, event_id",
            ),
            Batch::new(
                &table("kernel_dispatch"),
                &[node, pid],
                &format!(
                    "{WORK}, agent_id, kernel_id, dispatch_id, private_segment_size, group_segment_size, \
                     workgroup_size_x, workgroup_size_y, workgroup_size_z, grid_size_x, grid_size_y, grid_size_z"
                ),
            ),
            Batch::new(
                &table("memory_copy"),
                &[node, pid, ("src_address", 0), ("dst_address", 0)],
                &format!("{WORK}, name_id, size, src_agent_id, dst_agent_id"),
            ),
        ];
        known.totals.file = file;
        Self {
            connection,
            statements: HashMap::default(),
            batches,
            known,
        }
    }

    pub fn write(&mut self, row: Row) -> Result<()> {
        match row {
            Row::Range(range) => self.range(&range),
            Row::Dispatch(dispatch) => self.dispatch(dispatch),
            Row::ApiCall(call) => {
                let event = self.event("CUDA_RUNTIME_API", call.id, call.parent, None)?;
                self.region(&call.name, call.thread, [call.start, call.end], event)
            }
            Row::Allocation {
                memory,
                stack_id,
                thread,
            } => self.allocation(memory, stack_id, thread),
            Row::Device { index, name } => {
                let agent = self.agent(index)?;
                self.execute("UPDATE rocpd_info_agent$ SET name = ?1, product_name = ?1, user_name = ?1 WHERE id = ?2", params![name, agent]).map(drop)
            }
            Row::Note { key, value } if key == "command" => self
                .execute("UPDATE rocpd_info_process$ SET command = ?", [value])
                .map(drop),
            Row::Note { key, value } => self.note(&key, &value),
        }
    }

    /// Returns false while someone reads the database: the rows then wait for a later commit.
    pub fn commit(&mut self) -> Result<bool> {
        self.flush()?;
        match self.connection.execute_batch("COMMIT; BEGIN") {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => Ok(false),
            result => result.map(|()| true).with_context(|| self.failure()),
        }
    }

    /// Only right after a commit.
    pub fn mark(&self) -> Result<Mark> {
        Ok(Mark {
            known: self.known.clone(),
            lengths: file::lengths(&self.connection)?,
        })
    }

    /// Writes the `dropped` row. A database without one reads as partial.
    pub fn finish(&mut self, end: u64, dropped: u64) -> Result<Totals> {
        self.flush()?;
        self.execute(
            "UPDATE rocpd_info_process$ SET fini = ?1, end = ?1",
            [end as i64],
        )?;
        self.note("dropped", &dropped.to_string())?;
        self.connection.busy_timeout(READER_PATIENCE)?;
        self.connection
            .execute_batch("COMMIT")
            .with_context(|| self.failure())?;
        Ok(self.known.totals.clone())
    }

    fn failure(&self) -> String {
        format!("cannot write {}", self.known.totals.file.display())
    }

    fn flush(&mut self) -> Result<()> {
        (self.batches.iter_mut())
            .try_for_each(|batch| batch.flush(&self.connection))
            .with_context(|| self.failure())
    }

    fn add(&mut self, table: Large, values: impl IntoIterator<Item = i64>) -> Result<()> {
        self.batches[table as usize]
            .add(&self.connection, values)
            .with_context(|| self.failure())
    }

    /// Runs `sql`, in which `$` stands for the table suffix. Returns the last new row's id.
    fn execute(&mut self, sql: &'static str, values: impl Params) -> Result<i64> {
        let sql = self
            .statements
            .entry(sql)
            .or_insert_with(|| sql.replace('$', &self.known.suffix));
        let result = self
            .connection
            .prepare_cached(sql)
            .and_then(|mut statement| statement.execute(values));
        result.with_context(|| self.failure())?;
        Ok(self.connection.last_insert_rowid())
    }

    fn tag(&mut self, tag: &str, value: &str) -> Result<()> {
        self.execute(
            "INSERT INTO rocpd_metadata$ (tag, value) VALUES (?, ?)",
            [tag, value],
        )
        .map(drop)
    }

    fn note(&mut self, key: &str, value: &str) -> Result<()> {
        if key == "problem" {
            self.known.totals.problems.push(value.to_owned());
        }
        self.tag(&format!("{TAG_PREFIX}{key}"), value)
    }

    fn string(&mut self, text: &str) -> Result<i64> {
        if let Some(&id) = self.known.strings.get(text) {
            return Ok(id);
        }
        let id = self.execute("INSERT INTO rocpd_string$ (string) VALUES (?)", [text])?;
        self.known.strings.insert(text.to_owned(), id);
        Ok(id)
    }

    fn thread(&mut self, thread: i64) -> Result<i64> {
        if self.known.referents.insert(Referent::Thread(thread)) {
            let values = [
                thread,
                self.known.node,
                self.known.parent_pid,
                self.known.pid,
            ];
            self.execute("INSERT OR IGNORE INTO rocpd_info_thread$ (id, nid, ppid, pid, tid) VALUES (?1, ?2, ?3, ?4, ?1)", values)?;
        }
        Ok(thread)
    }

    /// The host is agent 0, and GPU N is agent N+1. A GPU's kernels share one code object.
    fn agent(&mut self, place: Place) -> Result<i64> {
        let id = i64::from(place.wrapping_add(1));
        if self.known.referents.insert(Referent::Agent(id)) {
            let (kind, vendor, index) = if place == HOST {
                ("CPU", "CPU", 0)
            } else {
                ("GPU", "NVIDIA", place)
            };
            let (node, pid) = (self.known.node, self.known.pid);
            self.execute(
                "INSERT OR IGNORE INTO rocpd_info_agent$ (id, nid, pid, type, absolute_index, logical_index, type_index, uuid, \
                 name, model_name, vendor_name, product_name, user_name) \
                 VALUES (?1, ?2, ?3, ?4, ?1, ?1, ?5, 0, ?4, '', ?6, ?4, ?4)",
                params![id, node, pid, kind, index, vendor],
            )?;
            if place != HOST {
                self.execute("INSERT OR IGNORE INTO rocpd_info_code_object$ (id, nid, pid, agent_id, uri) VALUES (?1, ?2, ?3, ?1, '')", [id, node, pid])?;
            }
        }
        Ok(id)
    }

    /// CUDA has no queues apart from its streams, so each stream is also the queue with its id.
    fn stream(&mut self, stream: u32) -> Result<i64> {
        let (id, node, pid) = (i64::from(stream), self.known.node, self.known.pid);
        if self.known.referents.insert(Referent::Stream(id)) {
            let name = |kind| {
                if id == 0 {
                    format!("Default {kind}")
                } else {
                    format!("{kind} {id}")
                }
            };
            self.execute(
                "INSERT OR IGNORE INTO rocpd_info_stream$ (id, nid, pid, name) VALUES (?, ?, ?, ?)",
                params![id, node, pid, name("Stream")],
            )?;
            self.execute(
                "INSERT OR IGNORE INTO rocpd_info_queue$ (id, nid, pid, name) VALUES (?, ?, ?, ?)",
                params![id, node, pid, name("Queue")],
            )?;
        }
        Ok(id)
    }

    fn symbol(&mut self, name: &KernelName, agent: i64, registers: u32) -> Result<i64> {
        let by_agent = self.known.symbols.get(&name.symbol);
        if let Some(&id) = by_agent.and_then(|ids| ids.get(&agent)) {
            return Ok(id);
        }
        let (node, pid) = (self.known.node, self.known.pid);
        let id = self.execute(
            "INSERT INTO rocpd_info_kernel_symbol$ (nid, pid, code_object_id, kernel_name, display_name, \
             group_segment_size, private_segment_size, sgpr_count, arch_vgpr_count, accum_vgpr_count) \
             VALUES (?, ?, ?, ?, ?, 0, 0, 0, ?, 0)",
            params![node, pid, agent, name.symbol, name.display, registers],
        )?;
        self.known
            .symbols
            .entry(name.symbol.clone())
            .or_default()
            .insert(agent, id);
        Ok(id)
    }

    fn event(
        &mut self,
        category: &'static str,
        id: u64,
        parent: u64,
        range: Option<&Range>,
    ) -> Result<i64> {
        let category = self.string(category)?;
        let extdata = self.batches[Large::Event as usize].text();
        match range {
            Some(range) => range.write_extdata(extdata)?,
            None => extdata.extend(b"{}"),
        }
        self.add(Large::Event, [category, id as i64, parent as i64])?;
        // SQLite numbers the rows from 1.
        self.known.events += 1;
        Ok(self.known.events)
    }

    fn range(&mut self, range: &Range) -> Result<()> {
        let event = self.event("MARKER_CORE_RANGE_API", range.id, range.parent, Some(range))?;
        self.known.totals.ranges += 1;
        self.region(
            "roctxThreadRangeA",
            range.thread,
            [range.start, range.end],
            event,
        )
    }

    fn region(
        &mut self,
        name: &str,
        thread: u64,
        [start, end]: [u64; 2],
        event: i64,
    ) -> Result<()> {
        let (thread, name) = (self.thread(thread as i64)?, self.string(name)?);
        self.add(
            Large::Region,
            [thread, start as i64, end as i64, name, event],
        )
    }

    fn allocation(&mut self, memory: Allocation, stack_id: u64, thread: Option<u64>) -> Result<()> {
        let event = self.event("MEMORY_ALLOCATION", stack_id, stack_id, None)?;
        let thread = self.thread(thread.map_or(self.known.pid, |thread| thread as i64))?;
        let (node, pid, agent) = (self.known.node, self.known.pid, self.agent(memory.place)?);
        let kind = if memory.freed { "FREE" } else { "ALLOC" };
        let [time, address, bytes] =
            [memory.time, memory.address, memory.bytes].map(|value| value as i64);
        self.execute(
            "INSERT INTO rocpd_memory_allocate$ (nid, pid, tid, agent_id, type, level, start, end, address, \
             size, queue_id, stream_id, event_id) VALUES (?1, ?2, ?3, ?4, ?5, 'REAL', ?6, ?6, ?7, ?8, 0, 0, ?9)",
            params![node, pid, thread, agent, kind, time, address, bytes, event],
        )
        .map(drop)
    }

    fn dispatch(
        &mut self,
        Dispatch {
            run,
            activity,
            stack_id,
            thread,
        }: Dispatch,
    ) -> Result<()> {
        let category = if matches!(activity, Activity::Kernel(..)) {
            "KERNEL_DISPATCH"
        } else {
            "MEMORY_COPY"
        };
        let event = self.event(category, stack_id, stack_id, None)?;
        let thread = self.thread(thread.map_or(self.known.pid, |thread| thread as i64))?;
        let (stream, not_renamed) = (self.stream(run.stream)?, self.string("")?);
        let common = [
            thread,
            stream,
            stream,
            run.start as i64,
            run.end as i64,
            not_renamed,
            event,
        ];
        let (name, bytes, from, to) = match activity {
            Activity::Kernel(name, shape) => return self.kernel(common, run.device, &name, shape),
            Activity::Fill { bytes } => (FILL_NAME, bytes, run.device, run.device),
            Activity::Copy { bytes, from, to } => (direction(from, to), bytes, from, to),
        };
        let own = [
            self.string(name)?,
            bytes as i64,
            self.agent(from)?,
            self.agent(to)?,
        ];
        self.add(Large::Copy, common.into_iter().chain(own))
    }

    fn kernel(
        &mut self,
        common: [i64; 7],
        device: u32,
        name: &KernelName,
        shape: Geometry,
    ) -> Result<()> {
        let agent = self.agent(device)?;
        self.known.totals.kernels += 1;
        let symbol = self.symbol(name, agent, shape.registers)?;
        let own = [
            agent,
            symbol,
            self.known.totals.kernels as i64,
            shape.local_bytes.into(),
            shape.shared_bytes.into(),
        ];
        let threads = shape.threads.map(i64::from);
        // rocpd's grid counts work-items, where CUDA's counts blocks.
        let grid = [0, 1, 2].map(|axis| threads[axis] * i64::from(shape.blocks[axis]));
        self.add(
            Large::Kernel,
            common.into_iter().chain(own).chain(threads).chain(grid),
        )
    }
}

fn direction(from: Place, to: Place) -> &'static str {
    match (from, to) {
        (HOST, HOST) => "MEMORY_COPY_HOST_TO_HOST",
        (HOST, _) => "MEMORY_COPY_HOST_TO_DEVICE",
        (_, HOST) => "MEMORY_COPY_DEVICE_TO_HOST",
        _ => "MEMORY_COPY_DEVICE_TO_DEVICE",
    }
}
