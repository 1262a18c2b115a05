//! Turns one table's rows into the bytes of a Parquet file, and back. It does no I/O.

use std::iter;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type as Physical, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;
use sha2::{Digest, Sha256};

use super::cells::{self, Packing, Row};
use crate::formats::input::NotATrace;

const VERSION: u32 = 1;
/// Rows wait in memory until there are so many. zstd finds repeats only within such a group.
const GROUP_ROWS: usize = 1 << 17;
/// A group is read whole.
const MOST_GROUP_ROWS: i64 = 1 << 20;
const PAGE_BYTES: usize = 4 << 20;
const ZSTD_LEVEL: i32 = 3;

const VERSION_KEY: &str = "optrace.parquet";
const GUID_KEY: &str = "optrace.guid";
const NAME_KEY: &str = "optrace.file";
const TABLES_KEY: &str = "optrace.tables";
/// The `parquet` crate writes no checksums, and a changed bit in a page is mostly just another number.
const CHECKSUM_KEY: &str = "optrace.checksum";
/// Its value is this, and then the CRC-32 of the whole file with [`BLANK`] in that place.
const SEAL: &str = "optrace-crc32:";
const BLANK: &str = "00000000";

/// Where a file belongs.
pub struct Heading<'a> {
    pub guid: &'a str,
    pub name: &'a str,
    /// Those that its part has.
    pub tables: Vec<&'a str>,
}

pub struct Encoder<R> {
    process: u64,
    waiting: Vec<R>,
    writer: Option<SerializedFileWriter<Vec<u8>>>,
    pub rows: usize,
}

impl<R: Row> Encoder<R> {
    pub fn new(guid: &str) -> Self {
        let digest = Sha256::digest(guid)[..8].try_into();
        Self {
            // It stays exact where a data frame makes floats of integers.
            process: u64::from_be_bytes(digest.expect("it has 32 bytes")) >> 12,
            waiting: Vec::new(),
            writer: None,
            rows: 0,
        }
    }

    pub fn push(&mut self, row: R) -> Result<()> {
        self.waiting.push(row);
        self.rows += 1;
        if self.waiting.len() == GROUP_ROWS {
            self.writer = Some(self.flush()?);
        }
        Ok(())
    }

    /// About how many bytes of memory it takes: for the rows that wait, and for those that are packed.
    pub fn memory(&self) -> [usize; 2] {
        /// A row's text, and a group's entry in the footer.
        const BESIDE: [usize; 2] = [32, 8 << 10];
        let packed = (self.writer.as_ref())
            .map(|it| it.bytes_written() + it.flushed_row_groups().len() * BESIDE[1]);
        let waiting = self.waiting.capacity() * size_of::<R>() + self.waiting.len() * BESIDE[0];
        [waiting, packed.unwrap_or(0)]
    }

    /// Ends the group early, and frees the room for its rows.
    pub fn pack(&mut self) -> Result<()> {
        if !self.waiting.is_empty() {
            self.writer = Some(self.flush()?);
        }
        self.waiting = Vec::new();
        Ok(())
    }

    fn flush(&mut self) -> Result<SerializedFileWriter<Vec<u8>>> {
        let mut writer = self.writer.take().map_or_else(new_writer::<R>, Ok)?;
        if !self.waiting.is_empty() {
            let mut group = writer.next_row_group()?;
            cells::write(
                &mut group,
                iter::repeat_n(&self.process, self.waiting.len()),
            )?;
            R::write(&self.waiting, &mut group)?;
            group.close()?;
            self.waiting.clear();
        }
        Ok(writer)
    }

    pub fn finish(mut self, heading: &Heading) -> Result<Vec<u8>> {
        let mut writer = self.flush()?;
        for (key, value) in [
            (VERSION_KEY, VERSION.to_string()),
            (GUID_KEY, heading.guid.to_owned()),
            (NAME_KEY, heading.name.to_owned()),
            (TABLES_KEY, heading.tables.join(" ")),
            (CHECKSUM_KEY, format!("{SEAL}{BLANK}")),
        ] {
            writer.append_key_value_metadata(KeyValue::new(key.to_owned(), value));
        }
        let mut bytes = writer.into_inner()?;
        let (place, sum) = checksum(&bytes).context("it has no place for its checksum")?;
        bytes[place..][..BLANK.len()].copy_from_slice(sum.as_bytes());
        Ok(bytes)
    }
}

fn new_writer<R: Row>() -> Result<SerializedFileWriter<Vec<u8>>> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
        .set_dictionary_enabled(false)
        .set_data_page_row_count_limit(GROUP_ROWS)
        .set_data_page_size_limit(PAGE_BYTES)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true);
    let mut fields = Vec::new();
    let process = (cells::column::<u64>("process"), Packing::Delta);
    for (column, packing) in iter::once(process).chain(R::columns()) {
        // With the least and the largest id or time, an engine can pass over whole groups.
        if packing == Packing::Delta && column.get_physical_type() == Physical::INT64 {
            properties = properties
                .set_column_encoding(column.name().into(), Encoding::DELTA_BINARY_PACKED)
                .set_column_statistics_enabled(column.name().into(), EnabledStatistics::Chunk);
        }
        fields.push(Arc::new(column));
    }
    let schema = Type::group_type_builder(R::TABLE).with_fields(fields);
    let (schema, properties) = (schema.build()?.into(), properties.build().into());
    Ok(SerializedFileWriter::new(Vec::new(), schema, properties)?)
}

