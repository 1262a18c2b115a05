//! Writes one process's set of tables, a transaction at a time, so that the database is always valid.
//!
//! The collector gives it [`Row`]s, and [`super::export`] the records of a trace.

mod batch;
mod memory;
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
pub use self::memory::Block;
pub use self::records::{Event, Placement};
use self::referents::Referent;
pub use self::rows::{ApiCall, Dispatch, Identity, Owner, Row, described, direction, shape};
pub use super::file::Lengths;
use super::{FORMAT_VERSION, TAG_PREFIX, file, schema};
use crate::protocol::note::Topic;
use crate::support::{cache, secrets};
use crate::trace::Origin;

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
    /// By name, and then by agent and registers.
    symbols: HashMap<String, HashMap<i64, i64>>,
    referents: HashSet<Referent>,
    events: i64,
    totals: Totals,
}

/// A commit from which [`Writer::resume`] can go on.
#[derive(Serialize, Deserialize)]
pub struct Mark {
    known: Known,
    lengths: Lengths,
}

/// The machine that a process ran on.
#[derive(Default)]
pub struct Node {
    pub hash: i64,
    pub machine: String,
    pub host: String,
    /// The system's name, release, version, hardware and domain.
    pub system: [Option<String>; 5],
}

impl Node {
    /// The one on which a process was recorded.
    pub fn of(host: String, origin: &Origin) -> Self {
        // An input that does not tell its machine has the host's name for it.
        let digits = origin.machine.get(..15).filter(|_| origin.machine != host);
        Self {
            hash: digits
                .and_then(|it| i64::from_str_radix(it, 16).ok())
                .unwrap_or(1),
            machine: origin.machine.clone(),
            host,
            system: origin.system.clone(),
        }
    }

    pub fn this_one() -> Result<Self> {
        let names = rustix::system::uname();
        let host = names.nodename().to_string_lossy().into_owned();
        // systemd asks that the machine id not be passed on as it is.
        let machine = cache::key([
            &*fs::read("/etc/machine-id").unwrap_or_default(),
            host.as_bytes(),
        ]);
        let system = [
            names.sysname(),
            names.release(),
            names.version(),
            names.machine(),
            names.domainname(),
        ];
        Ok(Self {
            hash: i64::from_str_radix(&machine[..15], 16)?,
            machine,
            host,
            system: system.map(|text| Some(text.to_string_lossy().into_owned())),
        })
    }
}

pub struct Writer {
    connection: Connection,
    /// Each statement with the table suffix filled in.
    statements: HashMap<&'static str, String>,
    batches: [Batch; 4],
    known: Known,
}

impl Writer {
    /// Makes the database of a process on this machine. `announce` learns the file's name before the
    /// file exists.
    pub fn create(
        folder: &Path,
        identity: &Identity,
        announce: impl Fn(&str) -> io::Result<()>,
    ) -> Result<Self> {
        let file = file::claim(folder, identity.pid, announce)?;
        let guid = identity.guid();
        if identity.sheds {
            file::let_shrink(&file)?;
        }
        let connection = file::connect(&file)?;
        connection.execute_batch(&(schema::tables(&guid) + &schema::views(&[&guid])))?;
        let mut writer = Self::begin(file, connection, &guid, Node::this_one()?, identity)?;
        writer.note(Topic::Version, env!("CARGO_PKG_VERSION"))?;
        writer.note(Topic::Run, &identity.run)?;
        writer.write_host()?;
        Ok(writer)
    }

    /// Starts on the empty tables of `guid`, with the rows that say which process they are of.
    pub(super) fn begin(
        file: PathBuf,
        connection: Connection,
        guid: &str,
        node: Node,
        identity: &Identity,
    ) -> Result<Self> {
        let id = node.hash & 0x7fff_ffff;
        let [pid, parent_pid, start] =
            [identity.pid, identity.parent_pid, identity.start].map(u64::cast_signed);
        let known = Known {
            suffix: schema::suffix(guid),
            node: id,
            pid,
            parent_pid,
            ..Known::default()
        };
        let mut writer = Self::new(file, connection, known);
        for (tag, value) in schema::tags(guid) {
            writer.tag(tag, &value)?;
        }
        writer.note(Topic::Format, &FORMAT_VERSION.to_string())?;
        let [name, release, version, hardware, domain] = node.system;
        writer.execute(
            "INSERT INTO rocpd_info_node$ (id, hash, machine_id, system_name, hostname, release, version, \
             hardware_name, domain_name) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![id, node.hash, node.machine, name, node.host, release, version, hardware, domain],
        )?;
        writer.execute(
            "INSERT INTO rocpd_info_process$ (id, nid, ppid, pid, init, start, fini, end, command) \
             VALUES (?1, ?2, ?3, ?1, ?4, ?4, ?4, ?4, '')",
            [pid, id, parent_pid, start],
        )?;
        Ok(writer)
    }

