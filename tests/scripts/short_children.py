"""Runs children one after another, each of which calls 200 operators over a fifth of a second."""

import multiprocessing
import sys
import time

import torch


def work():
    x = torch.ones(1)
    for _ in range(200):
        x.neg_()
        time.sleep(0.001)


for _ in range(int(sys.argv[1])):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
