use proptest::prelude::*;
use rusqlite::types::Value;
use rusqlite::{Connection, params};
use tempfile::NamedTempFile;

use super::*;

type Rows = Vec<(i64, Vec<Value>)>;

/// The id's own column is stored as NULL.
const PLACES: [Option<usize>; 4] = [None, Some(0), None, Some(1)];
const ROOT: u32 = 2;

fn database(page_size: u32, rows: &[(i64, Value, Value)]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let connection = Connection::open(file.path()).unwrap();
    let start = format!(
        "PRAGMA page_size = {page_size}; PRAGMA synchronous = OFF;
         CREATE TABLE t (id INTEGER PRIMARY KEY, a, unread DEFAULT 'text', b); BEGIN"
    );
    connection.execute_batch(&start).unwrap();
    for (id, a, b) in rows {
        let sql = "REPLACE INTO t (id, a, b) VALUES (?, ?, ?)";
        connection.execute(sql, params![id, a, b]).unwrap();
    }
    connection.execute_batch("COMMIT").unwrap();
    file
}

fn queried(file: &NamedTempFile) -> rusqlite::Result<Rows> {
    Connection::open(file.path())?
        .prepare("SELECT id, a, b FROM t")?
        .query_map([], |row| {
            Ok((
                row.get(0)?,
                vec![owned(row.get_ref(1)?), owned(row.get_ref(2)?)],
            ))
        })?
        .collect()
}

fn owned(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Real(number) => Value::Real(number),
        ValueRef::Text(bytes) => Value::Text(bytes.escape_ascii().to_string()),
        ValueRef::Blob(bytes) => Value::Blob(bytes.to_vec()),
    }
}

fn values(row: Row) -> Option<(i64, Vec<Value>)> {
    let mut values = Vec::new();
    row.values(&PLACES, |_, value| values.push(owned(value)))?;
    Some((row.id, values))
}

fn scanned(pages: &Pages) -> Option<Rows> {
    let mut rows = Vec::new();
    Tree::new(pages, ROOT).scan(|row| values(row).map(|row| rows.push(row)))?;
    Some(rows)
}

fn integer() -> impl Strategy<Value = i64> {
    (any::<i64>(), 0..64).prop_map(|(number, shift)| number >> shift)
}

fn value() -> impl Strategy<Value = Value> {
    let bytes = |length| {
        (0..length)
            .map(|index: usize| (index % 251) as u8)
            .collect()
    };
    prop_oneof![
        Just(Value::Null),
        integer().prop_map(Value::Integer),
        (-1e9..1e9).prop_map(Value::Real),
        "[a-zé]{0,70}".prop_map(Value::Text),
        (0..9000_usize).prop_map(move |length| Value::Blob(bytes(length))),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 60, ..Default::default() })]

    #[test]
    fn rows_are_those_that_sqlite_gives(
        page_size in prop::sample::select(&[512, 1024, 4096, 65536][..]),
        rows in prop::collection::vec((integer(), value(), value()), 1..600),
    ) {
        let file = database(page_size, &rows);
        let (expected, pages) = (queried(&file).unwrap(), Pages::new(file.reopen().unwrap()));
        prop_assert_eq!(scanned(&pages), Some(expected.clone()));
        let mut tree = Tree::new(&pages, ROOT);
        let ids = expected.iter().map(|row| row.0).chain(rows.iter().flat_map(|row| [row.0, row.0 ^ 1]));
        for id in ids {
            let row = expected.iter().find(|row| row.0 == id);
            prop_assert_eq!(tree.find(id).and_then(values), row.cloned());
        }
    }
}

#[test]
fn a_damaged_page_is_refused_or_read_as_sqlite_reads_it() {
    let row = |id: i64| {
        (
            id * 3,
            Value::Integer(id << 20),
            Value::Blob(vec![7; if id == 9 { 900 } else { 20 }]),
        )
    };
    let file = database(512, &(1..40).map(row).collect::<Vec<_>>());
    let sound = std::fs::read(file.path()).unwrap();
    let (pages, mut refused) = (Pages::new(file.reopen().unwrap()), 0);
    for (at, &byte) in sound.iter().enumerate().skip(512) {
        for damaged in [byte ^ 1, byte ^ 0x80] {
            file.as_file().write_all_at(&[damaged], at as u64).unwrap();
            match scanned(&pages) {
                Some(rows) => assert_eq!(queried(&file).ok(), Some(rows), "byte {at}"),
                None => refused += 1,
            }
        }
        file.as_file().write_all_at(&[byte], at as u64).unwrap();
    }
    assert!(refused > 100);
}
