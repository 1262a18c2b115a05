//! Writes one process's database, a transaction at a time, so that it is always valid.

mod rows;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use rusqlite::{Connection, ErrorCode, Params, params};

pub use self::rows::{Activity, ApiCall, Dispatch, Identity, Row};
use super::{FILL_NAME, FORMAT_VERSION, TAG_PREFIX, schema};
use crate::cache;
use crate::layout::{Allocation, Geometry, HOST, Place};
use crate::nesting::Range;
use crate::nesting::names::KernelName;

/// How long the last commit waits for readers. Earlier ones leave their rows to the next instead.
const READER_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Default)]
pub struct Totals {
    pub file: PathBuf,
    pub ranges: u64,
    pub kernels: u64,
    pub problems: Vec<String>,
}

/// The rows that others refer to. A view drops a row whose referent is missing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Referent {
    Thread(i64),
    Agent(i64),
    Stream(i64),
}

pub struct Writer {
    connection: Connection,
    suffix: String,
    /// Each statement with the table suffix filled in.
    statements: HashMap<&'static str, String>,
    node: i64,
    pid: i64,
    parent_pid: i64,
    strings: HashMap<String, i64>,
    symbols: HashMap<(String, i64), i64>,
    referents: HashSet<Referent>,
    totals: Totals,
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
        let file = claim_file(
            folder,
            &format!("{}_{}", host.replace('/', "_"), identity.pid),
            announce,
        )?;
        let guid = uuid::Uuid::now_v7().to_string();
        let connection = Connection::open(&file)?;
        // The journal guards against our own death; a power cut is not worth an fsync per batch.
        connection.execute_batch("PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF; BEGIN")?;
        connection.busy_timeout(Duration::ZERO)?;
        connection.set_prepared_statement_cache_capacity(32);
        connection.execute_batch(&schema::statements(&guid))?;

