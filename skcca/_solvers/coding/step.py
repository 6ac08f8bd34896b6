"""One training step of sparse covariance coding, which both solvers share."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..._core.centered import Centered
from ..._core.column_stats import SampleCount
from ..._core.linalg import Array
from ..._core.rows import Block, Rows, block_weights, joined
from ..._core.running_stats import RunningStats
from ..._models.lasso import Lasso
from .atoms import default_count, first_atoms, pruned, reassign_to_new_classes, replace_unused_atoms
from .classifier import ClassMoments, HeldOutScores
from .covariance import Form, Noise, mean_square
from .dictionary import CodedBlock, CodedRows, Dictionary
from .noise import automatic_shares, floor_units, noise_form, require_room
from .readout import Readout, x_code_moments
from .replay import ReplayBuffer, labels_of
from .state import (
    CodingBatch,
    CodingSettings,
    CodingSolver,
    CodingState,
    SolverStateT,
    Visit,
    priors_of,
)

#: At ``step_size=1``, row t counts in the averages as t to the power of this, less 1.
_FORGETTING = 3.0
#: For this many steps or passes, whichever end first, ``fit`` averages over at most one pass.
#: Then it slows down to settle.
_EAGER_STEPS, _EAGER_PASSES = 108, 12
#: The classifiers are scored on one block in this many.
_HELD_OUT_PERIOD = 4
#: A replayed block is at least this share of the readout: earlier ones had other atoms.
_REPLAYED_SHARE = 0.5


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
        state = replace(state, held_out=_held_out_scores(earlier, batch, settings))
    prior_weight = visit.total_weight or state.stats.samples.weight
    if state.dictionary is None:
        state = _start(solver, state, batch, settings, prior_weight)
    elif batch.is_replayed and state.n_steps.bit_count() == 1:  # the first block lacked classes
        state = _with_floors(state, batch, settings)
    if state.dictionary is None:
        return state

    forgotten = _forgotten_share(state, batch, visit.total_weight)
    rate = 1 - (1 - forgotten) ** settings.step_size
    rows = _code(solver, state.dictionary, batch, settings, state.centres_codes)
    coded = _summarise(rows, batch, priors_of(state, settings, prior_weight), rate)
    atoms, noises, solver_state = solver.update(state, rows, coded, settings)
    usage, kept = replace_unused_atoms(atoms, state, rows, rate)
    has_atoms = reassign_to_new_classes(atoms, usage, kept, state, batch, settings)
    dictionary, lengths = _normalised(atoms, noises, state, settings)

    readout = None
    if visit.is_stream or (visit.is_first and state.linear):
        readout = x_code_moments(dictionary, batch.views, batch.weights, settings)
        if earlier and state.readout:
            shift = state.stats.columns[1].mean - earlier.stats.columns[1].mean
            old = state.readout.scaled(kept).recentred([shift])
            readout = old.toward(readout, max(forgotten, _REPLAYED_SHARE * batch.is_replayed))
    return replace(
        state,
        n_steps=state.n_steps + 1,
        dictionary=dictionary,
        solver_state=solver.rescale(solver_state, lengths * kept),
        usage=usage,
        readout=readout,
        has_atoms=has_atoms,
    )


def _start(
    solver: CodingSolver[SolverStateT],
    state: CodingState[SolverStateT],
    batch: CodingBatch,
    settings: CodingSettings,
    prior_weight: float,
) -> CodingState[SolverStateT]:
    """Set the floors, atoms and noises from the first block by which both views have varied."""
    if not all(columns.variance.any() for columns in state.stats.columns):
        return state
    labels, widths = batch.labels, [len(view.mean) for view in state.stats.columns]
    n_atoms = settings.n_atoms or default_count(widths, labels is not None)
    require_room(widths, settings.noise, n_atoms)
    state = replace(_with_floors(state, batch, settings), labelled=labels is not None)
    if labels is None:
        state = replace(state, replay=None, linear=None)
    else:
        has_atoms = np.isin(np.arange(widths[1]), labels)
        held_out = HeldOutScores.none(widths[1]) if state.linear else None
        state = replace(state, has_atoms=has_atoms, held_out=held_out)
    priors, rng = priors_of(state, settings, prior_weight), np.random.default_rng(settings.seed)
    problem_of = partial(Lasso, alpha=settings.alpha, positive=settings.positive)
    atoms = first_atoms(labels, batch.rows, batch.views, batch.weights, n_atoms, rng)
    atoms = pruned(atoms, n_atoms, problem_of, batch.views, batch.weights, batch.squares, priors)
    noises, solver_state = solver.start(batch.squares, priors)
    dictionary = Dictionary.normalised(atoms, noises)[0]
    return replace(state, dictionary=dictionary, solver_state=solver_state)


def _held_out_scores(
    earlier: CodingState[object], batch: CodingBatch, settings: CodingSettings
) -> HeldOutScores | None:
    """Now and then, score a block before learning from it: progressive validation."""
    is_due = earlier.n_steps % _HELD_OUT_PERIOD == 1 and not batch.is_replayed
    if not (is_due and earlier.held_out and earlier.readout) or batch.labels is None:
        return earlier.held_out
    return earlier.held_out + Readout(earlier, settings).scored_on(batch.rows, batch.labels)


def _with_floors(
    state: CodingState[SolverStateT], batch: CodingBatch, settings: CodingSettings
) -> CodingState[SolverStateT]:
    units = floor_units(state.stats, settings.scale)
    return replace(state, auto_shares=automatic_shares(batch.rows, units, state.forms[0]))


def _forgotten_share(
    state: CodingState[object], batch: CodingBatch, total_weight: float | None
) -> float:
    """Return the share of the running averages that the block replaces at ``step_size=1``."""
    share = batch.samples.weight / state.stats.samples.weight if state.n_steps else 1.0
    forgotten = 1 - (1 - share) ** _FORGETTING
    if total_weight is None or state.n_steps >= _EAGER_STEPS:
        return forgotten
    if state.stats.samples.weight > (_EAGER_PASSES + 1e-6) * total_weight:
        return forgotten
    return min(max(forgotten, batch.samples.weight / total_weight), 1.0)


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
    window = batch.samples.effective_rows / max(rate, 1e-12)
    return CodedBlock(rows.moments(rows.codes), batch.squares, priors, rate, window)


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


def observe(
    old: CodingState[SolverStateT] | None, block: Block, settings: CodingSettings, visit: Visit
) -> tuple[CodingState[SolverStateT], CodingBatch]:
    """Update the running statistics, and centre the block on them."""
    state = old or CodingState(RunningStats.clipping())
    stats, centred = state.stats.after(block if len(block) == 1 else (joined(block),))
    state, views = replace(state, stats=stats), tuple(view.rows for view in centred)
    if old is None:
        rng = np.random.default_rng([settings.seed, 0, 4])
        forms = (noise_form(settings.noise[side], views[side], stats, side, rng) for side in (0, 1))
        state = replace(state, forms=tuple(forms))
    rows = Rows(tuple(view.pieces[0] for view in centred), block_weights(block, None))
    labels = labels_of(rows.views[1]) if state.labelled or not state.dictionary else None
    batch = _batch(rows, views, SampleCount.of(rows.weights), labels, state.forms)
    if labels is None or not visit.is_first:
        return state, batch
    centres = [columns.mean for columns in state.stats.columns]
    if state.linear or (settings.classifies and old is None):  # they must count every row
        linear = ClassMoments.of(views, centres, rows.weights, batch.squares[0])
        state = replace(state, linear=state.linear + linear if state.linear else linear)
    if not visit.is_stream:
        return state, batch
    if state.replay and (mixed := state.replay.balancing(rows, labels, centres[1])):
        views, mixed_labels = tuple(state.stats.centre(mixed.views)), labels_of(mixed.views[1])
        batch = replace(
            _batch(mixed, views, batch.samples, mixed_labels, state.forms), is_replayed=True
        )
    rng = np.random.default_rng([settings.seed, state.stats.samples.n_rows, 1])
    return replace(state, replay=ReplayBuffer.after(state.replay, rows, labels, rng)), batch


def _batch(
    rows: Rows,
    views: tuple[Centered, ...],
    samples: SampleCount,
    labels: Array | None,
    forms: Sequence[Form],
) -> CodingBatch:
    weights = rows.weights / rows.weights.sum()
    parts = zip(views, forms, strict=True)
    squares = tuple(mean_square(view, weights, form) for view, form in parts)
    return CodingBatch(rows, views, weights[:, None], squares, samples, labels)
