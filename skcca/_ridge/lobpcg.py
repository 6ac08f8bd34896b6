"""The leading canonical pairs from products alone, by a two-sided form of Knyazev's LOBPCG.

Each step solves canonical ridge within the span of each view's weights, their preconditioned
residuals and their last change. The objective never falls, and there is no step length.
``doc/methods/iterative.rst`` derives it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._core.linalg import EPS, SINGLE_EPS, Array, pad_columns, reciprocal, some_columns, whitener
from .._core.parallel import for_each_view, inner_products, row_tiles, squared_lengths
from .._core.scatter import ScatterOperator
from .._core.warn import progress_bar
from .preconditioner import Preconditioning, Residuals
from .problem import Eigenproblem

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
#: Single precision pays from this cost of a step's products, and suits diagonals in this range.
_SINGLE_COST, _SINGLE_RANGE = 1e8, (1e-8, 1e12)
#: A direction counts if its squared length is this many roundings, over the room below a
#: singular value of 1. That room is taken to be at least this.
_LEAST_ROUNDINGS, _LEAST_ROOM = 10.0, 1e-4
#: The pairs are in single precision too between these residuals, relative to the largest value.
_SINGLE_FROM, _SINGLE_UNTIL = 1e-3, 2e-5
#: Carried products are computed afresh after this many steps, or at a singular value above this.
_REFRESH_PERIOD, _IMPOSSIBLE = 40, 1 + 1e-6
#: They have drifted if a value then moves by this share of its residual's scale.
_DRIFT = 0.01
#: A pair is locked, and adds no direction, while its residual is below this share of ``tol``.
_LOCKED = 0.8
#: The tolerance of the solve that measures how much the preconditioner understates a residual.
_PROBE_TOL = 1e-4


#: Is told the step, the sum of the wanted values and their largest residual.
Progress = Callable[[int, float, float], None]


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


@dataclass(frozen=True)
class RitzPairs:
    """Weights of length 1 in B, spare ones included, and the wanted ones' relative residuals."""

    weights: tuple[Array, ...]
    values: Array
    residuals: Array
    n_iter: int
    converged: bool


