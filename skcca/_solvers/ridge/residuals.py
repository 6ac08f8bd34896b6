"""The residuals ``A w - value * B w`` of canonical pairs, by which both solvers are judged."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._core.linalg import Array, reciprocal
from ..._core.parallel import for_each_view
from ..._core.scatter.protocol import ScatterOperator
from ..eigenproblem import Eigenproblem
from .preconditioner import Preconditioning

#: Residuals below this share of the largest value are rounding error.
ROUNDING = 1e-11
#: A pair whose value and residual are both below this share lies beyond the rank.
NULL_VALUE = 1e-8
#: A correlation that is this close to 1 is perfect.
PERFECT = 1e-10
#: Conjugate gradients give up after this many steps.
_MOST_STEPS = 1000
#: They may stop once a ridge bounds what is left by this share of what they have found.
_BOUNDED_SHARE = 0.1


def residual_scales(values: Array, count: int, factor: float) -> Array:
    """Return the size against which each pair's residual is judged.

    It is the pair's value, or the room between the last wanted one and a perfect correlation
    if that is less. On wide data the values crowd below 1, and only a residual that is small
    beside that room tells one component from the next. With no room at all, any will do.
    """
    room = (1 / factor if factor else np.inf) - values[:count][-1]
    room = room if room > PERFECT * values[0] else np.inf
    return np.maximum(np.minimum(values, room), ROUNDING * values[0])


def relative_residuals(norms: Array, values: Array, count: int, factor: float) -> Array:
    """Scale the norms of ``A w - value * B w``, taken in ``inv(B)`` for ``w`` of length 1 in B."""
    floor = np.where(values < NULL_VALUE * values[0], NULL_VALUE, ROUNDING) * values[0]
    beyond_rounding = np.maximum(norms - floor, 0.0)
    return beyond_rounding * reciprocal(residual_scales(values, count, factor))


class Span(NamedTuple):
    """One view's weights, their ``image`` under B, and their product with the other view."""

    weights: Array
    image: Array
    cross: Array


def spans_of(eigen: Eigenproblem[ScatterOperator], weights: Sequence[Array]) -> list[Span]:
    """Multiply both views' weights, in the precision that they have."""
    products = eigen.scatter.products(weights)

    def span(view: int) -> Span:
        image = eigen.regularise(view, weights[view], products[view][view])
        return Span(weights[view], image, products[1 - view][view])

    return for_each_view(span, weights)


def norm_ratio(
    eigen: Eigenproblem[ScatterOperator],
    preconditioner: Preconditioning,
    vectors: list[Array],
    tol: float,
    floor: float,
) -> tuple[float, bool]:
    """Return a vector's length in ``inv(B)`` over that in the preconditioner's estimate of it.

    Conjugate gradients reach it from below. They stop when what is left of the vector is
    down to the share ``tol``, or to the length ``floor``; the flag tells if they got there.
    """
    path = preconditioner.solve(vectors)
    first = size = _inner(vectors, path)
    ridged = all(regulariser.k for regulariser in eigen.regularisers)
    bounds = [reciprocal(regulariser.penalty)[:, None] for regulariser in eigen.regularisers]
    energy = 0.0
    for _ in range(_MOST_STEPS):
        images = [span.image for span in spans_of(eigen, path)]
        if (curvature := _inner(path, images)) <= 0:  # only rounding, outside B's range
            break
        energy += size**2 / curvature
        vectors = [old - size / curvature * new for old, new in zip(vectors, images, strict=True)]
        solved = preconditioner.solve(vectors)
        size, before = _inner(vectors, solved), size
        at_most = _inner(vectors, list(map(np.multiply, vectors, bounds))) if ridged else np.inf
        if at_most < _BOUNDED_SHARE * energy or size <= max(tol**2 * first, floor**2):
            return ((1 + _BOUNDED_SHARE) * energy / first) ** 0.5, True
        path = [new + size / before * old for new, old in zip(solved, path, strict=True)]
    return (energy / first) ** 0.5, False


def _inner(a: Sequence[Array], b: Sequence[Array]) -> float:
    return float(sum(map(np.vdot, a, b)))
