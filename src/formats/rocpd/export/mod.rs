//! Writes a rocpd database, with a set of tables for each process, or adds to a finished one.

mod work;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail};
use rusqlite::{Connection, ToSql, params};

use super::agent::agents;
use super::file::READER_PATIENCE;
use super::{FORMAT_VERSION, TAG_PREFIX, schema};
use crate::formats::identity::guid;
use crate::support::secrets::mask;
use crate::trace::{Borrowed, Extdata, Interner, Process, RegionKind, Tables, Texts, Trace};

/// The node's id, and that of the one code object.
const ONLY: i64 = 1;

pub fn write(trace: &Trace, kernel_rename: bool, path: &Path) -> Result<()> {
    let connection = Connection::open(path)?;
    // A failed export is thrown away whole.
    connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA foreign_keys = OFF; BEGIN")?;
    connection.execute_batch(&schema::merged(
        &trace.processes.iter().map(guid).collect::<Vec<_>>(),
    ))?;
    for process in &trace.processes {
        let set = TableSet::new(&connection, guid(process), process, &trace.tables)?;
        set.identity()?;
        set.notes()?;
        set.note("dropped", &process.about.dropped.to_string())?;
        set.records(kernel_rename)?;
    }
    Ok(connection.execute_batch("COMMIT")?)
}

/// Adds the records and notes of `process` to the collector's database of it, which has no GPU work
/// yet. It adds all or nothing.
pub fn append(path: &Path, guid: &str, process: &Process, tables: &Tables) -> Result<()> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(READER_PATIENCE)?;
    connection
        .execute_batch("PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF; BEGIN IMMEDIATE")?;
    let mut set = TableSet::new(&connection, guid, process, tables)?;
    set.node = connection.query_row("SELECT id FROM rocpd_info_node", [], |row| row.get(0))?;
    let mut strings = connection.prepare("SELECT string, id FROM rocpd_string")?;
    for row in strings.query_map([], |row| row.try_into())? {
        let (text, id): (String, i64) = row?;
        set.stored_strings.insert(text, id.cast_unsigned());
        set.last_stored_string = set.last_stored_string.max(id.cast_unsigned());
    }
    set.notes()?;
    connection.execute(
        &format!(
            "UPDATE rocpd_metadata{} SET value = value + ? WHERE tag = '{TAG_PREFIX}dropped'",
            set.suffix
        ),
        [process.about.dropped.cast_signed()],
    )?;
    let end = process.span().unwrap_or_default().end.cast_signed();
    connection.execute(
        &format!(
            "UPDATE rocpd_info_process{} SET fini = max(fini, ?1), end = max(end, ?1)",
            set.suffix
        ),
        [end],
    )?;
    set.records(false)?;
    Ok(connection.execute_batch("COMMIT")?)
}

struct TableSet<'a> {
    connection: &'a Connection,
    suffix: String,
    process: &'a Process,
    tables: &'a Tables,
    node: i64,
    pid: i64,
    /// Those that the database had already, with their ids.
    stored_strings: foldhash::HashMap<String, u64>,
    last_stored_string: u64,
    strings: Texts,
}

impl<'a> TableSet<'a> {
    fn new(
        connection: &'a Connection,
        guid: &str,
        process: &'a Process,
        tables: &'a Tables,
    ) -> Result<Self> {
        let mut times = process
            .regions
            .iter()
            .map(|region| region.time)
            .chain(process.work.iter().map(|work| work.time));
        if let Some(time) = times.find(|time| i64::try_from(time.start.max(time.end)).is_err()) {
            bail!("rocpd cannot hold the time {}", time.start.max(time.end));
        }
        Ok(Self {
            connection,
            suffix: schema::suffix(guid),
            process,
            tables,
            node: ONLY,
            pid: process.about.pid.unwrap_or(0).cast_signed(),
            stored_strings: foldhash::HashMap::default(),
            last_stored_string: 0,
            strings: Texts::default(),
        })
    }

    fn records(mut self, kernel_rename: bool) -> Result<()> {
        self.referents()?;
        self.regions()?;
        self.work(kernel_rename)?;
        for (id, text) in self.strings.iter() {
            let id = self.last_stored_string + id.index() as u64 + 1;
            self.insert("string", "id, string", params![id.cast_signed(), &**text])?;
        }
        Ok(())
    }

    /// Gives the new row's id.
    fn insert(&self, table: &str, columns: &str, values: &[&dyn ToSql]) -> Result<i64> {
        // A database that is added to has some of these already.
        let on_conflict = match table {
            "info_agent" => "OR REPLACE ",
            "info_thread" | "info_queue" | "info_stream" => "OR IGNORE ",
            _ => "",
        };
        let sql = format!(
            "INSERT {on_conflict}INTO rocpd_{table}{} ({columns}) VALUES (?{})",
            self.suffix,
            ", ?".repeat(values.len() - 1)
        );
        self.connection.prepare_cached(&sql)?.execute(values)?;
        Ok(self.connection.last_insert_rowid())
    }

    /// A row that belongs to the node and the process.
    fn insert_own(&self, table: &str, columns: &str, values: &[&dyn ToSql]) -> Result<i64> {
        self.insert(
            table,
            &format!("nid, pid, {columns}"),
            &[params![self.node, self.pid], values].concat(),
        )
    }

    fn insert_numbers(&self, table: &str, columns: &str, numbers: &[u64]) -> Result<i64> {
        let signed: Vec<_> = numbers.iter().map(|number| number.cast_signed()).collect();
        self.insert_own(
            table,
            columns,
            &signed.iter().map(|number| number as _).collect::<Vec<_>>(),
        )
    }

