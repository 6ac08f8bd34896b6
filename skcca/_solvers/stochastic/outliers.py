"""Finding the wild rows of a block, which a stream could never unlearn.

Heavy tails, rare columns and a change of regime are not wild: a row must stand far out from the
bulk of its own block, and from everything that came before.
"""

import numpy as np
from scipy import sparse

from ..._core.centered import stack, take_columns, to_dense
from ..._core.columns import Columns
from ..._core.linalg import Array, Matrix

#: A wild value is this many times a column's usual deviation, and the second number of times
#: beyond both the column's earlier extreme and the extremes of most rows.
_WILD, _CLEAR = 30.0, 5.0
#: The bulk is this share of at least so many rows. Its size is judged on at most the third.
_BULK, _FEWEST_ROWS, _SAMPLE_ROWS = 0.9, 8, 64
#: Values in rare columns make a row wild only if there are this many, and this share of its own.
_FEWEST_RARE, _RARE_SHARE = 3, 1 / 3


def wild_rows(pieces: tuple[Matrix, ...], old: Columns | None, new: Columns) -> Array:
    """Return a mask of one view's wild rows, given its statistics without and with them."""
    n_rows = sum(piece.shape[0] for piece in pieces)
    if old is None:
        columns = np.flatnonzero(new.variance)
    else:
        columns = np.flatnonzero((new.peak > _CLEAR**2 * old.peak) & (old.variance > 0))
    if not len(columns):
        return np.zeros(n_rows, bool)
    rows = stack([take_columns(piece, columns) for piece in pieces])
    centre, unit, is_rare = _yardsticks(rows, old, columns)
    if old is None:
        peaked = np.flatnonzero(is_rare & new.are_rare[columns])
        unit[peaked] = _second_largest(rows[:, peaked], centre[peaked])

    least = _WILD / _CLEAR * np.where(unit > 0, unit, np.inf)
    places, own, deviations = _far_cells(rows, centre, least)
    ratios, rare = deviations / unit[own], is_rare[own]
    extremes = np.zeros(n_rows)
    np.maximum.at(extremes, places[~rare], ratios[~rare])
    wild = extremes > max(_WILD, _CLEAR * float(_bulk(extremes)))

    counts = np.bincount(places[rare & (ratios > _WILD)], minlength=n_rows)
    if (many := counts >= _FEWEST_RARE).any():
        filled = np.concatenate([(piece != 0).sum(axis=1) for piece in pieces])
        many &= counts >= _RARE_SHARE * filled
        wild |= many & (_bulk(many) == 0)
    return wild


def _yardsticks(rows: Matrix, old: Columns | None, columns: Array) -> tuple[Array, Array, Array]:
    """Return some columns' centres, their usual deviations, and which of them are rare.

    A rare column mostly has no deviation, so its usual one is its earlier extreme.
    """
    sample = rows[:: -(-rows.shape[0] // _SAMPLE_ROWS)]
    used = np.unique(sample.indices) if sparse.issparse(sample) else slice(None)
    sample, middle = to_dense(sample[:, used]), sample.shape[0] // 2
    centre, usual, half = np.zeros((3, len(columns)))
    centre[used] = np.sort(sample, axis=0)[middle]
    deviations = np.sort(abs(sample - centre[used]), axis=0)
    usual[used], half[used] = _bulk(deviations), deviations[middle]
    if old is None:
        return centre, usual * (half > 0), half == 0
    is_rare = (half == 0) & old.are_rare[columns]
    usual = np.maximum(usual, np.sqrt(old.variance[columns]))
    centre = old.mean[columns] if len(sample) < _FEWEST_ROWS else centre
    return centre, np.where(is_rare, np.sqrt(old.peak[columns]), usual), is_rare


def _second_largest(rows: Matrix, centre: Array) -> Array:
    """Return each column's largest deviation but one."""
    _, columns, deviations = _far_cells(rows, centre, np.zeros_like(centre))
    order, counts = np.lexsort((deviations, columns)), np.bincount(columns, minlength=len(centre))
    second = np.zeros_like(centre)
    second[counts > 1] = deviations[order[np.cumsum(counts)[counts > 1] - 2]]
    return second


def _bulk(values: Array) -> Array:
    """Return the size that most rows stay within, or 0 if there are too few to tell."""
    if len(values) < _FEWEST_ROWS:
        return np.zeros(values.shape[1:])
    return np.sort(values, axis=0)[int(_BULK * (len(values) - 1))]


def _far_cells(rows: Matrix, centre: Array, limit: Array) -> tuple[Array, Array, Array]:
    """Return the row, column and deviation of each stored cell beyond its column's limit."""
    if sparse.issparse(rows):
        cells = rows.tocoo()
        deviations = abs(cells.data - centre[cells.col])
        far = deviations > limit[cells.col]
        return cells.row[far], cells.col[far], deviations[far]
    places, columns = np.nonzero((rows > centre + limit) | (rows < centre - limit))
    return places, columns, abs(rows[places, columns] - centre[columns])
