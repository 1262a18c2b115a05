"""Python runs this at start-up, because `optrace profile` puts its folder on PYTHONPATH."""

import os
import sys


def _enter() -> None:
    folder = os.path.dirname(__file__)
    try:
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
