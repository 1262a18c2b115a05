//! Reads optrace's databases as AMD's tools do: through the views.
//!
//! A view silently drops a row that refers to something missing, so each must show as many rows as
//! its tables hold.

mod memory;
mod rows;
mod rules;
pub mod tally;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use optrace::support::files::files_under;
use optrace::support::terminal::count;
use rusqlite::{Connection, OpenFlags, Row};

use super::recording::Listing;
use super::{Recording, spelling};
use rows::Key;
use rules::{FACTS, LATER_RULES, RULES};

/// Each view of records, and its table's name without the suffix.
const VIEWS: [(&str, &str); 6] = [
    ("regions", "rocpd_region"),
    ("samples", "rocpd_sample"),
    ("kernels", "rocpd_kernel_dispatch"),
    ("memory_copies", "rocpd_memory_copy"),
    ("memory_allocations", "rocpd_memory_allocate"),
    ("pmc_events", "rocpd_pmc_event"),
];
/// Those that the profiler fills, and that have a guid.
const TABLES: [&str; 13] = [
    "string",
    "info_node",
    "info_process",
    "info_thread",
    "info_agent",
    "info_queue",
    "info_stream",
    "info_code_object",
    "info_kernel_symbol",
    "event",
    "region",
    "kernel_dispatch",
    "memory_copy",
];
/// The tags `optrace.NAME` that become facts of the process.
const TAGS: [&str; 9] = [
    "torch", "tier", "tracer", "overhead", "run", "version", "rank", "gpu", "worker",
];

/// What to do about the [`RULES`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rules {
    Note,
    /// Only those that held in release 0.1.0.
    NoteOld,
    /// Read no further if one does not hold, which is quicker.
    Refuse,
    /// Another tool has added to the database.
    Ignore,
    /// It is another profiler's, whose markers may have any form.
    Foreign,
}

/// Reads every `*.db` under the folder.
pub fn read(folder: &Path, rules: Rules) -> Result<Recording> {
    let cannot_read = |path: &Path| format!("cannot read {}", path.display());
    let mut files = files_under(folder).with_context(|| cannot_read(folder))?;
    files.retain(|file| file.extension().is_some_and(|ending| ending == "db"));
    ensure!(
        !files.is_empty(),
        "{} holds no rocpd database (*.db)",
        folder.display()
    );
    let (mut recording, mut homes) = (Recording::default(), HashMap::new());
    for file in &files {
        for (key, listing) in
            listings(file, rules, &mut recording).with_context(|| cannot_read(file))?
        {
            let process = listing.join().with_context(|| cannot_read(file))?;
            recording.processes.push(process);
            if let Some(other) = homes.insert(key, file) {
                let (first, second) = (other.display(), file.display());
                bail!("{first} and {second} hold the same process, which would count twice");
            }
        }
    }
    Ok(recording)
}

/// The file's processes. `recording` gets what is said of them all.
pub fn listings(
    file: &Path,
    rules: Rules,
    recording: &mut Recording,
) -> Result<BTreeMap<Key, Listing>> {
    let database = Database(Connection::open_with_flags(
        file,
        OpenFlags::SQLITE_OPEN_READ_ONLY,
    )?);
    let suffixes = database.suffixes()?;
    let mut tags = BTreeMap::new();
    for suffix in &suffixes {
        database.add_metadata(suffix, &mut tags, recording)?;
    }
    if rules == Rules::Refuse
        && let Some(claim) = database.broken_rule(&suffixes, false)?
    {
        bail!("it does not hold that {claim}");
    }
    database.check(&suffixes)?;
    if matches!(rules, Rules::Note | Rules::NoteOld) {
        recording
            .broken_rules
            .extend(database.broken_rule(&suffixes, rules == Rules::NoteOld)?);
        database.add_unread(recording)?;
    }
    let sql = "SELECT count(*) FROM rocpd_info_agent \
        WHERE instr(name, 'stand-in') OR instr(product_name, 'stand-in')";
    recording.is_stand_in |= database.number(sql)? > 0;
    let mut listings = rows::listings(&database, rules, &mut recording.unread)?;
    for (key, listing) in &mut listings {
        listing.facts = database.facts(&key.0)?;
        listing.facts.extend(tags.clone());
        listing.has_streams = true;
    }
    Ok(listings)
}

struct Database(Connection);