class Lobpcg:
    """One run towards the leading ``count`` pairs, from ``start``, which has spare columns."""

    def __init__(
        self,
        eigen: Eigenproblem[ScatterOperator],
        preconditioner: Preconditioning,
        start: Sequence[Array],
        count: int,
    ) -> None:
        self._eigen, self._preconditioner, self._count = eigen, preconditioner, count
        self._pairs, self._values = ritz_pairs(eigen, start)
        self._changes: list[Span] = []
        self._age = 0  # steps since the pairs' products were exact
        self._norm_ratio, self._certain = 1.0, True
        self._single = _suits_single(eigen, start[0].shape[1])

    def run(self, tol: float, max_iter: int, progress: Progress) -> RitzPairs:
        """Step until the wanted pairs' residuals are within ``tol``, as exact products show."""
        with progress_bar("Iterating", 1.0) as bar:
            largest = []

            def shown(step: int, total: float, residual: float) -> None:
                """Residuals fall about geometrically, so their logarithm tells the time left."""
                largest.append(max(residual, tol, EPS))
                done = np.log(largest[0] / largest[-1]) * reciprocal(
                    np.log(largest[0] / max(tol, EPS))
                )
                bar.update(max(done, step / max(max_iter, 1), bar.n) - bar.n)
                progress(step, total, residual)

            return self._run(tol, max_iter, shown)

    def _run(self, tol: float, max_iter: int, progress: Progress) -> RitzPairs:
        n_iter, wanted, relative = 0, slice(self._count), np.zeros(0)
        while len(self._values):
            residuals = self._residuals()
            norms, is_last = residuals.norms, n_iter == max_iter
            if is_last or self._relative(norms)[wanted].max() <= tol:
                if self._age:
                    del residuals
                    self._refresh()
                    continue
                self._measure_norm_ratio(norms)
            relative = self._relative(norms)
            progress(n_iter, float(self._values[wanted].sum()), relative[wanted].max())
            if is_last or relative[wanted].max() <= tol:
                break
            error = norms[wanted].max() * reciprocal(self._values[0])
            if self._single and n_iter == 0 and error > _SINGLE_FROM:
                self._pairs = [
                    Span(*(a.astype(np.float32) for a in self._pairs.pop(0))) for _ in "xy"
                ]
            self._step(residuals, relative > _LOCKED * tol)
            del residuals
            n_iter += 1
            if self._is_stale(error):
                self._refresh()
        weights, relative = tuple(span.weights for span in self._pairs), relative[wanted]
        converged = self._certain and bool((relative <= tol).all())
        return RitzPairs(weights, self._values, relative, n_iter, converged)

    def _residuals(self) -> Residuals:
        """Return ``A w - value * B w``, in the precision of the directions."""

        def residual(view: int) -> Array:
            image, cross = self._pairs[view].image, self._pairs[1 - view].cross
            result: Array = np.empty(image.shape, np.float32 if self._single else np.float64)
            values = self._values.astype(image.dtype)
            for rows in row_tiles(image):
                np.subtract(cross[rows], image[rows] * values, out=result[rows])
            return result

        return self._preconditioner.measure(
            for_each_view(residual, [span.image for span in self._pairs])
        )

    def _relative(self, norms: Array) -> Array:
        relative = relative_residuals(norms, self._values, self._count, self._eigen.factor)
        return self._norm_ratio * relative

    def _step(self, residuals: Residuals, active: Array) -> None:
        """Move to the best pairs in the wider span. Only ``active`` pairs add directions."""
        new = spans_of(
            self._eigen, self._preconditioner.directions(residuals, self._values, active)
        )
        directions = [[span, *self._changes[view : view + 1]] for view, span in enumerate(new)]
        # An error in a direction's length must stay below the differences between the values.
        room = max(1 - self._eigen.factor * self._values[: self._count][-1], _LEAST_ROOM)
        floor = _LEAST_ROUNDINGS * (SINGLE_EPS if self._single else EPS) / room
        self._values = rayleigh_ritz(
            self._eigen, self._pairs, self._values, residuals.vectors, directions, active, floor
        )
        self._changes, self._age = new, self._age + 1

    def _is_stale(self, error: float) -> bool:
        """Tell whether rounding in the carried products may be holding the pairs back."""
        if self._pairs[0].image.dtype == np.float32 and error < _SINGLE_UNTIL:
            return True
        return self._age >= _REFRESH_PERIOD or self._eigen.factor * self._values[0] > _IMPOSSIBLE

    def _refresh(self) -> None:
        """Replace the carried products, and leave single precision if they had drifted."""
        carried, weights = self._values, [span.weights for span in self._pairs]
        self._pairs, self._age = [], 0
        self._pairs, self._values = ritz_pairs(self._eigen, weights)
        scales = residual_scales(self._values, self._count, self._eigen.factor)
        drift = abs(self._values - carried[: len(scales)]) - ROUNDING * self._values[0]
        if (drift > _DRIFT * scales)[: self._count].any():
            self._changes, self._single = [], False

    def _measure_norm_ratio(self, norms: Array) -> None:
        """Measure how much larger the residuals are in ``inv(B)`` than in the preconditioner.

        A residual along a direction of little variance looks small until B is inverted. One
        mixture stands for them all, with each counted by how far it is from converging.
        """
        relative, self._certain = self._relative(norms)[: self._count], True
        if not relative.any():
            return
        signs = np.random.default_rng(0).choice([-1.0, 1.0], len(relative))
        mix = (pad_columns(signs * relative, len(norms)) * reciprocal(norms))[:, None]
        vectors = [
            other.cross @ mix - span.image @ (self._values[:, None] * mix)
            for span, other in zip(self._pairs, self._pairs[::-1], strict=True)
        ]
        floor = ROUNDING * self._values[0] * float(np.linalg.norm(mix))
        ratio, self._certain = norm_ratio(
            self._eigen, self._preconditioner, vectors, _PROBE_TOL, floor
        )
        self._norm_ratio = max(ratio, 1.0)


def _suits_single(eigen: Eigenproblem[ScatterOperator], width: int) -> bool:
    diagonals, (low, high) = eigen.diagonals, _SINGLE_RANGE
    largest = max(d.max() for d in (*diagonals, *eigen.scatter.marginals.diagonals))
    in_range = largest < high and min(d[d > 0].min() for d in diagonals) > low
    return bool(in_range and eigen.scatter.product_cost * width > _SINGLE_COST)


