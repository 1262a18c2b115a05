//! rocprofv3 ties work to a ROCTX range, whose thread, time and text lead to ours.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::analyze::launches;
use crate::protocol::settings::Detail;
use crate::protocol::waits::is_waiting;
use crate::record::tracers::join::{Ours, Place};
use crate::record::tracers::{Request, collectives};
use crate::support::terminal::count;
use crate::trace::marker::Form;
use crate::trace::{Counter, Domain, Id, Process, Region, RegionKind, Tables, Work, nest_by_time};

/// Before ROCm 7, only a HIP call tells where work was launched.
pub fn join(
    ours: &Ours,
    theirs: &Process,
    tables: &Tables,
    request: &Request,
    is_before_7: bool,
) -> Process {
    let mut added = Process::default();
    added.agents.clone_from(&theirs.agents);
    added.about.problems = theirs.about.problems.clone();
    added.about.warnings = theirs.about.warnings.clone();
    let missing = missing_ranges(ours, theirs, tables);
    let mut finder = Finder {
        ours,
        theirs,
        tables,
        is_before_7,
        lacks_ranges: missing.is_some(),
        around_calls: around_calls(theirs, tables),
        doubtful: doubtful(theirs, tables),
        matched: HashMap::default(),
    };
    added.about.problems.extend(missing);

    let live = theirs
        .regions
        .iter()
        .filter(|region| is_live(region, tables));
    let opening = live.map(|region| region.time.start).min();
    let closing = ours.closing().unwrap_or(u64::MAX);
    let is_wanted = |place: Place, launched: u64| match place {
        _ if launched > closing => false,
        Place::In(range) => request.selection.is_empty() || ours.is_selected(range),
        Place::OutsideAnyRange if !request.selection.is_empty() => false,
        _ => request.window.is_none() || opening.is_some_and(|opening| opening <= launched),
    };

    // With a selection there may be no trace of kernels, and an uncounted one then has no record.
    let (mut lost, mut uncounted) = (0, BTreeMap::new());
    for call in fruitless_launches(theirs, tables) {
        let place = finder.place_of_call(call);
        let collective = match place {
            Place::In(range) if !request.selection.is_empty() => {
                ours.collective(ours.process.region(range))
            }
            _ => None,
        };
        match collective {
            _ if !is_wanted(place, theirs.region(call).time.start) => {}
            Some(name) => *uncounted.entry(format!("those in {name}")).or_default() += 1,
            None => lost += 1,
        }
    }
    if request.selection.is_empty() {
        lost = lost.max(skipped_numbers(theirs, tables));
    }
    if lost > 0 {
        added.about.dropped = lost;
        let kernels = count(lost, "kernel");
        let problem = format!("{kernels} launched, but not in rocprofv3's output");
        added.about.problems.push(problem);
    }

    let api_calls = request.wants(Detail::ApiCalls);
    let main_thread = ours.process.about.pid.unwrap_or(0) as u32;
    let (mut kept, mut unknown, mut kernels) = (vec![None; theirs.work.len()], 0_u64, 0);
    let mut launch_calls = HashSet::default();
    for (work, kept) in theirs.work.iter().zip(&mut kept) {
        let place = finder.place_of_work(work);
        let call = work
            .launch
            .filter(|&id| is_hip_call(theirs.region(id), tables));
        let launched = call.map_or(work.time, |id| theirs.region(id).time).start;
        // Without its call, the end of its range still tells that work was launched in time.
        let launched = match place {
            Place::In(range) => launched.min(ours.process.region(range).time.end),
            _ => launched,
        };
        if !is_wanted(place, launched) {
            continue;
        }
        unknown += u64::from(place == Place::Unknown);
        let is_kernel = tables.is_kernel(work);
        kernels += u64::from(is_kernel);
        let name = &tables.texts[tables.activity(work).name];
        if request.counts() && collectives::is_kernel(name) {
            let function = name.split('(').next().unwrap_or_default();
            *uncounted.entry(function.to_owned()).or_default() += 1;
        }
        let call = call.filter(|_| api_calls && place != Place::Unknown);
        launch_calls.extend(call);
        let mut work = *work;
        work.id = ours.id(call.map_or(place, |_| Place::OutsideAnyRange), work.id);
        (work.launch, work.replayed_in) = (None, None);
        // ROCm 6.2 does not number its kernels.
        if is_kernel && work.number == 0 {
            work.number = kernels;
        }
        if work.thread == 0 {
            work.thread = main_thread;
        }
        *kept = Some(added.add_work(work, None));
    }
    added
        .counters
        .extend(theirs.counters.iter().filter_map(|counter| {
            let work = kept[counter.work.index()]?;
            Some(Counter { work, ..*counter })
        }));
    for (index, call) in theirs.regions.iter().enumerate() {
        let name = || tables.messages.text(tables.label(call).pattern);
        if is_hip_call(call, tables) && (api_calls || is_waiting(name())) {
            let place = finder.place_of_call(Id::new(index));
            if launch_calls.contains(&Id::new(index)) || is_wanted(place, call.time.start) {
                let mut call = *call;
                call.id = ours.id(Place::OutsideAnyRange, call.id);
                let parent = matches!(place, Place::In(_)).then(|| ours.id(place, 0));
                added.add_region_under(call, parent);
            }
        }
    }
    if !uncounted.is_empty() {
        added.about.warnings.push(format!(
            "kernels that wait for another GPU are not counted, as rocprofv3 could hang on them: {}",
            collectives::list(&uncounted)
        ));
    }
    if unknown > 0 {
        added.about.warnings.push(format!(
            "{} of GPU work could not be tied to a range, and left unattributed",
            count(unknown, "record")
        ));
    }
    added
}

