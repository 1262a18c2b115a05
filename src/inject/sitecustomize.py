"""Python runs this at start-up, because `optrace profile` puts its folder on PYTHONPATH."""

import os
import sys


def _cache_bytecode(folder: str) -> None:
    """Many containers turn bytecode files off, and every Python would compile our modules anew.

    The folder is optrace's own cache, so nothing is written among the user's files.
    """
    cached = __spec__ and __spec__.cached
    is_off = sys.dont_write_bytecode and not getattr(sys, "pycache_prefix", None)
    if is_off and cached and not os.path.exists(cached):
        import compileall

        compileall.compile_dir(folder, quiet=2)


def _enter() -> None:
    folder = os.path.dirname(__file__)
    try:
        _cache_bytecode(folder)
        from _optrace import startup

        startup.start()
    except Exception as error:
        sys.stderr.write(f"optrace: warning: process {os.getpid()} is not recorded: {error!r}\n")

    # Leave sys.path as it would be without us; an outer `optrace profile` has an entry too.
    sys.path[:] = [
        entry
        for entry in sys.path
        if entry != folder and not os.path.exists(os.path.join(entry, "liboptrace_agent.so"))
    ]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the user's own, which we were hiding
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


_enter()