impl Database {
    fn each(&self, sql: &str, mut take: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let mut statement = self.0.prepare(sql)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            take(row)?;
        }
        Ok(())
    }

    fn number(&self, sql: &str) -> Result<i64> {
        Ok(self.0.query_row(sql, [], |row| row.get(0))?)
    }

    /// The ending of each set of tables, fit to stand between backquotes.
    fn suffixes(&self) -> Result<Vec<String>> {
        let mut suffixes = Vec::new();
        self.each(
            "SELECT name FROM sqlite_master WHERE type = 'table'",
            |row| {
                let name: String = row.get(0)?;
                suffixes.extend(
                    name.strip_prefix("rocpd_event")
                        .map(|it| it.replace('`', "``")),
                );
                Ok(())
            },
        )?;
        ensure!(
            !suffixes.is_empty(),
            "it is not a rocpd database: it has no `rocpd_event`"
        );
        Ok(suffixes)
    }

    fn add_metadata(
        &self,
        suffix: &str,
        tags: &mut BTreeMap<String, String>,
        recording: &mut Recording,
    ) -> Result<()> {
        let (mut is_ours, mut is_finished) = (false, false);
        let sql = format!("SELECT tag, value FROM `rocpd_metadata{suffix}`");
        self.each(&sql, |row| {
            let (tag, value): (String, String) = (row.get(0)?, row.get(1)?);
            recording.is_stand_in |= tag == "optrace.tracer" && value.contains("stand-in");
            match &*tag {
                "schema_version" => ensure!(
                    value.split('.').next() == Some("3"),
                    "its schema is version {value}, and the harness reads version 3"
                ),
                "optrace.format" if value == "1" => is_ours = true,
                "optrace.format" => {
                    bail!("it is in optrace's format {value}; upgrade optrace to read it")
                }
                "optrace.problem" => recording.losses.push(value),
                "optrace.warning" => recording.warnings.push(value),
                "optrace.dropped" => {
                    let dropped: u64 = (value.parse())
                        .with_context(|| format!("{tag} is `{value}`, not a count"))?;
                    let loss = format!("{} dropped", count(dropped, "record"));
                    recording.losses.extend((dropped > 0).then_some(loss));
                    is_finished = true;
                }
                _ => match tag.strip_prefix("optrace.") {
                    Some(name) if TAGS.contains(&name) => {
                        let joined = tags
                            .remove(name)
                            .map_or(value.clone(), |it| format!("{it} {value}"));
                        tags.insert(name.to_owned(), joined);
                    }
                    Some(_) => drop(recording.unread.insert(format!("the tag `{tag}`"))),
                    None => {}
                },
            }
            Ok(())
        })?;
        if is_ours && !is_finished {
            let loss = "the recording was not finished: optrace is still running, or was stopped";
            recording.losses.push(loss.to_owned());
        }
        Ok(())
    }

    fn check(&self, suffixes: &[String]) -> Result<()> {
        self.each("PRAGMA quick_check(1)", |row| {
            let finding: String = row.get(0)?;
            ensure!(finding == "ok", "it is damaged: {finding}");
            Ok(())
        })?;
        self.each("PRAGMA foreign_key_check", |row| {
            let (table, id, target): (String, i64, String) = row.try_into()?;
            bail!("row {id} of {table} refers to a row that {target} lacks")
        })?;
        for (view, table) in VIEWS {
            let mut stored = 0;
            for suffix in suffixes {
                stored += self.number(&format!("SELECT count(*) FROM `{table}{suffix}`"))?;
            }
            let sql = format!("SELECT count(*), count(DISTINCT guid || ' ' || id) FROM {view}");
            let (shown, distinct): (i64, i64) = (self.0.query_row(&sql, [], |row| row.try_into()))
                .map_err(|error| anyhow!("AMD's tools need the view `{view}`: {error}"))?;
            ensure!(
                shown == stored,
                "the view `{view}` shows {}, and the table {table} holds {stored}",
                count(shown, "row")
            );
            ensure!(distinct == shown, "rows of the view `{view}` share an id");
        }
        Ok(())
    }

    /// The first claim that does not hold. Those on the small tables come first.
    fn broken_rule(&self, suffixes: &[String], is_old: bool) -> Result<Option<String>> {
        let all = LATER_RULES.into_iter().filter(|_| !is_old).chain(RULES);
        let mut rules: Vec<_> = all
            .map(|(claim, rows)| (claim.to_owned(), rows.to_owned()))
            .collect();
        for suffix in suffixes {
            let guid = suffix
                .trim_start_matches('_')
                .replace('_', "-")
                .replace('\'', "''");
            let tags = format!(
                "(SELECT sum((tag, value) IN (VALUES ('guid', '{guid}'), ('uuid', '_' || replace('{guid}', '-', '_')), \
                ('optrace.format', '1'))) AS found FROM `rocpd_metadata{suffix}`) WHERE found != 3"
            );
            rules.insert(
                0,
                (
                    "the metadata name the tables' guid and optrace's format".to_owned(),
                    tags,
                ),
            );
            rules.extend(TABLES.map(|table| {
                let claim = format!("each row of rocpd_{table} has its table's guid");
                (
                    claim,
                    format!("`rocpd_{table}{suffix}` WHERE guid != '{guid}'"),
                )
            }));
        }
        let is_broken = |rows: &str| {
            self.number(&format!("SELECT EXISTS (SELECT 1 FROM {rows})"))
                .unwrap_or(1)
                > 0
        };
        let mut broken = rules
            .into_iter()
            .find(|rule| is_broken(&rule.1))
            .map(|rule| rule.0);
        self.each(
            "SELECT kernel_name, display_name FROM kernel_symbols",
            |row| {
                let (symbol, name): (String, String) = row.try_into()?;
                if broken.is_none()
                    && (spelling::normal(&symbol) != name || symbol.contains(['(', '<']))
                {
                    broken = Some(format!("{symbol} is the symbol of {name}"));
                }
                Ok(())
            },
        )?;
        Ok(broken)
    }

    /// Notes the kinds of rows that no judge compares.
    fn add_unread(&self, recording: &mut Recording) -> Result<()> {
        for view in ["samples", "memory_allocations", "pmc_events", "rocpd_arg"] {
            let has_rows = self.number(&format!("SELECT EXISTS (SELECT 1 FROM {view})"))? > 0;
            recording
                .unread
                .extend(has_rows.then(|| format!("the rows of `{view}`")));
        }
        Ok(())
    }

    fn facts(&self, guid: &str) -> Result<BTreeMap<String, String>> {
        let text: String = self.0.query_row(FACTS, [guid], |row| row.get(0))?;
        let facts: BTreeMap<String, Option<String>> = serde_json::from_str(&text)?;
        Ok(facts
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect())
    }
}
