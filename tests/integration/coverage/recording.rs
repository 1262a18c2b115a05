//! A scratch copy of a GPU recording in `golden/`, and ways to edit it.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fs, io};

use rusqlite::Connection;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::coverage::damage::LINEAR;
use crate::support::{COVERAGE, assert_has, project, rows, run};

pub struct Recording {
    pub folder: Rc<TempDir>,
    /// The attempt that edits go to.
    attempt: PathBuf,
}

#[derive(Debug, Clone)]
pub struct Range {
    pub event: i64,
    pub id: i64,
    pub parent: i64,
    pub start: i64,
    pub end: i64,
    /// (name, context), outermost first.
    pub frames: Vec<(String, String)>,
}

impl Range {
    pub fn name(&self) -> &str {
        &self.frames.last().unwrap().0
    }
}

/// What the harness said.
pub struct Judged {
    pub status: i32,
    pub text: String,
    pub report: Value,
}

impl Judged {
    pub fn of(command: impl FnOnce(&Path) -> duct::Expression) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        let ran = run(&command(file.path()));
        let report =
            serde_json::from_reader(&file).unwrap_or_else(|_| panic!("no report: {ran:#?}"));
        Self {
            status: ran.status,
            text: ran.stdout + &ran.stderr,
            report,
        }
    }

    pub fn cases(&self, status: &str) -> Vec<&Value> {
        self.report["cases"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|case| case["status"] == status)
            .collect()
    }

    pub fn names(&self, status: &str) -> Vec<&str> {
        self.cases(status)
            .iter()
            .map(|case| case["name"].as_str().unwrap())
            .collect()
    }

    #[track_caller]
    pub fn case(&self, name: &str) -> &Value {
        let mut cases = self.report["cases"].as_array().unwrap().iter();
        cases.find(|case| case["name"] == name).unwrap()
    }

    /// The damage must have failed this case and no other, and no gate but the one on failures.
    #[track_caller]
    pub fn assert_fails_only(&self, case: &str, reason: &str) {
        assert_eq!(
            (self.status, self.names("FAIL"), self.gates()),
            (1, vec![case], vec!["no_failures"])
        );
        assert_has(self.case(case)["reason"].as_str().unwrap(), reason);
    }

    pub fn release(&self) -> &str {
        self.report["release"]["verdict"].as_str().unwrap()
    }

    pub fn gates(&self) -> Vec<&str> {
        self.report["failed_gates"]
            .as_array()
            .unwrap()
            .iter()
            .map(|gate| gate["gate"].as_str().unwrap())
            .collect()
    }
}

pub fn edit_json(path: &Path, change: impl FnOnce(&mut Value)) {
    let mut value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    change(&mut value);
    fs::write(path, format!("{value:#}")).unwrap();
}

pub fn gunzip(packed: &Path) -> Vec<u8> {
    let (mut file, mut bytes) = (fs::File::open(packed).unwrap(), Vec::new());
    io::copy(&mut flate2::read::GzDecoder::new(&mut file), &mut bytes).unwrap();
    bytes
}

/// The names of an attempt's cases.
fn names_in(attempt: &[u8]) -> Vec<Value> {
    let attempt: Value = serde_json::from_slice(attempt).unwrap();
    let cases = attempt["cases"].as_array().unwrap().iter();
    cases.map(|case| case["name"].clone()).collect()
}

fn attempts_in(run: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(run.join("attempts")).unwrap();
    let mut attempts: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    attempts.sort();
    attempts
}

impl Recording {
    /// The database of 300 cases that release 0.1.0 wrote, and nothing else.
    pub fn unpack() -> Self {
        let folder = Rc::new(TempDir::new().unwrap());
        let attempt = folder.path().to_owned();
        let recording = Self { folder, attempt };
        fs::create_dir(recording.profile()).unwrap();
        fs::write(
            recording.file(),
            gunzip(&project("golden/database-0.1.0.db.gz")),
        )
        .unwrap();
        recording
    }

    /// All 300 cases. Edits go to the attempt that has the linear module.
    pub fn whole() -> Self {
        Self::of("golden/measured-rounds", LINEAR)
    }

    /// A run of only the attempt that has this case, which is quicker to judge.
    pub fn around(case: &str) -> Self {
        Self::attempt_of("golden/measured-rounds", case)
    }

    /// The same from the recording that has whole processes, without which no run ships.
    pub fn in_full(case: &str) -> Self {
        Self::attempt_of("golden/cuda", case)
    }

    fn attempt_of(recording: &str, case: &str) -> Self {
        let recording = Self::copy(recording, case, false);
        let names = names_in(&fs::read(recording.attempt.join("attempt.json")).unwrap());
        recording.edit_plan(|plan| {
            let cases = plan["cases"].as_array_mut().unwrap();
            cases.retain(|case| names.contains(&case["name"]));
        });
        recording
    }