/// Whether it is the live range of one of ours, and not the program's own.
fn is_live(region: &Region, tables: &Tables) -> bool {
    let label = tables.label(region);
    label.kind == RegionKind::Range && tables.messages.form(label.pattern) == Form::Stacked
}

fn is_hip_call(region: &Region, tables: &Tables) -> bool {
    tables.label(region).kind == RegionKind::Call(Domain::Hip)
}

/// A file can be sound and yet lack records. Says so, if it lacks ranges.
fn missing_ranges(ours: &Ours, theirs: &Process, tables: &Tables) -> Option<String> {
    // ATen's operators are never asynchronous, so each has a live range.
    let operators = |process: &Process, tables: &Tables| {
        let mut known = HashMap::default();
        let counts = |region: &&Region| {
            *known.entry(region.label).or_insert_with(|| {
                let label = tables.label(region);
                is_live(region, tables)
                    && !label.details.unfinished
                    && tables.marker(label).name().starts_with("aten::")
                    && ours.selects(tables, region)
            })
        };
        process.regions.iter().filter(counts).count()
    };
    let expected = operators(ours.process, ours.tables);
    let found = operators(theirs, tables);
    (found < expected).then(|| {
        let all = count(expected, "ATen operator");
        format!("rocprofv3 has only {found} of {all}, so kernels may be missing or unattributed")
    })
}

/// The calls that launched a kernel or a graph, of which rocprofv3 has no work.
fn fruitless_launches(theirs: &Process, tables: &Tables) -> Vec<Id<Region>> {
    let starts = HashSet::from_iter(launches::without_kernels(theirs, tables));
    let fruitful: HashSet<_> = theirs.work.iter().filter_map(|work| work.launch).collect();
    let is_fruitless = |id: &Id<Region>| {
        let call = theirs.region(*id);
        let name = || tables.messages.text(tables.label(call).pattern);
        is_hip_call(call, tables)
            && !fruitful.contains(id)
            && (name().starts_with("hipGraphLaunch")
                || name().contains("Launch") && starts.contains(&call.time.start))
    };
    (0..theirs.regions.len())
        .map(Id::new)
        .filter(is_fruitless)
        .collect()
}

