"""Noticing that whole numbers which were read as classes are more likely a rating or a count."""

import numpy as np

from .._core.centered import center_and_sum, row_at, take_columns
from .._core.linalg import Array, reciprocal
from .._core.warn import warn
from .pairs import PairedData

#: More values than the second of these are always in doubt. From the first up, X is asked.
_FEWEST_VALUES, _DIGITS = 5, 10
#: X is asked on a sample of at most this many rows and bytes.
_SAMPLE_ROWS, _SAMPLE_BYTES = 2000, 2**23
#: A trend must exceed chance by this many standard errors, and be this share of all differences.
_CLEAR, _STRAIGHT = 6.0, 0.85


def warn_if_rating(classes: Array, data: PairedData) -> None:
    """Warn if numeric ``classes``, which ``target_type="auto"`` chose, look ordered."""
    asked = _FEWEST_VALUES <= len(classes) <= _DIGITS and data.is_local
    if len(classes) > _DIGITS or (asked and _has_trend(classes, data)):
        warn(
            f"y holds {len(classes)} distinct whole numbers, from {classes[0]:g} to "
            f"{classes[-1]:g}, and is read as classes with no order. Set target_type='continuous' "
            "if it is a rating or a count, or 'labels' to silence this."
        )


def _has_trend(values: Array, data: PairedData) -> bool:
    """Tell whether X's class means lie along a line, in the order of the classes' ``values``.

    In units of a column's variance, chance adds 1 to the trend's sum of squares, and 1 for each
    class but one to the sum of squares between classes.
    """
    size = max(min(_SAMPLE_ROWS, int(_SAMPLE_BYTES / data.row_bytes)), 1)
    x, y = data.take(data.positions()[:: -(-len(data) // size)]).views
    x = take_columns(x, np.flatnonzero((x != 0).sum(axis=0)))
    shares, weights = y.mean(axis=0), np.full(len(y), 1 / len(y))
    if not x.shape[1] or np.count_nonzero(shares) < _FEWEST_VALUES:
        return False
    rows, mean, squares, _ = center_and_sum([x], row_at([x], 0), weights)
    precision = reciprocal(squares - mean**2)
    cross = rows.tdot((y - shares) / len(y)) * np.sqrt((len(y) - 1) * precision)[:, None]
    line, n_columns = values - shares @ values, np.count_nonzero(precision)
    trend = np.sum((cross @ line) ** 2) / (shares @ line**2) - n_columns
    between = np.sum(cross**2 @ reciprocal(shares)) - n_columns * (np.count_nonzero(shares) - 1)
    return bool(trend > max(_CLEAR * np.sqrt(2 * n_columns), _STRAIGHT * between))