    /// Goes on in the finished database of one process.
    pub(super) fn extend(file: &Path, guid: &str) -> Result<Self> {
        let connection = Connection::open(file)?;
        connection.busy_timeout(file::READER_PATIENCE)?;
        connection.execute_batch(
            "PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF; BEGIN IMMEDIATE",
        )?;
        let suffix = schema::suffix(guid);
        let (node, pid, parent_pid, events) = connection.query_row(
            &format!("SELECT nid, pid, ppid, (SELECT ifnull(max(id), 0) FROM rocpd_event{suffix}) FROM rocpd_info_process"),
            [],
            |row| row.try_into(),
        )?;
        let strings = (connection.prepare("SELECT string, id FROM rocpd_string")?)
            .query_map([], |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        let known = Known {
            suffix,
            node,
            pid,
            parent_pid,
            strings,
            events,
            ..Known::default()
        };
        Ok(Self::new(file.to_owned(), connection, known))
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

    fn new(file: PathBuf, connection: Connection, mut known: Known) -> Self {
        known.totals.file = file;
        Self {
            connection,
            statements: HashMap::default(),
            batches: records::batches(&known),
            known,
        }
    }

    pub fn file(&self) -> &Path {
        &self.known.totals.file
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
            lengths: self.lengths()?,
        })
    }

    /// Only right after a commit.
    pub fn lengths(&self) -> Result<Lengths> {
        file::lengths(&self.connection)
    }

    /// Deletes the records that it had at `lengths`. Its notes stay, and with them the steps' times.
    pub fn shed(&mut self, lengths: &Lengths) -> Result<()> {
        let tables = "event region kernel_dispatch memory_copy memory_allocate".split(' ');
        for table in tables.map(|name| format!("rocpd_{name}{}", self.known.suffix)) {
            let sql = format!("DELETE FROM {table} WHERE id <= ?");
            (self.connection.execute(&sql, [lengths.get(&table)]))
                .with_context(|| self.failure())?;
        }
        Ok(())
    }

    /// Writes the `dropped` row, and commits. A database without that row reads as partial.
    pub fn finish(&mut self, end: u64, dropped: u64) -> Result<Totals> {
        self.complete(end, dropped)?;
        self.connection.busy_timeout(file::READER_PATIENCE)?;
        (self.connection.execute_batch("COMMIT")).with_context(|| self.failure())?;
        Ok(self.known.totals.clone())
    }

    /// As [`Self::finish`], but hands the open transaction on, for the next process's tables.
    pub(super) fn hand_on(mut self, end: u64, dropped: u64) -> Result<Connection> {
        self.complete(end, dropped)?;
        Ok(self.connection)
    }

    /// An extended database has its end and its `dropped` row already.
    fn complete(&mut self, end: u64, dropped: u64) -> Result<()> {
        self.flush()?;
        self.execute(
            "UPDATE rocpd_info_process$ SET fini = max(fini, ?1), end = max(end, ?1)",
            [end.cast_signed()],
        )?;
        self.execute(
            "UPDATE rocpd_metadata$ SET value = value + ? WHERE tag = ?",
            params![dropped.cast_signed(), format!("{TAG_PREFIX}dropped")],
        )?;
        match self.connection.changes() {
            0 => self.note(Topic::Dropped, &dropped.to_string()),
            _ => Ok(()),
        }
    }

    fn failure(&self) -> String {
        format!("cannot write {}", self.known.totals.file.display())
    }

    fn flush(&mut self) -> Result<()> {
        (self.batches.iter_mut())
            .try_for_each(|batch| batch.flush(&self.connection))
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

    pub(super) fn note(&mut self, topic: Topic, value: &str) -> Result<()> {
        let value = match topic {
            Topic::Command => {
                let command = secrets::mask(value).replace('\0', " ");
                return self
                    .execute("UPDATE rocpd_info_process$ SET command = ?", [command])
                    .map(drop);
            }
            Topic::Problem | Topic::Warning => &secrets::mask(value),
            _ => value,
        };
        if topic == Topic::Problem {
            self.known.totals.problems.push(value.to_owned());
        }
        self.tag(&format!("{TAG_PREFIX}{}", String::from(topic)), value)
    }
}
