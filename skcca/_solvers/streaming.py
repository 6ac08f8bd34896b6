"""What the stochastic CCA solvers share: centring a block, averaging, and reading out.

A solver proposes iterates. Their running average is the model, and each block measures
that average *before* it trains it, so the reported correlations are held-out ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core.centered import Centered
from .._core.columns import Columns, Tally, update_columns
from .._core.linalg import (
    Array,
    canonical_pairs,
    column_dot,
    eigenpairs,
    inverse_root,
    whitener,
)
from .._core.records import stored_as
from .._core.rows import Block, block_weights, fading
from ..manifolds import Stiefel
from .solution import Solution, ViewSolution, finish, require_variation

#: Iterate t enters the average with a weight that grows as t to this power.
_AVERAGING_POWER = 1.5
#: Past this many rows, the features' covariance with the scores (which gives loadings and
#: regressions, but does not steer the solver) is measured on one block in so many.
_COVARIANCE_ROWS, _COVARIANCE_PERIOD = 20_000, 3


@stored_as("stochastic settings")
@dataclass(frozen=True)
class Settings:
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
class View:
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
class State:
    """A stream's state. ``gram`` is the covariance of the averaged scores, side by side."""

    tally: Tally
    n_steps: int
    views: tuple[View, ...]
    gram: Array
    iterates: Any
    #: The last update was ``average = kept * average + iterate @ mix``, as (kept, mix).
    last_update: tuple[float, Array] | None = None


@dataclass(frozen=True)
class Ridge:
    """A view's regularised covariance, ``gain * C + share * diag(unit)``.

    It is proportional to ``S + k I``, with a factor that keeps it finite as k grows.
    """

    gain: float
    share: float
    unit: Array

    @classmethod
    def of(cls, k: float, columns: Columns, tally: Tally, scale: bool) -> "Ridge":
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
    ridge: Ridge


@dataclass(frozen=True)
class Batch:
    """A centred block. ``weights`` is a column that sums to 1.

    ``share`` is the block's part of all weight, and ``growth`` how much of that adds to the
    total: 1 without forgetting, and 0 once forgetting has reached its steady state.
    ``trust`` is below 1 for a block of lighter rows than usual.
    """

    views: tuple[ViewBatch, ...]
    weights: Array
    tally: Tally
    share: float
    growth: float
    trust: float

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


def observe(state: State | None, block: Block, settings: Settings) -> Batch:
    """Update the running means and variances, and centre the block on them."""
    weights = block_weights(block, settings.half_life)
    kept = float(fading(len(weights), settings.half_life))
    before, new = state.tally if state else Tally(), Tally.of(weights)
    tally = before.faded(kept) + new
    share, weights = new.weight / tally.weight, weights / new.weight
    views = []
    for side, pieces in enumerate(([rows.x for rows in block], [rows.y for rows in block])):
        old = state.views[side].columns.faded(kept) if state else None
        columns, rows, mean_square = update_columns(old, pieces, weights, share, bool(state))
        ridge = Ridge.of(settings.ridges[side], columns, tally, settings.scale)
        views.append(ViewBatch(rows, columns, mean_square, ridge))
    growth = max(1 - (1 - kept) * before.weight / new.weight, 0.0)
    trust = min(new.typical_weight / tally.typical_weight, 1.0)
    return Batch(tuple(views), weights[:, None], tally, share, growth, trust)


def revisit(state: State, block: Block, settings: Settings) -> Batch:
    """Centre a block of rows that the running statistics already include."""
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


def measured(
    state: State,
    settings: Settings,
    averages: tuple[Array, ...],
    covariances: tuple[Array, ...],
    gram: Array,
) -> State:
    """Replace the averaged weights and what is known about their scores."""
    parts = zip(state.views, averages, covariances, ridges_of(state, settings), strict=True)
    views = tuple(View(v.columns, a, c, ridge.lengths(a)) for v, a, c, ridge in parts)
    return replace(state, views=views, gram=gram, last_update=None)


def begin(batch: Batch, weights: tuple[Array, ...], iterates: Any) -> State:
    """Return the state after a first block, with ``weights`` as the average."""
    covariances, gram = batch.products(weights)
    parts = zip(batch.views, weights, covariances, strict=True)
    views = tuple(View(v.columns, w, c, v.ridge.lengths(w)) for v, w, c in parts)
    return State(batch.tally, 1, views, gram, iterates)


def caught_up(
    state: State,
    batch: Batch,
    average_scores: Array,
    proposals: Sequence[Array],
    proposal_scores: Sequence[Array],
) -> State:
    """Carry the measurements over from the average before the last update to the present one.

    Both are scored on this block. Their difference has little noise, and adding it keeps old
    measurements from lagging behind. The earlier scores follow by subtraction from those of
    the last proposals, so this needs no product with the data.
    """
    if state.last_update is None or state.last_update[0] < 0.1:
        return state
    kept, mix = state.last_update
    earlier = (average_scores - np.hstack([part @ mix for part in proposal_scores])) / kept
    now, before = batch.covariance(average_scores), batch.covariance(earlier)
    floor = 0.01 * np.diag(state.gram) + 1e-300
    factors = np.sqrt(np.clip((np.diag(now) + floor) / (np.diag(before) + floor), 0.5, 2.0))
    gram, before = (matrix * np.outer(factors, factors) for matrix in (state.gram, before))

    # A block unlike the stream, such as one class of a sorted one, says little about the change.
    white = whitener(gram, 1e-9)
    misfit = np.square(white.T @ (before - gram) @ white).sum() / max(white.shape[1], 1)
    share = batch.trust * max(1 - misfit, 0.0)
    change = white.T @ (now - before) @ white
    share /= max(2 * float(np.linalg.norm(change)), 1.0)  # which keeps the result positive
    axes = gram @ white

    views = []
    for side, own in enumerate(np.split(factors, 2)):
        view, ridge = state.views[side], batch.views[side].ridge
        lengths = view.lengths * np.outer(own, own)
        if ridge.share > 0:
            former = (view.average - proposals[side] @ mix) * (own / kept)
            lengths += share * (ridge.lengths(view.average) - ridge.lengths(former))
        views.append(View(view.columns, view.average, view.covariance * factors, lengths))
    return replace(state, views=tuple(views), gram=gram + share * axes @ change @ axes.T)


