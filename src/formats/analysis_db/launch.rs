//! What repeats of a piece of work, as the table `optrace_launch` holds it.

use serde::{Deserialize, Serialize};

use crate::trace::{Activity, Registers, Shape, Texts, WorkKind};

const KINDS: [(WorkKind, &str); 5] = [
    (WorkKind::Kernel, "kernel"),
    (WorkKind::Copy, "copy"),
    (WorkKind::Fill, "fill"),
    (WorkKind::Allocation, "allocation"),
    (WorkKind::Scratch, "scratch"),
];

#[derive(Serialize, Deserialize)]
pub struct Launch {
    kind: String,
    name: String,
    symbol: String,
    rename: Option<String>,
    agent: u32,
    source_agent: u32,
    queue: u64,
    stream: u64,
    bytes: u64,
    pageable: bool,
    grid: [u64; 3],
    workgroup: [u64; 3],
    lds: u64,
    scratch: u64,
    /// Vector, accumulator and scalar.
    registers: [u64; 3],
}

impl Launch {
    pub fn new(it: &Activity, texts: &Texts) -> Self {
        let kind = KINDS.iter().find(|known| known.0 == it.kind);
        let (shape, registers) = (it.shape, it.shape.registers);
        Self {
            kind: kind.expect("the list has each kind").1.to_owned(),
            name: texts[it.name].to_string(),
            symbol: texts[it.symbol].to_string(),
            rename: it.rename.map(|name| texts[name].to_string()),
            agent: it.agent,
            source_agent: it.source,
            queue: it.queue,
            stream: it.stream,
            bytes: it.bytes,
            pageable: it.pageable,
            grid: shape.grid,
            workgroup: shape.workgroup,
            lds: shape.lds,
            scratch: shape.scratch,
            registers: [registers.vector, registers.accumulator, registers.scalar],
        }
    }

    /// `None` if its kind is unknown.
    pub fn activity(&self, texts: &mut Texts) -> Option<Activity> {
        let [vector, accumulator, scalar] = self.registers;
        Some(Activity {
            kind: KINDS.iter().find(|known| known.1 == self.kind)?.0,
            name: texts.text(&self.name),
            symbol: texts.text(&self.symbol),
            rename: self.rename.as_ref().map(|name| texts.text(name)),
            agent: self.agent,
            source: self.source_agent,
            queue: self.queue,
            stream: self.stream,
            bytes: self.bytes,
            pageable: self.pageable,
            shape: Shape {
                grid: self.grid,
                workgroup: self.workgroup,
                lds: self.lds,
                scratch: self.scratch,
                registers: Registers {
                    vector,
                    accumulator,
                    scalar,
                },
            },
        })
    }
}
