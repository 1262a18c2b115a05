"""Runs until optrace has freed some of its spool, and kills optrace.

What began before that ends after it: a range, and an autograd graph. A thread starts
recording only then, though its id is below that of one which has recorded.
"""

import contextlib
import glob
import os
import signal
import sqlite3
import threading
import time

import torch


def is_stored(thread):
    (file,) = glob.glob(f"{glob.escape(os.path.dirname(os.environ['OPTRACE_SPOOL']))}/*.db")
    with contextlib.closing(sqlite3.connect(file, timeout=60)) as database:
        sql = "SELECT count(*) FROM rocpd_info_thread WHERE tid = ?"
        return database.execute(sql, [thread.native_id]).fetchone() == (1,)


launcher = os.getppid()
first_segments = f"{os.environ['OPTRACE_SPOOL']}/{os.getpid()}-*/*.1"
late = threading.Event()
older = threading.Thread(target=lambda: late.wait() and torch.zeros(1))
newer = threading.Thread(target=torch.empty, args=[1])
older.start()
newer.start()
newer.join()
with torch.profiler.record_function("outer"):
    loss = torch.nn.Sequential(torch.nn.Tanh())(torch.ones(2, requires_grad=True)).sum()
    x, calls = torch.ones(2), 250_000
    for _ in range(calls):
        x.neg_()
    deadline = time.monotonic() + 120
    while glob.glob(first_segments) and time.monotonic() < deadline:
        time.sleep(0.05)
    print("kept" if glob.glob(first_segments) else "freed")
    late.set()
    older.join()
    for _ in range(5000):
        x.neg_()
    while not is_stored(older):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    os.kill(launcher, signal.SIGKILL)
    loss.backward()
