//! Gives GPU work its home. That of a graph stands where it was replayed, with the frames that
//! captured it below.

use foldhash::HashMap;

use super::{Home, Outer, Place, Places, Role, Step};
use crate::trace::{Id, Process, Region, Tables, Work};

/// What begins a capture: torch's marker, and the runtimes' calls.
const BEGINNINGS: [&str; 2] = ["CUDAGraph.capture_begin", "StreamBeginCapture"];

/// Of one process.
pub struct Homes<'a, F> {
    process: &'a Process,
    tables: &'a Tables,
    place_of: F,
    /// The start and the place of each beginning of a capture, by start.
    beginnings: Option<Vec<(u64, Outer)>>,
    /// By the replay's place and the capturing range.
    replayed: HashMap<(Id<Place>, Id<Region>), Id<Place>>,
}

impl<F: Fn(usize) -> Option<Id<Place>>> Homes<'_, F> {
    /// It may add a place.
    pub fn of(&mut self, places: &mut Places, work: &Work) -> Home {
        // A launch has the place of the work's owner, which spares a look at the regions.
        let placed = |region: Option<Id<Region>>| region.zip((self.place_of)(region?.index()));
        match (placed(work.launch), placed(work.replayed_in)) {
            (Some((launch, captured)), Some((_, replay))) => {
                let known = self.replayed.get(&(replay, launch)).copied();
                Home::Place(known.unwrap_or_else(|| {
                    let around = self.around_capture(launch).unwrap_or(replay);
                    let place = places.replayed(replay, captured, around);
                    self.replayed.insert((replay, launch), place);
                    place
                }))
            }
            (Some((_, place)), None) | (None, Some((_, place))) => Home::Place(place),
            _ if self.process.lacks_launch_record(work) => Home::NoLaunchRecord,
            _ => Home::OutsideAnyRange,
        }
    }

    /// The place at which the capture of `launch` began.
    fn around_capture(&mut self, launch: Id<Region>) -> Outer {
        let (process, tables) = (self.process, self.tables);
        let beginnings = self.beginnings.get_or_insert_with(|| {
            let mut known = HashMap::default();
            let regions = process.regions.iter().enumerate().filter(|(_, region)| {
                *known.entry(region.label).or_insert_with(|| {
                    let marker = tables.marker(tables.label(region));
                    BEGINNINGS.iter().any(|name| marker.name().contains(name))
                })
            });
            let found = regions.map(|(index, region)| (region.time.start, (self.place_of)(index)));
            let mut found: Vec<_> = found.collect();
            found.sort_by_key(|&(start, _)| start);
            found
        });
        let start = process.region(launch).time.start;
        let after = beginnings.partition_point(|&(began, _)| began <= start);
        beginnings[..after].last()?.1
    }
}

impl Places {
    /// `place_of` is from [`Self::of`].
    pub fn homes<'a, F>(
        &self,
        process: &'a Process,
        tables: &'a Tables,
        place_of: F,
    ) -> Homes<'a, F> {
        Homes {
            process,
            tables,
            place_of,
            beginnings: None,
            replayed: HashMap::default(),
        }
    }

    /// The frames that `captured` shares with `around` were open before the capture. They are no part
    /// of the graph, and are left out.
    fn replayed(&mut self, replay: Id<Place>, captured: Id<Place>, around: Id<Place>) -> Id<Place> {
        let [replay, captured, around] = [replay, captured, around].map(|id| self.all[id].clone());
        let [path, outside] = [&captured, &around].map(|place| self.steps_from(None, place.step));
        let pairs = path[..path.len() - 1].iter().zip(outside);
        let common = pairs.take_while(|&(&a, b)| self.steps[a].name == self.steps[b].name);
        let mut step = replay.step;
        for &id in &path[common.count()..] {
            let original = self.steps[id].clone();
            step = self.steps.add(Step {
                outer: Some(step),
                role: match original.role {
                    Role::Forward => Role::Forward,
                    _ => Role::Captured,
                },
                ..original
            });
        }
        self.all.add(Place {
            step,
            source: replay.source,
            layer: captured.layer.or(replay.layer),
            backward: captured.backward || replay.backward,
            autotuning: replay.autotuning,
            ..captured
        })
    }
}
