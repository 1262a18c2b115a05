//! Writes one process's database, a transaction at a time, so that it is always valid.

mod batch;
mod records;
mod referents;
mod rows;

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use rusqlite::{Connection, ErrorCode, Params, params};
use serde::{Deserialize, Serialize};

use self::batch::Batch;
use self::referents::Referent;
pub use self::rows::{Activity, ApiCall, Dispatch, Identity, Row};
use super::{FORMAT_VERSION, TAG_PREFIX, file, schema};
use crate::protocol::records::HOST;
use crate::support::{cache, secrets};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Totals {
    #[serde(skip)]
    pub file: PathBuf,
    pub ranges: u64,
    pub kernels: u64,
    pub problems: Vec<String>,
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
        let file = file::claim(folder, identity.pid, announce)?;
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
        for (tag, value) in schema::tags(&guid) {
            writer.tag(tag, &value)?;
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
        let copy = file::claim(folder, mark.known.pid.unsigned_abs(), |_| Ok(()))?;
        let connection = file::rewind(original, &copy, &mark.lengths).inspect_err(|_| {
            let _ = fs::remove_file(&copy);
        })?;
        Ok(Self::new(copy, connection, mark.known))
    }

    /// Goes on in the database whose writer was dropped right after it gave `mark`.
    pub fn reopen(mark: Mark) -> Result<Self> {
        let file = mark.known.totals.file.clone();
        let connection =
            file::connect(&file).with_context(|| format!("cannot write {}", file.display()))?;
        Ok(Self::new(file, connection, mark.known))
    }

    pub fn file(&self) -> &Path {
        &self.known.totals.file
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
            Row::Device { index, name } => self.name_agent(index, &name),
            Row::Note { key, value } if key == "command" => self
                .execute(
                    "UPDATE rocpd_info_process$ SET command = ?",
                    [secrets::mask(&value).replace('\0', " ")],
                )
                .map(drop),
            Row::Note { key, value } if key == "problem" || key == "warning" => {
                self.note(&key, &secrets::mask(&value))
            }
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
        self.connection.busy_timeout(file::READER_PATIENCE)?;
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
}
