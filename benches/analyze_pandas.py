"""What a user of pandas would write for `optrace analyze`: joins each kernel of a rocpd database
to its range, and sums kernels and host time over the tree of paths. Prints the tree as JSON."""

import sqlite3
import sys
from contextlib import closing

import pandas as pd

# SQLite picks the path out of the marker, which is faster than making a string of all of it.
# The offset keeps it from parsing the JSON once for each use.
RANGES = """
    SELECT stack_id, host_ns, substr(marker, 1, instr(marker || ':#', ':#') - 1) AS path
    FROM (SELECT stack_id, R.end - R.start AS host_ns,
                 json_extract(E.extdata, '$.message') AS marker
          FROM rocpd_region R JOIN rocpd_event E ON E.id = R.event_id LIMIT -1 OFFSET 0)
"""
KERNELS = """
    SELECT stack_id, K.end - K.start AS gpu_ns
    FROM rocpd_kernel_dispatch K JOIN rocpd_event E ON E.id = K.event_id
"""


def tree(file: str) -> pd.DataFrame:
    with closing(sqlite3.connect(file)) as database:
        ranges = pd.read_sql(RANGES, database, dtype={"path": "category"})
        kernels = pd.read_sql(KERNELS, database)
    host = ranges.groupby("path", observed=True).host_ns.agg(calls="size", host_ns="sum")
    owned = kernels.merge(ranges[["stack_id", "path"]], on="stack_id")
    own = owned.groupby("path", observed=True).gpu_ns.agg(kernels="size", gpu_ns="sum")
    # There are few paths. Each counts for itself and for all that are around it.
    around = [
        ["/".join(frames[: depth + 1]) for depth in range(len(frames))]
        for frames in own.index.str.split("/")
    ]
    below = own.reset_index(drop=True).assign(path=around).explode("path").groupby("path").sum()
    return host.join(below, how="outer").fillna(0).astype("int64")


if __name__ == "__main__":
    tree(sys.argv[1]).to_json(sys.stdout, orient="index")
