"""Alternating least squares on a few columns a view, from many starts at once.

Each step chooses the columns of many small regressions, by their exact gains.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._core.linalg import Array, column_dot, inverse_root, reciprocal
from .._core.scatter import Scatter, times
from .._ridge.problem import Eigenproblem
from .deflation import Deflation
from .eigensolvers import ShortenedAxes

#: A step weighs up at least this many new columns, and may swap this many at least and at most.
_FEWEST_CANDIDATES, _FEWEST_SWAPS, _MOST_SWAPS = 20, 2, 32
#: Gram matrices are cut from blocks of about this many columns, or from a whole view up to this.
_GROUP_COLUMNS, _WHOLE_COLUMNS = 256, 1500
#: Supports grow by this factor a round.
_GROWTH = 1.4
#: Beyond this size of a support, the starts become fewer as the supports grow, down to so many.
_LARGE_SUPPORT, _FEWEST_STARTS = 16, 3
#: A start has settled once a round adds less than this share to its value.
_SETTLED = 1e-4
#: Starts whose values agree this closely are duplicates.
_DUPLICATE = 1e-7
#: With this on the diagonal, a column that repeats others gains nothing, and breaks nothing.
_JITTER = 1e-9


class Starts(NamedTuple):
    """The view and the column of each start, and the ``share`` of all pairs that was looked at.

    ``strongest`` has each view's best column, and ``order`` the views from the strongest down. The
    data fix both, so the search does not depend on the order in which they were given.
    """

    views: Array
    columns: Array
    share: float
    strongest: list[int]
    order: list[int]


class Direction(NamedTuple):
    """For each start a column of ``weights``, of length 1 in ``B``, and a row of ``support``."""

    weights: Array
    support: Array


@dataclass(frozen=True)
class WholeView:
    """A view that keeps all its columns."""

    axes: ShortenedAxes

    def update(self, target: Array, old: Direction, image: Array, size: int) -> Direction:
        coordinates = self.axes.coordinates(target)
        lengths = column_dot(coordinates, coordinates)
        return Direction(self.axes.weights(coordinates * inverse_root(lengths)), old.support)


@dataclass(frozen=True)
class SparseView:
    """A view that keeps a few columns. ``cost`` is that of :class:`Deflation`."""

    eigen: Eigenproblem[Scatter]
    view: int
    cost: Array

    def update(self, target: Array, old: Direction, image: Array, size: int) -> Direction:
        """Regress on ``size`` columns. The residuals name candidates, and exact gains choose."""
        regulariser, unit = self.eigen.regularisers[self.view], self._unit
        (n_starts, n_held), n_live = old.support.shape, int(np.count_nonzero(unit))
        each = np.arange(n_starts)[:, None]
        residual = regulariser.gain * image + self.cost @ (self.cost.T @ old.weights)
        residual *= column_dot(target, old.weights)
        residual -= target
        weakness = -abs(np.multiply(residual.T, unit, order="C"))
        weakness[:, unit == 0] = weakness[each, old.support] = np.inf
        n_new = min(size - n_held + max(size // 2, _FEWEST_CANDIDATES), n_live - n_held)
        pools = np.hstack([old.support, np.argpartition(weakness, n_new - 1)[:, :n_new]])

        targets = target[pools, each] * unit[pools]
        n_swaps = min(max(size // 4, _FEWEST_SWAPS), _MOST_SWAPS)
        places, coefficients = best_subsets(self._grams(pools), targets, n_held, size, n_swaps)
        lengths = (coefficients * targets[each, places]).sum(axis=1, keepdims=True)
        support, weights = pools[each, places], np.zeros_like(target)
        weights[support, each] = coefficients * unit[support] * inverse_root(lengths)
        return Direction(weights, support)

    @cached_property
    def _unit(self) -> Array:
        diagonal = self.eigen.diagonals[self.view]
        return inverse_root(diagonal + np.square(self.cost).sum(axis=1)) * (diagonal > 0)

    @cached_property
    def _whole(self) -> Array:
        return self.eigen.scatter.block(self.view, self.view)

    def _grams(self, pools: Array) -> Array:
        """Return ``B`` on each pool of columns, scaled to a unit diagonal."""
        if len(self._unit) <= _WHOLE_COLUMNS:
            grams = _cut(self._whole, pools)
        else:
            scatter, places = _on_union(self.eigen.scatter, self.view, pools)
            groups = np.array_split(places, min(-(-pools.size // _GROUP_COLUMNS), len(pools)))
            parts = (_on_union(scatter, 0, group) for group in groups)
            grams = np.concatenate([_cut(part.block(0, 0), local) for part, local in parts])
        grams *= self.eigen.regularisers[self.view].gain
        grams += self.cost[pools] @ self.cost[pools].swapaxes(1, 2)
        grams *= self._unit[pools][:, :, None]
        grams *= self._unit[pools][:, None, :]
        np.einsum("ijj->ij", grams)[...] = 1.0
        return grams


#: One view's step. Its ``target`` is the product of ``A`` with the other views' weights, and
#: ``image`` is the view's scatter times the old weights.
BlockUpdate = WholeView | SparseView


def _on_union(scatter: Scatter, view: int, pools: Array) -> tuple[Scatter, Array]:
    """Return the scatter of the columns in any pool, and the pools' places in it."""
    union, places = np.unique(pools, return_inverse=True)
    return scatter.restricted([union], [view]), places.reshape(pools.shape)


