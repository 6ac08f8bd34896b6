"""The leading canonical pairs from products alone, by a two-sided form of Knyazev's LOBPCG.

Each step solves canonical ridge within the span of each view's weights, their preconditioned
residuals and their last change. The objective never falls, and there is no step length.
``doc/methods/iterative.rst`` derives it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._core.linalg import EPS, SINGLE_EPS, Array, inverse_root, reciprocal
from ..._core.scatter import Scatter
from .optimality import ROUNDING, relative_residuals, residual_scales, singular_factor
from .preconditioner import Preconditioner
from .regulariser import Regulariser

#: Single precision pays from this cost of a step's products, and suits diagonals in this range.
_SINGLE_COST, _SINGLE_RANGE = 1e8, (1e-8, 1e12)
#: A direction is dropped unless its squared length is this many roundings, over the room left.
_TRUSTED_ROUNDINGS = 10.0
#: Single precision is given up once it would drop directions within this factor of a new one.
_SINGLE_MARGIN = 30.0
#: The weights themselves go to double precision at this residual, relative to the largest value.
_SINGLE_RESIDUAL = 2e-5
#: Carried products are computed afresh after this many steps.
_REFRESH_PERIOD = 40
#: A first guess of how much the preconditioner's norm understates a residual.
_UNDERSTATEMENT = 2.0
#: The solve that measures this stops at this share of its start, or gives up after these steps.
_PROBE_TOL, _PROBE_STEPS = 1e-4, 1000


class Span(NamedTuple):
    """Columns of one view's weights, with their products: by its own B, and in the other view."""

    weights: Array
    own: Array
    cross: Array


@dataclass(frozen=True)
class Pencil:
    """The eigenproblem ``A w = value * B w``: the cross scatter, against the regularised views."""

    scatter: Scatter
    regularisers: tuple[Regulariser, ...]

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
        products, spans = self.scatter.products(weights), []
        for a, (columns, regulariser) in enumerate(zip(weights, self.regularisers, strict=True)):
            own = products[a][a]
            if regulariser.k:
                own *= regulariser.gain
                own += self.penalties[a].astype(own.dtype)[:, None] * columns
            spans.append(Span(columns, own, products[1 - a][a]))
        return spans


@dataclass(frozen=True)
class RitzPairs:
    """Weights of length 1 in B, spare ones included, and the wanted ones' relative residuals."""

    weights: tuple[Array, ...]
    values: Array
    residuals: Array
    n_iter: int
    converged: bool


#: Is told the step, the sum of the wanted singular values and their largest residual.
Progress = Callable[[int, float, float], None]


