//! The bytes of OTF2's files. No crate writes them without the C library.
//!
//! A file is a row of chunks of one size, each with a header and whole records. The last is not padded.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

pub const EVENT_CHUNK: usize = 1 << 20;
/// A string must fit into one.
pub const DEFINITION_CHUNK: usize = 16 << 20;

const CHUNK_START: [u8; 2] = [0x03, 0x42];
const HEADER_BYTES: usize = 18;
const FILE_END: [u8; 2] = [0x02, 0x01];

/// A record's fields.
#[derive(Default)]
pub struct Bytes(pub Vec<u8>);

impl Bytes {
    pub fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    /// The count of its bytes, and then those, least first.
    pub fn number(self, number: u64) -> Self {
        let length = 8 - number.leading_zeros() as usize / 8;
        self.raw(&[length as u8])
            .raw(&number.to_le_bytes()[..length])
    }

    pub fn numbers(self, numbers: &[u64]) -> Self {
        numbers
            .iter()
            .fold(self, |bytes, &number| bytes.number(number))
    }

    pub fn undefined(self) -> Self {
        self.raw(&[0xff])
    }

    pub fn text(self, text: &str) -> Self {
        self.raw(text.replace('\0', "\u{fffd}").as_bytes())
            .raw(&[0])
    }

    /// The record's type and length, and then these fields.
    pub fn record(self, kind: u8) -> Self {
        let start = match u8::try_from(self.0.len()) {
            Ok(length) if length < 0xff => Self(vec![kind, length]),
            _ => Self(vec![kind, 0xff]).raw(&(self.0.len() as u64).to_le_bytes()),
        };
        start.raw(&self.0)
    }
}

pub struct Chunks {
    out: BufWriter<File>,
    size: usize,
    records: Vec<u8>,
    /// The events in earlier chunks, and in all.
    events: [u64; 2],
}

impl Chunks {
    pub fn create(path: &Path, size: usize) -> io::Result<Self> {
        Ok(Self {
            out: BufWriter::new(File::create(path)?),
            size,
            records: Vec::new(),
            events: [0; 2],
        })
    }

    /// `bytes` are records that must stay together, and hold `events` events.
    pub fn add(&mut self, bytes: &Bytes, events: u64) -> io::Result<()> {
        let room = self.size - HEADER_BYTES;
        if self.records.len() + bytes.0.len() + FILE_END.len() > room {
            self.records.resize(room, 0);
            self.write_chunk()?;
        }
        self.records.extend_from_slice(&bytes.0);
        self.events[1] += events;
        Ok(())
    }

    /// Gives the number of events.
    pub fn finish(mut self) -> io::Result<u64> {
        self.records.extend(FILE_END);
        self.write_chunk()?;
        self.out.flush()?;
        Ok(self.events[1])
    }

    fn write_chunk(&mut self) -> io::Result<()> {
        let [first, last] = [self.events[0] + 1, self.events[1]].map(u64::to_le_bytes);
        self.events[0] = self.events[1];
        self.out
            .write_all(&[&CHUNK_START[..], &first, &last].concat())?;
        self.out.write_all(&std::mem::take(&mut self.records))
    }
}

/// The file that names an archive.
pub fn anchor(locations: u64, definitions: u64) -> Vec<u8> {
    const VERSIONS: [u8; 5] = [3, 2, 3, 0, 0];
    const PLAIN_FILES_UNCOMPRESSED: [u8; 2] = [1, 1];
    let trace_id = uuid::Uuid::now_v7().as_u64_pair().1;
    let [event_chunk, definition_chunk] =
        [EVENT_CHUNK, DEFINITION_CHUNK].map(|size| (size as u64).to_le_bytes());
    let start = Bytes::default()
        .raw(&CHUNK_START)
        .text("OTF2")
        .raw(&VERSIONS)
        .raw(&event_chunk)
        .raw(&definition_chunk);
    let counted = start
        .raw(&PLAIN_FILES_UNCOMPRESSED)
        .raw(&locations.to_le_bytes())
        .raw(&definitions.to_le_bytes());
    // The machine, the creator and the description; then no properties, snapshots or thumbnails.
    let described = counted
        .text("")
        .text("optrace")
        .text("")
        .raw(&[0; 4])
        .raw(&trace_id.to_le_bytes())
        .raw(&[0; 8]);
    described.raw(&FILE_END).raw(&[0]).0
}
