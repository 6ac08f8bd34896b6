"""A low-rank memory of the cross-covariance, and the implicit step that adds a block to it.

``doc/methods/stochastic.rst`` derives the step, in the numbered parts that are marked here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._core.linalg import Array, column_dot, inverse_root, pad_columns
from ..._core.records import stored_as
from .metric import Metric, ViewBlock

#: New directions have length 1. A combination with a smaller squared length is rounding error.
_DEPENDENT = 1e-7
#: So is a pair with less than this share of the largest value.
_NULL_VALUE = 1e-6


@stored_as("sketch view")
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
    """The weights beside the new directions, with the past's covariance and the block's scores."""

    weights: Array
    covariance: Array | None
    scores: Array
    whitener: Array


def step(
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
    m, row_weights = len(values), rate * blocks[0].weights[:, None]
    scores = [block.rows.dot(view.weights) for view, block in zip(views, blocks, strict=True)]
    images = [view.image() for view in views]
    spans, metrics = [], list(metrics)
    for side, (view, block) in enumerate(zip(views, blocks, strict=True)):
        # 1. The gradient. The past adds none, since the weights are optimal for it.
        residuals, other = scores[1 - side] - scores[side] * values, 1 - side
        if not values.all():
            metrics[other], probes = _probes(
                views[other],
                images[other],
                metrics[other],
                blocks[other],
                int(np.sum(values == 0)),
                rng,
            )
            residuals[:, values == 0] = probes
        gradient = np.multiply.outer((1 - rate) * view.penalty - block.penalty, values)
        gradient *= view.weights
        gradient += block.rows.tdot(row_weights * residuals)

        # 2. The direction: the gradient in the metric, on the tangent space.
        metrics[side], direction = metrics[side].solved(gradient, block)
        direction *= inverse_root(column_dot(direction, gradient))
        direction -= view.weights @ (images[side].T @ direction)

        # 3. The past's covariance along it, from the metric, made to agree with the sketch.
        covariance = None
        if rate < 1:
            past = view.metric.times(direction, past_variances[side])
            past += images[side] @ (view.covariance.T @ direction - view.weights.T @ past)
            covariance = np.hstack([view.covariance, past])
        weights = np.hstack([view.weights, direction])
        both = np.hstack([scores[side], block.rows.dot(direction)])
        image = block.penalty[:, None] * weights
        if covariance is not None:
            covariance *= 1 - rate
            image += covariance
        gram = weights.T @ image + both.T @ (row_weights * both)
        spans.append(_Span(weights, covariance, both, _whitener(gram)))

    # 4. The retraction: canonical ridge within the span.
    x, y = spans
    cross = x.scores.T @ (row_weights * y.scores)
    cross[:m, :m] += np.diag((1 - rate) * values)
    left, found, right = np.linalg.svd(x.whitener.T @ cross @ y.whitener, full_matrices=False)
    rank = int(np.sum(found[:m] > _NULL_VALUE * found.max(initial=0.0)))
    moved = []
    for view, block, metric, span, axes in zip(
        views, blocks, metrics, spans, (left, right.T), strict=True
    ):
        mix = pad_columns(span.whitener @ axes[:, :rank], m)
        covariance = np.ascontiguousarray(block.rows.tdot(row_weights * (span.scores @ mix)))
        if span.covariance is not None:
            covariance += span.covariance @ mix
        moved.append(
            SketchView(view.columns, span.weights @ mix, covariance, block.penalty, metric)
        )
    return tuple(moved), pad_columns(found[:rank], m)


def _probes(
    view: SketchView,
    image: Array,
    metric: Metric,
    block: ViewBlock,
    count: int,
    rng: np.random.Generator,
) -> tuple[Metric, Array]:
    """Return the scores of random weights outside the sketch, as partners for empty columns."""
    noise = np.sqrt(block.variance)[:, None] * rng.standard_normal((len(image), count))
    metric, weights = metric.solved(noise, block)
    weights -= view.weights @ (image.T @ weights)
    return metric, block.rows.dot(weights)


def _whitener(gram: Array) -> Array:
    """Return the map to orthonormal combinations of columns whose length was about 1."""
    scale = inverse_root(np.maximum(np.diag(gram), 1.0))
    values, vectors = np.linalg.eigh((gram + gram.T) / 2 * scale * scale[:, None])
    kept = values > _DEPENDENT
    return scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])