def _cut(block: Array, pools: Array) -> Array:
    return block[pools[:, :, None], pools[:, None, :]]


class MultiStartALS:
    """Alternating least squares from several starts, on the links between different views.

    ``values`` is what each start has reached, and ``mixes`` the lengths that its views then have.
    """

    def __init__(
        self,
        eigen: Eigenproblem[Scatter],
        earlier: Deflation,
        views: Sequence[BlockUpdate],
        starts: Starts,
    ) -> None:
        self._eigen, self._views, self._order = eigen, views, starts.order
        self._links = eigen.links * (1 - np.eye(len(views)))
        self._explained = {
            (a, b): earlier.explained(a, b) for a, b in np.argwhere(self._links).tolist()
        }
        n_starts = len(starts.views)
        self.values, self._mixes = np.zeros(n_starts), np.ones((n_starts, len(views)))
        self._best = np.zeros(n_starts)
        self._covariances = np.zeros((n_starts, len(views), len(views)))
        self._images: dict[tuple[int, int], Array] = {}
        self.directions = [self._first(view, starts) for view in eigen.views]
        for view in eigen.views:
            self._multiply(view)

    def run(self, counts: Sequence[int]) -> tuple[float, list[Array]]:
        """Return the best value, and the support of each view that has a count above 0."""
        size, n_starts = 1, len(self.values)
        while True:
            # Against each start's best so far, since rounding can make values cycle.
            self._best, grown = np.maximum(self._best, self.values), size >= max(counts)
            size = min(max(size + 1, int(size * _GROWTH)), max(counts))
            for view in self._order:
                self._update(view, min(size, counts[view]), is_started=bool(self._best.any()))
            self._solve_mixes()
            settled = grown and not (self.values > self._best * (1 + _SETTLED)).any()
            if settled or not self.values.any():
                best = int(self.values.argmax())
                return float(self.values[best]), [np.sort(d.support[best]) for d in self.directions]
            room = (
                len(self.values) // 2 if grown else int(n_starts * (_LARGE_SUPPORT / size) ** 1.5)
            )
            self._keep(max(room, _FEWEST_STARTS))

    def _first(self, view: int, starts: Starts) -> Direction:
        """Return single columns for the starts that are in this view, and zeros for the others."""
        diagonal, here = self._eigen.diagonals[view], np.flatnonzero(starts.views == view)
        support = np.full(len(starts.views), starts.strongest[view])
        support[here], weights = starts.columns[here], np.zeros((len(diagonal), len(support)))
        weights[support[here], here] = diagonal[support[here]] ** -0.5
        return Direction(weights, support[:, None])

    def _update(self, view: int, size: int, is_started: bool) -> None:
        """Regress one view on the others. A start in which those are all 0 stays as it is."""
        old, target = self.directions[view], np.zeros_like(self.directions[view].weights)
        for other in np.flatnonzero(self._links[view]).tolist():
            target += self._images[view, other] * (self._links[view, other] * self._mixes[:, other])
        is_zero = ~target.any(axis=0)
        new = self._views[view].update(target, old, self._images[view, view], size)
        new.weights[:, is_zero] = old.weights[:, is_zero]
        self.directions[view] = new
        self._multiply(view)
        if is_started:  # a Gauss-Seidel step on the eigenproblem, which is solved once a round
            linked = (self._covariances[:, view] * self._mixes) @ self._links[view]
            self._mixes[:, view] = linked * reciprocal(self.values)

    def _multiply(self, view: int) -> None:
        weights = self.directions[view].weights
        for other, image in enumerate(times(self._eigen.scatter, view, weights)):
            if self._links[other, view]:
                left, right = self._explained[other, view]
                image = image - left @ (right.T @ weights) if left.size else image
                covariance = column_dot(self.directions[other].weights, image)
                self._covariances[:, view, other] = self._covariances[:, other, view] = covariance
            self._images[other, view] = image

    def _solve_mixes(self) -> None:
        """Solve each start's eigenproblem within the directions that it has."""
        values, vectors = np.linalg.eigh(self._covariances * self._links)
        self.values, self._mixes = np.maximum(values[:, -1], 0.0), vectors[:, :, -1]

    def _keep(self, count: int) -> None:
        """Go on with the best ``count`` starts that differ."""
        order = np.argsort(-self.values, kind="stable")
        ranked = self.values[order]
        kept = order[np.append(True, ranked[1:] < ranked[:-1] * (1 - _DUPLICATE))][:count]
        if len(kept) == len(order):
            return
        self.values, self._mixes = self.values[kept], self._mixes[kept]
        self._covariances, self._best = self._covariances[kept], self._best[kept]
        self.directions = [Direction(d.weights[:, kept], d.support[kept]) for d in self.directions]
        for pair, image in self._images.items():
            self._images[pair] = image[:, kept]


