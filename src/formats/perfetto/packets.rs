//! Writes packets in the compressed bundles that Perfetto's own recorder makes. Markers repeat their
//! paths, and are most of a file.

use std::io::{Result, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use prost::encoding::message::encode;
use rayon::prelude::*;

use super::messages::{Bundle, PACKET, TracePacket};

/// Perfetto asks that a bundle be under 512 KB.
const BUNDLE_BYTES: usize = 400_000;

#[derive(Default)]
pub struct Packets {
    /// The packets of each bundle that is not written yet. Only the last has room.
    bundles: Vec<Vec<u8>>,
}

impl Packets {
    pub fn add(&mut self, packet: &mut TracePacket) {
        packet.trusted_packet_sequence_id = 1;
        if (self.bundles.last()).is_none_or(|last| last.len() >= BUNDLE_BYTES) {
            self.bundles
                .push(Vec::with_capacity(BUNDLE_BYTES + BUNDLE_BYTES / 8));
        }
        encode(PACKET, packet, self.bundles.last_mut().expect("it has one"));
    }

    /// Takes out the bundles that are full.
    pub fn full(&mut self) -> Self {
        let bundles = self.bundles.drain(..self.bundles.len().saturating_sub(1));
        Self {
            bundles: bundles.collect(),
        }
    }

    pub fn write(self, out: &mut impl Write) -> Result<()> {
        let pack = |packets: Vec<u8>| {
            let mut packer = ZlibEncoder::new(Vec::new(), Compression::fast());
            packer.write_all(&packets)?;
            let (compressed_packets, mut bytes) = (packer.finish()?, Vec::new());
            encode(PACKET, &Bundle { compressed_packets }, &mut bytes);
            Ok(bytes)
        };
        let packed: Result<Vec<_>> = self.bundles.into_par_iter().map(pack).collect();
        packed?.iter().try_for_each(|bytes| out.write_all(bytes))
    }
}
