//! Opens a file that may be gzipped.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

const GZIP: &[u8] = b"\x1f\x8b";
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub fn is_packed(file: &Path) -> io::Result<bool> {
    Ok(BufReader::new(File::open(file)?)
        .fill_buf()?
        .starts_with(GZIP))
}

pub fn open(file: &Path) -> io::Result<Box<dyn Read>> {
    let plain = BufReader::new(File::open(file)?);
    Ok(match is_packed(file)? {
        true => Box::new(MultiGzDecoder::new(plain)),
        false => Box::new(plain),
    })
}

pub fn read(file: &Path) -> io::Result<Vec<u8>> {
    read_start(file, u64::MAX)
}

pub fn read_start(file: &Path, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(file)?.take(most).read_to_end(&mut bytes)?;
    if bytes.starts_with(BYTE_ORDER_MARK) {
        bytes.drain(..BYTE_ORDER_MARK.len());
    }
    Ok(bytes)
}