    fn string(&mut self, text: &str) -> u64 {
        match self.stored_strings.get(text) {
            Some(&id) => id,
            None => self.last_stored_string + self.strings.text(text).index() as u64 + 1,
        }
    }

    fn event(&mut self, category: &str, ids: [u64; 3], extdata: &str) -> Result<u64> {
        let (category, [id, parent, external]) = (
            self.string(category).cast_signed(),
            ids.map(u64::cast_signed),
        );
        let columns = "category_id, stack_id, parent_stack_id, correlation_id, extdata";
        self.insert(
            "event",
            columns,
            params![category, id, parent, external, extdata],
        )
        .map(i64::cast_unsigned)
    }

    fn note(&self, key: &str, value: &str) -> Result<()> {
        let tag = format!("{TAG_PREFIX}{key}");
        self.insert("metadata", "tag, value", params![tag, value])
            .map(drop)
    }

    fn notes(&self) -> Result<()> {
        let about = &self.process.about;
        let notes = about
            .notes
            .iter()
            .map(|(key, value)| (&**key, value.clone()));
        notes
            .chain(about.problems.iter().map(|text| ("problem", mask(text))))
            .chain(about.warnings.iter().map(|text| ("warning", mask(text))))
            .try_for_each(|(key, value)| self.note(key, &value))
    }

    /// The rows that say which process this is.
    fn identity(&self) -> Result<()> {
        let (process, about) = (self.process, &self.process.about);
        for (tag, value) in schema::tags(guid(process)) {
            self.insert("metadata", "tag, value", params![tag, value])?;
        }
        let mut ours = vec![("format", FORMAT_VERSION.to_string())];
        ours.extend(about.run.iter().map(|run| ("run", run.clone())));
        ours.extend(about.rank.map(|rank| ("rank", rank.to_string())));
        let unread = about.unread.iter();
        ours.extend(unread.map(|(kind, number)| ("unread", format!("{number} {kind}"))));
        for (key, value) in ours {
            self.note(key, &value)?;
        }
        let host = about.host.as_deref().unwrap_or_default();
        self.insert(
            "info_node",
            "id, hash, machine_id, hostname",
            params![ONLY, ONLY, host, host],
        )?;
        let span = process.span().unwrap_or_default();
        let (start, end, command) = (
            span.start.cast_signed(),
            span.end.cast_signed(),
            about.command.join(" "),
        );
        self.insert_own(
            "info_process",
            "id, ppid, init, start, fini, end, command",
            params![self.pid, 0, start, start, end, end, command],
        )?;
        Ok(())
    }

    /// AMD's views drop a record unless all of these are there.
    fn referents(&self) -> Result<()> {
        let process = self.process;
        let threads = process
            .regions
            .iter()
            .map(|region| region.thread)
            .chain(process.work.iter().map(|work| work.thread));
        for thread in threads.collect::<BTreeSet<_>>() {
            self.insert_own("info_thread", "id, ppid, tid", params![thread, 0, thread])?;
        }
        for agent in agents(process) {
            let columns = "id, absolute_index, logical_index, type, type_index, uuid, name, model_name, \
                vendor_name, product_name, user_name, extdata";
            let (index, product, extdata) = (agent.index, agent.product, agent.json().to_string());
            self.insert_own(
                "info_agent",
                columns,
                params![
                    index,
                    index,
                    index,
                    agent.kind(),
                    agent.type_index,
                    0,
                    agent.name,
                    "",
                    agent.vendor,
                    product,
                    product,
                    extdata
                ],
            )?;
        }
        let activities: foldhash::HashSet<_> =
            process.work.iter().map(|work| work.activity).collect();
        let activities = activities.iter().map(|&id| &self.tables.activities[id]);
        let queues: BTreeSet<_> = activities.clone().map(|activity| activity.queue).collect();
        for (table, kind, ids) in [
            ("info_queue", "Queue", queues),
            (
                "info_stream",
                "Stream",
                activities.map(|activity| activity.stream).collect(),
            ),
        ] {
            for id in ids {
                let name = if id == 0 {
                    format!("Default {kind}")
                } else {
                    format!("{kind} {id}")
                };
                self.insert_own(table, "id, name", params![id.cast_signed(), name])?;
            }
        }
        Ok(())
    }

    fn regions(&mut self) -> Result<()> {
        let (process, tables) = (self.process, self.tables);
        let mut tracks = Interner::default();
        for (index, region) in process.regions.iter().enumerate() {
            let (label, message, thread) = (
                tables.label(region),
                tables.message(region),
                u64::from(region.thread),
            );
            let mut extdata = Extdata::new(&label.details, &tables.texts);
            extdata.message = label.kind.function().map(|_| Borrowed(message.clone()));
            let category = &tables.texts[label.category];
            let event = self.event(
                category,
                [region.id, process.parent_id(index), 0],
                &serde_json::to_string(&extdata)?,
            )?;
            if label.kind == RegionKind::Mark {
                let track = tracks.add([thread, self.string(category)]).index() as i64 + 1;
                self.insert(
                    "sample",
                    "track_id, timestamp, event_id",
                    params![track, region.time.start.cast_signed(), event.cast_signed()],
                )?;
            } else {
                let name = self.string(label.kind.function().unwrap_or(&message));
                self.insert_numbers(
                    "region",
                    "tid, start, end, name_id, event_id",
                    &[thread, region.time.start, region.time.end, name, event],
                )?;
            }
        }
        for (id, &[thread, name]) in tracks.iter() {
            self.insert_numbers(
                "track",
                "id, tid, name_id",
                &[id.index() as u64 + 1, thread, name],
            )?;
        }
        Ok(())
    }
}
