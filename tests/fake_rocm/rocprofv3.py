"""Stands in for AMD's rocprofv3 on a machine without its GPU. See README.md beside this file."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from standin import counters, options
from standin.options import Turns, fatal

SOURCE = Path(__file__).resolve().parent
LIBRARIES = SOURCE.parent / "lib"
RELEASE = os.environ.get("FAKE_ROCM", "7.2")
FAULT = os.environ.get("FAKE_ROCM_FAULT", "")


def counter_settings(turns: Turns) -> dict[str, str]:
    """Includes what the tool library says at the first dispatch, which is when AMD's checks."""
    lines = ["pmc: " + " ".join(group) for group in turns.groups]
    groups = [counters.names_in(line) for line in lines]
    names = sorted({name for group in groups for name in group})
    found = counters.known(names)
    warnings = []
    if FAULT == "no-permission" and RELEASE != "6.4":
        warnings.append(
            "Device 5998 could not be locked for profiling due to lack of permissions (capability "
            "SYS_PERFMON). PMC Counters may be inaccurate and System Counter Collection will be "
            "degraded."
        )
    if missing := [name for name in names if name not in counters.ALL]:
        warnings.append(
            f"Unable to find all counters for agent 1 (gpu-0, gfx942) in [{', '.join(names)}]. "
            f"Found: [{', '.join(counter.name for counter in found)}]"
            + (f". Missing: [{', '.join(missing)}]" if RELEASE != "6.4" else "")
        )
    refusal = (
        "Could not construct profile cfg failed with error code 38: "
        "Request exceeds the capabilities of the hardware to collect"
    )
    fit = all(counters.fit_one_pass(counters.known(group)) for group in groups)
    return {
        "ROCPROF_COUNTER_COLLECTION": "1",
        "ROCPROF_COUNTER_GROUPS" if lines[1:] else "ROCPROF_COUNTERS": "\n".join(lines),
        "ROCPROF_COUNTER_GROUPS_INTERVAL": str(turns.interval),
        "STANDIN_WARNINGS": "\n".join(warnings),
        "STANDIN_REFUSAL": "" if fit else refusal,
    }


def environment(flags: argparse.Namespace, folder: str, pmc: Turns) -> dict[str, str]:
    everything = flags.runtime_trace or flags.sys_trace
    tool = LIBRARIES / "librocprofiler-sdk-tool.so"
    preloaded = str(tool)
    if flags.marker_trace or everything:
        preloaded += f":{LIBRARIES}/librocprofiler-sdk-roctx.so"
    settings = {
        "OUTPUT_PATH": os.path.join(flags.output_directory or os.getcwd(), folder),
        "OUTPUT_FILE_NAME": flags.output_file,
        "OUTPUT_FORMAT": ",".join(flags.output_format),
        "MARKER_API_TRACE": (flags.marker_trace or everything) and "1",
        "KERNEL_TRACE": (flags.kernel_trace or everything) and "1",
        "MEMORY_COPY_TRACE": (flags.memory_copy_trace or everything) and "1",
        "HIP_RUNTIME_API_TRACE": (flags.hip_trace or flags.hip_runtime_trace or everything) and "1",
        "DEMANGLE_KERNELS": flags.mangled_kernels and "0",
        "SIGNAL_HANDLERS": flags.disable_signal_handlers and "0",
        "SELECTED_REGIONS": flags.selected_regions and "1",
        "KERNEL_FILTER_INCLUDE_REGEX": flags.kernel_include_regex,
        "KERNEL_FILTER_EXCLUDE_REGEX": flags.kernel_exclude_regex,
        "LOG_LEVEL": flags.log_level,
    }
    result = dict(os.environ)
    result |= {f"ROCPROF_{name}": value for name, value in settings.items() if value}
    result |= counter_settings(pmc) if any(pmc.groups) else {}
    result["STANDIN_RELEASE"] = RELEASE
    result["STANDIN_PYTHON"] = sys.executable
    result["STANDIN_WRITER"] = str(SOURCE / "write.py")
    for name, value in [
        ("LD_PRELOAD", preloaded),
        ("LD_LIBRARY_PATH", LIBRARIES),
        ("ROCP_TOOL_LIBRARIES", tool),
    ]:
        result[name] = f"{result.get(name, '')}:{value}".strip(":")
    return result


def print_version() -> None:
    for key, value in [
        ("version", {"7.0": "1.0.0", "10.0": "1.3.0"}.get(RELEASE, "1.1.0")),
        ("git_revision", "stand-in"),
        ("system_name", "Linux"),
        ("rocm_version", f"{RELEASE}.0"),
    ]:
        print(f"    {key:>16}: {value}")


def list_counters(flags: argparse.Namespace) -> None:
    text = "" if FAULT == "no-gpu" else counters.listing(old=RELEASE == "6.4")
    if flags.output_directory or flags.output_file:
        name = f"{flags.output_file or os.getpid()}_list_avail.txt"
        file = Path(flags.output_directory or ".", name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    else:
        print(text, end="", flush=True)


def main(words: list[str]) -> None:
    if RELEASE not in options.RELEASES or FAULT not in ["", *options.FAULTS]:
        fatal(f"the stand-in plays releases {options.RELEASES} and faults {options.FAULTS}")
    if log := os.environ.get("FAKE_ROCM_LOG"):
        with open(log, "a") as file:
            print(json.dumps(words), file=file)
    flags, command = options.parse(words, RELEASE)
    if flags.version:
        return print_version()
    if flags.list_avail:
        list_counters(flags)
        if not command:
            return
    if not command:
        fatal("No application provided")
    if unplayed := set(flags.output_format) - {"rocpd", "csv"}:
        fatal(f"the stand-in does not write {', '.join(unplayed)}")
    if FAULT == "exit":
        fatal("Failed to resolve path. 'librocprofiler-sdk-tool.so' does not exist")
    passes = options.passes(flags, RELEASE)
    if len(passes) == 1:
        os.execvpe(command[0], command, environment(flags, *passes[0]))
    for folder, pmc in passes:
        try:
            subprocess.check_call(command, env=environment(flags, folder, pmc))
        except (OSError, subprocess.CalledProcessError) as error:
            fatal(str(error))


if __name__ == "__main__":
    main(sys.argv[1:])
