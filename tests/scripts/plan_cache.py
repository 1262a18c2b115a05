"""Runs the workload in a kept folder, and prints cuFFT's limit of plans before and after."""

import runpy
import sys

import torch

folder = sys.argv.pop()
sys.path.insert(0, folder)
before = torch.backends.cuda.cufft_plan_cache.max_size
runpy.run_path(f"{folder}/coverage_workload.py", run_name="__main__")
print(before, torch.backends.cuda.cufft_plan_cache.max_size)
