"""Canonical ridge as the generalised eigenproblem ``A w = value * B w``, and its residuals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._core.linalg import Array, reciprocal
from ..._core.parallel import for_each_view, row_tiles
from ..._core.scatter.protocol import ScatterOperator
from .preconditioner import Preconditioning
from .regulariser import Regulariser

#: Residuals below this share of the largest value are rounding error.
ROUNDING = 1e-11
#: A pair whose value and residual are both below this share lies beyond the rank.
NULL_VALUE = 1e-8
#: A correlation that is this close to 1 is perfect.
_PERFECT = 1e-10
#: Conjugate gradients give up after this many steps.
_MOST_STEPS = 1000
#: They may stop once a ridge bounds what is left by this share of what they have found.
_BOUNDED_SHARE = 0.1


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


class Span(NamedTuple):
    """Columns of one view's weights, with their products: by its own B, and in the other view."""

    weights: Array
    own: Array
    cross: Array


@dataclass(frozen=True)
class Pencil:
    """The eigenproblem ``A w = value * B w``: the cross scatter, against the regularised views."""

    scatter: ScatterOperator
    regularisers: tuple[Regulariser, ...]

    @classmethod
    def of(cls, scatter: ScatterOperator, ridges: Sequence[float], scale: bool) -> "Pencil":
        """Add ridges, which are in standardised units if ``scale`` is set."""
        marginals = scatter.marginals
        return cls(
            scatter, tuple(Regulariser.of(marginals, a, k, scale) for a, k in enumerate(ridges))
        )

    @cached_property
    def penalties(self) -> list[Array]:
        """What each view adds to its diagonal."""
        return [regulariser.penalty for regulariser in self.regularisers]

    @cached_property
    def diagonals(self) -> list[Array]:
        """The diagonal of B, which is 0 for a constant column."""
        parts = zip(
            self.regularisers, self.scatter.marginals.diagonals, self.penalties, strict=True
        )
        return [regulariser.gain * plain + penalty for regulariser, plain, penalty in parts]

    @property
    def factor(self) -> float:
        """What turns a value into a singular value."""
        return singular_factor(self.regularisers)

    def spans(self, weights: Sequence[Array]) -> list[Span]:
        """Multiply both views' weights, in their own precision."""
        products = self.scatter.products(weights)

        def regularised(view: int) -> Span:
            own, regulariser = products[view][view], self.regularisers[view]
            penalty = self.penalties[view].astype(own.dtype)[:, None]
            for rows in row_tiles(own) if regulariser.k else ():
                own[rows] *= regulariser.gain
                own[rows] += penalty[rows] * weights[view][rows]
            return Span(weights[view], own, products[1 - view][view])

        return for_each_view(regularised, weights)

    def understatement(
        self, preconditioner: Preconditioning, vectors: list[Array], tol: float, floor: float
    ) -> tuple[float, bool]:
        """Return a vector's length in ``inv(B)`` over that in the preconditioner's estimate of it.

        Conjugate gradients reach it from below. They stop when what is left of the vector is
        down to the share ``tol``, or to the length ``floor``; the flag says if they got there.
        """
        path = preconditioner.solve(vectors)
        first = size = _inner(vectors, path)
        ridged = all(regulariser.k for regulariser in self.regularisers)
        bounds = [reciprocal(penalty)[:, None] for penalty in self.penalties]
        energy = 0.0
        for _ in range(_MOST_STEPS):
            images = [span.own for span in self.spans(path)]
            if (curvature := _inner(path, images)) <= 0:  # only rounding, outside B's range
                break
            energy += size**2 / curvature
            vectors = [
                old - size / curvature * new for old, new in zip(vectors, images, strict=True)
            ]
            solved = preconditioner.solve(vectors)
            size, before = _inner(vectors, solved), size
            at_most = _inner(vectors, list(map(np.multiply, vectors, bounds))) if ridged else np.inf
            if at_most < _BOUNDED_SHARE * energy or size <= max(tol**2 * first, floor**2):
                return ((1 + _BOUNDED_SHARE) * energy / first) ** 0.5, True
            path = [new + size / before * old for new, old in zip(solved, path, strict=True)]
        return (energy / first) ** 0.5, False


def _inner(a: Sequence[Array], b: Sequence[Array]) -> float:
    return float(sum(map(np.vdot, a, b)))
