//! One writer's run of segment files.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::mpsc::{self, Receiver, Sender};
use std::{fs, io, iter, mem};

use super::allowance;
use super::clock::Clock;
use super::names::{Memo, Names};
use super::tasks::Watch;
use crate::emit::LiveRanges;
use crate::protocol::records::{
    self, Attribute, MAGIC, MAX_TEXT_BYTES, NameId, Record, Turn, segment,
};
use crate::sys::{self, Mapping, Text};

/// Segments start small, for threads that record little, and double up to the largest size.
const FIRST_SEGMENT_WORDS: usize = (64 << 10) / 8;
const LARGEST_SEGMENT_WORDS: usize = (2 << 20) / 8;
/// Making a segment takes milliseconds. From this size on, another thread does it ahead of time.
const BUSY_SEGMENT_WORDS: usize = (256 << 10) / 8;
/// Each record starts on memory that is in no cache, unless it was asked for this far ahead.
const PREFETCH_WORDS: usize = 32;
/// A stream pays for its records, and learns whether the run has stopped, after this many words.
const CREDIT_WORDS: usize = (8 << 10) / 8;

/// In this order, what every record touches is together.
#[repr(C)]
pub struct Stream {
    mapping: Mapping,
    position: usize,
    /// Where the credit or the segment ends, whichever is first.
    bound: usize,
    task: Watch,
    pub clock: Clock,
    live: Option<Box<LiveRanges>>,
    names: Names,
    folder: PathBuf,
    number: u32,
    segment: u32,
    thread: u64,
    /// The position up to which the records have been paid for.
    paid: usize,
    /// It has always been asked for the next segment.
    maker: Option<SegmentMaker>,
}

/// A thread that unmaps a busy stream's full segment, and makes the one after its current one.
struct SegmentMaker {
    orders: Sender<(Mapping, PathBuf, usize)>,
    segments: Receiver<io::Result<Mapping>>,
}

impl SegmentMaker {
    fn start(thread: u64) -> Option<Self> {
        let ((orders, inbox), (outbox, segments)) = (mpsc::channel(), mpsc::channel());
        let maker = Self { orders, segments };
        let work = move || {
            for (spent, path, words) in inbox {
                drop(spent);
                let _ = outbox.send(new_segment(&path, words, thread));
            }
        };
        sys::spawn("optrace-spool", work).ok().map(|()| maker)
    }
}

impl Stream {
    pub fn create(folder: &Path, number: u32) -> io::Result<Self> {
        let (path, thread) = (folder.join(segment::file_name(number, 0)), sys::thread_id());
        let mapping = new_segment(&path, FIRST_SEGMENT_WORDS, thread)?;
        Ok(Self::on(
            mapping,
            folder,
            number,
            LiveRanges::new(number, thread),
        ))
    }

    /// One that nobody reads, and that costs the run's allowance nothing while its segment lasts.
    pub fn for_rehearsal(folder: &Path) -> io::Result<Self> {
        let path = folder.join("rehearsal");
        let mapping = Mapping::create(&path, FIRST_SEGMENT_WORDS, |_| {})?;
        fs::remove_file(&path)?;
        let mut stream = Self::on(mapping, &path, 0, None);
        stream.bound = FIRST_SEGMENT_WORDS;
        Ok(stream)
    }

    fn on(mapping: Mapping, folder: &Path, number: u32, live: Option<Box<LiveRanges>>) -> Self {
        Self {
            mapping,
            position: segment::HEADER_WORDS,
            bound: 0,
            task: Watch::default(),
            clock: Clock::default(),
            live,
            names: Names::default(),
            folder: folder.to_owned(),
            number,
            segment: 0,
            thread: sys::thread_id(),
            paid: segment::HEADER_WORDS,
            maker: None,
        }
    }

    #[inline(always)]
    pub fn write(&mut self, record: Record) -> io::Result<()> {
        if self.task.may_have_switched(&record) {
            self.follow_task(matches!(record, Record::Push(_)))?;
        }
        let result = self.write_with_text(record, b"");
        if !matches!(
            record,
            Record::Begin(_) | Record::Push(_) | Record::Attribute(..) | Record::Memory(_)
        ) {
            self.clock.paused_at = 0;
        }
        result
    }

