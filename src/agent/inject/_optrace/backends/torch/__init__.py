"""The PyTorch backend. It does nothing until the program imports torch."""

from _optrace import imports, registry
from _optrace.messages import warn

OLDEST_TORCH = (2, 6)


def _instrument(torch: object) -> None:
    version = getattr(torch, "__version__", "")
    if tuple(map(int, version.split(".")[:2])) < OLDEST_TORCH:
        warn(f"torch {version} is not supported: optrace needs 2.6 or later")
    from _optrace.backends.torch import session

    session.start()


registry.register("torch", lambda: imports.after_import("torch", _instrument))
