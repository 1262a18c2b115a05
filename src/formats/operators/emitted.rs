//! The ranges of `torch.autograd.profiler.emit_nvtx`, which are ROCTX ranges on AMD's GPUs:
//! `aten::mm, seq = 7, op_id = 12, sizes = [[2, 3], [3, 4]], input_op_ids = [(4,0), (5,0)]`.

use anyhow::Result;

use super::{BackwardPath, Operators};
use crate::trace::marker::Form;
use crate::trace::{Details, Label, Process, Region, Tables};

const KEYS: [&str; 4] = ["input_op_ids", "sizes", "op_id", "seq"];

#[derive(Debug, Default, PartialEq)]
pub struct Emitted<'a> {
    pub name: &'a str,
    pub sequence: Option<u64>,
    sizes: Option<&'a str>,
}

impl<'a> Emitted<'a> {
    /// Any other text is all name.
    pub fn parse(text: &'a str) -> Self {
        let mut name = text;
        let [_, sizes, operator, sequence] = KEYS.map(|key| {
            let (head, value) = name.rsplit_once(" = ")?;
            let is_part = |sign: char| sign.is_ascii_digit() || "[](), -".contains(sign);
            let rest = head.strip_suffix(key)?.strip_suffix(", ")?;
            value
                .chars()
                .all(is_part)
                .then(|| name = rest)
                .map(|()| value)
        });
        if operator.or(sequence).is_none() {
            return Self {
                name: text,
                ..Self::default()
            };
        }
        let sequence = sequence.and_then(|number| number.parse().ok());
        Self {
            name,
            sequence,
            sizes,
        }
    }

    pub fn details(&self, tables: &mut Tables) -> Details {
        let sizes = self.sizes.filter(|&sizes| sizes != "[]");
        Details {
            shapes: sizes.map(|sizes| tables.texts.text(&sizes.replace(' ', ""))),
            ..Details::default()
        }
    }
}

impl Operators {
    /// Links, hangs and stacks the ranges of a process, which have their parents.
    pub fn finish_emitted(&self, process: &mut Process, tables: &mut Tables) -> Result<()> {
        let links = self.links_by_sequence(process, tables);
        self.hang_backward(process, &links, tables);
        self.stack(
            process,
            &links,
            BackwardPath::WithForward,
            |_| false,
            tables,
        )
    }
}

/// Whether no range of the process is a marker of ours or of AMD's, which has its path already.
pub fn has_only_plain_ranges(process: &Process, tables: &Tables) -> bool {
    let is_plain = |it: &Region| tables.messages.form(tables.label(it).pattern) == Form::Plain;
    process.regions.iter().all(is_plain)
}

/// Makes operators of such ranges in a process that has been read with their whole texts.
pub fn convert(process: &mut Process, tables: &mut Tables) -> Result<()> {
    let is_emitted = |label: &Label| {
        let text = tables.messages.text(label.pattern);
        label.kind.is_range() && Emitted::parse(text).name != text
    };
    if !has_only_plain_ranges(process, tables) || !process.has_label(tables, is_emitted) {
        return Ok(());
    }
    let mut operators = Operators::default();
    for region in &mut process.regions {
        let text = tables.message(region).into_owned();
        let emitted = Emitted::parse(&text);
        operators.note(tables.texts.text(emitted.name), emitted.sequence);
        let shapes = emitted.details(tables).shapes;
        tables.edit_details(region, |details| details.shapes = shapes);
    }
    operators.finish_emitted(process, tables)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_torchs_own_suffixes_come_off_a_name() {
        let full =
            "a, b, seq = 7, op_id = 12, sizes = [[2, 3], []], input_op_ids = [(4,0), (0,-1)]";
        for (text, name, sequence, sizes) in [
            (full, "a, b", Some(7), Some("[[2, 3], []]")),
            ("aten::view, op_id = 3", "aten::view", None, None),
            ("AddBackward0, seq = 0", "AddBackward0", Some(0), None),
            ("lr = 3, op_id = 3", "lr = 3", None, None),
            ("batch, sizes = [4]", "batch, sizes = [4]", None, None),
            ("decode, seq = long", "decode, seq = long", None, None),
        ] {
            assert_eq!(
                Emitted::parse(text),
                Emitted {
                    name,
                    sequence,
                    sizes
                }
            );
        }
    }
}