/// rocprofv3 numbers a process's kernels without a gap.
fn skipped_numbers(theirs: &Process, tables: &Tables) -> u64 {
    let numbers = theirs.kernels(tables).map(|(_, work)| work.number);
    let numbers: HashSet<u64> = numbers.filter(|&number| number > 0).collect();
    let span = numbers.iter().max().zip(numbers.iter().min());
    span.map_or(0, |(last, first)| last - first + 1 - numbers.len() as u64)
}

/// The innermost live range around each HIP call, by time.
fn around_calls(theirs: &Process, tables: &Tables) -> HashMap<Id<Region>, Id<Region>> {
    if !theirs.regions.iter().any(|it| is_hip_call(it, tables)) {
        return HashMap::default();
    }
    // The program's own ranges may cross ours, and would upset the nesting.
    let all = (0..).map(Id::new).zip(theirs.regions.iter().copied());
    let (ids, mut regions): (Vec<_>, Vec<_>) = all
        .filter(|(_, it)| is_live(it, tables) || is_hip_call(it, tables))
        .unzip();
    nest_by_time(&mut regions, tables);
    let around = |(call, &id): (&Region, &Id<Region>)| {
        let mut outward = std::iter::successors(call.parent, |id| regions[id.index()].parent);
        let range = outward.find(|id| is_live(&regions[id.index()], tables))?;
        Some((id, ids[range.index()]))
    };
    let calls = (regions.iter().zip(&ids)).filter(|(it, _)| is_hip_call(it, tables));
    calls.filter_map(around).collect()
}

/// Ranges whose id rocprofv3 may have lent out after their end: a start/stop range crosses them.
fn doubtful(theirs: &Process, tables: &Tables) -> HashSet<Id<Region>> {
    let is_started = |id| tables.label(theirs.region(id)).kind == RegionKind::ProcessRange;
    let mut doubtful = HashSet::default();
    for (inner, region) in (0..).map(Id::new).zip(&theirs.regions) {
        let outward = theirs.outwards(region.parent);
        for outer in outward.take_while(|&id| theirs.region(id).time.end < region.time.end) {
            if is_started(inner) || is_started(outer) {
                doubtful.extend([inner, outer]);
            }
        }
    }
    doubtful
}

struct Finder<'a> {
    ours: &'a Ours<'a>,
    theirs: &'a Process,
    tables: &'a Tables,
    is_before_7: bool,
    /// Then work that seems to be outside any range may not be.
    lacks_ranges: bool,
    around_calls: HashMap<Id<Region>, Id<Region>>,
    doubtful: HashSet<Id<Region>>,
    matched: HashMap<Id<Region>, Place>,
}

impl Finder<'_> {
    fn place_of_work(&mut self, work: &Work) -> Place {
        let theirs = self.theirs;
        match work.launch {
            Some(call) if is_hip_call(theirs.region(call), self.tables) => self.place_of_call(call),
            _ if self.is_before_7 || work.id == 0 => Place::Unknown,
            Some(range) if self.doubtful.contains(&range) => Place::Unknown,
            launch => {
                let mut outward = theirs.outwards(launch);
                let range = outward.find(|&id| is_live(theirs.region(id), self.tables));
                self.place(range, work.thread, work.time.start)
            }
        }
    }

    fn place_of_call(&mut self, id: Id<Region>) -> Place {
        let call = self.theirs.region(id);
        let place = self.place(
            self.around_calls.get(&id).copied(),
            call.thread,
            call.time.start,
        );
        // The range around the call may be only the nearest that is left.
        if self.lacks_ranges && place != self.ours.innermost(call.thread, call.time) {
            return Place::Unknown;
        }
        place
    }

    /// Of a launch in the live `range`, that `thread` made by `time`.
    fn place(&mut self, range: Option<Id<Region>>, thread: u32, time: u64) -> Place {
        match range {
            Some(range) => *self.matched.entry(range).or_insert_with(|| {
                let live = self.theirs.region(range);
                self.ours
                    .around(live.thread, live.time, &self.tables.message(live))
            }),
            // rocprofv3 loses a range that is still open at the end.
            None if self.lacks_ranges || self.ours.has_unfinished(thread, time) => Place::Unknown,
            None => Place::OutsideAnyRange,
        }
    }
}
