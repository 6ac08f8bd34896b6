"""The Riemannian metric of the preconditioned solver: an estimate of one view's covariance.

A metric shapes the steps and not their fixed point, so it only has to be roughly right.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._core.centered import Centered
from .._core.column_stats import ColumnStats
from .._core.linalg import (
    Array,
    eigenpairs,
    inverse_cholesky,
    inverse_root,
    pad_columns,
    reciprocal,
    whitener,
)
from .._core.matrices import dense_cross, side_by_side
from .._core.records import stored

#: The automatic metric is full up to this many columns, and has the second rank above.
_MOST_FULL_COLUMNS, _WIDE_RANK = 2048, 32
#: A full metric takes every row until it has this many a column.
_ROWS_PER_COLUMN = 5
#: It then samples, but keeps at least this many rows over its width.
_LEAST_SAMPLED_WIDTH = 25
#: Its inverse is renewed when new rows hold this share of the weight, or that of columns is new.
_MOST_STALE, _NEW_COLUMNS = 0.35, 0.02
#: Directions with less than this share of their columns' variance count as absent.
_NULL_VARIANCE = 1e-9
#: To be inverted, a low-rank metric leaves this share of each variance to its diagonal.
_LEAST_DIAGONAL = 1e-6


class ViewBlock(NamedTuple):
    """A block of one view, with the stream's variances, and the diagonal that ridges add.

    ``weights`` sum to 1, and the block holds ``share`` of a stream of ``n_rows`` effective rows.
    ``lengths`` are the rows' squared lengths in units of the regularised variances, over the mean
    of that in the stream.
    """

    rows: Centered
    weights: Array
    share: float
    n_rows: float
    variance: Array
    penalty: Array
    lengths: Array


@stored("full metric")
@dataclass(frozen=True)
class FullMetric:
    """A covariance, and its whitener as of ``age`` ago, in shares of the stream's weight."""

    covariance: Array
    whitener: Array
    age: float

    @property
    def is_stale(self) -> bool:
        """Whether the whitener is due to be renewed."""
        return self.age >= _MOST_STALE

    def times(self, weights: Array, variance: Array) -> Array:
        """Multiply by the covariance."""
        return self.covariance @ weights

    def updated(self, block: ViewBlock, rng: np.random.Generator) -> "FullMetric":
        """Take in a sample of a block."""
        rows, weights = _sample(block, rng)
        covariance = joint_products([rows], block.share * weights)
        covariance += (1 - block.share) * self.covariance
        metric = FullMetric(covariance, self.whitener, self.age + block.share)
        # A column that has begun to vary is unknown to the whitener, and gets no step without it.
        n_new = np.count_nonzero(block.variance[np.diag(self.whitener) == 0])
        if metric.is_stale or n_new > _NEW_COLUMNS * len(block.variance):
            return metric.renewed(block.variance, block.penalty)
        return metric

    def renewed(self, variance: Array, penalty: Array) -> "FullMetric":
        """Compute the whitener anew, by Cholesky's factorisation."""
        scale = inverse_root((np.diag(self.covariance) + penalty) * (variance > 0))
        matrix = self.covariance * scale
        matrix *= scale[:, None]
        np.fill_diagonal(matrix, 1 + _NULL_VARIANCE)
        white = inverse_cholesky(matrix)
        white *= scale
        return FullMetric(self.covariance, white, 0.0)

    def inverse(self, variance: Array, penalty: Array) -> Callable[[Array], Array]:
        """Return the regularised inverse, as it was when the whitener was renewed.

        A second solve takes out absent directions, where the first amplified rounding.
        """
        white, floor = self.whitener, _NULL_VARIANCE * (np.diag(self.covariance) + penalty)

        def solve(gradient: Array) -> Array:
            direction = white.T @ (white @ gradient)
            return direction - white.T @ (white @ (floor[:, None] * direction))

        return solve


