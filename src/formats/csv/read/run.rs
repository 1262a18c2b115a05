//! Turns the rows of one run's tables into processes.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use foldhash::{HashMap, HashSet};

use super::CsvFile;
use super::columns::{Column, Kind, Row};
use super::numbers::Rounding;
use super::process::ProcessRows;
use super::rows::without_apostrophe;
use super::work::activity;
use crate::formats::csv::WorkNote;
use crate::formats::rocpd::check_format;
use crate::trace::marker;
use crate::trace::{
    About, Counter, Details, Domain, Draft, Extdata, Found, Nesting, Process, Region, RegionKind,
    Tables, Text, Time, Work, WorkKind, nest_by_time,
};

/// rocprof-compute's files list a kernel only with a counter. Our export gives this one to a kernel
/// that has none, and it is not read back.
pub const PLACEHOLDER_COUNTER: &str = "OPTRACE_DURATION_NS";

#[derive(Default)]
pub struct Run {
    processes: Vec<ProcessRows>,
    /// Our notes describe the run, which is then one process.
    is_noted: bool,
    details: HashMap<u64, Details>,
    work_notes: HashMap<(u64, Time), WorkNote>,
    start_stop: HashSet<u64>,
    /// Those that do not follow from the times, by id.
    parents: HashMap<u64, u64>,
    /// That of the last region, and what it says of its kind.
    category: Option<(Text, RegionKind)>,
    rounding: Rounding,
    /// The number of rows of each kind that we cannot read.
    unread: BTreeMap<String, u64>,
    problems: Vec<String>,
    warnings: Vec<String>,
}

impl Run {
    pub fn read(&mut self, mut file: CsvFile, tables: &mut Tables) -> Result<()> {
        let mut step = |file: &mut CsvFile| {
            if !file.rows.advance()? {
                return Ok(false);
            }
            let row = Row {
                columns: &file.columns,
                cells: &file.rows.cells,
            };
            if !file.rows.is_ended && time(row)?.ns().is_none() {
                bail!("the file ends inside a timestamp, so it is cut short");
            }
            self.add(&file.path, row, tables).map(|()| true)
        };
        let mut is_empty = true;
        while step(&mut file).with_context(|| format!("line {}", file.rows.line))? {
            is_empty = false;
        }

        let name = file.path.file_name().unwrap_or_default().display();
        if is_empty {
            // rocprofv3 writes no file for a kind without records, but rocprof-compute does.
            let notes = if file.columns.kind == Kind::Kernels {
                &mut self.problems
            } else {
                &mut self.warnings
            };
            notes.push(format!("{name} has a header, but no rows"));
        }
        if std::mem::take(&mut self.rounding).is_likely() {
            self.warnings.push(format!(
                "every timestamp in {name} has zeros after 15 digits: a spreadsheet may have rounded them"
            ));
        }
        if file.columns.kind == Kind::Counters && !file.columns.has(Column::Start) {
            self.warnings.push(format!(
                "{name} has no timestamps: only a kernel trace beside it can give times"
            ));
        }
        Ok(())
    }

