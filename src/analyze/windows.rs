//! Which records of each process the filters keep.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;

use super::filter::Filter;
use super::steps::{Steps, Window};
use crate::trace::{Process, Trace};

/// By process; `None` leaves it out. With `steady`, only the steady steps count.
pub fn windows<'a>(
    trace: &Trace,
    filter: &Filter,
    steps: &'a Steps,
    steady: bool,
) -> Vec<Option<Window<'a>>> {
    let is_by_step = filter.steps.selection.is_some() || steady && steps.are_found();
    let window = |(process, time): (usize, Option<Range<u64>>)| match time? {
        time if is_by_step => steps.window(trace, process, time, steady),
        time => Some(Window::new(time)),
    };
    times(trace, filter)
        .into_iter()
        .enumerate()
        .map(window)
        .collect()
}

/// The time that the filter keeps, for each process. The processes of one run on one host share a
/// clock, and count from the same moment.
pub fn times(trace: &Trace, filter: &Filter) -> Vec<Option<Range<u64>>> {
    let is_timed = filter.from.is_some() || filter.to.is_some();
    let start = |process: &Process| {
        // A step's time stays when its records are dropped.
        let first_step = process.about.steps.first().map(|it| it.start);
        let first = || first_step.or_else(|| Some(process.span()?.start));
        is_timed.then(first).flatten()
    };
    let starts: Vec<_> = trace.processes.iter().map(start).collect();
    let clock = |process: &Process| Some((process.about.host.clone()?, process.about.run.clone()));
    let mut origins = HashMap::default();
    for (process, &start) in trace.processes.iter().zip(&starts) {
        if let Some((clock, start)) = clock(process).zip(start) {
            let origin = origins.entry(clock).or_insert(start);
            *origin = start.min(*origin);
        }
    }
    let time = |(process, start): (&Process, Option<u64>)| {
        let shared = clock(process).and_then(|clock| origins.get(&clock).copied());
        let origin = shared.or(start).unwrap_or(0);
        let at = |offset: Duration| {
            origin.saturating_add(offset.as_nanos().try_into().unwrap_or(u64::MAX))
        };
        let rank = process.about.rank;
        (filter.ranks.is_empty() || rank.is_some_and(|rank| filter.ranks.contains(&rank)))
            .then(|| filter.from.map_or(0, at)..filter.to.map_or(u64::MAX, at))
    };
    trace.processes.iter().zip(starts).map(time).collect()
}

/// Drops all that is not of the selected steps.
pub fn cut_to_steps(trace: &mut Trace, filter: &Filter) -> Result<()> {
    if filter.steps.selection.is_none() {
        return Ok(());
    }
    let steps = Steps::of(trace, &filter.steps, &times(trace, filter));
    steps.check(&filter.steps)?;
    let mut windows = windows(trace, filter, &steps, false).into_iter();
    trace.processes.retain_mut(|process| {
        let Some(window) = windows.next().flatten() else {
            return false;
        };
        let regions = process.regions.iter().map(|it| window.has(it.time.start));
        let work = process.work.iter().enumerate();
        let work: Vec<_> = work.map(|(index, it)| window.has_work(index, it)).collect();
        process.retain(regions.collect(), &work);
        process.cut_memory(|time| window.has(time));
        true
    });
    Ok(())
}
