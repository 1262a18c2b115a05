"""Damages a kept run of the harness: `python examples/lose_operator.py KEPT OPERATOR`.

It deletes an operator, and all that it called, from the profiler's databases. The run then looks
like that of a profiler which loses records. See docs/tutorial.md.
"""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path


def delete_ranges(database: Path, operator: str) -> int:
    with closing(sqlite3.connect(database)) as connection, connection:
        # In rocpd, `rocpd_region` is a view of a table whose name ends in the database's id.
        query = "SELECT value FROM rocpd_metadata WHERE tag = 'uuid'"
        (suffix,) = connection.execute(query).fetchone()
        # A marker is a range's whole path. A name there ends in `/`, or in `:#` if it is the last.
        return connection.execute(
            f'DELETE FROM "rocpd_region{suffix}" WHERE id IN '
            "(SELECT id FROM regions WHERE instr(extdata, ?) OR instr(extdata, ?))",
            (f"/{operator}/", f"/{operator}:#"),
        ).rowcount


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit("usage: python lose_operator.py KEPT OPERATOR")
    kept, operator = sys.argv[1:]
    databases = Path(kept).glob("attempts/*/profile/*.db")
    deleted = sum(delete_ranges(database, operator) for database in databases)
    if deleted == 0:
        sys.exit(f"no database in {kept}/attempts has a call of {operator} inside another range")
    print(f"deleted {deleted} ranges")


if __name__ == "__main__":
    main()
