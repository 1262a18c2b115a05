"""Checks `optrace.load` on recordings. With `frames` it needs pandas and Polars."""

import gzip
import html
import json
import os
import sqlite3
import sys
import tempfile
import warnings
from pathlib import Path

import optrace

golden = Path(__file__).parents[2] / "golden/slow-steps"
os.chdir(tempfile.mkdtemp(dir=sys.argv[1]))
Path("-a b.db").write_bytes(gzip.decompress((golden / "host_sync.db.gz").read_bytes()))
warnings.simplefilter("error")
trace = optrace.load("-a b.db")
assert not {"torch", "pandas", "polars"} & sys.modules.keys()

assert [step["index"] for step in trace.steps] == [0, 1]
for step in trace.steps:
    for names in ("input forward backward optimizer other", "compute communication copy idle"):
        assert sum(step[f"{name}_ns"] for name in names.split()) == step["wall_ns"] > 0
assert (trace.findings[0]["cause"], trace.findings[0]["location"]) == (
    "host_sync",
    "slow_job.py:120",
)
database = sqlite3.connect("./-a b.db")
count, ns = database.execute("SELECT count(*), sum(duration) FROM kernels").fetchone()
kernels = trace.kernels.to_dict()
assert (sum(kernels["calls"]), sum(kernels["total_ns"])) == (count, ns)
assert all(it["min_ns"] * it["calls"] <= it["total_ns"] for it in trace.kernels)
assert sum(it["gpu_ns"] for it in trace.operators if it["depth"] == 0) == ns
assert {it["layer"]: it["forward_kernels"] for it in trace.layers}["blocks"] == 40

second = optrace.load(Path("-a b.db"), steps=1, operator=["aten::mm", "aten::addmm"])
assert [step["index"] for step in second.steps] == [1]
assert 0 < sum(second.kernels.to_dict()["calls"]) < count / 2
assert len(optrace.load("-a b.db", steps=0).steps) == 1
healthy = optrace.load(golden / "healthy.db.gz")
assert healthy.findings == [] and healthy.findings.to_dict()["cause"] == []

here = os.getcwd()
os.chdir("/")
assert "Host sync at slow_job.py:120" in trace.text()
framed = html.unescape(trace._repr_html_().split('"')[3])
assert framed.replace('<base href="about:srcdoc">', "") == trace.html() != framed
assert "&lt;b&gt;" in optrace.Table([{"name": "<b>"}])._repr_html_()
os.chdir(here)

for arguments, cause in [({"path": "absent"}, "absent"), ({"path": ".", "steps": 9}, "0 to 1")]:
    try:
        optrace.load(**arguments)
        raise AssertionError(arguments)
    except optrace.Error as error:
        assert cause in str(error), error

(suffix,) = database.execute("SELECT value FROM rocpd_metadata WHERE tag = 'uuid'").fetchone()
with database:
    database.execute(
        f"INSERT INTO `rocpd_metadata{suffix}` (tag, value) VALUES ('optrace.problem', 'a gap')"
    )
try:
    optrace.load(".")
    raise AssertionError("no warning")
except optrace.PartialTraceWarning as warning:
    assert "a gap" in str(warning), warning

if "frames" in sys.argv:
    for table in (trace.steps, trace.layers, trace.operators, trace.kernels, healthy.findings):
        shape = len(table), len(table.columns)
        assert table.to_pandas().shape == table.to_polars().shape == shape
    assert trace.kernels.to_pandas().total_ns.sum() == ns
    assert trace.kernels.to_polars()["total_ns"].sum() == ns
print(json.dumps(trace.ledger["kernels"]))
