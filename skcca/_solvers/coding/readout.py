"""The readout, a regression of y on codes from X alone, and the trained model that holds it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..._core.centered import Centered
from ..._core.columns import Columns
from ..._core.linalg import Array, column_dot
from ..._core.rows import Rows
from ..discriminant import Discriminant
from ..solution import require_variation
from .model import CodeMoments, Dictionary
from .state import CodingSettings, CodingState

#: The readout's ridge, in rows.
_READOUT_RIDGE = 1.0


def x_code_moments(
    dictionary: Dictionary, views: Sequence[Centered], weights: Array, settings: CodingSettings
) -> CodeMoments:
    """Return the moments with y of codes from X alone, for atoms of length 1 in X."""
    problem, factors = dictionary.x_problem(settings.transform_alpha, settings.positive)
    codes = problem.split(views[0].dot(dictionary.filters[0]) * factors, 1e-3, 10)[0]
    return CodeMoments.of(codes, views[1:], weights)


def with_readout(
    state: CodingState[object], chunks: Iterable[Rows], settings: CodingSettings
) -> CodingState[object]:
    """Measure, on all the rows, how codes from X alone go with y."""
    assert state.dictionary is not None
    readout, seen = None, 0.0
    for rows in chunks:
        weight = rows.weights.sum()
        views, seen = state.centre(rows.views), seen + weight
        new = x_code_moments(state.dictionary, views, rows.weights[:, None] / weight, settings)
        readout = new if readout is None else CodeMoments.toward(readout, new, weight / seen)
    return replace(state, readout=readout)


@dataclass(frozen=True)
class CodingSolution:
    """A trained model, with the regression of y on codes from X alone."""

    columns: tuple[Columns, ...]
    dictionary: Dictionary
    settings: CodingSettings
    coefficients: Array
    intercept: Array
    mean_code: Array
    discriminant: Discriminant

    @property
    def means(self) -> tuple[Array, ...]:
        """Each view's column means."""
        return tuple(view.mean for view in self.columns)

    @property
    def width(self) -> int:
        """The number of atoms."""
        return self.settings.n_atoms


def read(state: CodingState[object], settings: CodingSettings) -> CodingSolution:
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
    d = Discriminant.of(
        covariance + ridge * np.eye(len(covariance)),
        state.readout.cross(0),
        y.mean + state.readout.products[0][:, -1],
    )
    return CodingSolution(
        state.columns,
        state.dictionary,
        settings,
        lengths[:, None] * slopes,
        intercept,
        state.readout.mean / np.maximum(lengths, 1e-300),
        Discriminant(lengths[:, None] * d.slopes, d.intercept),
    )
