"""Fills many spool segments from four threads, and outgrows the agent's table of names."""

import threading

import torch


def work():
    x = torch.ones(1)
    for _ in range(25_000):
        x.neg_()


threads = [threading.Thread(target=work) for _ in range(4)]
for thread in threads:
    thread.start()
for number in range(70_000):
    with torch.profiler.record_function(f"range {number}"):
        pass
for thread in threads:
    thread.join()
