"""Python runs this at start-up, because `--program` puts its folder on PYTHONPATH."""

import os
import sys


def _enter() -> None:
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    sys.path.insert(0, os.path.dirname(folder))
    from optrace_coverage import program

    del sys.path[0]
    program.start()
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the user's own, which we were hiding
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


_enter()
