"""Averaging a stochastic CCA solver's iterates, and measuring that average.

The average is the model. Each block measures it *before* it trains it, so the reported
correlations are held-out ones. ``doc/methods/stochastic.rst`` gives the formulas.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..._core.linalg import Array, whitener
from ...manifolds import Stiefel
from .stream import (
    AveragedView,
    IteratesT,
    StochasticBatch,
    StochasticSettings,
    StochasticState,
    ridges_of,
)

#: Iterate t enters the average with a weight that grows as t to this power.
_AVERAGING_POWER = 1.5
#: The measuring power is this times the cube root of the widths' product over the rows.
_MEASURING_FACTOR = 1.5
#: Its limits: early measurements always fade, and about the last 1/16 of the rows always counts.
_LEAST_MEASURING_POWER, _MOST_MEASURING_POWER = 1.0, 15.0
#: Past this many rows, the features' covariance with the scores (which gives loadings and
#: regressions, but does not steer the solver) is measured on one block in so many.
_COVARIANCE_ROWS, _COVARIANCE_PERIOD = 20_000, 3

#: Recovering the previous average divides by the share kept of it, which must be at least this.
_LEAST_KEPT = 0.1
#: This share of a score's measured variance is added to its variances on a block, so that the
#: ratio of two tiny ones is near 1.
_VARIANCE_FLOOR = 0.01
#: One block may change a measured variance by at most this factor, up or down.
_MOST_VARIANCE_RATIO = 2.0
#: Directions with less than this share of the largest variance are too faint to whiten.
_WHITENING_CUTOFF = 1e-9
#: A whitened change is held to this norm, which keeps the covariance positive.
_MOST_CHANGE = 0.5


def start_average(
    batch: StochasticBatch, weights: tuple[Array, ...], iterates: IteratesT
) -> StochasticState[IteratesT]:
    """Return the state after a first block, with ``weights`` as the average."""
    covariances, gram = batch.products(weights)
    parts = zip(batch.views, weights, covariances, strict=True)
    views = tuple(AveragedView(v.columns, w, c, v.ridge.lengths(w)) for v, w, c in parts)
    return StochasticState(batch.tally, 1, views, gram, iterates)


def replace_average(
    state: StochasticState[IteratesT],
    settings: StochasticSettings,
    averages: tuple[Array, ...],
    covariances: tuple[Array, ...],
    gram: Array,
) -> StochasticState[IteratesT]:
    """Replace the averaged weights and the measurements of their scores."""
    parts = zip(state.views, averages, covariances, ridges_of(state, settings), strict=True)
    views = tuple(AveragedView(v.columns, a, c, ridge.lengths(a)) for v, a, c, ridge in parts)
    return replace(state, views=views, gram=gram, last_update=None)


def carry_over_measurements(
    state: StochasticState[IteratesT],
    batch: StochasticBatch,
    average_scores: Array,
    weights: Sequence[Array],
    scores: Sequence[Array],
) -> StochasticState[IteratesT]:
    """Carry the measurements over from the previous average to the present one.

    Both are scored on this block. Their difference has little noise, and adding it keeps old
    measurements from lagging behind. The previous average's scores follow by subtraction from
    the ``scores`` of the ``weights`` last averaged in, so this needs no product with the data.
    """
    if state.last_update is None or state.last_update[0] < _LEAST_KEPT:
        return state
    kept, mix = state.last_update
    previous_scores = (average_scores - np.hstack([part @ mix for part in scores])) / kept
    present, previous = batch.covariance(average_scores), batch.covariance(previous_scores)

    # Each score's change in variance is carried over as a factor.
    floor = _VARIANCE_FLOOR * np.diag(state.gram) + 1e-300
    ratios = (np.diag(present) + floor) / (np.diag(previous) + floor)
    factors = np.sqrt(np.clip(ratios, 1 / _MOST_VARIANCE_RATIO, _MOST_VARIANCE_RATIO))
    gram, previous = (matrix * np.outer(factors, factors) for matrix in (state.gram, previous))

    # A share of the remaining change is added. A block unlike the stream, such as one class
    # of a sorted one, says little about it.
    white = whitener(gram, _WHITENING_CUTOFF)
    misfit = np.square(white.T @ (previous - gram) @ white).sum() / max(white.shape[1], 1)
    share = batch.relative_weight * max(1 - misfit, 0.0)
    change = white.T @ (present - previous) @ white
    share /= max(float(np.linalg.norm(change)) / _MOST_CHANGE, 1.0)
    axes = gram @ white

    views = []
    for view, new, w, own in zip(
        state.views, batch.views, weights, np.split(factors, 2), strict=True
    ):
        lengths = view.lengths * np.outer(own, own)
        if new.ridge.share > 0:
            former = (view.average - w @ mix) * (own / kept)
            lengths += share * (new.ridge.lengths(view.average) - new.ridge.lengths(former))
        views.append(AveragedView(view.columns, view.average, view.covariance * factors, lengths))
    return replace(state, views=tuple(views), gram=gram + share * axes @ change @ axes.T)


def measure_and_average(
    state: StochasticState[IteratesT],
    batch: StochasticBatch,
    averages: Sequence[Array],
    average_scores: Array,
    weights: Sequence[Array],
    scores: Sequence[Array],
    iterates: IteratesT,
    column_factors: Array | float = 1.0,
) -> StochasticState[IteratesT]:
    """Record how ``averages`` did on the block, then move them towards the new ``weights``.

    ``average_scores`` has both views' scores side by side. The weights' columns are
    multiplied by ``column_factors`` and turned to face the averages, as only their span
    matters. Their ``scores`` set that turn.
    """
    m, weighted = averages[0].shape[1], batch.weights * average_scores
    factors = np.reshape(column_factors, (-1, 1))
    overlap = scores[0].T @ weighted[:, :m] + scores[1].T @ weighted[:, m:]
    turn = Stiefel(m, m).nearest_point(factors**2 * overlap)
    average_rate = _rate(batch, _AVERAGING_POWER)
    mix = average_rate * factors * turn

    measure_rate = _rate(batch, _measuring_power(batch))
    period = _COVARIANCE_PERIOD if batch.tally.effective_rows > _COVARIANCE_ROWS else 1
    covariance_rate = 1 - (1 - measure_rate) ** period

    views = []
    for old, new, average, w in zip(state.views, batch.views, averages, weights, strict=True):
        covariance = old.covariance
        if state.n_steps % period == 0:
            covariance = (1 - covariance_rate) * covariance
            covariance += new.rows.tdot(covariance_rate * weighted)
        moved = w @ mix
        moved += (1 - average_rate) * average
        change = measure_rate * (new.ridge.lengths(average) - old.lengths)
        views.append(AveragedView(new.columns, moved, covariance, old.lengths + change))
    gram = (1 - measure_rate) * state.gram + measure_rate * (average_scores.T @ weighted)
    return StochasticState(
        batch.tally, state.n_steps + 1, tuple(views), gram, iterates, (1 - average_rate, mix)
    )


def _rate(batch: StochasticBatch, power: float) -> float:
    """Return the block's share of a running mean in which row t counts as ``t ** power``.

    The power gives way as forgetting takes over the job of fading old rows.
    """
    return 1 - (1 - batch.share) ** (1 + power * batch.net_fraction)


def _measuring_power(batch: StochasticBatch) -> float:
    """Return the power of t by which row t counts in the measurements.

    Old measurements describe a worse average. That bias grows with the widths, and the
    noise of a short window shrinks with the rows; this power balances the two.
    """
    x_width, y_width = (len(view.columns.mean) for view in batch.views)
    power = _MEASURING_FACTOR * (x_width * y_width / batch.tally.effective_rows) ** (1 / 3)
    return min(max(power, _LEAST_MEASURING_POWER), _MOST_MEASURING_POWER)
