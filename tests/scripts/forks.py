"""Each process calls an operator that no other calls, on the device named by the argument."""

import multiprocessing
import sys

import torch


def call(name):
    getattr(torch.ones(1, device=sys.argv[1]), name)()


if __name__ == "__main__":
    torch.ones(1).tan()
    for method, name in [("fork", "sin"), ("spawn", "cos")]:
        child = multiprocessing.get_context(method).Process(target=call, args=(name,))
        child.start()
        child.join()
        assert child.exitcode == 0
    call("exp")
