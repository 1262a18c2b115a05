"""The tables of rocpd's schema 3. A column that ends in `!` is NOT NULL."""

import sqlite3
from pathlib import Path

OWNED = "nid! pid! "
SPAN = OWNED + "tid start! end! "
TABLES = {
    "string": "string!",
    "info_node": "hash! machine_id! system_name hostname release version hardware_name domain_name",
    "info_process": "nid! ppid pid! init fini start end command environment!",
    "info_thread": "nid! ppid pid! tid! name start end",
    "info_agent": OWNED + "type absolute_index logical_index type_index uuid name model_name "
    "vendor_name product_name user_name",
    "info_queue": OWNED + "name",
    "info_stream": OWNED + "name",
    "info_pmc": OWNED + "agent_id target_arch event_code instance_id name! symbol! description "
    "long_description component units value_type block expression is_constant is_derived",
    "info_code_object": OWNED + "agent_id uri load_base load_size load_delta storage_type",
    "info_kernel_symbol": OWNED + "code_object_id! kernel_name display_name kernel_object "
    "kernarg_segment_size kernarg_segment_alignment group_segment_size private_segment_size "
    "sgpr_count arch_vgpr_count accum_vgpr_count",
    "track": "nid! pid tid name_id",
    "event": "category_id stack_id parent_stack_id correlation_id call_stack! line_info!",
    "arg": "event_id! position! type! name! value",
    "pmc_event": "event_id pmc_id! value",
    "region": OWNED + "tid! start! end! name_id! event_id",
    "sample": "track_id! timestamp! event_id",
    "kernel_dispatch": OWNED + "tid agent_id! kernel_id! dispatch_id! queue_id! stream_id! start! "
    "end! private_segment_size group_segment_size workgroup_size_x! workgroup_size_y! "
    "workgroup_size_z! grid_size_x! grid_size_y! grid_size_z! region_name_id event_id",
    "memory_copy": SPAN + "name_id! dst_agent_id dst_address src_agent_id src_address size! "
    "queue_id stream_id region_name_id event_id",
    "memory_allocate": OWNED + "tid agent_id type level start! end! address size! queue_id "
    "stream_id event_id",
}
# What ROCm 10.0 adds, as far as AMD's notes name it.
COLUMNS_IN_10 = dict.fromkeys(["kernel_dispatch", "memory_copy"], "graph_exec_id graph_node_id")
TABLES_IN_10 = {"graph_launch": SPAN + "graph_exec_id event_id"}
VERSION_IN_10 = {
    "schema_version": "3.0.3",
    "schema_version_major": "3",
    "schema_version_minor": "0",
    "schema_version_patch": "3",
}
TEXT = (
    "string machine_id hostname release version command type uri symbol description name units "
    "long_description component value_type block expression storage_type level target_arch"
).split()
JSON = "environment call_stack line_info extdata".split()


def definition(table: str, column: str) -> str:
    name = column.rstrip("!")
    if name in JSON:
        kind = "JSONB DEFAULT '{}'"
    elif name == "value":
        kind = "TEXT" if table == "arg" else "REAL"
    else:
        kind = "TEXT" if name in TEXT or name.endswith("_name") else "INTEGER"
    unique = " UNIQUE" * (name in ("string", "hash", "machine_id"))
    return f'"{name}" {kind}' + " NOT NULL" * column.endswith("!") + unique


def create(database: sqlite3.Connection, guid: str, suffix: str, is_10: bool) -> None:
    tables = {"metadata": ["tag TEXT NOT NULL", "value TEXT NOT NULL"]}
    for table, columns in (TABLES | TABLES_IN_10 if is_10 else TABLES).items():
        columns += f" {COLUMNS_IN_10.get(table, '')}" * is_10
        extra = {"string": "", "info_node": "", "pmc_event": "extdata"}.get(table, "extdata!")
        tables[table] = [f"guid TEXT DEFAULT '{guid}' NOT NULL"]
        tables[table] += [definition(table, column) for column in f"{columns} {extra}".split()]
    for table, definitions in tables.items():
        name = f"rocpd_{table}"
        body = ", ".join(["id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT", *definitions])
        database.execute(f"CREATE TABLE {name}{suffix} ({body})")
        database.execute(f"CREATE VIEW {name} AS SELECT * FROM {name}{suffix}")
    database.executescript(Path(__file__).with_name("views.sql").read_text())
