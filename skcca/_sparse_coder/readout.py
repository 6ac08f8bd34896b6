"""What a trained coder needs to code X and to predict y, and how that is read from its state."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from scipy.optimize import linear_sum_assignment

from .._base.alignment import (
    Alignment,
    CompactOptions,
    ReferenceScores,
    Spread,
    earlier_scores,
    narrowed_map,
    require_as_many,
)
from .._base.discriminant import Discriminant, log_priors
from .._base.solution import NotEnoughData, importances, require_variation
from .._core.centered import Centered, Projection, project
from .._core.linalg import Array, Matrix, inverse_root, reciprocal
from .._core.matrices import to_dense
from .._core.outliers import ClipBounds
from .._core.records import Lazy, stored
from .._core.rows import Rows
from .._core.running_stats import RunningStats
from .._inputs.params import Options
from .._ridge.tuning import USUAL_SHARE
from .dictionary import CodeMoments, Dictionary
from .lasso import Lasso
from .linear import HeldOutScores
from .noise import floor_units, plus_diagonal, variance_floor
from .state import CodingSettings, CodingState

#: The readout's ridge, in rows.
_READOUT_RIDGE = 1.0


@stored("encoder", fences="bounds")
@dataclass(frozen=True)
class Encoder:
    """X's ``filters``, and the ``gram`` matrix of the atoms' X parts.

    Unit codes are for those parts stretched to length 1. Times ``factors`` they are the reported
    codes. The readout was learned from codes at the penalty ``alpha``.
    """

    bounds: ClipBounds
    filters: Projection
    gram: Array
    positive: bool
    alpha: float
    _problems: dict[float, Lasso] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def factors(self) -> Array:
        """One over the length of each atom's X part."""
        return inverse_root(np.diag(self.gram))

    def targets(self, rows: Matrix) -> Array:
        """Return the rows' inner products with the stretched atoms."""
        return self.filters(self.bounds.clip(rows)) * self.factors

    def problem(self, alpha: float) -> Lasso:
        """Return the problem whose solutions are unit codes. The last two asked for are kept."""
        if (problem := self._problems.get(alpha)) is None:
            gram = self.gram * self.factors * self.factors[:, None]
            problem = Lasso(gram, alpha, self.positive, len(self.filters.mean))
            if len(self._problems) > 1:
                self._problems.clear()
            self._problems[alpha] = problem
        return problem


@stored("code regression")
@dataclass(frozen=True)
class CodeRegression:
    """The least squares of y on unit codes, and y's ``variance`` to judge it by."""

    code_mean: Array
    slopes: Array
    y_mean: Array
    variance: Array

    def __call__(self, unit_codes: Array) -> Array:
        """Return the expected y."""
        return (unit_codes - self.code_mean) @ self.slopes + self.y_mean


@stored("code classifier")
@dataclass(frozen=True)
class CodeReadout:
    """The sum of linear maps of X's clipped columns and of its unit codes, where each counts."""

    linear: Projection | None
    coded: Discriminant | None
    intercept: Array

    def __call__(
        self, rows: Matrix, bounds: ClipBounds, encode: Callable[[Matrix], Array]
    ) -> Array:
        """Return the expected y, or each class's log probability up to a constant."""
        decisions = np.tile(self.intercept, (rows.shape[0], 1))
        if self.linear:
            decisions += self.linear(bounds.clip(rows))
        if self.coded:
            decisions += self.coded(encode(rows))
        return decisions


@stored("compact coder", without="tol n_jobs")
@dataclass(frozen=True)
class CoderModel:
    """Codes X, and reads y by a ``classifier`` or a ``regressor``.

    The ``regression`` is that on the codes alone. Codes are found to the tolerance ``tol``,
    in ``n_jobs`` threads.
    """

    encoder: Encoder
    regression: CodeRegression
    classifier: Lazy[CodeReadout] | None
    regressor: Lazy[CodeReadout] | None
    means: tuple[Array, ...]
    alignment: Alignment | None = None
    tol: float = 1e-5
    n_jobs: int | None = None

    @property
    def width(self) -> int:
        return self.alignment.rotation.shape[1] if self.alignment else len(self.encoder.gram)

    def transform(self, rows: Matrix, alpha: float) -> Array:
        """Return the reported codes, at the penalty ``alpha``."""
        return self._reordered(self._unit_codes(rows, alpha) * self.encoder.factors)

    def predict(self, rows: Matrix) -> Array:
        return self._read(self.regressor, rows) if self.regressor else self.predict_by_codes(rows)

    def predict_by_codes(self, rows: Matrix) -> Array:
        """Return the y that the codes alone predict."""
        return self.regression(self._unit_codes(rows, self.encoder.alpha))

    def decision_function(self, rows: Matrix) -> Array:
        assert self.classifier is not None
        return self._read(self.classifier, rows)

    def linear_scores(self, views: Sequence[Matrix]) -> list[Array]:
        return [self._reordered(self.encoder.filters(views[0]) * self.encoder.factors)]

    def matched(self, atoms: Array, earlier: ReferenceScores) -> Alignment:
        """Match these atoms to an earlier model's, by the Hungarian method on their cosines."""
        view = Spread(0, self.encoder.filters, atoms * self.encoder.factors)
        cosines = earlier_scores([view], self.means[:1], earlier)[1]
        require_as_many(cosines)
        signs = np.ones_like(cosines) if self.encoder.positive else np.where(cosines < 0, -1.0, 1.0)
        pairs = linear_sum_assignment(signs * cosines, maximize=True)
        permutation = np.zeros_like(cosines)
        permutation[pairs] = signs[pairs]
        return Alignment(permutation, (), float((signs * cosines)[pairs].mean()))

    def _read(self, readout: Lazy[CodeReadout], rows: Matrix) -> Array:
        encode = partial(self._unit_codes, alpha=self.encoder.alpha)
        return readout.get()(rows, self.encoder.bounds, encode)

    def _unit_codes(self, rows: Matrix, alpha: float) -> Array:
        targets = self.encoder.targets(rows)
        return self.encoder.problem(alpha).solve_in_threads(targets, self.tol, self.n_jobs)

    def _reordered(self, codes: Array) -> Array:
        return codes @ self.alignment.rotation if self.alignment else codes


