"""Runs a query with DuckDB, and prints each row as JSON: `python query.py FOLDER QUERY.sql`."""

import json
import signal
import sys
from pathlib import Path

import duckdb


def main(folder: str, query: str) -> None:
    if not any(Path(folder).rglob("process.parquet")):
        sys.exit(f"{folder} holds no process.parquet; `optrace export --format parquet` makes one")
    connection = duckdb.connect()
    connection.execute("SET VARIABLE folder = ?", [folder])
    connection.execute(Path(__file__).with_name("views.sql").read_text())
    result = connection.sql(Path(query).read_text())
    for row in result.fetchall():
        print(json.dumps(dict(zip(result.columns, row, strict=True)), default=str))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        main(*sys.argv[1:])
    except (OSError, duckdb.Error) as error:
        sys.exit(str(error))
