"""A low-rank memory of the cross-covariance, and the implicit step that adds a block to it.

``doc/methods/stochastic.rst`` derives the step, in the numbered parts that are marked here. Prior
ridges and bounds on large rows keep a few rows from making a pair by chance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._core.linalg import (
    Array,
    Matrix,
    canonical_pairs,
    column_dot,
    inverse_root,
    pad_columns,
    reciprocal,
)
from .._core.records import stored
from .._core.running_stats import RunningStats
from .._ridge.problem import Regulariser
from ..manifolds import GeneralisedStiefel
from .metric import Metric, ViewBlock

#: Directions have length 1. A combination with a smaller squared length is rounding error.
_DEPENDENT = 1e-5
#: So is a pair with less than this share of the largest value.
NULL_VALUE = 1e-6
#: A gradient below this share of its pair's value is not stretched, lest it be only rounding.
_SETTLED = 1e-3
#: Steps need this many rows a column. A prior ridge makes up for those that are missing.
ROWS_PER_COLUMN = 6.0
#: A ridge lifts a rare column's sum of squares to this many times its largest square.
_LEAST_CELLS = 4.0
#: A row counts for less if it is this many times the mean square, and has this much leverage.
_LARGE_ROW, _MOST_LEVERAGE = 2.0, 0.01


@stored("sketch view")
@dataclass(frozen=True)
class SketchView:
    """One view's weights, its covariance with their scores, its ridge's diagonal and its metric.

    All have a row for each of ``columns``. The weights are orthonormal in the covariance plus
    ``penalty``, or zero beyond the rank found so far.
    """

    columns: Array
    weights: Array
    covariance: Array
    penalty: Array
    metric: Metric

    def image(self, pairs: slice = slice(None)) -> Array:
        """Return the regularised covariance times some pairs' weights."""
        image = self.penalty[:, None] * self.weights[:, pairs]
        image += self.covariance[:, pairs]
        return image


class _Span(NamedTuple):
    """One view's new directions, and any past's covariance with their scores.

    The block's ``scores`` and the ``gram`` matrix are for the weights and directions side by side.
    """

    directions: Array
    covariance: Array | None
    scores: Array
    gram: Array


def implicit_step(
    views: Sequence[SketchView],
    values: Array,
    metrics: Sequence[Metric],
    blocks: Sequence[ViewBlock],
    past_variances: Sequence[Array],
    rate: float,
    rng: np.random.Generator,
) -> tuple[tuple[SketchView, ...], Array]:
    """Return the best pairs for a mixture of the sketch and the block, which has share ``rate``.

    ``metrics`` include the block; those of ``views`` do not.
    """
    m, roots = len(values), np.sqrt(rate * blocks[0].weights)[:, None]
    scores = [block.rows.dot(view.weights) for view, block in zip(views, blocks, strict=True)]

    def span(side: int) -> _Span:
        view, block, image, other = views[side], blocks[side], views[side].image(), 1 - side
        residuals = scores[other] - scores[side] * values
        if count := int(np.sum(values == 0)):
            residuals[:, -count:] = _probes(views[other], metrics[other], blocks[other], count, rng)
        # 1. The gradient. The past adds none, since the weights are optimal for it.
        gradient = ((1 - rate) * view.penalty - block.penalty)[:, None] * view.weights
        gradient *= values
        gradient += block.rows.tdot(roots**2 * residuals)
        # 2. The direction: the gradient in the metric, projected on the tangent space.
        direction = metrics[side].inverse(block.variance, block.penalty)(gradient)
        direction *= inverse_root(column_dot(direction, gradient) + (_SETTLED * values) ** 2)
        direction = GeneralisedStiefel.project(view.weights, image, direction)
        # 3. The past's covariance along it, from the metric, made to agree with the sketch.
        past = None
        if rate < 1:
            past = view.metric.times(direction, past_variances[side])
            past += image @ (view.covariance.T @ direction - view.weights.T @ past)
        both = roots * np.hstack([scores[side], block.rows.dot(direction)])
        gram = _gram(view, direction, past, block.penalty, 1 - rate) + both.T @ both
        return _Span(direction, past, both, gram)

    # 4. The retraction: canonical ridge within the spans.
    spans = span(0), span(1)
    cross = spans[0].scores.T @ spans[1].scores
    cross[:m, :m] += np.diag((1 - rate) * values)
    mixes, values = best_pairs([new.gram for new in spans], cross, m)

    def moved(side: int) -> SketchView:
        view, block, new, mix = views[side], blocks[side], spans[side], mixes[side]
        weights = view.weights @ mix[:m]
        weights += new.directions @ mix[m:]
        covariance = np.ascontiguousarray(block.rows.tdot(roots * (new.scores @ mix)))
        if new.covariance is not None:
            covariance += view.covariance @ ((1 - rate) * mix[:m])
            covariance += new.covariance @ ((1 - rate) * mix[m:])
        return SketchView(view.columns, weights, covariance, block.penalty, metrics[side])

    return (moved(0), moved(1)), values


