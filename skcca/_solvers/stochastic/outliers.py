"""Finding the wild rows of a block, which a stream could never unlearn.

Heavy tails, rare columns and a change of regime are not wild: a row must stand far out from the
bulk of its own block, and from everything that came before.
"""

import numpy as np
from scipy import sparse

from ..._core.centered import stack, take_columns, to_dense
from ..._core.columns import Columns
from ..._core.linalg import Array, Matrix, reciprocal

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
    sample = rows[:: -(-n_rows // _SAMPLE_ROWS)]
    if old is None and sparse.issparse(rows):  # nothing is known of the columns outside the sample
        sampled = np.unique(sample.indices)
        rows, sample = rows[:, sampled], sample[:, sampled]
    centre, unit, is_rare = _yardsticks(to_dense(sample), old, columns)

    least = _WILD / _CLEAR
    places, own, values = _far_values(rows, centre, least * np.where(unit > 0, unit, np.inf))
    ratios, rare = abs(values - centre[own]) * reciprocal(unit)[own], is_rare[own]
    extremes = np.zeros(n_rows)
    np.maximum.at(extremes, places[~rare], ratios[~rare])
    wild = extremes > max(_WILD, _CLEAR * float(_bulk(extremes)))

    counts = np.bincount(places[rare & (ratios > _WILD)], minlength=n_rows)
    if (many := counts >= _FEWEST_RARE).any():
        filled = np.concatenate([(piece != 0).sum(axis=1) for piece in pieces])
        many &= counts >= _RARE_SHARE * filled
        wild |= many & (_bulk(many) == 0)
    return wild


def _yardsticks(sample: Array, old: Columns | None, columns: Array) -> tuple[Array, Array, Array]:
    """Return some columns' centres, their usual deviations, and which of them are rare.

    A rare column's usual deviation is a large one, since it mostly has none.
    """
    centre = np.sort(sample, axis=0)[len(sample) // 2]
    deviations = np.sort(abs(sample - centre), axis=0)
    is_rare = deviations[len(sample) // 2] == 0
    large = deviations[-2] if len(sample) >= _FEWEST_ROWS else np.zeros_like(centre)
    usual = _bulk(deviations)
    if old is not None:
        variance, peak = old.variance[columns], old.peak[columns]
        centre = old.mean[columns] if len(sample) < _FEWEST_ROWS else centre
        is_rare &= old.are_rare[columns]
        usual, large = np.maximum(usual, np.sqrt(variance)), np.maximum(large, np.sqrt(peak))
    return centre, np.where(is_rare, large, usual), is_rare


def _bulk(values: Array) -> Array:
    """Return the size that most rows stay within, or 0 if there are too few to tell."""
    if len(values) < _FEWEST_ROWS:
        return np.zeros(values.shape[1:])
    return np.sort(values, axis=0)[int(_BULK * (len(values) - 1))]


def _far_values(rows: Matrix, centre: Array, limit: Array) -> tuple[Array, Array, Array]:
    """Return the row, column and value of each stored cell that is beyond its column's limit."""
    if sparse.issparse(rows):
        cells = rows.tocoo()
        far = abs(cells.data - centre[cells.col]) > limit[cells.col]
        return cells.row[far], cells.col[far], cells.data[far]
    places, columns = np.nonzero((rows > centre + limit) | (rows < centre - limit))
    return places, columns, rows[places, columns]
