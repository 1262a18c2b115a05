"""Sums each rank's kernels with Dask, and prints rows of JSON: `python kernels_by_rank.py FOLDER`.

It starts a cluster on this machine. For another, hand `Client` the address of its scheduler.
"""

import sys
from pathlib import Path
from typing import Any

import dask.dataframe as dd
from dask.distributed import Client, LocalCluster


def table(folder: Path, name: str, *columns: str) -> Any:
    files = sorted(str(file) for file in folder.rglob(f"{name}.parquet"))
    if not files:
        sys.exit(f"{folder} holds no {name}.parquet")
    return dd.read_parquet(files, columns=["process", *columns])


def kernels_by_rank(folder: Path) -> Any:
    processes = table(folder, "process", "rank").compute()
    if not processes.process.is_unique:
        sys.exit(f"{folder} holds a process twice; remove all but one of its folders")
    kernels = table(folder, "kernels-*", "config", "duration")
    kernels = kernels.assign(calls=1, total_ns=kernels.duration.clip(lower=0))
    # Only sums leave the worker that read a file.
    sums = kernels.groupby(["process", "config"])[["calls", "total_ns"]].sum().reset_index()
    named = sums.merge(table(folder, "configs-*", "config", "name"), on=["process", "config"])
    named = named.merge(processes, on="process")
    totals = named.groupby(["rank", "name"], dropna=False)[["calls", "total_ns"]].sum()
    return totals.compute().reset_index().astype({"rank": "Int64"})


def main(folder: str) -> None:
    cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster):
        totals = kernels_by_rank(Path(folder).resolve())
    totals = totals.sort_values(["rank", "total_ns", "name"], ascending=[True, False, True])
    print(totals.to_json(orient="records", lines=True), end="")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