def best_pairs(grams: Sequence[Array], cross: Array, m: int) -> tuple[list[Array], Array]:
    """Return the Rayleigh-Ritz pairs within two bases, as mixes of those, and their values."""
    x_white, y_white = (GeneralisedStiefel.retraction(gram, _DEPENDENT) for gram in grams)
    x_mix, values, y_mix = canonical_pairs(x_white, cross, y_white)
    rank = np.count_nonzero(values[:m] > NULL_VALUE * values.max(initial=0.0))
    return [pad_columns(mix[:, :rank], m) for mix in (x_mix, y_mix)], pad_columns(values[:rank], m)


def _gram(
    view: SketchView, directions: Array, past: Array | None, penalty: Array, kept: float
) -> Array:
    """Return the Gram matrix of weights and directions, in the penalty and the kept past."""
    old, new = penalty[:, None] * view.weights, penalty[:, None] * directions
    if past is not None:
        old += kept * view.covariance
        new += kept * past
    mixed = old.T @ directions
    return np.block([[view.weights.T @ old, mixed], [mixed.T, directions.T @ new]])


def _probes(
    view: SketchView, metric: Metric, block: ViewBlock, count: int, rng: np.random.Generator
) -> Array:
    """Return the scores of random weights outside the sketch, as partners for empty columns."""
    noise = np.sqrt(block.variance)[:, None] * rng.standard_normal((len(view.columns), count))
    weights = metric.inverse(block.variance, block.penalty)(noise)
    return block.rows.dot(GeneralisedStiefel.project(view.weights, view.image(), weights))


def penalties(
    seen: RunningStats, ridges: Sequence[Regulariser], continuous: Sequence[Array]
) -> list[Array]:
    """Return the diagonals that a sketch adds: the ridges that were asked for, and the priors."""
    n_rows, asked = seen.samples.effective_rows, [ridge.plain_penalty for ridge in ridges]
    free = [free_columns(stats.variance, k) for stats, k in zip(seen.columns, asked, strict=True)]
    found = []
    for stats, k, count, exempt in zip(seen.columns, asked, free, continuous, strict=True):
        needed = ROWS_PER_COLUMN * count
        if_rare = ~exempt * _LEAST_CELLS / n_rows * stats.peak - stats.variance
        found.append(np.maximum(k + max(needed / n_rows - 1, 0) * stats.variance, if_rare))
    return found


def continuous_columns(rows: Matrix) -> Array:
    """Mark the columns in which most cells differ from the one before."""
    return 2 * (rows[1:] != rows[:-1]).sum(axis=0) > rows.shape[0]


def bounded_weights(blocks: Sequence[ViewBlock], sizes: Sequence[Array]) -> Array:
    """Return weights with which no row that is large in both views can make a pair of its own.

    ``sizes`` are relative squared lengths in units of the columns' peaks, so that a rare column
    does not make a row large. The bound lifts as the rows outnumber the columns.
    """
    free = np.sqrt(np.prod([free_columns(block.variance, block.penalty) for block in blocks]))
    most = max(_LARGE_ROW, _MOST_LEVERAGE * blocks[0].n_rows / max(free, 1.0))
    return blocks[0].weights / np.maximum(np.sqrt(abs(sizes[0] * sizes[1])) / most, 1.0)


def free_columns(variance: Array, penalty: Array) -> float:
    """Count the columns, each by the share of its weight that the ridge leaves free."""
    return float(np.square(variance * reciprocal(variance + penalty)).sum())
