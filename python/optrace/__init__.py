"""Records a block of a PyTorch program, and reads all traces that `optrace analyze` reads.

>>> with optrace.profile("optrace-out"):
...     train()
>>> trace = optrace.load("optrace-out")
>>> trace.findings[0]["location"]
>>> trace.steps.to_pandas()
"""

from optrace._magic import load_ipython_extension, register_in_ipython
from optrace._profile import Profile, profile, step
from optrace._program import Error
from optrace._table import Table
from optrace._trace import PartialTraceWarning, Trace, load

__all__ = [
    "Error",
    "PartialTraceWarning",
    "Profile",
    "Table",
    "Trace",
    "load",
    "load_ipython_extension",
    "profile",
    "step",
]

register_in_ipython()
del register_in_ipython
