"""What a stochastic solver is given, which is settings and centred blocks, and what it provides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from .._base.held_out import RowCount
from .._base.solution import Solution, ViewSolution, finish
from .._core.centered import Centered
from .._core.column_stats import ColumnStats, SampleCount
from .._core.linalg import EPS, Array, canonical_pairs, inverse_root, pad_columns, whitener
from .._core.records import stored
from .._core.rows import Block, NewClasses, block_weights, fading
from .._core.running_stats import RunningStats
from .._core.scatter import Scale, ridge_unit
from .._inputs.arrays import PairedData
from .._ridge.problem import Regulariser, RidgeChoice, singular_factor
from .._ridge.tuning import CAUTIOUS_SHARE, total_variance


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


class PairedView(NamedTuple):
    """One view's weights, and its covariance with their scores, with a row for each column."""

    columns: Array
    weights: Array
    covariance: Array

    def times(self, factors: Array, width: int) -> "PairedView":
        """Multiply each score by a factor, and add zero ones up to ``width``."""
        parts = (pad_columns(part * factors, width) for part in (self.weights, self.covariance))
        return PairedView(self.columns, *parts)


@dataclass(frozen=True)
class Pairs:
    """Pairs of any length, strongest first, as the rows that trained them see them.

    ``gram`` is the covariance of both views' scores side by side. Where the views' spectra are
    known, ``expected`` has the correlations that new rows would get.
    """

    views: tuple[PairedView, ...]
    y_with_x_scores: Array
    gram: Array
    singular_values: Array
    expected: Array | None = None

    @property
    def rank(self) -> int:
        """The number of pairs."""
        return len(self.singular_values)

    @property
    def factors(self) -> Sequence[Array]:
        """What gives each view's scores a variance of 1."""
        return np.split(inverse_root(np.diag(self.gram)), 2)

    @property
    def correlations(self) -> Array:
        """Each pair's correlation, on the rows that trained it."""
        return np.clip(np.diag(self.gram, self.rank) * np.prod(self.factors, axis=0), -1.0, 1.0)

    def standardised(self, width: int) -> tuple[PairedView, ...]:
        """Return ``width`` pairs whose scores have a variance of 1, or are 0 beyond the rank."""
        return tuple(
            view.times(factors, width)
            for view, factors in zip(self.views, self.factors, strict=True)
        )

    def solution(self, seen: RunningStats, settings: StochasticSettings) -> Solution:
        """Return the pairs in the form that the estimators report."""
        unbiased, width = seen.samples.weight / seen.samples.dof, settings.n_components
        x, y = (
            ViewSolution(
                stats.mean[view.columns],
                np.sqrt(stats.variance[view.columns] * unbiased),
                view.weights * (stats.variance[view.columns, None] > 0),
                view.covariance * unbiased,
                ridge.plain_penalty[view.columns] * unbiased,
            )
            for view, stats, ridge in zip(
                self.views, seen.columns, stream_ridges(seen, settings), strict=True
            )
        )
        cross, gram = self.y_with_x_scores * unbiased, self.gram * unbiased
        return finish(
            x, y, cross, gram, self.singular_values, width, seen.samples
        ).with_all_columns(
            [view.columns for view in self.views], [stats.mean for stats in seen.columns]
        )


def pairs_within(
    columns: Sequence[Array],
    weights: Sequence[Array],
    covariances: Sequence[Sequence[Array]],
    seen: RunningStats,
    settings: StochasticSettings,
) -> Pairs:
    """Solve canonical ridge in the spans of some weights (Rayleigh and Ritz).

    ``covariances[a][b]`` is that of view ``a``'s columns with view ``b``'s scores.
    """
    ridges, whiteners = stream_ridges(seen, settings), []
    for side, (part, ridge, kept) in enumerate(zip(weights, ridges, columns, strict=True)):
        image = ridge.gain * covariances[side][side] + ridge.penalty[kept, None] * part
        whiteners.append(whitener(part.T @ image))
    x_mix, values, y_mix = canonical_pairs(
        whiteners[0], weights[0].T @ covariances[0][1], whiteners[1]
    )
    views = tuple(
        PairedView(columns[side], weights[side] @ mix, covariances[side][side] @ mix)
        for side, mix in enumerate((x_mix, y_mix))
    )
    gram = np.block(
        [[part.T @ block for block in row] for part, row in zip(weights, covariances, strict=True)]
    )
    mix = block_diagonal(x_mix, y_mix)
    return Pairs(
        views, covariances[1][0] @ x_mix, mix.T @ gram @ mix, values * singular_factor(ridges)
    )


