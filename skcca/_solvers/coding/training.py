"""One training step of sparse covariance coding, which both solvers share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..._core.centered import Centered
from ..._core.columns import Columns, Tally, update_columns
from ..._core.linalg import Array, reciprocal
from ..._core.moments import Summary
from ..._core.records import stored_as
from ..._core.rows import Block, Rows, block_weights, by_view, feed
from ..exact.spectra import pair_of
from . import floor, gradient, online, seeding
from .contrast import label_contrast
from .lasso import Lasso
from .model import CodedBlock, CodeMoments, Dictionary, blend, mean_square

SOLVERS: dict[str, Any] = {"online": online, "gradient": gradient}
#: The first block seeds the atoms. It has this many rows, within this many values.
_FIRST_ROWS, _FIRST_VALUES = 2048, 2**22
#: At ``step_size=1``, row t counts in the averages as t to the power of this, less 1.
_FORGETTING = 3.0
#: For this many steps ``fit`` averages over at most one pass; then it slows down to settle.
_EAGER_STEPS = 108
#: Guessed labels mean little before this many steps.
_PLAIN_STEPS = 3


@stored_as("coding settings")
@dataclass(frozen=True)
class CodingSettings:
    """The estimator's parameters, resolved. ``full_noise`` has one entry a view."""

    solver: str
    n_atoms: int
    alpha: float
    transform_alpha: float
    ridges: tuple[float | str, ...]
    positive: bool
    full_noise: tuple[bool, ...]
    scale: bool
    step_size: float
    batch_size: int
    seed: int


@stored_as("coding state")
@dataclass(frozen=True)
class CodingState:
    """What has been learned. There is no dictionary until both views have varied.

    ``use`` is each atom's recent mean squared code, and ``readout`` the moments of codes from
    X alone with y. The first block sets the floors of ``"auto"``, and whether y is one-hot.
    """

    tally: Tally
    columns: tuple[Columns, ...]
    n_steps: int = 0
    dictionary: Dictionary | None = None
    solver_state: Any = None
    use: Array | None = None
    readout: CodeMoments | None = None
    auto_shares: tuple[float, ...] = ()
    labelled: bool = False


@stored_as("coding stream")
@dataclass(frozen=True)
class CodingStream:
    """The state, the rows waiting for a full block, and ``fit``'s history."""

    settings: CodingSettings
    state: CodingState | None = None
    pending: Block = ()
    history: tuple[float, ...] = ()


