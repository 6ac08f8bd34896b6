"""Correlations of paired scores, and the scale on which they are compared."""

import numpy as np

from .._core.correlation import paired_correlations
from .._core.linalg import Array, column_dot, inverse_root, pad_columns

#: Fewer rows have a correlation of 1 or -1, if any.
FEWEST_ROWS = 3


def correlations(x_scores: Array, y_scores: Array, count: int) -> Array:
    """Return the correlations of the first ``count`` pairs; 0 for a missing or constant one."""
    found = paired_correlations(x_scores, y_scores)
    return pad_columns(found[:count], count)


def unit_columns(scores: Array) -> Array:
    """Return columns of mean 0 and length 1, or zeros for a constant one."""
    scores = scores - scores[0]
    scores -= scores.mean(axis=0)
    return scores * inverse_root(column_dot(scores, scores))


def fisher(values: Array) -> Array:
    """Return Fisher's z, which is kept finite."""
    return np.arctanh(np.clip(values, -1 + 1e-12, 1 - 1e-12))
