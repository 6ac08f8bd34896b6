"""Getting a block ready for a step: clipped, counted, balanced by class and centred."""

from dataclasses import dataclass, replace

import numpy as np

from ..._core.centered import Centered
from ..._core.columns import Tally, update_columns
from ..._core.gauge import Gauge, gauged
from ..._core.linalg import Array
from ..._core.rows import Block, Rows, block_weights, by_view, joined
from .linear import ClassMoments
from .model import mean_square
from .rehearsal import ClassSample, labels_of
from .state import CodingSettings, CodingState, SolverStateT, Visit


@dataclass(frozen=True)
class CodingBatch:
    """A block's rows, also centred, with each view's mean square.

    ``weights`` is a column that sums to 1, and ``tally`` counts the stream's own rows. If it is
    ``rehearsed``, earlier rows have joined those. ``labels`` are set if y is one-hot.
    """

    rows: Rows
    views: tuple[Centered, ...]
    weights: Array
    squares: tuple[Array, ...]
    tally: Tally
    labels: Array | None
    rehearsed: bool = False


def observe(
    old: CodingState[SolverStateT] | None, block: Block, settings: CodingSettings, visit: Visit
) -> tuple[CodingState[SolverStateT], CodingBatch]:
    """Update the running statistics, and centre the block on them."""
    state, rows, views = _counted(old, block, settings)
    labels = labels_of(rows.views[1]) if state.labelled or not state.dictionary else None
    batch = _batch(rows, views, Tally.of(rows.weights), labels, settings)
    if labels is None or settings.from_version_1 or not visit.is_first:
        return state, batch
    centres = [columns.mean for columns in state.columns]
    linear = ClassMoments.of(views, centres, rows.weights, batch.squares[0])
    state = replace(state, linear=state.linear + linear if state.linear else linear)
    if not visit.is_stream:
        return state, batch
    if state.sample and (mixed := state.sample.balancing(rows, labels, centres[1])):
        views, mixed_labels = tuple(state.centre(mixed.views)), labels_of(mixed.views[1])
        batch = replace(_batch(mixed, views, batch.tally, mixed_labels, settings), rehearsed=True)
    rng = np.random.default_rng([settings.seed, state.tally.n_rows, 1])
    return replace(state, sample=ClassSample.after(state.sample, rows, labels, rng)), batch


def _batch(
    rows: Rows,
    views: tuple[Centered, ...],
    tally: Tally,
    labels: Array | None,
    settings: CodingSettings,
) -> CodingBatch:
    weights = rows.weights / rows.weights.sum()
    parts = zip(views, settings.full_noise, strict=True)
    squares = tuple(mean_square(view, weights, full) for view, full in parts)
    return CodingBatch(rows, views, weights[:, None], squares, tally, labels)


def _counted(
    old: CodingState[SolverStateT] | None, block: Block, settings: CodingSettings
) -> tuple[CodingState[SolverStateT], Rows, tuple[Centered, ...]]:
    """Return the state with the block's rows counted, and those rows: clipped, and centred."""
    weights, seen = block_weights(block, None), old.tally if old else Tally()
    tally, earlier = seen + Tally.of(weights), old.columns if old else (None, None)
    if not settings.from_version_1:
        parts = zip(old.gauges if old else (Gauge(), Gauge()), earlier, by_view(block), strict=True)
        found = (gauged(gauge, own, seen, pieces, weights) for gauge, own, pieces in parts)
        gauges, columns, views, clipped = zip(*found, strict=True)
        rows = Rows(clipped, weights)
    else:
        total, rows, gauges = weights.sum(), joined(block), ()
        updates = (
            update_columns(own, [view], weights / total, total / tally.weight)
            for own, view in zip(earlier, rows.views, strict=True)
        )
        columns, views, _ = zip(*updates, strict=True)
    state = old or CodingState(tally, columns)
    return replace(state, tally=tally, columns=columns, gauges=gauges), rows, views
