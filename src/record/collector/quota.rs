//! The room that a run's databases have left. It does no I/O.

use bytesize::ByteSize;

use super::store::Store;
use crate::formats::rocpd::writer::Row;
use crate::protocol::settings::allowance;

/// The size of a database without records.
pub const EMPTY_DATABASE: u64 = 460_000;
/// What a row takes in a database besides its texts.
const ROW_BYTES: u64 = 160;
/// A page holds only whole rows, unless a row is larger than it.
const PAGE_BYTES: u64 = 16 << 10;
/// In a database, records are taken to grow tenfold until far more than this many bytes of them say otherwise.
const ASSUMED: Sample = Sample {
    read: 32 << 10,
    stored: 320 << 10,
};
/// The growth is that of about this many bytes of the latest records.
const SAMPLE_BYTES: u64 = 4 << 20;
/// Spool files that have been read are freed once they are this large together.
const LEAST_TO_FREE: u64 = 8 << 20;

/// That ends a part, and the next one repeats its paths.
const LEAST_TO_FREE_IN_PARQUET: u64 = 64 << 20;
/// A process and a row in Parquet, at more than they usually take.
const EMPTY_PARQUET: u64 = 16_000;
const PARQUET_ROW_BYTES: u64 = 16;

/// Bytes of records, and what they took in the databases.
#[derive(Default)]
struct Sample {
    read: u64,
    stored: u64,
}

pub struct Quota {
    store: Store,
    limit: u64,
    /// How many have a spool.
    pub processes: u64,
    /// The bytes that rows may still take. The launcher corrects it as it measures the files.
    pub room: u64,
    /// When recording stopped.
    pub stopped: Option<u64>,
    /// The bytes of records that have been read, by the processes' own count.
    pub settled: u64,
    /// The bytes of all rows so far.
    pub taken: u64,
    sample: Sample,
}

impl Quota {
    pub fn new(limit: u64, stopped: Option<u64>, store: Store) -> Self {
        Self {
            store,
            limit,
            processes: 1,
            room: u64::MAX,
            stopped,
            settled: 0,
            taken: 0,
            sample: Sample::default(),
        }
    }

    pub fn problem(&self) -> String {
        let limit = ByteSize(self.limit).display().si();
        allowance::reached(&format!("the size limit of {limit}"))
    }

    /// Less under a small limit, most of which the spool would otherwise take.
    pub fn least_to_free(&self) -> u64 {
        let least = match self.store {
            Store::Rocpd => LEAST_TO_FREE,
            Store::Parquet => LEAST_TO_FREE_IN_PARQUET.min(self.limit / 8 / self.processes),
        };
        least.min(self.limit / 32)
    }

    /// The bytes of a process's rows that are dropped together. Deleting more would hold up the rest.
    pub fn slice(&self) -> u64 {
        (self.limit / 16 / self.processes).clamp(32 << 10, 64 << 20)
    }

    /// With `--every`, what is kept free for the steps' times and for the step that is being recorded.
    pub fn reserve(&self) -> u64 {
        self.limit / 4
    }

    /// Whether old rows should make way, and if so, whether no step is recorded until they have.
    pub fn shortage(&self) -> Option<bool> {
        let wanted = self.reserve() + self.reserve() / 2;
        (self.room < wanted && self.stopped.is_none()).then(|| self.room < self.reserve())
    }

    /// An earlier stop stands.
    pub fn stop(&mut self, time: u64) {
        self.stopped = Some(self.stopped.map_or(time, |known| known.min(time)));
    }

    /// Returns whether there was room for a new database.
    pub fn take_database(&mut self) -> bool {
        let rest = self.room.checked_sub(match self.store {
            Store::Rocpd => EMPTY_DATABASE,
            Store::Parquet => EMPTY_PARQUET,
        });
        rest.map(|rest| self.room = rest).is_some()
    }

    /// Returns whether any room is left after this row.
    pub fn take_row(&mut self, row: &Row) -> bool {
        let bytes = match self.store {
            Store::Rocpd => {
                let bytes = ROW_BYTES + text_bytes(row) as u64;
                PAGE_BYTES.checked_div(PAGE_BYTES / bytes).unwrap_or(bytes)
            }
            Store::Parquet => PARQUET_ROW_BYTES,
        };
        self.sample.stored += bytes;
        self.taken += bytes;
        self.room = self.room.saturating_sub(bytes);
        self.room > 0
    }

    /// Counts the bytes of the records whose rows have just been taken.
    pub fn count_read(&mut self, bytes: u64) {
        self.settled += bytes;
        self.sample.read += bytes;
        while self.sample.read > SAMPLE_BYTES {
            self.sample.read /= 2;
            self.sample.stored /= 2;
        }
    }

    /// The bytes that one byte of records takes in a database. Deep paths make it far more than ten.
    pub fn growth(&self) -> u64 {
        let assumed = match self.store {
            Store::Rocpd => ASSUMED.stored,
            Store::Parquet => ASSUMED.read,
        };
        (self.sample.stored + assumed).div_ceil(self.sample.read + ASSUMED.read)
    }
}

fn text_bytes(row: &Row) -> usize {
    let range = match row {
        Row::Range(range) => range,
        Row::Memory(block) => return 90 + block.label.as_ref().map_or(0, |it| it.len()),
        _ => return 0,
    };
    let details = &range.details;
    let texts = [
        &details.overload,
        &details.layer,
        &details.shapes,
        &details.dtypes,
        &details.strides,
        &details.scalars,
        &details.source,
    ];
    let entries = texts.into_iter().flatten().map(|text| text.len() + 12);
    range.path.marker_bytes(&range.backend) + entries.sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parquet_is_not_taken_to_grow_and_its_spools_leave_most_of_the_limit() {
        let mut quotas = [Store::Rocpd, Store::Parquet].map(|it| Quota::new(1 << 30, None, it));
        assert_eq!(quotas.each_ref().map(Quota::growth), [10, 1]);
        quotas.iter_mut().for_each(|quota| quota.processes = 64);
        assert_eq!(
            quotas.each_ref().map(Quota::least_to_free),
            [8 << 20, 2 << 20]
        );
    }
}
