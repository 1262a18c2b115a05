//! Damages every field that the profiler filled, in several ways, and demands that the judge objects.
//!
//! The fields come from the databases themselves, so one that the profiler gains is swept too.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use anyhow::Result;
use optrace::support::terminal::count;
use rayon::prelude::*;
use rusqlite::ErrorCode;

use super::Sound;
use super::edits::Copy;
use crate::evidence::Rules;
use crate::judge::Findings;
use crate::model::{Catch, Planting};
use crate::run::interrupt;

/// Each line of this table in the docs names fields by which no user can be misled, and says why.
const DOCS: &str = include_str!("../../docs/verdict.md");
const EXEMPT: &str = "| Exempt |";

const SHIFTED: &str = "taken from the next row";
/// On a busy machine, another of a run's samples can be just as true.
const SAMPLED: &str = "stalled_at";

/// What is done to the value `v`, as SQL. `first` is another row's value, and `n` the row's number.
const WAYS: [(&str, &str); 6] = [
    ("changed", "iif(typeof(v) = 'text', v || '7', 3 * v + 1)"),
    (
        "changed in every other row",
        "iif(n % 2, iif(typeof(v) = 'text', v || '7', 3 * v + 1), v)",
    ),
    ("emptied", "iif(typeof(v) = 'text', '', 0)"),
    ("all alike", "first"),
    (SHIFTED, "next"),
    ("removed", "NULL"),
];

/// A column, one key of a column of JSON, or the metadata's value for one tag.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Field {
    /// Without its suffix.
    table: String,
    column: String,
    key: Option<String>,
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let table = self.table.trim_start_matches("rocpd_");
        match &self.key {
            Some(key) => write!(f, "{table}.{key}"),
            None => write!(f, "{table}.{}", self.column),
        }
    }
}

impl Field {
    fn is_a_tag(&self) -> bool {
        self.key.is_some() && self.table == "rocpd_metadata"
    }

    fn is_exempt(&self) -> bool {
        let rows = DOCS.lines().skip_while(|line| !line.starts_with(EXEMPT));
        let mut names = rows.map_while(|row| row.strip_prefix('|')?.split('|').next());
        names.any(|cell| cell.contains(&format!("`{self}`")))
    }

    /// Returns whether anything changed. A change that the schema refuses could not be a profiler's.
    fn damage(&self, copy: &Copy, way: &str) -> Result<bool> {
        let Self { table, column, key } = self;
        let key = key.as_deref().unwrap_or_default().replace('\'', "''");
        let path = format!("'$.\"{key}\"'");
        let (value, rows, new) = match () {
            _ if self.is_a_tag() => (
                format!("`{column}`"),
                format!("tag = '{key}'"),
                "d.new".to_owned(),
            ),
            _ if self.key.is_some() => (
                format!("`{column}` ->> {path}"),
                format!("json_type(`{column}`, {path}) IS NOT NULL"),
                format!(
                    "iif(d.new IS NULL, json_remove(`{column}`, {path}), json_set(`{column}`, {path}, d.new))"
                ),
            ),
            _ => (format!("`{column}`"), "true".to_owned(), "d.new".to_owned()),
        };
        let sql = format!(
            "UPDATE `{table}~` SET `{column}` = {new} FROM (SELECT row, v, {way} AS new FROM (
                SELECT rowid AS row, {value} AS v, row_number() OVER w AS n, first_value({value}) OVER w AS first,
                    ifnull(lead({value}) OVER w, first_value({value}) OVER w) AS next
                FROM `{table}~` WHERE {rows} WINDOW w AS (ORDER BY rowid))) d
            WHERE `{table}~`.rowid = d.row AND d.new IS NOT d.v"
        );
        match copy.run(&sql, []) {
            Err(error)
                if matches!(
                    error.sqlite_error_code(),
                    Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch)
                ) =>
            {
                Ok(false)
            }
            changed => Ok(changed? > 0),
        }
    }
}

