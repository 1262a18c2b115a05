//! Opens a SQLite file without changing it or its folder, and tells rocpd from its look-alikes.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, ErrorCode, OpenFlags};
use tempfile::TempDir;

use crate::formats::input::{NotATrace, size};
use crate::formats::rocpd::file::{READER_PATIENCE, beside, copy_with_logs};
use crate::formats::rocpd::schema;
use crate::formats::source::Bytes;

/// More would only wait for each other, as one at a time adds its rows to the trace.
const MOST_FETCHERS: usize = 8;
/// A scan reads each page once, so few pages are kept: they then stay in the processor's cache.
const FEW_PAGES: &str = "PRAGMA cache_size = 24";

/// The start of a table's name, and whose it is.
const LOOK_ALIKES: [(&str, &str); 2] = [
    ("rocpd_op", "rocmProfileData's `.rpd` format"),
    ("KERN", "the `results.db` of the first-generation rocprof"),
];
/// A busy collector lets go of its lock only for moments, which a longer pause would miss.
const LOCK_PAUSE: Duration = Duration::from_millis(1);
const PAUSES_BEFORE_TELLING: i32 = 10_000;

pub struct Database {
    pub connection: Connection,
    /// To the same snapshot, one for each thread that fetches rows.
    pub fetchers: Vec<Connection>,
    /// Tables, without views.
    pub tables: Vec<String>,
    _copy: Option<TempDir>,
}

impl Database {
    /// `stream` is the content, if the file at `path` is packed or a pipe.
    pub fn open(path: &Path, stream: Option<Bytes>) -> Result<Self> {
        if let Some(mut stream) = stream {
            return Self::open_copy(|copy| {
                io::copy(&mut stream, &mut File::create(copy)?).map(drop)
            });
        }
        let path = &fs::canonicalize(path)?;
        let with_logs = |copy: &Path| copy_with_logs(path, copy);
        // Even a read-only connection leaves files beside a database that has a write-ahead log.
        let mut header = Vec::new();
        File::open(path)?.take(20).read_to_end(&mut header)?;
        let has_log = header.get(18) == Some(&2);
        if has_log && size(&beside(path, "-wal")) > 0 {
            return Self::open_copy(with_logs);
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
            | OpenFlags::SQLITE_OPEN_URI
            | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let encoded = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        let address = format!("file:{encoded}?immutable={has_log}");
        match Self::new(|| Connection::open_with_flags(&address, flags), None) {
            // Its writer died in a transaction, which must be rolled back.
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::ReadOnly) => {
                Self::open_copy(with_logs)
            }
            result => Ok(result?),
        }
    }

    fn open_copy(fill: impl FnOnce(&Path) -> io::Result<()>) -> Result<Self> {
        let folder = TempDir::with_prefix("optrace-").context("cannot make a temporary folder")?;
        let copy = folder.path().join("copy.db");
        fill(&copy).with_context(|| format!("cannot copy it to {}", copy.display()))?;
        Ok(Self::new(|| Connection::open(&copy), Some(folder))?)
    }

    fn new(
        open: impl Fn() -> rusqlite::Result<Connection>,
        copy: Option<TempDir>,
    ) -> rusqlite::Result<Self> {
        // One snapshot, in case the collector is still writing: this one's lock keeps it out.
        let mut connection = open()?;
        connection.busy_handler(Some(wait_for_writer))?;
        connection.execute_batch("BEGIN")?;
        let tables = connection
            .prepare("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name")?
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        connection.execute_batch(FEW_PAGES)?;
        let start = &format!("BEGIN; {FEW_PAGES}");
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // In a pool, its other threads read other files.
        let readers = rayon::current_thread_index().map_or(1, |_| rayon::current_num_threads());
        let fetchers = (0..cores.div_ceil(readers).min(MOST_FETCHERS))
            .map(|_| open().and_then(|new| new.execute_batch(start).map(|()| new)))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            connection,
            fetchers,
            tables,
            _copy: copy,
        })
    }

    /// The ending of each set of rocpd tables. A merged database has several.
    pub fn suffixes(&self) -> Vec<&str> {
        let all = self
            .tables
            .iter()
            .filter_map(|table| table.strip_prefix("rocpd_event"));
        all.filter(|suffix| self.has_table(&format!("rocpd_region{suffix}")))
            .collect()
    }

    /// The tables with this ending that are not of the first schema 3, with their rows, if they have any.
    pub fn unknown_tables(&self, suffix: &str) -> Result<Vec<(String, u64)>> {
        let mut found = Vec::new();
        for table in &self.tables {
            let name = table.strip_suffix(suffix).unwrap_or_default();
            if name
                .strip_prefix("rocpd_")
                .is_some_and(|name| !schema::has_table(name))
            {
                let rows = self.rows(table)?;
                found.extend((rows > 0).then(|| (name.to_owned(), rows)));
            }
        }
        Ok(found)
    }

    pub fn rows(&self, table: &str) -> Result<u64> {
        let sql = format!("SELECT count(*) FROM `{}`", table.replace('`', "``"));
        let rows: i64 = self.connection.query_row(&sql, [], |row| row.get(0))?;
        Ok(rows.unsigned_abs())
    }

    pub fn has_table(&self, name: &str) -> bool {
        self.tables.binary_search_by_key(&name, |it| it).is_ok()
    }

    /// The two views that rocprof-compute queries, stored as tables.
    pub fn has_plain_tables(&self) -> bool {
        self.suffixes().is_empty()
            && (self.has_table("regions") || self.has_table("counters_collection"))
    }

    pub fn require_rocpd(&self) -> Result<()> {
        if !self.suffixes().is_empty() {
            return Ok(());
        }
        let has = |start: &str| self.tables.iter().any(|table| table.starts_with(start));
        if has("rocpd_event") {
            bail!("it is damaged: it has no table `rocpd_region`");
        }
        bail!(match LOOK_ALIKES.iter().find(|(start, ..)| has(start)) {
            Some((_, what)) => NotATrace::LookAlike(format!(
                "it is not a rocpd database, but {what}; record with rocprofv3"
            )),
            None =>
                NotATrace::Other("it is not a rocpd database: it has no `rocpd_event`".to_owned()),
        })
    }
}

/// Pauses, and tells whether to try the lock again.
fn wait_for_writer(pauses: i32) -> bool {
    if pauses == PAUSES_BEFORE_TELLING {
        crate::support::terminal::say(
            "optrace: waiting for a database that another program has locked",
        );
    }
    std::thread::sleep(LOCK_PAUSE);
    LOCK_PAUSE * pauses.unsigned_abs() < READER_PATIENCE
}