    pub fn of_scenarios() -> Self {
        Self::of("golden/scenarios-0.1.0", "scenario.triton.kernel")
    }

    /// Edits go to the first attempt that has `case`.
    pub fn of(recording: &str, case: &str) -> Self {
        Self::copy(recording, case, true)
    }

    fn copy(recording: &str, case: &str, with_other_attempts: bool) -> Self {
        let (source, folder) = (project(recording), Rc::new(TempDir::new().unwrap()));
        let place = |path: &Path| folder.path().join(path.strip_prefix(&source).unwrap());
        let has_it =
            |it: &PathBuf| names_in(&gunzip(&it.join("attempt.json.gz"))).contains(&json!(case));
        let attempt = attempts_in(&source).into_iter().find(has_it).unwrap();
        for file in optrace::support::files::files_under(&source).unwrap() {
            let is_wanted =
                with_other_attempts || file.starts_with(&attempt) || file.ends_with("plan.json.gz");
            if is_wanted && file.extension().is_some_and(|ending| ending == "gz") {
                fs::create_dir_all(place(file.parent().unwrap())).unwrap();
                fs::write(place(&file).with_extension(""), gunzip(&file)).unwrap();
            }
        }
        let attempt = place(&attempt);
        Self { folder, attempt }
    }

    /// The same copy once for each of its attempts, to which edits then go.
    pub fn attempts(&self) -> impl Iterator<Item = Self> {
        let attempts = attempts_in(self.folder.path()).into_iter();
        attempts.map(|attempt| Self {
            folder: self.folder.clone(),
            attempt,
        })
    }

    pub fn judge(&self, flags: &[&str]) -> Judged {
        Judged::of(|report| {
            let own = [
                "--judge",
                self.folder.path().to_str().unwrap(),
                "--report-json",
                report.to_str().unwrap(),
            ];
            duct::cmd(COVERAGE, [&own, flags].concat()).env_remove("OPTRACE_PYTHON")
        })
    }

    /// Makes the plan say that its overloads are all that there are.
    pub fn into_a_full_sweep(self) -> Self {
        self.edit_plan(|plan| {
            let cases = plan["cases"].as_array().unwrap().iter();
            let overloads = cases.filter(|case| case["kind"] == "aten").count();
            (plan["budget"], plan["pool"]) = (Value::Null, json!(overloads));
        });
        self
    }

    pub fn edit_attempt(&self, change: impl FnOnce(&mut Value)) {
        edit_json(&self.attempt.join("attempt.json"), change);
    }

    /// Adds a case to the plan, to the attempt, and to the log of the profiled run.
    pub fn add_case(&self, kind: &str, logged: &Value) {
        let add = |file: &mut Value| {
            let cases = file["cases"].as_array_mut().unwrap();
            cases.insert(0, json!({"name": logged["case"], "kind": kind}));
        };
        self.edit_plan(add);
        self.edit_attempt(add);
        self.append("profiled.jsonl", logged);
    }

    pub fn append(&self, log: &str, line: &Value) {
        let log = self.attempt.join(log);
        fs::write(
            &log,
            format!("{}{line}\n", fs::read_to_string(&log).unwrap()),
        )
        .unwrap();
    }

    pub fn end_the_profiler_badly(&self) {
        self.edit_attempt(|it| it["failures"]["profiler"] = json!("it ended with 9"));
    }

    pub fn edit_plan(&self, change: impl FnOnce(&mut Value)) {
        edit_json(&self.folder.path().join("plan.json"), change);
    }

    /// A path beside its files.
    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    /// The folder of the profiler's files.
    pub fn profile(&self) -> PathBuf {
        self.attempt.join("profile")
    }

    pub fn file(&self) -> PathBuf {
        self.profile().join("results.db")
    }

    pub fn database(&self) -> Connection {
        Connection::open(self.file()).unwrap()
    }

    /// Runs `sql`, in which `$` stands for the table suffix. It must change something.
    pub fn execute(&self, sql: &str) {
        let database = self.database();
        let suffix = rows(
            &database,
            "SELECT value FROM rocpd_metadata WHERE tag = 'uuid'",
        )
        .remove(0);
        database
            .execute_batch(&format!(
                "PRAGMA foreign_keys = OFF; PRAGMA synchronous = OFF; {}",
                sql.replace('$', &suffix)
            ))
            .unwrap();
        assert!(database.total_changes() > 0, "nothing changed: {sql}");
    }

