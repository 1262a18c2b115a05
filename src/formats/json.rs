//! Walks JSON arrays and objects a piece at a time, so that no document is held whole.
//!
//! serde_json parses each piece from a window of the text: from a reader, it is several times slower.

use std::io::{self, BufRead};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::{DeserializeOwned, IgnoredAny};

use super::input::{MOST_FIELD_BYTES, NO_THREAD};
use super::source::Bytes;
use crate::support::text;

const WAITING_CHUNKS: usize = 6;
const MOST_NESTING: usize = 100;

/// Walks a whole document with `walk`, and gives any error its place. A second thread reads and
/// unpacks the text meanwhile.
///
/// The outer error says nothing about the document: the walk could not begin.
pub fn document(
    input: Bytes,
    walk: impl FnOnce(&mut Stream) -> Result<()>,
) -> Result<Result<(), Fault>> {
    let (sender, chunks) = sync_channel(WAITING_CHUNKS);
    let read = move || {
        if let Err(error) = send_chunks(input, &sender) {
            // A walk that has stopped has an error of its own.
            let _ = sender.send(Err(error));
        }
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, read);
        thread.context(NO_THREAD)?;
        let mut stream = Stream {
            chunks,
            has_more: true,
            window: String::new(),
            at: 0,
            depth: 0,
            origin: (1, 0),
            is_cut_short: false,
        };
        let walked = walk(&mut stream).and_then(|()| match stream.next()? {
            Some(_) => bail!("trailing characters"),
            None => Ok(()),
        });
        Ok(walked.map_err(|error| stream.fault(error)))
    })
}

#[derive(Debug)]
pub struct Fault {
    pub error: anyhow::Error,
    pub is_cut_short: bool,
}

fn send_chunks(input: Bytes, sender: &SyncSender<Result<String>>) -> Result<()> {
    let mut input = text::reader(input);
    while let chunk @ [_, ..] = input.fill_buf()? {
        let chunk = str::from_utf8(chunk)?.to_owned();
        input.consume(chunk.len());
        sender.send(Ok(chunk))?;
    }
    Ok(())
}

pub struct Stream {
    chunks: Receiver<Result<String>>,
    has_more: bool,
    window: String,
    /// How much of the window has been taken.
    at: usize,
    /// The number of arrays and objects that are being walked.
    depth: usize,
    /// The line and the column at which the window starts.
    origin: (usize, usize),
    /// An error was that the text ended too soon.
    is_cut_short: bool,
}

impl Stream {
    /// `field` gets each key, and must take its value.
    pub fn fields(&mut self, mut field: impl FnMut(&str, &mut Self) -> Result<()>) -> Result<()> {
        self.list(*b"{}", "an object", |stream| {
            let key: String = stream.value()?;
            stream.expect(b':', "`:`")?;
            field(&key, stream)
        })
    }

    /// `element` must take one each time.
    pub fn elements(&mut self, element: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.list(*b"[]", "an array", element)
    }

    /// Hands each element of an array to `take`.
    pub fn each<T: DeserializeOwned>(
        &mut self,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        self.elements(|stream| take(stream.value()?))
    }