    /// When the pause began that the range which has just begun has ended; 0 if there was none.
    #[inline(always)]
    pub fn take_pause(&mut self) -> u64 {
        mem::take(&mut self.clock.paused_at)
    }

    #[inline(never)]
    fn follow_task(&mut self, opens_scope: bool) -> io::Result<()> {
        (self.task.look(opens_scope))
            .map_or(Ok(()), |(record, text)| self.write_with_text(record, &text))
    }

    #[inline(always)]
    pub fn write_with_text(&mut self, record: Record, text: &[u8]) -> io::Result<()> {
        let text = &text[..text.len().min(MAX_TEXT_BYTES)];
        let mut time = self.clock.now();
        if let Some(live) = &mut self.live {
            if let Some(turn) = live.follow(time, record, text) {
                self.put_turn(time, turn)?;
            }
            // A live range lies inside ours.
            if matches!(
                record,
                Record::End { .. } | Record::Pop | Record::PopAnnotation
            ) {
                time = self.clock.now();
            }
        }
        self.put(time, record, text)
    }

    #[cold]
    #[inline(never)]
    fn put_turn(&mut self, time: u64, turn: Turn) -> io::Result<()> {
        self.put(time, Record::Turn(turn), b"")
    }

    #[inline(always)]
    fn put(&mut self, time: u64, record: Record, text: &[u8]) -> io::Result<()> {
        record.encode(
            time,
            text.len(),
            #[inline(always)]
            |prefix, body| {
                let fixed = prefix.len() + body.len();
                let length = fixed + text.len().div_ceil(8);
                if self.position + length > self.bound {
                    self.make_room(length)?;
                }
                let (words, end) = (self.mapping.words(), self.position + length);
                let slots = &words[self.position..end];
                for (at, values) in [(0, &prefix[..]), (prefix.len(), body)] {
                    iter::zip(&slots[at..], values)
                        .for_each(|(slot, &value)| slot.store(value, Relaxed));
                }
                iter::zip(&slots[fixed..], records::text_words(text))
                    .for_each(|(slot, value)| slot.store(value, Relaxed));
                words[segment::COMMITTED].store(end as u64, Release);
                if let Some(ahead) = words.get(end + PREFETCH_WORDS) {
                    sys::prefetch(ahead);
                }
                self.position = end;
                Ok(())
            },
        )
    }

    /// The ids of all the names in one record, which stay valid until the next call.
    #[inline]
    pub fn names<const N: usize>(&mut self, texts: [&[u8]; N]) -> io::Result<[NameId; N]> {
        self.names.make_room();
        let mut ids = [0; N];
        for (id, text) in ids.iter_mut().zip(texts) {
            *id = match self.names.get(text) {
                Some(known) => known,
                None => self.define(text)?,
            };
        }
        Ok(ids)
    }

    pub fn write_attribute(&mut self, kind: Attribute, value: &[u8]) -> io::Result<()> {
        let [value] = self.names([value])?;
        self.write(Record::Attribute(kind, value))
    }

    /// Like [`Self::names`], but reads the texts only if their memos fail.
    #[inline(always)]
    pub fn remembered_names<const N: usize>(
        &mut self,
        texts: [Text; N],
        memos: [Option<&Memo>; N],
    ) -> io::Result<[NameId; N]> {
        let mut ids = [0; N];
        for (id, memo) in iter::zip(&mut ids, memos) {
            match self.names.recall(memo) {
                Some(known) => *id = known,
                None => return self.remember_names(texts, memos),
            }
        }
        Ok(ids)
    }

    #[inline(never)]
    fn remember_names<const N: usize>(
        &mut self,
        texts: [Text; N],
        memos: [Option<&Memo>; N],
    ) -> io::Result<[NameId; N]> {
        let ids = self.names(texts.map(Text::bytes))?;
        for (id, memo) in iter::zip(ids, memos) {
            memo.inspect(|memo| self.names.remember(memo, id));
        }
        Ok(ids)
    }

