"""A project's own tests, on the stand-in driver. Each name says how that test must end."""

import ctypes
import os

driver = ctypes.CDLL(os.environ["OPTRACE_CUPTI"])


def launch(count):
    for _ in range(count):
        driver.fake_launch(b"gemm", 0)


def test_skipped_without_a_gpu(optrace_expect):
    import torch

    with optrace_expect(max_host_syncs=0):
        torch.ones(1).item()


def test_passed_at_the_limits(optrace_expect):
    driver.fake_init()
    driver.fake_synchronize(1)
    with optrace_expect(max_host_syncs=0, max_kernels=3):
        launch(3)
    assert optrace_expect.trace.kernels[0]["name"] == "gemm"


def test_failed_over_the_kernels(optrace_expect):
    with optrace_expect(max_kernels=3):
        launch(4)


def test_failed_by_a_sync(optrace_expect):
    with optrace_expect(max_host_syncs=1):
        for _ in range(2):
            driver.fake_synchronize(1)  # the wait


def test_failed_by_a_pageable_readback(optrace_expect):
    with optrace_expect(max_host_syncs=0):
        driver.fake_transfer(2, 3, 1, 0)


def test_failed_with_no_trace(optrace_expect):
    with optrace_expect(max_kernels=3):
        pass


def test_failed_with_lost_kernels(optrace_expect, monkeypatch):
    monkeypatch.setenv("FAKE_CUPTI", "forgetful")
    with optrace_expect(max_kernels=3):
        launch(4)
