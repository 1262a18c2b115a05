//! The run's size limit: measures the run's files, and tells the collector and the processes how
//! much more they may write.

mod meter;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use self::meter::Meter;
pub use self::meter::PASS_PREFIX;
use crate::record::collector::Collector;
use crate::record::collector::run::Description;

const PERIOD: Duration = Duration::from_millis(50);
/// Measuring takes at most one part in this many of the time, however slow the file system is.
const THRIFT: u32 = 20;

/// One budget serves all passes of a command.
pub struct Budget {
    output: PathBuf,
    limit: Option<u64>,
    meter: Meter,
    next_review: Instant,
    pub is_spent: bool,
}

impl Budget {
    /// `output` is the absolute path of the folder that the user named.
    pub fn new(output: &Path, limit: Option<u64>) -> Self {
        Self {
            output: output.to_owned(),
            limit,
            meter: Meter::default(),
            next_review: Instant::now(),
            is_spent: false,
        }
    }

    /// Starts a pass, whose folder exists. Returns the limit.
    pub fn begin(&mut self, run: &Description, spool: &Path) -> u64 {
        self.meter.begin(run, spool);
        self.next_review = Instant::now();
        *self.limit.get_or_insert_with(|| {
            // What earlier ranks have written was free when the job started.
            let half = |free: u64| free.midpoint(self.meter.measure(&self.output).on_disk);
            free_space(spool).map_or(u64::MAX, half)
        })
    }

    pub fn count_databases<'a>(&mut self, files: impl Iterator<Item = &'a Path>) {
        self.meter.own.extend(files.map(Path::to_owned));
    }

    pub fn review(&mut self, collector: &mut Collector) {
        let began = Instant::now();
        if began < self.next_review {
            return;
        }
        self.count_databases(collector.databases());
        let usage = self.meter.measure(&self.output);
        let backlog = collector.backlog();
        self.meter.publish(usage.own_spool, backlog);
        let room = self.limit.unwrap_or(u64::MAX).saturating_sub(usage.on_disk);
        let unpromised = room.saturating_sub(backlog.saturating_add(usage.promised));
        collector.limit.allow(room, unpromised, usage.launchers);
        self.next_review = began + PERIOD.max(THRIFT * began.elapsed());
        if collector.make_room() {
            self.next_review = began;
        }
    }
}

/// `None` if the file system does not tell, as some that are backed by an object store do not.
fn free_space(folder: &Path) -> Option<u64> {
    let facts = rustix::fs::statvfs(folder).ok()?;
    (facts.f_blocks > 0).then(|| facts.f_bavail.saturating_mul(facts.f_frsize))
}
