//! The view of who holds a device's memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::slice;

use bytesize::ByteSize;

use super::Layout;
use super::sheet::{Cell, Keys, Sheet};
use crate::analyze::memory::{ByKind, Device, Growth, Kind, Moment};
use crate::analyze::steps::Phase;
use crate::analyze::{Analysis, NO_LAYER};
use crate::support::terminal::{count, printable};

const NONE: &str =
    "\nThe trace has no records of memory. Record with `optrace profile --memory`.\n";

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

fn name(device: &Device) -> String {
    let own = device
        .gpu
        .map_or("the host".to_owned(), |it| format!("GPU {it}"));
    own + &device
        .rank
        .map_or(String::new(), |it| format!(" of rank {it}"))
}

fn when(moment: &Moment) -> String {
    let site = &moment.site;
    let parts = [
        moment.step.map(|it| format!("step {it}")),
        (moment.phase != Phase::Other).then(|| moment.phase.name().to_owned()),
        site.line.as_deref().map(str::to_owned),
        site.operator.as_deref().map(str::to_owned),
        (&*site.layer != NO_LAYER).then(|| format!("layer {}", site.layer)),
    ];
    match Vec::from_iter(parts.into_iter().flatten()).join(", ") {
        none if none.is_empty() => none,
        all => format!(" ({all})"),
    }
}

fn keeper(growth: &Growth) -> Option<String> {
    let through = if growth.is_in_a_graph {
        "an autograd graph in "
    } else {
        ""
    };
    Some(format!("{through}{}", growth.keeper.as_ref()?))
}

/// The first device in a few sentences.
pub fn remarks(analysis: &Analysis) -> Vec<String> {
    let all = &analysis.memory.0;
    all.first().map_or(Vec::new(), |it| remarks_on(it, all))
}

/// The first of them says what ran out, or else the peak.
fn remarks_on(device: &Device, all: &[Device]) -> Vec<String> {
    let reserved = |moment: &Moment| {
        moment
            .reserved
            .map_or(String::new(), |it| format!(" of {} reserved", size(it)))
    };
    let (mut name, peak) = (name(device), &device.peak);
    let namesakes = all
        .iter()
        .filter(|it| (it.gpu, it.rank) == (device.gpu, device.rank));
    if let (2.., Some(pid)) = (namesakes.count(), device.pid) {
        name += &format!(" in process {pid}");
    }
    let mut remarks = vec![format!(
        "Memory on {name} peaks at {}{}{}",
        size(peak.allocated),
        reserved(peak),
        when(peak)
    )];
    let mut kinds = Vec::from_iter(Kind::ALL.into_iter().zip(device.moment().kinds));
    kinds.sort_by_key(|it| Reverse(it.1));
    let least = device.moment().allocated / 200;
    let kinds = kinds.into_iter().filter(|it| it.1 > least);
    let kinds =
        Vec::from_iter(kinds.map(|(kind, bytes)| format!("{} {}", kind.words(), size(bytes))));
    let kinds = (!kinds.is_empty()).then(|| kinds.join(", "));
    if let Some(failure) = &device.failure {
        let (asked, moment) = (size(failure.bytes), &failure.moment);
        let held = format!(
            "{}{} was held{}",
            size(moment.allocated),
            reserved(moment),
            when(moment)
        );
        match (failure.is_a_kill, failure.is_final) {
            (true, _) => {
                remarks[0] =
                    format!("The process died after a last request for {asked} on {name}; {held}")
            }
            (_, true) => {
                remarks[0] = format!("Out of memory on {name}: {asked} was refused while {held}")
            }
            _ => {
                remarks.extend(kinds.clone());
                let failed = count(failure.count, "request");
                remarks.push(format!(
                    "It went on after {failed} failed. The last was for {asked}, while {held}"
                ));
            }
        }
    }
    if remarks.len() == 1 {
        remarks.extend(kinds);
    }
    if peak.allocated > device.moment().allocated {
        remarks.push(format!(
            "Its peak was {}{}",
            size(peak.allocated),
            when(peak)
        ));
    }
    if let Some(largest) = device.growth.first() {
        let made = largest.line.as_ref().or(largest.operator.as_ref());
        let cause = (keeper(largest).map(|it| format!("; the largest part is kept by {it}")))
            .or(made.map(|it| format!("; the largest part comes from {it}")));
        let rate = size(device.growth_per_step());
        remarks.push(format!(
            "It grows by {rate} a step{}",
            cause.unwrap_or_default()
        ));
    }
    remarks
}

/// As lines, of which all but the first are indented.
fn paragraph(remarks: &[String]) -> String {
    match Vec::from_iter(remarks.iter().map(|it| printable(it))).join("\n  ") {
        none if none.is_empty() => none,
        lines => format!("\n{lines}\n"),
    }
}

pub fn brief(analysis: &Analysis) -> String {
    paragraph(&remarks(analysis))
}

