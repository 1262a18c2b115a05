//! Reads Kineto's Chrome JSON, which torch.profiler exports for every device.

mod event;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use optrace::support::files::files_under;

use super::recording::Listing;
use super::{Activity, Agent, Marker, Process, Range, Recording, packed};
use crate::model::{Log, Work};
use event::{Event, label, nanoseconds, whole};

/// Operators and calls are numbered apart, so a call's id gets this bit.
pub const CALL: u64 = 1 << 62;
/// That of a record without an id of its own.
const MADE_UP: u64 = 1 << 61;
/// What the workload opens around a whole session of torch.profiler.
const SESSION_RANGE: &str = "optrace.line ";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Range,
    Call,
    Work,
    Python,
    /// It repeats other records, or is about the profiler itself.
    Derived,
    Unknown,
}

/// A complete event, or a pair that begins and ends one.
struct Span<'a> {
    event: &'a Event<'a>,
    category: String,
    kind: Kind,
    time: (u64, u64),
}

fn kind(category: &str, event: &Event) -> Kind {
    match category {
        "cpu_op" | "user_annotation" | "operator" => Kind::Range,
        "kernel" | "gpu_memcpy" | "gpu_memset" | "memcpy" | "memset" | "cuda_profiler_range" => {
            Kind::Work
        }
        "python_function" => Kind::Python,
        "trace" | "overhead" | "gpu_user_annotation" | "cuda_sync" | "cuda_event" => Kind::Derived,
        _ if category.ends_with("runtime") || category.ends_with("_driver") => Kind::Call,
        _ if event.args.is_some_and(|args| args.stream.is_some()) => Kind::Work,
        _ => Kind::Unknown,
    }
}

fn spans<'a>(events: &'a [Event<'a>]) -> Result<Vec<Span<'a>>> {
    let (mut timed, mut open) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for (index, event) in events.iter().enumerate() {
        let fault = |what: &str| {
            let name = event.name.as_deref().unwrap_or_default();
            format!("event {} ({name}) {what}", index + 1)
        };
        let start = || nanoseconds(event.ts).with_context(|| fault("has no valid `ts`"));
        let lane = || (label(event.pid), label(event.tid));
        match &*event.ph {
            "X" => {
                let length = nanoseconds(event.dur).with_context(|| fault("has no valid `dur`"))?;
                timed.push((event, start()?, start()?.saturating_add(length)));
            }
            "B" => open.entry(lane()).or_default().push((event, start()?)),
            "E" => {
                let begun = open.get_mut(&lane()).and_then(Vec::pop);
                let (first, began) = begun.with_context(|| fault("ends what never began"))?;
                timed.push((first, began, start()?));
            }
            _ => {}
        }
    }
    let unclosed = open.values().map(Vec::len).sum::<usize>();
    ensure!(unclosed == 0, "{unclosed} of its events never end");
    let times = timed.iter().flat_map(|&(_, start, end)| [start, end]);
    let origin = times.min().unwrap_or(0).min(0);
    let span = |(event, start, end): (&'a Event, i64, i64)| {
        let category = event.cat.as_deref().unwrap_or_default().to_lowercase();
        Span {
            event,
            kind: kind(&category, event),
            category,
            time: (start.abs_diff(origin), end.abs_diff(origin)),
        }
    };
    Ok(timed.into_iter().map(span).collect())
}

impl Span<'_> {
    fn name(&self) -> &str {
        self.event.name.as_deref().unwrap_or_default()
    }

    fn correlation(&self) -> Option<u64> {
        whole(self.event.args?.correlation).map(|id| id | CALL)
    }

    /// The id of the operator that it is, or is linked to. Old releases repeat a call's own id here.
    fn operator(&self) -> Option<u64> {
        let id = whole(self.event.args?.external)?;
        (id != 0 && self.correlation() != Some(id | CALL)).then_some(id)
    }

    fn range(&self, id: u64) -> Range {
        let thread = label(self.event.tid);
        let mut range = Range::new(id, thread, self.time, Marker::parse_any(self.name()));
        let args = self.event.args.unwrap_or_default();
        if let (Some(number), Some(thread @ 1..)) =
            (whole(args.sequence), whole(args.forward_thread))
        {
            let forward = format!("sequence number {number} of thread {thread}");
            range.extdata.0.insert("forward".to_owned(), forward.into());
        }
        range
    }

    fn activity(&self) -> Activity {
        let stream = self.event.args.and_then(|args| args.stream);
        let mut activity = Activity {
            work: match self.category.trim_start_matches("gpu_") {
                "memcpy" => Work::Copy,
                "memset" => Work::Fill,
                _ => Work::Kernel(self.name().to_owned()),
            },
            symbol: self.name().to_owned(),
            start: self.time.0,
            end: self.time.1,
            stream: label(stream.or(self.event.tid)),
            agents: [Agent::Gpu(label(self.event.pid)); 2],
            ..Activity::default()
        };
        let linked = self.operator().map(|id| ("linked".to_owned(), id.into()));
        activity.extdata.0.extend(linked);
        // Other devices also list what they do by themselves.
        if !["kernel", "gpu_memcpy", "gpu_memset"].contains(&&*self.category) {
            (activity.extdata.0).insert("spontaneous".to_owned(), true.into());
        }
        activity
    }
}

