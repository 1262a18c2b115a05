//! Finds each collective on the other ranks. They all leave it together, so the one that spent the
//! least time in it came last, and that time is what the data took to move.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::calls::Call;
use crate::trace::Trace;

/// By process: how many processes of its rank ran collectives before it. A job that is started again
/// has new processes, which belong together.
pub fn rounds(trace: &Trace, calls: &[Vec<Call>]) -> Vec<usize> {
    let starts = calls.iter().enumerate();
    let starts = starts.filter_map(|(process, calls)| Some((calls.first()?.time.start, process)));
    let mut starts: Vec<_> = starts.collect();
    starts.sort_unstable();
    let (mut rounds, mut seen) = (vec![0; calls.len()], HashMap::default());
    for (_, process) in starts {
        if let Some(rank) = trace.processes[process].about.rank {
            rounds[process] = *seen
                .entry(rank)
                .and_modify(|round| *round += 1)
                .or_insert(0);
        }
    }
    rounds
}

/// The indices of one process's calls, in the order in which it asked for them.
struct Series {
    process: usize,
    calls: Vec<usize>,
}

/// Fills in `moving_ns` and `is_last`. Both lists are by process.
pub fn run(calls: &mut [Vec<Call>], rounds: &[usize]) {
    let mut groups: HashMap<_, BTreeMap<usize, Vec<usize>>> = HashMap::default();
    for (process, calls) in calls.iter().enumerate() {
        for (index, call) in calls.iter().enumerate() {
            let members = groups
                .entry((rounds[process], call.group, call.step))
                .or_default();
            members.entry(process).or_default().push(index);
        }
    }
    for members in groups.into_values() {
        let (count, mut kinds) = (members.len(), HashMap::<_, Vec<Series>>::default());
        for (position, (process, mut indices)) in members.into_iter().enumerate() {
            indices.sort_by_key(|&index| calls[process][index].asked);
            for index in indices {
                let call = &mut calls[process][index];
                call.ranks = call.ranks.or((count > 1).then_some(count as u32));
                // More members than it has ranks: two jobs use this name.
                let is_one_group = call.ranks.is_none_or(|ranks| ranks as usize >= count);
                // No record names a message's peer, so only two ranks' messages can be paired.
                let kind = match call.name {
                    "send" if count == 2 => ("send", position),
                    "recv" if count == 2 => ("send", 1 - position),
                    "send" | "recv" | "send_recv" if count > 2 => continue,
                    _ if !is_one_group => continue,
                    name => (name, 0),
                };
                let all = kinds.entry(kind).or_default();
                match all.last_mut().filter(|series| series.process == process) {
                    Some(series) => series.calls.push(index),
                    None => all.push(Series {
                        process,
                        calls: vec![index],
                    }),
                }
            }
        }
        kinds.values().for_each(|all| settle(all, calls));
    }
}

/// `all` holds one kind of collective of one group.
fn settle(all: &[Series], calls: &mut [Vec<Call>]) {
    let ends = |series: &Series| -> Vec<u64> {
        let own = series
            .calls
            .iter()
            .map(|&index| &calls[series.process][index]);
        own.map(|call| call.time.end).collect()
    };
    let Some(longest) = all.iter().max_by_key(|series| series.calls.len()).map(ends) else {
        return;
    };
    let shift = |series: &Series| match calls[series.process][series.calls[0]].step {
        Some(_) => 0,
        None => shift(&ends(series), &longest),
    };
    let shifts: Vec<_> = all.iter().map(shift).collect();
    let mut slots: HashMap<isize, Vec<(usize, usize)>> = HashMap::default();
    for (series, shift) in all.iter().zip(shifts) {
        for (slot, &index) in (shift..).zip(&series.calls) {
            slots.entry(slot).or_default().push((series.process, index));
        }
    }
    for same in slots.values().filter(|same| same.len() > 1) {
        let times = same
            .iter()
            .map(|&(process, index)| calls[process][index].ns());
        let (least, most) = (times.clone().min(), times.max());
        for &(process, index) in same {
            let call = &mut calls[process][index];
            (call.moving_ns, call.is_last) = (least, Some(call.ns()) == least && least < most);
        }
    }
}

/// How many calls `longest` has before the first of `own`; ranks need not begin to record together.
/// The pauses between the ends of collectives are the same on all ranks, whatever their clocks say.
fn shift(own: &[u64], longest: &[u64]) -> isize {
    const REACH: isize = 128;
    const SAMPLES: usize = 48;
    const LEAST_PAUSES: usize = 4;
    /// How many times better another shift must fit than none.
    const MARGIN: f64 = 3.0;
    let pause = |ends: &[u64], at: usize| ends[at + 1].wrapping_sub(ends[at]).cast_signed() as f64;
    let misfit = |shift: isize| {
        let own = own
            .get((-shift).max(0).unsigned_abs()..)
            .zip(Some(own.len()));
        let ((own, all), other) = own.zip(longest.get(shift.max(0).unsigned_abs()..))?;
        let pauses = own.len().min(other.len()).saturating_sub(1);
        let samples = (0..pauses).step_by(pauses / SAMPLES + 1);
        let errors = samples
            .clone()
            .map(|at| (pause(own, at) - pause(other, at)).abs());
        (pauses >= LEAST_PAUSES.max(all / 2)).then(|| errors.sum::<f64>() / samples.len() as f64)
    };
    let spare = (longest.len() - own.len()).cast_signed();
    let shifts = (-REACH..=REACH).chain((spare - REACH).max(REACH + 1)..=spare + REACH);
    let fits = shifts.filter_map(|shift| Some((misfit(shift)?, shift)));
    match (fits.min_by(|a, b| a.0.total_cmp(&b.0)), misfit(0)) {
        (Some((best, shift)), Some(plain)) if best * MARGIN < plain => shift,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::shift;

    #[test]
    fn a_late_start_is_found_whatever_the_clock() {
        let ends: Vec<u64> = (0..400_u64)
            .map(|at| at * 1000 + at * at * at % 701)
            .collect();
        let seen = |first: usize, last: usize| -> Vec<u64> {
            (first..last)
                .map(|at| ends[at] + 9_000_000 + at as u64 % 7)
                .collect()
        };
        assert_eq!(shift(&seen(0, 380), &ends), 0);
        assert_eq!(shift(&seen(3, 380), &ends), 3);
        assert_eq!(shift(&seen(300, 400), &ends), 300);
        assert_eq!(shift(&seen(0, 300), &ends[5..]), -5);
        assert_eq!(shift(&seen(3, 6), &ends), 0);
    }
}