/// Where a file has its checksum, and what should stand there.
fn checksum(bytes: &[u8]) -> Option<(usize, String)> {
    let place = memchr::memmem::rfind(bytes, SEAL.as_bytes())? + SEAL.len();
    let (mut crc, rest) = (flate2::Crc::new(), bytes.get(place + BLANK.len()..)?);
    for piece in [&bytes[..place], BLANK.as_bytes(), rest] {
        crc.update(piece);
    }
    Some((place, format!("{:08x}", crc.sum())))
}

/// A file of ours that is whole, and of a version that we read.
pub struct Decoder(SerializedFileReader<Bytes>);

impl Decoder {
    pub fn new(bytes: Vec<u8>) -> Result<Self> {
        ensure!(
            bytes.ends_with(b"PAR1"),
            "it is cut short, or is no Parquet file"
        );
        let is_whole = checksum(&bytes).map(|(at, sum)| bytes[at..].starts_with(sum.as_bytes()));
        ensure!(
            is_whole != Some(false),
            "it is damaged, or another program has rewritten it: its checksum is wrong"
        );
        let file = Self(SerializedFileReader::new(bytes.into()).context("it is damaged")?);
        let Some(version) = file.value(VERSION_KEY) else {
            let why = "it is a Parquet file that optrace did not write";
            bail!(NotATrace::Unread(why.to_owned()));
        };
        ensure!(
            version.parse() == Ok(VERSION),
            "it is in optrace's Parquet format {version:.20}; upgrade optrace to read it"
        );
        ensure!(is_whole.is_some(), "it is damaged: it has no checksum");
        Ok(file)
    }

    fn value(&self, key: &str) -> Option<&str> {
        let pairs = self.0.metadata().file_metadata().key_value_metadata()?;
        pairs.iter().find(|it| it.key == key)?.value.as_deref()
    }

    pub fn heading(&self) -> Heading<'_> {
        let value = |key| self.value(key).unwrap_or_default();
        Heading {
            guid: value(GUID_KEY),
            name: value(NAME_KEY),
            tables: value(TABLES_KEY).split_whitespace().collect(),
        }
    }

    pub fn rows(&self) -> u64 {
        self.0.metadata().file_metadata().num_rows().unsigned_abs()
    }

    pub fn groups(&self) -> usize {
        self.0.num_row_groups()
    }

    pub fn each<R: Row>(&self, mut take: impl FnMut(R) -> Result<()>) -> Result<()> {
        (0..self.groups()).try_for_each(|index| self.each_of_group(index, &mut take))
    }

    pub fn each_of_group<R: Row>(
        &self,
        index: usize,
        mut take: impl FnMut(R) -> Result<()>,
    ) -> Result<()> {
        let group = self.0.get_row_group(index)?;
        ensure!(
            group.metadata().num_rows() <= MOST_GROUP_ROWS,
            "it has a group of more than {MOST_GROUP_ROWS} rows"
        );
        let earlier = self.0.metadata().row_groups()[..index].iter();
        let mut number = earlier.fold(0_i64, |sum, it| sum.wrapping_add(it.num_rows()));
        R::read(&*group, |row| {
            number = number.wrapping_add(1);
            take(row).with_context(|| format!("row {number}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    cells::tables! {
        Earlier in "earlier" {
            number: u64 = Delta,
        }

        Later in "later" {
            text: Option<String> = Plain,
            number: u64 = Delta,
        }
    }

    fn encode<R: Row>(rows: impl IntoIterator<Item = R>) -> Vec<u8> {
        let mut encoder = Encoder::new("guid");
        rows.into_iter().for_each(|row| encoder.push(row).unwrap());
        let heading = Heading {
            guid: "guid",
            name: "name",
            tables: Vec::new(),
        };
        encoder.finish(&heading).unwrap()
    }

    fn numbers(bytes: Vec<u8>) -> Result<Vec<u64>> {
        let mut numbers = Vec::new();
        Decoder::new(bytes)?.each(|row: Earlier| {
            numbers.push(row.number);
            Ok(())
        })?;
        Ok(numbers)
    }

    #[test]
    fn any_numbers_come_back_from_several_groups() {
        let extremes = [0, u64::MAX, 1 << 63, 1, (1 << 63) - 1].into_iter();
        let written: Vec<_> = extremes.cycle().take(GROUP_ROWS + 7).collect();
        let rows = written.iter().map(|&number| Earlier { number });
        assert_eq!(numbers(encode(rows)).unwrap(), written);
    }

    #[test]
    fn a_new_column_is_passed_over_and_a_missing_one_is_named() {
        let later = Later {
            text: Some(format!("{SEAL}{BLANK}")),
            number: 7,
        };
        assert_eq!(numbers(encode([later])).unwrap(), [7]);
        let earlier = Decoder::new(encode([Earlier { number: 7 }])).unwrap();
        let error = earlier.each(|_: Later| Ok(())).unwrap_err();
        assert!(error.to_string().contains("no column `text`"), "{error}");
    }

    #[test]
    fn every_changed_bit_and_every_cut_is_refused() {
        let whole = encode((0..100).map(|number| Earlier { number }));
        for place in 0..whole.len() {
            assert!(numbers(whole[..place].to_vec()).is_err(), "{place}");
            for bit in 0..8 {
                let mut damaged = whole.clone();
                damaged[place] ^= 1 << bit;
                assert!(numbers(damaged).is_err(), "{place}, {bit}");
            }
        }
    }
}
