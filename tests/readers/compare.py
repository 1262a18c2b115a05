"""Reads one trace's exports with other people's readers, and prints its totals if they all agree.

Each reader yields (category, name, start, end) for every record.
"""

import csv
import json
import re
import sqlite3
import sys
import zlib
from collections import Counter, defaultdict
from pathlib import Path

import otf2
import trace_processor
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as protos

CATEGORIES = ["hip_api", "marker_api", "kernel_dispatch", "memory_copy", "memory_allocation"]


def from_json(path):
    for process in json.loads(path.read_text())["rocprofiler-sdk-tool"]:
        strings = process["strings"]
        markers = {entry["key"]: entry["value"] for entry in strings["marker_api"]}
        for category in CATEGORIES:
            for record in process["buffer_records"][category]:
                name = strings["buffer_records"][record["kind"]]["operations"][record["operation"]]
                if category == "marker_api":
                    name = markers[record["correlation_id"]["internal"]]
                elif category == "kernel_dispatch":
                    symbol = process["kernel_symbols"][record["dispatch_info"]["kernel_id"]]
                    name = symbol["formatted_kernel_name"]
                yield category, name, record["start_timestamp"], record["end_timestamp"]


def from_csv(folder):
    columns = ["Function", "Function", "Kernel_Name", "Direction", "Operation"]
    for category, column in zip(CATEGORIES, columns, strict=True):
        for path in folder.glob(f"[0-9]*_{category.removesuffix('_dispatch')}_trace.csv"):
            with path.open(newline="") as file:
                for row in csv.DictReader(file):
                    times = int(row["Start_Timestamp"]), int(row["End_Timestamp"])
                    yield category, row[column].removeprefix("'"), *times


def from_rocpd(path):
    """Through AMD's views, which drop a row that lacks anything."""
    database = sqlite3.connect(path)
    assert database.execute("PRAGMA foreign_key_check").fetchall() == []
    sources = [
        "name, start, end FROM regions WHERE category LIKE 'HIP%'",
        "extdata ->> 'message', start, end FROM regions_and_samples WHERE category LIKE 'MARKER%'",
        "name, start, end FROM kernels",
        "name, start, end FROM memory_copies",
        "'MEMORY_ALLOCATION_' || replace(type, 'ALLOC', 'ALLOCATE'), start, end "
        "FROM memory_allocations",
    ]
    for category, source in zip(CATEGORIES, sources, strict=True):
        yield from database.execute(f"SELECT '{category}', {source}")


def from_perfetto(path, flows):
    """Adds the category of the launch and of the work to `flows`, by id."""
    bundles = protos.Trace.FromString(path.read_bytes()).packet
    trace = protos.Trace()
    for bundle in bundles:
        assert bundle.ByteSize() < 512_000
        trace.MergeFromString(zlib.decompress(bundle.compressed_packets))
    whole = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == whole, "it has fields that Perfetto does not know"
    names, stacks, pids, latest = {}, {}, set(), defaultdict(int)
    for packet in trace.packet:
        assert packet.trusted_packet_sequence_id == 1
        names |= {entry.iid: entry.name for entry in packet.interned_data.event_names}
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            assert track.uuid not in stacks
            stacks[track.uuid] = []
            if track.HasField("process"):
                assert track.process.pid not in pids
                pids.add(track.process.pid)
            else:
                assert track.thread.pid in pids or track.parent_uuid in stacks
        if not packet.HasField("track_event"):
            continue
        event, now = packet.track_event, packet.timestamp
        assert latest[event.track_uuid] <= now
        latest[event.track_uuid] = now
        if event.type != event.TYPE_SLICE_END:
            (category,) = event.categories
            notes = {note.name: note.string_value for note in event.debug_annotations}
            name = notes.get("message", names[event.name_iid])
            assert own_frame(name) == names[event.name_iid]
            stacks[event.track_uuid].append((category, name, now))
            for flow in [*event.flow_ids, *event.terminating_flow_ids]:
                flows[flow].append((category, now))
        if event.type != event.TYPE_SLICE_BEGIN:
            yield *stacks[event.track_uuid].pop(), now
    assert not any(stacks.values())


def from_trace_processor(path):
    """The records, and the number of flows."""
    slices, flows, faults = trace_processor.ask(
        path,
        "SELECT category, coalesce(extract_arg(arg_set_id, 'debug.message'), name) AS name, ts, "
        "ts + dur AS ends FROM slice",
        "SELECT id FROM flow",
        "SELECT name, value FROM stats WHERE severity != 'info' AND value > 0",
    )
    assert faults == [], faults
    return slices, len(flows)


def from_otf2(path):
    stacks = defaultdict(list)
    with otf2.reader.open(str(path)) as archive:
        for location, event in archive.events:
            assert location.group.system_tree_parent is not None
            if isinstance(event, otf2.events.Enter):
                ((attribute, category),) = event.attributes.items()
                assert attribute.name == "category"
                on_thread = location.type == otf2.LocationType.CPU_THREAD
                assert on_thread == category.endswith("_api")
                stacks[location].append((category, event.region.name, event.time))
            else:
                assert stacks[location][-1][1] == event.region.name
                yield *stacks[location].pop(), event.time
    assert not any(stacks.values())


def own_frame(name):
    if not re.search(r":#\d+@", name):
        return name
    frame = name.split(":#")[0].split("/")[-1]
    return frame.replace("%2F", "/").replace(":%23", ":#").replace("%25", "%")


def agree(what, records, expected):
    records, expected = Counter(records), Counter(expected)
    assert records == expected, (what, list(records - expected)[:3], list(expected - records)[:3])


folder = Path(sys.argv[1])
stored = list(from_json(folder / "json/trace_results.json"))
agree("csv", from_csv(folder / "csv"), stored)
agree("rocpd", from_rocpd(folder / "rocpd/trace_results.db"), stored)
# On a timeline, a record that ends before it starts takes no time.
timed = [(category, name, start, max(start, end)) for category, name, start, end in stored]
flows = defaultdict(list)
agree("perfetto", from_perfetto(folder / "perfetto/trace_results.pftrace", flows), timed)
for (launch, launched), (work, started) in flows.values():
    assert launch.endswith("_api") and not work.endswith("_api") and launched <= started
slices, followed = from_trace_processor(folder / "perfetto/trace_results.pftrace")
agree("trace processor", slices, timed)
assert followed == len(flows), (followed, len(flows))
unmarked = [(c, own_frame(name), a, b) for c, name, a, b in timed if a < b or c != "marker_api"]
agree("otf2", from_otf2(folder / "otf2/trace_results.otf2"), unmarked)

counts = Counter(record[0] for record in timed)
keys = ["calls", "markers", "kernels", "copies", "allocations"]
totals = {key: counts[category] for key, category in zip(keys, CATEGORIES, strict=True)}
totals["kernel_ns"] = sum(b - a for category, _, a, b in timed if category == "kernel_dispatch")
totals["kernels_with_a_flow"] = sum(work == "kernel_dispatch" for _, (work, _) in flows.values())
print(json.dumps(totals))
