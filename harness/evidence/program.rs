//! Reads what the runs of a user's program left, and gives each process the same name in all of them.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::Result;

use super::{Evidence, Recording, Rules, is_respelled, respell_events};
use crate::model::{CaseLog, Device, Log, PROGRAM, Setup, files};
use crate::run::folder;
use crate::run::program::{self, Member, PROFILED, RECORD, REFERENCES, Record};

/// By name, each process that imported torch.
pub type Records = BTreeMap<String, Watched>;

/// What torch.profiler has of a process.
pub enum Watched {
    Whole(Box<CaseLog>),
    /// It ended before it wrote its record.
    Killed,
    /// It was forked from a process that uses a GPU, and there torch.profiler hangs as it stops.
    Never,
}

pub struct ProgramEvidence {
    /// It has no logs and no cases.
    pub profiled: Evidence,
    /// The processes under the profiler, by name.
    pub pids: BTreeMap<String, u64>,
    pub references: [Records; 2],
    /// The system's clock before and after the profiler's run.
    pub span: (u64, u64),
}

impl ProgramEvidence {
    pub fn read(run: &Path, setup: &Setup) -> Result<Self> {
        let Record {
            details,
            failures,
            span,
        } = files::read_json(&run.join(RECORD))?;
        let [first, second] = REFERENCES.map(|name| records(&run.join(name), setup));
        let whole = CaseLog {
            threads: vec![0],
            ..CaseLog::default()
        };
        let logs = Evidence {
            device: setup.device,
            method: setup.method,
            details,
            cases: Vec::new(),
            failures,
            alone: Log::new().into(),
            reference: Log::from([(PROGRAM.to_owned(), whole)]).into(),
            profiled: Log::new().into(),
            recording: Recording::default(),
        };
        let members = named(program::members(&run.join(PROFILED))?);
        Ok(Self {
            profiled: logs.with_profile(&run.join(folder::PROFILE), Rules::Note),
            pids: members.map(|(name, it)| (name, it.pid)).collect(),
            references: [first?, second?],
            span,
        })
    }
}

fn records(logs: &Path, setup: &Setup) -> Result<Records> {
    let mut records = Records::new();
    for (name, member) in named(program::members(logs)?) {
        let file = logs.join(format!("{}.events", member.pid));
        let record = if file.exists() {
            let mut logged: CaseLog = files::read_json(&file)?;
            if is_respelled(setup.method.tool, setup.device) {
                respell_events(&mut logged);
            }
            Watched::Whole(Box::new(logged))
        } else if member.is_forked && setup.device != Device::Cpu {
            Watched::Never
        } else {
            Watched::Killed
        };
        records.insert(name, record);
    }
    Ok(records)
}

/// `program`, `program.rank1`, `program.rank1.child2`. The members are oldest first.
fn named(members: Vec<Member>) -> impl Iterator<Item = (String, Member)> {
    let mut known = HashMap::<u64, (String, Option<u64>)>::new();
    let mut counts = HashMap::<String, usize>::new();
    members.into_iter().map(move |member| {
        let parent = known.get(&member.parent);
        let (above, rank) = parent.map_or((PROGRAM, None), |(name, rank)| (&**name, *rank));
        let stem = match member.rank.filter(|_| member.rank != rank) {
            Some(rank) => format!("{above}.rank{rank}"),
            None if parent.is_some() => format!("{above}.child"),
            None => above.to_owned(),
        };
        let count = counts.entry(stem.clone()).or_default();
        *count += 1;
        let name = match *count {
            count if stem.ends_with(".child") => format!("{stem}{count}"),
            1 => stem,
            count => format!("{stem}#{count}"),
        };
        known.insert(member.pid, (name.clone(), member.rank));
        (name, member)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_named_by_its_parent_and_its_rank_or_its_turn() {
        let family = [
            (1, 0, None),
            (2, 1, Some(1)),
            (3, 1, Some(0)),
            (4, 2, Some(1)),
            (5, 2, Some(1)),
            (6, 0, None),
        ];
        let members = family.map(|(pid, parent, rank)| Member {
            pid,
            parent,
            born: 0,
            rank,
            is_forked: false,
        });
        let names: Vec<_> = named(members.into()).map(|it| it.0).collect();
        assert_eq!(
            names.join(" "),
            "program program.rank1 program.rank0 program.rank1.child1 program.rank1.child2 program#2"
        );
    }
}
