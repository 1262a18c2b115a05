//! The view of each operator's and each layer's speed, beside the device's.

use bytesize::ByteSize;

use super::columns::Entry;
use super::sheet::{Cell, Keys, Sheet};
use super::tables::{inputs, name, time_field};
use crate::analyze::Analysis;
use crate::analyze::roofline::Effort;
use crate::support::terminal::{printable, scaled, share};

/// How much has a model, and the roofs.
pub fn remarks(analysis: &Analysis) -> Vec<String> {
    let (roofline, clock) = (&analysis.roofline, analysis.clock());
    if roofline.total.all_ns() == 0 {
        return vec!["No operator has shapes. Record with `optrace profile --shapes`, or torch.profiler's record_shapes=True, and use no --kernel.".to_owned()];
    }
    let modelled = share(roofline.total.ns, analysis.total_ns(clock));
    let mut remarks = vec![match roofline.total.measured_ns {
        0 => format!("{modelled} of the {} time has a model.", clock.name()),
        measured => format!(
            "FLOPs and bytes are measured by counters for {} of the GPU time, and come from a model for {}.",
            share(measured, analysis.total_ns(clock)),
            share(roofline.total.ns - measured, analysis.total_ns(clock))
        ),
    }];
    for roofs in &roofline.roofs {
        let each = roofs.flops_per_second.iter();
        let each: Vec<_> = each
            .map(|(dtype, &rate)| format!("{dtype} {}FLOP/s", scaled(rate)))
            .collect();
        let bandwidth = ByteSize(roofs.bytes_per_second as u64).display().si();
        remarks.push(format!(
            "The roofs of {}: memory {bandwidth}/s, {}.",
            roofs.device,
            each.join(", ")
        ));
    }
    remarks.extend_from_slice(&roofline.notes);
    remarks
}

pub(super) fn heading(analysis: &Analysis) -> String {
    let lines = remarks(analysis).into_iter();
    lines.fold("\nRoofline\n".to_owned(), |text, line| {
        format!("{text}  {}\n", printable(&line))
    })
}

pub fn operators(analysis: &Analysis, _is_whole: bool) -> Sheet {
    let mut sheet = Sheet::new(format!("Operators, by {} time", analysis.clock().name()));
    for (operator, effort) in analysis.roofline.rows() {
        // An operator can have a model for some of its work, as a copy has unless it leaves the GPU.
        let mut modelled = effort;
        modelled.bare_ns = 0;
        for part in [modelled, Effort::bare(effort.bare_ns)]
            .into_iter()
            .filter(|it| it.all_ns() > 0)
        {
            let mut cells = figures(analysis, part);
            cells.push(("<operator", "operator", Cell::Text(name(operator))));
            cells.push(("<inputs", "inputs", Cell::Text(inputs(operator))));
            sheet.add(0, keys(part, name(operator)), cells);
        }
    }
    sheet
}

pub(super) fn layers(analysis: &Analysis) -> Sheet {
    let mut sheet = Sheet::new(format!("Layers, by {} time", analysis.clock().name()));
    sheet.is_tree = true;
    for (path, node) in analysis
        .layers
        .paths()
        .filter(|_| analysis.roofline.total.calls > 0)
    {
        let effort = analysis
            .roofline
            .layers
            .get(&path.join("."))
            .copied()
            .unwrap_or_default();
        let mut cells = figures(analysis, effort);
        cells.push(("modelled", "", Cell::Share(effort.ns, effort.all_ns())));
        cells.push(("<", "", Cell::text(&node.name)));
        sheet.add(path.len() - 1, keys(effort, node.name.to_string()), cells);
    }
    sheet
}

fn keys(effort: Effort, name: String) -> Keys {
    Keys {
        time: effort.all_ns(),
        own: effort.all_ns(),
        host: 0,
        calls: effort.calls,
        name,
    }
}

fn figures(analysis: &Analysis, effort: Effort) -> Vec<Entry<'static>> {
    let (clock, ns) = (analysis.clock(), effort.all_ns());
    let known = |value: Option<f64>, cell: fn(f64) -> Cell| value.map_or(Cell::Unknown, cell);
    let ((flops, bytes), (flop_rate, byte_rate)) =
        (effort.totals().unzip(), effort.rates().unzip());
    let mut cells = vec![
        ("time", time_field(clock), Cell::Time(ns)),
        (
            "share",
            "percent",
            Cell::Share(ns, analysis.total_ns(clock)),
        ),
        ("", "flops", known(flops, Cell::flops)),
        ("", "bytes", known(bytes, |it| Cell::Bytes(it as u64))),
        ("FLOP/s", "flops_per_second", known(flop_rate, Cell::flops)),
        (
            "bandwidth",
            "bytes_per_second",
            known(byte_rate, Cell::BytesPerSecond),
        ),
    ];
    let has_roofs = !analysis.roofline.roofs.is_empty();
    let heading = |text| if has_roofs { text } else { "" };
    let of_roof = effort
        .against_roofs()
        .map_or(Cell::Unknown, |it| Cell::Share(it.0, it.1));
    let unknown = if effort.calls == 0 { "no model" } else { "" };
    cells.extend([
        (heading("of roof"), "percent_of_roof", of_roof),
        (
            heading("could save"),
            "spare_ns",
            Cell::time(effort.spare_ns()),
        ),
        (
            "<limiter",
            "limiter",
            Cell::text(effort.limiter().unwrap_or(unknown)),
        ),
    ]);
    if analysis.roofline.total.measured_ns > 0 {
        let mark = if effort.is_estimated { "≈" } else { "" };
        let source = format!("{mark}{}", effort.source().unwrap_or_default());
        cells.push(("<source", "source", Cell::Text(source)));
    }
    cells
}
