//! Schema 3, exactly: AMD's tools may refuse any extra or differing table, view, column or default.

use std::fmt::Write;

const TABLES: &str = include_str!("tables.sql");

fn table_names() -> impl Iterator<Item = &'static str> {
    let heads = TABLES
        .lines()
        .filter_map(|line| line.strip_prefix("CREATE TABLE rocpd_"));
    heads.map(|head| head.trim_end_matches("$ ("))
}

/// The rows of `rocpd_metadata` that AMD's tools read. They pick their queries by the version, and
/// 3.0.0 is their later name for the first schema 3.
pub fn tags(guid: &str) -> [(&'static str, String); 6] {
    [
        ("schema_version", "3.0.0".to_owned()),
        ("schema_version_major", "3".to_owned()),
        ("schema_version_minor", "0".to_owned()),
        ("schema_version_patch", "0".to_owned()),
        ("uuid", suffix(guid)),
        ("guid", guid.to_owned()),
    ]
}

/// `table` is a name without `rocpd_` and the suffix.
pub fn has_table(table: &str) -> bool {
    table_names().any(|name| name == table)
}

/// What every table's name ends in.
pub fn suffix(guid: &str) -> String {
    format!("_{}", guid.replace('-', "_"))
}

/// The SQL that creates a process's set of tables.
pub fn tables(guid: &str) -> String {
    TABLES.replace('$', &suffix(guid)).replace('@', guid)
}

/// The SQL that creates the views over all sets.
pub fn views(guids: &[&str]) -> String {
    // SQLite unites at most 500 queries at one level.
    const MOST_UNITED: usize = 400;
    let mut sql = String::new();
    for table in table_names() {
        let select = |guid: &&str| format!("SELECT * FROM `rocpd_{table}{}`", suffix(guid));
        let mut parts: Vec<String> = guids.iter().map(select).collect();
        while parts.len() > MOST_UNITED {
            let nest = |some: &[String]| format!("SELECT * FROM ({})", some.join(" UNION ALL "));
            parts = parts.chunks(MOST_UNITED).map(nest).collect();
        }
        let _ = writeln!(
            sql,
            "CREATE VIEW `rocpd_{table}` AS {};",
            parts.join(" UNION ALL ")
        );
    }
    sql + include_str!("views.sql")
}
