//! `rocprofv3 --kernel-rename`: a kernel takes the text on top of its thread's stack of markers.
//!
//! A push adds to that stack, and a pop removes its top. A mark is added too, and stays. Start/stop
//! ranges play no part.

use std::borrow::Cow;

use foldhash::HashMap;

use super::{Id, Process, Region, RegionKind, Tables, Text, Texts, Work};

/// A thread's stack just after it changed.
struct State {
    time: u64,
    /// The highest id of a marker so far.
    last_id: u64,
    top: Option<Id<Region>>,
}

#[derive(Default)]
struct History {
    all: Vec<State>,
    /// Those with no range open.
    outside: Vec<State>,
}

pub struct Renamer<'a> {
    process: &'a Process,
    tables: &'a Tables,
    threads: HashMap<u32, History>,
}

impl<'a> Renamer<'a> {
    pub fn new(process: &'a Process, tables: &'a Tables) -> Self {
        let kind = |region: &Region| tables.label(region).kind;
        let mut markers: Vec<_> = (0..process.regions.len()).map(Id::new).collect();
        let stacked = [RegionKind::Range, RegionKind::Mark];
        markers.retain(|&id| stacked.contains(&kind(process.region(id))));
        markers.sort_unstable_by_key(|&id| {
            let region = process.region(id);
            (region.thread, region.time.start, region.id)
        });
        let same_thread = |&a: &_, &b: &_| process.region(a).thread == process.region(b).thread;
        let threads = markers.chunk_by(same_thread).map(|markers| {
            let mut history = History::default();
            let (mut stack, mut ends, mut last_id) = (Vec::new(), Vec::new(), 0);
            let mut note = |time, last_id, stack: &[Id<Region>], open: usize| {
                let state = || State {
                    time,
                    last_id,
                    top: stack.last().copied(),
                };
                history.all.push(state());
                history.outside.extend((open == 0).then(state));
            };
            for next in markers.iter().map(Some).chain([None]) {
                let now = next.map_or(u64::MAX, |&id| process.region(id).time.start);
                while let Some(end) = ends.pop_if(|end| *end <= now) {
                    stack.pop();
                    note(end, last_id, &stack, ends.len());
                }
                if let Some(&id) = next {
                    let region = process.region(id);
                    stack.push(id);
                    ends.extend(kind(region).is_range().then_some(region.time.end.max(now)));
                    last_id = region.id.max(last_id);
                    note(now, last_id, &stack, ends.len());
                }
            }
            (process.region(markers[0]).thread, history)
        });
        Self {
            process,
            tables,
            threads: threads.collect(),
        }
    }

    /// A kernel's new name, if it gets one. One that rocprofv3 stored comes first.
    pub fn name(&self, work: &Work) -> Option<Cow<'a, str>> {
        match self.tables.activity(work).rename {
            _ if !self.tables.is_kernel(work) => None,
            Some(name) => Some(Cow::Borrowed(&self.tables.texts[name])),
            None => Some(self.tables.message(self.process.region(self.marker(work)?))),
        }
    }

    /// Without a launch call, the moment of the launch is known only by its range or its id.
    fn marker(&self, work: &Work) -> Option<Id<Region>> {
        let outside = || Some(&self.threads.get(&work.thread)?.outside);
        let launch = work.launch.map(|id| self.process.region(id));
        let (states, time, id) = match launch.map(|it| (it, self.tables.label(it).kind)) {
            None => (outside()?, u64::MAX, work.id),
            Some((_, RegionKind::Range | RegionKind::Mark)) => return work.launch,
            Some((_, RegionKind::ProcessRange)) => (outside()?, work.time.start, u64::MAX),
            Some((call, _)) => (
                &self.threads.get(&call.thread)?.all,
                call.time.start,
                u64::MAX,
            ),
        };
        let count = states.partition_point(|state| state.time <= time && state.last_id < id);
        states[..count].last()?.top
    }
}

/// The new name of each kernel of a process, with its id: that of the first marker with that text.
pub struct Renames {
    texts: Texts,
    /// Of each text.
    ids: Vec<u64>,
    /// Of each piece of work.
    names: Vec<Option<Text>>,
}

impl Renames {
    /// Without `rename_all`, only the names that the input has stored.
    pub fn new(process: &Process, tables: &Tables, rename_all: bool) -> Self {
        let mut texts = Texts::default();
        let renamer = rename_all.then(|| Renamer::new(process, tables));
        let name = |work| match &renamer {
            Some(renamer) => Some(texts.text(&renamer.name(work)?)),
            None => Some(texts.text(&tables.texts[tables.activity(work).rename?])),
        };
        let names = process.work.iter().map(name).collect();
        // A stored name may have no marker left, and then takes an id that none has.
        let last = process.regions.iter().map(|region| region.id).max();
        let unused = |offset| last.unwrap_or(0).saturating_add(offset);
        let mut ids: Vec<_> = (1..=texts.len() as u64).map(unused).collect();
        for region in &process.regions {
            if !ids.is_empty()
                && tables.label(region).kind.function().is_some()
                && let Some(text) = texts.find(&*tables.message(region))
            {
                ids[text.index()] = region.id.min(ids[text.index()]);
            }
        }
        Self { texts, ids, names }
    }

    pub fn of(&self, work: usize) -> Option<(u64, &str)> {
        self.names[work].map(|text| (self.ids[text.index()], &*self.texts[text]))
    }

    pub fn all(&self) -> impl Iterator<Item = (u64, &str)> {
        self.texts
            .iter()
            .map(|(id, text)| (self.ids[id.index()], &**text))
    }
}
