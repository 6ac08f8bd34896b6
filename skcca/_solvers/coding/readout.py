"""The readout, which predicts y from codes of X alone, and the trained model that holds it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._core.centered import Centered, project
from ..._core.column_stats import ColumnStats
from ..._core.linalg import Array, Matrix, reciprocal
from ..._core.outliers import ClipBounds
from ..._core.projection import Projection
from ..._core.rows import Rows
from ..._models.coder import CodeClassifier, CodeRegression, Encoder
from ..._models.lda import Discriminant, log_priors
from ..solution import NotEnoughData, importances, require_variation
from .classifier import ClassMoments, HeldOutScores
from .dictionary import CodeMoments, Dictionary, plus_diagonal
from .replay import ReplayBuffer, labels_of
from .state import CodingSettings, CodingState

#: The readout's ridge, in rows.
_READOUT_RIDGE = 1.0


def x_code_moments(
    dictionary: Dictionary, views: Sequence[Centered], weights: Array, settings: CodingSettings
) -> CodeMoments:
    """Return the moments with y of codes from X alone, for atoms of length 1 in X."""
    codes = _x_codes(dictionary, views[0].dot(dictionary.filters[0]), settings)
    return CodeMoments.of(codes, views[1:], weights)


def _x_codes(dictionary: Dictionary, targets: Array, settings: CodingSettings) -> Array:
    problem, factors = dictionary.x_problem(settings.transform_alpha, settings.positive)
    return problem.split(targets * factors, 1e-3, 10)[0]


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
            state = replace(state, sample=ReplayBuffer.after(state.sample, rows, labels, rng))
    return replace(state, readout=readout)


@dataclass(frozen=True)
class CodingSolution:
    """A trained model. ``readout`` has the moments with y of codes from X alone.

    Those codes are for atoms of length 1 in X, which the ``encoder`` calls unit codes.
    ``trials`` finds out how they compare with the ``linear`` classifier.
    """

    columns: tuple[ColumnStats, ...]
    fences: tuple[ClipBounds, ...]
    dictionary: Dictionary
    settings: CodingSettings
    readout: CodeMoments
    n_rows: float
    linear: ClassMoments | None
    linear_units: Array
    trials: Callable[[], HeldOutScores | None]
    #: Only a compact copy has one.
    alignment = None

    @classmethod
    def of(
        cls,
        state: CodingState[object],
        settings: CodingSettings,
        trials: Callable[[], HeldOutScores | None] = lambda: None,
    ) -> "CodingSolution":
        """Return the model that a state holds."""
        require_variation(state.tally.n_rows, *(view.variance for view in state.columns))
        if state.dictionary is None or state.readout is None:
            raise NotEnoughData("No block has yet had both X and y vary. Give it more rows.")
        fences = tuple(gauge.fences for gauge in state.gauges) or (ClipBounds(), ClipBounds())
        return cls(
            state.columns,
            fences,
            state.dictionary,
            settings,
            state.readout,
            state.tally.effective_rows,
            state.linear,
            state.floor_units(False)[0],
            trials,
        )

    @property
    def means(self) -> tuple[Array, ...]:
        """Each view's column means."""
        return tuple(view.mean for view in self.columns)

    @property
    def width(self) -> int:
        """The number of atoms."""
        return self.dictionary.atoms[0].shape[1]

    @cached_property
    def encoder(self) -> Encoder:
        """What codes X."""
        atoms, filters = self.dictionary.atoms[0], self.dictionary.filters[0]
        return Encoder(
            self.fences[0],
            Projection(self.columns[0].mean, filters),
            atoms.T @ filters,
            self.settings.positive,
            self.settings.transform_alpha,
        )

    def targets(self, side: int, rows: Matrix) -> Array:
        """Return the inner products of one view's rows with its part of the atoms."""
        clipped = self.fences[side].clip(rows)
        return project(clipped, self.columns[side].mean, self.dictionary.filters[side])

    @cached_property
    def regression(self) -> CodeRegression:
        """The least-squares estimate of y from codes of X alone."""
        slopes = np.linalg.solve(self._covariance, self.readout.cross(0).T)
        return CodeRegression(self.readout.mean, slopes, self._y_mean, self.columns[1].variance)

    @cached_property
    def class_weights(self) -> tuple[float, float]:
        """How much the evidence of X's own columns and that of its codes count, for labels."""
        if self.linear is None:
            return 0.0, 1.0
        trials = self.trials()
        return trials.best_weights(self._log_priors) if trials else (1.0, 0.0)

    @cached_property
    def classifier(self) -> CodeClassifier:
        """Both kinds of evidence, weighted, if y is one-hot."""
        (by_x, by_codes), intercept, linear, coded = (
            self.class_weights,
            self._log_priors,
            None,
            None,
        )
        if by_x and self.linear:
            found, (centre, priors) = self._linear_discriminant, self.linear.means
            linear = Projection(centre, by_x * found.slopes)
            intercept = intercept + by_x * (found.intercept - log_priors(priors))
        if by_codes:
            at_zero = self._coded_evidence(np.zeros(self.width))
            coded = Discriminant(by_codes * self._discriminant.slopes, by_codes * at_zero)
        return CodeClassifier(linear, coded, intercept)

    def tried_on(self, rows: Rows, labels: Array) -> HeldOutScores:
        """Return what both classifiers say of rows that the model has not seen."""
        x = rows.views[0]
        codes = _x_codes(self.dictionary, self.targets(0, x), self.settings)
        return HeldOutScores(
            self._linear_evidence(x), self._coded_evidence(codes), labels, rows.weights
        )

    def importances(self) -> Array:
        """Return the variable importance in projection (VIP) of each column of X."""
        x, y = self.columns
        weights = np.sqrt(x.variance)[:, None] * self.dictionary.filters[0]
        squared = np.square(self.readout.cross(0)) * reciprocal(np.diag(self.readout.covariance))
        return importances(weights, reciprocal(y.variance) @ squared, len(x.mean))

    def _linear_evidence(self, rows: Matrix) -> Array:
        assert self.linear is not None
        found, (centre, priors) = self._linear_discriminant, self.linear.means
        evidence = project(self.fences[0].clip(rows), centre, found.slopes)
        return evidence + (found.intercept - log_priors(priors))

    def _coded_evidence(self, unit_codes: Array) -> Array:
        return self._discriminant(unit_codes - self.readout.mean) - log_priors(self._y_mean)

    @property
    def _log_priors(self) -> Array:
        return log_priors(self.columns[1].mean)

    @cached_property
    def _linear_discriminant(self) -> Discriminant:
        assert self.linear is not None
        return self.linear.discriminant(self.linear_units)

    @property
    def _y_mean(self) -> Array:
        """The mean of y over the rows that the readout remembers."""
        return self.columns[1].mean + self.readout.products[0][:, -1]

    @property
    def _covariance(self) -> Array:
        covariance = self.readout.covariance
        ridge = (_READOUT_RIDGE / self.n_rows + 1e-8) * np.diag(covariance).mean() + 1e-100
        return plus_diagonal(covariance, np.full(len(covariance), ridge))

    @cached_property
    def _discriminant(self) -> Discriminant:
        return Discriminant.of(self._covariance, self.readout.cross(0), self._y_mean)