class Lobpcg:
    """One run towards the leading ``count`` pairs, from the best ``width`` in ``start``."""

    def __init__(
        self,
        pencil: Pencil,
        preconditioner: Preconditioner,
        start: Sequence[Array],
        count: int,
        width: int,
    ) -> None:
        self._pencil, self._preconditioner, self._count = pencil, preconditioner, count
        self._width = width
        self._pairs: list[Span] = []
        self._steps: list[Span] = []
        self._age = 0  # steps since the pairs' products were exact
        self._understatement, self._certain = _UNDERSTATEMENT, False
        self._measure(start)
        self._dtype: type = np.float32 if self._suits_single() else np.float64

    def run(self, tol: float, max_iter: int, progress: Progress = lambda *state: None) -> RitzPairs:
        """Step until the wanted pairs' residuals are within ``tol``, as exact products show."""
        n_iter = 0
        while len(self._values):
            residuals, norms = self._residuals()
            relative = self._relative(norms)
            if relative[: self._count].max() <= tol or n_iter == max_iter:
                if self._age:
                    del residuals
                    self._refresh()
                    continue
                self._probe(residuals, norms)
                relative = self._relative(norms)
            worst = float(relative[: self._count].max())
            progress(n_iter, self._pencil.factor * self._values[: self._count].sum(), worst)
            if worst <= tol or n_iter == max_iter:
                weights = tuple(span.weights for span in self._pairs)
                converged = worst <= tol and self._certain
                return RitzPairs(weights, self._values, relative[: self._count], n_iter, converged)
            if n_iter == 0 and self._dtype == np.float32 and worst > 100 * tol:
                self._pairs = [Span(*(a.astype(np.float32) for a in span)) for span in self._pairs]
            self._step(residuals, norms, relative > tol / 2)
            del residuals
            n_iter += 1
            if self._is_stale(norms):
                self._refresh()
        nothing = tuple(span.weights for span in self._pairs)
        return RitzPairs(nothing, self._values, self._values, n_iter, True)

    def _suits_single(self) -> bool:
        cost = self._pencil.scatter.product_cost * len(self._values)
        diagonal = np.concatenate(
            [*self._pencil.diagonals, *self._pencil.scatter.marginals.diagonals]
        )
        low, high = _SINGLE_RANGE
        in_range = diagonal.max() < high and all(
            d[d > 0].min() > low for d in self._pencil.diagonals
        )
        return bool(cost > _SINGLE_COST and in_range)

    def _measure(self, weights: Sequence[Array]) -> None:
        """Multiply weights in double precision, and pair them up within their span."""
        spans = self._pencil.spans([part.astype(np.float64, copy=False) for part in weights])
        whiteners = [
            _whitener(span.weights.T @ span.own, _lengths(span.weights, diagonal), 1e3 * EPS)
            for span, diagonal in zip(spans, self._pencil.diagonals, strict=True)
        ]
        cross = whiteners[0].T @ (spans[0].weights.T @ spans[1].cross) @ whiteners[1]
        left, values, right = np.linalg.svd(cross, full_matrices=False)
        self._values = values[: self._width]
        self._pairs = []
        for mix in (whiteners[0] @ left[:, : self._width], whiteners[1] @ right[: self._width].T):
            self._pairs.append(Span(*(part @ mix for part in spans.pop(0))))
        self._age = 0

    def _is_stale(self, norms: Array) -> bool:
        """Tell whether rounding in the carried products may be holding the pairs back."""
        rounded = self._pairs[0].weights.dtype == np.float32
        fine = norms[: self._count].max() < _SINGLE_RESIDUAL * self._values[0]
        impossible = self._pencil.factor * self._values[0] > 1 + 1e-6
        return bool(
            self._age >= _REFRESH_PERIOD
            or impossible
            or (rounded and (fine or self._dtype == np.float64))
        )

    def _refresh(self) -> None:
        """Replace the carried products, and distrust what made them if they had drifted."""
        carried, weights = self._values, [span.weights for span in self._pairs]
        self._pairs = []
        self._measure(weights)
        scales = residual_scales(self._values, self._count, self._pencil.factor)
        drift = abs(self._values - carried[: len(scales)]) - ROUNDING * self._values[0]
        if (drift > 0.01 * scales)[: self._count].any():
            self._steps, self._dtype = [], np.float64

    def _residuals(self) -> tuple[list[Array], Array]:
        """Return each view's residuals, and each pair's norm as the preconditioner sees it."""
        residuals = []
        for span, other in zip(self._pairs, self._pairs[::-1], strict=True):
            residual = span.own * -self._values.astype(span.own.dtype)
            residual += other.cross
            residuals.append(residual)
        return residuals, np.sqrt(self._preconditioner.squared_norms(residuals) / 2)

    def _relative(self, norms: Array) -> Array:
        relative = relative_residuals(norms, self._values, self._count, self._pencil.factor)
        return self._understatement * relative

    def _probe(self, residuals: Sequence[Array], norms: Array) -> None:
        """Measure how much larger the residuals are in ``inv(B)`` than in the preconditioner.

        A residual along a direction of little variance looks small until B is inverted. So
        conjugate gradients solve for one mixture of the residuals, with a ridge bounding the rest.
        """
        relative = self._relative(norms)[: self._count]
        self._certain = True
        if not relative.any():
            return
        signs = np.random.default_rng(0).choice([-1.0, 1.0], len(relative))
        mix = signs * relative * reciprocal(norms[: self._count])
        rest = [part[:, : self._count] @ mix[:, None] for part in residuals]
        path = self._preconditioner.solve(rest)
        first = size = _inner(rest, path)
        tolerance = max(
            _PROBE_TOL**2, (ROUNDING * self._values[0] * np.linalg.norm(mix)) ** 2 / first
        )
        ridged = all(regulariser.k for regulariser in self._pencil.regularisers)
        inverses = [reciprocal(penalty)[:, None] for penalty in self._pencil.penalties]
        energy = 0.0
        for _ in range(_PROBE_STEPS):
            images = [span.own for span in self._pencil.spans(path)]
            length = size / _inner(path, images)
            energy += length * size
            rest = [old - length * image for old, image in zip(rest, images, strict=True)]
            solved = self._preconditioner.solve(rest)
            size, before = _inner(rest, solved), size
            bounded = ridged and _inner(rest, list(map(np.multiply, rest, inverses))) < 0.1 * energy
            if bounded or size <= tolerance * first:
                break
            path = [new + size / before * old for new, old in zip(solved, path, strict=True)]
        else:
            self._certain = False
        self._understatement = max(1.05 * (energy / first) ** 0.5, 1.0)

    def _step(self, residuals: list[Array], norms: Array, active: Array) -> None:
        """Move to the best pairs in the wider span. Only ``active`` pairs add directions."""
        residuals[:] = [part.astype(self._dtype, copy=False) for part in residuals]
        blocks = [
            self._pencil.spans(
                self._preconditioner.directions(residuals, self._values, norms, active)
            )
        ]
        if self._steps:
            kept = np.flatnonzero(active)
            blocks.append([Span(*(_columns(a, kept) for a in span)) for span in self._steps])
        self._steps, self._age = [], self._age + 1
        sides = [list(side) for side in zip(*blocks, strict=True)]
        del blocks
        x, y = (self._side(view, sides[view], residuals[view]) for view in (0, 1))
        residuals.clear()

        # The cross scatter of [pairs, directions made orthonormal to them], a view a side.
        m, values = len(self._values), self._values
        cross = _gram([span.weights for span in sides[0]], [span.cross for span in sides[1]])
        cross -= x.overlap.T @ (y.pull + values[:, None] * y.overlap) + x.pull.T @ y.overlap
        small = np.block([
            [np.diag(values), y.pull @ y.whitener],
            [(x.pull @ x.whitener).T, x.whitener.T @ cross @ y.whitener],
        ])  # fmt: skip
        left, singular, right = np.linalg.svd(small, full_matrices=False)
        self._values = singular[:m]
        for view, (side, vectors) in enumerate(((x, left[:, :m]), (y, right[:m].T))):
            change = side.whitener @ vectors[m:]
            self._move(view, vectors[:m] - side.overlap @ change, sides.pop(0), change)
        if not (x.resolved and y.resolved):
            self._steps, self._dtype = [], np.float64

    def _side(self, view: int, directions: Sequence[Span], residual: Array) -> "_Side":
        weights, dtype = [span.weights for span in directions], residual.dtype
        overlap = _gram([self._pairs[view].own.astype(dtype, copy=False)], weights)
        gram = _gram(weights, [span.own for span in directions], symmetric=True)
        diagonal = self._pencil.diagonals[view].astype(dtype)
        lengths = np.concatenate([_lengths(part, diagonal) for part in weights])
        # An error in a length must stay below the differences between the values.
        room = max(1 - self._pencil.factor * self._values[: self._count][-1], 1e-4)
        single = dtype == np.float32
        floor = _TRUSTED_ROUNDINGS * (SINGLE_EPS if single else EPS) / room
        new = slice(weights[0].shape[1])
        resolved = not single or (np.diag(gram) >= _SINGLE_MARGIN * floor * lengths)[new].all()
        whitener = _whitener(gram - overlap.T @ overlap, lengths, floor)
        return _Side(overlap, _gram([residual], weights), whitener, bool(resolved))

    def _move(self, view: int, kept: Array, directions: Sequence[Span], change: Array) -> None:
        """Combine one view's pairs and directions, and likewise their products."""
        parts = np.split(change.astype(directions[0].weights.dtype), len(directions))
        steps, moved = [], list(self._pairs[view])
        self._pairs[view] = directions[0]  # frees each old array as soon as it is replaced
        for index, blocks in enumerate(zip(*directions, strict=True)):
            steps.append(blocks[0] @ parts[0])
            for block, part in zip(blocks[1:], parts[1:], strict=True):
                steps[-1] += block @ part
            moved[index] = moved[index] @ kept.astype(moved[index].dtype)
            moved[index] += steps[-1]
        self._pairs[view] = Span(*moved)
        self._steps.append(Span(*steps))


