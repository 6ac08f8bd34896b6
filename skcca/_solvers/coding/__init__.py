"""Sparse covariance coding: the codes, the model, its start and its two solvers."""
