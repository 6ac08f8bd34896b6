"""The default solver: how large its blocks are, how far each moves it, and how it starts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._base.held_out import RowCount, held_out_correlations
from .._core.centered import widened
from .._core.column_stats import ColumnStats
from .._core.linalg import Array, eigenpairs, inverse_root, pad_columns, reciprocal, whitener
from .._core.memory import require_memory
from .._core.records import stored
from .._core.rows import NewClasses
from .._core.running_stats import RunningStats
from .._ridge.whitening import uncorrelated_df
from .metric import FullMetric, LowRankMetric, Metric, ViewBlock, empty_metric, rank_for
from .refining import exact_solution
from .solver import (
    LaterPasses,
    PairedView,
    Pairs,
    Refined,
    StochasticBatch,
    StochasticSettings,
    block_diagonal,
    stream_ridges,
)
from .step import (
    ROWS_PER_COLUMN,
    SketchView,
    bounded_weights,
    continuous_columns,
    free_columns,
    implicit_step,
    penalties,
)
from .subspace import STALE, STEPPED_SHARE, Subspace, solved, with_block

#: There are this many spare columns, or half as many as components if that is more.
_FEWEST_SPARE_COLUMNS = 12
#: A block counts for this many times its share: with full metrics, and with a low-rank one.
_FULL_GAIN, _LOW_RANK_GAIN = 2.0, 3.0
#: Without a subspace, the first block takes this many steps.
_START_STEPS = 14
#: A wide view's sketch covers all its columns once this share of them varies.
_MOSTLY_USED = 0.8
#: A pair lies within those before it if less than this share of its length is outside them.
_NEW_PART = 1e-3
#: Matrices alive at once in a step: of the sketch's size, and of the metric's.
_SKETCH_COPIES, _METRIC_COPIES = 14, 7
#: The automatic batch size keeps a block within this many dense values.
_BLOCK_VALUES = 2**22
#: Its least and most rows. Longer blocks leave too few steps to part close correlations.
_LEAST_AUTO_ROWS, _MOST_AUTO_ROWS = 192, 4096
#: With more columns than this in all, the width sets the cost of a step, and blocks grow further.
_WIDE, _MOST_WIDE_ROWS = 4096, 16384
#: Wide dense views are solved within so many principal directions, up to this many columns in all.
#: Beyond that, a first block that is long enough to find them would take too much memory.
_DIRECTIONS, _WIDEST_SUBSPACE = 384, 2**14
#: A half-life spans this many blocks, so that the model can follow.
_HALF_LIFE_BLOCKS = 4
#: Within the batch size, the first block has this many rows, or so many a component.
_FIRST_ROWS, _FIRST_ROWS_PER_COMPONENT = 256, 80
#: A growing block has one row for every so many already seen, in whole tiles of the products.
_SEEN_PER_ROW, _SEEN_PER_WIDE_ROW, _TILE = 4, 2, 64
#: No block has fewer rows.
_FEWEST_ROWS = 16


@stored("sketch")
@dataclass(frozen=True)
class Sketch:
    """The cross-covariance, remembered as both views' images joined by ``values``.

    ``noise`` is one over the effective number of rows that the pairs rest on.
    ``continuous`` marks each view's columns that differed from row to row in the first block, and
    ``share`` is that of an "auto" ridge.
    """

    views: tuple[SketchView, ...]
    values: Array
    noise: float
    continuous: tuple[Array, ...]
    share: float


Iterates = Subspace | Sketch


class PreconditionedSolver:
    """``solver="preconditioned"``. See :class:`StochasticSolver`."""

    advice = "Raise metric_rank if memory allows, or call fit if the rows can be read again."

    def automatic_batch_size(self, width: int, dense_width: int, half_life: float | None) -> int:
        """Return the size up to which blocks grow."""
        most = _MOST_WIDE_ROWS if width > _WIDE else _MOST_AUTO_ROWS
        rows = min(max(_BLOCK_VALUES // max(dense_width, 1), _LEAST_AUTO_ROWS), most)
        if _WIDE < dense_width <= _WIDEST_SUBSPACE:
            rows = 4 * _BLOCK_VALUES // dense_width
        return max(int(min(rows, (half_life or np.inf) / _HALF_LIFE_BLOCKS)), _FEWEST_ROWS)

    def working_bytes(self, width: int, n_used: int, settings: StochasticSettings) -> float:
        """Count only the used columns, unless the metric is full."""
        rank = rank_for(width, settings.metric_rank)
        m = _carried_columns(settings.n_components, [width])
        rank = (
            rank if rank == width or width > _WIDEST_SUBSPACE else _subspace_rank(width, settings)
        )
        return (
            8.0
            * (width if rank == width else n_used)
            * (_SKETCH_COPIES * m + _METRIC_COPIES * rank)
        )

    def block_rows(
        self,
        old: Iterates | None,
        n_seen: int,
        widths: tuple[int, ...],
        settings: StochasticSettings,
    ) -> int:
        """Return the next block's size. Small early blocks buy steps while rows are few."""
        if not n_seen:
            k, ranks = settings.n_components, _subspace_ranks(widths, settings)
            wanted = max(_FIRST_ROWS, _FIRST_ROWS_PER_COMPONENT * k, 4 * sum(ranks))
            return max(min(wanted, settings.batch_size), _TILE, 4 * k)
        if not settings.growing_blocks or (isinstance(old, Subspace) and not old.is_exact):
            return max(settings.batch_size, _FEWEST_ROWS)
        rows = n_seen // (_SEEN_PER_WIDE_ROW if sum(widths) > _WIDE else _SEEN_PER_ROW)
        return min(max(rows // _TILE, 1) * _TILE, settings.batch_size)

    def start(self, batch: StochasticBatch, settings: StochasticSettings) -> Iterates:
        """Begin a subspace, or else a sketch, by repeating its step with nothing to remember."""
        widths, rng = batch.statistics.widths, np.random.default_rng(settings.seed)
        values = np.zeros(_carried_columns(settings.n_components, widths))
        ranks = _subspace_ranks(widths, settings)
        continuous = tuple(continuous_columns(view.rows.data) for view in batch.views)
        # A first block's principal directions serve neither text nor a stream that drifts.
        wide = [view for view, r, d in zip(batch.views, ranks, widths, strict=False) if r < d]
        if ranks and not any(settings.half_life or view.columns.are_mostly_rare for view in wide):
            subspace = Subspace.empty(widths, ranks, len(values), continuous, settings.share)
            return self.step(subspace, RunningStats(), batch, bool, settings)
        views = tuple(_empty_view(view.columns, len(values), settings) for view in batch.views)
        is_text = any(view.columns.are_mostly_rare for view in batch.views)
        share = settings.share if is_text else STEPPED_SHARE
        empty = Sketch(views, values, 1 / batch.effective_rows, continuous, share)
        views, blocks = _sketch_blocks(empty, batch)
        metrics = [v.metric.updated(block, rng) for v, block in zip(views, blocks, strict=True)]
        for _ in range(_START_STEPS):
            views, values = implicit_step(views, values, metrics, blocks, (), 1.0, rng)
        return replace(empty, views=views, values=values)

    def step(
        self,
        old: Iterates,
        seen: RunningStats,
        batch: StochasticBatch,
        is_clear: Callable[[], bool],
        settings: StochasticSettings,
    ) -> Iterates:
        """Take one step. An exact start hands over to a sketch once new rows have confirmed it."""
        if isinstance(old, Subspace):
            stats, asked = batch.statistics, [view.ridge.plain_penalty for view in batch.views]
            blocks = _blocks(batch, [np.arange(width) for width in stats.widths], asked)
            new = with_block(old, blocks, stats, _subspace_ranks(stats.widths, settings), settings)
            free = max(free_columns(block.variance, block.penalty) for block in blocks)
            if not new.is_exact or stats.samples.effective_rows < ROWS_PER_COLUMN * free:
                return new
            if is_clear():
                return _as_sketch(solved(new, stats, settings), stats, settings)
            return self.current(new, stats, settings, is_read=False)

        views, blocks = _sketch_blocks(old, batch)
        rng = np.random.default_rng([settings.seed, batch.samples.n_rows])
        metrics = [v.metric.updated(block, rng) for v, block in zip(views, blocks, strict=True)]
        past = [
            stats.variance[view.columns] for view, stats in zip(views, seen.columns, strict=True)
        ]
        gain = _FULL_GAIN if _are_full(views) else _LOW_RANK_GAIN
        # The gain fades old rows, and gives way as half_life takes over that job.
        rate = batch.rate(settings.step_size * (1 + (gain - 1) * batch.net_fraction))
        noise = (1 - rate) ** 2 * old.noise + rate**2 / batch.effective_rows
        views, values = implicit_step(views, old.values, metrics, blocks, past, rate, rng)
        return replace(old, views=views, values=values, noise=noise)

    def current(
        self, old: Iterates, seen: RunningStats, settings: StochasticSettings, is_read: bool = True
    ) -> Iterates:
        """Solve an exact start for the rows that have come since its last solve."""
        if isinstance(old, Subspace) and old.is_exact and (is_read or old.age >= STALE):
            return solved(old, seen, settings)
        return old

    def share(self, old: Iterates) -> float:
        return old.share

    def is_exact(self, old: Iterates) -> bool:
        return old.is_exact if isinstance(old, Subspace) else _are_full(old.views)

    def with_classes(
        self, old: Iterates, new: NewClasses, seen: RunningStats, settings: StochasticSettings
    ) -> Iterates:
        """Give y's view rows for new classes, and the state any more pairs that they allow."""
        m = _carried_columns(settings.n_components, [seen.widths[0], new.width])
        if isinstance(old, Subspace) and old.directions[1]:
            old = _as_sketch(old, seen, settings)
        is_full = isinstance(old, Subspace) or isinstance(old.views[1].metric, FullMetric)
        require_memory(
            8.0 * new.width * (_SKETCH_COPIES * m + _METRIC_COPIES * new.width * is_full),
            f"A stream of {new.width:,} classes",
            "Name them all in the first call to partial_fit, which then chooses a smaller metric.",
        )
        if isinstance(old, Subspace):
            return old.with_classes(new, m)
        x, y = old.views
        if isinstance(metric := y.metric, FullMetric):
            metric = FullMetric(new.square(metric.covariance), new.square(metric.whitener), 1.0)
            weights, covariance, penalty = map(new.rows, (y.weights, y.covariance, y.penalty))
            y = SketchView(np.arange(new.width), weights, covariance, penalty, metric)
        else:
            y = replace(y, columns=new.places[y.columns])
        views = tuple(
            replace(v, weights=pad_columns(v.weights, m), covariance=pad_columns(v.covariance, m))
            for v in (x, y)
        )
        continuous = old.continuous[0], new.rows(old.continuous[1])
        return replace(old, views=views, values=pad_columns(old.values, m), continuous=continuous)

    def pairs(self, old: Iterates, seen: RunningStats, settings: StochasticSettings) -> Pairs:
        """Return the leading pairs. A sketch's are made orthogonal without the prior."""
        if isinstance(old, Subspace):
            return old.pairs(seen, settings)
        live = slice(np.count_nonzero(old.values[: settings.n_components]))
        grams, mixes = [], list[Array]()
        for view, ridge in zip(old.views, stream_ridges(seen, settings), strict=True):
            weights, asked = view.weights[:, live], ridge.plain_penalty[view.columns]
            grams.append(weights.T @ view.covariance[:, live])
            added = weights.T @ (asked[:, None] * weights) if ridge.share else 0.0
            mixes.append(_gram_schmidt((grams[-1] + grams[-1].T) / 2 + added))
        x_mix, y_mix = (mix[:, : min(part.shape[1] for part in mixes)] for mix in mixes)
        views = tuple(
            PairedView(view.columns, view.weights[:, live] @ mix, view.covariance[:, live] @ mix)
            for view, mix in zip(old.views, (x_mix, y_mix), strict=True)
        )
        cross, mix = np.diag(old.values[live]), block_diagonal(x_mix, y_mix)
        gram = mix.T @ np.block([[grams[0], cross], [cross, grams[1]]]) @ mix
        y_with_x_scores = old.views[1].image(live) @ (cross @ x_mix)
        pairs = Pairs(views, y_with_x_scores, gram, np.diag(gram, x_mix.shape[1]))
        if not _are_full(old.views):
            return pairs
        free = map(free_columns, (c.variance for c in seen.columns), (v.penalty for v in old.views))
        hats = [np.ones(max(round(count), 1)) for count in free]
        squares, rows = [np.ones(pairs.rank)] * 2, RowCount(1 / old.noise, 1 / old.noise)
        return replace(
            pairs, expected=held_out_correlations(hats, pairs.correlations, squares, rows)
        )

    def effective_df(
        self, old: Iterates, seen: RunningStats, settings: StochasticSettings
    ) -> float:
        """Take it from a full metric, and otherwise treat the columns as uncorrelated."""
        if isinstance(old, Subspace) and (wide := old.directions[0]):
            penalty = stream_ridges(seen, settings)[0].plain_penalty
            covariance = old.covariance[old.spans[0], old.spans[0]]
            white = whitener(covariance + (penalty * wide.basis.T) @ wide.basis)
            return float(np.vdot(white, covariance @ white))
        x = (_as_sketch(old, seen, settings) if isinstance(old, Subspace) else old).views[0]
        variance = seen.columns[0].variance[x.columns]
        if not isinstance(x.metric, FullMetric):
            return uncorrelated_df(variance, x.penalty, seen.samples)
        solve = x.metric.renewed(variance, x.penalty).inverse(variance, x.penalty)
        return float(np.trace(solve(x.metric.covariance)))

    def refined(
        self, old: Iterates, seen: RunningStats, passes: LaterPasses, settings: StochasticSettings
    ) -> Refined[Iterates]:
        """Iterate to the exact pairs. They become the sketch, unless the stream is exact itself."""
        sketch = _as_sketch(old, seen, settings) if isinstance(old, Subspace) else old
        solution, converged = exact_solution(sketch.views, seen, passes, settings)
        if isinstance(old, Subspace) and old.is_exact:
            return Refined(solution, old, converged)
        biased = (seen.samples.dof / seen.samples.weight) ** 0.5
        views = [
            PairedView(sketched.columns, view.weights / biased, view.covariance * biased)
            for sketched, view in zip(sketch.views, solution.views, strict=True)
        ]
        metrics = [view.metric for view in sketch.views]
        refined = _sketch_of(sketch, views, solution.correlations, metrics, seen, settings)
        return Refined(solution, refined, converged)


def _as_sketch(old: Subspace, seen: RunningStats, settings: StochasticSettings) -> Sketch:
    """Keep a subspace's pairs, and make each view's covariance its metric."""
    settings = settings._replace(n_components=old.weights[0].shape[1], share=old.share)
    pairs, metrics = old.pairs(seen, settings), list[Metric]()
    for wide, span in zip(old.directions, old.spans, strict=True):
        own = old.covariance[span, span]
        if wide:
            values, axes = eigenpairs(own[(r := slice(wide.principal.shape[1])), r])
            factor = np.pad(axes * np.sqrt(values), ((0, wide.moving.shape[1]), (0, 0)))
            metrics.append(LowRankMetric(wide.covariances(factor)))
        else:
            metrics.append(FullMetric(own, np.zeros_like(own), 1.0))
    return _sketch_of(
        old, pairs.standardised(pairs.rank), pairs.correlations, metrics, seen, settings
    )


def _sketch_of(
    old: Iterates,
    pairs: Sequence[PairedView],
    correlations: Array,
    metrics: Sequence[Metric],
    seen: RunningStats,
    settings: StochasticSettings,
) -> Sketch:
    """Return the sketch of pairs that are optimal for the rows seen, with scores of variance 1."""
    m = old.weights[0].shape[1] if isinstance(old, Subspace) else len(old.values)
    views, values = [], correlations
    for view, metric, ridge in zip(pairs, metrics, stream_ridges(seen, settings), strict=True):
        penalty = ridge.plain_penalty[view.columns]
        factors = (correlations > 0) / np.sqrt(1 + penalty @ np.square(view.weights))
        views.append(SketchView(*view.times(factors, m), penalty, metric))
        values = values * factors
    noise = 1 / seen.samples.effective_rows
    return Sketch(tuple(views), pad_columns(values, m), noise, old.continuous, old.share)


def _subspace_rank(width: int, settings: StochasticSettings) -> int:
    """Return in how many of a view's directions a subspace is exact: one a pair, at least."""
    if rank_for(width, settings.metric_rank) == width:
        return width
    m = _carried_columns(settings.n_components, [width])
    return min(max(settings.metric_rank or _DIRECTIONS, m), width)


def _subspace_ranks(widths: Sequence[int], settings: StochasticSettings) -> list[int]:
    """Return that for both views, or nothing if they get no subspace."""
    ranks = [_subspace_rank(width, settings) for width in widths]
    is_too_wide = sum(widths) > _WIDEST_SUBSPACE and ranks != list(widths)
    return [] if is_too_wide or settings.metric_rank == 0 else ranks


def _gram_schmidt(gram: Array) -> Array:
    """Return the triangular map that orthonormalises columns, up to the first dependent one."""
    scale = inverse_root(np.diag(gram))
    values, vectors = np.linalg.eigh(gram * scale * scale[:, None])
    upper = np.linalg.qr(np.sqrt(np.maximum(values, 0))[:, None] * vectors.T)[1]
    rank = int(np.cumprod(abs(np.diag(upper)) > _NEW_PART).sum())
    upper = upper[:rank, :rank] * np.sign(np.diag(upper))[:rank, None]
    return scale[:, None] * pad_columns(np.linalg.inv(upper).T, len(gram)).T


def _are_full(views: Sequence[SketchView]) -> bool:
    return all(isinstance(view.metric, FullMetric) for view in views)


def _carried_columns(n_components: int, widths: Sequence[int]) -> int:
    """Return how many columns to carry: spare ones widen the gap that sets the speed."""
    return min(n_components + max(n_components // 2, _FEWEST_SPARE_COLUMNS), *widths)


def _empty_view(columns: ColumnStats, m: int, settings: StochasticSettings) -> SketchView:
    """Return the sketch of no rows."""
    metric = empty_metric(columns, settings.metric_rank)
    size = len(columns.mean) if isinstance(metric, FullMetric) else 0
    return SketchView(
        np.arange(size), np.zeros((size, m)), np.zeros((size, m)), np.zeros(size), metric
    )


def _covering(view: SketchView, variance: Array) -> SketchView:
    """Give a view rows for the columns that have begun to vary, and clear those that ceased.

    With a low-rank metric, columns that do not vary have no rows, and so cost nothing.
    """
    used = variance > 0
    if view.weights[~used[view.columns]].any():
        alive = used[view.columns, None]
        view = replace(view, weights=view.weights * alive, covariance=view.covariance * alive)
    columns = np.flatnonzero(used | (used.mean() >= _MOSTLY_USED))
    if isinstance(view.metric, FullMetric) or np.array_equal(columns, view.columns):
        return view
    _, kept, places = np.intersect1d(view.columns, columns, assume_unique=True, return_indices=True)
    weights, covariance, penalty, factor = (
        widened(old[kept], places, len(columns))
        for old in (view.weights, view.covariance, view.penalty, view.metric.factor)
    )
    return SketchView(columns, weights, covariance, penalty, LowRankMetric(factor))


def _sketch_blocks(
    old: Sketch, batch: StochasticBatch
) -> tuple[tuple[SketchView, ...], list[ViewBlock]]:
    """Return views that cover the block's columns, and the block on those."""
    pairs = zip(old.views, batch.views, strict=True)
    views = tuple(_covering(view, new.columns.variance) for view, new in pairs)
    added = penalties(batch.statistics, [view.ridge for view in batch.views], old.continuous)
    return views, _blocks(batch, [view.columns for view in views], added)


def _blocks(
    batch: StochasticBatch, kept: Sequence[Array], added: Sequence[Array]
) -> list[ViewBlock]:
    """Return some columns of each view of a block, with the diagonals that are added to them."""
    blocks, sizes, n_rows = [], [], batch.samples.effective_rows
    for columns, new, rows, penalty in zip(kept, batch.views, batch.added_rows, added, strict=True):
        stats, penalty = new.columns.restricted(columns), penalty[columns]
        units = reciprocal(np.array([stats.variance, stats.peak]) + penalty)
        rows, weights = rows.restricted(columns), batch.weights[:, 0]
        lengths, size = rows.squared_lengths(units) * reciprocal(units @ stats.variance)[:, None]
        blocks.append(
            ViewBlock(rows, weights, batch.share, n_rows, stats.variance, penalty, lengths)
        )
        sizes.append(size)
    weights = bounded_weights(blocks, sizes)
    return [block._replace(weights=weights) for block in blocks]