    /// The ranges of one case, on all threads, in order of start.
    pub fn ranges(&self, case: &str) -> Vec<Range> {
        let sql = "WITH own AS MATERIALIZED (SELECT start, end FROM regions WHERE json_extract(extdata, '$.message') = ?) \
            SELECT event_id, stack_id, parent_stack_id, r.start, r.end, json_extract(extdata, '$.message') \
            FROM regions r, own WHERE r.start BETWEEN own.start AND own.end AND category LIKE 'MARKER%' ORDER BY r.start";
        let range = |row: &rusqlite::Row| {
            let message: String = row.get(5)?;
            let (names, contexts) = message
                .rsplit_once('|')
                .unwrap()
                .0
                .split_once(":#")
                .unwrap();
            let frames = names
                .split('/')
                .zip(contexts.split("/#"))
                .map(|(name, context)| (name.to_owned(), context.to_owned()));
            Ok(Range {
                event: row.get(0)?,
                id: row.get(1)?,
                parent: row.get(2)?,
                start: row.get(3)?,
                end: row.get(4)?,
                frames: frames.collect(),
            })
        };
        let database = self.database();
        let mut statement = database.prepare(sql).unwrap();
        statement
            .query_map([format!("optrace.case {case}:#1@aten:0|torch")], range)
            .unwrap()
            .map(Result::unwrap)
            .collect()
    }

    /// The case's first range with this name.
    pub fn range(&self, case: &str, name: &str) -> Range {
        self.ranges(case)
            .into_iter()
            .find(|range| range.name() == name)
            .unwrap_or_else(|| panic!("{case} has no {name}"))
    }

    pub fn save(&self, range: &Range) {
        let (names, contexts): (Vec<_>, Vec<_>) = range.frames.iter().cloned().unzip();
        let message = format!("{}:#{}|torch", names.join("/"), contexts.join("/#"));
        let Range {
            event,
            id,
            parent,
            start,
            end,
            ..
        } = range;
        self.execute(&format!(
            "UPDATE rocpd_event$ SET stack_id = {id}, parent_stack_id = {parent}, extdata = json_set(extdata, char(36) || '.message', '{message}') WHERE id = {event}; \
             UPDATE rocpd_region$ SET start = {start}, end = {end} WHERE event_id = {event}"
        ));
    }

    /// Applies `change` to every frame of every marker in the case, so that they stay consistent.
    pub fn edit_frames(&self, case: &str, change: impl Fn(&mut (String, String))) {
        for mut range in self.ranges(case) {
            range.frames.iter_mut().for_each(&change);
            self.save(&range);
        }
    }

    /// Removes a range as a profiler that never saw it would have: what it held moves up.
    pub fn remove(&self, case: &str, name: &str) {
        let lost = self.range(case, name);
        for mut range in self
            .ranges(case)
            .into_iter()
            .filter(|range| (lost.start + 1..lost.end).contains(&range.start))
        {
            range.frames.remove(lost.frames.len() - 1);
            range.parent = if range.parent == lost.id {
                lost.parent
            } else {
                range.parent
            };
            self.save(&range);
        }
        let Range {
            event, id, parent, ..
        } = lost;
        self.execute(&format!("DELETE FROM rocpd_region$ WHERE event_id = {event}; UPDATE rocpd_event$ SET stack_id = {parent} WHERE stack_id = {id}"));
    }

    /// Adds a row like the first in `table` whose event has this stack id, and returns its event.
    pub fn duplicate(&self, table: &str, stack_id: i64) -> i64 {
        let event: i64 = rows(&self.database(), "SELECT max(id) + 1 FROM rocpd_event")[0]
            .parse()
            .unwrap();
        let fresh = if table == "rocpd_kernel_dispatch" {
            ", dispatch_id = 1 << 40"
        } else {
            ""
        };
        self.execute(&format!(
            "CREATE TEMP TABLE copy AS SELECT * FROM {table} WHERE event_id IN (SELECT id FROM rocpd_event WHERE stack_id = {stack_id}) LIMIT 1; \
             CREATE TEMP TABLE event AS SELECT * FROM rocpd_event WHERE id = (SELECT event_id FROM copy); \
             UPDATE copy SET id = NULL, event_id = {event}{fresh}; UPDATE event SET id = {event}; \
             INSERT INTO rocpd_event$ SELECT * FROM event; INSERT INTO {table}$ SELECT * FROM copy"
        ));
        event
    }

    /// Changes the rows of one of the profiler's text files. `change` returns what replaces a row.
    pub fn edit_rows(&self, name: &str, mut change: impl FnMut(&str) -> String) {
        let path = self.profile().join(name);
        let old = fs::read_to_string(&path).unwrap();
        let new: String = old.split_inclusive('\n').map(&mut change).collect();
        assert!(old != new, "nothing changed in {name}");
        fs::write(path, new).unwrap();
    }

    /// Changes the finished entries of one of the two logs.
    pub fn edit_log(&self, name: &str, change: impl Fn(&mut Value)) {
        let path = self.attempt.join(name);
        let edit = |line: &str| {
            let mut entry: Value = serde_json::from_str(line).unwrap();
            if entry["done"] == true {
                change(&mut entry);
            }
            format!("{entry}\n")
        };
        fs::write(
            &path,
            fs::read_to_string(&path)
                .unwrap()
                .lines()
                .map(edit)
                .collect::<String>(),
        )
        .unwrap();
    }
}
