//! Joins a table of records to `rocpd_event` without SQLite's query engine, which would take most of
//! the time of reading a database.

use rusqlite::Connection;
use rusqlite::types::ValueRef;

use super::batch::Batch;
use crate::read::sqlite::{Pages, Tree};

pub struct Shortcut<'a> {
    pages: &'a Pages,
    records: Layout,
    events: Layout,
    /// The place of `event_id` in a row of the result.
    event_id: usize,
    width: usize,
}

struct Layout {
    root: u32,
    /// By the table's column: its place in a row of the result.
    places: Vec<Option<usize>>,
}

impl<'a> Shortcut<'a> {
    /// `columns` is the list of a `SELECT` whose first is the id. `None` if only SQLite can read it.
    pub fn new(
        connection: &Connection,
        pages: &'a Pages,
        [records, events]: [&str; 2],
        columns: &str,
    ) -> Option<Self> {
        let (mut own, mut joined, mut width) = (Vec::new(), Vec::new(), 1);
        for column in columns.split(',').skip(1) {
            match column.split_whitespace().next()?.split_once('.')? {
                ("x", name) => own.push((name, width)),
                (_, name) => joined.push((name, width)),
            }
            width += 1;
        }
        Some(Self {
            pages,
            records: Layout::new(connection, records, &own)?,
            events: Layout::new(connection, events, &joined)?,
            event_id: own.iter().find(|(name, _)| *name == "event_id")?.1,
            width,
        })
    }

    /// Adds rows to `batch`, and calls `pass_on` whenever it is full, until that gives `None`. The
    /// error is the number of rows that were added before it stopped.
    pub fn read(
        &self,
        batch: &mut Batch,
        mut pass_on: impl FnMut(&mut Batch) -> Option<()>,
    ) -> Result<(), u64> {
        let (mut events, mut rows) = (Tree::new(self.pages, self.events.root), 0);
        let scanned = Tree::new(self.pages, self.records.root).scan(|record| {
            batch.try_push(self.width, |row| {
                let mut event = ValueRef::Null;
                row.set(0, ValueRef::Integer(record.id));
                record.values(&self.records.places, |place, value| {
                    if place == self.event_id {
                        event = value;
                    }
                    row.set(place, value);
                })?;
                match event {
                    ValueRef::Null => Some(()),
                    ValueRef::Integer(id) => events
                        .find(id)?
                        .values(&self.events.places, |place, value| row.set(place, value)),
                    _ => None,
                }
            })?;
            rows += 1;
            if batch.is_full() {
                pass_on(batch)?;
            }
            Some(())
        });
        scanned.ok_or(rows)
    }
}

impl Layout {
    fn new(connection: &Connection, table: &str, wanted: &[(&str, usize)]) -> Option<Self> {
        // Without an index of its own, a primary key is what the rows are stored by.
        let sql = "SELECT rootpage FROM sqlite_master WHERE type = 'table' AND name = ?1
            AND EXISTS (SELECT 1 FROM pragma_table_xinfo(?1) WHERE name = 'id' AND pk)
            AND NOT EXISTS (SELECT 1 FROM pragma_index_list(?1) WHERE origin = 'pk')
            AND NOT EXISTS (SELECT 1 FROM pragma_table_xinfo(?1) WHERE hidden)";
        let root = connection.query_row(sql, [table], |row| row.get(0)).ok()?;
        // A column of reals stores some of them as whole numbers.
        let sql = "SELECT name, type LIKE '%REAL%' OR type LIKE '%FLOA%' OR type LIKE '%DOUB%'
            FROM pragma_table_xinfo(?) ORDER BY cid";
        let mut statement = connection.prepare(sql).ok()?;
        let columns = statement.query_map([table], |row| Ok((row.get(0)?, row.get(1)?)));
        let columns: Vec<(String, bool)> = columns.ok()?.collect::<Result<_, _>>().ok()?;
        let mut places = vec![None; columns.len()];
        for &(wanted, place) in wanted {
            let column = columns
                .iter()
                .position(|(name, is_real)| name == wanted && !is_real)?;
            places[column].replace(place).is_none().then_some(())?;
        }
        Some(Self { root, places })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EVENTS: &str =
        "CREATE TABLE e (id INTEGER PRIMARY KEY, text); INSERT INTO e VALUES (5, 'a'), (9, 'b')";
    const PLAIN: &str = "(id INTEGER PRIMARY KEY, event_id)";

    /// The rows that it gave, and whether those were all. `None` if it did not start.
    fn read(records: &str, values: &str) -> Option<(Vec<String>, bool)> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let connection = Connection::open(file.path()).unwrap();
        let sql = format!("{EVENTS}; CREATE TABLE x {records}; INSERT INTO x VALUES {values}");
        connection.execute_batch(&sql).unwrap();
        let (pages, mut batch) = (Pages::new(file.reopen().unwrap()), Batch::default());
        let shortcut = Shortcut::new(
            &connection,
            &pages,
            ["x", "e"],
            "x.id, e.text AS t, x.event_id",
        )?;
        let result = shortcut.read(&mut batch, |_| Some(()));
        let names = [const { String::new() }; 3];
        let rows: Vec<_> = batch
            .rows(&names)
            .map(|row| [0, 1, 2].map(|column| row.text(column).unwrap()).join(","))
            .collect();
        assert!(result.is_ok() || result == Err(rows.len() as u64));
        Some((rows, result.is_ok()))
    }

    #[test]
    fn a_plain_table_is_read_whole() {
        let rows = ["1,b,9", "2,,", "7,a,5"].map(String::from);
        assert_eq!(
            read(PLAIN, "(7, 5), (1, 9), (2, NULL)"),
            Some((rows.into(), true))
        );
    }

    #[test]
    fn it_stops_before_a_row_that_it_cannot_join() {
        for event in ["6", "10", "'5'", "5.0"] {
            let rows = read(PLAIN, &format!("(1, 9), (2, {event}), (3, 5)"));
            assert_eq!(rows, Some((vec!["1,b,9".to_owned()], false)), "{event}");
        }
    }

    #[test]
    fn other_tables_are_left_to_sqlite() {
        for table in [
            "(id, event_id)",
            "(id INT PRIMARY KEY, event_id)",
            "(id INTEGER PRIMARY KEY DESC, event_id)",
            "(id INTEGER PRIMARY KEY, event_id) WITHOUT ROWID",
            "(id INTEGER PRIMARY KEY, event_id REAL)",
            "(id INTEGER PRIMARY KEY, made AS (id), event_id)",
        ] {
            assert_eq!(read(table, "(1, 9)"), None, "{table}");
        }
    }
}
