"""What the coder does with a block of rows: the paper's step, and the counting around it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._core.centered import Centered
from .._core.column_stats import SampleCount
from .._core.linalg import Array
from .._core.rows import Block, Rows, joined
from .._core.running_stats import RunningStats
from .atoms import default_count, first_atoms, pruned, reassign_to_new_classes, replace_unused_atoms
from .dictionary import CodedBlock, CodedRows, Dictionary
from .lasso import Lasso
from .linear import LinearMoments
from .noise import Noise, automatic_shares, floor_units, mean_square, noise_form, require_coder_room
from .readout import CodeReadouts, x_code_moments
from .solvers import GradientSolver, OnlineSolver
from .state import (
    CodingBatch,
    CodingSettings,
    CodingSolver,
    CodingState,
    ReplayBuffer,
    SolverStateT,
    labels_of,
    priors_of,
)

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


def step(
    solver: CodingSolver[SolverStateT],
    state: CodingState[SolverStateT],
    batch: CodingBatch,
    settings: CodingSettings,
) -> CodingState[SolverStateT]:
    """Code a block from both views, fit the atoms and noises to it, and restart unused atoms."""
    assert state.dictionary is not None
    problem = Lasso(state.dictionary.gram(), settings.alpha, settings.positive)
    x_targets, y_targets = state.dictionary.targets_by_view(batch.views)
    codes = solver.code(problem, x_targets + y_targets)
    rows = CodedRows(
        batch.views, batch.weights, state.dictionary, problem, x_targets, codes, state.centres_codes
    )

    rate = 1 - (1 - batch.forgotten) ** settings.step_size
    priors = priors_of(state, settings, batch.total_weight)
    window = batch.effective_rows / max(rate, 1e-12)
    block = CodedBlock(rows.moments(codes), batch.squares, priors, rate, window)
    atoms, noises, solver_state = solver.update(state, rows, block, settings)

    usage, kept = replace_unused_atoms(atoms, state, rows, rate)
    has_atoms = reassign_to_new_classes(atoms, usage, kept, state, batch, settings)
    dictionary, lengths = _normalised(atoms, noises, state, settings)
    return replace(
        state,
        n_steps=state.n_steps + 1,
        dictionary=dictionary,
        solver_state=solver.rescale(solver_state, lengths * kept),
        usage=usage,
        readout=state.readout and state.readout.scaled(kept),
        has_atoms=has_atoms,
    )


def started(
    solver: CodingSolver[SolverStateT],
    state: CodingState[SolverStateT],
    batch: CodingBatch,
    settings: CodingSettings,
) -> CodingState[SolverStateT]:
    """Set the floors, atoms and noises from a block in which both views vary."""
    labels, widths = batch.labels, state.stats.widths
    n_atoms = settings.n_atoms or default_count(widths, labels is not None)
    require_coder_room(widths, settings.noise, n_atoms)
    state = replace(with_floors(state, batch, settings), labelled=labels is not None)
    if labels is not None:
        state = replace(state, has_atoms=np.isin(np.arange(widths[1]), labels))
    priors, rng = (
        priors_of(state, settings, batch.total_weight),
        np.random.default_rng(settings.seed),
    )
    problem_of = partial(Lasso, alpha=settings.alpha, positive=settings.positive)
    atoms = first_atoms(labels, batch.rows, batch.views, batch.weights, n_atoms, rng)
    atoms = pruned(atoms, n_atoms, problem_of, batch.views, batch.weights, batch.squares, priors)
    noises, solver_state = solver.start(batch.squares, priors)
    dictionary = Dictionary.normalised(atoms, noises)[0]
    return replace(state, dictionary=dictionary, solver_state=solver_state)


def with_floors(
    state: CodingState[SolverStateT], batch: CodingBatch, settings: CodingSettings
) -> CodingState[SolverStateT]:
    """Choose the floors of ``"auto"`` from a block."""
    units = floor_units(state.stats, settings.scale)
    return replace(state, auto_shares=automatic_shares(batch.rows, units, state.forms[0]))


def _normalised(
    atoms: Sequence[Array],
    noises: Sequence[Noise],
    state: CodingState[object],
    settings: CodingSettings,
) -> tuple[Dictionary, Array]:
    """Zero the atoms on constant columns, in place; return their dictionary and their lengths."""
    for part, columns in zip(atoms, state.stats.columns, strict=True):
        part[columns.variance == 0] = 0.0
    dictionary, lengths = Dictionary.normalised(atoms, noises)
    if not np.isfinite(lengths).all():
        raise ValueError(f"The solver diverged with step_size={settings.step_size}. Lower it.")
    return dictionary, lengths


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
        scores = CodeReadouts(old, settings).scored_on(batch.rows)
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
