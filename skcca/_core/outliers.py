"""Finding wild cells, such as a sentinel for a missing value, and clipping their columns.

A heavy tail, a rare column and a change of regime are not wild. A few cells must lie beyond a
wide gap from all the others, in a column that has shown enough values to judge them by.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from .column_stats import ColumnStats
from .linalg import Array, Matrix, reciprocal
from .matrices import stack, take_columns, to_dense

#: A wild cell is this many times as far from the centre as any tame one.
_GAP = 8.0
#: Its column is clipped at this many times that distance, so an extreme value stays extreme.
_MARGIN = 2.0
#: A column is judged once it has had this many large values, or has them off the median in this
#: share of a block's rows. The third share of those, or one, can be wild.
_FEWEST_VALUES, _FILLED_SHARE, _WILD_SHARE = 20, 0.25, 0.05
#: A rarer column needs this many other values, and a gap that no image or count would leave.
_RARE_VALUES, _RARE_GAP = 3, 500.0
#: A wild value is this many times a column's usual deviation, and the second number of times
#: beyond both the column's earlier extreme and the extremes of most rows.
_WILD, _CLEAR = 30.0, 5.0
#: The bulk is this share of at least so many rows. Its size is judged on at most the third.
_BULK, _FEWEST_ROWS, _SAMPLE_ROWS = 0.9, 8, 64
#: Values in rare columns make a row wild only if there are this many, and this share of its own.
_FEWEST_RARE, _RARE_SHARE = 3, 1 / 3


@dataclass(frozen=True)
class ClipBounds:
    """The sorted ``columns`` that have had a wild cell.

    From its centre, a column's tame cells ``reach`` so far, and the ``worst`` cell so far.
    """

    columns: Array = field(default_factory=lambda: np.zeros(0, int))
    centres: Array = field(default_factory=lambda: np.zeros(0))
    reach: Array = field(default_factory=lambda: np.zeros(0))
    worst: Array = field(default_factory=lambda: np.zeros(0))

    @property
    def limits(self) -> tuple[Array, Array]:
        """The lowest and the highest value that each fenced column keeps."""
        return self.centres - _MARGIN * self.reach, self.centres + _MARGIN * self.reach

    def clip(self, rows: Matrix) -> Matrix:
        """Return the rows with the fenced columns held within their limits."""
        if not len(self.columns):
            return rows
        clipped = to_dense(rows[:, self.columns]).clip(*self.limits)
        if not sparse.issparse(rows):
            rows = rows.copy()
            rows[:, self.columns] = clipped
            return rows
        others, part = rows.copy(), sparse.csr_array(clipped)
        others.data[np.isin(others.indices, self.columns)] = 0.0
        places = self.columns[part.indices].astype(rows.indices.dtype)
        return others + sparse.csr_array((part.data, places, part.indptr), rows.shape)

    def after(self, rows: Matrix, seen: ColumnStats | None, n_seen: float) -> "ClipBounds":
        """Fence the columns in which a block has wild cells, and widen fences that it outgrows.

        A fence goes once the gap beyond it has closed. ``seen`` describes the ``n_seen``
        earlier rows, as they were clipped.
        """
        centres, reach, worst, earlier = np.zeros((4, rows.shape[1]))
        if seen is not None:
            centres, reach = seen.mean.copy(), np.sqrt(seen.peak)
            earlier = n_seen * seen.variance * reciprocal(seen.peak)  # the large values so far
        own, fenced = self.columns, np.zeros(rows.shape[1], bool)
        centres[own], reach[own], worst[own] = self.centres, self.reach, self.worst
        fenced[own], earlier[own] = True, np.inf

        low, high = (to_dense(end).ravel() for end in (rows.min(axis=0), rows.max(axis=0)))
        extremes = np.maximum(high - centres, centres - low)
        far = np.flatnonzero(extremes > np.where(fenced, 1.0, _GAP) * reach)
        enough = max(_FEWEST_VALUES, _FILLED_SHARE * rows.shape[0])
        is_known, filled = _can_be_judged(rows[:, far], extremes[far], reach[far], earlier[far])
        is_suspect = is_known | (filled >= enough)
        if not len(suspects := far[is_suspect]):
            return self

        values = to_dense(rows[:, suspects])
        medians = np.median(values, axis=0)
        counts = np.count_nonzero(values != medians, axis=0)
        centres[suspects] = np.where(reach[suspects] > 0, centres[suspects], medians)
        most = np.maximum(_WILD_SHARE * counts, 1) * (is_known[is_suspect] | (counts >= enough))
        deviations = abs(values - centres[suspects])
        reach[suspects], wild = _tame_reach(deviations, reach[suspects], most)
        worst[suspects] = np.maximum(worst[suspects], deviations.max(axis=0))
        fenced[suspects[wild]] = True
        fenced &= worst > _GAP * reach
        return ClipBounds(np.flatnonzero(fenced), centres[fenced], reach[fenced], worst[fenced])


def _can_be_judged(
    rows: Matrix, extremes: Array, reach: Array, earlier: Array
) -> tuple[Array, Array]:
    """Mask the columns that need no well-filled block, and count each one's non-zero cells.

    They have had enough ``earlier`` large values, or their extreme dwarfs the few others.
    """
    sizes = abs(rows)
    filled = (sizes != 0).sum(axis=0)
    others = np.maximum((sizes.sum(axis=0) - extremes) * reciprocal(filled - 1), reach)
    is_lone = (extremes > _RARE_GAP * others) & (filled + earlier > _RARE_VALUES)
    return is_lone | (earlier > _FEWEST_VALUES), filled


def _tame_reach(deviations: Array, earlier: Array, most: Array) -> tuple[Array, Array]:
    """Return each column's largest deviation below its last wide gap, and whether it has a gap.

    At ``most`` so many cells lie above it, and the ``earlier`` reach lies below.
    """
    count = int(most.max()) + 1
    falling = np.sort(np.vstack([deviations, earlier]), axis=0)[::-1][:count]
    falling = np.maximum(falling, earlier)
    above = np.arange(1, len(falling))[:, None]
    gaps = (falling[:-1] > _GAP * falling[1:]) & (falling[1:] > 0) & (above <= most)
    n_wild = (gaps * above).max(axis=0, initial=0)
    return falling[n_wild, np.arange(len(n_wild))], n_wild > 0


def wild_rows(pieces: tuple[Matrix, ...], old: ColumnStats | None, new: ColumnStats) -> Array:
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


def _yardsticks(
    rows: Matrix, old: ColumnStats | None, columns: Array
) -> tuple[Array, Array, Array]:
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
