//! Holds what torch.profiler shows its users against the raw events of the very same session.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::iter;

use super::profiled::Profiled;
use crate::model::{Average, CaseLog, Event, EventKind, Failure};

/// torch leaves these out of its tables on purpose.
const HIDDEN: [&str; 6] = [
    "profiler::_record_function_enter",
    "profiler::_record_function_enter_new",
    "profiler::_record_function_exit",
    "aten::is_leaf",
    "aten::output_nr",
    "aten::_version",
];
/// A row's times are sums of microseconds as floats.
const SLACK_NS: u64 = 10;

/// Each exported range has the very times of its raw event, and each piece of work its length.
pub fn check_export(profiled: &Profiled, own: &CaseLog) -> Result<(), Failure> {
    let first = profiled.scopes[0].range;
    let origin = own.events.iter().find(|event| event.name == first.name());
    let origin = origin.map_or(0, |event| event.start);
    let mut raw = HashMap::<_, usize>::new();
    for event in &own.events {
        let name = (event.kind != EventKind::Gpu).then_some(&*event.name);
        let start = i128::from(event.start) - i128::from(origin);
        *raw.entry((name, start, event.length())).or_default() += 1;
    }
    let ranges = profiled.scopes.iter().map(|scope| scope.range);
    let ranges = ranges.map(|it| (Some(it.name()), it.start, it.end));
    let work = profiled.placed.iter().map(|it| it.activity);
    for (name, start, end) in ranges.chain(work.map(|it| (None, it.start, it.end))) {
        let (start, length) = (i128::from(start) - i128::from(first.start), end - start);
        match raw.get_mut(&(name, start, length)) {
            Some(left @ 1..) => *left -= 1,
            _ => {
                return Err(Failure::field(
                    name.unwrap_or("some GPU work"),
                    "exported time",
                    "that of a raw event",
                    format!("{length} ns, from {start} ns into the case"),
                ));
            }
        }
    }
    Ok(())
}

pub fn check_averages(own: &CaseLog) -> Result<(), Failure> {
    let expected = averages(&own.events);
    let mut got = Rows::new();
    for row in &own.averages {
        add(&mut got, row.clone());
    }
    let none = Average::default();
    for key in expected.keys().chain(got.keys()) {
        let [expected, got] = [&expected, &got].map(|rows| rows.get(key).unwrap_or(&none));
        let fields = |row: &Average| {
            [
                ("count", row.count),
                ("total time in ns", row.total),
                ("self CPU time in ns", row.own),
                ("self GPU time in ns", row.launched),
            ]
        };
        for ((field, right), (_, shown)) in iter::zip(fields(expected), fields(got)) {
            if right.abs_diff(shown) > if field == "count" { 0 } else { SLACK_NS } {
                let row = format!("the row {} of key_averages()", key.1);
                return Err(Failure::field(&row, field, right, shown));
            }
        }
    }
    Ok(())
}

/// By whether it is of the GPU, and by name.
type Rows = BTreeMap<(bool, String), Average>;

fn add(rows: &mut Rows, more: Average) {
    let row = rows.entry((more.on_gpu, more.name.clone())).or_default();
    row.count = row.count.saturating_add(more.count);
    row.total = row.total.saturating_add(more.total);
    row.own = row.own.saturating_add(more.own);
    row.launched = row.launched.saturating_add(more.launched);
}

