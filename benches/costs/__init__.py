"""The parts of `cost.py`. Only `worker`, `steps` and `profilers` import torch."""
