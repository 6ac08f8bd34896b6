"""A stochastic solver's settings, and the centred blocks that it sees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._core.centered import Centered
from ..._core.column_stats import ColumnStats, SampleCount
from ..._core.linalg import EPS, Array
from ..._core.records import stored
from ..._core.rows import Block, block_weights, fading
from ..._core.running_stats import RunningStats
from ..._core.scatter.protocol import Scale, ridge_unit
from ..held_out import RowCount
from ..regulariser import Regulariser, RidgeChoice
from ..tuning import CAUTIOUS_SHARE, total_variance


@stored("stochastic settings")
class StochasticSettings(NamedTuple):
    """The estimator's parameters, resolved. ``batch_size`` is the largest block.

    A ``metric_rank`` of None is automatic. An "auto" ridge is the ``share`` of its view's total
    variance that the stream has tuned, if it could.
    """

    n_components: int
    ridges: tuple[RidgeChoice, ...]
    scales: tuple[Scale, ...]
    half_life: float | None
    step_size: float
    batch_size: int
    growing_blocks: bool
    seed: int = 0
    metric_rank: int | None = None
    solver: str = "preconditioned"
    drop_outliers: bool = True
    share: float = CAUTIOUS_SHARE


def numeric_ridges(stats: RunningStats, settings: StochasticSettings) -> list[float]:
    """Return both views' ridges as numbers."""
    marginals, rows = stats.marginals(settings.scales), RowCount.of_samples(stats.samples)
    return [
        settings.share * total_variance(marginals, view, rows) if isinstance(k, str) else k
        for view, k in enumerate(settings.ridges)
    ]


def stream_ridges(stats: RunningStats, settings: StochasticSettings) -> tuple[Regulariser, ...]:
    """Return both views' ridges, as they are added to the covariances of the rows so far."""
    marginals, weight = stats.marginals(settings.scales), stats.samples.weight
    return tuple(
        Regulariser.in_units(stats.columns[view].variance, k / weight, ridge_unit(marginals, view))
        for view, k in enumerate(numeric_ridges(stats, settings))
    )


@dataclass(frozen=True)
class ViewBatch:
    """One view of a block, with the statistics that include it, and its step of the mean."""

    rows: Centered
    columns: ColumnStats
    ridge: Regulariser
    mean_step: Array


@dataclass(frozen=True)
class StochasticBatch:
    """A block, centred on the stream's mean. ``weights`` is a column that sums to 1.

    ``share`` is the block's part of all weight. ``net_fraction`` is the part of its weight
    that is left after making up for what was forgotten meanwhile: 1 without forgetting, and
    0 in its steady state. ``relative_weight`` is the typical weight of its rows over that of
    the stream's, up to 1, so that a block of light rows can count for less.
    """

    views: tuple[ViewBatch, ...]
    weights: Array
    samples: SampleCount
    share: float
    net_fraction: float
    relative_weight: float

    @property
    def statistics(self) -> RunningStats:
        """The stream's, with this block."""
        return RunningStats(self.samples, tuple(view.columns for view in self.views))

    @property
    def effective_rows(self) -> float:
        """Kish's effective sample size of the block."""
        return 1 / float(np.vdot(self.weights, self.weights))

    @property
    def growth(self) -> float:
        """The logarithm of how many times the block multiplies the stream's weight."""
        return -float(np.log1p(-min(self.share, 1 - EPS)))

    @property
    def added_rows(self) -> list[Centered]:
        """Each view's rows, centred so that their products are all that they add to a covariance.

        That takes in the step of the mean (Chan, Golub and LeVeque, 1983).
        """
        left = (1 - self.share) ** 0.5
        return [view.rows.moved(-left / (1 + left) * view.mean_step) for view in self.views]

    def rate(self, gain: float) -> float:
        """Return the block's share of a running mean in which row t counts as ``t**(gain - 1)``."""
        return -float(np.expm1(-gain * self.growth))

    def covariance(self, scores: Array) -> Array:
        """Return the block's covariance of some centred scores."""
        return scores.T @ (self.weights * scores)

    def scores(self, weights: Sequence[Array]) -> Array:
        """Return both views' scores, side by side."""
        return np.hstack([v.rows.dot(w) for v, w in zip(self.views, weights, strict=True)])


def observe(seen: RunningStats, block: Block, settings: StochasticSettings) -> StochasticBatch:
    """Update the running means and variances, and centre the block on them."""
    stats, centred = seen.after(block, settings.half_life, single=True)
    parts = zip(centred, stats.columns, stream_ridges(stats, settings), strict=True)
    views = tuple(ViewBatch(v.rows, columns, ridge, v.mean_step) for v, columns, ridge in parts)
    weights = block_weights(block, settings.half_life)
    new, forgotten = SampleCount.of(weights), 1 - float(fading(len(weights), settings.half_life))
    return StochasticBatch(
        views,
        (weights / new.weight)[:, None],
        stats.samples,
        share=new.weight / stats.samples.weight,
        net_fraction=max(1 - forgotten * seen.samples.weight / new.weight, 0.0),
        relative_weight=min(new.typical_weight / stats.samples.typical_weight, 1.0),
    )


def revisit(seen: RunningStats, block: Block, settings: StochasticSettings) -> StochasticBatch:
    """Centre a block of rows that the running statistics already include."""
    batch = observe(seen, block, settings)
    parts = zip(batch.views, seen.columns, stream_ridges(seen, settings), strict=True)
    views = tuple(
        ViewBatch(new.rows.moved(-new.mean_step), old, ridge, 0 * new.mean_step)
        for new, old, ridge in parts
    )
    return replace(batch, views=views, samples=seen.samples)
