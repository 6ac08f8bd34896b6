"""The interface of the estimators whose model is a pair of linear maps."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._core.linalg import Array, Matrix, reciprocal
from .._core.warn import warn
from .._inputs.pairs import PairedData
from .._inputs.parameters import check_number
from .._inputs.reading import Schema
from .._solvers.correlation import paired_correlations
from .._solvers.solution import Solution
from .estimator import SolutionT, StateT, TwoViewEstimator, fitted, project

LinearT = TypeVar("LinearT", bound=Solution)


class PairedScoresMixin(TwoViewEstimator[StateT, SolutionT]):
    """The methods of an estimator that gives each view correlated scores."""

    @abstractmethod
    def _scorer(self, side: int) -> Callable[[Matrix], Array]:
        """Return the map from a block of X (side 0) or of y (side 1) to its scores."""

    def transform(self, X: Any, y: Any = None) -> Any:
        """Return the scores of the first view, or of both.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view.
        y : array-like or sparse matrix, default=None
            The second view.

        Returns
        -------
        x_scores or (x_scores, y_scores) : ndarray of shape (n_samples, n_components)
            A pair if ``y`` is given. float32 input gives float32 scores.
        """
        if y is None:
            return self._read_x(X).map(self._scorer(0))
        data = self._read_pair(X, y)
        return data.views[0].map(self._scorer(0)), data.views[1].map(self._scorer(1))

    def transform_y(self, y: Any) -> Array:
        """Return the scores of the second view alone.

        Parameters
        ----------
        y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
            The second view, or class labels.

        Returns
        -------
        y_scores : ndarray of shape (n_samples, n_components)
            One column a component.
        """
        return self._read_y(y).map(self._scorer(1))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the sum, over components, of the correlation of the paired scores.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view, with at least two rows.
        y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
            The second view, or class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights.

        Returns
        -------
        score : float
            At most ``n_components_``. Higher is better.
        """
        scorers = [self._scorer(0), self._scorer(1)]
        return summed_correlation(scorers, self._read_pair(X, y, sample_weight))


class BaseCCA(PairedScoresMixin[StateT, LinearT]):
    """Base of the linear CCA estimators."""

    correlation_power: float

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("correlation_power", self.correlation_power)

    def _score_factors(self, solution: Solution) -> Array:
        """Return the factors that take unit-variance scores to the reported ones."""
        check_number("correlation_power", self.correlation_power)
        return abs(solution.correlations) ** self.correlation_power

    def _scorer(self, side: int) -> Callable[[Matrix], Array]:
        mean, weights = (self.y_mean_, self.y_weights_) if side else (self.x_mean_, self.x_weights_)
        return partial(project, mean=mean, weights=weights)

    def _predictor(self, solution: Solution) -> Callable[[Matrix], Array]:
        x, slopes = solution.views[0], solution.regressions[1].T
        return lambda rows: project(rows, x.mean, x.weights) @ slopes + solution.means[1]

    def _reconstruct(self, solution: Solution, scores: Array) -> Array:
        factors = reciprocal(self._score_factors(solution))
        return scores @ (solution.regressions[0] * factors).T + solution.means[0]

    x_weights_ = fitted(
        lambda self: self._solution.views[0].weights * self._score_factors(self._solution)
    )
    y_weights_ = fitted(
        lambda self: self._solution.views[1].weights * self._score_factors(self._solution)
    )
    x_loadings_ = fitted(lambda self: self._solution.views[0].loadings)
    y_loadings_ = fitted(lambda self: self._solution.views[1].loadings)
    canonical_correlations_ = fitted(lambda self: self._solution.correlations)

    @fitted
    def coef_(self) -> Array:
        """See the class docstring."""
        coef = self._solution.regressions[1] @ self._solution.views[0].weights.T
        return coef[0] if self._predicts_vector else coef

    @fitted
    def intercept_(self) -> Array:
        """See the class docstring."""
        solution = self._solution
        intercept = solution.means[1] - solution.regressions[1] @ (
            solution.means[0] @ solution.views[0].weights
        )
        return intercept[0] if self._predicts_vector else intercept

    @property
    def _predicts_vector(self) -> bool:
        target = self._fitted_model.schema.y
        return target.is_vector and target.classes is None


def summed_correlation(scorers: Sequence[Callable[[Matrix], Array]], data: PairedData) -> float:
    """Return the sum, over components, of the correlation of the paired scores."""
    parts = (
        (scorers[0](rows.views[0]), scorers[1](rows.views[1]), rows.weights)
        for rows in data.chunks()
    )
    return float(paired_correlations(*map(np.concatenate, zip(*parts, strict=True))).sum())


def check_width(n_components: int | None, schema: Schema) -> None:
    """Refuse more components than the narrower view has columns."""
    x_width, y_width = schema.widths
    if n_components is None or n_components <= min(x_width, y_width):
        return
    y_has, hint = f"{y_width} column(s)", ""
    if schema.y.classes is not None:
        y_has = f"{y_width} class(es)"
        hint = " In a stream, name every class with classes= in the first call."
    raise ValueError(
        f"n_components={n_components} is above the maximum of {min(x_width, y_width)}: X has "
        f"{x_width} feature(s) and y has {y_has}. Lower n_components.{hint}"
    )


def warn_if_degenerate(solution: Solution, forced: bool) -> None:
    """Warn of components that the data lack, or of correlations that mean nothing."""
    if forced:
        warn(
            "The views have too many columns for the number of rows, so correlations of 1 are "
            "forced whatever the data. Set k1 and k2 above 0, or give more rows."
        )
    if solution.rank < solution.width:
        warn(
            f"n_components={solution.width} is above the rank of the data ({solution.rank}), so "
            f"the last {solution.width - solution.rank} component(s) are zero. Lower n_components."
        )
