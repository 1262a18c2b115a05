//! Writes packets in the compressed bundles that Perfetto's own recorder makes. Markers repeat their
//! paths, and are most of a file.

use std::io::{Result, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use prost::encoding::message::encode;

use super::messages::{Bundle, PACKET, TracePacket};

/// Perfetto asks that a bundle be under 512 KB.
const BUNDLE_BYTES: usize = 400_000;

pub struct Packets<W> {
    out: W,
    pending: Vec<u8>,
}

impl<W: Write> Packets<W> {
    pub fn new(out: W) -> Self {
        Self {
            out,
            pending: Vec::new(),
        }
    }

    pub fn add(&mut self, mut packet: TracePacket) -> Result<()> {
        packet.trusted_packet_sequence_id = 1;
        encode(PACKET, &packet, &mut self.pending);
        if self.pending.len() >= BUNDLE_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let mut packer = ZlibEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(&self.pending)?;
        self.pending.clear();
        let (compressed_packets, mut bytes) = (packer.finish()?, Vec::new());
        encode(PACKET, &Bundle { compressed_packets }, &mut bytes);
        self.out.write_all(&bytes)
    }
}
