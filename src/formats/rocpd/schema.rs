//! Schema 3, exactly: AMD's tools may refuse any extra or differing table, view, column or default.

use std::fmt::Write;

/// Each table's columns, between the `id`, `guid` and `extdata` that nearly all have. `name>table`
/// is an integer that refers to that table's `id`, and a final `!` means NOT NULL.
const TABLES: [(&str, &str); 20] = [
    ("metadata", "tag TEXT!; value TEXT!"),
    ("string", "string TEXT NOT NULL UNIQUE ON CONFLICT ABORT"),
    (
        "info_node",
        "hash BIGINT NOT NULL UNIQUE; machine_id TEXT NOT NULL UNIQUE; system_name TEXT; hostname TEXT; \
         release TEXT; version TEXT; hardware_name TEXT; domain_name TEXT",
    ),
    (
        "info_process",
        "nid>info_node!; ppid INTEGER; pid INTEGER!; init BIGINT; fini BIGINT; start BIGINT; end BIGINT; \
         command TEXT; environment JSONB DEFAULT \"{}\"!",
    ),
    (
        "info_thread",
        "nid>info_node!; ppid INTEGER; pid>info_process!; tid INTEGER!; name TEXT; start BIGINT; end BIGINT",
    ),
    (
        "info_agent",
        "nid>info_node!; pid>info_process!; type TEXT CHECK (\"type\" IN ('CPU', 'GPU')); \
         absolute_index INTEGER; logical_index INTEGER; type_index INTEGER; uuid INTEGER; name TEXT; \
         model_name TEXT; vendor_name TEXT; product_name TEXT; user_name TEXT",
    ),
    ("info_queue", "nid>info_node!; pid>info_process!; name TEXT"),
    (
        "info_stream",
        "nid>info_node!; pid>info_process!; name TEXT",
    ),
    (
        "info_pmc",
        "nid>info_node!; pid>info_process!; agent_id>info_agent; \
         target_arch TEXT CHECK (\"target_arch\" IN ('CPU', 'GPU')); event_code INT; instance_id INTEGER; \
         name TEXT!; symbol TEXT!; description TEXT; long_description TEXT DEFAULT \"\"; component TEXT; \
         units TEXT DEFAULT \"\"; value_type TEXT CHECK (\"value_type\" IN ('ABS', 'ACCUM', 'RELATIVE')); \
         block TEXT; expression TEXT; is_constant INTEGER; is_derived INTEGER",
    ),
    (
        "info_code_object",
        "nid>info_node!; pid>info_process!; agent_id>info_agent; uri TEXT; load_base BIGINT; \
         load_size BIGINT; load_delta BIGINT; storage_type TEXT CHECK (\"storage_type\" IN ('FILE', 'MEMORY'))",
    ),
    (
        "info_kernel_symbol",
        "nid>info_node!; pid>info_process!; code_object_id>info_code_object!; kernel_name TEXT; \
         display_name TEXT; kernel_object INTEGER; kernarg_segment_size INTEGER; \
         kernarg_segment_alignment INTEGER; group_segment_size INTEGER; private_segment_size INTEGER; \
         sgpr_count INTEGER; arch_vgpr_count INTEGER; accum_vgpr_count INTEGER",
    ),
    (
        "track",
        "nid>info_node!; pid>info_process; tid>info_thread; name_id>string",
    ),
    (
        "event",
        "category_id>string; stack_id INTEGER; parent_stack_id INTEGER; correlation_id INTEGER; \
         call_stack JSONB DEFAULT \"{}\"!; line_info JSONB DEFAULT \"{}\"!",
    ),
    (
        "arg",
        "event_id>event!; position INTEGER!; type TEXT!; name TEXT!; value TEXT",
    ),
    (
        "pmc_event",
        "event_id>event; pmc_id>info_pmc!; value REAL DEFAULT 0.0",
    ),
    (
        "region",
        "nid>info_node!; pid>info_process!; tid>info_thread!; start BIGINT!; end BIGINT!; name_id>string!; event_id>event",
    ),
    (
        "sample",
        "track_id>track!; timestamp BIGINT!; event_id>event",
    ),
    (
        "kernel_dispatch",
        "nid>info_node!; pid>info_process!; tid>info_thread; agent_id>info_agent!; \
         kernel_id>info_kernel_symbol!; dispatch_id INTEGER!; queue_id>info_queue!; stream_id>info_stream!; \
         start BIGINT!; end BIGINT!; private_segment_size INTEGER; group_segment_size INTEGER; \
         workgroup_size_x INTEGER!; workgroup_size_y INTEGER!; workgroup_size_z INTEGER!; \
         grid_size_x INTEGER!; grid_size_y INTEGER!; grid_size_z INTEGER!; region_name_id>string; \
         event_id>event",
    ),
    (
        "memory_copy",
        "nid>info_node!; pid>info_process!; tid>info_thread; start BIGINT!; end BIGINT!; name_id>string!; \
         dst_agent_id>info_agent; dst_address INTEGER; src_agent_id>info_agent; src_address INTEGER; \
         size INTEGER!; queue_id>info_queue; stream_id>info_stream; region_name_id>string; event_id>event",
    ),
    (
        "memory_allocate",
        "nid>info_node!; pid>info_process!; tid>info_thread; agent_id>info_agent; \
         type TEXT CHECK (\"type\" IN ('ALLOC', 'FREE', 'REALLOC', 'RECLAIM')); \
         level TEXT CHECK (\"level\" IN ('REAL', 'VIRTUAL', 'SCRATCH')); start BIGINT!; end BIGINT!; \
         address INTEGER; size INTEGER!; queue_id>info_queue; stream_id>info_stream; event_id>event",
    ),
];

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
    TABLES.iter().any(|(name, _)| *name == table)
}

