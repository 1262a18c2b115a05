"""Runs the cases of coverage_workload.py under torch.profiler, and keeps what its users see.

    python coverage_torch_profiler.py --log FILE [CASE...]

Each case's trace goes into the folder `profile` beside the log. The log gets `key_averages()`, and
the raw events of the same session.
"""

import coverage_workload  # noqa: F401 - importing it registers its cases

from optrace_coverage import reference, running

if __name__ == "__main__":
    running.main(reference.observe_as_a_user)