class _Side(NamedTuple):
    """One view's directions, seen from its pairs.

    ``overlap`` is their B-product with the pairs, and ``pull`` their product with the residuals.
    ``whitener`` makes what is left of them orthonormal. ``resolved`` says if the precision did.
    """

    overlap: Array
    pull: Array
    whitener: Array
    resolved: bool


def _columns(matrix: Array, columns: Array) -> Array:
    return matrix if len(columns) == matrix.shape[1] else matrix.take(columns, axis=1)


def _inner(a: Sequence[Array], b: Sequence[Array]) -> float:
    return float(sum(map(np.vdot, a, b)))


def _lengths(weights: Array, diagonal: Array) -> Array:
    """Return squared lengths in B's diagonal, to which the rounding of a product is relative."""
    return (diagonal @ np.square(weights)).astype(np.float64)


def _gram(left: Sequence[Array], right: Sequence[Array], symmetric: bool = False) -> Array:
    """Return ``hstack(left).T @ hstack(right)`` in double precision."""
    blocks: list[list[Array]] = []
    for i, a in enumerate(left):
        blocks.append(
            [blocks[j][i].T if symmetric and j < i else a.T @ b for j, b in enumerate(right)]
        )
    return np.block(blocks).astype(np.float64)


def _whitener(gram: Array, lengths: Array, floor: float) -> Array:
    """Return the map to orthonormal combinations, less those that rounding could account for."""
    scale = inverse_root(lengths)
    values, vectors = np.linalg.eigh((gram + gram.T) / 2 * scale * scale[:, None])
    kept = values > floor * values.max(initial=1.0)
    return scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])
