"""The parts of the coverage harness that have to touch torch."""
