//! Reads one process's spool while it is being written.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::words::Words;
use crate::protocol::records::{self, Event, MAGIC, PREFIX_WORDS, Record, control, segment};
use crate::record::processes::is_running;

fn map(path: &Path, at_least: usize) -> Result<Words> {
    let words = Words::read_only(&File::open(path)?)?;
    ensure!(
        words.len() >= at_least && words.acquire(0) == MAGIC,
        "it is not in this version's spool format"
    );
    Ok(words)
}

struct Cursor {
    segment: u32,
    words: Words,
    position: usize,
    /// The header's figures when last read. The writer changes that cache line with every record,
    /// so reading it as often would slow the program.
    committed: usize,
    thread: u64,
}

impl Cursor {
    fn open(folder: &Path, stream: u32, segment: u32) -> Result<Self> {
        let path = folder.join(segment::file_name(stream, segment));
        let words = map(&path, segment::HEADER_WORDS)
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            segment,
            committed: segment::HEADER_WORDS,
            thread: words.acquire(segment::TID),
            words,
            position: segment::HEADER_WORDS,
        })
    }

    /// The time of the next record, if the header had one when it was last read.
    fn known_time(&self) -> Option<u64> {
        let is_there = self.position + PREFIX_WORDS <= self.committed;
        is_there.then(|| self.words.acquire(self.position + 1))
    }

    /// Puts the next record and its text in `event`.
    #[inline]
    fn read(&mut self, event: &mut Event) -> Result<()> {
        let (start, stream, segment) = (self.position, event.stream, self.segment);
        let end = start + records::record_words(self.words.acquire(start));
        let words = self.words.get(start..end).unwrap_or_default();
        event.text.clear();
        if event.record.decode(words, &mut event.text).is_none() {
            bail!("spool file {stream}.{segment} is damaged at word {start}");
        }
        self.position = end;
        Ok(())
    }
}

/// How far a spool has been read.
#[derive(Serialize, Deserialize)]
pub struct Position {
    /// By stream: the segment, and the word in it.
    cursors: BTreeMap<u32, (u32, usize)>,
    seen: HashSet<u32>,
}

/// It keeps no file open, as a job may have more processes than we may have files.
pub struct Spool {
    pub folder: PathBuf,
    control: Words,
    cursors: BTreeMap<u32, Cursor>,
    seen: HashSet<u32>,
    /// Streams that have been read to their end. The caller takes these, and `read_bytes`.
    pub ended: Vec<u32>,
    /// Segments that have been read to their end, and their size in bytes.
    spent: Vec<(u32, u32)>,
    pub spent_bytes: u64,
    /// The bytes of the records that were handed over.
    pub read_bytes: u64,
}

