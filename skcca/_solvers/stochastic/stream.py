"""The state of a stochastic CCA solver, and the centred blocks that it sees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from ..._core.centered import Centered, row_at
from ..._core.columns import Columns, Tally, update_columns
from ..._core.linalg import Array
from ..._core.records import stored_as
from ..._core.rows import Block, block_weights, by_view, fading
from ..._core.scratch import single_block

#: What one solver alone keeps between steps.
IteratesT = TypeVar("IteratesT")
_IteratesT_co = TypeVar("_IteratesT_co", covariant=True)


@stored_as("stochastic settings")
@dataclass(frozen=True)
class StochasticSettings:
    """The estimator's parameters, resolved. ``batch_size`` is the largest block."""

    n_components: int
    ridges: tuple[float, float]
    scale: bool
    half_life: float | None
    step_size: float
    batch_size: int
    growing_blocks: bool
    seed: int


@stored_as("stochastic view")
@dataclass(frozen=True)
class AveragedView:
    """One view's statistics and averaged weights, with what was measured of those.

    ``covariance`` is the view's with both views' scores, and ``lengths`` the weights' Gram
    matrix in the ridge's units.
    """

    columns: Columns
    average: Array
    covariance: Array
    lengths: Array


@stored_as("stochastic state")
@dataclass(frozen=True)
class StochasticState(Generic[_IteratesT_co]):
    """A stream's state. ``gram`` is the covariance of the averaged scores, side by side."""

    tally: Tally
    n_steps: int
    views: tuple[AveragedView, ...]
    gram: Array
    iterates: _IteratesT_co
    #: The last update was ``average = kept * average + weights @ mix``, as (kept, mix).
    last_update: tuple[float, Array] | None = None

    @property
    def averages(self) -> tuple[Array, ...]:
        """Each view's averaged weights."""
        return tuple(view.average for view in self.views)

    @property
    def has_started(self) -> bool:
        """Whether both views have weights. One that has not varied yet has only zeros."""
        return all(view.average.any() for view in self.views)


@dataclass(frozen=True)
class StreamRidge:
    """A view's regularised covariance, ``gain * C + share * diag(unit)``.

    It is proportional to ``S + k I``, with a factor that keeps it finite as k grows.
    """

    gain: float
    share: float
    unit: Array

    @classmethod
    def of(cls, k: float, columns: Columns, tally: Tally, scale: bool) -> "StreamRidge":
        """Express the ridge ``k`` for the rows seen so far."""
        unit = columns.variance if scale else np.full_like(columns.mean, columns.variance.mean())
        scatter = tally.dof if scale else unit[0] * tally.weight
        if k == 0 or scatter == 0:
            return cls(1.0, 0.0, unit)
        return cls(scatter / (scatter + k), 1 / (1 + scatter / k), unit)

    @property
    def penalty(self) -> Array:
        """The diagonal that is added."""
        return self.share * self.unit

    def lengths(self, weights: Array) -> Array:
        """Return the Gram matrix of ``weights`` in the ridge's units."""
        return weights.T @ (self.unit[:, None] * weights)

    def gram(self, weights: Array, plain: Array) -> Array:
        """Regularise the covariance ``plain`` of the scores that ``weights`` give."""
        return self.gain * plain + self.share * self.lengths(weights)


@dataclass(frozen=True)
class ViewBatch:
    """One view of a block, with the statistics that include it."""

    rows: Centered
    columns: Columns
    mean_square: Array
    ridge: StreamRidge


@dataclass(frozen=True)
class StochasticBatch:
    """A centred block. ``weights`` is a column that sums to 1.

    ``share`` is the block's part of all weight. ``net_fraction`` is the part of its weight
    that is left after making up for what was forgotten meanwhile: 1 without forgetting, and
    0 in its steady state. ``relative_weight`` is the typical weight of its rows over that of
    the stream's, up to 1, so that a block of light rows can count for less.
    """

    views: tuple[ViewBatch, ...]
    weights: Array
    tally: Tally
    share: float
    net_fraction: float
    relative_weight: float

    def covariance(self, scores: Array) -> Array:
        """Return the block's covariance of some centred scores."""
        return scores.T @ (self.weights * scores)

    def scores(self, weights: Sequence[Array]) -> Array:
        """Return both views' scores, side by side."""
        return np.hstack([v.rows.dot(w) for v, w in zip(self.views, weights, strict=True)])

    def products(self, weights: tuple[Array, ...]) -> tuple[tuple[Array, ...], Array]:
        """Return each view's covariance with both views' scores, and the scores' own."""
        scores = self.scores(weights)
        weighted = self.weights * scores
        return tuple(view.rows.tdot(weighted) for view in self.views), scores.T @ weighted


def observe(
    state: StochasticState[object] | None, block: Block, settings: StochasticSettings
) -> StochasticBatch:
    """Update the running means and variances, and centre the block on them.

    The batch's rows last until the next one is made.
    """
    weights = block_weights(block, settings.half_life)
    kept = float(fading(len(weights), settings.half_life))
    before, new = state.tally if state else Tally(), Tally.of(weights)
    tally = before.faded(kept) + new
    share, weights = new.weight / tally.weight, weights / new.weight
    views = []
    for side, pieces in enumerate(by_view(block)):
        old = state.views[side].columns.faded(kept) if state else None
        single = partial(single_block, side) if state else None
        columns, rows, mean_square = update_columns(old, pieces, weights, share, single)
        if settings.half_life:
            columns = columns.without_dead(mean_square, row_at(pieces, 0))
        ridge = StreamRidge.of(settings.ridges[side], columns, tally, settings.scale)
        views.append(ViewBatch(rows, columns, mean_square, ridge))
    net_fraction = max(1 - (1 - kept) * before.weight / new.weight, 0.0)
    relative_weight = min(new.typical_weight / tally.typical_weight, 1.0)
    return StochasticBatch(
        tuple(views), weights[:, None], tally, share, net_fraction, relative_weight
    )


def revisit(
    state: StochasticState[object] | None, block: Block, settings: StochasticSettings
) -> StochasticBatch:
    """Centre a block of rows that the running statistics already include."""
    assert state is not None
    batch = observe(state, block, settings)
    views = tuple(
        ViewBatch(
            new.rows.moved(old.columns.mean - new.columns.mean), old.columns, new.mean_square, ridge
        )
        for old, new, ridge in zip(
            state.views, batch.views, ridges_of(state, settings), strict=True
        )
    )
    return replace(batch, views=views, tally=state.tally)


def ridges_of(
    state: StochasticState[object], settings: StochasticSettings
) -> tuple[StreamRidge, ...]:
    """Return both views' regularisation."""
    pairs = zip(settings.ridges, state.views, strict=True)
    return tuple(StreamRidge.of(k, view.columns, state.tally, settings.scale) for k, view in pairs)
