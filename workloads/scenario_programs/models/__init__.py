"""Whole models in plain torch: at real widths on a GPU, and small on a CPU."""