/// A trace's processes. Events of unknown categories become `frames`, and `unknown` gets the categories.
pub fn listings(bytes: &[u8], unknown: &mut BTreeSet<String>) -> Result<Vec<Listing>> {
    let events = event::parse(bytes)?;
    let (mut hosts, mut work) = (BTreeMap::<u64, Listing>::new(), Vec::new());
    let mut named = HashMap::new();
    for (span, number) in spans(&events)?.into_iter().zip(1..) {
        let (pid, made_up) = (label(span.event.pid), MADE_UP | number);
        match span.kind {
            Kind::Derived => {}
            Kind::Work => work.push((span.correlation().unwrap_or(0), span.activity())),
            Kind::Range => {
                let range = span.range(span.operator().unwrap_or(made_up));
                hosts.entry(pid).or_default().ranges.push(range);
            }
            Kind::Call => {
                // A call of the driver inside one of the runtime has the same id. So has, on other
                // devices, its part on another thread.
                let thread = (!span.category.starts_with("cuda")).then(|| label(span.event.tid));
                let place = (span.category.clone(), thread);
                let owner = thread.is_none().then_some(pid);
                let is_first =
                    |&id: &u64| *named.entry((owner, id)).or_insert(place.clone()) == place;
                let id = span.correlation().filter(is_first);
                let mut call = span.range(id.unwrap_or(made_up));
                call.parent = span.operator().unwrap_or(0);
                hosts.entry(pid).or_default().calls.push(call);
            }
            Kind::Python | Kind::Unknown => {
                let frames = &mut hosts.entry(pid).or_default().frames;
                frames.push(span.range(made_up));
                unknown.extend((span.kind == Kind::Unknown).then_some(span.category));
            }
        }
    }
    // Some devices have calls of their own, which belong with the host's.
    let devices: HashSet<_> = work.iter().map(|it| it.1.agents[0]).collect();
    let (mut listings, mut of_devices) = (Vec::new(), Vec::new());
    for (pid, mut listing) in hosts {
        if listing.ranges.is_empty() && devices.contains(&Agent::Gpu(pid)) {
            of_devices.append(&mut listing.calls);
        }
        listings.push(listing);
    }
    // A device's events name no process, so only a trace of one tells whose they are.
    let launchers = listings.iter().filter(|it| !it.calls.is_empty()).count();
    listings.sort_by_key(|it| (it.calls.is_empty(), it.ranges.is_empty()));
    if launchers > 1 || listings.is_empty() {
        listings.insert(0, Listing::default());
    }
    listings[0].activities = work;
    listings[0].calls.append(&mut of_devices);
    (listings[0].has_streams, listings[0].has_all_work) = (true, true);
    Ok(listings)
}

/// Work belongs to the range around its launch, or else to the operator that it is linked to.
fn process(mut listing: Listing) -> Result<Process> {
    listing.ranges.retain(|it| it.name() != SESSION_RANGE);
    listing.place_calls();
    let placed = listing.calls.iter().filter(|call| call.parent != 0);
    let calls: HashSet<_> = placed.map(|call| call.id).collect();
    for (id, activity) in &mut listing.activities {
        if !calls.contains(id) {
            *id = activity.extdata.number("linked").unwrap_or(0);
        }
    }
    listing.join()
}

fn add_file(file: &Path, recording: &mut Recording) -> Result<()> {
    let mut unknown = BTreeSet::new();
    let mut read = || -> Result<Vec<_>> {
        let listings = listings(&packed::read(file)?, &mut unknown)?;
        listings.into_iter().map(process).collect()
    };
    let processes = read().with_context(|| format!("cannot read {}", file.display()))?;
    recording.processes.extend(processes);
    let tell = |category| format!("the events of the category `{category}`");
    recording.unread.extend(unknown.into_iter().map(tell));
    Ok(())
}

/// Reads every `*.json` and `*.json.gz` under the folder that is a Chrome trace.
pub fn read(folder: &Path) -> Result<Recording> {
    let files = files_under(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut recording = Recording::default();
    for file in files {
        let name = file.to_string_lossy();
        if name.trim_end_matches(".gz").ends_with(".json") && is_a_trace(&packed::read(&file)?) {
            add_file(&file, &mut recording)?;
        }
    }
    ensure!(
        !recording.processes.is_empty(),
        "{} holds no Chrome trace (*.json)",
        folder.display()
    );
    Ok(recording)
}

/// Reads the file that the log names for each case. One that is damaged costs only its own case.
pub fn read_each(folder: &Path, log: &Log) -> Recording {
    let mut recording = Recording::default();
    let named = log.values();
    let named: BTreeMap<_, _> = named
        .filter_map(|it| Some((it.exported.as_ref()?, &it.case)))
        .collect();
    for (file, case) in named {
        if let Err(error) = add_file(&folder.join(file), &mut recording) {
            let error = format!("{error:#}");
            recording.unreadable_cases.insert(case.clone(), error);
        }
    }
    recording
}

/// Whether JSON is meant to be a Chrome trace, be it damaged or not.
pub fn is_a_trace(bytes: &[u8]) -> bool {
    let has = |part: &[u8]| memchr::memmem::find(bytes, part).is_some();
    has(b"\"traceEvents\"") || bytes.trim_ascii_start().starts_with(b"[") && has(b"\"ph\"")
}
