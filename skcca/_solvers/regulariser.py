"""A view's ridge: its units, its automatic choice, and a form that is finite at infinity."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.column_stats import SampleCount
from .._core.linalg import Array, reciprocal
from .._core.scatter.protocol import Marginals, Scatter, ridge_unit

#: A ridge as users give it: a number, or "auto".
RidgeChoice = float | str
#: A ridge below this share of an eigenvalue is too small to matter in that direction.
_FAINT_RIDGE = 0.1
#: A correlation above this is as good as perfect.
NEAR_ONE = 0.99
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


def automatic_ridge(scatter: Scatter, view: int, scale: bool) -> float:
    """Return a view's :func:`shrinkage_ridge`, without decomposing it."""
    marginals = scatter.marginals
    unit = ridge_unit(marginals, view, scale)
    trace = float(marginals.diagonals[view] @ unit**2)
    squares = scatter.sum_of_squares(view, unit / trace**0.5)
    return shrinkage_ridge(marginals.samples, int(np.count_nonzero(unit)), trace, squares)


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
    def of(cls, marginals: Marginals, view: int, k: float, scale: bool) -> "Regulariser":
        """Without a ridge the units are free, and standardising keeps small columns in the rank."""
        return cls.in_units(
            marginals.diagonals[view], k, ridge_unit(marginals, view, scale or not k)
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


def singular_factor(regularisers: Sequence[Regulariser]) -> float:
    """Return what turns values against the regularisers' matrices into singular values."""
    return float(np.prod([regulariser.gain**0.5 for regulariser in regularisers]))


def correlations_are_forced(
    eigenvalues: Sequence[Array],
    ridges: Sequence[float],
    n_rows: int,
    pairs: Sequence[tuple[int, int]] = ((0, 1),),
) -> bool:
    """Tell whether any data of this shape would give some pair of views a correlation of 1.

    That happens once the directions that their ridges leave free outnumber the rows.
    """
    views = zip(eigenvalues, ridges, strict=True)
    free = [max(int(np.sum(k <= _FAINT_RIDGE * values)), 1) for values, k in views]
    return any(free[a] + free[b] >= n_rows for a, b in pairs)


def rough_eigenvalues(variances: Array, samples: SampleCount, scale: bool, largest: float) -> Array:
    """Return stand-ins for a view's eigenvalues in that test, given the ``largest`` correlation.

    With more columns than rows, their variance gathers in fewer directions. The guess is crude, so
    unless a correlation did come out near 1, it is 0 and only a view with no ridge counts.
    """
    variances = np.ones(np.count_nonzero(variances)) if scale else variances[variances > 0]
    return variances * samples.dof * max(len(variances) / samples.n_rows, 1) * (largest > NEAR_ONE)
