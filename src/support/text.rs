//! Turns bytes into text. A byte order mark chooses UTF-16, and is dropped.

use std::borrow::Cow;
use std::io::{BufRead, BufReader, Read};

use encoding_rs::{UTF_8, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

const BUFFER_BYTES: usize = 64 << 10;

/// For what a program wrote. Profilers copy names as they are, so invalid UTF-8 becomes U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    UTF_8.decode(bytes).0
}

/// As [`decode`], for a stream. Each buffer that it fills ends with a whole character.
pub fn reader(bytes: impl Read) -> impl BufRead {
    buffered(DecodeReaderBytesBuilder::new().encoding(Some(UTF_8)), bytes)
}

/// For what a spreadsheet may have saved. Each line must then go through [`spreadsheet_line`].
pub fn spreadsheet_reader(bytes: impl Read) -> impl BufRead {
    buffered(DecodeReaderBytesBuilder::new().utf8_passthru(true), bytes)
}

/// A line that is not UTF-8 is in the code page that Excel uses on a western Windows. Libraries that
/// guess among all code pages misread a file that has only a few such letters.
pub fn spreadsheet_line(line: &[u8]) -> Cow<'_, str> {
    str::from_utf8(line).map_or_else(|_| WINDOWS_1252.decode(line).0, Cow::Borrowed)
}

fn buffered<R: Read>(builder: &mut DecodeReaderBytesBuilder, bytes: R) -> impl BufRead + use<R> {
    let builder = builder.bom_override(true).strip_bom(true);
    let decoded = builder.build_with_buffer(bytes, vec![0; BUFFER_BYTES]);
    BufReader::with_capacity(BUFFER_BYTES, decoded.expect("the buffer holds a character"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_the_same_in_utf8_and_in_excels_code_page() {
        for line in ["12 µs", "naïve", "«step» ±1°", "€ – größe"] {
            assert_eq!(spreadsheet_line(line.as_bytes()), line);
            assert_eq!(spreadsheet_line(&WINDOWS_1252.encode(line).0), line);
        }
    }

    #[test]
    fn a_stream_comes_in_whole_characters_in_any_encoding() {
        let text = "aé€😀".repeat(BUFFER_BYTES / 3);
        let marked = format!("\u{feff}{text}");
        let utf16 = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [text.as_bytes(), marked.as_bytes(), &utf16] {
            let (mut input, mut read) = (reader(bytes), String::new());
            while let buffer @ [_, ..] = input.fill_buf().unwrap() {
                read += str::from_utf8(buffer).unwrap();
                input.consume(BUFFER_BYTES);
            }
            assert!(read == text && decode(bytes) == text);
        }
    }
}
