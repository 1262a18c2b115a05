"""The ground truth: runs the cases of coverage_workload.py under torch.profiler.

    python coverage_reference.py [--log FILE] [CASE...]

Each case's raw events are written as one line of JSON.
"""

import coverage_workload  # noqa: F401 - importing it registers its cases

from optrace_coverage import reference, running

if __name__ == "__main__":
    running.main(reference.observe)
