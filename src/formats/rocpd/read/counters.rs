//! The counters of a rocpd database. Each has a row for each of its instances.

use anyhow::Result;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::cells::Cells;
use super::info::Info;
use super::table_set::{Strings, TableSet};
use crate::support::terminal::count;
use crate::trace::counter::of_instances;
use crate::trace::{Counter, Draft, Id, Tables, Text, Work};

/// The index of a process, and a kernel of it.
type Dispatch = (usize, Id<Work>);
/// By event.
pub type Dispatches = HashMap<i64, Dispatch>;

/// The sum and the number of a counter's rows for one dispatch: of those that came first and
/// together, and of those that came after another counter's.
type Runs = [(f64, u32); 2];

/// Instances are added up, and a ratio's are averaged.
///
/// rocprofv3 files all passes of a replayed kernel under one event, a pass at a time. So where some
/// of a dispatch's counters come again and others do not, the later rows are not further instances.
pub fn read(
    set: &mut TableSet,
    dispatches: &Dispatches,
    info: &Info,
    drafts: &mut [Draft],
    tables: &Tables,
) -> Result<()> {
    let mut all: IndexMap<(Dispatch, Text), Runs, RandomState> = IndexMap::default();
    let (mut latest, mut without_kernel) = (HashMap::default(), 0_u64);
    let read = |row: Cells, _: &Strings, (): &mut (), batch: &mut Vec<_>| {
        batch.push(match row.id(1)?.and_then(|event| dispatches.get(&event)) {
            Some(&dispatch) => Some((dispatch, info.counters.get(row, 2)?, row.real(3)?)),
            None => None,
        });
        Ok(())
    };
    let query = ("rocpd_pmc_event", "event_id, pmc_id, value", "");
    set.in_stretches(query, read, |batch| {
        without_kernel += batch.iter().filter(|row| row.is_none()).count() as u64;
        for (dispatch, name, value) in batch.into_iter().flatten() {
            let follows = latest.insert(dispatch, name) == Some(name);
            let [first, later] = all.entry((dispatch, name)).or_default();
            let is_first = first.1 == 0 || (follows && later.1 == 0);
            let run = if is_first { first } else { later };
            *run = (run.0 + value, run.1 + 1);
        }
    })?;
    let single = all.iter().filter(|(_, [_, later])| later.1 == 0);
    let has_single: HashSet<_> = single.map(|(&(dispatch, _), _)| dispatch).collect();
    for ((dispatch @ (process, work), name), [first, later]) in all {
        let (sum, instances) = if has_single.contains(&dispatch) {
            first
        } else {
            (first.0 + later.0, first.1 + later.1)
        };
        let value = of_instances(&tables.texts[name], sum, instances);
        drafts[process]
            .process
            .counters
            .push(Counter { work, name, value });
    }
    if without_kernel > 0 {
        let warning = format!(
            "{} of no kernel left out",
            count(without_kernel, "counter value")
        );
        drafts[0].process.about.warnings.push(warning);
    }
    Ok(())
}