    /// Like [`Self::names`] for a range, which has an overload if it is an operator.
    #[inline(always)]
    pub fn range_name<'a>(
        &mut self,
        name: Text,
        overload: impl FnOnce() -> Option<&'a [u8]>,
    ) -> io::Result<NameId> {
        match self.names.aten_operator(name) {
            Some(known) => Ok(known),
            None => self.other_name(name, overload),
        }
    }

    #[inline(never)]
    fn other_name<'a>(
        &mut self,
        name: Text,
        overload: impl FnOnce() -> Option<&'a [u8]>,
    ) -> io::Result<NameId> {
        if let Some(known) = self.names.operator(name) {
            return Ok(known);
        }
        let Some(overload) = overload() else {
            return Ok(self.names([name.bytes()])?[0]);
        };
        let [id] = self.names([&[name.as_c_str().to_bytes_with_nul(), overload].concat()])?;
        self.names.add_operator(name, id);
        Ok(id)
    }

    /// Like [`Self::names`] for a kernel, whose demangled name is written at first sight.
    pub fn symbol(&mut self, symbol: &[u8]) -> io::Result<NameId> {
        if let Some(known) = self.names.get(symbol) {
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
        let id = self.names.add(text);
        self.write_with_text(Record::Name(id), text)?;
        Ok(id)
    }

    /// Ends a stream that has failed. A live range that stayed open would own all later work.
    pub fn abandon(mut self) {
        if let Some(live) = &mut self.live {
            live.close_all();
        }
    }

    /// The path and usual size of the segment after this one.
    fn successor(&self) -> (PathBuf, usize) {
        let largest = (allowance::largest_file() / 8) as usize;
        let largest = largest.clamp(FIRST_SEGMENT_WORDS, LARGEST_SEGMENT_WORDS);
        (
            self.folder
                .join(segment::file_name(self.number, self.segment + 1)),
            (self.mapping.words().len() * 2).min(largest),
        )
    }

    #[cold]
    #[inline(never)]
    fn make_room(&mut self, record_words: usize) -> io::Result<()> {
        allowance::pay_for_records((self.position - self.paid) as u64 * 8);
        if self.position + record_words > self.mapping.words().len() {
            self.next_segment(record_words)?;
        }
        self.paid = self.position;
        self.bound = (self.position + CREDIT_WORDS).min(self.mapping.words().len());
        allowance::stop_if_spent();
        Ok(())
    }

    fn next_segment(&mut self, record_words: usize) -> io::Result<()> {
        let needed = segment::HEADER_WORDS + record_words;
        let next = match self
            .maker
            .as_ref()
            .and_then(|maker| maker.segments.recv().ok()?.ok())
        {
            Some(prepared) => prepared,
            None => {
                let (path, words) = self.successor();
                new_segment(&path, words.max(needed), self.thread)?
            }
        };
        let spent = mem::replace(&mut self.mapping, next);
        spent.words()[segment::STATE].store(segment::CONTINUED, Release);
        self.segment += 1;
        self.position = segment::HEADER_WORDS;
        let (path, words) = self.successor();
        if words >= BUSY_SEGMENT_WORDS && self.maker.is_none() {
            self.maker = SegmentMaker::start(self.thread);
        }
        let fits = self.mapping.words().len() >= needed;
        if let Some(maker) = &self.maker {
            let _ = (maker.orders).send((spent, path, if fits { words } else { needed }));
        }
        if !fits {
            return self.next_segment(record_words);
        }
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.mapping.words()[segment::STATE].store(segment::CLOSED, Release);
    }
}

fn new_segment(path: &Path, words: usize, thread: u64) -> io::Result<Mapping> {
    allowance::pay(words as u64 * 8);
    Mapping::create(path, words, |header| {
        header[0].store(MAGIC, Relaxed);
        header[segment::TID].store(thread, Relaxed);
        header[segment::COMMITTED].store(segment::HEADER_WORDS as u64, Release);
    })
}
