//! One writer's run of segment files, and the names that it has defined in them.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::layout::{self, MAGIC, MAX_TEXT_BYTES, NameId, Record, segment};
use crate::sys::{self, Mapping};

/// Segments start small, for threads that record little, and double up to the second size.
const FIRST_SEGMENT_WORDS: usize = (64 << 10) / 8;
const LARGEST_SEGMENT_WORDS: usize = (2 << 20) / 8;
/// Each record starts on memory that is in no cache, unless it was asked for this far ahead.
const PREFETCH_WORDS: usize = 32;
/// A program that names every range differently must not grow the table without end.
const MOST_NAMES: usize = 1 << 16;

/// A word-at-a-time hash: SipHash would cost more than the rest of a record.
#[derive(Default)]
struct NameHasher(u64);

impl Hasher for NameHasher {
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        let last = rest
            .iter()
            .fold(0, |word, &byte| word << 8 | u64::from(byte));
        for word in words.iter().copied().map(u64::from_ne_bytes).chain([last]) {
            self.0 = (self.0 ^ word)
                .wrapping_mul(0x9E37_79B9_7F4A_7C15)
                .rotate_left(29);
        }
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub struct Stream {
    folder: PathBuf,
    number: u32,
    segment: u32,
    mapping: Mapping,
    position: usize,
    /// Keyed by content: only some of PyTorch's names have stable addresses.
    names: HashMap<Box<[u8]>, NameId, BuildHasherDefault<NameHasher>>,
}

impl Stream {
    pub fn create(folder: &Path, number: u32) -> io::Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            number,
            segment: 0,
            mapping: new_segment(
                &folder.join(segment::file_name(number, 0)),
                FIRST_SEGMENT_WORDS,
            )?,
            position: segment::HEADER_WORDS,
            names: HashMap::default(),
        })
    }

    #[inline(always)]
    pub fn write(&mut self, record: Record) -> io::Result<()> {
        self.write_with_text(record, b"")
    }

    #[inline(always)]
    pub fn write_with_text(&mut self, record: Record, text: &[u8]) -> io::Result<()> {
        let text = &text[..text.len().min(MAX_TEXT_BYTES)];
        record.encode(sys::now(), text.len(), |prefix, body| {
            let length = layout::record_words(prefix[0]);
            if self.position + length > self.mapping.words().len() {
                self.next_segment(length)?;
            }
            let words = self.mapping.words();
            let values = prefix
                .into_iter()
                .chain(body.iter().copied())
                .chain(layout::text_words(text));
            let mut position = self.position;
            values.for_each(|value| {
                words[position].store(value, Relaxed);
                position += 1;
            });
            self.position = position;
            words[segment::COMMITTED].store(position as u64, Release);
            if let Some(ahead) = words.get(position + PREFETCH_WORDS) {
                sys::prefetch(ahead);
            }
            Ok(())
        })
    }

    /// The ids of all the names in one record, which stay valid until the next call.
    #[inline]
    pub fn names<const N: usize>(&mut self, texts: [&[u8]; N]) -> io::Result<[NameId; N]> {
        if self.names.len() >= MOST_NAMES {
            self.names.clear();
        }
        let mut ids = [0; N];
        for (id, text) in ids.iter_mut().zip(texts) {
            *id = match self.names.get(text) {
                Some(&known) => known,
                None => self.define(text)?,
            };
        }
        Ok(ids)
    }

    /// Like [`Self::names`] for a kernel, whose demangled name is written at first sight.
    pub fn symbol(&mut self, symbol: &[u8]) -> io::Result<NameId> {
        if let Some(&known) = self.names.get(symbol) {
            return Ok(known);
        }
        let [id] = self.names([symbol])?;
        if let Some(name) = sys::demangle(symbol) {
            self.write_with_text(Record::Demangled(id), &name)?;
        }
        Ok(id)
    }

    #[cold]
    fn define(&mut self, text: &[u8]) -> io::Result<NameId> {
        let id = self.names.len() as NameId;
        self.write_with_text(Record::Name(id), text)?;
        self.names.insert(text.into(), id);
        Ok(id)
    }

    #[cold]
    fn next_segment(&mut self, needed: usize) -> io::Result<()> {
        let grown = (self.mapping.words().len() * 2).min(LARGEST_SEGMENT_WORDS);
        let path = self
            .folder
            .join(segment::file_name(self.number, self.segment + 1));
        let next = new_segment(&path, grown.max(segment::HEADER_WORDS + needed))?;
        self.mapping.words()[segment::STATE].store(segment::CONTINUED, Release);
        self.mapping = next;
        self.segment += 1;
        self.position = segment::HEADER_WORDS;
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.mapping.words()[segment::STATE].store(segment::CLOSED, Release);
    }
}

fn new_segment(path: &Path, words: usize) -> io::Result<Mapping> {
    Mapping::create(path, words, |header| {
        header[0].store(MAGIC, Relaxed);
        header[segment::TID].store(sys::thread_id(), Relaxed);
        header[segment::COMMITTED].store(segment::HEADER_WORDS as u64, Release);
    })
}
