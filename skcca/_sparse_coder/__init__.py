"""Sparse covariance coding."""

from .estimator import SparseCovarianceCoder as SparseCovarianceCoder
