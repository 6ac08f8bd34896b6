"""Predicting y from codes of X alone, and the solution that a trained coder reports."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ..._core.centered import Centered, project
from ..._core.linalg import Array, reciprocal
from ..._core.projection import Projection
from ..._core.rows import Rows
from ..._core.running_stats import RunningStats
from ..._models.alignment import CompactOptions, narrowed_map
from ..._models.coder import CodeClassifier, CodeRegression, CoderModel, Encoder
from ..._models.lda import Discriminant, log_priors
from ..._models.protocol import Lazy
from ..solution import NotEnoughData, importances, require_variation
from .classifier import HeldOutScores
from .covariance import plus_diagonal
from .dictionary import CodeMoments, Dictionary
from .noise import floor_units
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
    for number, rows in enumerate(map(state.stats.clip, chunks)):
        weight = rows.weights.sum()
        views, seen = state.stats.centre(rows.views), seen + weight
        new = x_code_moments(dictionary, views, rows.weights[:, None] / weight, settings)
        readout = new if readout is None else CodeMoments.toward(readout, new, weight / seen)
        if state.labelled and (labels := labels_of(rows.views[1])) is not None:
            rng = np.random.default_rng([settings.seed, number, 3])
            state = replace(state, replay=ReplayBuffer.after(state.replay, rows, labels, rng))
    return replace(state, readout=readout)


class Readout:
    """The regression and the classifiers that a state's moments give.

    They read unit codes: those of X alone, for atoms whose X parts have length 1.
    """

    def __init__(self, state: CodingState[object], settings: CodingSettings) -> None:
        require_variation(state.stats.samples.n_rows, *(c.variance for c in state.stats.columns))
        if state.dictionary is None or state.readout is None:
            raise NotEnoughData("No block has yet had both X and y vary. Give it more rows.")
        self.stats, self.dictionary, self.moments = state.stats, state.dictionary, state.readout
        self._settings, self._class_moments = settings, state.linear
        self._log_priors = log_priors(state.stats.columns[1].mean)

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

    def class_weights(self, held_out: Callable[[], HeldOutScores | None]) -> tuple[float, float]:
        """Return how much the log-likelihoods from X's columns and from its codes count."""
        if self._class_moments is None:
            return 0.0, 1.0
        scores = held_out()
        return scores.best_weights(self._log_priors) if scores else (1.0, 0.0)

    def classifier(self, weights: Lazy[tuple[float, float]]) -> CodeClassifier:
        """Return the weighted sum of both classifiers, if y is one-hot."""
        (by_x, by_codes), intercept, linear, coded = weights.get(), self._log_priors, None, None
        if by_x:
            centre, found = self._linear_discriminant()
            linear = Projection(centre, by_x * found.slopes)
            intercept = intercept + by_x * found.intercept
        if by_codes:
            at_zero = self._coded_likelihoods(np.zeros_like(self.moments.mean))
            coded = Discriminant(by_codes * self._discriminant.slopes, by_codes * at_zero)
        return CodeClassifier(linear, coded, intercept)

    def scored_on(self, rows: Rows, labels: Array) -> HeldOutScores:
        """Return both classifiers' log-likelihoods of rows that the model has not seen."""
        x, (centre, found) = self.stats.bounds[0].clip(rows.views[0]), self._linear_discriminant()
        targets = project(x, self.stats.columns[0].mean, self.dictionary.filters[0])
        coded = self._coded_likelihoods(_x_codes(self.dictionary, targets, self._settings))
        linear = project(x, centre, found.slopes) + found.intercept
        return HeldOutScores(linear, coded, labels, rows.weights)

    def _coded_likelihoods(self, unit_codes: Array) -> Array:
        return self._discriminant(unit_codes - self.moments.mean) - log_priors(self._y_mean)

    def _linear_discriminant(self) -> tuple[Array, Discriminant]:
        """Return X's mean, and the classifier of X less that mean, without its priors."""
        assert self._class_moments is not None
        found = self._class_moments.discriminant(floor_units(self.stats, scale=False)[0])
        centre, priors = self._class_moments.means
        return centre, replace(found, intercept=found.intercept - log_priors(priors))

    @property
    def _y_mean(self) -> Array:
        """The mean of y over the rows that the moments remember."""
        return self.stats.columns[1].mean + self.moments.products[0][:, -1]

    @property
    def _covariance(self) -> Array:
        covariance, n_rows = self.moments.covariance, self.stats.samples.effective_rows
        ridge = (_READOUT_RIDGE / n_rows + 1e-8) * np.diag(covariance).mean() + 1e-100
        return plus_diagonal(covariance, np.full(len(covariance), ridge))

    @cached_property
    def _discriminant(self) -> Discriminant:
        return Discriminant.of(self._covariance, self.moments.cross(0), self._y_mean)


@dataclass(frozen=True)
class CodingSolution:
    """A trained coder. ``moments`` are those of its unit codes with y.

    ``usage`` is each atom's mean squared code in training. One-hot y has ``class_weights``.
    """

    stats: RunningStats
    dictionary: Dictionary
    moments: CodeMoments
    usage: Array | None
    class_weights: Lazy[tuple[float, float]] | None
    coder: CoderModel

    @classmethod
    def of(
        cls,
        state: CodingState[object],
        settings: CodingSettings,
        held_out: Callable[[], HeldOutScores | None],
    ) -> "CodingSolution":
        """Read a state. ``held_out`` may be costly, and is called only for the classifier."""
        readout, weights, classifier = Readout(state, settings), None, None
        if state.labelled and settings.classifies:
            weights = Lazy(partial(readout.class_weights, held_out))
            classifier = Lazy(partial(readout.classifier, weights))
        means = tuple(columns.mean for columns in state.stats.columns)
        coder = CoderModel(readout.encoder(), readout.regression(), classifier, means)
        return cls(state.stats, readout.dictionary, readout.moments, state.usage, weights, coder)

    def model(self) -> CoderModel:
        """Return what serves."""
        return self.coder

    def compact(self, model: CoderModel, options: CompactOptions) -> CoderModel:
        """Return ``model`` in some precision, and in an earlier model's order if that is asked."""
        std, classifier = np.sqrt(self.stats.columns[0].variance), None
        if model.classifier and options.classifies:
            found = model.classifier.get()
            linear = found.linear and narrowed_map(found.linear, std, options.dtype)
            classifier = Lazy.of(replace(found, linear=linear))
        filters, earlier = narrowed_map(model.encoder.filters, std, options.dtype), options.earlier
        return replace(
            model,
            encoder=replace(model.encoder, filters=filters),
            classifier=classifier,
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
