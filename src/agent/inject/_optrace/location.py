"""The user's line is that of the innermost frame outside this package and every framework."""

from __future__ import annotations

import os

# The agent reads this list; see src/agent/python/call_site.rs.
roots = [os.fsencode(os.path.dirname(__file__) + os.sep)]


def add_root(folder: str) -> None:
    root = os.fsencode(os.path.join(folder, ""))
    if root not in roots:
        roots.append(root)