    /// An array of any length.
    pub fn all<T: DeserializeOwned>(&mut self) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.elements(|stream| stream.value().map(|element| all.push(element)))?;
        Ok(all)
    }

    pub fn value<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.peek()?;
        loop {
            if let Some(value) = self.parse()? {
                return Ok(value);
            }
            let (length, most) = (self.window.len() - self.at, MOST_FIELD_BYTES);
            ensure!(length <= most, "a value is longer than {} MiB", most >> 20);
            self.refill()?;
        }
    }

    /// Checks a value of any size, without holding it.
    pub fn skip(&mut self) -> Result<()> {
        match (self.parse()?, self.peek()?) {
            (Some(IgnoredAny), _) => Ok(()),
            (None, Some(b'[')) => self.elements(Self::skip),
            (None, Some(b'{')) => self.fields(|_, stream| stream.skip()),
            (None, _) => self.value().map(|IgnoredAny| ()),
        }
    }

    /// Skips a value, and gives its length if it is an array, or else 0.
    pub fn count(&mut self) -> Result<u64> {
        if self.peek()? != Some(b'[') {
            return self.skip().map(|()| 0);
        }
        let mut length = 0;
        self.elements(|stream| stream.skip().map(|()| length += 1))?;
        Ok(length)
    }

    fn list(
        &mut self,
        [opener, closer]: [u8; 2],
        what: &str,
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.expect(opener, what)?;
        self.depth += 1;
        ensure!(
            self.depth <= MOST_NESTING,
            "it is nested more than {MOST_NESTING} deep"
        );
        if self.peek()? != Some(closer) {
            item(self)?;
            while self.peek()? == Some(b',') {
                self.at += 1;
                item(self)?;
            }
        }
        self.depth -= 1;
        self.expect(closer, &format!("`,` or `{}`", char::from(closer)))
    }

    fn expect(&mut self, wanted: u8, what: &str) -> Result<()> {
        let found = self.next()?;
        if found != Some(wanted) {
            self.is_cut_short = found.is_none();
            bail!("expected {what}");
        }
        Ok(())
    }

    fn next(&mut self) -> Result<Option<u8>> {
        let byte = self.peek()?;
        self.at += usize::from(byte.is_some());
        Ok(byte)
    }

    /// Moves past white space.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            match self.window.as_bytes().get(self.at) {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                None if self.has_more => self.refill()?,
                byte => return Ok(byte.copied()),
            }
        }
    }

    /// `None` if the value may go on beyond the window.
    fn parse<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let (text, has_more) = (&self.window[self.at..], self.has_more);
        let mut values = serde_json::Deserializer::from_str(text).into_iter();
        match values.next() {
            Some(Ok(_)) if has_more && values.byte_offset() == text.len() => Ok(None),
            Some(Ok(value)) => {
                self.at += values.byte_offset();
                Ok(Some(value))
            }
            Some(Err(error)) => {
                let lines = text
                    .split_inclusive('\n')
                    .take(error.line().saturating_sub(1));
                let offset = lines.map(str::len).sum::<usize>() + error.column();
                // Half a number that is skipped is called invalid.
                let is_at_end = error.is_eof() || offset >= text.len();
                if has_more && is_at_end {
                    return Ok(None);
                }
                (self.at, self.is_cut_short) = (self.at + offset.min(text.len()), is_at_end);
                let message = error.to_string();
                let what = message
                    .rsplit_once(" at line ")
                    .map_or(&*message, |(what, _)| what);
                bail!("{what}")
            }
            None if has_more => Ok(None),
            None => {
                (self.at, self.is_cut_short) = (self.window.len(), true);
                bail!("expected a value")
            }
        }
    }

    /// Drops what has been taken, and at least doubles the rest, so that a long value is parsed
    /// only a few times.
    fn refill(&mut self) -> Result<()> {
        self.origin = self.place();
        self.window.drain(..std::mem::take(&mut self.at));
        let wanted = MOST_FIELD_BYTES.min(2 * self.window.len());
        while self.has_more && self.window.len() <= wanted {
            match self.chunks.recv() {
                Ok(chunk) => self.window.push_str(&chunk?),
                Err(_) => self.has_more = false,
            }
        }
        Ok(())
    }

    fn fault(&self, mut error: anyhow::Error) -> Fault {
        // Those of the input lie further on, and name their own place.
        if !error.is::<io::Error>() {
            let (line, column) = self.place();
            error = anyhow!("{error:#} at line {line} column {column}");
        }
        Fault {
            error,
            is_cut_short: self.is_cut_short,
        }
    }

    /// The line and the column of the last byte that was taken.
    fn place(&self) -> (usize, usize) {
        let ((line, column), taken) = (self.origin, &self.window.as_bytes()[..self.at]);
        match memchr::memrchr(b'\n', taken) {
            Some(last) => (
                line + memchr::memchr_iter(b'\n', taken).count(),
                self.at - last - 1,
            ),
            None => (line, column + self.at),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Read};

    use serde_json::{Value, json};

    use super::*;

    const BLANK_LINES: usize = 100;
    const DOCUMENT: &str = "{\"skipped\": [{\"a\": [-1.5e3, \"é\\\"]\"]}, true], \"n\": 12345,\n \"kept\": [1234, {\"é\": null}, []]}";

    /// The first read ends `within` the text, which follows some line ends.
    fn read(text: &[u8], within: usize) -> Result<Vec<Value>, Fault> {
        let first = [&[b'\n'; BLANK_LINES], &text[..within]].concat();
        let bytes = Cursor::new(first).chain(Cursor::new(text[within..].to_vec()));
        let mut kept = Vec::new();
        let walked = document(Box::new(bytes), |stream| {
            stream.fields(|key, stream| match key {
                "kept" => stream.elements(|stream| stream.value().map(|value| kept.push(value))),
                _ => stream.skip(),
            })
        });
        walked.unwrap().map(|()| kept)
    }

    #[test]
    fn a_window_may_end_anywhere() {
        for within in 0..=DOCUMENT.len() {
            let kept = read(DOCUMENT.as_bytes(), within).unwrap();
            assert_eq!(json!(kept), json!([1234, {"é": null}, []]), "{within}");
        }
    }

    #[test]
    fn any_cut_is_told() {
        for length in 0..DOCUMENT.len() {
            let result = read(&DOCUMENT.as_bytes()[..length], length / 2);
            assert!(result.unwrap_err().is_cut_short, "{length}");
        }
    }

    #[test]
    fn damage_has_the_place_that_serde_gives_it() {
        for (sound, damaged) in [
            ("true", "trve"),
            ("5,", "5"),
            ("[]]", "[],]"),
            ("\"n\":", "\"n\""),
            ("]]}", "]]}é"),
            ("null", "nil"),
        ] {
            let text = DOCUMENT.replace(sound, damaged);
            let expected = serde_json::from_str::<Value>(&text).unwrap_err();
            for within in (0..text.len()).step_by(3) {
                let Fault {
                    error,
                    is_cut_short,
                } = read(text.as_bytes(), within).unwrap_err();
                let line = BLANK_LINES + expected.line();
                let place = format!(" at line {line} column {}", expected.column());
                let error = error.to_string();
                assert!(
                    error.ends_with(&place) && !is_cut_short,
                    "{error}, not{place}"
                );
            }
        }
    }
}
