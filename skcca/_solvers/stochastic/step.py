"""A low-rank memory of the cross-covariance, and the implicit step that adds a block to it.

``doc/methods/stochastic.rst`` derives the step, in the numbered parts that are marked here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._core.linalg import Array, column_dot, inverse_root, pad_columns, whitener
from ..._core.parallel import row_tiles
from .metric import Metric, ViewBlock

#: New directions have length 1. A combination with a smaller squared length is rounding error.
_DEPENDENT = 1e-5
#: So is a pair with less than this share of the largest value.
_NULL_VALUE = 1e-6
#: A gradient below this share of its pair's value is not stretched, lest it be only rounding.
_SETTLED = 1e-3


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
    """New directions, the past's covariance with their scores, and the block's scores.

    The scores and the whitener are for the weights and the directions, side by side.
    """

    metric: Metric
    directions: Array
    covariance: Array | None
    scores: Array
    whitener: Array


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
    m, roots, metrics = len(values), np.sqrt(rate * blocks[0].weights)[:, None], list(metrics)
    scores = [block.rows.dot(view.weights) for view, block in zip(views, blocks, strict=True)]
    residuals = [scores[1 - side] - scores[side] * values for side in (0, 1)]
    if (empty := values == 0).any():
        for side, other in ((0, 1), (1, 0)):
            metrics[other], residuals[side][:, empty] = _probes(
                views[other], metrics[other], blocks[other], int(empty.sum()), rng
            )

    def span(side: int) -> _Span:
        view, block, image = views[side], blocks[side], views[side].image()
        # 1. The gradient. The past adds none, since the weights are optimal for it.
        gradient = np.ascontiguousarray(block.rows.tdot(roots**2 * residuals[side]))
        change = ((1 - rate) * view.penalty - block.penalty)[:, None]
        for rows in row_tiles(gradient):
            gradient[rows] += change[rows] * view.weights[rows] * values

        # 2. The direction: the gradient in the metric, on the tangent space.
        metric, direction = metrics[side].solved(gradient, block)
        direction *= inverse_root(column_dot(direction, gradient) + (_SETTLED * values) ** 2)
        direction -= view.weights @ (image.T @ direction)

        # 3. The past's covariance along it, from the metric, made to agree with the sketch.
        past = None
        if rate < 1:
            past = view.metric.times(direction, past_variances[side])
            past += image @ (view.covariance.T @ direction - view.weights.T @ past)
        both = np.hstack([scores[side], block.rows.dot(direction)])
        both *= roots
        gram = _gram(view, direction, past, block.penalty, 1 - rate) + both.T @ both
        white = whitener(gram, _DEPENDENT, np.maximum(np.diag(gram), 1.0))
        return _Span(metric, direction, past, both, white)

    # 4. The retraction: canonical ridge within the span.
    x, y = span(0), span(1)
    cross = x.scores.T @ y.scores
    cross[:m, :m] += np.diag((1 - rate) * values)
    left, found, right = np.linalg.svd(x.whitener.T @ cross @ y.whitener, full_matrices=False)
    rank = int(np.sum(found[:m] > _NULL_VALUE * found.max(initial=0.0)))

    def moved(side: int, new: _Span, axes: Array) -> SketchView:
        view, block = views[side], blocks[side]
        mix = pad_columns(new.whitener @ axes[:, :rank], m)
        weights = view.weights @ mix[:m]
        weights += new.directions @ mix[m:]
        covariance = np.ascontiguousarray(block.rows.tdot(roots * (new.scores @ mix)))
        if new.covariance is not None:
            covariance += view.covariance @ ((1 - rate) * mix[:m])
            covariance += new.covariance @ ((1 - rate) * mix[m:])
        return SketchView(view.columns, weights, covariance, block.penalty, new.metric)

    return (moved(0, x, left), moved(1, y, right.T)), pad_columns(found[:rank], m)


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
    view: SketchView,
    metric: Metric,
    block: ViewBlock,
    count: int,
    rng: np.random.Generator,
) -> tuple[Metric, Array]:
    """Return the scores of random weights outside the sketch, as partners for empty columns."""
    noise = np.sqrt(block.variance)[:, None] * rng.standard_normal((len(view.columns), count))
    metric, weights = metric.solved(noise, block)
    weights -= view.weights @ (view.image().T @ weights)
    return metric, block.rows.dot(weights)
