//! Turns the rows of one run's tables into processes.

use std::path::Path;

use anyhow::{Context, Result, bail};
use foldhash::{HashMap, HashSet};

use super::CsvFile;
use super::columns::{Column, Kind, Row};
use super::csv::without_apostrophe;
use super::numbers::Rounding;
use crate::output::count;
use crate::rocpd::check_format;
use crate::trace::{
    About, Activity, Counter, Details, Domain, Draft, Extdata, Found, Id, Nesting, Process,
    RegionKind, Registers, Shape, Tables, Text, Time, Work, WorkKind, nest_by_time,
};
use crate::wire;

/// rocprof-compute's files list a kernel only with a counter. Our export gives this one to a kernel
/// that has none, and it is not read back.
pub const PLACEHOLDER_COUNTER: &str = "OPTRACE_DURATION_NS";

/// The dispatch id, the correlation id and the time; and the name, if the table has no dispatch ids.
type Dispatch = (u64, u64, Time, Option<Text>);

type Queues = HashMap<(u64, u64), Vec<Id<Work>>>;

#[derive(Default)]
struct Part {
    draft: Draft,
    /// Those that have regions.
    threads: HashSet<u32>,
    dispatches: HashMap<Dispatch, Id<Work>>,
    /// The kernel table's rows that no counter has claimed, by dispatch id and correlation id.
    unclaimed: Option<Queues>,
    repeated: usize,
}

#[derive(Default)]
pub struct Group {
    parts: Vec<Part>,
    /// Our notes describe the run, which is then one process.
    is_noted: bool,
    details: HashMap<u64, Details>,
    start_stop: HashSet<u64>,
    /// Those that do not follow from the times, by id.
    parents: HashMap<u64, u64>,
    rounding: Rounding,
    problems: Vec<String>,
    warnings: Vec<String>,
}

