"""CCA of two or more views as the eigenproblem ``A w = value * B w``, with the ridges in ``B``."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from .._base.solution import ViewSolution
from .._core.column_stats import SampleCount
from .._core.linalg import Array, reciprocal
from .._core.parallel import row_tiles
from .._core.scatter import Marginals, Scatter, ScatterOperator, ridge_unit

#: A ridge as users give it: a number, "auto" or "oas".
RidgeChoice = float | str
#: A ridge is as good as infinite once the scatter has this share of the sum.
LEAST_RIDGE_GAIN = 1e-14
#: A view's weight is at least this share of the largest, however large its ridge. That keeps the
#: direction which it has in the limit.
_LEAST_VIEW_WEIGHT = 1e-6
#: Values below this share of the strongest link are rounding error.
_NULL_VALUE = 1e-12


#: The design of canonical ridge.
PAIR = 1 - np.eye(2)

_ScatterT = TypeVar("_ScatterT", bound=ScatterOperator, covariant=True)
_AnyScatter = TypeVar("_AnyScatter", bound=ScatterOperator)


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
    return float(prod(regulariser.gain**0.5 for regulariser in regularisers))


class Components(NamedTuple):
    """Each view's weights, of length 1 in ``B`` all together, and the eigenvalues.

    A solver that decomposes the views gives the eigenvalues of their ``hats``. A sparse search
    tells whether it only ``sampled`` the pairs of columns. ``by_chance`` is None unless the solver
    has judged whether the components can be told from noise.
    """

    weights: list[Array]
    values: Array
    converged: bool = True
    hats: Sequence[Array] = ()
    sampled: bool = False
    by_chance: bool | None = None


@dataclass(frozen=True)
class Eigenproblem(Generic[_ScatterT]):
    """``A`` has the blocks ``links[a, b] * S[a, b]``, and ``B`` each view's regulariser.

    Those are scaled to stay finite as a ridge grows. So a view's weights are multiplied by its
    entry in ``view_weights``, and the values by ``factor``, to solve the problem as users state it.
    """

    scatter: _ScatterT
    regularisers: tuple[Regulariser, ...]
    links: Array
    view_weights: Array
    factor: float

    @staticmethod
    def of(
        scatter: _AnyScatter,
        ridges: Sequence[float],
        design: Array = PAIR,
        keeps_trace: Sequence[bool] = (),
    ) -> "Eigenproblem[_AnyScatter]":
        """Add ridges, and weigh blocks by ``design``.

        Among three or more views, one with a large ridge counts for little. A view that
        ``keeps_trace`` is shrunk towards a multiple of the identity instead, and counts in full.
        """
        marginals = scatter.marginals
        regularisers = tuple(Regulariser.of(marginals, a, k) for a, k in enumerate(ridges))
        if is_a_pair(design):
            view_weights, factor = np.ones(2), singular_factor(regularisers)
        else:
            view_weights, factor = _view_weights(regularisers, keeps_trace)
        links = design * np.outer(view_weights, view_weights)
        return Eigenproblem(scatter, regularisers, links, view_weights, factor)

    @property
    def views(self) -> range:
        """The views' numbers."""
        return range(len(self.links))

    @property
    def ridges(self) -> tuple[float, ...]:
        """The ridges as numbers."""
        return tuple(regulariser.k for regulariser in self.regularisers)

    @cached_property
    def diagonals(self) -> list[Array]:
        """The diagonal of ``B``, by view. It is 0 for a constant column."""
        parts = zip(self.regularisers, self.scatter.marginals.diagonals, strict=True)
        return [ridge.gain * diagonal + ridge.penalty for ridge, diagonal in parts]

    @property
    def null_value(self) -> float:
        """The value at or below which a component lies beyond the rank."""
        return _NULL_VALUE * float(self.links.max())

    def linked_pairs(self) -> list[tuple[int, int]]:
        """Return the pairs of different views that count, the earlier view first."""
        return linked_pairs(self.links)

    def described(self, view: int, weights: Array, covariance: Array) -> ViewSolution:
        """Return a view's part of a solution, given its weights and their scores' covariance."""
        marginals, penalty = self.scatter.marginals, self.regularisers[view].plain_penalty
        dof = marginals.samples.dof
        std = np.sqrt(marginals.diagonals[view] / dof)
        return ViewSolution(marginals.means[view], std, weights, covariance, penalty / dof)

    def regularise(self, view: int, weights: Array, product: Array) -> Array:
        """Turn a view's scatter times its weights into its block of ``B`` times them, in place."""
        regulariser = self.regularisers[view]
        penalty = regulariser.penalty.astype(product.dtype)[:, None]
        for rows in row_tiles(product) if regulariser.k else ():
            product[rows] *= regulariser.gain
            product[rows] += penalty[rows] * weights[rows]
        return product


def is_a_pair(design: Array) -> bool:
    """Tell whether the problem is canonical ridge's."""
    return len(design) == 2 and not design.trace()


def linked_pairs(design: Array) -> list[tuple[int, int]]:
    """Return the pairs of different views that a design links, the earlier view first."""
    return [(int(a), int(b)) for a, b in np.argwhere(np.triu(design, 1))]


def _view_weights(
    regularisers: Sequence[Regulariser], keeps_trace: Sequence[bool]
) -> tuple[Array, float]:
    """Return the root of each view's gain over the largest, and that largest gain."""
    pairs = zip(regularisers, keeps_trace, strict=True)
    gains = np.array([1.0 if keeps else ridge.gain for ridge, keeps in pairs])
    if not (factor := float(gains.max())):  # the limit of ridges that grow alike
        gains = np.array([ridge.share for ridge in regularisers])
    return np.maximum(np.sqrt(gains / gains.max()), _LEAST_VIEW_WEIGHT), factor
