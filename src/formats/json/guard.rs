//! Limits on JSON's strings and nesting. The parser sets none on the values that it skips.

use std::io;

use crate::formats::input::MOST_FIELD_BYTES;

const MOST_NESTING: usize = 100;

#[derive(Default)]
pub struct Guard {
    /// Of the next text.
    offset: u64,
    depth: usize,
    /// Just past the last mark of structure.
    mark: u64,
    in_string: bool,
    /// The last text ended in a string's backslash.
    is_escaped: bool,
}

impl Guard {
    /// Takes a document piece by piece.
    pub fn check(&mut self, text: &[u8]) -> io::Result<()> {
        let mut at = usize::from(self.is_escaped);
        while at < text.len() {
            if self.in_string {
                let Some(length) = memchr::memchr2(b'"', b'\\', &text[at..]) else {
                    break;
                };
                self.in_string = text[at + length] == b'\\';
                at += length + 1 + usize::from(self.in_string);
                continue;
            }
            let (byte, place) = (text[at], self.offset + at as u64);
            at += 1;
            match byte {
                b'"' => (self.in_string, self.mark) = (true, place + 1),
                b',' => self.mark = place + 1,
                b']' | b'}' => self.depth = self.depth.saturating_sub(1),
                b'[' | b'{' if self.depth == MOST_NESTING => {
                    return Err(io::Error::other(format!(
                        "it is nested more than {MOST_NESTING} deep at byte {place}"
                    )));
                }
                b'[' | b'{' => self.depth += 1,
                _ => {}
            }
        }
        self.is_escaped = at > text.len();
        self.offset += text.len() as u64;
        if self.offset - self.mark > MOST_FIELD_BYTES as u64 {
            let (place, most) = (self.mark, MOST_FIELD_BYTES >> 20);
            return Err(io::Error::other(format!(
                "the value at byte {place} is longer than {most} MiB"
            )));
        }
        Ok(())
    }
}