        // systemd asks that the machine id not be passed on as it is.
        let machine = cache::key([
            &*fs::read("/etc/machine-id").unwrap_or_default(),
            host.as_bytes(),
        ]);
        let hash = i64::from_str_radix(&machine[..15], 16)?;
        let mut writer = Self {
            connection,
            suffix: schema::suffix(&guid),
            statements: HashMap::default(),
            node: hash & 0x7fff_ffff,
            pid: identity.pid as i64,
            parent_pid: identity.parent_pid as i64,
            strings: HashMap::default(),
            symbols: HashMap::default(),
            referents: HashSet::default(),
            totals: Totals {
                file,
                ..Totals::default()
            },
        };
        for (tag, value) in [
            ("schema_version", "3"),
            ("uuid", &writer.suffix.clone()),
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
            writer.node,
            writer.pid,
            writer.parent_pid,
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

    pub fn write(&mut self, row: Row) -> Result<()> {
        match row {
            Row::Range(range) => self.range(&range),
            Row::Dispatch(dispatch) => self.dispatch(dispatch),
            Row::ApiCall(call) => {
                let event = self.event("CUDA_RUNTIME_API", call.id, call.parent, "{}")?;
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

    /// While someone reads the database, the rows wait for a later commit.
    pub fn commit(&mut self) -> Result<()> {
        match self.connection.execute_batch("COMMIT; BEGIN") {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => Ok(()),
            result => result.with_context(|| self.failure()),
        }
    }

    /// Writes the `dropped` row. A database without one reads as partial.
    pub fn finish(&mut self, end: u64, dropped: u64) -> Result<Totals> {
        self.execute(
            "UPDATE rocpd_info_process$ SET fini = ?1, end = ?1",
            [end as i64],
        )?;
        self.note("dropped", &dropped.to_string())?;
        self.connection.busy_timeout(READER_PATIENCE)?;
        self.connection
            .execute_batch("COMMIT")
            .with_context(|| self.failure())?;
        Ok(self.totals.clone())
    }

    fn failure(&self) -> String {
        format!("cannot write {}", self.totals.file.display())
    }

    /// Runs `sql`, in which `$` stands for the table suffix. Returns the last new row's id.
    fn execute(&mut self, sql: &'static str, values: impl Params) -> Result<i64> {
        let sql = self
            .statements
            .entry(sql)
            .or_insert_with(|| sql.replace('$', &self.suffix));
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
            self.totals.problems.push(value.to_owned());
        }
        self.tag(&format!("{TAG_PREFIX}{key}"), value)
    }

    fn string(&mut self, text: &str) -> Result<i64> {
        if let Some(&id) = self.strings.get(text) {
            return Ok(id);
        }
        let id = self.execute("INSERT INTO rocpd_string$ (string) VALUES (?)", [text])?;
        self.strings.insert(text.to_owned(), id);
        Ok(id)
    }

    fn thread(&mut self, thread: i64) -> Result<i64> {
        if self.referents.insert(Referent::Thread(thread)) {
            let values = [thread, self.node, self.parent_pid, self.pid];
            self.execute("INSERT INTO rocpd_info_thread$ (id, nid, ppid, pid, tid) VALUES (?1, ?2, ?3, ?4, ?1)", values)?;
        }
        Ok(thread)
    }

    /// The host is agent 0, and GPU N is agent N+1. A GPU's kernels share one code object.
    fn agent(&mut self, place: Place) -> Result<i64> {
        let id = i64::from(place.wrapping_add(1));
        if self.referents.insert(Referent::Agent(id)) {
            let (kind, vendor, index) = if place == HOST {
                ("CPU", "CPU", 0)
            } else {
                ("GPU", "NVIDIA", place)
            };
            let (node, pid) = (self.node, self.pid);
            self.execute(
                "INSERT INTO rocpd_info_agent$ (id, nid, pid, type, absolute_index, logical_index, type_index, uuid, \
                 name, model_name, vendor_name, product_name, user_name) \
                 VALUES (?1, ?2, ?3, ?4, ?1, ?1, ?5, 0, ?4, '', ?6, ?4, ?4)",
                params![id, node, pid, kind, index, vendor],
            )?;
            if place != HOST {
                self.execute("INSERT INTO rocpd_info_code_object$ (id, nid, pid, agent_id, uri) VALUES (?1, ?2, ?3, ?1, '')", [id, node, pid])?;
            }
        }
        Ok(id)
    }

    /// CUDA has no queues apart from its streams, so each stream is also the queue with its id.
    fn stream(&mut self, stream: u32) -> Result<i64> {
        let (id, node, pid) = (i64::from(stream), self.node, self.pid);
        if self.referents.insert(Referent::Stream(id)) {
            let name = |kind| {
                if id == 0 {
                    format!("Default {kind}")
                } else {
                    format!("{kind} {id}")
                }
            };
            self.execute(
                "INSERT INTO rocpd_info_stream$ (id, nid, pid, name) VALUES (?, ?, ?, ?)",
                params![id, node, pid, name("Stream")],
            )?;
            self.execute(
                "INSERT INTO rocpd_info_queue$ (id, nid, pid, name) VALUES (?, ?, ?, ?)",
                params![id, node, pid, name("Queue")],
            )?;
        }
        Ok(id)
    }

    fn symbol(&mut self, name: &KernelName, agent: i64, registers: u32) -> Result<i64> {
        let key = (name.symbol.clone(), agent);
        if let Some(&id) = self.symbols.get(&key) {
            return Ok(id);
        }
        let (node, pid) = (self.node, self.pid);
        let id = self.execute(
            "INSERT INTO rocpd_info_kernel_symbol$ (nid, pid, code_object_id, kernel_name, display_name, \
             group_segment_size, private_segment_size, sgpr_count, arch_vgpr_count, accum_vgpr_count) \
             VALUES (?, ?, ?, ?, ?, 0, 0, 0, ?, 0)",
            params![node, pid, agent, name.symbol, name.display, registers],
        )?;
        self.symbols.insert(key, id);
        Ok(id)
    }

    fn event(
        &mut self,
        category: &'static str,
        id: u64,
        parent: u64,
        extdata: &str,
    ) -> Result<i64> {
        let category = self.string(category)?;
        self.execute(
            "INSERT INTO rocpd_event$ (category_id, stack_id, parent_stack_id, correlation_id, extdata) VALUES (?, ?, ?, 0, ?)",
            params![category, id as i64, parent as i64, extdata],
        )
    }

    fn range(&mut self, range: &Range) -> Result<()> {
        let event = self.event(
            "MARKER_CORE_RANGE_API",
            range.id,
            range.parent,
            &range.extdata()?,
        )?;
        self.totals.ranges += 1;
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
        self.execute(
            "INSERT INTO rocpd_region$ (nid, pid, tid, start, end, name_id, event_id) VALUES (?, ?, ?, ?, ?, ?, ?)",
            [self.node, self.pid, thread, start as i64, end as i64, name, event],
        )
        .map(drop)
    }

    fn allocation(&mut self, memory: Allocation, stack_id: u64, thread: Option<u64>) -> Result<()> {
        let event = self.event("MEMORY_ALLOCATION", stack_id, stack_id, "{}")?;
        let thread = self.thread(thread.map_or(self.pid, |thread| thread as i64))?;
        let (node, pid, agent) = (self.node, self.pid, self.agent(memory.place)?);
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
        let event = self.event(category, stack_id, stack_id, "{}")?;
        let thread = self.thread(thread.map_or(self.pid, |thread| thread as i64))?;
        let (stream, not_renamed) = (self.stream(run.stream)?, self.string("")?);
        let common = [
            self.node,
            self.pid,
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
        self.execute(
            "INSERT INTO rocpd_memory_copy$ (nid, pid, tid, queue_id, stream_id, start, end, region_name_id, \
             event_id, name_id, size, src_agent_id, dst_agent_id, src_address, dst_address) \
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0)",
            rusqlite::params_from_iter(common.into_iter().chain(own)),
        )
        .map(drop)
    }

    fn kernel(
        &mut self,
        common: [i64; 9],
        device: u32,
        name: &KernelName,
        shape: Geometry,
    ) -> Result<()> {
        let agent = self.agent(device)?;
        self.totals.kernels += 1;
        let symbol = self.symbol(name, agent, shape.registers)?;
        let own = [
            agent,
            symbol,
            self.totals.kernels as i64,
            shape.local_bytes.into(),
            shape.shared_bytes.into(),
        ];
        let threads = shape.threads.map(i64::from);
        // rocpd's grid counts work-items, where CUDA's counts blocks.
        let grid = [0, 1, 2].map(|axis| threads[axis] * i64::from(shape.blocks[axis]));
        self.execute(
            "INSERT INTO rocpd_kernel_dispatch$ (nid, pid, tid, queue_id, stream_id, start, end, region_name_id, \
             event_id, agent_id, kernel_id, dispatch_id, private_segment_size, group_segment_size, \
             workgroup_size_x, workgroup_size_y, workgroup_size_z, grid_size_x, grid_size_y, grid_size_z) \
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            rusqlite::params_from_iter(common.into_iter().chain(own).chain(threads).chain(grid)),
        )
        .map(drop)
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

/// Creates an empty file under a name that nothing has yet: pids come round again.
fn claim_file(
    folder: &Path,
    stem: &str,
    announce: impl Fn(&str) -> io::Result<()>,
) -> Result<PathBuf> {
    let mut name = format!("{stem}_results.db");
    for attempt in 2.. {
        let path = folder.join(&name);
        if !path.exists() {
            match announce(&name).and_then(|()| File::create_new(&path)) {
                Ok(_) => break,
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => {
                    return Err(error).with_context(|| format!("cannot create {}", path.display()));
                }
            }
        }
        name = format!("{stem}-{attempt}_results.db");
    }
    Ok(folder.join(name))
}
