"""Each argument is the name of a range, a class, a layer and a source file, one inside another."""

import os
import sys

import torch

for name in sys.argv[1:]:
    inner = type(name, (torch.nn.Module,), {"forward": lambda _, x: x.neg()})()
    outer = torch.nn.Sequential()
    outer.add_module(name, inner)
    with torch.profiler.record_function(name):
        eval(compile("outer(torch.ones(1))", f"/{name.replace('/', '')}.py", "eval"))

with torch.profiler.record_function(b"bad \xff"):
    eval(compile("torch.nn.Identity()(1)", os.fsdecode(b"/bad \xff.py"), "eval"))
