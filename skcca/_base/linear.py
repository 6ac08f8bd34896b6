"""The methods of the estimators that give both views scores, and of the linear ones among them."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from .._core.correlation import summed_correlation
from .._core.linalg import Array, reciprocal
from .._core.memory import memory_limit
from .._core.projection import mixed
from .._inputs.pairs import PairedData
from .._inputs.params import READOUTS, check_choice, check_count, check_number
from .._inputs.reading import Schema, check_components
from .._inputs.targets import read_known_target
from .._models.alignment import Spread, earlier_scores
from .._models.linear import LinearModel
from .._models.protocol import PairedModel
from .._solvers.readout import with_readout
from .._solvers.ridge.solution import AUTO_COMPONENTS, NO_ESTIMATE
from .._solvers.solution import Solution
from .._storage.learned import Learned
from .attributes import as_output, fitted, on_snapshot
from .compact import CompactMixin
from .estimator import Estimator, SolutionT, Unavailable
from .task import task_of

LinearT = TypeVar("LinearT", bound=Solution)


class PairedScoresMixin(Estimator[Any, Any, SolutionT]):
    """``transform`` and ``score``, for an estimator whose model is a :class:`PairedModel`."""

    @property
    def _model(self) -> PairedModel:
        return cast(PairedModel, super()._model)

    @on_snapshot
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
            return self._read_x(X).map(self._model.scorers[0])
        (x_view, y_view), model = self._read_pair(X, y).views, self._model
        if model.confound_scorer is None:
            y_scores = y_view.map(model.scorers[1])
        else:
            y_scores = y_view.map_plus(model.scorers[1], x_view.addend(model.confound_scorer))
        return x_view.map(model.scorers[0]), as_output(self, y_scores, y)

    @on_snapshot
    def transform_y(self, y: Any) -> Any:
        """Return the scores of the second view alone.

        Parameters
        ----------
        y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
            The second view, or class labels.

        Returns
        -------
        y_scores : ndarray of shape (n_samples, n_components)
            One column a component.

        Raises
        ------
        ValueError
            If the model has confounds, which are in X. Use ``transform(X, y)``.
        """
        if (model := self._model).confound_scorer:
            raise ValueError(
                "The scores of y need the confounds, which are columns of X. Use transform(X, y)."
            )
        view = read_known_target(y, self._schema.y, type(self).__name__)
        return as_output(self, view.map(model.scorers[1]), y)

    @on_snapshot
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the sum, over components, of the correlation of the paired scores.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view, with at least two rows.
        y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
            The second view, or class labels. Rows of a class that training lacked are left
            out, with a warning.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights.

        Returns
        -------
        score : float
            At most ``n_components_``. Higher is better.
        """
        scores = self._model.canonical_scores
        return summed_correlation(scores, self._read_scored(X, y, sample_weight).chunks())


class LinearMixin(PairedScoresMixin[LinearT], CompactMixin[LinearT]):
    """The weights, loadings and coefficients of an estimator whose solution is linear."""

    _aligns_to = "linear model of two views, such as CanonicalRidge"

    x_weights_ = fitted(lambda self: self._model.scorers[0].wide_weights())
    y_weights_ = fitted(lambda self: self._model.scorers[1].wide_weights())
    x_loadings_ = fitted(lambda self: self._loadings(0))
    y_loadings_ = fitted(lambda self: self._loadings(1))
    canonical_correlations_ = fitted(lambda self: self._model.correlations)
    feature_importances_ = fitted(lambda self: self._solution.importances())

    @fitted
    def coef_(self) -> Array:
        """See the class docstring."""
        model, (x_width, y_width) = self._model, self._schema.widths
        if 8.0 * x_width * y_width > memory_limit():
            raise AttributeError(
                f"coef_ would be {y_width:,} by {x_width:,}, which is too large. Use predict, or "
                "x_weights_."
            )
        if (target := self._schema.y).classifies:
            return model.coefficients(of_classes=True)
        self._require_numbers()
        slopes = model.coefficients(of_classes=False)
        if (amounts := target.amounts) is not None:
            slopes = (amounts - amounts[0])[None] @ slopes
        return slopes[0] if target.is_vector else slopes

    @fitted
    def intercept_(self) -> Array:
        """See the class docstring."""
        model, origin = self._model, np.zeros((1, self._schema.x.width))
        if (target := self._schema.y).classifies:
            return model.decision_function(origin)[0]
        self._require_numbers()
        return target.as_numbers(model.predict(origin))[0]

    @property
    def _model(self) -> LinearModel:
        power = check_number("correlation_power", vars(self).get("correlation_power", 0.0))
        readout = check_choice("readout", vars(self).get("readout", "auto"), READOUTS)
        return cast(LinearModel, super()._model).variant(power, readout)

    def _with_readout(
        self, solution: LinearT, learned: Learned[Any], data: PairedData | None
    ) -> LinearT:
        if solution.corrected:  # a stream's stored solution has its own
            return solution
        return with_readout(solution, task_of(learned, data, vars(self).get("half_life")))

    def _reconstruction(self) -> Callable[[Array], Array]:
        solution, factors = self._solution, reciprocal(self._model.score_factors)
        return lambda scores: solution.reconstruct(scores * factors)

    def _overlap(self, earlier: Any) -> Array:
        view, scorer = self._solution.views[0], earlier._model.scorers[0]
        spread = Spread(0, view.project, view.covariance * self._model.score_factors)
        return earlier_scores([spread], [view.mean], lambda rows: [scorer(rows[0])])[1]

    def _constant_confounds(self) -> Array:
        found = self._model.confounds
        return found.columns[~found.y_weights.any(axis=1)] if found else np.zeros(0, int)

    def _loadings(self, side: int) -> Array:
        view = self._solution.views[side]
        return view.widen(view.loadings)


def components_or_auto(n_components: Any, schema: Schema, n_confounds: int = 0) -> int | None:
    """Check ``n_components``, for the estimators that can choose it."""
    if check_count("n_components", n_components, also=(None, "auto")) == "auto":
        return AUTO_COMPONENTS
    return check_components(n_components, schema, n_confounds)


def expected_correlations_of(estimator: LinearMixin[Any]) -> Array:
    """Return ``expected_correlations_``, for those estimators."""
    if (expected := estimator._solution.expected) is None:
        raise Unavailable(f"{NO_ESTIMATE}.")
    return np.asarray(expected.get())


def confound_positions_of(estimator: LinearMixin[Any]) -> Array:
    """Return ``confounds_``, for the estimators that take confounds."""
    confounds = estimator._model.confounds
    return confounds.columns if confounds else np.zeros(0, int)


def confound_weights_of(estimator: LinearMixin[Any]) -> Array:
    """Return ``y_confound_weights_``, likewise."""
    model = estimator._model
    if (scorer := model.confound_scorer) is None:
        return np.zeros((0, model.width))
    return mixed(scorer.weights, scorer.mixing)