/// What every table's name ends in.
pub fn suffix(guid: &str) -> String {
    format!("_{}", guid.replace('-', "_"))
}

/// The SQL that creates all tables and views for one process.
pub fn statements(guid: &str) -> String {
    merged(&[guid])
}

/// The same for several processes, each with tables of its own.
pub fn merged(guids: &[&str]) -> String {
    // SQLite unites at most 500 queries at one level.
    const MOST_UNITED: usize = 400;
    let mut sql: String = guids.iter().map(|guid| tables(guid)).collect();
    for (table, _) in TABLES {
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

fn tables(guid: &str) -> String {
    let suffix = suffix(guid);
    let mut sql = String::new();
    for (table, own_columns) in TABLES {
        let mut columns = vec!["\"id\" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT".to_owned()];
        if table != "metadata" {
            columns.push(format!("\"guid\" TEXT DEFAULT \"{guid}\" NOT NULL"));
        }
        columns.extend(
            own_columns
                .split("; ")
                .map(|column| declare(column, &suffix)),
        );
        match table {
            "metadata" | "string" | "info_node" => {}
            "pmc_event" => columns.push("\"extdata\" JSONB DEFAULT \"{}\"".to_owned()),
            _ => columns.push("\"extdata\" JSONB DEFAULT \"{}\" NOT NULL".to_owned()),
        }
        let _ = writeln!(
            sql,
            "CREATE TABLE `rocpd_{table}{suffix}` ({});",
            columns.join(", ")
        );
    }
    sql
}

fn declare(column: &str, suffix: &str) -> String {
    let (column, required) = column
        .strip_suffix('!')
        .map_or((column, ""), |rest| (rest, " NOT NULL"));
    match column.split_once('>') {
        Some((name, target)) => format!(
            "\"{name}\" INTEGER{required} REFERENCES `rocpd_{target}{suffix}` (id) ON UPDATE CASCADE"
        ),
        None => format!("\"{}{required}", column.replacen(' ', "\" ", 1)),
    }
}
