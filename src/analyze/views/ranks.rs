//! The views of a job's ranks, and of their collectives.

use super::columns::Entry;
use super::sheet::{Cell, Keys, Sheet};
use crate::analyze::ranks::Member;
use crate::analyze::{Analysis, Rank};
use crate::support::terminal::printable;

pub fn ranks(analysis: &Analysis, _is_whole: bool) -> Sheet {
    let members = &analysis.exchange.members;
    let has_unmatched = members.iter().any(|member| member.unmatched_ns > 0);
    let mut sheet = Sheet::new(match members.len() {
        0 => "Ranks".to_owned(),
        _ => "Ranks, with the mean of their steady steps".to_owned(),
    });
    for rank in &analysis.ranks {
        let ledger = &rank.ledger;
        let member = analysis.exchange.member(&rank.processes);
        let mut cells = vec![("rank", "rank", rank.rank.map_or(Cell::Unknown, Cell::Count))];
        if !members.is_empty() {
            cells.extend(step(member, has_unmatched));
        }
        if members.is_empty() || analysis.ledger.kernels.count > 0 {
            cells.extend(account(analysis, rank));
        }
        // It would count the waiting as work.
        if members.is_empty() {
            cells.push(("host time", "host_ns", Cell::Time(ledger.host_ns)));
        }
        let pids: Vec<_> = rank.pids.iter().map(u64::to_string).collect();
        let partial = if ledger.is_partial() {
            " (partial)"
        } else {
            ""
        };
        cells.push((
            "<host",
            "host",
            Cell::text(rank.host.as_deref().unwrap_or_default()),
        ));
        cells.push((
            "<processes",
            "processes",
            Cell::Text(pids.join(" ") + partial),
        ));
        let time = match member {
            Some(member) => member.work_ns,
            None if !members.is_empty() => 0,
            None if analysis.ledger.kernels.count > 0 => ledger.kernels.ns,
            None => ledger.host_ns,
        };
        let keys = Keys {
            time,
            own: time,
            host: ledger.host_ns,
            ..Keys::default()
        };
        sheet.add(0, keys, cells);
    }
    sheet
}

fn step(member: Option<&Member>, has_unmatched: bool) -> [Entry<'static>; 6] {
    let time = |ns: fn(&Member) -> u64| member.map_or(Cell::Blank, |it| Cell::Time(ns(it)));
    let last = member.map_or(Cell::Blank, |it| {
        Cell::Share(it.arrived_last, it.collectives)
    });
    let unmatched = if has_unmatched { "unmatched" } else { "" };
    [
        ("step", "step_ns", time(|it| it.wall_ns)),
        ("work", "work_ns", time(|it| it.work_ns)),
        ("waiting", "waiting_ns", time(|it| it.waiting_ns)),
        ("moving", "moving_ns", time(|it| it.moving_ns)),
        (unmatched, "unmatched_ns", time(|it| it.unmatched_ns)),
        ("came last", "came_last_percent", last),
    ]
}

/// Of the whole trace. Beside the figures of one step, text has only those that are no times.
fn account(analysis: &Analysis, rank: &Rank) -> Vec<Entry<'static>> {
    let (ledger, has_steps) = (&rank.ledger, !analysis.exchange.members.is_empty());
    let total = |heading| if has_steps { "" } else { heading };
    let mut cells = vec![
        (
            total("kernel time"),
            "kernel_ns",
            Cell::Time(ledger.kernels.ns),
        ),
        (total("busy"), "busy_ns", Cell::Time(ledger.busy_ns)),
        (
            total("kernels"),
            "kernels",
            Cell::Count(ledger.kernels.count),
        ),
        (
            "attributed",
            "attributed_percent",
            Cell::Share(ledger.attributed.ns, ledger.kernels.ns),
        ),
    ];
    if analysis.is_narrowed {
        cells.push(("selected", "selected_ns", Cell::Time(ledger.selected.ns)));
    }
    cells
}

/// A paragraph for each.
pub fn stragglers(analysis: &Analysis) -> String {
    let paragraphs = analysis.exchange.stragglers.iter().map(|straggler| {
        let place = [("line", &straggler.location), ("layer", &straggler.layer)];
        let place = place
            .iter()
            .filter_map(|(noun, it)| Some(format!("{noun} {}", it.as_ref()?)));
        let place: Vec<_> = place.collect();
        let mut text = format!("\n  {}\n", printable(&straggler.text()));
        if !place.is_empty() {
            text += &format!("  Look at {}.\n", printable(&place.join(", and ")));
        }
        text
    });
    paragraphs.collect()
}

pub fn collectives(analysis: &Analysis, _is_whole: bool) -> Sheet {
    let mut sheet = Sheet::new(
        "Collectives of the steady steps, with the mean of a call on one rank".to_owned(),
    );
    for row in &analysis.exchange.collectives {
        let text = |text: &Option<String>| text.as_deref().map_or(Cell::Unknown, Cell::text);
        let rate = |rate: Option<f64>| rate.map_or(Cell::Unknown, Cell::BytesPerSecond);
        let cells = vec![
            ("<", "name", Cell::text(row.name)),
            ("<group", "group", text(&row.group)),
            (
                "ranks",
                "ranks",
                row.ranks.map_or(Cell::Unknown, |it| Cell::Count(it.into())),
            ),
            (
                "size",
                "bytes",
                row.bytes.map_or(Cell::Unknown, Cell::Bytes),
            ),
            ("calls", "calls", Cell::Count(row.calls)),
            ("", "matched", Cell::Count(row.matched)),
            ("time", "mean_ns", Cell::Time(row.ns / row.calls)),
            (
                "waiting",
                "mean_waiting_ns",
                Cell::time(row.waiting_ns.checked_div(row.matched)),
            ),
            (
                "moving",
                "mean_moving_ns",
                Cell::time(row.moving_ns.checked_div(row.matched)),
            ),
            ("bandwidth", "bytes_per_second", rate(row.bandwidth())),
            (
                "on the bus",
                "bus_bytes_per_second",
                rate(row.bus_bandwidth()),
            ),
            ("<line", "location", text(&row.location)),
        ];
        let keys = Keys {
            time: row.ns,
            own: row.ns,
            host: 0,
            calls: row.calls,
            name: row.name.to_owned(),
        };
        sheet.add(0, keys, cells);
    }
    sheet
}
