"""Columns that are 0 in all but a few rows, as most word counts are.

Among many of them, some pairs correlate perfectly by chance. The moments show how many rows carry
a column, as ``sum(x)**2 / sum(x**2)``, but only if its values have one sign.
"""

import numpy as np

from ..._core.linalg import Array, reciprocal
from ..._core.scatter.protocol import Scatter

#: A column is rare if fewer rows than this carry it, and fewer than this share of all.
_FEW_ROWS, _SMALL_SHARE = 4.0, 0.05
#: Fewer columns could all have large means by chance.
_FEWEST_COLUMNS = 20
_ROUNDING = 1e-6


def rare_columns(scatter: Scatter, view: int, pseudocounts: bool = True) -> Array:
    """Mark the rare columns of a view that holds counts. No other view has any.

    It holds counts if a row or more carries every column, or exactly one carries many, as in signed
    hashing. The mean of a column that is centred is far too small for either.
    With ``pseudocounts``, a value that most rows of a column have counts as 0.
    """
    samples, diagonal = scatter.marginals.samples, scatter.marginals.diagonals[view]
    means = _above_baseline(scatter, view) if pseudocounts else scatter.marginals.means[view]
    in_mean, live = samples.weight * means**2, diagonal > 0
    rows = samples.counted_rows * in_mean * reciprocal(in_mean + diagonal)
    holds_counts = live.sum() >= _FEWEST_COLUMNS and (
        (means[live] > 0).all() or np.mean(abs(rows[live] - 1) < _ROUNDING) > 0.05
    )
    return live & (rows < min(_FEW_ROWS, _SMALL_SHARE * samples.counted_rows)) & holds_counts


def _above_baseline(scatter: Scatter, view: int) -> Array:
    """Return each column's mean, less any value that most of its rows have, as a pseudocount."""
    means, few = scatter.marginals.means[view], scatter.few_rows()
    if few is None or not isinstance(centred := few[0][view].data, np.ndarray):
        return means
    medians = np.median(centred, axis=0)
    return np.where(2 * (centred == medians).sum(axis=0) > len(centred), -medians, means)


def ridge_against_rare(scatter: Scatter, view: int, pseudocounts: bool) -> float:
    """Return a ridge, in the columns' own units, that keeps any rare ones from being chosen."""
    rare, diagonal = rare_columns(scatter, view, pseudocounts), scatter.marginals.diagonals[view]
    if not rare.any():
        return 0.0
    return float(2 * np.log(np.count_nonzero(diagonal)) * np.median(diagonal[rare]))


def rests_on_rare(scatter: Scatter, view: int, weights: Array) -> bool:
    """Tell whether rare columns make up most of any of a view's scores."""
    parts = scatter.marginals.diagonals[view][:, None] * np.square(weights)
    return bool((2 * parts[rare_columns(scatter, view)].sum(axis=0) > parts.sum(axis=0)).any())
