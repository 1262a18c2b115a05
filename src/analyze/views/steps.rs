//! The view with one row for each step.

use super::sheet::{Cell, Keys, Sheet};
use crate::analyze::Analysis;
use crate::analyze::steps::{Phase, Use};

pub fn each(analysis: &Analysis, _is_whole: bool) -> Sheet {
    let mut sheet = Sheet::new("Steps".to_owned());
    sheet.is_sequence = true;
    let rows = analysis.each_step().filter(|_| analysis.steps.are_found());
    let has_gpu = rows.clone().all(|(_, step, _)| step.gpu.is_some());
    let has_models = rows.clone().any(|(.., effort)| effort.calls > 0);
    let names = Phase::ALL
        .map(Phase::name)
        .into_iter()
        .chain(Use::ALL.map(Use::name));
    let columns: Vec<_> = names.map(|name| (name, format!("{name}_ns"))).collect();
    for (track, step, effort) in rows {
        let mut cells = vec![
            ("", "rank", track.rank.map_or(Cell::Blank, Cell::Count)),
            ("step", "index", Cell::Count(step.index as u64)),
            ("", "warmup", Cell::Count(step.warmup.into())),
            ("wall", "wall_ns", Cell::Time(step.wall_ns())),
        ];
        let gpu = step.gpu.filter(|_| has_gpu).into_iter().flatten();
        let parts = columns.iter().zip(step.phases.into_iter().chain(gpu));
        cells.extend(parts.map(|((name, field), ns)| (*name, &**field, Cell::Time(ns))));
        if has_models {
            let rate = Cell::flops(1e9 * effort.flops / step.wall_ns().max(1) as f64);
            let used = effort
                .utilisation(step.wall_ns())
                .map_or(Cell::Unknown, Cell::fraction);
            cells.extend([
                ("FLOP/s", "flops_per_second", rate),
                ("utilisation", "utilisation_percent", used),
            ]);
        }
        let notes = [
            track.rank.map(|rank| format!("rank {rank}")),
            step.warmup.then(|| "warm-up".to_owned()),
            step.is_extra.then(|| "after a slow one".to_owned()),
        ];
        let notes = Vec::from_iter(notes.into_iter().flatten()).join(", ");
        cells.push(("<", "", Cell::Text(notes)));
        let keys = Keys {
            time: step.wall_ns(),
            own: step.wall_ns(),
            host: step.host.ns().unwrap_or(0),
            ..Keys::default()
        };
        sheet.add(0, keys, cells);
    }
    sheet
}
