//! Reads CUPTI's activity records. NVIDIA extends them only at their ends: these offsets hold from
//! `Kernel9`, `Memcpy5`, `MemcpyPtoP4`, `Memset4` and `Memory3` (CUDA 12.0) on.

use crate::protocol::records::{self, Allocation, Execution, Geometry, HOST, Transfer};

pub const MEMCPY: u32 = 1;
pub const MEMSET: u32 = 2;
/// A kernel that ran alone, as the program asked. Its record is that of a concurrent one.
pub const SERIAL_KERNEL: u32 = 3;
pub const CONCURRENT_KERNEL: u32 = 10;
pub const PEER_MEMCPY: u32 = 22;
pub const MEMORY: u32 = 49;
/// One record for a whole graph, in place of its nodes'.
pub const WHOLE_GRAPH: u32 = 51;

/// A `CUpti_ActivityMemoryKind`.
const PAGEABLE: u8 = 1;

#[derive(Clone, Copy)]
pub enum Activity {
    Work(Execution, Work),
    Memory(Allocation),
}

/// A kernel has the address of its mangled name, a C string that CUPTI owns.
pub type Work = records::Work<usize>;

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn bytes<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        self.0.get(at..)?.first_chunk().copied()
    }

    fn u32(&self, at: usize) -> Option<u32> {
        self.bytes(at).map(u32::from_ne_bytes)
    }

    fn u64(&self, at: usize) -> Option<u64> {
        self.bytes(at).map(u64::from_ne_bytes)
    }

    fn triple(&self, at: usize) -> Option<[u32; 3]> {
        Some([self.u32(at)?, self.u32(at + 4)?, self.u32(at + 8)?])
    }

    fn execution(&self, device: usize, correlation: usize, node: usize) -> Option<Execution> {
        Some(Execution {
            start: self.u64(16)?,
            end: self.u64(24)?,
            device: self.u32(device)?,
            stream: self.u32(device + 8)?,
            correlation: self.u32(correlation)?,
            node: self.u64(node)?,
        })
    }

    fn allocation(&self) -> Option<Allocation> {
        const RELEASE: u32 = 2;
        // `CUpti_ActivityMemoryKind`: pageable and pinned.
        let on_host = matches!(self.u32(8)?, 1 | 2);
        Some(Allocation {
            correlation: self.u32(12)?,
            place: if on_host { HOST } else { self.u32(52)? },
            freed: self.u32(4)? == RELEASE,
            time: self.u64(32)?,
            address: self.u64(16)?,
            bytes: self.u64(24)?,
        })
    }
}

pub fn kind(record: &[u8]) -> u32 {
    Fields(record).u32(0).unwrap_or(0)
}

/// The correlation id and the time of a record that [`parse`] reads.
pub fn origin(record: &[u8]) -> Option<(u32, u64)> {
    Some(match parse(record)? {
        Activity::Work(run, _) => (run.correlation, run.start),
        Activity::Memory(memory) => (memory.correlation, memory.time),
    })
}

/// `None` for the kinds that only the program asks for.
pub fn parse(record: &[u8]) -> Option<Activity> {
    let fields = Fields(record);
    let bytes = fields.u64(8)?;
    let copy = |from, to, pageable| {
        Work::Copy(Transfer {
            bytes,
            from,
            to,
            pageable,
        })
    };
    let (run, work) = match kind(record) {
        SERIAL_KERNEL | CONCURRENT_KERNEL => {
            let shape = Geometry {
                blocks: fields.triple(52)?,
                threads: fields.triple(64)?,
                registers: u16::from_ne_bytes(fields.bytes(6)?).into(),
                shared_bytes: fields.u32(76)?.wrapping_add(fields.u32(80)?),
                local_bytes: fields.u32(84)?,
            };
            let symbol = fields.u64(104)? as usize;
            (fields.execution(40, 92, 144)?, Work::Kernel(symbol, shape))
        }
        MEMSET => (fields.execution(32, 44, 64)?, Work::Fill { bytes }),
        PEER_MEMCPY => (
            fields.execution(32, 60, 72)?,
            copy(fields.u32(44)?, fields.u32(52)?, false),
        ),
        MEMCPY => {
            let run = fields.execution(32, 44, 64)?;
            // `CUpti_ActivityMemcpyKind`, and the kind of memory at each end. CUDA arrays count as device memory.
            let work = match fields.bytes(4)? {
                [1 | 3, from, _] => copy(HOST, run.device, from == PAGEABLE),
                [2 | 4, _, to] => copy(run.device, HOST, to == PAGEABLE),
                [9, ..] => copy(HOST, HOST, false),
                _ => copy(run.device, run.device, false),
            };
            (run, work)
        }
        MEMORY => return fields.allocation().map(Activity::Memory),
        _ => return None,
    };
    Some(Activity::Work(run, work))
}
