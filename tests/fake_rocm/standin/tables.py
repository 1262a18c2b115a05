"""Writes rocprofv3's CSV files."""

from collections.abc import Iterator
from pathlib import Path

from .process import CPU, GPU, GRID, PRODUCT, WORKGROUP, Process, Record

Row = dict[str, str | int | float]


def times(record: Record) -> Row:
    return {"Start_Timestamp": record.start, "End_Timestamp": record.end}


def agent(process: Process, node: int) -> str | int:
    return node if process.release == "6.4" else f"Agent {node}"


def stream(process: Process) -> Row:
    return {} if process.release == "6.4" else {"Stream_Id": 0}


RESOURCES: Row = {
    "LDS_Block_Size": 0,
    "Scratch_Size": 0,
    "VGPR_Count": 8,
    "Accum_VGPR_Count": 0,
    "SGPR_Count": 16,
}


def calls(process: Process, *kinds: str) -> Iterator[Row]:
    for call in process.of(*kinds):
        yield {
            "Domain": process.category(call),
            "Function": call.text if call.kind == "marker" else call.name,
            "Process_Id": process.pid,
            "Thread_Id": call.tid,
            "Correlation_Id": call.id,
            **times(call),
        }


def kernels(process: Process) -> Iterator[Row]:
    segments: Row = {"Private_Segment_Size": 0, "Group_Segment_Size": 0}
    for dispatch in process.traced:
        yield {
            "Kind": "KERNEL_DISPATCH",
            "Agent_Id": agent(process, GPU),
            "Queue_Id": 1,
            **stream(process),
            "Thread_Id": dispatch.tid,
            "Dispatch_Id": dispatch.number,
            "Kernel_Id": process.kernel_ids[dispatch.text],
            "Kernel_Name": process.kernel_name(dispatch),
            "Correlation_Id": dispatch.id,
            **times(dispatch),
            **(segments if process.release == "6.4" else RESOURCES),
            **{"Workgroup_Size_X": WORKGROUP, "Workgroup_Size_Y": 1, "Workgroup_Size_Z": 1},
            **{"Grid_Size_X": GRID, "Grid_Size_Y": 1, "Grid_Size_Z": 1},
        }


def counters(process: Process) -> Iterator[Row]:
    for dispatch, counter in process.readings:
        yield {
            "Correlation_Id": dispatch.id,
            "Dispatch_Id": dispatch.number,
            "Agent_Id": agent(process, GPU),
            "Queue_Id": 1,
            "Process_Id": process.pid,
            "Thread_Id": dispatch.tid,
            "Grid_Size": GRID,
            "Kernel_Id": process.kernel_ids[dispatch.text],
            "Kernel_Name": process.kernel_name(dispatch),
            "Workgroup_Size": WORKGROUP,
            **RESOURCES,
            "Counter_Name": counter.name,
            "Counter_Value": float(process.value(counter, dispatch)),
            **times(dispatch),
        }


def copies(process: Process) -> Iterator[Row]:
    for copy in process.of("copy"):
        source, destination = copy.source_and_destination
        yield {
            "Kind": "MEMORY_COPY",
            "Direction": copy.name,
            **stream(process),
            "Source_Agent_Id": agent(process, source),
            "Destination_Agent_Id": agent(process, destination),
            "Correlation_Id": copy.id,
            **times(copy),
        }


def agents(process: Process) -> Iterator[Row]:
    """Only the columns that say what each agent is; AMD's file has about fifty."""
    columns = "Node_Id Logical_Node_Id Agent_Type Name Vendor_Name Product_Name".split()
    yield dict(zip(columns, (CPU, CPU, "CPU", "CPU", "CPU", "CPU"), strict=True))
    if process.fault != "no-gpu":
        yield dict(zip(columns, (GPU, GPU, "GPU", "gfx942", "AMD", PRODUCT), strict=True))


def cell(value: str | int | float) -> str:
    """As in AMD's writer, a quote inside a text is not escaped."""
    if isinstance(value, str):
        return f'"{value}"'
    return f"{value:.6f}" if isinstance(value, float) else str(value)


def write(process: Process) -> list[Path]:
    files = []
    for kind, found in {
        "agent_info": agents(process),
        "kernel_trace": kernels(process),
        "hip_api_trace": calls(process, "hip"),
        "memory_copy_trace": copies(process),
        "marker_api_trace": calls(process, "marker", "control"),
        "counter_collection": counters(process),
    }.items():
        if rows := list(found):
            lines = [map(cell, rows[0]), *(map(cell, row.values()) for row in rows)]
            files.append(process.output(f"{kind}.csv"))
            files[-1].write_bytes("".join(",".join(line) + "\n" for line in lines).encode())
    return files
