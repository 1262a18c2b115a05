//! The counters of a rocpd database. Each has a row for each of its instances.

use anyhow::Result;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::info::Info;
use super::rows::TableSet;
use crate::support::terminal::count;
use crate::trace::counter::of_instances;
use crate::trace::{Counter, Id, Tables, Text, Work};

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
    info: &mut Info,
    tables: &Tables,
) -> Result<()> {
    let mut all: IndexMap<(Dispatch, Text), Runs, RandomState> = IndexMap::default();
    let (mut latest, mut strays) = (HashMap::default(), 0_u64);
    set.each("rocpd_pmc_event", "event_id, pmc_id, value", "", |row| {
        let Some(&dispatch) = row.id(1)?.and_then(|event| dispatches.get(&event)) else {
            strays += 1;
            return Ok(());
        };
        let name = info.counters.get(row, 2)?;
        let follows = latest.insert(dispatch, name) == Some(name);
        let [first, later] = all.entry((dispatch, name)).or_default();
        let is_first = first.1 == 0 || (follows && later.1 == 0);
        let run = if is_first { first } else { later };
        *run = (run.0 + row.real(3)?, run.1 + 1);
        Ok(())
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
        info.drafts[process]
            .process
            .counters
            .push(Counter { work, name, value });
    }
    if strays > 0 {
        let warning = format!("{} of no kernel left out", count(strays, "counter value"));
        info.drafts[0].process.about.warnings.push(warning);
    }
    Ok(())
}
