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
        # `compileall` would import many modules before the program does.
        loader = sys.modules["_frozen_importlib_external"].SourceFileLoader
        sys.dont_write_bytecode = False
        try:
            for parent, _, names in os.walk(os.path.join(folder, "_optrace")):
                for name in names:
                    if name.endswith(".py"):
                        loader(name, os.path.join(parent, name)).get_code(name)
            loader(__name__, __file__).get_code(__name__)
        finally:
            sys.dont_write_bytecode = True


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
