"""A view's ridge: its units, its automatic choice, and a form that is finite at infinity."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.column_stats import SampleCount
from .._core.linalg import Array, reciprocal
from .._core.scatter.protocol import Marginals, Scatter, ridge_unit

#: A ridge as users give it: a number, "auto" or "oas".
RidgeChoice = float | str
#: A ridge is as good as infinite once the scatter has this share of the sum.
LEAST_RIDGE_GAIN = 1e-14


def shrinkage_ridge(samples: SampleCount, width: int, trace: float, squares: float) -> float:
    """Return the ridge that matches the OAS shrinkage of Chen et al. (2010).

    ``squares`` is the squared Frobenius norm of the scatter over its ``trace``. Nothing else
    of the rows is needed, so a stream gets the same value as ``fit``.
    """
    if width == 1:
        return 0.0
    excess = (samples.counted_rows + 1) * (squares - 1 / width) - squares - 1
    return float(trace / width * (squares + 1) / excess) if excess > 0 else np.inf


def oas_ridge(scatter: Scatter, view: int) -> float:
    """Return a view's "oas" ridge."""
    marginals = scatter.marginals
    unit = ridge_unit(marginals, view)
    trace = float(marginals.diagonals[view] @ unit**2)
    squares = scatter.sum_of_squares(view, unit / trace**0.5)
    return shrinkage_ridge(marginals.samples, int(np.count_nonzero(unit)), trace, squares)


def with_oas(scatter: Scatter, ridges: Sequence[RidgeChoice]) -> list[RidgeChoice]:
    """Return the views' ridges with a number in place of each "oas"."""
    return [oas_ridge(scatter, view) if k == "oas" else k for view, k in enumerate(ridges)]


@dataclass(frozen=True)
class Regulariser:
    """The matrix ``B = gain * S + share * diag(unit)**-2`` of a view.

    It is ``gain`` times ``S + k I`` in the ridge's units, and stays finite as k grows. A
    value measured against two such matrices, times the root of both gains, is a singular value.
    """

    k: float
    unit: Array
    gain: float
    share: float

    @classmethod
    def of(cls, marginals: Marginals, view: int, k: float) -> "Regulariser":
        """Express the ridge ``k`` of one of a scatter's views."""
        return cls.in_units(
            marginals.diagonals[view], k, ridge_unit(marginals, view, is_free=not k)
        )

    @classmethod
    def in_units(cls, diagonal: Array, k: float, unit: Array) -> "Regulariser":
        """Express the ridge ``k``, for a scatter or a covariance with this diagonal."""
        if not (k and unit.any()):
            return cls(k, unit, 1.0, 0.0)
        typical = float(diagonal @ unit**2) / int(np.count_nonzero(unit))
        return cls(k, unit, typical / (typical + k), typical / (1 + typical / k))

    @cached_property
    def penalty(self) -> Array:
        """The diagonal that is added."""
        return np.divide(
            self.share, self.unit**2, out=np.zeros_like(self.unit), where=self.unit > 0
        )

    @property
    def plain_penalty(self) -> Array:
        """The diagonal that does the same when it is added to ``S`` itself."""
        return self.penalty / max(self.gain, LEAST_RIDGE_GAIN)

    def lengths(self, weights: Array) -> Array:
        """Return the Gram matrix of ``weights`` in the ridge's units."""
        scaled = reciprocal(self.unit)[:, None] * weights
        return scaled.T @ scaled

    def gram(self, weights: Array, plain: Array) -> Array:
        """Return the Gram matrix of ``weights`` in B, given the ``plain`` one in S."""
        return self.gain * plain + self.share * self.lengths(weights)

    def eigenvalues(self, plain: Array) -> Array:
        """Return B's eigenvalues in the ridge's units, given the scatter's."""
        return self.gain * plain + self.share

    def hat(self, plain: Array) -> Array:
        """Return the hat matrix's eigenvalues, likewise. They stay positive at any ridge."""
        return max(self.gain, LEAST_RIDGE_GAIN) * plain / self.eigenvalues(plain)


def singular_factor(regularisers: Sequence[Regulariser]) -> float:
    """Return what turns values against the regularisers' matrices into singular values."""
    return float(np.prod([regulariser.gain**0.5 for regulariser in regularisers]))
