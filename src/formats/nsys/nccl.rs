//! The payloads of NCCL's NVTX ranges, which tell sizes, communicators and ranks.

use anyhow::Result;
use foldhash::HashMap;

use super::query::Export;
use crate::trace::{Id, Process, Region, Tables};

/// Four numbers stand before a payload: its domain, its schema, its size and its end.
const HEADER_BYTES: usize = 32;
/// The names of the entries of a [`Payload`], in its order, and their widths.
const ENTRIES: [(&str, usize); 4] = [
    ("NCCL communicator ID", 8),
    ("Message size [bytes]", 8),
    ("No. of ranks", 4),
    ("Rank", 4),
];

pub struct Payload {
    communicator: Option<u64>,
    bytes: Option<u64>,
    ranks: Option<u64>,
    rank: Option<u64>,
}

/// By a schema's id, the offset of each of the [`ENTRIES`] that it has.
pub struct Schemas(HashMap<u64, [Option<usize>; 4]>);

impl Schemas {
    pub fn read(export: &Export) -> Result<Self> {
        let mut schemas = HashMap::<_, [_; 4]>::default();
        export.each(
            "NVTX_PAYLOAD_SCHEMA_ENTRIES",
            "schemaId? name? offset?",
            |row| {
                let name = row.text(1)?;
                if let Some(entry) = ENTRIES.iter().position(|it| it.0 == name) {
                    schemas.entry(row.bits(0)?).or_default()[entry] = Some(row.small(2)? as usize);
                }
                Ok(())
            },
        )?;
        Ok(Self(schemas))
    }

    pub fn decode(&self, stored: &[u8]) -> Option<Payload> {
        let number = |at: usize, width: usize| {
            let bytes = stored.get(at..at + width)?.iter();
            Some(bytes.rfold(0, |number, &byte| number << 8 | u64::from(byte)))
        };
        let offsets = self.0.get(&number(8, 8)?)?;
        let entry = |index: usize| number(HEADER_BYTES + offsets[index]?, ENTRIES[index].1);
        let [communicator, bytes, ranks, rank] = std::array::from_fn(entry);
        Some(Payload {
            communicator,
            bytes,
            ranks,
            rank,
        })
    }
}

/// Of one process.
#[derive(Default)]
pub struct Communicators {
    /// The number of ranks of each, and the process's own rank in it.
    members: HashMap<u64, (u64, u64)>,
    /// Each with whether its size is only one rank's share.
    collectives: Vec<(Id<Region>, Payload, bool)>,
}

impl Communicators {
    pub fn add(&mut self, range: Id<Region>, name: &str, payload: Payload) {
        let members = payload
            .ranks
            .zip(payload.rank)
            .filter(|(ranks, rank)| rank < ranks);
        self.members.extend(payload.communicator.zip(members));
        if payload.bytes.is_some() {
            let is_share = ["Gather", "Scatter", "AlltoAll"]
                .iter()
                .any(|it| name.ends_with(it));
            self.collectives.push((range, payload, is_share));
        }
    }

    /// The process's rank is its place in its largest communicator, if those agree.
    pub fn rank(&self) -> Option<u64> {
        let &(most, rank) = self.members.values().max()?;
        (self.members.values().all(|it| it.0 < most || it.1 == rank)).then_some(rank)
    }

    pub fn describe(&self, process: &mut Process, tables: &mut Tables) {
        for (range, payload, is_share) in &self.collectives {
            let ranks = payload
                .communicator
                .and_then(|id| Some(self.members.get(&id)?.0));
            let group = payload
                .communicator
                .map(|id| tables.texts.text(&format!("{id:x}")));
            let shares = if *is_share { ranks } else { Some(1) };
            tables.edit_details(&mut process.regions[range.index()], |details| {
                details.bytes = payload
                    .bytes
                    .zip(shares)
                    .and_then(|(a, b)| a.checked_mul(b));
                (details.group, details.group_size) = (group, ranks.map(|ranks| ranks as u32));
            });
        }
    }
}
