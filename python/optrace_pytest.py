"""The pytest fixture `optrace_expect`. pytest loads this wherever the wheel is installed.

It stands outside the package, so that a test run which does not use it imports nothing more.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    import optrace

_SHOWN = 10


class Expect:
    """Records a block, and fails the test if the block exceeds a limit."""

    trace: optrace.Trace
    """That of the latest block, for assertions of your own."""

    def __init__(self, folders: pytest.TempPathFactory) -> None:
        self._folders = folders
        self._limits: tuple[int | None, int | None] = (None, None)

    def __call__(
        self, *, max_host_syncs: int | None = None, max_kernels: int | None = None
    ) -> Expect:
        """A missing or partial trace fails too. Without a GPU in use, a limit skips the test."""
        self._limits = (max_host_syncs, max_kernels)
        return self

    def __enter__(self) -> None:
        import optrace

        self._recording = optrace.profile(self._folders.mktemp("optrace")).__enter__()

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        __tracebackhide__ = True
        self._recording.__exit__()
        limits, self._limits = self._limits, (None, None)
        if error is not None:
            return
        self.trace = trace = _whole_trace(self._recording)
        if limits != (None, None) and not trace.report["gpu_traced"]:
            pytest.skip("optrace: no GPU is in use, so no limit can be exceeded")
        syncs = [
            (it["calls"], f"{it['name']} at {it['location'] or 'an unknown line'}")
            for it in trace.host_syncs
        ]
        kernels = [(it["calls"], it["name"][:120]) for it in trace.kernels]
        excess = _excess("host syncs", limits[0], syncs) + _excess("kernels", limits[1], kernels)
        if excess:
            pytest.fail("\n".join([*excess, f"More: optrace analyze {self._recording.folder}"]))


def _whole_trace(recording: optrace.Profile) -> optrace.Trace:
    __tracebackhide__ = True
    if recording.failure is not None:
        pytest.fail(f"optrace has no trace to check: {recording.failure}")
    trace = recording.load()
    if trace.ledger["partial"]:
        pytest.fail(f"optrace's trace is partial: {'; '.join(trace.ledger['problems'])}")
    return trace


def _excess(what: str, limit: int | None, rows: list[tuple[int, str]]) -> list[str]:
    """The lines that tell of it, or none."""
    total = sum(calls for calls, _ in rows)
    if limit is None or total <= limit:
        return []
    most = sorted(rows, reverse=True)[:_SHOWN]
    return [f"{what}: {total}, over the limit of {limit}", *(f"{n:8}  {text}" for n, text in most)]


@pytest.fixture  # type: ignore[untyped-decorator, unused-ignore]
def optrace_expect(tmp_path_factory: pytest.TempPathFactory) -> Expect:
    """`with optrace_expect(max_host_syncs=0, max_kernels=40):` checks a block's work on the GPU."""
    return Expect(tmp_path_factory)
