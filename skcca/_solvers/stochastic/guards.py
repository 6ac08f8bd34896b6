"""What keeps a few rows from making a pair by chance: prior ridges, and bounds on large rows."""

from collections.abc import Sequence

import numpy as np

from ..._core.linalg import Array, Matrix, reciprocal
from ..._core.running_stats import RunningStats
from ..regulariser import Regulariser
from .metric import ViewBlock

#: Steps need this many rows a column. A prior ridge makes up for those that are missing.
ROWS_PER_COLUMN = 6.0
#: A ridge lifts a rare column's sum of squares to this many times its largest square.
_LEAST_CELLS = 4.0
#: A row counts for less if it is this many times the mean square, and has this much leverage.
_LARGE_ROW, _MOST_LEVERAGE = 2.0, 0.01


def penalties(
    seen: RunningStats, ridges: Sequence[Regulariser], continuous: Sequence[Array]
) -> list[Array]:
    """Return the diagonals that a sketch adds: the ridges that were asked for, and the priors."""
    n_rows, asked = seen.samples.effective_rows, [ridge.plain_penalty for ridge in ridges]
    free = [free_columns(stats.variance, k) for stats, k in zip(seen.columns, asked, strict=True)]
    found = []
    for stats, k, count, exempt in zip(seen.columns, asked, free, continuous, strict=True):
        needed = ROWS_PER_COLUMN * count
        if_rare = ~exempt * _LEAST_CELLS / n_rows * stats.peak - stats.variance
        found.append(np.maximum(k + max(needed / n_rows - 1, 0) * stats.variance, if_rare))
    return found


def continuous_columns(rows: Matrix) -> Array:
    """Mark the columns in which most cells differ from the one before."""
    return 2 * (rows[1:] != rows[:-1]).sum(axis=0) > rows.shape[0]


def bounded_weights(blocks: Sequence[ViewBlock], sizes: Sequence[Array]) -> Array:
    """Return weights with which no row that is large in both views can make a pair of its own.

    ``sizes`` are relative squared lengths in units of the columns' peaks, so that a rare column
    does not make a row large. The bound lifts as the rows outnumber the columns.
    """
    free = np.sqrt(np.prod([free_columns(block.variance, block.penalty) for block in blocks]))
    most = max(_LARGE_ROW, _MOST_LEVERAGE * blocks[0].n_rows / max(free, 1.0))
    return blocks[0].weights / np.maximum(np.sqrt(abs(sizes[0] * sizes[1])) / most, 1.0)


def free_columns(variance: Array, penalty: Array) -> float:
    """Count the columns, each by the share of its weight that the ridge leaves free."""
    return float(np.square(variance * reciprocal(variance + penalty)).sum())
