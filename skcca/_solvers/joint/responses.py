"""One view's best weights against fixed scores of the others, for many starts at once."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ..._core.linalg import Array, column_dot, inverse_root
from ..._core.scatter import Scatter
from .criterion import Criterion
from .dense import Axes
from .subsets import best_subsets

#: A step weighs up at least this many new columns, and may swap this many at least and at most.
_FEWEST_CANDIDATES, _FEWEST_SWAPS, _MOST_SWAPS = 20, 2, 32
#: Gram matrices are cut from blocks of about this many columns, or from a whole view up to this.
_GROUP_COLUMNS, _WHOLE_COLUMNS = 256, 1500


class Direction(NamedTuple):
    """For each start a column of ``weights``, of length 1 in ``B``, and a row of ``support``."""

    weights: Array
    support: Array


class Responder(Protocol):
    """A view that can answer a pull: the product of ``A`` with the other views' weights."""

    def respond(self, pull: Array, old: Direction, image: Array, size: int) -> Direction:
        """Regress on ``size`` columns. ``image`` is the view's scatter times the old weights."""


@dataclass(frozen=True)
class WholeView:
    """A view that keeps all its columns."""

    axes: Axes

    def respond(self, pull: Array, old: Direction, image: Array, size: int) -> Direction:
        """See :class:`Responder`."""
        coordinates = self.axes.coordinates(pull)
        lengths = column_dot(coordinates, coordinates)
        return Direction(self.axes.weights(coordinates * inverse_root(lengths)), old.support)


@dataclass(frozen=True)
class SparseView:
    """A view that keeps a few columns. ``cost`` is that of :class:`Earlier`."""

    criterion: Criterion
    view: int
    cost: Array

    def respond(self, pull: Array, old: Direction, image: Array, size: int) -> Direction:
        """See :class:`Responder`. The residuals name candidates, and exact gains choose."""
        regulariser, unit = self.criterion.regularisers[self.view], self._unit
        (n_starts, n_held), n_live = old.support.shape, int(np.count_nonzero(unit))
        each = np.arange(n_starts)[:, None]
        residual = regulariser.gain * image + self.cost @ (self.cost.T @ old.weights)
        residual *= column_dot(pull, old.weights)
        residual -= pull
        weakness = -abs(np.multiply(residual.T, unit, order="C"))
        weakness[:, unit == 0] = weakness[each, old.support] = np.inf
        n_new = min(size - n_held + max(size // 2, _FEWEST_CANDIDATES), n_live - n_held)
        pools = np.hstack([old.support, np.argpartition(weakness, n_new - 1)[:, :n_new]])

        targets = pull[pools, each] * unit[pools]
        n_swaps = min(max(size // 4, _FEWEST_SWAPS), _MOST_SWAPS)
        places, coefficients = best_subsets(self._grams(pools), targets, n_held, size, n_swaps)
        lengths = (coefficients * targets[each, places]).sum(axis=1, keepdims=True)
        support, weights = pools[each, places], np.zeros_like(pull)
        weights[support, each] = coefficients * unit[support] * inverse_root(lengths)
        return Direction(weights, support)

    @cached_property
    def _unit(self) -> Array:
        diagonal = self.criterion.diagonals[self.view]
        return inverse_root(diagonal + np.square(self.cost).sum(axis=1)) * (diagonal > 0)

    @cached_property
    def _whole(self) -> Array:
        return self.criterion.scatter.block(self.view, self.view)

    def _grams(self, pools: Array) -> Array:
        """Return ``B`` on each pool of columns, scaled to a unit diagonal."""
        if len(self._unit) <= _WHOLE_COLUMNS:
            grams = _cut(self._whole, pools)
        else:
            scatter, places = _on_union(self.criterion.scatter, self.view, pools)
            groups = np.array_split(places, min(-(-pools.size // _GROUP_COLUMNS), len(pools)))
            parts = (_on_union(scatter, 0, group) for group in groups)
            grams = np.concatenate([_cut(part.block(0, 0), own) for part, own in parts])
        grams *= self.criterion.regularisers[self.view].gain
        grams += self.cost[pools] @ self.cost[pools].swapaxes(1, 2)
        grams *= self._unit[pools][:, :, None]
        grams *= self._unit[pools][:, None, :]
        np.einsum("ijj->ij", grams)[...] = 1.0
        return grams


def _on_union(scatter: Scatter, view: int, pools: Array) -> tuple[Scatter, Array]:
    """Return the scatter of the columns in any pool, and the pools' places in it."""
    union, places = np.unique(pools, return_inverse=True)
    return scatter.restricted([union], [view]), places.reshape(pools.shape)


def _cut(block: Array, pools: Array) -> Array:
    return block[pools[:, :, None], pools[:, None, :]]