#: Combinations of double-precision columns count as dependent below this squared length.
_DEPENDENT = 1e3 * EPS


class _Projected(NamedTuple):
    """One view's directions, seen from its pairs.

    ``overlap`` is their B-product with the pairs, and ``gradient`` their product with the
    residuals. ``whitener`` makes what is left of them orthonormal.
    """

    overlap: Array
    gradient: Array
    whitener: Array


def ritz_pairs(
    eigen: Eigenproblem[ScatterOperator], weights: Sequence[Array]
) -> tuple[list[Span], Array]:
    """Return the pairs within the span of some weights, and their values."""
    spans = spans_of(eigen, [part.astype(np.float64, copy=False) for part in weights])

    def whiten(view: int) -> Array:
        span, diagonal = spans[view], eigen.diagonals[view]
        gram = inner_products([span.weights], [span.image])
        return whitener(gram, _DEPENDENT, squared_lengths(span.weights, diagonal))

    x_white, y_white = for_each_view(whiten, weights)
    cross = x_white.T @ (spans[0].weights.T @ spans[1].cross) @ y_white
    left, values, right = np.linalg.svd(cross, full_matrices=False)
    mixes = x_white @ left, y_white @ right.T
    return [Span(*(part @ mix for part in spans.pop(0))) for mix in mixes], values


def rayleigh_ritz(
    eigen: Eigenproblem[ScatterOperator],
    pairs: Sequence[Span],
    values: Array,
    residuals: Sequence[Array],
    directions: Sequence[Sequence[Span]],
    active: Array,
    floor: float,
) -> Array:
    """Overwrite ``pairs`` with the best ones in the span of them and each view's ``directions``.

    Each view's first block of directions is overwritten with the change of the ``active`` pairs.
    Combinations are left out whose squared length in B is below ``floor`` of that in its
    diagonal, to which rounding is relative. Returns the new values.

    The pairs meet the directions only through the residuals, so directions in single precision
    can correct pairs in double precision to their last digits.
    """
    m, shapes = len(values), [span.weights for span in pairs]
    x, y = for_each_view(
        lambda a: _project(pairs[a], residuals[a], directions[a], eigen.diagonals[a], floor), shapes
    )
    narrow = int(len(shapes[1]) < len(shapes[0]))
    cross = inner_products(
        [span.weights for span in directions[narrow]],
        [span.cross for span in directions[1 - narrow]],
    )
    cross = cross.T if narrow else cross
    cross -= x.overlap.T @ (y.gradient + values[:, None] * y.overlap) + x.gradient.T @ y.overlap
    small = np.block([
        [np.diag(values), y.gradient @ y.whitener],
        [(x.gradient @ x.whitener).T, x.whitener.T @ cross @ y.whitener],
    ])  # fmt: skip
    left, singular, right = np.linalg.svd(small, full_matrices=False)

    def move(view: int) -> None:
        side, vectors = (y, right[:m].T) if view else (x, left[:, :m])
        change = side.whitener @ vectors[m:]
        _move(pairs[view], vectors[:m] - side.overlap @ change, directions[view], change, active)

    for_each_view(move, shapes)
    return singular[:m]


def _project(
    pairs: Span, residuals: Array, directions: Sequence[Span], diagonal: Array, floor: float
) -> _Projected:
    weights, m = [span.weights for span in directions], residuals.shape[1]
    partners = [pairs.image, residuals, *(span.image for span in directions)]
    overlap, gradient, gram = np.split(inner_products(partners, weights), [m, 2 * m])
    lengths = np.concatenate([squared_lengths(part, diagonal) for part in weights])
    white = whitener(gram - overlap.T @ overlap, floor, lengths)
    return _Projected(overlap, gradient, white)


def _move(
    pairs: Span, kept: Array, directions: Sequence[Span], change: Array, active: Array
) -> None:
    """Set ``pairs`` to ``pairs @ kept + directions @ change``, and their products likewise."""
    kept, first = kept.astype(pairs.image.dtype), directions[0].image
    newest, older = np.split(change.astype(first.dtype), [first.shape[1]])
    for moved, block, *others in zip(pairs, *directions, strict=True):
        for rows in row_tiles(moved):
            step = block[rows] @ newest
            for other in others:
                step += other[rows] @ older
            np.add(moved[rows] @ kept, step, out=moved[rows])
            block[rows] = some_columns(step, active)
