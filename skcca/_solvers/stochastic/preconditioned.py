"""Stochastic CCA with an online PCA as its Riemannian metric.

The fixed point is canonical ridge itself. ``doc/methods/stochastic.rst`` derives the step.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from ..._core.linalg import Array, column_dot, reciprocal
from ..._core.records import stored_as
from .averaging import advance, begin, caught_up, measured
from .metric import PcaMetric, column_scale, sampling_slack, start_metric, update_metric
from .refinement import ScoreProducts, refinements
from .stream import StochasticBatch, StochasticSettings, StochasticState, StreamRidge, ridges_of

#: The step falls as (1 + blocks / this) ** -0.5.
_DECAY_BLOCKS = 50
#: Share of the newest block in the covariance that whitens the iterates.
_WHITENING_RATE = 0.4
#: The metric learns from each of the first blocks, then from one block in so many.
_METRIC_WARM_UP, _METRIC_PERIOD = 6, 8
_START_ITERATIONS = 4
#: A line search on fewer rows than this only fits their noise.
_FEWEST_ROWS = 16


@stored_as("preconditioned iterates")
@dataclass(frozen=True)
class PreconditionedIterates:
    """Both views' weights, column scales and metrics, and the weights' recent covariance."""

    weights: tuple[Array, ...]
    scales: tuple[Array, ...]
    metrics: tuple[PcaMetric, ...]
    gram: Array


def n_columns(n_components: int, widths: tuple[int, ...]) -> int:
    """Return how many columns to carry: spare ones widen the gap that sets the speed."""
    return min(n_components + max(n_components, 4), *widths)


def block_rows(state: StochasticState | None, settings: StochasticSettings) -> int:
    """Return the next block's size. Small early blocks buy steps while rows are few."""
    fewest = max(64, 4 * settings.n_components)
    if state is None:
        return max(min(settings.batch_size, 512), fewest)
    if not settings.growing_blocks:
        return max(settings.batch_size, _FEWEST_ROWS)
    grain = 64 if state.tally.n_rows < 2048 else 256  # sizes that split into whole tiles
    return min(max(state.tally.n_rows // (8 * grain) * grain, fewest), settings.batch_size)


def step(
    state: StochasticState | None, batch: StochasticBatch, settings: StochasticSettings
) -> StochasticState:
    """Take one stochastic step."""
    scales = tuple(column_scale(view) for view in batch.views)
    if state is None or not (state.views[0].average.any() and state.views[1].average.any()):
        return _start(batch, scales, settings)
    old: PreconditionedIterates = state.iterates
    decay = (1 + batch.tally.effective_rows / (_DECAY_BLOCKS * settings.batch_size)) ** -0.5

    metrics = old.metrics
    if state.n_steps < _METRIC_WARM_UP or state.n_steps % _METRIC_PERIOD == 0:
        rng = np.random.default_rng([settings.seed, state.n_steps])
        parts = zip(metrics, batch.views, scales, strict=True)
        metrics = tuple(update_metric(*part, batch, rng) for part in parts)

    m = old.weights[0].shape[1]
    weights, averages, products, ridges = [], [], [], []
    for side, view in enumerate(batch.views):
        # A weight learned while its column looked small would now give huge scores.
        shrink = np.minimum(1.1 * scales[side] * reciprocal(old.scales[side]), 1.0)[:, None]
        weights.append(shrink * old.weights[side])
        averages.append(shrink * state.views[side].average)
        products.append(view.rows.dot(np.hstack([weights[side], averages[side]])))
        ridges.append(_with_prior(view.ridge, scales[side], 1 / batch.tally.effective_rows))
    scores = [product[:, :m] for product in products]
    average_scores = np.hstack([product[:, m:] for product in products])
    state = caught_up(state, batch, average_scores, weights, scores)

    # The paper's S and Q factors: whiten each view's columns, and pair them up.
    fresh = batch.covariance(np.hstack(scores))
    fresh[:m, :m] = ridges[0].gram(weights[0], fresh[:m, :m])
    fresh[m:, m:] = ridges[1].gram(weights[1], fresh[m:, m:])
    rate = decay * batch.trust * min(_WHITENING_RATE, len(batch.weights) / (8 * m))
    turns, criterion = whiten_and_pair((1 - rate) * old.gram + rate * fresh)
    gram = _paired_gram(criterion)
    weights = [w @ turn for w, turn in zip(weights, turns, strict=True)]
    scores = [s @ turn for s, turn in zip(scores, turns, strict=True)]

    length = settings.step_size * decay * batch.trust / np.maximum(criterion, 1.0)
    for side, (view, ridge) in enumerate(zip(batch.views, ridges, strict=True)):
        residual = scores[1 - side] - scores[side] * (ridge.gain * criterion)
        gradient = view.rows.tdot(batch.weights * residual)
        gradient -= np.multiply.outer(ridge.penalty, criterion) * weights[side]
        slack = sampling_slack(metrics[side], view, scales[side], batch)
        direction = metrics[side].solve(gradient, scales[side], slack)
        curvature = np.diag(ridge.gram(direction, batch.covariance(view.rows.dot(direction))))
        direction *= length * column_dot(direction, gradient) * reciprocal(curvature)
        weights[side] += direction

    return advance(
        state,
        batch,
        averages,
        average_scores,
        weights,
        scores,
        PreconditionedIterates(
            _revived(weights, scales, criterion, state, settings), scales, metrics, gram
        ),
        _average_factors(criterion),
    )


def whiten_and_pair(gram: Any, xp: Any = np) -> tuple[tuple[Any, Any], Any]:
    """Return the maps to whitened, paired columns, and their criterion.

    ``gram`` is the covariance of both views' scores, and ``xp`` NumPy or PyTorch.
    """
    m = len(gram) // 2
    values, vectors = xp.linalg.eigh(xp.stack([gram[:m, :m], gram[m:, m:]]))
    floor = xp.finfo(gram.dtype).eps ** 0.65 * values[:, -1:] + 1e-30
    x_white, y_white = vectors / xp.sqrt(xp.maximum(values, floor))[:, None, :]
    left, criterion, right = xp.linalg.svd(x_white.T @ gram[:m, m:] @ y_white)
    return (x_white @ left, y_white @ right.T), criterion


def refine(
    state: StochasticState, settings: StochasticSettings, products: ScoreProducts
) -> Iterator[StochasticState]:
    """Yield ever better states, each from one exact pass over all the rows."""
    iterates: PreconditionedIterates = state.iterates
    ridges = ridges_of(state, settings)
    averages = tuple(view.average for view in state.views)
    for weights, criterion, covariances, gram in refinements(
        averages, products, ridges, iterates.metrics, iterates.scales
    ):
        factors = np.tile(_average_factors(criterion), 2)
        yield measured(
            replace(
                state, iterates=replace(iterates, weights=weights, gram=_paired_gram(criterion))
            ),
            settings,
            tuple(w * factors[: len(criterion)] for w in weights),
            tuple(c * factors for c in covariances),
            gram * factors * factors[:, None],
        )


def _start(
    batch: StochasticBatch, scales: tuple[Array, ...], settings: StochasticSettings
) -> StochasticState:
    """Solve the first block, with a ridge that keeps a wide one from being overfitted."""
    rng = np.random.default_rng(settings.seed)
    m = n_columns(settings.n_components, tuple(map(len, scales)))
    pairs = list(zip(batch.views, scales, strict=True))
    metrics = tuple(start_metric(view, scale, batch, m, rng) for view, scale in pairs)
    rows = batch.tally.effective_rows
    ridges = tuple(_with_prior(v.ridge, s, min((len(s) / rows) ** 2, 1.0)) for v, s in pairs)
    guess = tuple(scale[:, None] * rng.standard_normal((len(scale), m)) for scale in scales)
    passes = refinements(guess, batch.products, ridges, metrics, scales)
    weights, criterion, _, _ = next(islice(passes, _START_ITERATIONS - 1, None))
    iterates = PreconditionedIterates(weights, scales, metrics, _paired_gram(criterion))
    return begin(batch, tuple(w * _average_factors(criterion) for w in weights), iterates)


def _with_prior(ridge: StreamRidge, scale: Array, strength: float) -> StreamRidge:
    """Add a ridge in standardised units, which bounds weights along directions of no variance."""
    return StreamRidge(ridge.gain, 1.0, ridge.penalty + strength * reciprocal(scale) ** 2)


def _paired_gram(criterion: Array) -> Array:
    """Return the covariance of whitened, paired scores."""
    m = len(criterion)
    return np.eye(2 * m) + np.diag(criterion, m) + np.diag(criterion, -m)


def _average_factors(criterion: Array) -> Array:
    """Return the lengths that the average gives to whitened columns.

    Weighting by the criterion keeps the noise of the spare columns out of the average.
    """
    return np.maximum(criterion, 1e-4 * (criterion[0] or 1.0)) / max(criterion[0], 1.0)


def _revived(
    weights: list[Array],
    scales: tuple[Array, ...],
    criterion: Array,
    state: StochasticState,
    settings: StochasticSettings,
) -> tuple[Array, ...]:
    """Redraw columns that are zero in both views, which no gradient would ever move."""
    if criterion[-1] == 0 and (dead := ~(weights[0].any(axis=0) | weights[1].any(axis=0))).any():
        rng = np.random.default_rng([settings.seed, state.n_steps])
        for w, scale in zip(weights, scales, strict=True):
            w[:, dead] = scale[:, None] * rng.standard_normal((len(w), dead.sum())) / len(w) ** 0.5
    return tuple(weights)
