"""DataLoader workers under each start method, and a grandchild. Each has its own operator."""

import multiprocessing
import sys

import torch

loaders = []


class Items(torch.utils.data.Dataset):
    def __init__(self, operator):
        self.operator = operator

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return getattr(torch.ones(1), self.operator)().item()


def load(method, operator):
    loader = torch.utils.data.DataLoader(
        Items(operator),
        num_workers=1,
        multiprocessing_context=method,
        persistent_workers="persistent" in sys.argv,
    )
    loaders.append(loader)  # persistent workers are then ended with a signal, at the exit
    assert len(list(loader)) == 3


if __name__ == "__main__":
    torch.ones(1).tan()
    load("spawn", "sin")
    load("forkserver", "cos")
    with torch.profiler.record_function("around the fork"):
        child = multiprocessing.get_context("fork").Process(target=load, args=("fork", "exp"))
        child.start()
    child.join()
    assert child.exitcode == 0
