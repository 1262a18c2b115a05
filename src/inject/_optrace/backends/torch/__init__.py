"""The PyTorch backend. It does nothing until the program imports torch."""

from _optrace import imports, registry


def _instrument(_torch: object) -> None:
    from _optrace.backends.torch import session

    session.start()


# The launcher takes a process that has mapped torch, but not the agent, for one that ignores us.
registry.register(
    "torch", lambda: imports.after_import("torch", _instrument, first="_optrace.agent")
)
