"""One training step of sparse covariance coding, which both solvers share."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..._core.centered import Centered
from ..._core.column_stats import SampleCount, update_columns
from ..._core.linalg import Array
from ..._core.rows import Block, Rows, block_weights, by_view, joined
from ..._core.running_stats import RobustScale, gauged
from ..._models.lasso import Lasso
from .atoms import default_count, first_atoms, replace_spent_atoms, serve_late_classes, thinned
from .classifier import ClassMoments, HeldOutScores
from .dictionary import CodedBlock, CodedRows, Dictionary, mean_square
from .noise_floor import HIGHEST_SHARES, automatic_shares
from .readout import CodingSolution, x_code_moments
from .replay import ReplayBuffer, labels_of
from .state import (
    CodingBatch,
    CodingSettings,
    CodingSolver,
    CodingState,
    SolverStateT,
    Visit,
    priors_of,
    require_room,
)

#: At ``step_size=1``, row t counts in the averages as t to the power of this, less 1.
_FORGETTING = 3.0
#: For this many steps or passes, whichever end first, ``fit`` averages over at most one pass.
#: Then it slows down to settle.
_EAGER_STEPS, _EAGER_PASSES = 108, 12
#: The readouts are tried on one block in this many.
_TRIAL_PERIOD = 4
#: A rehearsed block is at least this share of the readout: earlier ones had other atoms.
_REHEARSED_SHARE = 0.5


def step(
    solver: CodingSolver[SolverStateT],
    state: CodingState[SolverStateT] | None,
    block: Block,
    settings: CodingSettings,
    visit: Visit,
) -> CodingState[SolverStateT]:
    """Code a block from both views, and update the model.

    The readout follows rows as they first come. ``fit`` measures it afresh when it is done.
    """
    earlier = state
    state, batch = observe(state, block, settings, visit)
    if earlier and visit.is_first:
        state = replace(state, trials=_trials(earlier, batch, settings))
    prior_weight = visit.total_weight or state.tally.weight
    if state.dictionary is None:
        state = _start(solver, state, batch, settings, prior_weight)
    elif batch.rehearsed and state.n_steps.bit_count() == 1:  # the first block lacked classes
        state = _with_floors(state, batch, settings)
    if state.dictionary is None:
        return state

    forgotten = _forgotten_share(state, batch, visit.total_weight)
    rate = 1 - (1 - forgotten) ** settings.step_size
    rows = _code(solver, state.dictionary, batch, settings, state.centres_codes)
    coded = _summarise(rows, batch, priors_of(state, settings, prior_weight), rate)
    atoms, noises, solver_state = solver.update(state, rows, coded, settings)
    use, kept = replace_spent_atoms(atoms, state, rows, rate)
    served = serve_late_classes(atoms, use, kept, state, batch, settings)
    dictionary, lengths = _normalised(atoms, noises, state, settings)

    readout = None
    if visit.is_stream or (visit.is_first and state.linear):
        readout = x_code_moments(dictionary, batch.views, batch.weights, settings)
        if earlier and state.readout:
            shift = state.columns[1].mean - earlier.columns[1].mean
            old = state.readout.scaled(kept).recentred([shift])
            readout = old.toward(readout, max(forgotten, _REHEARSED_SHARE * batch.rehearsed))
    return replace(
        state,
        n_steps=state.n_steps + 1,
        dictionary=dictionary,
        solver_state=solver.rescale(solver_state, lengths * kept),
        use=use,
        readout=readout,
        served=served,
    )


def _start(
    solver: CodingSolver[SolverStateT],
    state: CodingState[SolverStateT],
    batch: CodingBatch,
    settings: CodingSettings,
    prior_weight: float,
) -> CodingState[SolverStateT]:
    """Set the floors, atoms and noises from the first block by which both views have varied."""
    if not all(columns.variance.any() for columns in state.columns):
        return state
    labels, widths = batch.labels, [len(view.mean) for view in state.columns]
    n_atoms = settings.n_atoms or default_count(widths, labels is not None)
    require_room(widths, settings.full_noise, n_atoms)
    state = replace(_with_floors(state, batch, settings), labelled=labels is not None)
    if labels is None:
        state = replace(state, sample=None, linear=None)
    elif not settings.from_version_1:
        served = np.isin(np.arange(widths[1]), labels)
        state = replace(state, served=served, trials=HeldOutScores.none(widths[1]))
    priors, rng = priors_of(state, settings, prior_weight), np.random.default_rng(settings.seed)
    problem_of = partial(Lasso, alpha=settings.alpha, positive=settings.positive)
    atoms = first_atoms(labels, batch.rows, batch.views, batch.weights, n_atoms, rng)
    atoms = thinned(atoms, n_atoms, problem_of, batch.views, batch.weights, batch.squares, priors)
    noises, solver_state = solver.start(batch.squares, priors)
    dictionary = Dictionary.normalised(atoms, noises)[0]
    return replace(state, dictionary=dictionary, solver_state=solver_state)


def _trials(
    earlier: CodingState[object], batch: CodingBatch, settings: CodingSettings
) -> HeldOutScores | None:
    """Now and then, add to the trials what the model says of a block before learning from it."""
    is_due = earlier.n_steps % _TRIAL_PERIOD == 1 and not batch.rehearsed
    if not (is_due and earlier.trials and earlier.readout) or batch.labels is None:
        return earlier.trials
    return earlier.trials + CodingSolution.of(earlier, settings).tried_on(batch.rows, batch.labels)


def _with_floors(
    state: CodingState[SolverStateT], batch: CodingBatch, settings: CodingSettings
) -> CodingState[SolverStateT]:
    shares = HIGHEST_SHARES  # diagonal noise cancels no clutter, so no floor can hinder that
    if settings.full_noise[0] or settings.from_version_1:
        shares = automatic_shares(batch.rows, state.floor_units(settings.scale))
    return replace(state, auto_shares=shares)


def _forgotten_share(
    state: CodingState[object], batch: CodingBatch, total_weight: float | None
) -> float:
    """Return the share of the running averages that the block replaces at ``step_size=1``."""
    share = batch.tally.weight / state.tally.weight if state.n_steps else 1.0
    forgotten = 1 - (1 - share) ** _FORGETTING
    if total_weight is None or state.n_steps >= _EAGER_STEPS:
        return forgotten
    if state.tally.weight > (_EAGER_PASSES + 1e-6) * total_weight:
        return forgotten
    return min(max(forgotten, batch.tally.weight / total_weight), 1.0)


def _code(
    solver: CodingSolver[SolverStateT],
    dictionary: Dictionary,
    batch: CodingBatch,
    settings: CodingSettings,
    centred: bool,
) -> CodedRows:
    """Code the block from both views."""
    problem = Lasso(dictionary.gram(), settings.alpha, settings.positive)
    x_targets, y_targets = dictionary.targets_by_view(batch.views)
    codes = solver.code(problem, x_targets + y_targets)
    return CodedRows(batch.views, batch.weights, dictionary, problem, x_targets, codes, centred)


def _summarise(
    rows: CodedRows, batch: CodingBatch, priors: tuple[Array, ...], rate: float
) -> CodedBlock:
    """Return the moments that a solver's update needs."""
    window = batch.tally.effective_rows / max(rate, 1e-12)
    return CodedBlock(rows.moments(rows.codes), batch.squares, priors, rate, window)


