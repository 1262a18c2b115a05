"""Writes rocprofv3's rocpd database."""

import json
import os
import sqlite3
import time
import uuid
from pathlib import Path

from . import schema
from .options import is_at_least
from .process import CPU, GPU, GRID, PRODUCT, WORKGROUP, Process, Record

NODE = 2161


def new_guid() -> str:
    digits = f"{time.time_ns() // 1_000_000:012x}7{uuid.uuid4().hex[13:]}"
    return str(uuid.UUID(digits))


class Database:
    def __init__(self, process: Process, path: Path) -> None:
        self.process = process
        self.connection = sqlite3.connect(path)
        self.connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF")
        guid = new_guid()
        self.suffix = "_" + guid.replace("-", "_")
        self.strings: dict[str, int] = {}
        self.tracks: dict[tuple[int, str], int] = {}
        self.is_10 = is_at_least(process.release, "10.0")
        schema.create(self.connection, guid, self.suffix, self.is_10)
        version = schema.VERSION_IN_10 if self.is_10 else {"schema_version": "3"}
        for tag, value in {**version, "uuid": self.suffix, "guid": guid}.items():
            self.insert("metadata", tag=tag, value=value)

    def insert(self, table: str, **row: object) -> int:
        columns, marks = ", ".join(f'"{name}"' for name in row), ", ".join("?" * len(row))
        sql = f"INSERT INTO rocpd_{table}{self.suffix} ({columns}) VALUES ({marks})"
        return self.connection.execute(sql, list(row.values())).lastrowid or 0

    def owned(self, table: str, **row: object) -> int:
        return self.insert(table, nid=NODE, pid=self.process.pid, **row)

    def string(self, text: str) -> int:
        if text not in self.strings:
            self.strings[text] = self.insert("string", string=text)
        return self.strings[text]

    def event(self, category: str, own: int, parent: int, extdata: str = "{}") -> int:
        return self.insert(
            "event",
            category_id=self.string(category),
            stack_id=own,
            parent_stack_id=parent,
            correlation_id=0,
            extdata=extdata,
        )

    def describe_process(self) -> None:
        process, machine = self.process, os.uname()
        self.insert(
            "info_node",
            id=NODE,
            hash=NODE,
            machine_id="0" * 32,
            system_name=machine.sysname,
            hostname=machine.nodename,
            release=machine.release,
            version=machine.version,
            hardware_name=machine.machine,
            domain_name="(none)",
        )
        end = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        start = min((record.start for record in process.records), default=end) - 1000
        self.owned(
            "info_process",
            id=process.pid,
            ppid=process.ppid,
            init=start,
            fini=end,
            start=start,
            end=end,
            command=" ".join(process.command),
            environment=json.dumps(process.environment),
        )
        for tid in {process.pid} | {record.tid for record in process.records}:
            self.owned("info_thread", id=tid, ppid=process.ppid, tid=tid)
        self.owned("info_queue", id=0, name="Default Queue")
        self.owned("info_queue", id=1, name="Queue 0")
        self.owned("info_stream", id=0, name="Default Stream")

    def describe_agent(self, node: int, kind: str, name: str, product: str) -> None:
        self.owned(
            "info_agent",
            id=node,
            type=kind,
            absolute_index=node,
            logical_index=node,
            type_index=0,
            uuid=node,
            name=name,
            model_name="",
            vendor_name="AMD" if node == GPU else "CPU",
            product_name=product,
            user_name=product,
        )

    def describe_kernels(self) -> None:
        process = self.process
        self.owned("info_code_object", id=1, agent_id=GPU, uri=f"memory://{process.pid}")
        for symbol, dispatch in {each.text: each for each in process.of("dispatch")}.items():
            self.owned(
                "info_kernel_symbol",
                id=process.kernel_ids[symbol],
                code_object_id=1,
                kernel_name=symbol,
                display_name=process.kernel_name(dispatch),
                group_segment_size=0,
                private_segment_size=0,
                sgpr_count=16,
                arch_vgpr_count=8,
                accum_vgpr_count=0,
            )

    def add_call(self, call: Record) -> None:
        category = self.process.category(call)
        text = (
            call.text if is_at_least(self.process.release, "7.13") else call.text.replace(";", "")
        )
        extdata = json.dumps({"message": text}, ensure_ascii=False) if text else "{}"
        event = self.event(category, call.id, call.parent, extdata)
        if call.start != call.end:
            name = text if self.is_10 and text else call.name
            self.add_span("region", call, name_id=self.string(name), event_id=event)
            return
        key = (call.tid, category)
        if key not in self.tracks:
            self.tracks[key] = self.owned("track", tid=call.tid, name_id=self.string(category))
        self.insert("sample", track_id=self.tracks[key], timestamp=call.start, event_id=event)

    def add_span(self, table: str, record: Record, **row: object) -> None:
        self.owned(table, tid=record.tid, start=record.start, end=record.end, **row)

    def add_dispatch(self, dispatch: Record) -> int:
        event = self.event("KERNEL_DISPATCH", dispatch.id, dispatch.id)
        self.add_span(
            "kernel_dispatch",
            dispatch,
            id=dispatch.number,
            agent_id=GPU,
            kernel_id=self.process.kernel_ids[dispatch.text],
            dispatch_id=dispatch.number,
            queue_id=1,
            stream_id=0,
            private_segment_size=0,
            group_segment_size=0,
            **{"workgroup_size_x": WORKGROUP, "workgroup_size_y": 1, "workgroup_size_z": 1},
            **{"grid_size_x": GRID, "grid_size_y": 1, "grid_size_z": 1},
            region_name_id=self.string(""),
            event_id=event,
        )
        return event

    def add_copy(self, copy: Record) -> None:
        source, destination = copy.source_and_destination
        self.add_span(
            "memory_copy",
            copy,
            name_id=self.string(copy.name),
            dst_agent_id=destination,
            dst_address=0x7000,
            src_agent_id=source,
            src_address=0x1000,
            size=copy.size,
            stream_id=0,
            event_id=self.event("MEMORY_COPY", copy.id, copy.id),
        )

    def add_counters(self, events: dict[int, int]) -> None:
        """AMD's writer keeps the dispatches' events in an array, and aborts past its end."""
        process, last = self.process, max(events, default=0)
        for counter in process.counters:
            pmc = self.owned(
                "info_pmc",
                agent_id=GPU,
                target_arch="GPU",
                name=counter.name,
                symbol=counter.name,
                description=counter.description,
                component="rocm",
                value_type="ABS",
                block=counter.block,
                expression=counter.expression,
                is_constant=0,
                is_derived=bool(counter.expression),
            )
            for dispatch in (each for each, read in process.readings if read is counter):
                if dispatch.number > last:
                    raise IndexError(dispatch.number)
                share = process.value(counter, dispatch) / counter.instances
                for _ in range(counter.instances):
                    event = events.get(dispatch.number, 0)
                    self.insert("pmc_event", event_id=event, pmc_id=pmc, value=share)


def write(process: Process) -> list[Path]:
    path = process.output("results.db")
    database = Database(process, path)
    try:
        database.describe_process()
        database.describe_agent(CPU, "CPU", "CPU", "CPU")
        if process.fault != "no-gpu":
            database.describe_agent(GPU, "GPU", "gfx942", PRODUCT)
            database.describe_kernels()
        for call in process.of("hip") + process.of("marker", "control"):
            database.add_call(call)
        dispatches = process.traced or process.counted
        database.add_counters({each.number: database.add_dispatch(each) for each in dispatches})
        for copy in process.of("copy"):
            database.add_copy(copy)
    finally:
        database.connection.commit()
        database.connection.close()
    return [path]
