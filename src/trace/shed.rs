//! `--max-size` drops the old rows of a run with `--every` in bulk. This makes that cut exact.

use super::{Id, Process, Tables, Work};
use crate::protocol::note::Topic;

impl Process {
    /// The start of the first step that has all its records, if older ones were dropped.
    pub fn detail_from(&self) -> Option<u64> {
        let notes = (self.about.notes.iter()).filter(|note| note.0 == Topic::DetailFrom);
        let cut: u64 = notes.filter_map(|note| note.1.parse().ok()).max()?;
        let mut recorded = self.about.steps.iter().filter(|it| it.recorded.is_so());
        let after_all = (recorded.clone().next_back()).map_or(cut, |last| cut.max(last.end));
        let whole = recorded.find(|step| step.start > cut);
        Some(whole.map_or(after_all, |step| step.start))
    }

    /// Drops what is left of earlier steps, but for the ranges that captured a later step's graphs.
    pub fn finish_shedding(&mut self, tables: &Tables) {
        let Some(from) = self.detail_from() else {
            return;
        };
        let later = self.regions.iter().filter(|it| it.time.start >= from);
        let first_id = later.map(|region| region.id).min().unwrap_or(0);
        let is_captor = |id: Id<_>| tables.label(self.region(id)).details.capture_only;
        let is_launched_later = |work: &Work| match work.replayed_in.or(work.launch) {
            Some(owner) => self.region(owner).time.end >= from || is_captor(owner),
            None => work.id == 0 || work.id >= first_id,
        };
        let stays = |work: &Work| work.time.start >= from && is_launched_later(work);
        let work: Vec<_> = self.work.iter().map(stays).collect();
        let mut regions: Vec<_> = self.regions.iter().map(|it| it.time.end >= from).collect();
        for (work, _) in self.work.iter().zip(&work).filter(|(_, stays)| **stays) {
            for id in self.outwards(work.launch) {
                if std::mem::replace(&mut regions[id.index()], true) {
                    break;
                }
            }
        }
        self.retain(regions, &work);
    }
}
