//! One process's way from its spool to its database.

use std::mem;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::attribution::Attribution;
use super::checkpoint::Checkpoint;
use super::cutoff::Cutoff;
use super::database::{Database, database_of};
use super::ended::Ended;
use super::ending::Ending;
use super::quota::Quota;
use super::run::Description;
use super::slices::Slices;
use super::spool::Spool;
use super::store::Place;
use crate::formats::rocpd::writer::{Identity, Row, Totals};
use crate::protocol::note::Topic;
use crate::protocol::records::control;
use crate::protocol::step_time::StepTime;

/// Records per transaction, so that one busy process cannot starve the launcher's other duties.
const BATCH: usize = 100_000;
/// For so many nanoseconds after a process has left its run, its open ranges can still end.
const WIND_DOWN: u64 = 2_000_000_000;

pub struct Recording {
    spool: Spool,
    attribution: Attribution,
    pub database: Database,
    last_time: u64,
    /// Its own collector is gone, perhaps long ago and on another machine.
    recovering: bool,
    /// The next checkpoint waits for this many bytes of spent spool files: twice the last one's size.
    checkpoint_at: u64,
    cutoff: Cutoff,
    /// `None` unless old rows make way for new ones.
    slices: Option<Slices<Place>>,
    /// The database has been told that the run reached its size limit.
    is_stopped: bool,
    last_read: Instant,
    /// The process goes on without us, and we have all that it will write.
    has_left: bool,
}

impl Recording {
    pub fn open(spool_folder: &Path, output: &Path, run: &Description) -> Result<Self> {
        Self::new(spool_folder, output, run, false)
    }

    fn new(
        spool_folder: &Path,
        output: &Path,
        run: &Description,
        recovering: bool,
    ) -> Result<Self> {
        let spool = Spool::open(spool_folder)?;
        let identity = Identity {
            pid: spool.fact(control::PID),
            parent_pid: spool.fact(control::PARENT_PID),
            start: spool.fact(control::STARTED),
            run: run.id.clone(),
            sheds: run.sheds,
        };
        Ok(Self {
            last_time: identity.start,
            recovering,
            checkpoint_at: if recovering { u64::MAX } else { 0 },
            spool,
            attribution: Attribution::default(),
            database: Database::new(
                run.store,
                output,
                identity,
                (!recovering).then_some(spool_folder),
            ),
            cutoff: Cutoff::default(),
            slices: (run.sheds && !recovering).then(Slices::default),
            is_stopped: false,
            last_read: Instant::now(),
            has_left: false,
        })
    }

    /// Like [`Self::open`], for a spool that was left behind.
    pub fn reopen(spool_folder: &Path, output: &Path, run: &Description) -> Result<Self> {
        let mut recording = Self::new(spool_folder, output, run, true)?;
        if let Some((checkpoint, attribution)) = Checkpoint::load(spool_folder)? {
            recording.spool.seek(checkpoint.position)?;
            (recording.attribution, recording.last_time) = (attribution, checkpoint.last_time);
            if let Some(file) = &database_of(spool_folder) {
                recording.database.resume(file, checkpoint.database)?;
            } else {
                let problem = "the database that holds its earlier records has gone";
                recording.note(Topic::Problem, problem.to_owned())?;
            }
        }
        Ok(recording)
    }

    pub fn note(&mut self, topic: Topic, value: String) -> Result<()> {
        self.database.write(Row::Note(topic, value))
    }

    pub fn folder(&self) -> &Path {
        &self.spool.folder
    }

    pub fn has_ended(&self) -> bool {
        self.has_left || self.spool.writer_is_gone() == Some(true)
    }

    /// Whether it is worth waiting for.
    pub fn is_live(&self) -> bool {
        if self.recovering {
            return self.spool.is_locked() == Some(true);
        }
        let is_over = || self.spool.fact(control::FINISHED) != 0 || self.spool.was_cut_short();
        !self.has_left && !self.spool.writer_is_gone().unwrap_or_else(is_over)
    }

    /// For how long it has had no record.
    pub fn idle_time(&self) -> Duration {
        self.last_read.elapsed()
    }

    pub fn is_window_open(&self) -> bool {
        self.spool.fact(control::WINDOW_OPEN) != 0
    }

    /// Stores a batch of the records from before `horizon`. Returns whether more are waiting.
    pub fn advance(&mut self, horizon: u64, quota: &mut Quota) -> Result<bool> {
        self.heed_the_limit(quota)?;
        let (left_at, taken) = (self.spool.left_at(), quota.taken);
        let more = self.spool.drain(horizon, BATCH, |entry| {
            self.last_time = self.last_time.max(entry.time);
            self.cutoff.see(entry);
            let mut row = match self.attribution.apply(entry) {
                Some(row) if self.cutoff.keeps(&row) => row,
                _ => return Ok(()),
            };
            let (captures, may_shed) = (&mut self.attribution.captures, self.slices.is_some());
            if !captures.sift(&mut row, self.last_time, may_shed) {
                return Ok(());
            }
            if let (Some(slices), Row::Note(Topic::Step, text)) = (&mut self.slices, &row) {
                let blocks = self.attribution.nodes().blocks;
                StepTime::parse(text).inspect(|&step| slices.see(step, blocks));
            }
            let has_a_file = !self.database.begins_with(&row) || quota.take_database();
            if !has_a_file || !quota.take_row(&row) {
                quota.stop(self.last_time);
                self.cutoff.cut(self.last_time);
            }
            if has_a_file {
                return self.database.write(row);
            }
            self.cutoff.keeps_nothing = true;
            Ok(())
        })?;
        let patience = if self.attribution.is_idle() {
            0
        } else {
            WIND_DOWN
        };
        self.has_left |= !more && left_at.is_some_and(|time| time + patience < horizon);
        if let read @ 1.. = mem::take(&mut self.spool.read_bytes) {
            quota.count_read(read);
            self.last_read = Instant::now();
        }
        for stream in self.spool.ended.drain(..) {
            self.attribution.forget(stream);
        }
        self.heed_the_limit(quota)?;
        self.database.commit()?;
        let is_due = self.spool.spent_bytes >= self.checkpoint_at.max(quota.least_to_free());
        if let Some(slices) = &mut self.slices {
            slices.bytes += quota.taken - taken;
            // New names take more than their rows are counted for, and they show in the spool.
            if (is_due || slices.bytes >= quota.slice())
                && let Some(place) = self.database.place()?
            {
                slices.end(self.last_time, place);
            }
        }
        if is_due {
            self.save_checkpoint()?;
        }
        Ok(more)
    }

