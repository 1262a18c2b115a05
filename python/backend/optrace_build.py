"""maturin's build backend, but its wheels run on any Linux with glibc 2.28.

By itself, maturin has pip build a wheel for this machine alone. zig links against the older glibc.
"""

from collections.abc import Mapping
from typing import Any

import maturin
from maturin import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """Arguments that the user gives to maturin replace ours."""
    words = maturin.get_maturin_pep517_args(config_settings)
    settings = {"maturin.build-args": words or ["--zig", "--compatibility", "manylinux_2_28"]}
    return str(maturin.build_wheel(wheel_directory, settings, metadata_directory))