def _normalised(
    atoms: Sequence[Array],
    noises: Sequence[Array],
    state: CodingState[object],
    settings: CodingSettings,
) -> tuple[Dictionary, Array]:
    """Zero the atoms on constant columns, in place; return their dictionary and their lengths."""
    for part, columns in zip(atoms, state.columns, strict=True):
        part[columns.variance == 0] = 0.0
    dictionary, lengths = Dictionary.normalised(atoms, noises)
    if not np.isfinite(lengths).all():
        raise ValueError(f"The solver diverged with step_size={settings.step_size}. Lower it.")
    return dictionary, lengths


def observe(
    old: CodingState[SolverStateT] | None, block: Block, settings: CodingSettings, visit: Visit
) -> tuple[CodingState[SolverStateT], CodingBatch]:
    """Update the running statistics, and centre the block on them."""
    state, rows, views = _counted(old, block, settings)
    labels = labels_of(rows.views[1]) if state.labelled or not state.dictionary else None
    batch = _batch(rows, views, SampleCount.of(rows.weights), labels, settings)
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
    return replace(state, sample=ReplayBuffer.after(state.sample, rows, labels, rng)), batch


def _batch(
    rows: Rows,
    views: tuple[Centered, ...],
    tally: SampleCount,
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
    weights, seen = block_weights(block, None), old.tally if old else SampleCount()
    tally, earlier = seen + SampleCount.of(weights), old.columns if old else (None, None)
    if not settings.from_version_1:
        parts = zip(
            old.gauges if old else (RobustScale(), RobustScale()),
            earlier,
            by_view(block),
            strict=True,
        )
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