def extend(
    stream: CodingStream, chunks: Iterable[Rows], widths: Sequence[int], **options: Any
) -> CodingStream:
    """Step on every full block of the rows. ``options`` go to :func:`step`."""
    size = stream.settings.batch_size
    first = max(min(_FIRST_ROWS, _FIRST_VALUES // sum(widths)), size)
    state, pending = feed(
        stream.state,
        stream.pending,
        chunks,
        lambda state: size if state and state.dictionary else first,
        partial(step, settings=stream.settings, **options),
    )
    return replace(stream, state=state, pending=pending)


def flushed(stream: CodingStream, **options: Any) -> CodingState:
    """Return the state with the waiting rows counted."""
    if stream.pending:
        return step(stream.state, stream.pending, stream.settings, **options)
    assert stream.state is not None
    return stream.state


def step(
    state: CodingState | None,
    block: Block,
    settings: CodingSettings,
    total_weight: float | None = None,
) -> CodingState:
    """Code a block from both views, and update the model.

    ``fit`` passes the ``total_weight`` of its rows, which it visits again and again. It
    measures the readout once at the end, where a stream must do so as it goes.
    """
    weights = block_weights(block, None)
    new = Tally.of(weights)
    tally, weights = (state.tally if state else Tally()) + new, weights / new.weight
    share = new.weight / tally.weight
    columns, views, _ = zip(
        *(
            update_columns(state.columns[side] if state else None, pieces, weights, share)
            for side, pieces in enumerate(by_view(block))
        ),
        strict=True,
    )
    state = replace(state, tally=tally, columns=columns) if state else CodingState(tally, columns)
    if state.dictionary is None:
        pair = pair_of(Summary((len(columns[0].mean), len(columns[1].mean)), pending=block))
        if not all(diagonal.any() for diagonal in pair.diagonals):
            return state
        labels, shares = seeding.labels_of(block), floor.automatic_shares(pair, settings.scale)
        state = replace(state, auto_shares=shares, labelled=labels is not None)

    weights, solver = weights[:, None], SOLVERS[settings.solver]
    priors = priors_of(state, settings, total_weight or tally.weight)
    parts = zip(views, settings.full_noise, strict=True)
    squares = tuple(mean_square(view, weights[:, 0], full) for view, full in parts)
    problem_of = partial(Lasso, alpha=settings.alpha, positive=settings.positive)
    dictionary, solver_state = state.dictionary, state.solver_state
    if dictionary is None:
        rng = np.random.default_rng(settings.seed)
        atoms = seeding.first_atoms(labels, pair, views, weights, settings.n_atoms, rng)
        atoms = seeding.thinned(
            atoms, settings.n_atoms, problem_of, views, weights, squares, priors
        )
        noises, solver_state = solver.start(squares, priors)
        dictionary, share = Dictionary.normalised(atoms, noises)[0], 1.0

    forgotten = 1 - (1 - share) ** _FORGETTING
    if total_weight is not None and state.n_steps < _EAGER_STEPS:
        forgotten = min(max(forgotten, new.weight / total_weight), 1.0)
    rate = 1 - (1 - forgotten) ** settings.step_size
    problem = problem_of(dictionary.gram())
    codes = solver.code(problem, dictionary.targets(views))
    moments = CodeMoments.of(codes, views, weights)
    coded = CodedBlock(moments, squares, priors, rate, new.effective_rows / max(rate, 1e-12))
    if solver is online and state.labelled and state.n_steps >= _PLAIN_STEPS:
        rng = np.random.default_rng([settings.seed, state.n_steps])
        contrast = label_contrast(
            dictionary,
            problem,
            settings.transform_alpha,
            views,
            weights,
            columns[1].mean,
            moments,
            rng,
        )
        coded = replace(coded, contrast=contrast)
    atoms, noises, solver_state = solver.update(dictionary, solver_state, coded)

    use = weights[:, 0] @ codes**2
    use = use if state.use is None else blend(state.use, use, rate)
    spent = seeding.spent_atoms(
        use, problem.gram, not settings.positive, state.labelled, state.n_steps
    )
    kept = np.ones(settings.n_atoms)
    if len(spent) and use.any():
        misfit = _misfit(views, dictionary, codes)
        fresh = seeding.replacements(views, dictionary.atoms, codes, misfit, len(spent))
        for part, new_part in zip(atoms, fresh, strict=True):
            part[:, spent] = new_part
        kept[spent], use[spent] = 0.0, np.median(use)
    for part, view_columns in zip(atoms, columns, strict=True):
        part[view_columns.variance == 0] = 0.0
    dictionary, lengths = Dictionary.normalised(atoms, noises)
    if not np.isfinite(lengths).all():
        raise ValueError(f"The solver diverged with step_size={settings.step_size}. Lower it.")

    readout = None
    if total_weight is None:
        readout = x_code_moments(dictionary, views, weights, settings)
        if state.readout is not None:
            readout = state.readout.scaled(kept).toward(readout, forgotten)
    solver_state = solver.rescale(solver_state, lengths * kept)
    return replace(
        state,
        n_steps=state.n_steps + 1,
        dictionary=dictionary,
        solver_state=solver_state,
        use=use,
        readout=readout,
    )


def priors_of(state: CodingState, settings: CodingSettings, weight: float) -> tuple[Array, ...]:
    """Return the diagonal of ``Phi / n`` for each view."""
    parts = zip(state.columns, settings.ridges, state.auto_shares, strict=True)
    return tuple(floor.view_floor(*part, weight, settings.scale) for part in parts)


def x_code_moments(
    dictionary: Dictionary, views: Sequence[Centered], weights: Array, settings: CodingSettings
) -> CodeMoments:
    """Return the moments with y of codes from X alone, for atoms of length 1 in X."""
    problem, factors = dictionary.x_problem(settings.transform_alpha, settings.positive)
    codes = problem.split(views[0].dot(dictionary.filters[0]) * factors, 1e-3, 10)[0]
    return CodeMoments.of(codes, views[1:], weights)


def _misfit(views: Sequence[Centered], dictionary: Dictionary, codes: Array) -> Array:
    """Return each row's squared residual, with every column in units of its noise."""
    misfit = np.zeros(len(codes))
    for view, atoms, noise in zip(views, dictionary.atoms, dictionary.noises, strict=True):
        precision = reciprocal(noise if noise.ndim == 1 else np.diag(noise))
        filters = precision[:, None] * atoms
        shift = precision * view.offset
        misfit += (
            (view.data * view.data) @ precision - 2 * (view.data @ shift) + view.offset @ shift
        )
        misfit += (codes * (codes @ (atoms.T @ filters) - 2 * view.dot(filters))).sum(axis=1)
    return misfit