def x_code_moments(
    dictionary: Dictionary, views: Sequence[Centered], weights: Array, settings: CodingSettings
) -> CodeMoments:
    """Return the moments with y of codes from X alone, for atoms of length 1 in X."""
    codes = _x_codes(dictionary, views[0].dot(dictionary.filters[0]), settings)
    return CodeMoments.of(codes, views[1:], weights)


def _x_codes(dictionary: Dictionary, targets: Array, settings: CodingSettings) -> Array:
    problem, factors = dictionary.x_problem(settings.transform_alpha, settings.positive)
    return problem.split(targets * factors, 1e-3, 10)[0]


def with_code_moments(
    state: CodingState[object], chunks: Iterable[Rows], settings: CodingSettings
) -> CodingState[object]:
    """Measure, on all the rows, how codes from X alone go with y."""
    dictionary, readout, seen = state.dictionary, None, 0.0
    assert dictionary is not None
    for rows in map(state.stats.clip, chunks):
        weight = rows.weights.sum()
        views, seen = state.stats.centre(rows.views), seen + weight
        new = x_code_moments(dictionary, views, rows.weights[:, None] / weight, settings)
        readout = new if readout is None else CodeMoments.toward(readout, new, weight / seen)
    return replace(state, readout=readout)


class CodeReadouts:
    """The readouts of y that a state's moments give: one of X, and one of its unit codes.

    Unit codes are those of X alone, for atoms whose X parts have length 1.
    """

    def __init__(self, state: CodingState[object], settings: CodingSettings) -> None:
        require_variation(state.stats.samples.n_rows, *(c.variance for c in state.stats.columns))
        if state.dictionary is None or state.readout is None:
            raise NotEnoughData("No block has yet had both X and y vary. Give it more rows.")
        self.stats, self.dictionary, self.moments = state.stats, state.dictionary, state.readout
        self._settings, self._state, mean = settings, state, state.stats.columns[1].mean
        self.classifies = state.labelled and settings.predicts in ("classes", "either")
        self._baseline = log_priors(mean) if self.classifies else mean

    def encoder(self) -> Encoder:
        """Return what codes X."""
        atoms, filters = self.dictionary.atoms[0], self.dictionary.filters[0]
        return Encoder(
            self.stats.bounds[0],
            Projection(self.stats.columns[0].mean, filters),
            atoms.T @ filters,
            self._settings.positive,
            self._settings.transform_alpha,
        )

    def regression(self) -> CodeRegression:
        """Return the least-squares estimate of y from the codes."""
        slopes = np.linalg.solve(self._covariance, self.moments.cross(0).T)
        variance = self.stats.columns[1].variance
        return CodeRegression(self.moments.mean, slopes, self._y_mean, variance)

    def weights(self, held_out: Callable[[], HeldOutScores | None]) -> tuple[float, float]:
        """Return how much the readouts of X's columns and of its codes count."""
        if self._state.linear is None:
            return 0.0, 1.0
        if (scores := held_out()) is None:
            return 1.0, 0.0
        return (
            scores.class_weights(self._baseline) if self.classifies else scores.regression_weights()
        )

    def stacked(self, weights: Lazy[tuple[float, float]]) -> CodeReadout:
        """Return the weighted sum of both readouts."""
        (by_x, by_codes), intercept, linear, coded = weights.get(), self._baseline, None, None
        if by_x:
            centre, found = self._of_x()
            linear = Projection(centre, by_x * found.slopes)
            intercept = intercept + by_x * found.intercept
        if by_codes:
            found = self._of_codes()
            coded = Discriminant(by_codes * found.slopes, by_codes * found.intercept)
        return CodeReadout(linear, coded, intercept)

    def scored_on(self, rows: Rows) -> HeldOutScores:
        """Return what both readouts say of rows that the model has not seen."""
        (x, y), (centre, found) = self.stats.clip(rows).views, self._of_x()
        targets = project(x, self.stats.columns[0].mean, self.dictionary.filters[0])
        coded = self._of_codes()(_x_codes(self.dictionary, targets, self._settings))
        linear, y = project(x, centre, found.slopes) + found.intercept, to_dense(y)
        if self.classifies:
            return HeldOutScores(linear, coded, y, rows.weights)
        unit = inverse_root(self.stats.squared_units(1))
        return HeldOutScores(linear * unit, coded * unit, (y - self._baseline) * unit, rows.weights)

    def _of_codes(self) -> Discriminant:
        """Return what unit codes add to the baseline: log-likelihoods, or numbers."""
        if self.classifies:
            found = Discriminant.of(self._covariance, self.moments.cross(0), self._y_mean)
            return Discriminant(found.slopes, found(-self.moments.mean) - log_priors(self._y_mean))
        regression = self.regression()
        return Discriminant(regression.slopes, regression(0 * self.moments.mean) - self._baseline)

    def _of_x(self) -> tuple[Array, Discriminant]:
        """Return X's mean, and what X less that mean adds to the baseline."""
        moments, units = self._state.linear, floor_units(self.stats, scale=False)[0]
        assert moments is not None
        centre, y_mean = moments.means
        if self.classifies:
            found = moments.discriminant(units)
            return centre, replace(found, intercept=found.intercept - log_priors(y_mean))
        share = self._state.auto_shares[0]
        usual = USUAL_SHARE * variance_floor(self.stats, moments.samples.weight)
        floor = units * (usual if share >= 1 else min(share, usual))
        return centre, Discriminant(moments.regression(floor), y_mean - self._baseline)

    @property
    def _y_mean(self) -> Array:
        """The mean of y over the rows that the moments remember."""
        return self.stats.columns[1].mean + self.moments.products[0][:, -1]

    @property
    def _covariance(self) -> Array:
        covariance, n_rows = self.moments.covariance, self.stats.samples.effective_rows
        ridge = (_READOUT_RIDGE / n_rows + 1e-8) * np.diag(covariance).mean() + 1e-100
        return plus_diagonal(covariance, np.full(len(covariance), ridge))


