"""Runs a scenario that is a program of its own: `python coverage_scenario.py NAME DEVICE`."""

import sys

from optrace_coverage import program, startup

startup.set_variables()
with startup.importing():
    program.catch_up()
    import scenario_programs

if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in scenario_programs.names():
        sys.exit("\n  ".join([f"{__doc__}\nThe names:", *scenario_programs.names()]))
    scenario_programs.run(name=sys.argv[1], device=sys.argv[2])
