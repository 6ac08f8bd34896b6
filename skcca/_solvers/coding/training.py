"""Running sparse covariance coding over a stream, or over rows that can be read again."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import cast

import numpy as np

from ..._core.column_stats import SampleCount
from ..._core.linalg import Array, column_dot
from ..._core.records import stored_as
from ..._core.rows import Block, Rows, feed, joined
from ..._models.lasso import Lasso
from ..solution import NotEnoughData, require_variation
from .classifier import HeldOutScores
from .dictionary import CodeMoments, Dictionary, divide, log_det, mean_square, plus_diagonal
from .gradient import GradientFactors, GradientSolver
from .online import OnlineAverages, OnlineSolver
from .readout import CodingSolution, with_readout
from .state import CodingSettings, CodingSolver, CodingState, Visit, priors_of
from .step import step

#: The first block seeds the atoms. It has this many rows, within this many values.
_FIRST_ROWS, _FIRST_VALUES = 2048, 2**22
#: The objective is followed on a fixed sample of at most this many rows and dense values.
_SAMPLE_ROWS, _SAMPLE_VALUES = 2048, 2**21
#: Convergence is judged by how far the atoms turn in this many steps, or passes if those are less.
_TURN_STEPS, _TURN_PASSES = 36, 6
#: The classes' sample is cross-validated in this many folds, by fits of up to this many steps.
_FOLDS, _FOLD_STEPS = 4, 8
#: A linear classifier of this many times its rows is far better than a fold's, and is tried itself.
_FAR_MORE = 3


_SOLVERS: dict[str, CodingSolver[OnlineAverages] | CodingSolver[GradientFactors]] = {
    "online": OnlineSolver(),
    "gradient": GradientSolver(),
}
SOLVER_NAMES = tuple(_SOLVERS)
_VERSION_1_SOLVERS = _SOLVERS | {"gradient": GradientSolver(floor=0.5, noise_step=0.25)}
_STREAM = Visit()


def solver_of(settings: CodingSettings) -> CodingSolver[object]:
    """Return a solver whose own state is opaque to the caller.

    A stream stores the name beside the state, so a solver only meets a state of its own.
    """
    solvers = _VERSION_1_SOLVERS if settings.from_version_1 else _SOLVERS
    return cast(CodingSolver[object], solvers[settings.solver])


@stored_as("coding stream")
@dataclass(frozen=True)
class CodingStream:
    """The state, the rows waiting for a full block, and ``fit``'s history."""

    settings: CodingSettings
    state: CodingState[object] | None = None
    pending: Block = ()
    history: tuple[float, ...] = ()