    pub(super) fn add(&mut self, path: &Path, row: Row, tables: &mut Tables) -> Result<()> {
        if row.columns.kind == Kind::Notes {
            return self.note(path, row, tables);
        }
        if row.columns.kind == Kind::Allocations && is_other_kind(row) {
            *self
                .unread
                .entry(row.text(Column::Kind).trim().to_owned())
                .or_default() += 1;
            return Ok(());
        }
        let (time, thread) = (time(row)?, row.small(Column::Thread)?);
        self.rounding.see(time.start);
        self.rounding.see(time.end);
        let id = row.required(Column::Correlation)?;
        let index = self.process_of(path, row, thread)?;
        if row.columns.kind == Kind::Regions {
            let region = self.region(row, (id, thread, time), tables);
            self.processes[index].threads.insert(thread);
            self.processes[index].process.regions.push(region);
            return Ok(());
        }
        let mut activity = activity(row, tables)?;
        let note = self
            .work_notes
            .get(&(id, time))
            .copied()
            .unwrap_or_default();
        if activity.kind.domain() == Domain::Copy {
            (activity.bytes, activity.pageable) =
                (note.bytes.unwrap_or(activity.bytes), note.extdata.pageable);
        }
        let number = row.number(if activity.kind == WorkKind::Kernel {
            Column::Dispatch
        } else {
            Column::Address
        })?;
        let work = Work {
            id,
            number,
            thread,
            ..Work::new(tables.activities.add(activity), time)
        };
        let rows = &mut self.processes[index];
        let key = (
            number,
            id,
            time,
            (!row.columns.has(Column::Dispatch)).then_some(activity.name),
        );
        match row.columns.kind {
            Kind::Counters => {
                let work = rows.counted_kernel(work, key, tables);
                let (name, value) = (
                    row.required_text(Column::CounterName)?,
                    row.real(Column::CounterValue)?,
                );
                if name != PLACEHOLDER_COUNTER {
                    let name = tables.texts.text(without_apostrophe(name));
                    rows.process.counters.push(Counter { work, name, value });
                }
            }
            _ => rows.add_once(work, note.extdata.replayed_in, key),
        }
        Ok(())
    }

    /// `path` stands for a run without any row.
    pub fn finish(mut self, path: &Path, tables: &Tables) -> Vec<Draft> {
        if self.processes.is_empty() {
            self.new_process(path, About::default());
        }
        let first = &mut self.processes[0].process.about;
        first.problems.append(&mut self.problems);
        first.warnings.append(&mut self.warnings);
        for (kind, &rows) in &self.unread {
            first.add_unread(kind, rows);
        }
        let mut drafts = Vec::new();
        for mut rows in self.processes {
            rows.warn_of_repeats();
            if !self.is_noted {
                rows.disown_strangers();
            }
            let (mut process, mut nesting) = (rows.process, Nesting::ByTime);
            if !self.parents.is_empty() {
                let regions = &mut process.regions;
                nest_by_time(regions, tables);
                let parents = regions.iter().map(|region| {
                    let by_time = region.parent.map_or(0, |parent| regions[parent.index()].id);
                    self.parents.get(&region.id).copied().unwrap_or(by_time)
                });
                nesting = Nesting::ById(parents.collect());
                regions.iter_mut().for_each(|region| region.parent = None);
            }
            drafts.push(Draft { process, nesting });
        }
        drafts
    }

    fn new_process(&mut self, path: &Path, about: About) -> usize {
        let mut rows = ProcessRows::default();
        rows.process = Process::new(path, about);
        self.processes.push(rows);
        self.processes.len() - 1
    }

    /// Finds a row's process by its GUID, its pid or its thread: few tables have all three.
    fn process_of(&mut self, path: &Path, row: Row, thread: u32) -> Result<usize> {
        if self.is_noted {
            return Ok(0);
        }
        let guid = Some(row.text(Column::Guid).trim()).filter(|guid| !guid.is_empty());
        let pid = row.optional(Column::Pid)?;
        let agreement = |rows: &ProcessRows| {
            let about = &rows.process.about;
            let guids = guid
                .zip(about.guid.as_deref())
                .map(|(a, b)| a.eq_ignore_ascii_case(b));
            [guids, pid.zip(about.pid).map(|(a, b)| a == b)]
                .into_iter()
                .flatten()
                .reduce(|a, b| a && b)
        };
        let search = |test: &dyn Fn(&ProcessRows) -> bool| self.processes.iter().rposition(test);
        let is_open = |rows: &ProcessRows| agreement(rows).is_none();
        let is_nameless = |about: &About| about.guid.is_none() && about.pid.is_none();
        let found = search(&|rows| agreement(rows) == Some(true))
            .or_else(|| search(&|it| is_open(it) && thread != 0 && it.threads.contains(&thread)))
            .or_else(|| search(&|rows| is_open(rows) && self.processes.len() == 1))
            .or_else(|| search(&|rows| is_nameless(&rows.process.about)));
        let index = found.unwrap_or_else(|| self.new_process(path, About::default()));
        let about = &mut self.processes[index].process.about;
        about.pid = about.pid.or(pid);
        if about.guid.is_none() {
            about.guid = guid.map(str::to_ascii_lowercase);
        }
        Ok(index)
    }