def block_diagonal(x_mix: Array, y_mix: Array) -> Array:
    """Return the block-diagonal matrix that mixes both views' scores at once."""
    return np.block([[x_mix, np.zeros_like(x_mix)], [np.zeros_like(y_mix), y_mix]])


#: What one solver alone keeps between steps.
IteratesT = TypeVar("IteratesT")


@dataclass(frozen=True)
class LaterPasses:
    """The rows that ``fit`` may read again. ``shuffled`` gives them in an order to train on."""

    rows: PairedData
    shuffled: Callable[[], PairedData]
    count: int
    tol: float
    record: Callable[[float], None]


@dataclass(frozen=True)
class Refined(Generic[IteratesT]):
    """A solution that is measured on all the rows, and the iterates to stream on from."""

    solution: Solution
    iterates: IteratesT
    converged: bool


class StochasticSolver(Protocol[IteratesT]):
    """A rule for learning canonical weights block by block. It holds no data."""

    #: Tells the user how to get more from the same rows, if the pairs are not exact.
    advice: str

    def automatic_batch_size(self, width: int, dense_width: int, half_life: float | None) -> int:
        """Return the ``"auto"`` batch size for this many columns, and dense ones among them."""

    def working_bytes(self, width: int, n_used: int, settings: StochasticSettings) -> float:
        """Return the memory that a step takes for a view, of which ``n_used`` columns vary."""

    def block_rows(
        self,
        old: IteratesT | None,
        n_seen: int,
        widths: tuple[int, ...],
        settings: StochasticSettings,
    ) -> int:
        """Return the next block's size."""

    def start(self, batch: StochasticBatch, settings: StochasticSettings) -> IteratesT:
        """Return the iterates for a first block."""

    def step(
        self,
        old: IteratesT,
        seen: RunningStats,
        batch: StochasticBatch,
        is_clear: Callable[[], bool],
        settings: StochasticSettings,
    ) -> IteratesT:
        """Take in a block, after the rows ``seen``.

        ``is_clear`` tells whether new rows have confirmed the pairs.
        """

    def with_classes(
        self, old: IteratesT, new: NewClasses, seen: RunningStats, settings: StochasticSettings
    ) -> IteratesT:
        """Make room in y for classes that the rows ``seen`` have lacked."""

    def current(
        self, old: IteratesT, seen: RunningStats, settings: StochasticSettings, is_read: bool = True
    ) -> IteratesT:
        """Do what the steps have put off: all if the model ``is_read``, else what is overdue."""

    def share(self, old: IteratesT) -> float:
        """Return the share of the total variance that an "auto" ridge is."""

    def is_exact(self, old: IteratesT) -> bool:
        """Tell whether the pairs are nearly the best for the rows seen."""

    def pairs(self, old: IteratesT, seen: RunningStats, settings: StochasticSettings) -> Pairs:
        """Return the leading pairs."""

    def effective_df(
        self, old: IteratesT, seen: RunningStats, settings: StochasticSettings
    ) -> float:
        """Estimate the degrees of freedom that one of X's scores has spent."""

    def refined(
        self, old: IteratesT, seen: RunningStats, passes: LaterPasses, settings: StochasticSettings
    ) -> Refined[IteratesT]:
        """Improve on one pass, by at least one more over the same rows."""
