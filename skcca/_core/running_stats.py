"""A size for each column that makes a model free of its units, and of its wild cells."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from .centered import Centered
from .column_stats import ColumnStats, SampleCount, update_columns
from .linalg import Array, Matrix, reciprocal
from .matrices import stack
from .outliers import ClipBounds
from .records import stored_as


@stored_as("gauge")
@dataclass(frozen=True)
class RobustScale:
    """One view's fences, and each column's mean absolute ``deviation`` within them."""

    deviation: Array | float = 0.0
    fences: ClipBounds = field(default_factory=ClipBounds)

    def squared_units(self, variance: Array) -> Array:
        """Return each column's squared unit. In those units the mean variance is 1.

        The unit is in proportion to the variance over the mean absolute deviation. That is near
        the standard deviation of a dense column, but near the size of a rare column's values. So
        rare words and rarely lit pixels are not blown up, as they are by standardising.
        """
        shape = np.square(self.deviation * reciprocal(np.sqrt(variance)))
        return variance * reciprocal(shape) * (shape.sum() / max(np.count_nonzero(shape), 1))


def gauged(
    gauge: RobustScale,
    columns: ColumnStats | None,
    seen: SampleCount,
    pieces: Sequence[Matrix],
    weights: Array,
) -> tuple[RobustScale, ColumnStats, Centered, Matrix]:
    """Take in a block that follows the rows ``seen``.

    Returns the new gauge and statistics, and the clipped block: centred, and as it is.
    """
    rows = pieces[0] if len(pieces) == 1 else stack(pieces)
    fences = gauge.fences.after(rows, columns, seen.n_rows)
    rows, total = fences.clip(rows), weights.sum()
    share = total / (seen.weight + total)
    columns, centred, _ = update_columns(columns, [rows], weights / total, share)
    deviation = (1 - share) * gauge.deviation + share * _mean_deviation(centred, weights / total)
    return RobustScale(deviation, fences), columns, centred, rows


def _mean_deviation(rows: Centered, weights: Array) -> Array:
    if not sparse.issparse(rows.data):
        deviations = rows.data - rows.offset
        return weights @ np.abs(deviations, out=deviations)
    stored, offsets = rows.data.copy(), rows.offset[rows.data.indices]
    stored.data = abs(stored.data - offsets) - abs(offsets)
    return weights @ stored + abs(rows.offset)