def best_subsets(
    grams: Array, targets: Array, n_held: int, size: int, n_swaps: int
) -> tuple[Array, Array]:
    """Return the places of ``size`` columns in each regression, and their coefficients.

    To the first ``n_held`` columns, the best of the others are added one by one, until there are
    ``n_swaps`` too many. The least useful then leave. The result explains no less than those held.
    """
    grams = grams + _JITTER * np.eye(grams.shape[1])
    held, rest, targets = slice(n_held), slice(n_held, None), targets[:, :, None]
    solved = np.linalg.solve(
        grams[:, held, held], np.concatenate([targets[:, held], grams[:, held, rest]], axis=2)
    )
    explained = grams[:, rest, held] @ solved
    added = _pivots(
        grams[:, rest, rest] - explained[:, :, 1:],
        targets[:, rest] - explained[:, :, :1],
        min(size + n_swaps, grams.shape[1]) - n_held,
        largest=True,
    )[0]
    first = np.tile(np.arange(n_held), (len(grams), 1))
    places, each = np.hstack([first, n_held + added]), np.arange(len(grams))[:, None]

    inverse = np.linalg.inv(grams[each[:, :, None], places[:, :, None], places[:, None, :]])
    n_gone, kept = places.shape[1] - size, np.ones(places.shape, bool)
    gone, coefficients = _pivots(inverse, inverse @ targets[each, places], n_gone, largest=False)
    kept[each, gone] = False
    places, coefficients = (part[kept].reshape(-1, size) for part in (places, coefficients))
    if size == n_held:
        before = (solved[:, :, 0] * targets[:, held, 0]).sum(axis=1)
        worse = (coefficients * targets[each, places, 0]).sum(axis=1) <= before
        places[worse], coefficients[worse] = first[worse], solved[worse, :, 0]
    return places, coefficients


def _pivots(matrices: Array, vectors: Array, count: int, largest: bool) -> tuple[Array, Array]:
    """Eliminate ``count`` places in turn, each for its ``vector**2 / diagonal``, as Cholesky does.

    On a Gram matrix that ratio is what a column would add to the explained sum of squares. On its
    inverse, with the coefficients, it is what a column's leaving would cost. Returns the places,
    and what is left of the vectors.
    """
    n_problems, width = vectors.shape[:2]
    vectors, diagonals = vectors[:, :, 0].copy(), np.einsum("ijj->ij", matrices).copy()
    each, barred = np.arange(n_problems), np.zeros((n_problems, width))
    places, factors = np.zeros((n_problems, count), int), np.zeros((n_problems, count, width))
    for step in range(count):
        np.maximum(diagonals, _JITTER, out=diagonals)
        ratios = np.square(vectors) / diagonals
        place = places[:, step] = (barred + (-ratios if largest else ratios)).argmin(axis=1)
        root, done = np.sqrt(diagonals[each, place])[:, None], factors[:, :step]
        row = matrices[each, place] - (done[each, :, place][:, None] @ done)[:, 0]
        factors[:, step] = factor = row / root
        vectors -= factor * (vectors[each, place][:, None] / root)
        diagonals -= np.square(factor)
        barred[each, place] = np.inf
    return places, vectors
