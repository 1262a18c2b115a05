"""Offers the agent layouts with one wrong field each, and prints those that it accepts."""

import os

import torch  # noqa: F401

from _optrace import hooks

hooks.start()  # as no backend is on

from _optrace import agent  # noqa: E402
from _optrace.backends.torch import native  # noqa: E402


def is_accepted(fields):
    """A child tries it, as the agent keeps the first layout that passes."""
    if (child := os.fork()) == 0:
        try:
            native._start_if_probed(" ".join(map("=".join, fields.items())).encode())
            native.require(agent.library.optrace_start_collectives, native.LIBRARY)
        except native.UnavailableError:
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 1), (status, fields)
    return status == 0


native._tell_dtypes()
row = dict(word.split("=") for word in native._known_layout().decode().split()[4:])
assert is_accepted(row)
for name, value in row.items():
    if name != "first_keys":
        wrong = [int(value) + change for change in (-8, 8) if int(value) + change > 0]
        if any(is_accepted(row | {name: str(each)}) for each in wrong):
            print(name)
