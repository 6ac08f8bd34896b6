"""Averaging a stochastic CCA solver's iterates, and measuring that average.

The average is the model. Each block measures it *before* it trains it, so the reported
correlations are held-out ones.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._core.linalg import (
    Array,
    whitener,
)
from ...manifolds import Stiefel
from .stream import AveragedView, StochasticBatch, StochasticSettings, StochasticState, ridges_of

#: Iterate t enters the average with a weight that grows as t to this power.
_AVERAGING_POWER = 1.5
#: Past this many rows, the features' covariance with the scores (which gives loadings and
#: regressions, but does not steer the solver) is measured on one block in so many.
_COVARIANCE_ROWS, _COVARIANCE_PERIOD = 20_000, 3


def measured(
    state: StochasticState,
    settings: StochasticSettings,
    averages: tuple[Array, ...],
    covariances: tuple[Array, ...],
    gram: Array,
) -> StochasticState:
    """Replace the averaged weights and what is known about their scores."""
    parts = zip(state.views, averages, covariances, ridges_of(state, settings), strict=True)
    views = tuple(AveragedView(v.columns, a, c, ridge.lengths(a)) for v, a, c, ridge in parts)
    return replace(state, views=views, gram=gram, last_update=None)


def begin(batch: StochasticBatch, weights: tuple[Array, ...], iterates: Any) -> StochasticState:
    """Return the state after a first block, with ``weights`` as the average."""
    covariances, gram = batch.products(weights)
    parts = zip(batch.views, weights, covariances, strict=True)
    views = tuple(AveragedView(v.columns, w, c, v.ridge.lengths(w)) for v, w, c in parts)
    return StochasticState(batch.tally, 1, views, gram, iterates)


def caught_up(
    state: StochasticState,
    batch: StochasticBatch,
    average_scores: Array,
    proposals: Sequence[Array],
    proposal_scores: Sequence[Array],
) -> StochasticState:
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
        views.append(AveragedView(view.columns, view.average, view.covariance * factors, lengths))
    return replace(state, views=tuple(views), gram=gram + share * axes @ change @ axes.T)


def advance(
    state: StochasticState,
    batch: StochasticBatch,
    averages: Sequence[Array],
    average_scores: Array,
    proposals: Sequence[Array],
    proposal_scores: Sequence[Array],
    iterates: Any,
    lengths: Array | float = 1.0,
) -> StochasticState:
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
        views.append(AveragedView(new.columns, moved, covariance, old.lengths + change))
    gram = (1 - measure_rate) * state.gram + measure_rate * (average_scores.T @ weighted)
    return StochasticState(
        batch.tally, state.n_steps + 1, tuple(views), gram, iterates, (1 - average_rate, mix)
    )
