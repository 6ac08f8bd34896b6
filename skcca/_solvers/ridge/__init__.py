"""Exact canonical ridge of two views. The solvers see the data only as a scatter."""
