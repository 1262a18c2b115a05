//! Writes one process's database, a transaction at a time, so that it is always valid.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use rusqlite::{Connection, Params, params};

use super::{FILL_NAME, FORMAT_VERSION, TAG_PREFIX, schema};
use crate::cache;
use crate::layout::{Execution, Geometry, HOST, Place};

pub struct Identity {
    pub pid: u64,
    pub parent_pid: u64,
    pub start: u64,
    pub run: String,
}

pub enum Row {
    Range(Range),
    Dispatch(Dispatch),
    Device { index: u32, name: String },
    Note { key: String, value: String },
}

/// A marker range.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Range {
    pub id: u64,
    /// The range around it on its thread, or 0.
    pub parent: u64,
    pub thread: u64,
    pub start: u64,
    pub end: u64,
    /// The marker, in the wire format.
    pub message: String,
    /// The process ended inside this range.
    pub unfinished: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct KernelName {
    pub symbol: String,
    pub display: String,
}

pub struct Dispatch {
    pub run: Execution,
    pub activity: Activity,
    /// The id of the range that launched it; 0 if its launch is unknown.
    pub stack_id: u64,
    pub thread: Option<u64>,
}

pub enum Activity {
    Kernel(Rc<KernelName>, Geometry),
    Copy { bytes: u64, from: Place, to: Place },
    Fill { bytes: u64 },
}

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
    strings: HashMap<&'static str, i64>,
    symbols: HashMap<(String, i64), i64>,
    referents: HashSet<Referent>,
    totals: Totals,
}

impl Writer {
    pub fn create(folder: &Path, identity: &Identity) -> Result<Self> {
        let system = rustix::system::uname();
        let host = system.nodename().to_string_lossy();
        let file = claim_file(
            folder,
            &format!("{}_{}", host.replace('/', "_"), identity.pid),
        )?;
        let guid = uuid::Uuid::now_v7().to_string();
        let connection = Connection::open(&file)?;
        // The journal guards against our own death; a power cut is not worth an fsync per batch.
        connection.execute_batch("PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF; BEGIN")?;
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
            statements: HashMap::new(),
            node: hash & 0x7fff_ffff,
            pid: identity.pid as i64,
            parent_pid: identity.parent_pid as i64,
            strings: HashMap::new(),
            symbols: HashMap::new(),
            referents: HashSet::new(),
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

    pub fn commit(&mut self) -> Result<()> {
        self.connection
            .execute_batch("COMMIT; BEGIN")
            .with_context(|| self.failure())
    }

    /// Writes the `dropped` row. A database without one reads as partial.
    pub fn finish(&mut self, end: u64, dropped: u64) -> Result<Totals> {
        self.execute(
            "UPDATE rocpd_info_process$ SET fini = ?1, end = ?1",
            [end as i64],
        )?;
        self.note("dropped", &dropped.to_string())?;
        self.commit()?;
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

    fn string(&mut self, text: &'static str) -> Result<i64> {
        if let Some(&id) = self.strings.get(text) {
            return Ok(id);
        }
        let id = self.execute("INSERT INTO rocpd_string$ (string) VALUES (?)", [text])?;
        self.strings.insert(text, id);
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
        let unfinished = if range.unfinished {
            r#","unfinished":true"#
        } else {
            ""
        };
        let extdata = format!(
            r#"{{"message":{}{unfinished}}}"#,
            serde_json::to_string(&range.message)?
        );
        let event = self.event("MARKER_CORE_RANGE_API", range.id, range.parent, &extdata)?;
        let (thread, name) = (
            self.thread(range.thread as i64)?,
            self.string("roctxThreadRangeA")?,
        );
        let values = [
            self.node,
            self.pid,
            thread,
            range.start as i64,
            range.end as i64,
            name,
            event,
        ];
        self.execute("INSERT INTO rocpd_region$ (nid, pid, tid, start, end, name_id, event_id) VALUES (?, ?, ?, ?, ?, ?, ?)", values)?;
        self.totals.ranges += 1;
        Ok(())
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
fn claim_file(folder: &Path, stem: &str) -> Result<PathBuf> {
    let mut path = folder.join(format!("{stem}_results.db"));
    for attempt in 2.. {
        match File::create_new(&path) {
            Ok(_) => break,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                path = folder.join(format!("{stem}-{attempt}_results.db"))
            }
            Err(error) => {
                return Err(error).with_context(|| format!("cannot create {}", path.display()));
            }
        }
    }
    Ok(path)
}
