"""Kills the workload as its first ATen case starts."""

import os
import sys


def watch(frame, _event, _argument):
    if frame.f_code.co_name == "case_1":
        os.kill(os.getpid(), 9)


if sys.orig_argv[1].endswith("coverage_workload.py"):
    sys.setprofile(watch)
