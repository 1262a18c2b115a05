"""Uses the stand-in CUPTI as a profiler would, and prints all that it gets.

Its output must be the same with and without optrace. Each kernel runs in a range with its name.
"""

import ctypes
import struct
import sys
import time
from ctypes import CFUNCTYPE, POINTER, byref, c_size_t, c_uint32, c_uint64, c_void_p

import torch
from fake_driver import driver

SERIAL, CONCURRENT, DRIVER_DOMAIN, LAUNCH = 3, 10, 1, 2
ROOM = 2 * 216  # two records
lent, received = {}, []


def ticks():
    """Not nanoseconds, and far from any clock of the system's."""
    return 3 * time.monotonic_ns() + 10**17


@CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
def request(address, size, most):
    buffer = ctypes.create_string_buffer(ROOM)
    address[0], size[0], most[0] = ctypes.addressof(buffer), ROOM, 0
    lent[address[0]] = buffer


@CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)
def complete(_context, _stream, address, _size, filled):
    buffer, record = lent.pop(address), c_void_p()
    while driver.cuptiActivityGetNextRecord(buffer, c_size_t(filled), byref(record)) == 0:
        kind, start, name = struct.unpack("I12xQ80xQ", ctypes.string_at(record, 112))
        received.append((kind, ctypes.string_at(name).decode() if name else "", start))


@CFUNCTYPE(None, c_void_p, c_uint32, c_uint32, c_void_p)
def on_call(first, domain, function, _data):
    print("callback", first, domain, function)


def launch(name, count=1):
    with torch.profiler.record_function(name):
        for _ in range(count):
            driver.fake_launch(name.encode(), 0)
        driver.fake_copy()


def session(name, kind, clock):
    print(name, driver.cuptiActivityRegisterCallbacks(request, complete))
    began = clock()
    print("enabled", driver.cuptiActivityEnable(kind))
    launch(name, 5)
    time.sleep(0.01)
    stamp = c_uint64()
    driver.cuptiGetTimestamp(byref(stamp))
    print("disabled", driver.cuptiActivityDisable(kind), began < stamp.value < clock())
    launch("between")
    # Kineto flushes only if this holds.
    print("flushed", bool(lent), driver.cuptiActivityFlushAll(1), bool(lent))
    print([(kind, name, began < start < stamp.value) for kind, name, start in received])
    received.clear()


launch("before")
if sys.argv[2:] == ["sampling"]:
    print(driver.cuptiPCSamplingEnable(None))
    launch("sampled")
    driver.cuptiPCSamplingDisable(None)
elif sys.argv[2:] == ["own layout"]:
    print(driver.cuptiActivityRegisterCallbacks_v2())
else:
    print("flushed", driver.cuptiActivityFlushAll(1))
    session("unsubscribed", CONCURRENT, time.time_ns)
    session("serial", SERIAL, time.time_ns)

    subscriber = c_void_p()
    print([driver.cuptiSubscribe(byref(subscriber), on_call, c_void_p(5)) for _ in range(2)])
    driver.cuptiEnableDomain(1, subscriber, DRIVER_DOMAIN)
    launch("watched")
    driver.cuptiEnableDomain(0, subscriber, DRIVER_DOMAIN)
    for on in (1, 0):  # Proton's lists of ids are padded with 0.
        driver.cuptiEnableCallback(on, subscriber, DRIVER_DOMAIN, 0)
        launch("padded")
    own_clock = CFUNCTYPE(c_uint64)(ticks)
    driver.cuptiActivityRegisterTimestampCallback(own_clock)
    session("subscribed", CONCURRENT, ticks)
    driver.cuptiEnableCallback(1, subscriber, DRIVER_DOMAIN, LAUNCH)
    launch("watched")
    print(driver.cuptiUnsubscribe(subscriber), driver.cuptiFinalize())
    torch.optim.SGD([torch.ones(1, requires_grad=True)]).step()
    session("again", CONCURRENT, time.time_ns)
launch("after")
