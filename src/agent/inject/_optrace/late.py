"""Records a process that was started without optrace; see src/agent/late.rs.

`optrace.profile` calls this for a block of the program, and the listener for `optrace attach`.
"""

from __future__ import annotations

import _thread
import ctypes
import os
import sys

from _optrace import heap, hooks, settings, startup

_joining = _thread.allocate_lock()
os.register_at_fork(after_in_child=_joining._at_fork_reinit)  # type: ignore[attr-defined]
# Calls that can wait for the GPU, or for a thread that does, let go of the GIL.
_library = ctypes.CDLL(hooks.AGENT)
_library.optrace_join.restype = ctypes.c_char_p
for _name in ("open", "shares_cupti", "hold_window"):
    getattr(_library, f"optrace_{_name}").restype = ctypes.c_bool
_has_hooks = False


class RefusalError(Exception):
    """The text says why this process cannot be recorded now."""


def join(variables: dict[str, str], *, is_attached: bool) -> None:
    """Starts the tiers, unless an earlier run has. Nothing is recorded until `begin`."""
    global _has_hooks
    with _joining:
        spool, details = (os.fsencode(variables[f"OPTRACE_{it}"]) for it in ("SPOOL", "DETAILS"))
        if refusal := _library.optrace_join(spool, details, not is_attached):
            raise RefusalError(refusal.decode(errors="replace"))
        try:
            settings.late.update(variables)
            settings.is_attached = is_attached
            if not _has_hooks:
                startup.start_hooks()
                _has_hooks = True
            startup.select(startup.backends())
        except BaseException:
            leave()
            raise


def begin() -> None:
    from _optrace import agent  # it needs the hooks

    if not _library.optrace_open(_has_profiler()):
        raise RefusalError("optrace's own process has ended")
    agent.repeat_notes()
    for action in agent.at_late_start:
        action()


def start_cuda() -> None:
    """torch has just started CUDA."""
    _library.optrace_start_cuda(_has_profiler())


def leave() -> None:
    _library.optrace_leave()


def hold_window(*, begins: bool) -> bool:
    """Under `optrace profile`. Returns whether the run is in standby, and so has heeded this."""
    return bool(_library.optrace_hold_window(begins))


def _has_profiler() -> bool:
    """Whether torch.profiler has CUPTI to itself, and is recording or warming up."""
    kind = getattr(sys.modules.get("torch.autograd.profiler"), "profile", None)
    if kind is None or _library.optrace_shares_cupti() or not sys.modules["torch"].version.cuda:
        return False
    return any(
        getattr(it, "entered", False) and it.use_device == "cuda" and it.kineto_results is None
        for it in heap.instances(kind)
    )
