"""Training on rows that can be read again, and reading out the trained model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..._core.centered import Centered
from ..._core.columns import Columns, Tally
from ..._core.linalg import Array, Matrix, column_dot
from ..._core.rows import Rows, joined
from ..solution import require_variation
from .lasso import Lasso
from .model import CodeMoments, Dictionary, divide, log_det, mean_square, plus_diagonal
from .training import (
    SOLVERS,
    CodingSettings,
    CodingState,
    CodingStream,
    extend,
    flushed,
    priors_of,
    x_code_moments,
)

#: The objective is followed on a fixed sample of at most this many rows and dense values.
_SAMPLE_ROWS, _SAMPLE_VALUES = 2048, 2**21
#: Convergence is judged by how far the atoms turn in this many steps.
_TURN_STEPS = 36
#: The readout's ridge, in rows.
_READOUT_RIDGE = 1.0


def passes(
    settings: CodingSettings,
    widths: Sequence[int],
    total: Tally,
    read: Callable[[], Iterable[Rows]],
) -> Iterator[tuple[CodingState, float, float]]:
    """Yield the state, the objective and how fast the atoms are turning, after each pass."""
    size = max(min(_SAMPLE_ROWS, _SAMPLE_VALUES // sum(widths)), 64)
    sample, stream, anchor = _head(read(), size), CodingStream(settings), None
    while True:
        stream = extend(stream, read(), widths, total_weight=total.weight)
        state = flushed(stream, total_weight=total.weight)
        require_variation(total.n_rows, *(columns.variance for columns in state.columns))
        assert state.dictionary is not None
        # A pass over few rows is a few steps, and moves little however far there is to go.
        # So the turn is measured over several passes, and extrapolated until they are done.
        n_steps, turn = _TURN_STEPS, np.inf
        if anchor is not None:
            n_steps = state.n_steps - anchor[0]
            turn = _turn(anchor[1], state.dictionary) * max(_TURN_STEPS / n_steps, 1) ** 2
        if n_steps >= _TURN_STEPS:
            anchor = state.n_steps, state.dictionary.atoms
        yield replace(state, tally=total), objective(state, sample, settings, total.weight), turn
        stream = CodingStream(settings, state)


def _turn(atoms: Sequence[Array], new: Dictionary) -> float:
    """Return the mean of 1 minus each old atom's cosine with its successor."""
    old = Dictionary.normalised(atoms, new.noises)[0]
    cosines = column_dot(old.atoms[0], new.filters[0]) + column_dot(old.atoms[1], new.filters[1])
    return float(np.mean(1 - cosines))


def objective(
    state: CodingState, rows: Rows, settings: CodingSettings, total_weight: float
) -> float:
    """Return the negative log posterior of the atoms and noise given the codes, per row.

    The penalty on the codes is left out: its unit, the noise, changes from step to step.
    """
    dictionary, solver = state.dictionary, SOLVERS[settings.solver]
    assert dictionary is not None
    views, weights = centre(state, rows.views), rows.weights / rows.weights.sum()
    problem = Lasso(dictionary.gram(), settings.alpha, settings.positive)
    codes = problem.split(dictionary.targets(views), 1e-3, 10)[0]
    moments = CodeMoments.of(codes, views, weights[:, None])
    priors = priors_of(state, settings, total_weight)
    value = solver.extra_cost(dictionary, priors)
    for side, (atoms, noise) in enumerate(zip(dictionary.atoms, dictionary.noises, strict=True)):
        square = mean_square(views[side], weights, full=noise.ndim == 2)
        load = plus_diagonal(moments.residual(side, atoms, square), priors[side])
        misfit = (load / noise).sum() if noise.ndim == 1 else np.trace(divide(noise, load))
        value += (misfit + log_det(noise)) / 2
    return float(value)


def with_readout(
    state: CodingState, chunks: Iterable[Rows], settings: CodingSettings
) -> CodingState:
    """Measure, on all the rows, how codes from X alone go with y."""
    assert state.dictionary is not None
    readout, seen = None, 0.0
    for rows in chunks:
        weight = rows.weights.sum()
        views, seen = centre(state, rows.views), seen + weight
        new = x_code_moments(state.dictionary, views, rows.weights[:, None] / weight, settings)
        readout = new if readout is None else CodeMoments.toward(readout, new, weight / seen)
    return replace(state, readout=readout)


def centre(state: CodingState, views: Sequence[Matrix]) -> list[Centered]:
    """Centre rows of both views."""
    return [Centered.about([rows], c.mean) for rows, c in zip(views, state.columns, strict=True)]


@dataclass(frozen=True)
class CodingSolution:
    """A trained model, with the regression of y on codes from X alone."""

    columns: tuple[Columns, ...]
    dictionary: Dictionary
    settings: CodingSettings
    coefficients: Array
    intercept: Array

    @property
    def means(self) -> tuple[Array, ...]:
        """Each view's column means."""
        return tuple(view.mean for view in self.columns)

    @property
    def width(self) -> int:
        """The number of atoms."""
        return self.settings.n_atoms


def read(state: CodingState, settings: CodingSettings) -> CodingSolution:
    """Return the model that a state holds."""
    x, y = state.columns
    require_variation(state.tally.n_rows, x.variance, y.variance)
    assert state.dictionary is not None and state.readout is not None
    covariance = state.readout.covariance
    ridge = (_READOUT_RIDGE / state.tally.effective_rows + 1e-8) * np.diag(
        covariance
    ).mean() + 1e-100
    slopes = np.linalg.solve(covariance + ridge * np.eye(len(covariance)), state.readout.cross(0).T)
    lengths = np.sqrt(
        np.maximum(column_dot(state.dictionary.atoms[0], state.dictionary.filters[0]), 0)
    )
    intercept = y.mean + state.readout.products[0][:, -1] - state.readout.mean @ slopes
    return CodingSolution(
        state.columns, state.dictionary, settings, lengths[:, None] * slopes, intercept
    )


def _head(chunks: Iterable[Rows], size: int) -> Rows:
    """Return the first ``size`` rows, or all of them."""
    pieces: list[Rows] = []
    for chunk in chunks:
        pieces.append(chunk[: size - sum(map(len, pieces))])
        if sum(map(len, pieces)) == size:
            break
    return joined(pieces)
