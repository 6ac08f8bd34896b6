"""Finding outliers, such as a sentinel for a missing value, by a gap test.

One or two cells must lie beyond a wide gap from all the others, in a column that has shown enough
values to judge them by. So a heavy tail, a rare column and events that recur are no outliers. The
coder and DeepCCA clip such cells, and the stochastic solvers shrink their rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from .column_stats import ColumnStats
from .linalg import Array, Matrix, reciprocal
from .matrices import stack, take_columns, to_dense
from .records import stored

#: An outlier is this many times as far from the centre as any inlier.
_GAP = 8.0
#: Its column is clipped at this many times that distance, so an extreme value stays extreme.
_MARGIN = 2.0
#: A column is judged once it has had this many large values, or has them off the median in this
#: share of a block's rows.
_FEWEST_VALUES, _FILLED_SHARE = 20, 0.25
#: A column has at most so many outliers, or this share of its rows. More of them are data.
_FEW, _OUTLIER_SHARE = 2, 1e-4
#: A rarer column needs this many other values, and a gap that no image or count would leave.
_RARE_VALUES, _RARE_GAP = 3, 500.0


@stored("fences")
@dataclass(frozen=True)
class ClipBounds:
    """The sorted ``columns`` that have had outliers, and the ``counts`` of those.

    From its centre, a column's inliers ``reach`` so far, and the ``worst`` cell so far.
    """

    columns: Array = field(default_factory=lambda: np.zeros(0, int))
    centres: Array = field(default_factory=lambda: np.zeros(0))
    reach: Array = field(default_factory=lambda: np.zeros(0))
    worst: Array = field(default_factory=lambda: np.zeros(0))
    counts: Array = field(default_factory=lambda: np.zeros(0))

    @property
    def limits(self) -> tuple[Array, Array]:
        """The lowest and the highest value that each clipped column keeps."""
        return self.centres - _MARGIN * self.reach, self.centres + _MARGIN * self.reach

    def clip(self, rows: Matrix) -> Matrix:
        """Return the rows with the clipped columns held within their limits."""
        if not len(self.columns):
            return rows
        values = to_dense(rows[:, self.columns]).clip(*self.limits)
        if not sparse.issparse(rows):
            rows = rows.copy()
            rows[:, self.columns] = values
            return rows
        others, part = rows.copy(), sparse.csr_array(values)
        others.data[np.isin(others.indices, self.columns)] = 0.0
        places = self.columns[part.indices].astype(rows.indices.dtype)
        return others + sparse.csr_array((part.data, places, part.indptr), rows.shape)

    def after(self, rows: Matrix, seen: ColumnStats | None, n_seen: float) -> "ClipBounds":
        """Add the columns in which a block has outliers, and widen the bounds that it outgrows.

        A column is released once its gap has closed. ``seen`` describes the ``n_seen``
        earlier rows, as they were clipped.
        """
        centres, reach, worst, counts, earlier = np.zeros((5, rows.shape[1]))
        if seen is not None:
            centres, reach = seen.mean.copy(), np.sqrt(seen.peak)
            earlier = n_seen * seen.variance * reciprocal(seen.peak)  # the large values so far
        known, clipped = self.columns, np.zeros(rows.shape[1], bool)
        centres[known], reach[known], worst[known] = self.centres, self.reach, self.worst
        clipped[known], counts[known], earlier[known] = True, self.counts, np.inf

        low, high = (to_dense(end).ravel() for end in (rows.min(axis=0), rows.max(axis=0)))
        extremes = np.maximum(high - centres, centres - low)
        far = np.flatnonzero(extremes > np.where(clipped, 1.0, _GAP) * reach)
        enough = max(_FEWEST_VALUES, _FILLED_SHARE * rows.shape[0])
        is_known, filled = _can_be_judged(rows[:, far], extremes[far], reach[far], earlier[far])
        is_suspect = is_known | (filled >= enough)
        if not len(suspects := far[is_suspect]):
            return self

        values = to_dense(rows[:, suspects])
        medians = np.median(values, axis=0)
        is_judged = is_known[is_suspect] | (np.count_nonzero(values != medians, axis=0) >= enough)
        centres[suspects] = np.where(reach[suspects] > 0, centres[suspects], medians)
        most = (max(_FEW, _OUTLIER_SHARE * n_seen) - counts[suspects]).clip(0) * is_judged
        deviations = abs(values - centres[suspects])
        reach[suspects], n_new = _inlier_reach(deviations, reach[suspects], most)
        worst[suspects] = np.maximum(worst[suspects], deviations.max(axis=0))
        counts[suspects] += n_new
        kept = np.flatnonzero((counts > 0) & (worst > _GAP * reach))
        return ClipBounds(kept, centres[kept], reach[kept], worst[kept], counts[kept])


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


def _inlier_reach(deviations: Array, earlier: Array, most: Array) -> tuple[Array, Array]:
    """Return each column's largest deviation below its last wide gap, and the cells above it.

    At ``most`` so many cells lie above it, and the ``earlier`` reach lies below.
    """
    count = int(most.max()) + 1
    falling = np.sort(np.vstack([deviations, earlier]), axis=0)[::-1][:count]
    falling = np.maximum(falling, earlier)
    above = np.arange(1, len(falling))[:, None]
    gaps = (falling[:-1] > _GAP * falling[1:]) & (falling[1:] > 0) & (above <= most)
    n_outliers = (gaps * above).max(axis=0, initial=0)
    return falling[n_outliers, np.arange(len(n_outliers))], n_outliers


def shrinkage(
    pieces: Sequence[Matrix], old: ColumnStats | None, new: ColumnStats, n_seen: float
) -> Array:
    """Return the factor that brings each row of a block within the bounds, which is mostly 1.

    ``old`` and ``new`` are the view's statistics before and after the block.
    """
    n_rows = sum(piece.shape[0] for piece in pieces)
    # In a first block, the inliers reach at least as far as their standard deviation.
    least = old.peak if old else (new.variance - _FEW * new.peak / n_rows).clip(0.0)
    columns = np.flatnonzero(new.peak > (_GAP - 1) ** 2 * least)
    if len(columns):
        rows = stack([take_columns(piece, columns) for piece in pieces])
        bounds = ClipBounds().after(rows, old and old.restricted(columns), n_seen)
        if len(bounds.columns):
            distances = abs(to_dense(rows[:, bounds.columns]) - bounds.centres) / bounds.reach
            return _MARGIN / np.maximum(distances.max(axis=1), _MARGIN)
    return np.ones(n_rows)


def shrunk(rows: Matrix, factors: Array, centre: Array) -> Matrix:
    """Move rows towards a centre, which keeps every linear relation among their values."""
    if sparse.issparse(rows):
        moves = sparse.csr_array(1 - factors[:, None]) @ sparse.csr_array(centre[None])
        return sparse.csr_array(sparse.diags_array(factors) @ rows + moves)
    return np.where(factors[:, None] < 1, centre + factors[:, None] * (rows - centre), rows)
