"""What a process that was started without optrace has in the place of our variables."""

import os

# Those of its latest run. They stay out of its environment, which its children would inherit.
late: dict[str, str] = {}
# The tiers start on a thread of our own, while the program goes on.
is_attached = False


def environment() -> dict[str, str]:
    return {**os.environ, **late}


def details() -> list[str]:
    """The optional kinds of record that the run asks for."""
    return environment().get("OPTRACE_DETAILS", "").split(",")
