"""Running the coder over a stream, which may bring new classes, or over rows read again."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from .._base.solution import NotEnoughData, require_variation
from .._base.stream import Passes, Step, Stream
from .._core.column_stats import SampleCount
from .._core.linalg import Array, column_dot
from .._core.rows import NewClasses, Rows, joined
from .._inputs.arrays import PairedData
from .dictionary import CodeMoments, Dictionary
from .lasso import Lasso
from .linear import HeldOutScores, LinearMoments
from .noise import (
    RANK,
    Covariance,
    CovarianceSketch,
    LowRankNoise,
    diagonal,
    form_for_trace,
    log_det,
    mean_square,
    plus_diagonal,
    relative_trace,
)
from .readout import CodeReadouts, CodingSolution, with_code_moments
from .solvers import GradientFactors, OnlineAverages
from .state import CodingSettings, CodingState, ReplayBuffer, priors_of
from .step import FIRST_ROWS, SOLVERS, State, is_tentative, take_again, take_new

#: The first block has at most this many values, but no fewer rows than the rank of low-rank noise.
_FIRST_VALUES = 2**22
#: The objective is followed on a fixed sample of at most this many rows and dense values.
_SAMPLE_ROWS, _SAMPLE_VALUES = 2048, 2**21
#: Convergence is judged by how far the atoms move in this many steps, or passes if those are less.
_WINDOW_STEPS, _WINDOW_PASSES = 36, 6
#: The replay buffer is cross-validated in this many folds, by fits of up to this many steps.
_FOLDS, _FOLD_STEPS = 4, 8
#: A linear readout of this many times its rows is far better than a fold's, and is tried itself.
_FAR_MORE = 3

CodingStream = Stream[CodingSettings, State]


def extend_coder(
    stream: CodingStream,
    chunks: Iterable[Rows],
    widths: Sequence[int],
    take: Step[State] | None = None,
) -> CodingStream:
    """Step on every full block of the rows, which are new unless another ``take`` is given."""
    size = stream.settings.batch_size
    first = max(min(FIRST_ROWS, _FIRST_VALUES // sum(widths)), size, RANK)
    return stream.extended(
        chunks,
        lambda state: first if is_tentative(state, 0 if take else first) else size,
        take or partial(take_new, settings=stream.settings),
    )


def solve_coder(stream: CodingStream) -> CodingSolution:
    """Return the solution for all the rows so far."""
    state, settings = stream.flushed(partial(take_new, settings=stream.settings)), stream.settings
    return CodingSolution.of(state, settings, partial(held_out_scores, state, settings))


def fit_coder(
    settings: CodingSettings, rows: PairedData, passes: Passes
) -> tuple[CodingStream, bool]:
    """Make passes until the atoms settle; return the stream, and whether they did settle."""
    rng, converged = np.random.default_rng(settings.seed), False
    run = _passes(settings, rows.widths, rows.sample_count(), lambda: rows.shuffled(rng).chunks())
    for state, value, change in islice(run, passes.max_iter):  # noqa: B007
        passes.record(value)
        if converged := change <= passes.tol:
            break
    return Stream(settings, with_code_moments(state, rows.chunks(), settings)), converged


def _passes(
    settings: CodingSettings,
    widths: Sequence[int],
    total: SampleCount,
    read: Callable[[], Iterable[Rows]],
) -> Iterator[tuple[State, float, float]]:
    """Yield the state, the objective and how fast the atoms are changing, after each pass."""
    size = max(min(_SAMPLE_ROWS, _SAMPLE_VALUES // sum(widths)), 64)
    sample, anchor, window = _head(read(), size), None, 0
    for state in states(settings, widths, total, read):
        assert state.dictionary is not None
        # A pass over few rows is a few steps, and moves little however far there is to go.
        # So the change is measured over several passes, and extrapolated until they are done.
        window = window or min(_WINDOW_STEPS, _WINDOW_PASSES * state.n_steps)
        n_steps, change = window, np.inf
        if anchor is not None:
            n_steps = state.n_steps - anchor[0]
            change = _cosine_distance(anchor[1], state.dictionary) * max(window / n_steps, 1) ** 2
        if n_steps >= window:
            anchor = state.n_steps, state.dictionary.atoms
        yield state, objective(state, sample, settings, total.weight), change


def states(
    settings: CodingSettings,
    widths: Sequence[int],
    total: SampleCount,
    read: Callable[[], Iterable[Rows]],
) -> Iterator[State]:
    """Yield the state after each pass over the rows that ``total`` counts."""
    state = None
    while True:
        take = partial(
            take_again if state else take_new, settings=settings, total_weight=total.weight
        )
        state = extend_coder(Stream(settings, state), read(), widths, take).flushed(take)
        require_variation(total.n_rows, *(columns.variance for columns in state.stats.columns))
        yield replace(state, stats=replace(state.stats, samples=total))


def _cosine_distance(atoms: Sequence[Array], new: Dictionary) -> float:
    """Return the mean of 1 minus each old atom's cosine with its successor."""
    old = Dictionary.normalised(atoms, new.noises)[0]
    cosines = column_dot(old.atoms[0], new.filters[0]) + column_dot(old.atoms[1], new.filters[1])
    return float(np.mean(1 - cosines))


