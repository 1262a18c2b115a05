//! What the profiler's tests share: running with flags, and reading ranges back.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use duct::Expression;
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::support::{OPTRACE, Out, PYTHON, Ran, rows, run, script};

/// Runs a command with pytest, transformers and a model at hand; `.ci/extras` installs it.
pub const WITH_EXTRAS: &str = "with-python-extras";

/// The command line of a script under `tests/scripts`.
pub fn python(name: &str, arguments: &[&str]) -> Vec<OsString> {
    let start = [PYTHON.as_str().into(), script(name).into()];
    start
        .into_iter()
        .chain(arguments.iter().map(Into::into))
        .collect()
}

pub fn after(words: &[&str], command: Vec<OsString>) -> Vec<OsString> {
    words.iter().map(Into::into).chain(command).collect()
}

pub fn expression(command: &[OsString]) -> Expression {
    duct::cmd(&command[0], &command[1..])
}

pub fn under_optrace(out: &Out, flags: &[&str], command: Vec<OsString>) -> Vec<OsString> {
    let start = [OPTRACE, "profile", "-o", out.path().to_str().unwrap()];
    after(&[&start, flags, &["--"]].concat(), command)
}

pub fn profile(out: &Out, flags: &[&str], command: Vec<OsString>) -> Expression {
    expression(&under_optrace(out, flags, command))
}

/// Runs a command that must succeed without a word from optrace.
#[track_caller]
pub fn quietly(command: &Expression) -> Ran {
    let ran = run(command);
    assert!(
        ran.status == 0 && !ran.stderr.contains("optrace: "),
        "{ran:#?}"
    );
    ran
}

pub fn databases(out: &Out) -> Vec<PathBuf> {
    let mut files = out.files();
    files.retain(|file| file.extension().is_some_and(|ending| ending == "db"));
    files
}

pub fn query(file: &Path, sql: &str) -> Vec<String> {
    rows(&Connection::open(file).unwrap(), sql)
}

pub struct Range {
    /// The last name in its marker, with its slashes unescaped.
    pub name: String,
    pub extdata: Value,
    id: i64,
    parent: i64,
    thread: i64,
    pub time: std::ops::Range<i64>,
}

impl Range {
    /// Whether the C++ tier made it.
    pub fn is_native(&self) -> bool {
        let message = self.extdata["message"].as_str().unwrap();
        let location = message.rsplit('@').next().unwrap();
        location.ends_with(":0|torch") && !location.starts_with("python.")
    }
}

/// One database's ranges, in order of start.
pub struct Ranges {
    all: Vec<Range>,
    by_id: HashMap<i64, usize>,
}

impl Ranges {
    pub fn of(out: &Out) -> Self {
        let database = out.database();
        let sql = "SELECT stack_id, parent_stack_id, extdata, tid, start, end FROM regions WHERE category LIKE 'MARKER%' ORDER BY start";
        let read = |row: &rusqlite::Row| {
            let extdata: Value = serde_json::from_str(&row.get::<_, String>(2)?).unwrap();
            let names = extdata["message"].as_str().unwrap().split(":#").next();
            Ok(Range {
                name: names
                    .unwrap()
                    .rsplit('/')
                    .next()
                    .unwrap()
                    .replace("%2F", "/"),
                extdata,
                id: row.get(0)?,
                parent: row.get(1)?,
                thread: row.get(3)?,
                time: row.get(4)?..row.get(5)?,
            })
        };
        let mut statement = database.prepare(sql).unwrap();
        let all: Vec<_> = statement
            .query_map([], read)
            .unwrap()
            .map(Result::unwrap)
            .collect();
        let by_id = (0..all.len()).map(|index| (all[index].id, index)).collect();
        Self { all, by_id }
    }

    pub fn all(&self) -> &[Range] {
        &self.all
    }

    pub fn named(&self, name: &str) -> impl Iterator<Item = &Range> {
        self.all.iter().filter(move |range| range.name == name)
    }

    /// One key of the `extdata` of each range with that name.
    pub fn values(&self, name: &str, key: &str) -> Value {
        self.named(name)
            .map(|range| range.extdata[key].clone())
            .collect()
    }

    /// From the range itself outward.
    pub fn outward<'a>(&'a self, range: &'a Range) -> impl Iterator<Item = &'a Range> {
        std::iter::successors(Some(range), |range| {
            Some(&self.all[*self.by_id.get(&range.parent)?])
        })
    }

    pub fn layer<'a>(&'a self, range: &'a Range) -> Option<&'a str> {
        self.outward(range)
            .find_map(|range| range.extdata["layer"].as_str())
    }

    pub fn with_id(&self, id: i64) -> &Range {
        &self.all[self.by_id[&id]]
    }

    /// The depth and name of the C++ tier's ranges during `measured`, as `reference.py` prints them:
    /// its own thread first.
    pub fn measured_tree(&self) -> Vec<Value> {
        let measured = self.named("measured").next().unwrap();
        let during = |range: &&Range| measured.time.contains(&range.time.start);
        let mut ranges: Vec<_> = self.all.iter().filter(during).collect();
        ranges.sort_by_key(|range| range.thread != measured.thread);
        let row = |range: &Range| {
            let around = self
                .outward(range)
                .skip(1)
                .filter(|outer| outer.is_native());
            range
                .is_native()
                .then(|| json!([around.count(), range.name]))
        };
        ranges.into_iter().filter_map(row).collect()
    }
}

/// What a script that uses `reference.py` prints under torch.profiler: its own lines, and the rest.
pub fn reference(
    command: &[OsString],
    adjust: impl Fn(Expression) -> Expression,
) -> (String, Value) {
    let command = [command, &["--reference".into()]].concat();
    let printed = quietly(&adjust(expression(&command))).stdout;
    let (own, seen) = printed.split_at(printed.find("{\"tree\"").unwrap());
    (own.to_owned(), serde_json::from_str(seen).unwrap())
}

#[track_caller]
pub fn assert_same_tree(ranges: &Ranges, reference: &Value) {
    let (ours, theirs) = (
        ranges.measured_tree(),
        reference["tree"].as_array().unwrap(),
    );
    for (index, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
        assert_eq!(
            ours, theirs,
            "operator {index} differs from torch.profiler's"
        );
    }
    assert_eq!(ours.len(), theirs.len());
    assert!(ours.len() > 1);
}