def extend(
    stream: CodingStream,
    chunks: Iterable[Rows],
    widths: Sequence[int],
    visit: Visit = _STREAM,
) -> CodingStream:
    """Step on every full block of the rows."""
    settings, size = stream.settings, stream.settings.batch_size
    first = max(min(_FIRST_ROWS, _FIRST_VALUES // sum(widths)), size)
    state, pending = feed(
        stream.state,
        stream.pending,
        chunks,
        lambda state: size if state and state.dictionary else first,
        partial(step, solver_of(settings), settings=settings, visit=visit),
    )
    return replace(stream, state=state, pending=pending)


def flushed(stream: CodingStream, visit: Visit = _STREAM) -> CodingState[object]:
    """Return the state with the waiting rows counted."""
    if stream.pending:
        solver = solver_of(stream.settings)
        return step(solver, stream.state, stream.pending, stream.settings, visit)
    assert stream.state is not None
    return stream.state


def fit_passes(
    settings: CodingSettings,
    widths: Sequence[int],
    total: SampleCount,
    *,
    read: Callable[[], Iterable[Rows]],
    read_shuffled: Callable[[], Iterable[Rows]],
    max_iter: int,
    tol: float,
    report: Callable[[int, float], None],
) -> tuple[CodingStream, bool]:
    """Make passes until the atoms settle; return the stream, and whether they did settle.

    Each call of a reader gives all the rows that ``total`` counts. ``report`` is given each
    pass's number and objective.
    """
    history, converged = [], False
    run = _passes(settings, widths, total, read_shuffled)
    for state, value, turn in islice(run, max_iter):  # noqa: B007
        history.append(value)
        report(len(history), value)
        if converged := turn <= tol:
            break
    state = with_readout(state, read(), settings)
    return CodingStream(settings, state, (), tuple(history)), converged


def _passes(
    settings: CodingSettings,
    widths: Sequence[int],
    total: SampleCount,
    read: Callable[[], Iterable[Rows]],
) -> Iterator[tuple[CodingState[object], float, float]]:
    """Yield the state, the objective and how fast the atoms are turning, after each pass."""
    size = max(min(_SAMPLE_ROWS, _SAMPLE_VALUES // sum(widths)), 64)
    sample, anchor, window = _head(read(), size), None, 0
    for state in states(settings, widths, total, read):
        assert state.dictionary is not None
        # A pass over few rows is a few steps, and moves little however far there is to go.
        # So the turn is measured over several passes, and extrapolated until they are done.
        window = window or min(_TURN_STEPS, _TURN_PASSES * state.n_steps)
        n_steps, turn = window, np.inf
        if anchor is not None:
            n_steps = state.n_steps - anchor[0]
            turn = _turn(anchor[1], state.dictionary) * max(window / n_steps, 1) ** 2
        if n_steps >= window:
            anchor = state.n_steps, state.dictionary.atoms
        yield state, objective(state, sample, settings, total.weight), turn


def states(
    settings: CodingSettings,
    widths: Sequence[int],
    total: SampleCount,
    read: Callable[[], Iterable[Rows]],
) -> Iterator[CodingState[object]]:
    """Yield the state after each pass over the rows that ``total`` counts."""
    state = None
    while True:
        visit = Visit(total.weight, is_first=state is None)
        state = flushed(extend(CodingStream(settings, state), read(), widths, visit), visit)
        require_variation(total.n_rows, *(columns.variance for columns in state.columns))
        yield replace(state, tally=total)


def _turn(atoms: Sequence[Array], new: Dictionary) -> float:
    """Return the mean of 1 minus each old atom's cosine with its successor."""
    old = Dictionary.normalised(atoms, new.noises)[0]
    cosines = column_dot(old.atoms[0], new.filters[0]) + column_dot(old.atoms[1], new.filters[1])
    return float(np.mean(1 - cosines))


def objective(
    state: CodingState[object], rows: Rows, settings: CodingSettings, total_weight: float
) -> float:
    """Return the negative log posterior of the atoms and noise given the codes, per row.

    The penalty on the codes is left out: its unit, the noise, changes from step to step.
    """
    dictionary, solver = state.dictionary, solver_of(settings)
    assert dictionary is not None
    views, weights = state.centre(state.clip(rows).views), rows.weights / rows.weights.sum()
    problem = Lasso(dictionary.gram(), settings.alpha, settings.positive)
    codes = problem.split(dictionary.targets(views), 1e-3, 10)[0]
    moments = CodeMoments.of(codes, views, weights[:, None], state.centres_codes)
    priors = priors_of(state, settings, total_weight)
    value = solver.extra_cost(dictionary, priors)
    for side, (atoms, noise) in enumerate(zip(dictionary.atoms, dictionary.noises, strict=True)):
        square = mean_square(views[side], weights, full=noise.ndim == 2)
        load = plus_diagonal(moments.residual(side, atoms, square), priors[side])
        misfit = (load / noise).sum() if noise.ndim == 1 else np.trace(divide(noise, load))
        value += (misfit + log_det(noise)) / 2
    return float(value)


def _head(chunks: Iterable[Rows], size: int) -> Rows:
    """Return the first ``size`` rows, or all of them."""
    pieces: list[Rows] = []
    for chunk in chunks:
        pieces.append(chunk[: size - sum(map(len, pieces))])
        if sum(map(len, pieces)) == size:
            break
    return joined(pieces)


def trials_of(state: CodingState[object], settings: CodingSettings) -> HeldOutScores | None:
    """Return the state's trials if those are enough, and else cross-validate on its sample.

    That takes several short fits, so it waits until a class is asked for.
    """
    if state.sample is None or (state.trials and state.trials.are_enough):
        return state.trials
    widths = [len(columns.mean) for columns in state.columns]
    rows = state.sample.standing_for(state.tally.weight * state.columns[1].mean)
    labels, trials = state.sample.labels, HeldOutScores.none(widths[1])
    folds = np.argsort(np.lexsort((state.sample.keys, labels))) % _FOLDS
    for fold in range(min(_FOLDS, len(rows))):
        train, test = rows[np.flatnonzero(folds != fold)], np.flatnonzero(folds == fold)
        run = states(settings, widths, SampleCount.of(train.weights), partial(iter, [train]))
        with suppress(NotEnoughData):
            short = next(own for own in run if own.n_steps >= min(state.n_steps, _FOLD_STEPS))
            if state.tally.n_rows > _FAR_MORE * len(rows):
                short = replace(short, linear=state.linear)
            model = CodingSolution.of(with_readout(short, [train], settings), settings)
            trials += model.tried_on(rows[test], labels[test])
    return trials