impl Group {
    pub(in crate::read) fn read(&mut self, mut file: CsvFile, tables: &mut Tables) -> Result<()> {
        let mut step = |file: &mut CsvFile| {
            if !file.records.advance()? {
                return Ok(false);
            }
            let row = Row {
                columns: &file.columns,
                cells: &file.records.cells,
            };
            if !file.records.is_ended && time(row)?.ns().is_none() {
                bail!("the file ends inside a timestamp, so it is cut short");
            }
            self.add(&file.path, row, tables).map(|()| true)
        };
        let mut is_empty = true;
        while step(&mut file).with_context(|| format!("line {}", file.records.line))? {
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
        let (time, thread) = (time(row)?, row.small(Column::Thread)?);
        self.rounding.see(time.start);
        self.rounding.see(time.end);
        let id = row.required(Column::Correlation)?;
        let part = self.part(path, row, thread)?;
        if row.columns.kind == Kind::Regions {
            self.region(part, row, (id, thread, time), tables);
            return Ok(());
        }
        let activity = activity(row, tables)?;
        let number = row.number(if activity.kind == WorkKind::Kernel {
            Column::Dispatch
        } else {
            Column::Address
        })?;
        let work = Work {
            time,
            id,
            number,
            thread,
            activity: tables.activities.add(activity),
            launch: None,
        };
        let part = &mut self.parts[part];
        let key = (
            number,
            id,
            time,
            (!row.columns.has(Column::Dispatch)).then_some(activity.name),
        );
        match row.columns.kind {
            Kind::Counters => {
                let work = part.counted_kernel(work, key, tables);
                let (name, value) = (
                    row.required_text(Column::CounterName)?,
                    row.real(Column::CounterValue)?,
                );
                if name != PLACEHOLDER_COUNTER {
                    let name = tables.texts.text(without_apostrophe(name));
                    part.draft
                        .process
                        .counters
                        .push(Counter { work, name, value });
                }
            }
            _ => part.add_once(work, key),
        }
        Ok(())
    }

    /// `path` stands for a run without any row.
    pub(in crate::read) fn finish(mut self, path: &Path, tables: &Tables) -> Vec<Draft> {
        if self.parts.is_empty() {
            self.new_part(path, About::default());
        }
        let first = &mut self.parts[0].draft.process.about;
        first.problems.append(&mut self.problems);
        first.warnings.append(&mut self.warnings);
        let mut drafts = Vec::new();
        for mut part in self.parts {
            part.warn_of_repeats();
            if !self.is_noted {
                part.disown_strangers();
            }
            if !self.parents.is_empty() {
                let regions = &mut part.draft.process.regions;
                nest_by_time(regions, tables);
                let parents = regions.iter().map(|region| {
                    let by_time = region.parent.map_or(0, |parent| regions[parent.index()].id);
                    self.parents.get(&region.id).copied().unwrap_or(by_time)
                });
                part.draft.nesting = Nesting::ById(parents.collect());
                regions.iter_mut().for_each(|region| region.parent = None);
            }
            drafts.push(part.draft);
        }
        drafts
    }

    fn new_part(&mut self, path: &Path, about: About) -> usize {
        let draft = Draft {
            process: Process::new(path, about),
            ..Draft::default()
        };
        self.parts.push(Part {
            draft,
            ..Part::default()
        });
        self.parts.len() - 1
    }

    /// Finds a row's process by its GUID, its pid or its thread: few tables have all three.
    fn part(&mut self, path: &Path, row: Row, thread: u32) -> Result<usize> {
        if self.is_noted {
            return Ok(0);
        }
        let guid = Some(row.text(Column::Guid).trim()).filter(|guid| !guid.is_empty());
        let pid = row.optional(Column::Pid)?;
        let agreement = |part: &Part| {
            let about = &part.draft.process.about;
            let guids = guid
                .zip(about.guid.as_deref())
                .map(|(a, b)| a.eq_ignore_ascii_case(b));
            [guids, pid.zip(about.pid).map(|(a, b)| a == b)]
                .into_iter()
                .flatten()
                .reduce(|a, b| a && b)
        };
        let search = |test: &dyn Fn(&Part) -> bool| self.parts.iter().rposition(test);
        let found = search(&|part| agreement(part) == Some(true))
            .or_else(|| {
                search(&|part| {
                    agreement(part).is_none() && thread != 0 && part.threads.contains(&thread)
                })
            })
            .or_else(|| search(&|part| agreement(part).is_none() && self.parts.len() == 1))
            .or_else(|| {
                search(&|part| {
                    part.draft.process.about.guid.is_none()
                        && part.draft.process.about.pid.is_none()
                })
            });
        let index = found.unwrap_or_else(|| self.new_part(path, About::default()));
        let about = &mut self.parts[index].draft.process.about;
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
                self.new_part(path, serde_json::from_str(value)?);
                self.is_noted = true;
            }
            "extdata" => {
                self.details.insert(
                    id,
                    serde_json::from_str::<Extdata>(value)?.details(&mut tables.texts),
                );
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

    fn region(
        &mut self,
        part: usize,
        row: Row,
        (id, thread, time): (u64, u32, Time),
        tables: &mut Tables,
    ) {
        let category = row.text(Column::Domain).trim();
        // A hand-made file may call its domain anything.
        let is_marker =
            || row.columns.has(Column::Backend) || row.text(Column::Function).contains(":#");
        let is_unclear =
            category.is_empty() || (Domain::of(category) == Domain::Other && is_marker());
        let category = if is_unclear {
            "MARKER_CORE_RANGE_API"
        } else {
            category
        };
        let kind = match RegionKind::of(category, "") {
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
        if row.columns.has(Column::Backend) && wire::split_backend(&message).1.is_none() {
            let backend = row.text(Column::Backend).trim();
            match wire::BACKENDS
                .iter()
                .find(|known| known.eq_ignore_ascii_case(backend))
            {
                Some(backend) => message = format!("{message}|{backend}").into(),
                None => details.unknown_backend = true,
            }
        }
        let category = tables.texts.text(category);
        let region = tables.region(Found {
            kind,
            category,
            message: &message,
            details,
            id,
            thread,
            time,
        });
        self.parts[part].threads.insert(thread);
        self.parts[part].draft.process.regions.push(region);
    }
}

impl Part {
    fn push(&mut self, work: Work) -> Id<Work> {
        self.draft.process.work.push(work);
        Id::new(self.draft.process.work.len() - 1)
    }

    fn add_once(&mut self, work: Work, key: Dispatch) {
        let first = self
            .dispatches
            .get(&key)
            .map(|first| self.draft.process.work[first.index()]);
        if first.is_some_and(|first| (first.activity, first.thread) == (work.activity, work.thread))
        {
            self.repeated += 1;
        } else {
            let place = self.push(work);
            self.dispatches.insert(key, place);
        }
    }

    /// The kernel that a counter's row describes: one of an earlier row, one of the kernel table, or a
    /// new one. ROCm 6.2 has no dispatch ids in the kernel table, and no times in the counter table.
    fn counted_kernel(&mut self, work: Work, key: Dispatch, tables: &Tables) -> Id<Work> {
        let all = &self.draft.process.work;
        let unclaimed = self.unclaimed.get_or_insert_with(|| {
            let mut queues = Queues::default();
            for (index, work) in all.iter().enumerate() {
                queues
                    .entry((work.number, work.id))
                    .or_default()
                    .push(Id::new(index));
            }
            queues
        });
        if let Some(&known) = self.dispatches.get(&key) {
            return known;
        }
        let traced = [work.number, 0].into_iter().find_map(|number| {
            let queue = unclaimed.get_mut(&(number, work.id))?;
            let name = |work: &Work| tables.activity(work).name;
            let matching = queue.iter().position(|id| {
                let traced = &all[id.index()];
                let overlaps =
                    traced.time.start <= work.time.end && work.time.start <= traced.time.end;
                overlaps
                    || (work.time.end == 0 && (queue.len() == 1 || name(traced) == name(&work)))
            });
            Some(queue.remove(matching?))
        });
        let place = traced.unwrap_or_else(|| self.push(work));
        self.dispatches.insert(key, place);
        place
    }

    /// Drops regions that are listed twice. A counter that is cannot be told from two of its instances.
    fn warn_of_repeats(&mut self) {
        let process = &mut self.draft.process;
        let listed = process.regions.len();
        process
            .regions
            .sort_by_key(|region| (region.id, region.time.start, region.thread));
        process.regions.dedup_by(|a, b| {
            (a.id, a.time, a.thread, a.label) == (b.id, b.time, b.thread, b.label)
        });
        let repeated = self.repeated + listed - process.regions.len();
        if repeated > 0 {
            process
                .about
                .warnings
                .push(format!("{} left out", count(repeated, "repeated row")));
        }
        let distinct: HashSet<_> = process
            .counters
            .iter()
            .map(|counter| (counter.work, counter.name))
            .collect();
        if distinct.len() < process.counters.len() {
            let rows = count(process.counters.len() - distinct.len(), "row");
            process.about.warnings.push(format!(
                "the kernel and counter of {rows} come twice, and their values are added"
            ));
        }
    }

    /// Work borrows an id from its own thread. So if a thread without regions has a region's id, the
    /// files are of different runs, and their ids must not be joined.
    fn disown_strangers(&mut self) {
        let process = &mut self.draft.process;
        let is_stranger = |work: &Work| work.thread != 0 && !self.threads.contains(&work.thread);
        let ids: HashSet<u64> = process
            .work
            .iter()
            .filter(|work| is_stranger(work))
            .map(|work| work.id)
            .collect();
        if process
            .regions
            .iter()
            .any(|region| region.thread != 0 && ids.contains(&region.id))
        {
            let foreign = process
                .work
                .iter_mut()
                .filter(|work| work.thread == 0 || is_stranger(work));
            foreign.for_each(|work| work.id = 0);
            let warning = "the kernels' threads are not those of the markers and calls beside them, so they are not joined";
            process.about.warnings.push(warning.to_owned());
        }
    }
}

fn time(row: Row) -> Result<Time> {
    Ok(Time {
        start: row.required(Column::Start)?,
        end: row.required(Column::End)?,
    })
}

fn activity(row: Row, tables: &mut Tables) -> Result<Activity> {
    use Column::*;
    let (kind, name) = match row.columns.kind {
        self::Kind::Copies => {
            let name = row.required_text(Direction)?.trim().to_ascii_uppercase();
            // ROCm 6.2 leaves the prefix out.
            let prefix = if name.starts_with("MEMORY_") {
                ""
            } else {
                "MEMORY_COPY_"
            };
            (
                WorkKind::of_copy(&name),
                tables.texts.text(&format!("{prefix}{name}")),
            )
        }
        self::Kind::Allocations => {
            let is_scratch = row.text(Kind).trim().eq_ignore_ascii_case("SCRATCH_MEMORY");
            let name = row.required_text(Operation)?.trim().to_ascii_uppercase();
            (
                if is_scratch {
                    WorkKind::Scratch
                } else {
                    WorkKind::Allocation
                },
                tables.texts.text(&name),
            )
        }
        _ => (
            WorkKind::Kernel,
            tables.texts.text(without_apostrophe(row.text(KernelName))),
        ),
    };
    let three = |[x, y, z]: [Column; 3]| {
        Ok::<_, anyhow::Error>([
            row.number(x)?,
            row.optional(y)?.unwrap_or(1),
            row.optional(z)?.unwrap_or(1),
        ])
    };
    Ok(Activity {
        agent: row.agent(if row.columns.has(Agent) { Agent } else { Gpu })?,
        source: row.agent(SourceAgent)?,
        queue: row.number(Queue)?,
        stream: row.number(Stream)?,
        bytes: row.number(Bytes)?,
        shape: Shape {
            grid: three([GridX, GridY, GridZ])?,
            workgroup: three([WorkgroupX, WorkgroupY, WorkgroupZ])?,
            lds: row.number(Lds)?,
            scratch: row.number(Scratch)?,
            registers: Registers {
                vector: row.number(Vgpr)?,
                accumulator: row.number(AccumVgpr)?,
                scalar: row.number(Sgpr)?,
            },
        },
        ..Activity::new(kind, name)
    })
}