/// What the table must say. As torch intends, an only child counts as part of a parent of its own name.
fn averages(events: &[Event]) -> Rows {
    let operators = events.iter().filter(|it| it.kind == EventKind::Operator);
    let operators: HashMap<_, _> = operators
        .filter(|it| !it.asynchronous && !HIDDEN.contains(&&*it.name))
        .map(|it| (it.id, it))
        .collect();
    let owner = |event: &Event| operators.get(&event.linked).filter(|_| event.linked != 0);
    let row = |event: &Event| Average {
        name: event.name.clone(),
        on_gpu: event.kind == EventKind::Gpu,
        count: 1,
        total: event.length().cast_signed(),
        ..Average::default()
    };
    let (mut rows, mut nested) = (Rows::new(), Vec::new());
    for event in events.iter().filter(|it| !HIDDEN.contains(&&*it.name)) {
        match event.kind {
            EventKind::GpuAnnotation => {}
            EventKind::Gpu => {
                add(&mut rows, row(event));
                if let Some(operator) = owner(event) {
                    let share = Average {
                        name: operator.name.clone(),
                        launched: row(event).total,
                        ..Average::default()
                    };
                    add(&mut rows, share);
                }
            }
            _ if event.asynchronous => add(&mut rows, row(event)),
            _ => nested.push((owner(event).map_or(event.thread, |it| it.thread), event)),
        }
    }
    nested.sort_by_key(|&(thread, event)| (thread, event.start, Reverse(event.end)));
    let parents = parents(&nested);
    // How many children each has, and how long they take.
    let mut children = vec![(0, 0); nested.len()];
    for ((_, event), parent) in iter::zip(&nested, &parents) {
        if let Some((count, time)) = parent.map(|parent| &mut children[parent]) {
            (*count, *time) = (*count + 1, *time + row(event).total);
        }
    }
    for (index, (_, event)) in nested.iter().enumerate() {
        let is_merged = parents[index]
            .is_some_and(|parent| nested[parent].1.name == event.name && children[parent].0 == 1);
        let mut row = row(event);
        row.own = row.total - children[index].1;
        if is_merged {
            (row.count, row.total) = (0, 0);
        }
        add(&mut rows, row);
    }
    rows
}

/// The events are by thread and start. One that outlasts another is not its child.
fn parents(events: &[(u64, &Event)]) -> Vec<Option<usize>> {
    let (mut open, mut parents) = (Vec::<usize>::new(), Vec::new());
    for (index, &(thread, event)) in events.iter().enumerate() {
        let is_over = |outer: &mut usize| {
            let (its_thread, outer) = events[*outer];
            its_thread != thread || outer.end <= event.start || outer.end < event.end
        };
        while open.pop_if(is_over).is_some() {}
        parents.push(open.last().copied());
        open.push(index);
    }
    parents
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `sum` calls itself, and then launches a kernel. A call of the runtime has the id of the inner `sum`.
    fn logged() -> CaseLog {
        let event = |kind, name, start, end, id, linked| {
            json!({"kind": kind, "name": name, "start": start, "end": end, "id": id, "linked": linked,
                "thread": 1, "os_thread": 1})
        };
        let row = |name, on_gpu, total, own, launched| {
            json!({"name": name, "on_gpu": on_gpu, "count": 1, "total": total, "own": own,
                "launched": launched})
        };
        let log = json!({"case": "x", "done": true,
            "events": [event("operator", "sum", 0, 1000, 1, 0), event("operator", "sum", 100, 900, 2, 0),
                event("runtime", "launch", 200, 500, 7, 2), event("gpu", "k", 600, 660, 7, 2),
                event("runtime", "count", 2000, 2100, 2, 0)],
            "averages": [row("sum", false, 1000, 700, 60), row("launch", false, 300, 300, 0),
                row("k", true, 60, 0, 0), row("count", false, 100, 100, 0)]});
        serde_json::from_value(log).unwrap()
    }

    #[test]
    fn each_figure_of_a_row_must_follow_from_the_raw_events() {
        assert_eq!(check_averages(&logged()), Ok(()));
        type Damage = fn(&mut Vec<Average>);
        let damages: [(Damage, &str); 6] = [
            (|rows| rows[0].count = 2, "count `2` in place of `1`"),
            (|rows| rows[0].own = -5, "self CPU time in ns `-5`"),
            (|rows| rows[2].total = 120, "row k of"),
            (|rows| rows[3].launched = 60, "self GPU time in ns `60`"),
            (|rows| drop(rows.remove(1)), "count `0`"),
            (|rows| rows.push(rows[2].clone()), "count `2`"),
        ];
        for (damage, expected) in damages {
            let mut logged = logged();
            damage(&mut logged.averages);
            let summary = check_averages(&logged).unwrap_err().summary();
            assert!(summary.contains(expected), "{summary}");
        }
    }
}
