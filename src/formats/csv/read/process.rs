//! One process of a run's tables, in which no record counts twice.

use foldhash::{HashMap, HashSet};

use crate::support::terminal::count;
use crate::trace::{Id, Process, Tables, Text, Time, Work, sort_nearly_sorted};

/// The dispatch id, the correlation id and the time; and the name, if the table has no dispatch ids.
pub type Dispatch = (u64, u64, Time, Option<Text>);

type Queues = HashMap<(u64, u64), Vec<Id<Work>>>;

#[derive(Default)]
pub struct ProcessRows {
    pub process: Process,
    /// Those that have regions.
    pub threads: HashSet<u32>,
    dispatches: HashMap<Dispatch, Id<Work>>,
    /// The kernel table's rows that no counter has claimed, by dispatch id and correlation id.
    unclaimed: Option<Queues>,
    repeated: usize,
}

impl ProcessRows {
    pub fn add_once(&mut self, work: Work, replayed_in: Option<u64>, key: Dispatch) {
        let first = (self.dispatches.get(&key)).map(|first| self.process.work[first.index()]);
        if first.is_some_and(|first| (first.activity, first.thread) == (work.activity, work.thread))
        {
            self.repeated += 1;
        } else {
            let place = self.process.add_work(work, replayed_in);
            self.dispatches.insert(key, place);
        }
    }

    /// The kernel that a counter's row describes: one of an earlier row, one of the kernel table, or a
    /// new one. ROCm 6.2 has no dispatch ids in the kernel table, and no times in the counter table.
    pub fn counted_kernel(&mut self, work: Work, key: Dispatch, tables: &Tables) -> Id<Work> {
        let all = &self.process.work;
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
        let place = traced.unwrap_or_else(|| self.process.add_work(work, None));
        self.dispatches.insert(key, place);
        place
    }

    /// Drops regions that are listed twice. A counter that is cannot be told from two of its instances.
    pub fn warn_of_repeats(&mut self) {
        // No more rows come, and memory peaks from here on.
        (self.dispatches, self.unclaimed) = Default::default();
        let process = &mut self.process;
        let listed = process.regions.len();
        sort_nearly_sorted(&mut process.regions, |region| {
            (region.id, region.time.start, region.thread)
        });
        process.regions.dedup_by(|a, b| {
            (a.id, a.time, a.thread, a.label) == (b.id, b.time, b.thread, b.label)
        });
        let repeated = self.repeated + listed - process.regions.len();
        if repeated > 0 {
            let rows = count(repeated, "repeated row");
            process.about.warnings.push(format!("{rows} left out"));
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
    pub fn disown_strangers(&mut self) {
        let process = &mut self.process;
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
