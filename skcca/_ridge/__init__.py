"""Canonical ridge: its three estimators, its tuning and its two solvers."""

from .estimator import CanonicalRidge as CanonicalRidge
