//! The databases of the processes that have ended, in a run whose old rows make way for new ones.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::captures::Captures;
use super::database::Database;
use super::slices::Slices;
use super::store::Place;
use super::{Outcome, contain};

const WHOSE: &str = "an ended process";

/// Those whose rows can still make way.
#[derive(Default)]
pub struct AllEnded(Vec<Ended>);

impl AllEnded {
    pub fn add(&mut self, ended: Result<Option<Ended>>, outcome: &mut Outcome) {
        match ended {
            Ok(ended) => self.0.extend(ended),
            Err(error) => outcome.fail(WHOSE, error),
        }
    }

    /// Drops a slice for each of the `live` processes, of those that are older than all of theirs.
    /// Returns whether it dropped any.
    pub fn shed(
        &mut self,
        live: &[&Slices<Place>],
        is_urgent: bool,
        outcome: &mut Outcome,
    ) -> bool {
        let oldest = live.iter().filter_map(|it| it.oldest()).min();
        let all = self
            .0
            .iter()
            .map(|it| &it.slices)
            .chain(live.iter().copied());
        let (last_step, mut done) = (all.filter_map(|it| it.last_step).max(), 0);
        self.0.sort_by_key(|it| it.slices.oldest());
        self.each(outcome, |ended| {
            let is_due =
                done < live.len().max(1) && (oldest.is_none() || ended.slices.oldest() <= oldest);
            // Its last whole step stays until a later process has one.
            let gives_all = is_urgent || ended.slices.end_before(last_step);
            done += usize::from(is_due && ended.shed(gives_all)?);
            Ok(())
        });
        done > 0
    }

    /// Commits what readers have held up.
    pub fn rest(&mut self, outcome: &mut Outcome) {
        self.each(outcome, |_| Ok(()));
    }

    /// Applies `work` to each, and lets go of those that have no rows left.
    fn each(&mut self, outcome: &mut Outcome, mut work: impl FnMut(&mut Ended) -> Result<()>) {
        self.0.retain_mut(|ended| {
            let stays = contain(|| work(ended).and_then(|()| ended.rest()));
            if ended.is_only_detail && ended.slices.oldest().is_none() {
                let file = ended.database.file();
                outcome.databases.retain(|it| Some(&*it.file) != file);
            }
            stays.unwrap_or_else(|error| {
                outcome.fail(WHOSE, error);
                false
            })
        });
    }
}

pub struct Ended {
    /// It is finished, and the last slice ends with it.
    pub database: Database,
    pub slices: Slices<Place>,
    pub captures: Captures,
    /// It tells of no step and no problem, so nothing is left of it without its rows.
    pub is_only_detail: bool,
}

impl Ended {
    /// Drops the oldest slice of rows, unless a reader holds up the one before. Returns whether it did.
    fn shed(&mut self, gives_all: bool) -> Result<bool> {
        let is_free = self.database.is_committed();
        let Some((time, place)) = is_free
            .then(|| self.slices.take_oldest(gives_all))
            .flatten()
        else {
            return Ok(false);
        };
        if self.slices.oldest().is_some() {
            // No slice holds these rows, so they are never due again.
            for row in self.captures.rescue(time, u64::MAX) {
                self.database.write_if_kept(row)?;
            }
        } else if let Some(file) = self.database.file().filter(|_| self.is_only_detail) {
            delete(file).with_context(|| format!("cannot delete {}", file.display()))?;
            return Ok(true);
        }
        self.database.give_up(time, &place)?;
        // That ends Parquet's open part, which has the rows that were stored again.
        self.database.mark()?;
        self.database.shed(&place)?;
        Ok(true)
    }

    /// Commits what a reader has held up, and closes the file. Returns whether anything is left to do.
    fn rest(&mut self) -> Result<bool> {
        if !self.database.is_committed() {
            self.database.commit()?;
        }
        self.database.close()?;
        Ok(self.slices.oldest().is_some() || !self.database.is_committed())
    }
}

/// A folder is hidden first, so that no reader finds half of it.
fn delete(file: &Path) -> std::io::Result<()> {
    if !file.is_dir() {
        return fs::remove_file(file);
    }
    let hidden = tempfile::tempdir_in(file.with_file_name("."))?;
    fs::rename(file, hidden.path())?;
    hidden.close()
}

#[cfg(test)]
mod tests {
    use super::super::store::Store;
    use super::*;
    use crate::formats::rocpd::writer::{Identity, Row};
    use crate::protocol::note::Topic;

    #[test]
    fn the_last_step_stays_until_a_later_process_has_one() {
        let folder = tempfile::tempdir().unwrap();
        let mut database = Database::new(Store::Rocpd, folder.path(), Identity::default(), None);
        (database.write(Row::Note(Topic::Problem, "any".to_owned()))).unwrap();
        database.finish(0, 0).unwrap();
        let (mut slices, mut later) = (Slices::default(), Slices::default());
        for time in [10, 20] {
            slices.end(time, database.place().unwrap().unwrap());
        }
        database.close().unwrap();
        slices.last_step = Some(15);
        let mut all = AllEnded(vec![Ended {
            database,
            slices,
            captures: Captures::default(),
            is_only_detail: false,
        }]);
        let outcome = &mut Outcome::default();
        assert!(all.shed(&[&later], false, outcome) && !all.shed(&[&later], false, outcome));
        later.last_step = Some(30);
        assert!(all.shed(&[&later], false, outcome) && all.0.is_empty());
        assert!(outcome.failures.is_empty());
    }
}
