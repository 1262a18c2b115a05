"""Blocks that optrace cannot record whole, in a process with no torch. Each runs all the same."""

import contextlib
import ctypes
import io
import os
import signal
import sys
import time
import warnings

import optrace

driver = ctypes.CDLL(sys.argv[1])
driver.fake_init()
driver.fake_launch(b"unloaded", 0)
driver.fake_unload()
os.chdir(sys.argv[2])
warnings.simplefilter("error")


@contextlib.contextmanager
def saying(part):
    with contextlib.redirect_stderr(io.StringIO()) as said:
        yield
    assert part in said.getvalue() if part else not said.getvalue(), said.getvalue()


def launch(count):
    for _ in range(count):
        driver.fake_launch(b"kernel", 0)


def ledger(folder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = optrace.load(folder).ledger
    return found["kernels"], " ".join(found["problems"])


def wait_until_off():
    while driver.fake_is_tracing():
        time.sleep(0.01)


open("file", "w").close()
with saying("not recorded: cannot write to the output folder"), optrace.profile("file/a") as failed:
    launch(1)
try:
    failed.load()
    raise AssertionError("it has a trace")
except optrace.Error as error:
    assert "cannot write" in str(error)
with saying("the least is 1MB"), optrace.profile("small", max_size="1kB"):
    launch(1)
with saying("nothing was recorded"), optrace.profile("empty"):
    pass

with saying("it is being recorded in"), optrace.profile("outer"):
    launch(1)
    with optrace.profile("inner"):
        launch(2)
    if (child := os.fork()) != 0:
        os.waitpid(child, 0)
        launch(4)
if child == 0:
    os._exit(0)
assert ledger("outer") == (7, "") and os.listdir("inner") == []

with saying("is partial: recording stopped early"), optrace.profile("ended") as block:
    launch(3)
    block._collector.send_signal(signal.SIGTERM)
    wait_until_off()
    launch(1)
assert ledger("ended")[0] == 3

with saying("recovers"), optrace.profile("killed") as block:
    launch(5)
    block._collector.kill()
assert ledger("killed") == (5, "")

with saying("size limit"), optrace.profile("full", max_size="1MB"):
    while driver.fake_is_tracing():
        launch(100)
assert "recording stopped early" in ledger("full")[1]

descriptors = os.listdir("/proc/self/fd")
for count in (1, 2):
    with contextlib.redirect_stderr(io.StringIO()), optrace.profile("again") as block:
        launch(count)
    assert [(it["name"], it["calls"]) for it in block.load().kernels] == [("kernel", count)]
assert ledger("again") == (3, "") and os.listdir("/proc/self/fd") == descriptors
print("done")
