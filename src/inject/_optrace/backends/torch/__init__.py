"""The PyTorch backend. It does nothing until the program imports torch."""

from _optrace import imports, registry


def _instrument(_torch: object) -> None:
    from _optrace.backends.torch import session

    session.start()


registry.register("torch", lambda: imports.after_import("torch", _instrument))
