//! The faults that touch a whole attempt of another profiler, and that a gate must catch.

use std::fs;
use std::sync::Arc;

use anyhow::Result;
use optrace::support::files::files_under;
use tempfile::TempDir;

use super::Sound;
use crate::evidence::{Evidence, Rules};
use crate::judge::Findings;
use crate::model::{Catch, Gate, Planting, Status};

pub fn plant(attempt: &Sound) -> Result<Vec<Planting>> {
    let (sound, promises) = (&attempt.evidence, attempt.evidence.promises());
    let mut plantings = vec![judge("its files cut short", &cut_short(attempt)?, None)];
    if promises.times {
        let evidence = with_a_fast_clock(sound.clone());
        plantings.push(judge(
            "a clock that is 10% fast",
            &evidence,
            Some(Gate::Times),
        ));
    }
    if promises.averages {
        let evidence = with_a_doubled_row(sound.clone());
        plantings.push(judge("a doubled row of key_averages()", &evidence, None));
    }
    Ok(plantings)
}

/// Without `gate`, any gate or case may object.
fn judge(fault: &str, evidence: &Evidence, gate: Option<Gate>) -> Planting {
    let Findings { faults, judged, .. } = Findings::of(evidence);
    let is_caught = match gate {
        Some(gate) => faults.iter().any(|breach| breach.gate == gate),
        None => !faults.is_empty() || judged.iter().any(|it| it.status() == Status::Fail),
    };
    Planting {
        fault: fault.to_owned(),
        result: if is_caught {
            Catch::Caught
        } else {
            Catch::Missed
        },
        detail: "planted in 1 attempt".to_owned(),
    }
}

fn cut_short(attempt: &Sound) -> Result<Evidence> {
    let folder = TempDir::new()?;
    for file in files_under(&attempt.profile)? {
        let copy = folder.path().join(file.strip_prefix(&attempt.profile)?);
        fs::create_dir_all(copy.with_file_name(""))?;
        let bytes = fs::read(&file)?;
        fs::write(copy, &bytes[..bytes.len() / 2])?;
    }
    Ok(attempt.evidence.with_profile(folder.path(), Rules::Note))
}

fn with_a_fast_clock(mut evidence: Evidence) -> Evidence {
    for process in &mut evidence.recording.processes {
        let ranges = process.ranges.iter_mut().chain(&mut process.calls);
        let of_ranges = ranges.flat_map(|it| [&mut it.start, &mut it.end]);
        let work = process.activities.iter_mut();
        for time in of_ranges.chain(work.flat_map(|it| [&mut it.start, &mut it.end])) {
            *time = time.saturating_add(*time / 10);
        }
    }
    evidence
}

fn with_a_doubled_row(mut evidence: Evidence) -> Evidence {
    for logged in Arc::make_mut(&mut evidence.profiled).values_mut() {
        logged.averages.extend(logged.averages.last().cloned());
    }
    evidence
}
