"""Leaves the spool folder of a process that was killed just before it took its lock."""

import os
import struct
from pathlib import Path

folder = Path(os.environ["OPTRACE_SPOOL"], f"{os.getpid()}-1")
folder.mkdir()
magic = int.from_bytes(b"optrace2", "big")
(folder / "draft").write_bytes(struct.pack("4Q96x", magic, os.getpid(), os.getppid(), 1))
(folder / "draft").rename(folder / "process")
