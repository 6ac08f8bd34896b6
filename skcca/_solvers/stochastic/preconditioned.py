"""Stochastic CCA with an online PCA as its Riemannian metric.

The fixed point is canonical ridge itself. ``doc/methods/stochastic.rst`` derives the step,
in five numbered parts that the functions here follow.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from ..._core.linalg import Array, column_dot, reciprocal
from ..._core.records import stored_as
from .averaging import carry_over_measurements, measure_and_average, replace_average, start_average
from .metric import PcaMetric, column_scale, sampling_curvature, start_metric, update_metric
from .refinement import refinements
from .rereading import RereadableRows
from .solver import StochasticSolver
from .stream import StochasticBatch, StochasticSettings, StochasticState, StreamRidge, ridges_of

#: There are as many spare columns as components, and at least this many.
_FEWEST_SPARE_COLUMNS = 4
#: Exact passes over the first block, which give the first weights.
_START_ITERATIONS = 4
#: A column's scale factor may fall by this ratio, as it does by chance, before weights shrink.
_SCALE_TOLERANCE = 1.1
#: The metric learns from each of the first blocks, then from one block in so many.
_METRIC_WARM_UP, _METRIC_PERIOD = 6, 8
#: Share of the newest block in the covariance that whitens the weights. A noisy block counts
#: for less: at most its rows a column, over the second number.
_WHITENING_RATE, _WHITENING_ROWS_PER_COLUMN = 0.4, 8
#: Whitening raises eigenvalues to ``eps ** this`` of the largest, well clear of rounding error.
_EIGENVALUE_FLOOR_POWER = 0.65
#: The decay is (1 + blocks / this) ** -0.5.
_DECAY_BLOCKS = 50
#: No column counts in the average for less than this share of the first, so none is lost.
_LEAST_COLUMN_FACTOR = 1e-4

#: The automatic batch size keeps a block within this many dense values.
_BLOCK_VALUES = 2**22
#: Its least and most rows.
_LEAST_AUTO_ROWS, _MOST_AUTO_ROWS = 192, 1024
#: A step's cost follows the full width, however few values are stored. So beyond this width,
#: blocks may have the second number of rows.
_VERY_WIDE, _MOST_VERY_WIDE_ROWS = 2**15, 4096
#: A half-life spans this many blocks, so that the model can follow, if each has so many rows.
_HALF_LIFE_BLOCKS, _LEAST_HALF_LIFE_ROWS = 4, 32
#: The first block is solved exactly, at a cost that this many rows bound.
_MOST_FIRST_ROWS = 512
#: First and growing blocks have this many rows, and so many a component, to whiten by.
_SMALL_BLOCK_ROWS, _ROWS_PER_COMPONENT = 64, 4
#: A growing block has one row for every so many already seen.
_SEEN_PER_ROW = 8
#: It is a whole number of the tiles that products use, and of large ones once it can hold one.
_SMALL_TILE, _LARGE_TILE = 64, 256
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


class PreconditionedSolver(StochasticSolver[PreconditionedIterates]):
    """``solver="preconditioned"``."""

    def automatic_batch_size(self, width: int, dense_width: int, half_life: float | None) -> int:
        """Return the size up to which blocks grow."""
        most = _MOST_VERY_WIDE_ROWS if width > _VERY_WIDE else _MOST_AUTO_ROWS
        rows = min(max(_BLOCK_VALUES // max(dense_width, 1), _LEAST_AUTO_ROWS), most)
        if half_life is None:
            return rows
        return min(rows, max(int(half_life / _HALF_LIFE_BLOCKS), _LEAST_HALF_LIFE_ROWS))

    def block_rows(
        self, state: StochasticState[PreconditionedIterates] | None, settings: StochasticSettings
    ) -> int:
        """Return the next block's size. Small early blocks buy steps while rows are few."""
        fewest = max(_SMALL_BLOCK_ROWS, _ROWS_PER_COMPONENT * settings.n_components)
        if state is None:
            return max(min(settings.batch_size, _MOST_FIRST_ROWS), fewest)
        if not settings.growing_blocks:
            return max(settings.batch_size, _FEWEST_ROWS)
        rows = state.tally.n_rows // _SEEN_PER_ROW
        tile = _SMALL_TILE if rows < _LARGE_TILE else _LARGE_TILE
        return min(max(rows // tile * tile, fewest), settings.batch_size)

    def step(
        self,
        state: StochasticState[PreconditionedIterates] | None,
        batch: StochasticBatch,
        settings: StochasticSettings,
    ) -> StochasticState[PreconditionedIterates]:
        """Take one stochastic step."""
        scales = tuple(column_scale(view) for view in batch.views)
        if state is None or not state.has_started:
            return _start(batch, scales, settings)
        n_rows = batch.tally.effective_rows
        decay = (1 + n_rows / (_DECAY_BLOCKS * settings.batch_size)) ** -0.5
        pairs = zip(batch.views, scales, strict=True)
        ridges = [_with_prior(view.ridge, scale, 1 / n_rows) for view, scale in pairs]

        # 1. Scale.
        weights, averages = _shrunk_to_scales(state, scales)
        scores, average_scores = _scores(batch, weights, averages)
        state = carry_over_measurements(state, batch, average_scores, weights, scores)

        # 2. Metric.
        metrics = _updated_metrics(state, batch, scales, settings.seed)

        # 3. Whiten and pair.
        gram = _recent_gram(state.iterates.gram, batch, weights, scores, ridges, decay)
        turns, criterion = whiten_and_pair(gram)
        weights = [w @ turn for w, turn in zip(weights, turns, strict=True)]
        scores = [s @ turn for s, turn in zip(scores, turns, strict=True)]

        # 4. Step.
        length = settings.step_size * decay * batch.relative_weight / np.maximum(criterion, 1.0)
        for side, (ridge, metric, scale) in enumerate(zip(ridges, metrics, scales, strict=True)):
            gradient = _gradient(batch, side, ridge, weights[side], scores, criterion)
            weights[side] += _line_search_step(batch, side, ridge, metric, scale, gradient, length)
        _redraw_dead_columns(weights, scales, criterion, settings.seed, state.n_steps)

        # 5. Average.
        iterates = PreconditionedIterates(tuple(weights), scales, metrics, _paired_gram(criterion))
        factors = _column_factors(criterion)
        return measure_and_average(
            state, batch, averages, average_scores, weights, scores, iterates, factors
        )

    def later_passes(
        self,
        state: StochasticState[PreconditionedIterates],
        settings: StochasticSettings,
        rows: RereadableRows,
    ) -> Iterator[StochasticState[PreconditionedIterates]]:
        """Yield ever better states, each from one exact pass over all the rows."""
        old, products = state.iterates, partial(rows.products, state)
        for weights, criterion, covariances, gram in refinements(
            state.averages, products, ridges_of(state, settings), old.metrics, old.scales
        ):
            iterates = replace(old, weights=weights, gram=_paired_gram(criterion))
            factors = np.tile(_column_factors(criterion), 2)
            yield replace_average(
                replace(state, iterates=iterates),
                settings,
                tuple(w * factors[: len(criterion)] for w in weights),
                tuple(c * factors for c in covariances),
                gram * factors * factors[:, None],
            )


def n_columns(n_components: int, widths: tuple[int, ...]) -> int:
    """Return how many columns to carry: spare ones widen the gap that sets the speed."""
    return min(n_components + max(n_components, _FEWEST_SPARE_COLUMNS), *widths)


def _start(
    batch: StochasticBatch, scales: tuple[Array, ...], settings: StochasticSettings
) -> StochasticState[PreconditionedIterates]:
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
    return start_average(batch, tuple(w * _column_factors(criterion) for w in weights), iterates)


def _shrunk_to_scales(
    state: StochasticState[PreconditionedIterates], scales: Sequence[Array]
) -> tuple[list[Array], list[Array]]:
    """Return the weights and the averages, shrunk wherever a column's spread has jumped.

    A weight learned while its column looked small would now give huge scores.
    """
    old, weights, averages = state.iterates, [], []
    for scale, before, w, view in zip(scales, old.scales, old.weights, state.views, strict=True):
        shrink = np.minimum(_SCALE_TOLERANCE * scale * reciprocal(before), 1.0)[:, None]
        weights.append(shrink * w)
        averages.append(shrink * view.average)
    return weights, averages


def _scores(
    batch: StochasticBatch, weights: Sequence[Array], averages: Sequence[Array]
) -> tuple[list[Array], Array]:
    """Return each view's scores, and the averages' side by side, from one product a view."""
    m, parts = weights[0].shape[1], zip(batch.views, weights, averages, strict=True)
    products = [view.rows.dot(np.hstack([w, average])) for view, w, average in parts]
    return [p[:, :m] for p in products], np.hstack([p[:, m:] for p in products])


def _updated_metrics(
    state: StochasticState[PreconditionedIterates],
    batch: StochasticBatch,
    scales: Sequence[Array],
    seed: int,
) -> tuple[PcaMetric, ...]:
    """Return the metrics, after a power step if one is due."""
    if state.n_steps >= _METRIC_WARM_UP and state.n_steps % _METRIC_PERIOD:
        return state.iterates.metrics
    rng = np.random.default_rng([seed, state.n_steps])
    parts = zip(state.iterates.metrics, batch.views, scales, strict=True)
    return tuple(update_metric(*part, batch, rng) for part in parts)


def _recent_gram(
    old: Array,
    batch: StochasticBatch,
    weights: Sequence[Array],
    scores: Sequence[Array],
    ridges: Sequence[StreamRidge],
    decay: float,
) -> Array:
    """Mix the block into the regularised covariance of both views' scores."""
    m, fresh = weights[0].shape[1], batch.covariance(np.hstack(scores))
    for own, w, ridge in zip((slice(m), slice(m, None)), weights, ridges, strict=True):
        fresh[own, own] = ridge.gram(w, fresh[own, own])
    most = len(batch.weights) / (_WHITENING_ROWS_PER_COLUMN * m)
    rate = decay * batch.relative_weight * min(_WHITENING_RATE, most)
    return (1 - rate) * old + rate * fresh


def whiten_and_pair(gram: Any, xp: Any = np) -> tuple[tuple[Any, Any], Any]:
    """Return the maps to whitened, paired columns, and their criterion.

    Each map is the product of the paper's S and Q. ``gram`` is the covariance of both views'
    scores, and ``xp`` NumPy or PyTorch.
    """
    m = len(gram) // 2
    values, vectors = xp.linalg.eigh(xp.stack([gram[:m, :m], gram[m:, m:]]))
    floor = xp.finfo(gram.dtype).eps ** _EIGENVALUE_FLOOR_POWER * values[:, -1:] + 1e-30
    x_white, y_white = vectors / xp.sqrt(xp.maximum(values, floor))[:, None, :]
    left, criterion, right = xp.linalg.svd(x_white.T @ gram[:m, m:] @ y_white)
    return (x_white @ left, y_white @ right.T), criterion


def _gradient(
    batch: StochasticBatch,
    side: int,
    ridge: StreamRidge,
    weights: Array,
    scores: Sequence[Array],
    criterion: Array,
) -> Array:
    """Return the Lagrangian's gradient G for one view's whitened, paired weights."""
    residual = scores[1 - side] - scores[side] * (ridge.gain * criterion)
    gradient = batch.views[side].rows.tdot(batch.weights * residual)
    gradient -= np.multiply.outer(ridge.penalty, criterion) * weights
    return gradient


def _line_search_step(
    batch: StochasticBatch,
    side: int,
    ridge: StreamRidge,
    metric: PcaMetric,
    scale: Array,
    gradient: Array,
    length: Array,
) -> Array:
    """Return the direction D, with each column at ``length`` times its line-search length."""
    view = batch.views[side]
    direction = metric.solve(gradient, scale, sampling_curvature(metric, view, scale, batch))
    curvature = np.diag(ridge.gram(direction, batch.covariance(view.rows.dot(direction))))
    direction *= length * column_dot(direction, gradient) * reciprocal(curvature)
    return direction


def _with_prior(ridge: StreamRidge, scale: Array, strength: float) -> StreamRidge:
    """Add a ridge in standardised units, which bounds weights along directions of no variance."""
    return StreamRidge(ridge.gain, 1.0, ridge.penalty + strength * reciprocal(scale) ** 2)


def _paired_gram(criterion: Array) -> Array:
    """Return the covariance of whitened, paired scores."""
    m = len(criterion)
    return np.eye(2 * m) + np.diag(criterion, m) + np.diag(criterion, -m)


def _column_factors(criterion: Array) -> Array:
    """Return the lengths that the average gives to whitened columns.

    Weighting by the criterion keeps the noise of the spare columns out of the average.
    """
    return np.maximum(criterion, _LEAST_COLUMN_FACTOR * (criterion[0] or 1.0)) / max(
        criterion[0], 1.0
    )


def _redraw_dead_columns(
    weights: Sequence[Array], scales: Sequence[Array], criterion: Array, seed: int, n_steps: int
) -> None:
    """Redraw, in place, columns that are zero in both views, which no gradient would ever move."""
    if criterion[-1] == 0 and (dead := ~(weights[0].any(axis=0) | weights[1].any(axis=0))).any():
        rng = np.random.default_rng([seed, n_steps])
        for w, scale in zip(weights, scales, strict=True):
            w[:, dead] = scale[:, None] * rng.standard_normal((len(w), dead.sum())) / len(w) ** 0.5