pub(super) fn text(analysis: &Analysis, layout: &Layout) -> String {
    let all = &analysis.memory.0;
    if all.is_empty() {
        return NONE.to_owned();
    }
    let show = |sheet: Sheet, usual| sheet.arranged(layout.sort, layout.most(usual)).text();
    let explain = |device| {
        paragraph(&remarks_on(device, all))
            + &show(growth(device), 10)
            + &show(layers(device.moment()), 25)
            + &show(holders_of(slice::from_ref(device)), 20)
    };
    let explained = all.iter().take(if layout.all { all.len() } else { 1 });
    show(devices(all, layout.all), 8) + &String::from_iter(explained.map(explain))
}

fn keys(bytes: u64, name: &str) -> Keys {
    Keys {
        time: bytes,
        own: bytes,
        name: name.to_owned(),
        ..Keys::default()
    }
}

fn optional(text: Option<&str>) -> Cell {
    text.map_or(Cell::Blank, Cell::text)
}

fn devices(all: &[Device], is_each_explained: bool) -> Sheet {
    let mut sheet = Sheet::new(match is_each_explained {
        true => "Devices".to_owned(),
        false => "Devices; the first is explained below, and with --all each is".to_owned(),
    });
    sheet.is_sequence = true;
    for device in all.iter().filter(|_| all.len() > 1) {
        let grown = Some(device.growth_per_step()).filter(|&it| it > 0);
        let cells = vec![
            ("peak", "", Cell::Bytes(device.peak.allocated)),
            (
                "most reserved",
                "",
                device.most_reserved.map_or(Cell::Blank, Cell::Bytes),
            ),
            ("growth a step", "", grown.map_or(Cell::Blank, Cell::Bytes)),
            ("pid", "", device.pid.map_or(Cell::Blank, Cell::Count)),
            ("<device", "", Cell::Text(name(device))),
        ];
        sheet.add(0, keys(device.peak.allocated, &name(device)), cells);
    }
    sheet
}

fn growth(device: &Device) -> Sheet {
    let mut sheet = Sheet::new("What grows from step to step".to_owned());
    for growth in &device.growth {
        let operator = growth.operator.as_deref();
        let cells = vec![
            ("a step", "", Cell::Bytes(growth.bytes_per_step)),
            ("<allocated by", "", optional(operator)),
            ("<at", "", optional(growth.line.as_deref())),
            ("<kept by", "", optional(keeper(growth).as_deref())),
        ];
        sheet.add(
            0,
            keys(growth.bytes_per_step, operator.unwrap_or_default()),
            cells,
        );
    }
    sheet
}

/// Each with its sublayers.
fn layers(moment: &Moment) -> Sheet {
    let mut all = BTreeMap::<Vec<(Option<u64>, &str)>, ByKind>::new();
    for holder in &moment.holders {
        let path = Vec::from_iter(holder.site.layer.split('.').map(|it| (it.parse().ok(), it)));
        for depth in 1..=path.len() {
            let bytes = &mut all.entry(path[..depth].to_vec()).or_default()[holder.kind as usize];
            *bytes = bytes.saturating_add(holder.bytes);
        }
    }
    let mut sheet = Sheet::new("Who holds it, by layer".to_owned());
    sheet.is_tree = true;
    let shown = Kind::ALL
        .into_iter()
        .filter(|&it| moment.kinds[it as usize] > 0);
    let shown = Vec::from_iter(shown.map(|it| (it.words(), it as usize)));
    for (path, kinds) in all {
        let (total, name) = (
            kinds.into_iter().fold(0, u64::saturating_add),
            path[path.len() - 1].1,
        );
        let mut cells = vec![
            ("all", "", Cell::Bytes(total)),
            ("share", "", Cell::Share(total, moment.allocated)),
        ];
        let part = |bytes| {
            if bytes > 0 {
                Cell::Bytes(bytes)
            } else {
                Cell::Blank
            }
        };
        cells.extend(
            shown
                .iter()
                .map(|(heading, kind)| (&**heading, "", part(kinds[*kind]))),
        );
        cells.push(("<", "", Cell::text(name)));
        sheet.add(path.len() - 1, keys(total, name), cells);
    }
    sheet
}

pub(super) fn holders(analysis: &Analysis, _is_whole: bool) -> Sheet {
    holders_of(&analysis.memory.0)
}

fn holders_of(devices: &[Device]) -> Sheet {
    let mut sheet = Sheet::new("Who holds it, by where it was allocated".to_owned());
    let number = |it: Option<u64>| it.map_or(Cell::Blank, Cell::Count);
    for (device, moment) in devices.iter().map(|it| (it, it.moment())) {
        for holder in &moment.holders {
            let site = &holder.site;
            let cells = vec![
                ("", "rank", number(device.rank)),
                ("", "pid", number(device.pid)),
                ("", "gpu", number(device.gpu.map(u64::from))),
                ("bytes", "bytes", Cell::Bytes(holder.bytes)),
                (
                    "share",
                    "percent",
                    Cell::Share(holder.bytes, moment.allocated),
                ),
                ("blocks", "blocks", Cell::Count(holder.blocks)),
                ("", "kind", Cell::text(holder.kind.name())),
                ("<kind", "", Cell::Text(holder.kind.words())),
                ("<layer", "layer", Cell::text(&site.layer)),
                ("<operator", "operator", optional(site.operator.as_deref())),
                ("<line", "location", optional(site.line.as_deref())),
            ];
            sheet.add(0, keys(holder.bytes, &site.layer), cells);
        }
    }
    sheet
}
