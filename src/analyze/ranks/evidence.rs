//! What the comparison of ranks needs of each process. It outlives the records.

use super::calls::{self, Call};
use super::cover::Cover;
use super::names::Names;
use crate::analyze::steps::Steps;
use crate::trace::{Text, Texts, Trace};

/// Both lists are by process.
#[derive(Default)]
pub struct Evidence {
    pub(super) calls: Vec<Vec<Call>>,
    pub(super) computes: Vec<Cover>,
    /// The calls' groups and lines.
    pub(super) texts: Texts,
}

impl Evidence {
    pub fn of(trace: &Trace, steps: &Steps) -> Self {
        let (tables, mut all) = (&trace.tables, Self::default());
        let names = Names::of(tables);
        for (index, process) in trace.processes.iter().enumerate() {
            let found = names.as_ref().map(|it| calls::of(process, tables, it));
            let (mut calls, mut compute) = (found.unwrap_or_default(), Cover::default());
            calls.shrink_to_fit();
            for call in &mut calls {
                call.group = call.group.map(|it| all.texts.text(&tables.texts[it]));
            }
            let track = steps.track(index).filter(|_| !calls.is_empty());
            if let Some((track, names)) = track.zip(names.as_ref()) {
                compute = calls::compute(process, tables, names, &calls);
                let callers: Vec<_> = calls.iter().filter_map(|call| call.caller).collect();
                let (sites, indices) = steps.locate(trace, track, &callers);
                let called = calls.iter_mut().filter(|call| call.caller.is_some());
                for (call, site) in called.zip(indices) {
                    let line = sites[site as usize].location.as_ref();
                    call.location = line.map(|line| all.texts.text(line));
                }
            }
            all.calls.push(calls);
            all.computes.push(compute);
        }
        all
    }

    pub fn absorb(&mut self, mut other: Self) {
        let texts = other.texts.iter().map(|(_, text)| self.texts.text(text));
        let ours: Vec<Text> = texts.collect();
        for call in other.calls.iter_mut().flatten() {
            [call.group, call.location] =
                [call.group, call.location].map(|it| Some(ours[it?.index()]));
        }
        self.calls.append(&mut other.calls);
        self.computes.append(&mut other.computes);
    }
}
