//! Cuts a process down to some of its records.

use super::{Id, Process};

impl Process {
    /// Keeps what the lists say, by index, and the owners of the work that stays.
    pub fn retain(&mut self, mut regions: Vec<bool>, work: &[bool]) {
        let new_work = retain(&mut self.work, work);
        for work in &self.work {
            for owner in [work.launch, work.replayed_in].into_iter().flatten() {
                regions[owner.index()] = true;
            }
        }
        let new_region = retain(&mut self.regions, &regions);
        let moved = |id: &mut Option<Id<_>>| *id = id.and_then(|id| new_region[id.index()]);
        (self.regions.iter_mut()).for_each(|region| moved(&mut region.parent));
        for work in &mut self.work {
            moved(&mut work.launch);
            moved(&mut work.replayed_in);
        }
        (self.memory.iter_mut()).for_each(|event| moved(&mut event.range));
        self.counters.retain_mut(|counter| {
            let work = new_work[counter.work.index()];
            work.inspect(|&work| counter.work = work).is_some()
        });
        self.lost_parents.clear();
    }
}

/// Gives the new place of each item.
fn retain<T>(items: &mut Vec<T>, stays: &[bool]) -> Vec<Option<Id<T>>> {
    let (mut asked, mut places) = (stays.iter(), (0..).map(Id::new));
    items.retain(|_| asked.next() == Some(&true));
    let place = |&stays: &bool| if stays { places.next() } else { None };
    stays.iter().map(place).collect()
}
