"""One training step of sparse covariance coding, which both solvers share."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..._core.linalg import Array
from ..._models.lasso import Lasso
from .atoms import default_count, first_atoms, pruned, reassign_to_new_classes, replace_unused_atoms
from .covariance import Noise
from .dictionary import CodedBlock, CodedRows, Dictionary
from .noise import automatic_shares, floor_units, require_room
from .state import CodingBatch, CodingSettings, CodingSolver, CodingState, SolverStateT, priors_of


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
    require_room(widths, settings.noise, n_atoms)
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
