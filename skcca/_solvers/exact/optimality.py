"""How far canonical pairs are from a solution, on one scale for both exact solvers."""

from collections.abc import Sequence

import numpy as np

from ..._core.linalg import Array, reciprocal
from .regulariser import Regulariser

#: Residuals below this share of the largest value are rounding error.
ROUNDING = 1e-11
#: A pair whose value and residual are both below this share lies beyond the rank.
NULL_VALUE = 1e-8
#: A correlation that is this close to 1 is perfect.
_PERFECT = 1e-10


def singular_factor(regularisers: Sequence[Regulariser]) -> float:
    """Return what turns values against the regularisers' matrices into singular values."""
    return float(np.prod([regulariser.gain**0.5 for regulariser in regularisers]))


def residual_scales(values: Array, count: int, factor: float) -> Array:
    """Return the size against which each pair's residual is judged.

    It is the pair's value, or the room between the last wanted one and a perfect correlation
    if that is less. On wide data the values crowd below 1, and only a residual that is small
    beside that room tells one component from the next. With no room at all, any will do.
    """
    room = (1 / factor if factor else np.inf) - values[:count][-1]
    room = room if room > _PERFECT * values[0] else np.inf
    return np.maximum(np.minimum(values, room), ROUNDING * values[0])


def relative_residuals(norms: Array, values: Array, count: int, factor: float) -> Array:
    """Scale the norms of ``A w - value * B w``, taken in ``inv(B)`` for ``w`` of length 1 in B."""
    floor = np.where(values < NULL_VALUE * values[0], NULL_VALUE, ROUNDING) * values[0]
    beyond_rounding = np.maximum(norms - floor, 0.0)
    return beyond_rounding * reciprocal(residual_scales(values, count, factor))
