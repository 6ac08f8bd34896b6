"""The default solver: how large its blocks are, how far each moves it, and how it starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..._core.column_stats import ColumnStats
from ..._core.linalg import Array, inverse_root, pad_columns, reciprocal
from ..._core.running_stats import RunningStats
from ..leverage import uncorrelated_df
from .batch import StochasticBatch, StochasticSettings, stream_ridges
from .metric import FullMetric, LowRankMetric, Metric, ViewBlock, empty_metric, rank_for
from .protocol import LaterPasses, PairedView, Pairs, Refined, side_by_side
from .refining import exact_solution
from .step import SketchView, implicit_step

#: There are this many spare columns, or this share of the components if that is more.
_FEWEST_SPARE_COLUMNS, _SPARE_SHARE = 12, 0.5
#: The gain is this over the relative gap below the wanted values, within the next two.
_GAIN_BY_GAP, _LEAST_GAIN, _MOST_GAIN = 1.5, 2.0, 8.0
#: Nor may the rows that it remembers fall below this many a column.
_REMEMBERED_PER_COLUMN = 5
#: This much drift, in the scores' variance, halves the part of the gain above 1.
_HALVING_DRIFT = 0.02
#: No block's rate is raised above this.
_MOST_RATE = 0.7
#: Until there are this many rows a column, a prior ridge makes up for those that are missing.
_PRIOR = 6.0
#: It also lifts a column's sum of squares to this many times its largest square.
_LEAST_CELLS = 4.0
#: A row counts for less if it is this many times the mean square, and has this much leverage.
_LARGE_ROW, _MOST_LEVERAGE = 2.0, 0.01
#: The first block takes up to this many steps, while each adds this share to the objective.
_START_STEPS, _START_TOL = 20, 1e-3
#: A wide view's sketch covers all its columns once this share of them varies.
_MOSTLY_USED = 0.8
#: A pair lies within those before it if less than this share of its length is outside them.
_NEW_PART = 1e-3
#: Matrices alive at once in a step: of the sketch's size, and of the metric's.
_SKETCH_COPIES, _METRIC_COPIES = 14, 7

#: The automatic batch size keeps a block within this many dense values.
_BLOCK_VALUES = 2**22
#: Its least and most rows. Longer blocks leave too few steps to part close correlations.
_LEAST_AUTO_ROWS, _MOST_AUTO_ROWS = 192, 2048
#: Narrow views get up to twice as many, while a block is too small to repay a step's overhead.
_SMALL_BLOCK_VALUES = 2**20
#: With more columns than this in all, the width sets the cost of a step, and blocks grow further.
_WIDE, _MOST_WIDE_ROWS = 4096, 16384
#: A half-life spans this many blocks, so that the model can follow, if each has so many rows.
_HALF_LIFE_BLOCKS, _LEAST_HALF_LIFE_ROWS = 4, 32
#: Within the batch size, the first block has this many rows, or so many a component, or so many
#: for each column of a full metric.
_FIRST_ROWS, _FIRST_ROWS_PER_COMPONENT, _FIRST_ROWS_PER_COLUMN = 256, 80, 8
#: That is rounded up so that its parts are whole tiles.
_FIRST_TILE = 256
#: Whatever the batch size, it has this many, and so many a component.
_FEWEST_FIRST_ROWS, _FEWEST_ROWS_PER_COMPONENT = 64, 4
#: A growing block has one row for every so many already seen, in whole tiles of the products.
#: Wide views get the second number.
_SEEN_PER_ROW, _SEEN_PER_WIDE_ROW, _TILE = 4, 2, 64
#: No later block has fewer rows.
_FEWEST_ROWS = 16


@dataclass(frozen=True)
class Sketch:
    """The cross-covariance, remembered as both views' images joined by ``values``.

    ``noise`` is one over the effective number of rows that it rests on.
    """

    views: tuple[SketchView, ...]
    values: Array
    noise: float


class PreconditionedSolver:
    """``solver="preconditioned"``. See :class:`StochasticSolver`."""

    def automatic_batch_size(self, width: int, dense_width: int, half_life: float | None) -> int:
        """Return the size up to which blocks grow."""
        most = min(max(_SMALL_BLOCK_VALUES // width, _MOST_AUTO_ROWS), 2 * _MOST_AUTO_ROWS)
        most = _MOST_WIDE_ROWS if width > _WIDE else most
        rows = min(max(_BLOCK_VALUES // max(dense_width, 1), _LEAST_AUTO_ROWS), most)
        if half_life is None:
            return rows
        return min(rows, max(int(half_life / _HALF_LIFE_BLOCKS), _LEAST_HALF_LIFE_ROWS))

    def working_bytes(self, width: int, n_used: int, settings: StochasticSettings) -> float:
        """Count only the used columns, unless the metric is full."""
        rank = rank_for(width, settings.metric_rank)
        m = _carried_columns(settings.n_components, [width])
        return (
            8.0
            * (width if rank == width else n_used)
            * (_SKETCH_COPIES * m + _METRIC_COPIES * rank)
        )

    def block_rows(self, n_seen: int, widths: tuple[int, ...], settings: StochasticSettings) -> int:
        """Return the next block's size. Small early blocks buy steps while rows are few."""
        k = settings.n_components
        if not n_seen:
            full = max(d * (rank_for(d, settings.metric_rank) == d) for d in widths)
            wanted = max(_FIRST_ROWS, _FIRST_ROWS_PER_COMPONENT * k, _FIRST_ROWS_PER_COLUMN * full)
            fewest = max(_FEWEST_FIRST_ROWS, _FEWEST_ROWS_PER_COMPONENT * k)
            return max(min(-(-wanted // _FIRST_TILE) * _FIRST_TILE, settings.batch_size), fewest)
        if not settings.growing_blocks:
            return max(settings.batch_size, _FEWEST_ROWS)
        rows = n_seen // (_SEEN_PER_WIDE_ROW if sum(widths) > _WIDE else _SEEN_PER_ROW)
        return min(max(rows // _TILE, 1) * _TILE, settings.batch_size)

    def start(self, batch: StochasticBatch, settings: StochasticSettings) -> Sketch:
        """Solve the first block, by repeating the step with nothing else to remember."""
        k, rng = settings.n_components, np.random.default_rng(settings.seed)
        widths = [len(view.columns.mean) for view in batch.views]
        values = np.zeros(_carried_columns(k, widths))
        empty = [_empty_view(view.columns, len(values), settings) for view in batch.views]
        views, blocks = _blocks(empty, batch)
        metrics = [v.metric.started(block, rng) for v, block in zip(views, blocks, strict=True)]
        for _ in range(_START_STEPS):
            before = values[:k].sum()
            views, values = implicit_step(views, values, metrics, blocks, (), 1.0, rng)
            metrics = [view.metric for view in views]
            if values[:k].sum() <= (1 + _START_TOL) * before:
                break
        return Sketch(views, values, 1 / batch.effective_rows)

    def step(
        self,
        old: Sketch,
        seen: RunningStats,
        batch: StochasticBatch,
        drift: float,
        settings: StochasticSettings,
    ) -> Sketch:
        """Take one implicit step."""
        rng = np.random.default_rng([settings.seed, batch.samples.n_rows])
        views, blocks = _blocks(old.views, batch)
        metrics = [v.metric.updated(block, rng) for v, block in zip(views, blocks, strict=True)]
        past = [
            stats.variance[view.columns] for view, stats in zip(views, seen.columns, strict=True)
        ]
        gain = settings.step_size * _gain(old.values, blocks, batch, drift, settings.n_components)
        rate = min(batch.rate(gain), max(batch.share, _MOST_RATE))
        moved, values = implicit_step(views, old.values, metrics, blocks, past, rate, rng)
        return Sketch(moved, values, (1 - rate) ** 2 * old.noise + rate**2 / batch.effective_rows)

    def pairs(self, old: Sketch, seen: RunningStats, settings: StochasticSettings) -> Pairs:
        """Return the leading pairs, made orthogonal without the prior."""
        live = slice(np.count_nonzero(old.values[: settings.n_components]))
        grams, mixes, n_free = [], list[Array](), 0.0
        for view, ridge, stats in zip(
            old.views, stream_ridges(seen, settings), seen.columns, strict=True
        ):
            weights, asked = view.weights[:, live], ridge.plain_penalty[view.columns]
            grams.append(weights.T @ view.covariance[:, live])
            added = weights.T @ (asked[:, None] * weights) if ridge.share else 0.0
            mixes.append(_gram_schmidt((grams[-1] + grams[-1].T) / 2 + added))
            n_free += _free_columns(stats.variance[view.columns], asked)
        x_mix, y_mix = (mix[:, : min(part.shape[1] for part in mixes)] for mix in mixes)
        views = tuple(
            PairedView(view.columns, view.weights[:, live] @ mix, view.covariance[:, live] @ mix)
            for view, mix in zip(old.views, (x_mix, y_mix), strict=True)
        )
        cross, mix = np.diag(old.values[live]), side_by_side(x_mix, y_mix)
        gram = mix.T @ np.block([[grams[0], cross], [cross, grams[1]]]) @ mix
        y_with_x_scores = old.views[1].image(live) @ (cross @ x_mix)
        return Pairs(views, y_with_x_scores, gram, np.diag(gram, x_mix.shape[1]), old.noise, n_free)

    def effective_df(self, old: Sketch, seen: RunningStats, settings: StochasticSettings) -> float:
        """Take it from a full metric, and otherwise treat the columns as uncorrelated."""
        x = old.views[0]
        variance = seen.columns[0].variance[x.columns]
        if not isinstance(x.metric, FullMetric):
            return uncorrelated_df(variance, x.penalty, seen.samples)
        solve, covariance = x.metric.inverse(variance, x.penalty), x.metric.covariance
        return float(np.trace(solve(covariance)))

    def refined(
        self, old: Sketch, seen: RunningStats, passes: LaterPasses, settings: StochasticSettings
    ) -> Refined[Sketch]:
        """Iterate to the exact pairs, and make those the sketch."""
        solution, converged = exact_solution(old.views, seen, passes, settings)
        biased = (seen.samples.dof / seen.samples.weight) ** 0.5
        views = [
            PairedView(sketched.columns, view.weights / biased, view.covariance * biased)
            for sketched, view in zip(old.views, solution.views, strict=True)
        ]
        metrics = [view.metric for view in old.views]
        iterates = sketch_from(views, solution.correlations, metrics, seen, settings)
        return Refined(solution, iterates, converged)


def sketch_from(
    pairs: Sequence[PairedView],
    correlations: Array,
    metrics: Sequence[Metric],
    seen: RunningStats,
    settings: StochasticSettings,
) -> Sketch:
    """Return the sketch of pairs that are optimal for the rows seen, with scores of variance 1."""
    m = _carried_columns(settings.n_components, [len(stats.mean) for stats in seen.columns])
    views, values = [], correlations
    for view, metric, ridge in zip(pairs, metrics, stream_ridges(seen, settings), strict=True):
        penalty = ridge.plain_penalty[view.columns]
        factors = (correlations > 0) / np.sqrt(1 + penalty @ np.square(view.weights))
        views.append(SketchView(*view.times(factors, m), penalty, metric))
        values = values * factors
    return Sketch(tuple(views), pad_columns(values, m), 1 / seen.samples.effective_rows)


def _gram_schmidt(gram: Array) -> Array:
    """Return the triangular map that orthonormalises columns, up to the first dependent one."""
    scale = inverse_root(np.diag(gram))
    values, vectors = np.linalg.eigh(gram * scale * scale[:, None])
    upper = np.linalg.qr(np.sqrt(np.maximum(values, 0))[:, None] * vectors.T)[1]
    rank = int(np.cumprod(abs(np.diag(upper)) > _NEW_PART).sum())
    upper = upper[:rank, :rank] * np.sign(np.diag(upper))[:rank, None]
    return scale[:, None] * pad_columns(np.linalg.inv(upper).T, len(gram)).T


def _carried_columns(n_components: int, widths: Sequence[int]) -> int:
    """Return how many columns to carry: spare ones widen the gap that sets the speed."""
    return min(n_components + max(int(_SPARE_SHARE * n_components), _FEWEST_SPARE_COLUMNS), *widths)


def _empty_view(columns: ColumnStats, m: int, settings: StochasticSettings) -> SketchView:
    """Return the sketch of no rows."""
    metric = empty_metric(columns, settings.metric_rank)
    size = len(columns.mean) if isinstance(metric, FullMetric) else 0
    return SketchView(
        np.arange(size), np.zeros((size, m)), np.zeros((size, m)), np.zeros(size), metric
    )


def _covering(view: SketchView, variance: Array) -> SketchView:
    """Give a view rows for the columns that have begun to vary, and zeros for those that ceased.

    Columns that never vary cost a wide view nothing.
    """
    used = variance > 0
    if view.weights[~used[view.columns]].any():
        alive = used[view.columns, None]
        view = replace(view, weights=view.weights * alive, covariance=view.covariance * alive)
    used[view.columns] = True
    if isinstance(view.metric, FullMetric) or used.sum() == len(view.columns):
        return view
    columns = np.flatnonzero(used | (used.mean() >= _MOSTLY_USED))
    places = np.searchsorted(columns, view.columns)

    def spread(old: Array) -> Array:
        new = np.zeros((len(columns), *old.shape[1:]))
        new[places] = old
        return new

    weights, covariance, penalty = map(spread, (view.weights, view.covariance, view.penalty))
    return SketchView(
        columns, weights, covariance, penalty, LowRankMetric(spread(view.metric.factor))
    )


def _blocks(
    old: Sequence[SketchView], batch: StochasticBatch
) -> tuple[tuple[SketchView, ...], list[ViewBlock]]:
    """Return views that cover the block's columns, and the block on those.

    Its penalty is the ridge that was asked for, and the prior.
    """
    views, blocks, sizes, n_rows = [], [], [], batch.samples.effective_rows
    for view, new, rows in zip(old, batch.views, batch.added_rows, strict=True):
        views.append(_covering(view, new.columns.variance))
        columns = views[-1].columns
        variance, penalty = new.columns.variance[columns], new.ridge.plain_penalty[columns]
        penalty += max(_PRIOR * _free_columns(variance, penalty) / n_rows - 1, 0) * variance
        peak = new.columns.peak[columns]
        penalty = np.maximum(penalty, _LEAST_CELLS / n_rows * peak - variance)
        units = reciprocal(np.array([variance, peak]) + penalty)
        rows, weights = rows.restricted(columns), batch.weights[:, 0]
        lengths, size = rows.squared_lengths(units) * reciprocal(units @ variance)[:, None]
        blocks.append(ViewBlock(rows, weights, batch.share, n_rows, variance, penalty, lengths))
        sizes.append(size)
    weights = _bounded(blocks, sizes)
    return tuple(views), [block._replace(weights=weights) for block in blocks]


def _bounded(blocks: Sequence[ViewBlock], sizes: Sequence[Array]) -> Array:
    """Return weights with which no row that is large in both views can make a pair of its own.

    ``sizes`` are relative squared lengths in units of the columns' peaks, so that a rare column
    does not make a row large. The bound lifts as the rows outnumber the columns.
    """
    free = np.sqrt(np.prod([_free_columns(block.variance, block.penalty) for block in blocks]))
    most = max(_LARGE_ROW, _MOST_LEVERAGE * blocks[0].n_rows / max(free, 1.0))
    return blocks[0].weights / np.maximum(np.sqrt(abs(sizes[0] * sizes[1])) / most, 1.0)


def _free_columns(variance: Array, penalty: Array) -> float:
    """Count the columns, each by the share of its weight that the ridge leaves free."""
    return float(np.square(variance * reciprocal(variance + penalty)).sum())


def _gain(
    values: Array, blocks: Sequence[ViewBlock], batch: StochasticBatch, drift: float, k: int
) -> float:
    """Return how many times its share a block counts for.

    An error falls as the rows to the power of the gain times the gap, so a small gap needs a high
    gain. That costs memory of old rows, which a wide, ordered or fading stream cannot spare.
    """
    widths = [len(block.variance) for block in blocks]
    beyond = values[-1] if len(values) < min(widths) else 0.0
    gap = 1 - beyond / values[:k].mean() if values[0] else 1.0
    free = max(_free_columns(block.variance, block.penalty) for block in blocks)
    affordable = batch.samples.effective_rows / (_REMEMBERED_PER_COLUMN * max(free, 1.0))
    gain = max(min(_GAIN_BY_GAP / max(gap, _GAIN_BY_GAP / _MOST_GAIN), affordable), _LEAST_GAIN)
    return 1 + (gain - 1) * batch.net_fraction / (1 + drift / _HALVING_DRIFT)
