//! Opens a file, unpacks it if it is gzipped, and tells from its first bytes what it is.

use std::fs::File;
use std::io::{self, Cursor, Read, Take};
use std::path::Path;

use anyhow::{Result, bail};
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;

use super::input::NotATrace;
use crate::support::text;

const HEAD_BYTES: u64 = 64 << 10;
const MOST_UNPACKED_BYTES: u64 = 256 << 30;
/// Real traces unpack to 10 to 50 times their size. gzip itself reaches about 1,030.
const MOST_RATIO: u64 = 500;
/// Up to this size, any ratio is fine.
const FREE_BYTES: u64 = 64 << 20;

const NSYS_REPORT: &str = "a report of Nsight Systems; run `nsys export --type sqlite REPORT`, and read the file that it writes";
const UNREAD: [(&[u8], &str); 6] = [
    (b"NVIDIA Tegra Profiler Report", NSYS_REPORT),
    (
        b"PK\x03\x04",
        "a zip archive or a workbook; unpack it, or save it as CSV",
    ),
    (b"\x28\xb5\x2f\xfd", "packed with zstd; unpack it"),
    (b"\xfd7zXZ", "packed with xz; unpack it"),
    (b"BZh91AY", "packed with bzip2; unpack it"),
    (
        b"version https://git-lfs",
        "a Git LFS pointer; fetch the file with `git lfs pull`",
    ),
];

pub type Bytes = Box<dyn Read + Send>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Sqlite,
    Parquet,
    Json,
    Text,
}

pub struct Source {
    pub content: Content,
    /// The start of its text.
    pub head: String,
    /// All of it, unpacked.
    pub bytes: Bytes,
    /// It is a plain file, which SQLite can open where it lies.
    in_place: bool,
}

impl Source {
    pub fn open(path: &Path, bar: &ProgressBar) -> Result<Self> {
        let file = File::open(path)?;
        let is_file = file.metadata()?.is_file();
        let mut source = Self::of(Box::new(bar.wrap_read(file)))?;
        source.in_place &= is_file;
        if source.content == Content::Text && path.extension() == Some("nsys-rep".as_ref()) {
            bail!(NotATrace::Unread(format!("it is {NSYS_REPORT}")));
        }
        Ok(source)
    }

    pub fn of(bytes: Bytes) -> Result<Self> {
        let (mut head, mut bytes) = peek(bytes)?;
        let is_packed = head.starts_with(b"\x1f\x8b");
        if is_packed {
            let decoder = MultiGzDecoder::new(bytes.take(u64::MAX));
            (head, bytes) = peek(Box::new(Unpacker(decoder.take(u64::MAX))))?;
        }
        if let Some((_, what)) = UNREAD.iter().find(|(magic, _)| head.starts_with(magic)) {
            bail!(NotATrace::Unread(format!("it is {what}")));
        }
        let text = text::decode(&head).into_owned();
        let content = if head.starts_with(b"SQLite format 3\0") {
            Content::Sqlite
        } else if head.starts_with(b"PAR1\x15") {
            Content::Parquet
        } else if text.trim().is_empty() {
            bail!(NotATrace::Other("it is empty".to_owned()));
        } else if starts_like_json(&text) {
            Content::Json
        } else {
            Content::Text
        };
        Ok(Self {
            content,
            head: text,
            bytes,
            in_place: !is_packed,
        })
    }

    /// Its bytes, unless the file itself will do.
    pub fn into_stream(self) -> Option<Bytes> {
        (!self.in_place).then_some(self.bytes)
    }
}

/// A title row may start with a bracket too.
fn starts_like_json(text: &str) -> bool {
    let mut marks = text.chars().filter(|character| !character.is_whitespace());
    matches!(
        (marks.next(), marks.next()),
        (Some('{'), Some('"' | '}') | None) | (Some('['), Some('{' | '[' | ']'))
    )
}

/// The first bytes, and a reader that still gives them all.
fn peek(mut bytes: Bytes) -> io::Result<(Vec<u8>, Bytes)> {
    let mut head = Vec::new();
    bytes.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

/// Each `Take` is there to count the bytes that pass.
struct Unpacker(Take<MultiGzDecoder<Take<Bytes>>>);

impl Read for Unpacker {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer);
        let packed = u64::MAX - self.0.get_ref().get_ref().limit();
        let length = read.map_err(|error| {
            io::Error::other(format!(
                "its gzip stream is cut short or damaged by byte {packed}: {error}"
            ))
        })?;
        if u64::MAX - self.0.limit() > (packed * MOST_RATIO).clamp(FREE_BYTES, MOST_UNPACKED_BYTES)
        {
            return Err(io::Error::other(format!(
                "it unpacks to more than {MOST_RATIO} times its size, or more than {} GiB; if you trust it, gunzip it first",
                MOST_UNPACKED_BYTES >> 30
            )));
        }
        Ok(length)
    }
}