fn fields(copy: &Copy) -> Result<Vec<Field>> {
    let texts = |sql: &str| -> Result<Vec<String>> {
        let mut statement = copy.database.prepare(&sql.replace('~', &copy.suffix))?;
        Ok(statement
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    };
    let mut fields = Vec::new();
    for table in texts(
        "SELECT replace(name, '~', '') FROM sqlite_master WHERE type = 'table' AND name LIKE '%~'",
    )? {
        for column in texts(&format!("SELECT name FROM pragma_table_info('{table}~')"))? {
            let field = |key| Field {
                table: table.clone(),
                column: column.clone(),
                key,
            };
            let filled = format!("`{table}~` WHERE ifnull(`{column}`, '{{}}') != '{{}}'");
            let keys = match (&*table, &*column) {
                ("rocpd_metadata", "value") => texts("SELECT DISTINCT tag FROM rocpd_metadata~")?,
                _ => texts(&format!(
                    "SELECT DISTINCT key FROM (SELECT `{column}` AS text FROM {filled} AND `{column}` LIKE '{{%'), json_each(text)"
                ))?,
            };
            let is_plain =
                keys.is_empty() && !texts(&format!("SELECT '' FROM {filled} LIMIT 1"))?.is_empty();
            fields.extend(
                keys.into_iter()
                    .map(Some)
                    .chain(is_plain.then_some(None))
                    .map(field),
            );
        }
    }
    Ok(fields)
}

/// Each way is tried on each field once, in the first attempt in which it changes something.
/// Sampled values change places only in the `recordings`, where that is known to make them false.
pub fn sweep(own: &[Sound], recordings: &[Sound]) -> Result<Vec<Planting>> {
    let (mut tried, mut exempt) = (HashSet::new(), HashSet::new());
    let mut survivors = BTreeMap::<Field, Vec<&str>>::new();
    for (index, attempt) in own.iter().chain(recordings).enumerate() {
        let mut fields = fields(&Copy::of(attempt)?)?;
        exempt.extend(fields.extract_if(.., |field| field.is_exempt()));
        let all = fields
            .iter()
            .flat_map(|field| WAYS.map(|way| (field.clone(), way)));
        let may_stay_true = |(field, (way, _)): &(Field, (&str, &str))| {
            index < own.len() && *way == SHIFTED && field.key.as_deref() == Some(SAMPLED)
        };
        let untried = Vec::from_iter(all.filter(|it| !tried.contains(it) && !may_stay_true(it)));
        let judge = |(field, (_, way)): &(Field, (&str, &str))| -> Result<Option<bool>> {
            interrupt::check()?;
            let copy = Copy::of(attempt)?;
            let is_changed = field.damage(&copy, way)?;
            is_changed
                .then(|| Ok(Findings::has_a_fault(&copy.read(attempt, Rules::Refuse)?)))
                .transpose()
        };
        let caught: Vec<_> = untried.par_iter().map(judge).collect::<Result<_>>()?;
        for ((field, way), is_caught) in untried.into_iter().zip(caught) {
            if is_caught == Some(false) {
                survivors.entry(field.clone()).or_default().push(way.0);
            }
            tried.extend(is_caught.map(|_| (field, way)));
        }
    }
    let swept: HashSet<_> = tried.iter().map(|(field, _)| field).collect();
    let summary = Planting {
        fault: "every field damaged".to_owned(),
        result: if survivors.is_empty() {
            Catch::Caught
        } else {
            Catch::Missed
        },
        detail: format!(
            "{} in {}, with survivors in {}; {} more are exempt",
            count(tried.len(), "mutation"),
            count(swept.len(), "field"),
            survivors.len(),
            exempt.len()
        ),
    };
    let missed = survivors.iter().map(|(field, ways)| Planting {
        fault: format!("the field {field}"),
        result: Catch::Missed,
        detail: format!("nothing failed with its values {}", ways.join(", or ")),
    });
    Ok([summary].into_iter().chain(missed).collect())
}
