"""Reads traces in Python: those of `optrace profile`, and all others that `optrace analyze` reads.

>>> trace = optrace.load("optrace-out")
>>> trace.findings[0]["location"]
>>> trace.steps.to_pandas()
"""

from optrace._program import Error
from optrace._table import Table
from optrace._trace import PartialTraceWarning, Trace, load

__all__ = ["Error", "PartialTraceWarning", "Table", "Trace", "load"]
