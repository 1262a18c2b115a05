//! Spells a database's records of `--memory` as `workloads/scenario_programs/faults/memory.py`
//! spells torch.profiler's.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};

use super::Database;
use crate::evidence::Marker;

const SQL: &str = "SELECT e.extdata ->> 'tensor', e.extdata ->> 'number', e.extdata ->> 'device', \
    e.extdata ->> 'allocated', e.extdata ->> 'reserved', e.extdata ->> 'label', a.type, a.address, \
    a.size, a.stack_id, a.tid, a.start, a.end FROM memory_allocations a \
    JOIN rocpd_memory_allocate x ON x.id = a.id JOIN rocpd_event e ON e.id = x.event_id \
    WHERE a.category = 'TENSOR_MEMORY' ORDER BY 2";
/// The scenario's own range.
const MEASURED: &str = "memory";
/// Only these are ranges under both profilers.
const SHARED: [&str; 2] = ["aten::", "autograd::engine::"];

struct Range {
    name: String,
    parent: i64,
    thread: i64,
    time: [i64; 2],
}

fn ranges(database: &Database) -> Result<HashMap<i64, Range>> {
    let sql = "SELECT stack_id, extdata ->> 'message', ifnull(parent_stack_id, 0), tid, start, end \
        FROM regions WHERE extdata ->> 'message' NOT NULL";
    let mut all = HashMap::new();
    database.each(sql, |row| {
        let range = Range {
            name: Marker::parse(row.get_ref(1)?.as_str()?).own().name.clone(),
            parent: row.get(2)?,
            thread: row.get(3)?,
            time: [row.get(4)?, row.get(5)?],
        };
        all.insert(row.get(0)?, range);
        Ok(())
    })?;
    Ok(all)
}

pub(super) fn lines(database: &Database) -> Result<Vec<String>> {
    if database.number("SELECT count(*) FROM rocpd_memory_allocate")? == 0 {
        return Ok(Vec::new());
    }
    let ranges = ranges(database)?;
    let Some([start, end]) = ranges
        .values()
        .find(|it| it.name == MEASURED)
        .map(|it| it.time)
    else {
        return Ok(Vec::new());
    };
    let (mut lines, mut blocks) = (Vec::new(), HashMap::new());
    let (mut uses, mut held_at_last) = (BTreeSet::new(), BTreeSet::new());
    let (mut last_number, mut peak) = (0, None);
    database.each(SQL, |row| {
        let (fact, number, device): (String, i64, Option<i64>) =
            (row.get(0)?, row.get(1)?, row.get(2)?);
        let (totals, action): ((Option<i64>, Option<i64>), Option<String>) =
            ((row.get(3)?, row.get(4)?), row.get(6)?);
        let (address, bytes, owner): (i64, i64, i64) = (row.get(7)?, row.get(8)?, row.get(9)?);
        let (thread, time): (i64, i64) = (row.get(10)?, row.get(11)?);
        ensure!(
            number == last_number + 1,
            "the record of memory after number {last_number} has the number {number}"
        );
        (last_number, peak) = (number, peak.max(totals.0));
        let is_inside =
            |it: &Range| it.thread == thread && (it.time[0]..=it.time[1]).contains(&time);
        ensure!(
            (owner == 0 || ranges.get(&owner).is_some_and(is_inside))
                && time == row.get::<_, i64>(12)?,
            "the record of memory with the number {number} is not an instant inside its range"
        );
        let what = match (&*fact, action.as_deref(), blocks.get(&address)) {
            _ if !(start..=end).contains(&time) => return Ok(()),
            ("allocated", Some("ALLOC"), _) => {
                blocks.insert(address, (lines.len(), bytes));
                held_at_last.clone_from(&uses);
                format!("allocates {bytes}")
            }
            ("freed", Some("FREE"), None) => return Ok(()),
            ("freed", Some("FREE"), Some(&(line, size)))
                if bytes == size || (bytes, device) == (0, None) =>
            {
                uses.retain(|it: &(usize, String)| it.0 != line);
                format!("frees the block of line {line}")
            }
            ("failed", None, _) => format!("fails {bytes}"),
            (_, None, Some(&(line, _))) => {
                let layer: Option<String> = row.get(5)?;
                uses.insert((line, format!("{fact} of {}", layer.unwrap_or_default())));
                return Ok(());
            }
            _ => format!("{fact} {bytes} as {action:?}"),
        };
        let totals = match totals {
            (Some(allocated), Some(reserved)) if fact != "failed" => {
                format!(" ({allocated} of {reserved})")
            }
            _ => String::new(),
        };
        let device = match device {
            None => "cpu".to_owned(),
            Some(0) => "cuda".to_owned(),
            Some(other) => format!("cuda:{other}"),
        };
        let around = std::iter::successors(ranges.get(&owner), |it| ranges.get(&it.parent));
        let names = around.take(ranges.len()).map(|it| &*it.name);
        let mut path: Vec<_> = names
            .filter(|name| SHARED.iter().any(|it| name.starts_with(it)))
            .collect();
        path.reverse();
        lines.push(format!("{device} {what}{totals} in {}", path.join(" / ")));
        Ok(())
    })?;
    let named = held_at_last
        .iter()
        .map(|(line, what)| format!("the block of line {line} is a {what}"));
    lines.extend(BTreeSet::from_iter(named));
    lines.extend(peak.map(|bytes| format!("the peak is {bytes}")));
    Ok(lines)
}