impl Spool {
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            control: map(&folder.join(control::FILE), control::WORDS)?,
            cursors: BTreeMap::new(),
            seen: HashSet::new(),
            ended: Vec::new(),
            spent: Vec::new(),
            spent_bytes: 0,
            read_bytes: 0,
        })
    }

    pub fn position(&self) -> Position {
        let place = |(&stream, cursor): (_, &Cursor)| (stream, (cursor.segment, cursor.position));
        Position {
            cursors: self.cursors.iter().map(place).collect(),
            seen: self.seen.clone(),
        }
    }

    pub fn seek(&mut self, to: Position) -> Result<()> {
        for (stream, (segment, position)) in to.cursors {
            let mut cursor = Cursor::open(&self.folder, stream, segment)?;
            cursor.position = position;
            self.cursors.insert(stream, cursor);
        }
        self.seen = to.seen;
        Ok(())
    }

    /// Deletes the files that lie wholly before [`Self::position`].
    pub fn free_spent(&mut self) {
        for (stream, segment) in self.spent.drain(..) {
            let _ = fs::remove_file(self.folder.join(segment::file_name(stream, segment)));
        }
        self.spent_bytes = 0;
    }

    /// A word of the control file; see [`control`].
    pub fn fact(&self, word: usize) -> u64 {
        self.control.acquire(word)
    }

    /// Whether the process can write no more. On a file system without locks we cannot tell.
    ///
    /// Neither sign is enough alone: a program that closes all its files loses the lock, and one in
    /// another pid namespace has a pid that means nothing here.
    pub fn writer_is_gone(&self) -> Option<bool> {
        // One that joined late takes no lock, and is in our namespace.
        let is_locked = self.fact(control::LATE) == 0 && self.is_locked()?;
        Some(!is_locked && !is_running(self.fact(control::PID)))
    }

    /// When a process that was started without us left the run.
    pub fn left_at(&self) -> Option<u64> {
        Some(self.fact(control::FINISHED))
            .filter(|&time| time != 0 && self.fact(control::LATE) != 0)
    }

    /// Whether the process died while it set up its folder, where it takes its lock before it
    /// makes its first stream.
    pub fn was_cut_short(&self) -> bool {
        let first = self.folder.join(segment::file_name(0, 0));
        self.seen.is_empty() && !first.exists() && !is_running(self.fact(control::PID))
    }

    pub fn is_locked(&self) -> Option<bool> {
        if self.fact(control::LOCKED) == 0 {
            return None;
        }
        let file = File::open(self.folder.join(control::FILE)).ok()?;
        match fcntl_lock(&file, FlockOperation::NonBlockingLockShared) {
            Ok(()) => Some(false),
            Err(Errno::AGAIN | Errno::ACCESS) => Some(true),
            Err(_) => None,
        }
    }

    /// Hands over, in time order across streams, up to `most` records from before `horizon`.
    /// Returns whether more such records are waiting.
    ///
    /// If the clock had passed `horizon` before this call, then everything that led to one of these
    /// records is visible too, and comes before it: a launch before its kernel, a forward operator
    /// before its backward node.
    pub fn drain(
        &mut self,
        horizon: u64,
        mut most: usize,
        mut take: impl FnMut(&mut Event) -> Result<()>,
    ) -> Result<bool> {
        self.find_new_streams()?;
        let mut queue = BinaryHeap::new();
        for stream in self.cursors.keys().copied().collect::<Vec<_>>() {
            queue.extend(self.next_time(stream)?.map(|time| Reverse((time, stream))));
        }
        while most > 0 {
            let Some(Reverse((_, stream))) = queue.pop().filter(|next| next.0.0 <= horizon) else {
                return Ok(false);
            };
            // One stream mostly has many records before another has its next.
            let other = queue.peek().map_or((u64::MAX, u32::MAX), |next| next.0);
            let last = other.min((horizon, u32::MAX));
            let cursor = (self.cursors.get_mut(&stream)).expect("queued streams are open");
            let mut event = Event {
                stream,
                thread: cursor.thread,
                time: 0,
                record: Record::Pop,
                text: Vec::new(),
            };
            while most > 0
                && let Some(time) = cursor.known_time().filter(|&time| (time, stream) <= last)
            {
                event.time = time;
                let start = cursor.position;
                cursor.read(&mut event)?;
                self.read_bytes += (cursor.position - start) as u64 * 8;
                take(&mut event)?;
                most -= 1;
            }
            queue.extend(self.next_time(stream)?.map(|time| Reverse((time, stream))));
        }
        Ok(true)
    }

    fn find_new_streams(&mut self) -> Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let name = entry?.file_name();
            let stream = name
                .to_str()
                .and_then(|name| name.strip_suffix(".0")?.parse().ok());
            if let Some(stream) = stream.filter(|&stream| self.seen.insert(stream)) {
                self.cursors
                    .insert(stream, Cursor::open(&self.folder, stream, 0)?);
            }
        }
        Ok(())
    }

    /// The time of the stream's next record, moving on to its next segment if need be.
    fn next_time(&mut self, stream: u32) -> Result<Option<u64>> {
        while let Some(cursor) = self.cursors.get_mut(&stream) {
            if let Some(time) = cursor.known_time() {
                return Ok(Some(time));
            }
            // The state is read first: once it is no longer open, the length is final.
            let state = cursor.words.acquire(segment::STATE);
            cursor.committed = cursor.words.acquire(segment::COMMITTED) as usize;
            ensure!(
                cursor.committed <= cursor.words.len(),
                "stream {stream} of the spool is damaged"
            );
            if cursor.known_time().is_some() {
                continue;
            }
            if state == segment::OPEN {
                break;
            }
            self.spent.push((stream, cursor.segment));
            self.spent_bytes += cursor.words.len() as u64 * 8;
            if state == segment::CONTINUED {
                *cursor = Cursor::open(&self.folder, stream, cursor.segment + 1)?;
            } else {
                // A busy stream has its next segment made ahead of time.
                self.spent.push((stream, cursor.segment + 1));
                self.cursors.remove(&stream);
                self.ended.push(stream);
            }
        }
        Ok(None)
    }
}
