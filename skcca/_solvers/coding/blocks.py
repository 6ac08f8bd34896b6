"""What the coder does with a block of rows: one that is new, or one that ``fit`` reads again."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._core.centered import Centered
from ..._core.column_stats import SampleCount
from ..._core.rows import Block, Rows, joined
from ..._core.running_stats import RunningStats
from .covariance import mean_square
from .gradient import GradientSolver
from .linear import LinearMoments
from .noise import noise_form
from .online import OnlineSolver
from .readout import Readout, x_code_moments
from .replay import ReplayBuffer, labels_of
from .state import CodingBatch, CodingSettings, CodingSolver, CodingState
from .step import started, step, with_floors

SOLVERS: dict[str, CodingSolver[Any]] = {"online": OnlineSolver(), "gradient": GradientSolver()}
State = CodingState[object]
#: The first block seeds the atoms, and has this many rows if it can.
FIRST_ROWS = 2048
#: At ``step_size=1``, row t counts in the averages as t to the power of this, less 1.
_FORGETTING = 3.0
#: For this many steps or passes, whichever end first, ``fit`` averages over at most one pass.
#: Then it slows down to settle.
_EAGER_STEPS, _EAGER_PASSES = 108, 12
#: The readouts are scored on one block in this many.
_HELD_OUT_PERIOD = 4
#: A replayed block is at least this share of the readout: earlier ones had other atoms.
_REPLAYED_SHARE = 0.5


def is_tentative(state: State | None, n_rows: int) -> bool:
    """Tell whether a block of so many rows would start the model afresh, as it has far more."""
    if state is None or state.dictionary is None:
        return True
    return state.replay is not None and 2 * state.stats.samples.n_rows <= min(n_rows, FIRST_ROWS)


def take_new(
    old: State | None, block: Block, settings: CodingSettings, total_weight: float | None = None
) -> State:
    """Test the readouts on new rows, count those, and learn from them."""
    rows = joined(block)
    if old and old.dictionary and old.replay and is_tentative(old, len(rows)):
        rows = joined([old.replay.standing_for(old.class_totals), rows])
        old = None
    state, batch = _counted(
        old or CodingState(RunningStats.clipping()), rows, settings, total_weight
    )
    if not all(columns.variance.any() for columns in state.stats.columns):
        return state
    solver, least_share = SOLVERS[settings.solver], 0.0
    mixed = old and old.replay and old.replay.balancing(batch.rows, batch.labels, state.stats)
    if mixed:
        batch = replace(_batch(state, mixed, total_weight), effective_rows=batch.effective_rows)
        least_share = _REPLAYED_SHARE
        if state.n_steps.bit_count() == 1:  # the first block stood for only some of the rows
            state = with_floors(state, batch, settings)
    elif old and old.readout and old.linear and old.n_steps % _HELD_OUT_PERIOD == 1:
        scores = Readout(old, settings).scored_on(batch.rows)
        state = replace(state, held_out=scores.after(old.held_out))

    state = state if state.dictionary else started(solver, state, batch, settings)
    state = step(solver, state, batch, settings)
    assert state.dictionary is not None
    readout = x_code_moments(state.dictionary, batch.views, batch.weights, settings)
    if old and state.readout:
        shift = state.stats.columns[1].mean - old.stats.columns[1].mean
        readout = state.readout.recentred([shift]).toward(
            readout, max(batch.forgotten, least_share)
        )
    return replace(state, readout=readout)


def take_again(
    state: State | None, block: Block, settings: CodingSettings, total_weight: float
) -> State:
    """Learn from rows that have been counted."""
    assert state is not None
    rows = state.stats.clip(joined(block))
    samples = state.stats.samples + SampleCount.of(rows.weights)
    state = replace(state, stats=replace(state.stats, samples=samples))
    return step(SOLVERS[settings.solver], state, _batch(state, rows, total_weight), settings)


def _counted(
    state: State, rows: Rows, settings: CodingSettings, total_weight: float | None
) -> tuple[State, CodingBatch]:
    """Add rows to the running statistics, the linear readout and the replay buffer."""
    is_first, (stats, centred) = not state.forms, state.stats.after((rows,))
    rows = Rows(tuple(view.pieces[0] for view in centred), rows.weights)
    state, views = replace(state, stats=stats), tuple(view.rows for view in centred)
    rng = np.random.default_rng([settings.seed, stats.samples.n_rows, 1])
    if is_first:
        forms = (noise_form(settings.noise[side], views[side], stats, side, rng) for side in (0, 1))
        state = replace(state, forms=tuple(forms))
    batch = _batch(state, rows, total_weight, views)
    # The linear readout must count every row, and so cannot begin later.
    if state.linear or (is_first and settings.needs_linear(stats.widths)):
        centres = [columns.mean for columns in stats.columns]
        linear = LinearMoments.of(views, centres, rows.weights, batch.squares[0])
        state = replace(state, linear=state.linear + linear if state.linear else linear)
    return replace(state, replay=ReplayBuffer.after(state.replay, rows, batch.labels, rng)), batch


def _batch(
    state: State, rows: Rows, total_weight: float | None, views: tuple[Centered, ...] = ()
) -> CodingBatch:
    """Centre rows, unless those ``views`` are given, and decide how much they count."""
    samples, seen = SampleCount.of(rows.weights), state.stats.samples.weight
    views, weights = views or tuple(state.stats.centre(rows.views)), rows.weights / samples.weight
    parts = zip(views, state.forms, strict=True)
    squares = tuple(mean_square(view, weights, form) for view, form in parts)
    labels = labels_of(rows.views[1]) if state.labelled or not state.dictionary else None
    forgotten = 1 - (1 - min(samples.weight / seen, 1.0)) ** _FORGETTING if state.n_steps else 1.0
    is_eager = total_weight and seen <= (_EAGER_PASSES + 1e-6) * total_weight
    if total_weight and is_eager and state.n_steps < _EAGER_STEPS:
        forgotten = min(max(forgotten, samples.weight / total_weight), 1.0)
    return CodingBatch(
        rows,
        views,
        weights[:, None],
        squares,
        labels,
        samples.effective_rows,
        forgotten,
        total_weight or seen,
    )