    fn note(&mut self, path: &Path, row: Row, tables: &mut Tables) -> Result<()> {
        let (id, value) = (row.number(Column::Correlation)?, row.text(Column::Value));
        match row.text(Column::Tag) {
            "format" => check_format(value)?,
            "process" => {
                self.new_process(path, serde_json::from_str(value)?);
                self.is_noted = true;
            }
            "extdata" => {
                self.details.insert(
                    id,
                    serde_json::from_str::<Extdata>(value)?.details(&mut tables.texts),
                );
            }
            "work" => {
                let note @ WorkNote { start, end, .. } = serde_json::from_str(value)?;
                self.work_notes.insert((id, Time { start, end }), note);
            }
            "parent" => {
                self.parents.insert(id, row.required(Column::Value)?);
            }
            "start_stop" => {
                self.start_stop.insert(id);
            }
            _ => {}
        }
        Ok(())
    }

    fn category(&mut self, row: Row, tables: &mut Tables) -> (Text, RegionKind) {
        let category = row.text(Column::Domain);
        // A hand-made file may call its domain anything.
        let is_unclear = |domain| {
            domain == Domain::Other
                && (row.columns.has(Column::Backend) || row.text(Column::Function).contains(":#"))
        };
        if let Some((last, kind)) = self.category
            && *tables.texts[last] == *category
            && !is_unclear(kind.domain())
        {
            return (last, kind);
        }
        let category = Some(category.trim())
            .filter(|category| !category.is_empty() && !is_unclear(Domain::of(category)))
            .unwrap_or("MARKER_CORE_RANGE_API");
        *self
            .category
            .insert((tables.texts.text(category), RegionKind::of(category, "")))
    }

    fn region(
        &mut self,
        row: Row,
        (id, thread, time): (u64, u32, Time),
        tables: &mut Tables,
    ) -> Region {
        let (category, kind) = self.category(row, tables);
        let kind = match kind {
            RegionKind::Range if self.start_stop.contains(&id) => RegionKind::ProcessRange,
            RegionKind::Range if time.ns() == Some(0) => RegionKind::Mark,
            RegionKind::Range if thread == 0 && row.columns.has(Column::Thread) => {
                RegionKind::ProcessRange
            }
            kind => kind,
        };
        let mut details = self.details.get(&id).copied().unwrap_or_default();
        let mut message =
            std::borrow::Cow::Borrowed(without_apostrophe(row.text(Column::Function)));
        if row.columns.has(Column::Backend) && marker::split_backend(&message).1.is_none() {
            let backend = row.text(Column::Backend).trim();
            match marker::BACKENDS
                .iter()
                .find(|known| known.eq_ignore_ascii_case(backend))
            {
                Some(backend) => message = format!("{message}|{backend}").into(),
                None => details.unknown_backend = true,
            }
        }
        let message = tables.messages.add(&message);
        tables.region(Found {
            kind,
            category,
            message,
            details,
            id,
            thread,
            time,
        })
    }
}

/// Page faults and migrations have the columns of allocations.
fn is_other_kind(row: Row) -> bool {
    let names =
        [Column::Kind, Column::Operation].map(|column| row.text(column).to_ascii_uppercase());
    let is_known = |name: &String| {
        ["ALLOC", "FREE", "SCRATCH"]
            .iter()
            .any(|word| name.contains(word))
    };
    !names[0].trim().is_empty() && !names.iter().any(is_known)
}

fn time(row: Row) -> Result<Time> {
    Ok(Time::between(
        row.required(Column::Start)?,
        row.required(Column::End)?,
    ))
}
