//! Limits on JSON's strings and nesting. The parser sets none on the values that it skips.

use std::io::{self, Read};

use crate::read::MOST_FIELD_BYTES;

const MOST_NESTING: usize = 100;

pub struct Guard<R> {
    input: R,
    offset: u64,
    depth: usize,
    /// Bytes since the last mark of structure.
    run: usize,
    in_string: bool,
    is_escaped: bool,
}

impl<R> Guard<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            offset: 0,
            depth: 0,
            run: 0,
            in_string: false,
            is_escaped: false,
        }
    }
}

impl<R: Read> Read for Guard<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        for (index, byte) in buffer[..length].iter().enumerate() {
            self.run += 1;
            if self.in_string {
                match *byte {
                    _ if self.is_escaped => self.is_escaped = false,
                    b'\\' => self.is_escaped = true,
                    b'"' => self.in_string = false,
                    _ => {}
                }
                continue;
            }
            match *byte {
                b'"' => (self.in_string, self.run) = (true, 0),
                b',' => self.run = 0,
                b']' | b'}' => self.depth = self.depth.saturating_sub(1),
                b'[' | b'{' if self.depth == MOST_NESTING => {
                    let place = self.offset + index as u64;
                    return Err(io::Error::other(format!(
                        "it is nested more than {MOST_NESTING} deep at byte {place}"
                    )));
                }
                b'[' | b'{' => self.depth += 1,
                _ => {}
            }
        }
        self.offset += length as u64;
        if self.run > MOST_FIELD_BYTES {
            let (place, most) = (self.offset - self.run as u64, MOST_FIELD_BYTES >> 20);
            return Err(io::Error::other(format!(
                "the value at byte {place} is longer than {most} MiB"
            )));
        }
        Ok(length)
    }
}