@stored("coding solution", class_weights="weights")
@dataclass(frozen=True)
class CodingSolution:
    """A trained coder. ``moments`` are those of its unit codes with y.

    ``usage`` is each atom's mean squared code in training. ``weights`` are the readouts'.
    """

    stats: RunningStats
    dictionary: Dictionary
    moments: CodeMoments
    usage: Array | None
    weights: Lazy[tuple[float, float]] | None
    coder: CoderModel

    @classmethod
    def of(
        cls,
        state: CodingState[object],
        settings: CodingSettings,
        held_out: Callable[[], HeldOutScores | None],
    ) -> "CodingSolution":
        """Read a state. ``held_out`` may be costly, and is called only to predict."""
        readout, weights, stacked = CodeReadouts(state, settings), None, None
        if settings.predicts != "nothing":
            weights = Lazy(partial(readout.weights, held_out))
            stacked = Lazy(partial(readout.stacked, weights))
        classifier, regressor = (stacked, None) if readout.classifies else (None, stacked)
        means = tuple(columns.mean for columns in state.stats.columns)
        coder = CoderModel(readout.encoder(), readout.regression(), classifier, regressor, means)
        return cls(state.stats, readout.dictionary, readout.moments, state.usage, weights, coder)

    def model(self, options: Options) -> CoderModel:
        """Return what serves."""
        return self.coder

    def compact(self, model: CoderModel, options: CompactOptions) -> CoderModel:
        """Return ``model`` in some precision, and in an earlier model's order if that is asked."""
        std = np.sqrt(self.stats.columns[0].variance)

        def narrowed(readout: Lazy[CodeReadout]) -> Lazy[CodeReadout]:
            linear = (found := readout.get()).linear
            return Lazy.of(
                replace(found, linear=linear and narrowed_map(linear, std, options.dtype))
            )

        filters, earlier = narrowed_map(model.encoder.filters, std, options.dtype), options.earlier
        return replace(
            model,
            encoder=replace(model.encoder, filters=filters),
            classifier=narrowed(model.classifier)
            if model.classifier and options.classifies
            else None,
            regressor=model.regressor and narrowed(model.regressor),
            alignment=model.matched(self.dictionary.atoms[0], earlier) if earlier else None,
        )

    def reconstruct(self, codes: Array) -> Array:
        """Return the X that some codes stand for."""
        return codes @ self.dictionary.atoms[0].T + self.stats.columns[0].mean

    def paired_targets(self, rows: Rows) -> Array:
        """Return the inner products of paired rows with the atoms."""
        return self.dictionary.targets(self.stats.centre(self.stats.clip(rows).views))

    def importances(self) -> Array:
        """Return the variable importance in projection (VIP) of each column of X."""
        x, y = self.stats.columns
        weights = np.sqrt(x.variance)[:, None] * self.dictionary.filters[0]
        squared = np.square(self.moments.cross(0)) * reciprocal(np.diag(self.moments.covariance))
        return importances(weights, reciprocal(y.variance) @ squared, len(x.mean))
