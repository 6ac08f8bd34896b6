"""The readout, which predicts y from codes of X alone, and the trained model that holds it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._core.centered import Centered, project
from ..._core.columns import Columns
from ..._core.fences import Fences
from ..._core.linalg import Array, Matrix, column_dot, reciprocal
from ..._core.rows import Rows
from ..discriminant import Discriminant
from ..solution import NotEnoughData, importances, require_variation
from .model import CodeMoments, Dictionary, plus_diagonal
from .rehearsal import ClassSample, labels_of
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
    """Measure, on all the rows, how codes from X alone go with y, and sample each class."""
    dictionary, readout, seen = state.dictionary, None, 0.0
    assert dictionary is not None
    for number, rows in enumerate(map(state.clip, chunks)):
        weight = rows.weights.sum()
        views, seen = state.centre(rows.views), seen + weight
        new = x_code_moments(dictionary, views, rows.weights[:, None] / weight, settings)
        readout = new if readout is None else CodeMoments.toward(readout, new, weight / seen)
        if state.labelled and (labels := labels_of(rows.views[1])) is not None:
            rng = np.random.default_rng([settings.seed, number, 3])
            state = replace(state, sample=ClassSample.after(state.sample, rows, labels, rng))
    return replace(state, readout=readout)


@dataclass(frozen=True)
class CodingSolution:
    """A trained model. ``readout`` has the moments with y of codes from X alone.

    Those codes are for atoms of length 1 in X, so they are ``lengths`` times the reported ones.
    """

    columns: tuple[Columns, ...]
    fences: tuple[Fences, ...]
    dictionary: Dictionary
    settings: CodingSettings
    readout: CodeMoments
    n_rows: float

    @classmethod
    def of(cls, state: CodingState[object], settings: CodingSettings) -> "CodingSolution":
        """Return the model that a state holds."""
        require_variation(state.tally.n_rows, *(view.variance for view in state.columns))
        if state.dictionary is None or state.readout is None:
            raise NotEnoughData("No block has yet had both X and y vary. Give it more rows.")
        fences = tuple(gauge.fences for gauge in state.gauges) or (Fences(), Fences())
        n_rows = state.tally.effective_rows
        return cls(state.columns, fences, state.dictionary, settings, state.readout, n_rows)

    @property
    def means(self) -> tuple[Array, ...]:
        """Each view's column means."""
        return tuple(view.mean for view in self.columns)

    @property
    def width(self) -> int:
        """The number of atoms."""
        return self.dictionary.atoms[0].shape[1]

    @cached_property
    def lengths(self) -> Array:
        """The length of each atom's X part."""
        squares = column_dot(self.dictionary.atoms[0], self.dictionary.filters[0])
        return np.sqrt(np.maximum(squares, 0))

    def targets(self, side: int, rows: Matrix) -> Array:
        """Return the inner products of one view's rows with its part of the atoms."""
        clipped = self.fences[side].clip(rows)
        return project(clipped, self.columns[side].mean, self.dictionary.filters[side])

    def expected(self, codes: Array) -> Array:
        """Return the least-squares estimate of y from codes of X alone."""
        return self._centred(codes) @ self._slopes + self._y_mean

    def decisions(self, codes: Array) -> Array:
        """Return each class's log probability, up to a constant, if y is one-hot."""
        return self._discriminant(self._centred(codes))

    def importances(self) -> Array:
        """Return the variable importance in projection (VIP) of each column of X."""
        x, y = self.columns
        weights = np.sqrt(x.variance)[:, None] * self.dictionary.filters[0]
        squared = np.square(self.readout.cross(0)) * reciprocal(np.diag(self.readout.covariance))
        return importances(weights, reciprocal(y.variance) @ squared, len(x.mean))

    def _centred(self, codes: Array) -> Array:
        return codes * self.lengths - self.readout.mean

    @property
    def _y_mean(self) -> Array:
        """y's mean over the rows that the readout remembers."""
        return self.columns[1].mean + self.readout.products[0][:, -1]

    @property
    def _covariance(self) -> Array:
        covariance = self.readout.covariance
        ridge = (_READOUT_RIDGE / self.n_rows + 1e-8) * np.diag(covariance).mean() + 1e-100
        return plus_diagonal(covariance, np.full(len(covariance), ridge))

    @cached_property
    def _slopes(self) -> Array:
        return np.linalg.solve(self._covariance, self.readout.cross(0).T)

    @cached_property
    def _discriminant(self) -> Discriminant:
        return Discriminant.of(self._covariance, self.readout.cross(0), self._y_mean)
