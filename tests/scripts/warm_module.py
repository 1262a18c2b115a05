"""Prints, for each call of a module, whether optrace had a Python frame around it."""

import os
import sys
import traceback

import torch


class First(torch.nn.Module):
    def forward(self, *args, **kwargs):
        print(
            any("_optrace" in frame.filename for frame in traceback.extract_stack()), args, kwargs
        )


class Second(First):
    pass


module = First()
module(1)
module(2, key=3)
module.__class__ = Second
module()
module()
print(sys.dont_write_bytecode, os.path.exists(sys.modules["_optrace.agent"].__spec__.cached))