def objective(state: State, rows: Rows, settings: CodingSettings, total_weight: float) -> float:
    """Return the negative log posterior of the atoms and noise given the codes, per row.

    The penalty on the codes is left out: its unit, the noise, changes from step to step.
    """
    dictionary, solver = state.dictionary, SOLVERS[settings.solver]
    assert dictionary is not None
    views, weights = (
        state.stats.centre(state.stats.clip(rows).views),
        rows.weights / rows.weights.sum(),
    )
    problem = Lasso(dictionary.gram(), settings.alpha, settings.positive)
    codes = problem.split(dictionary.targets(views), 1e-3, 10)[0]
    moments = CodeMoments.of(codes, views, weights[:, None], state.centres_codes)
    priors = priors_of(state, settings, total_weight)
    value = solver.extra_cost(dictionary, priors)
    for side, (atoms, noise) in enumerate(zip(dictionary.atoms, dictionary.noises, strict=True)):
        square = mean_square(views[side], weights, form_for_trace(noise))
        # The trace of moments.residual, without forming a matrix as large as the noise.
        explained = 2 * moments.cross(side) - atoms @ moments.covariance
        misfit = relative_trace(noise, square, priors[side])
        misfit -= float(np.vdot(dictionary.filters[side], explained))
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


def held_out_scores(state: State, settings: CodingSettings) -> HeldOutScores | None:
    """Return the state's held-out scores if they are enough, or cross-validate on its buffer.

    That takes several short fits, so it waits until a prediction is asked for.
    """
    if state.replay is None or (state.held_out and state.held_out.are_enough):
        return state.held_out
    widths, rows = state.stats.widths, state.replay.standing_for(state.class_totals)
    labels, held_out = state.replay.labels, None
    folds = np.argsort(np.lexsort((state.replay.keys, labels))) % _FOLDS
    for fold in range(min(_FOLDS, len(rows))):
        train = rows[np.flatnonzero(folds != fold)]
        # A class's only row says nothing of the classifiers, as they have not met its class.
        test = np.flatnonzero((folds == fold) & np.isin(labels, labels[folds != fold]))
        if not test.size:
            continue
        run = states(settings, widths, SampleCount.of(train.weights), partial(iter, [train]))
        with suppress(NotEnoughData):
            short = next(
                fitted for fitted in run if fitted.n_steps >= min(state.n_steps, _FOLD_STEPS)
            )
            if state.stats.samples.n_rows > _FAR_MORE * len(rows):
                short = replace(short, linear=state.linear)
            model = CodeReadouts(with_code_moments(short, [train], settings), settings)
            held_out = model.scored_on(rows[test]).after(held_out)
    return held_out


def with_classes(state: CodingState[object], new: NewClasses) -> CodingState[object]:
    """Return the state with an entry for each new class wherever it has one a class."""
    solver_state, (x_form, y_form) = state.solver_state, state.forms
    if isinstance(solver_state, OnlineAverages):
        squares = solver_state.squares[0], _covariance(solver_state.squares[1], new)
        solver_state = replace(
            solver_state, codes=_moments(solver_state.codes, new), squares=squares
        )
    elif isinstance(solver_state, GradientFactors):
        x, y = solver_state.roots
        solver_state = replace(solver_state, roots=(x, _invertible(y, new)))
    if dictionary := state.dictionary:
        atoms, noises, filters = dictionary.atoms, dictionary.noises, dictionary.filters
        dictionary = Dictionary(
            (atoms[0], new.rows(atoms[1])),
            (noises[0], _invertible(noises[1], new)),
            (filters[0], new.rows(filters[1])),
        )
    if linear := state.linear:
        means = linear.means[0], new.rows(linear.means[1])
        linear = replace(linear, means=means, cross=new.columns(linear.cross))
    if replay := state.replay:
        replay = ReplayBuffer(new.block((replay.rows,))[0], new.places[replay.labels], replay.keys)
    return replace(
        state,
        stats=state.stats.with_classes(new),
        dictionary=dictionary,
        solver_state=solver_state,
        readout=state.readout and _moments(state.readout, new),
        forms=(x_form, y_form if isinstance(y_form, str) else new.rows(y_form)),
        has_atoms=None if state.has_atoms is None else new.rows(state.has_atoms),
        replay=replay,
        linear=linear,
        held_out=None,
    )


def as_classifier(state: CodingState[object]) -> CodingState[object]:
    """Prepare a stream that is told only now to classify. Its buffer stands for its rows."""
    if not state.labelled:
        return state
    if state.linear or not state.replay:
        return replace(state, held_out=None)
    rows = state.replay.standing_for(state.class_totals)
    views, centres = tuple(state.stats.centre(rows.views)), [c.mean for c in state.stats.columns]
    square = mean_square(views[0], rows.weights / rows.weights.sum(), state.forms[0])
    return replace(state, linear=LinearMoments.of(views, centres, rows.weights, square))


def _moments(moments: CodeMoments, new: NewClasses) -> CodeMoments:
    return replace(moments, products=(*moments.products[:-1], new.rows(moments.products[-1])))


def _covariance(old: Covariance, new: NewClasses) -> Covariance:
    if isinstance(old, CovarianceSketch):
        return CovarianceSketch(*map(new.rows, (old.diagonal, old.image, old.basis)))
    return new.square(old) if old.ndim == 2 else new.rows(old)


def _invertible(old: Covariance, new: NewClasses) -> Covariance:
    """Widen a noise, or its Cholesky factor, with the mean of its diagonal for each new class."""
    added: Array = diagonal(old).mean() * (1 - new.rows(np.ones(len(new.places))))
    if isinstance(old, LowRankNoise):
        return LowRankNoise(new.rows(old.unique) + added, new.rows(old.factor))
    wide = _covariance(old, new)
    return wide if isinstance(wide, CovarianceSketch) else plus_diagonal(wide, added)