def advance(
    state: State,
    batch: Batch,
    averages: Sequence[Array],
    average_scores: Array,
    proposals: Sequence[Array],
    proposal_scores: Sequence[Array],
    iterates: Any,
    lengths: Array | float = 1.0,
) -> State:
    """Record how ``averages`` did on the block, then move them towards ``proposals``.

    ``average_scores`` has both views' scores side by side.
    The proposals are first turned to face the averages, as only their span matters.
    Their columns enter with the given ``lengths``.
    """
    m, weighted = averages[0].shape[1], batch.weights * average_scores
    overlap = proposal_scores[0].T @ weighted[:, :m] + proposal_scores[1].T @ weighted[:, m:]
    turn = Stiefel(m, m).nearest_point(np.reshape(lengths, (-1, 1)) ** 2 * overlap)

    # Old measurements describe a worse average. That bias grows with the width, and the
    # noise of a short window shrinks with the rows; this power balances the two.
    widths = len(averages[0]) * len(averages[1])
    power = min(max(1.5 * (widths / batch.tally.effective_rows) ** (1 / 3), 1.0), 15.0)
    measure_rate = 1 - (1 - batch.share) ** (1 + power * batch.growth)
    average_rate = 1 - (1 - batch.share) ** (1 + _AVERAGING_POWER * batch.growth)

    period = _COVARIANCE_PERIOD if batch.tally.effective_rows > _COVARIANCE_ROWS else 1
    covariance_rate = 1 - (1 - measure_rate) ** period

    mix = average_rate * np.reshape(lengths, (-1, 1)) * turn

    views = []
    for side, (old, new) in enumerate(zip(state.views, batch.views, strict=True)):
        covariance = old.covariance
        if state.n_steps % period == 0:
            covariance = (1 - covariance_rate) * covariance
            covariance += new.rows.tdot(covariance_rate * weighted)
        moved = proposals[side] @ mix
        moved += (1 - average_rate) * averages[side]
        change = measure_rate * (new.ridge.lengths(averages[side]) - old.lengths)
        views.append(View(new.columns, moved, covariance, old.lengths + change))
    gram = (1 - measure_rate) * state.gram + measure_rate * (average_scores.T @ weighted)
    return State(
        batch.tally, state.n_steps + 1, tuple(views), gram, iterates, (1 - average_rate, mix)
    )


def ridges_of(state: State, settings: Settings) -> tuple[Ridge, ...]:
    """Return both views' regularisation."""
    pairs = zip(settings.ridges, state.views, strict=True)
    return tuple(Ridge.of(k, view.columns, state.tally, settings.scale) for k, view in pairs)


def best_pairs(state: State, settings: Settings) -> tuple[Array, Array, Array]:
    """Solve canonical ridge within the span of the averaged weights.

    Returns the combinations of X's averages, the criterion, and those of y's.
    """
    split = state.views[0].average.shape[1]
    sides = slice(split), slice(split, None)
    whiteners = []
    for view, ridge, side in zip(state.views, ridges_of(state, settings), sides, strict=True):
        # Measurements of a moving average blur the view's rank. Its covariance with the
        # scores is a combination of centred rows, so the rank is still sharp there.
        spanned = view.covariance * inverse_root(view.columns.variance)[:, None]
        spanned *= inverse_root(column_dot(spanned, spanned))
        rank = len(eigenpairs(spanned.T @ spanned, 1e-12)[0])
        plain = state.gram[side, side]
        live = eigenpairs(plain)[1][:, :rank]
        if live.shape[1] == len(plain):
            live = np.eye(len(plain))
        white = live @ whitener(live.T @ (ridge.gain * plain + ridge.share * view.lengths) @ live)
        whiteners.append((white, rank))
    (x_white, x_rank), (y_white, y_rank) = whiteners
    x_mix, values, y_mix = canonical_pairs(x_white, state.gram[sides], y_white)
    rank = min(x_rank, y_rank)
    return x_mix[:, :rank], values[:rank], y_mix[:, :rank]


def read(state: State, settings: Settings, keep_width: bool) -> Solution:
    """Return the best components of the averaged weights."""
    x, y = state.views
    require_variation(state.tally.n_rows, x.columns.variance, y.columns.variance)
    x_mix, values, y_mix = (a[..., : settings.n_components] for a in best_pairs(state, settings))
    rank = len(values)
    mix = np.block([[x_mix, np.zeros_like(x_mix)], [np.zeros_like(y_mix), y_mix]])
    unbiased = state.tally.weight / state.tally.dof

    def solved(view: View, weights: Array, own: Array) -> ViewSolution:
        std = np.sqrt(view.columns.variance * unbiased)
        weights = view.average @ weights * (std > 0)[:, None]
        return ViewSolution(view.columns.mean, std, weights, view.covariance @ own * unbiased)

    gains = np.prod([ridge.gain for ridge in ridges_of(state, settings)])
    return finish(
        solved(x, x_mix, mix[:, :rank]),
        solved(y, y_mix, mix[:, rank:]),
        y.covariance @ mix[:, :rank] * unbiased,
        mix.T @ state.gram @ mix * unbiased,
        values * np.sqrt(gains),
        settings.n_components if keep_width else rank,
    )