@stored("low-rank metric")
@dataclass(frozen=True)
class LowRankMetric:
    """The covariance ``factor @ factor.T``, plus the diagonal that makes up each variance."""

    factor: Array

    def _rest(self, variance: Array) -> Array:
        explained = np.einsum("ij,ij->i", self.factor, self.factor)
        return np.maximum(variance - explained, 0.0)

    def times(self, weights: Array, variance: Array) -> Array:
        """Multiply by the covariance, whose diagonal is ``variance``."""
        product = self._rest(variance)[:, None] * weights
        if self.factor.size:
            product += self.factor @ (self.factor.T @ weights)
        return product

    def updated(self, block: ViewBlock, rng: np.random.Generator) -> "LowRankMetric":
        """Take in a block, by one power step and Nyström's approximation."""
        if not self.factor.size:
            return self
        scale = inverse_root((block.variance + block.penalty) * (block.variance > 0))[:, None]
        tests, empty = scale * self.factor, ~self.factor.any(axis=0)
        tests[:, empty] = rng.standard_normal((len(tests), empty.sum()))
        tests *= scale
        image = block.rows.tdot(block.share * block.weights[:, None] * block.rows.dot(tests))
        image += self.factor @ ((1 - block.share) * (self.factor.T @ tests))
        factor = image @ whitener(tests.T @ image, _LEAST_DIAGONAL)
        axes = eigenpairs((scale * factor).T @ (scale * factor))[1]
        return LowRankMetric(factor @ pad_columns(axes, self.factor.shape[1]))

    def renewed(self, variance: Array, penalty: Array) -> "LowRankMetric":
        """Return this metric, whose inverse is never stale."""
        return self

    def inverse(self, variance: Array, penalty: Array) -> Callable[[Array], Array]:
        """Return the regularised inverse, by Woodbury's identity."""
        rest = np.maximum(self._rest(variance), _LEAST_DIAGONAL * variance)
        diagonal = reciprocal((rest + penalty) * (variance > 0))[:, None]
        scaled = diagonal * self.factor
        small = np.eye(scaled.shape[1]) + scaled.T @ self.factor

        def solve(gradient: Array) -> Array:
            direction = diagonal * gradient
            if scaled.size:
                direction -= scaled @ np.linalg.solve(small, scaled.T @ gradient)
            return direction

        return solve


Metric = FullMetric | LowRankMetric


def rank_for(width: int, wanted: int | None) -> int:
    """Return the rank of a view's metric. ``wanted`` is None for the automatic one."""
    if wanted is None:
        return width if width <= _MOST_FULL_COLUMNS else _WIDE_RANK
    return min(wanted, width)


def empty_metric(columns: ColumnStats, wanted: int | None) -> Metric:
    """Return the metric of no rows. A low-rank one covers no columns yet.

    If most columns are rare, as words are, they barely correlate, and its diagonal is enough.
    """
    width = len(columns.mean)
    rank = rank_for(width, wanted)
    if rank == width:
        return FullMetric(np.zeros((width, width)), np.zeros((width, width)), 1.0)
    return LowRankMetric(np.zeros((0, 0 if wanted is None and columns.are_mostly_rare else rank)))


def _sample(block: ViewBlock, rng: np.random.Generator) -> tuple[Centered, Array]:
    """Draw rows in proportion to their weight and squared length, and weight them to match.

    This is importance sampling. A row of high leverage, as with a rare column, is always drawn.
    """
    rows, width = block.rows, max(int(np.count_nonzero(block.variance)), 1)
    stride = min(block.n_rows / (_ROWS_PER_COLUMN * width), width / _LEAST_SAMPLED_WIDTH)
    if stride <= 1:
        return rows, block.weights
    importance = block.weights * len(block.weights) * np.maximum(block.lengths, 0.5)
    chances = np.minimum(importance / stride, 1.0)
    drawn = rng.random(len(chances)) < chances
    return Centered(rows.data[drawn], rows.offset), block.weights[drawn] / chances[drawn]


def joint_products(views: Sequence[Centered], weights: Array) -> Array:
    """Return the weighted sum of the outer products of some views' centred rows, side by side."""
    offset = np.concatenate([view.offset for view in views])
    if any(sparse.issparse(view.data) for view in views):
        rows = Centered(side_by_side([view.data for view in views]), offset)
        products = dense_cross(rows.data, rows.data, weights) - np.outer(
            weights @ rows.data, offset
        )
        return products - np.outer(offset, rows.tdot(weights))
    both = np.hstack([view.data for view in views], dtype=np.float64)
    both -= offset
    both *= np.sqrt(weights)[:, None]
    return both.T @ both
