//! Turns bytes into text. A byte order mark chooses UTF-16, and is dropped.

use std::borrow::Cow;
use std::io::{BufRead, BufReader, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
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

/// For what a spreadsheet may have saved. Each line must then go through [`CodePage::decode`].
pub fn spreadsheet_reader(bytes: impl Read) -> impl BufRead {
    buffered(DecodeReaderBytesBuilder::new().utf8_passthru(true), bytes)
}

/// The encoding of one spreadsheet, which chardetng tells from its first line that is not ASCII.
#[derive(Default)]
pub struct CodePage(Option<&'static Encoding>);

impl CodePage {
    pub fn decode<'a>(&mut self, line: &'a [u8]) -> Cow<'a, str> {
        self.0 = self.0.or_else(|| {
            let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
            // Without a western country as its hint, it misreads a line with only a few accents.
            (detector.feed(line, true)).then(|| detector.guess(Some(b"de"), Utf8Detection::Allow))
        });
        self.0.unwrap_or(UTF_8).decode(line).0
    }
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
    fn a_spreadsheet_is_the_same_in_utf8_and_in_excels_code_page() {
        use encoding_rs::{WINDOWS_1251, WINDOWS_1252};
        let western = [
            "12 µs",
            "naïve",
            "«step» ±1°",
            "€ – größe",
            "£5",
            "œuvre",
            "é",
        ];
        let western = western.map(|text| (text, WINDOWS_1252));
        for (text, excels) in western.into_iter().chain([("прямой проход", WINDOWS_1251)])
        {
            for encoding in [UTF_8, excels] {
                let mut page = CodePage::default();
                for line in ["Domain,Function", &format!("MARKER,{text},1"), text] {
                    assert_eq!(page.decode(&encoding.encode(line).0), line);
                }
            }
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