    /// Returns whether it could.
    fn save_checkpoint(&mut self) -> Result<bool> {
        let Some(database) = self.database.mark()? else {
            return Ok(false);
        };
        let checkpoint = Checkpoint {
            position: self.spool.position(),
            database,
            last_time: self.last_time,
        };
        let saved = checkpoint.save(&mut self.attribution, &self.spool.folder);
        // Without one the files just stay, as they do on a full disk.
        self.checkpoint_at = 2 * saved.as_ref().unwrap_or(&self.spool.spent_bytes);
        Ok(saved.inspect(|_| self.spool.free_spent()).is_ok())
    }

    pub fn slices(&self) -> Option<&Slices<Place>> {
        self.slices.as_ref()
    }

    /// Drops the oldest slice of rows, if it can. Returns whether it did.
    pub fn shed(&mut self, is_urgent: bool) -> Result<bool> {
        let Some(slices) = (self.slices.as_mut()).filter(|_| self.database.is_committed()) else {
            return Ok(false);
        };
        let Some((time, place)) = slices.take_oldest(is_urgent) else {
            return Ok(false);
        };
        // In the checkpoint they would take the room of newer rows.
        (self.attribution.nodes()).forget_before(slices.old_node_blocks());
        for row in self.attribution.captures.rescue(time, self.last_time) {
            self.database.write_if_kept(row)?;
        }
        self.database.give_up(time, &place)?;
        // A recovery must not start from before this. Without a checkpoint, the rows go with the next slice.
        let is_safe = self.save_checkpoint()?;
        if is_safe {
            self.database.shed(&place)?;
        }
        Ok(is_safe)
    }

    fn heed_the_limit(&mut self, quota: &mut Quota) -> Result<()> {
        if let time @ 1.. = self.spool.fact(control::STOPPED) {
            quota.stop(time);
        }
        let Some(time) = quota.stopped else {
            return Ok(());
        };
        self.cutoff.cut(time.max(self.last_time));
        if mem::replace(&mut self.is_stopped, true) {
            return Ok(());
        }
        // A recovery starts from before the cut, and makes it again.
        self.checkpoint_at = u64::MAX;
        self.database
            .write_if_kept(Row::Note(Topic::Problem, quota.problem()))
    }

    /// Stores all that is left. `None` if the process recorded nothing.
    pub fn finish(&mut self, now: u64, quota: &mut Quota) -> Result<Option<Totals>> {
        let live = self.is_live();
        self.checkpoint_at = u64::MAX;
        loop {
            match self.advance(if live { now } else { u64::MAX }, quota) {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) if self.recovering => {
                    break self
                        .note(Topic::Problem, format!("not all was recovered: {error:#}"))?;
                }
                Err(error) => return Err(error),
            }
        }
        let finished = self.spool.fact(control::FINISHED);
        let end = self.last_time.max(finished);
        let unfinished = self.attribution.unfinished(end);
        let is_idle = unfinished.is_empty();
        for mut row in unfinished.into_iter().filter(|row| self.cutoff.keeps(row)) {
            if self.attribution.captures.sift(&mut row, end, false) {
                self.database.write(row)?;
            }
        }
        for (topic, text) in self.attribution.cuts() {
            self.note(topic, text)?;
        }
        let ending = Ending {
            is_live: live,
            is_recovered: self.recovering,
            has_finished: finished != 0,
            was_terminated: self.spool.fact(control::TERMINATED) != 0,
            is_worker: self.spool.fact(control::WORKER) != 0,
            may_be_dismissed: self.attribution.may_be_dismissed(),
            is_idle,
            unwritten: self.spool.fact(control::DROPPED),
            unanswered: self.attribution.unanswered_launches(),
            faults: self.spool.fact(control::FAULTS),
        };
        let dropped = ending.unwritten + ending.unanswered;
        if self.database.file().is_none() && dropped + ending.faults == 0 {
            return Ok(None);
        }
        for problem in ending.problems() {
            self.note(Topic::Problem, problem)?;
        }
        if let Some(time) = self.cutoff.time {
            self.note(Topic::WindowClosed, time.to_string())?;
        } else if !live && finished == 0 && self.is_window_open() {
            self.note(Topic::WindowOpen, end.to_string())?;
        }
        self.database.finish(end, dropped).map(Some)
    }

    /// Follows [`Self::finish`]. `None` unless its rows may still have to make way.
    pub fn retire(mut self, totals: &Totals) -> Result<Option<Ended>> {
        let Some(mut slices) = self.slices else {
            return Ok(None);
        };
        if let Some(place) = self.database.place()? {
            slices.end(self.last_time, place);
        }
        self.database.close()?;
        Ok(Some(Ended {
            is_only_detail: !slices.has_steps && totals.problems.is_empty(),
            database: self.database,
            captures: self.attribution.captures,
            slices,
        }))
    }
}
