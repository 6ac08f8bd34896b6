"""The methods of the estimators that give both views scores, and of the linear ones among them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.centered import mixed
from .._core.correlation import summed_correlation
from .._core.linalg import Array, reciprocal
from .._core.memory import memory_limit
from .._inputs.arrays import NumericView
from .._inputs.params import check_count
from .._inputs.reading import Schema, check_components
from .._inputs.targets import read_known_target
from .attributes import as_output, fitted, on_snapshot
from .estimator import Estimator, SolutionT, Unavailable
from .model import LinearModel
from .solution import AUTO_COMPONENTS, NO_ESTIMATE, Solution, pair_importances


class PairedScoresMixin(Estimator[Any, Any, SolutionT]):
    """``transform`` and ``score``, for a model with ``scorers`` and ``canonical_scores``."""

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
        return x_view.map(model.scorers[0]), as_output(self, y_scores(model, x_view, y_view), y)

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


class LinearMixin(PairedScoresMixin[Solution]):
    """The weights, loadings and coefficients of an estimator whose solution is linear."""

    _aligns_to = "linear model of two views, such as CanonicalRidge"

    k1_ = fitted(lambda self: self._solution.ridges[0])
    k2_ = fitted(lambda self: self._solution.ridges[1])
    x_weights_ = fitted(lambda self: self._model.scorers[0].wide_weights())
    y_weights_ = fitted(lambda self: self._model.scorers[1].wide_weights())
    x_loadings_ = fitted(lambda self: self._loadings(0))
    y_loadings_ = fitted(lambda self: self._loadings(1))
    canonical_correlations_ = fitted(lambda self: self._model.correlations)
    feature_importances_ = fitted(lambda self: pair_importances(self._solution))

    @fitted
    def coef_(self) -> Array:
        """See the class docstring."""
        model: LinearModel = self._model
        x_width, y_width = self._schema.widths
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
        model: LinearModel = self._model
        origin = np.zeros((1, self._schema.x.width))
        if (target := self._schema.y).classifies:
            return model.decision_function(origin)[0]
        self._require_numbers()
        return target.as_numbers(model.predict(origin))[0]

    def _reconstruction(self) -> Callable[[Array], Array]:
        solution, factors = self._solution, self._model.factors
        unscaling = reciprocal(factors[0]) if factors else 1.0
        return lambda scores: solution.reconstruct(scores * unscaling)

    def _loadings(self, side: int) -> Array:
        view = self._solution.views[side]
        return view.widen(view.loadings)


def y_scores(model: Any, x_view: NumericView, y_view: NumericView) -> Any:
    """Return y's reported scores, less any confounds in the paired rows of X."""
    if model.confound_scorer is None:
        return y_view.map(model.scorers[-1])
    return y_view.map_plus(model.scorers[-1], x_view.addend(model.confound_scorer))


def components_or_auto(n_components: Any, schema: Schema, n_confounds: int = 0) -> int | None:
    """Check ``n_components``, for the estimators that can choose it."""
    if check_count("n_components", n_components, also=(None, "auto")) == "auto":
        return AUTO_COMPONENTS
    return check_components(n_components, schema, n_confounds)


def _expected_correlations(estimator: LinearMixin) -> Array:
    if (expected := estimator._solution.expected) is None:
        raise Unavailable(f"{NO_ESTIMATE}.")
    return expected.get()


def _confound_positions(estimator: Estimator[Any, Any, Any]) -> Array:
    confounds = estimator._model.confounds
    return np.asarray(confounds.columns) if confounds else np.zeros(0, int)


def y_confound_weights(estimator: Estimator[Any, Any, Any]) -> Array:
    """Return what the centred confounds add to y's reported scores."""
    if (scorer := estimator._model.confound_scorer) is None:
        return np.zeros((0, estimator._model.width))
    return mixed(scorer.weights, scorer.mixing)


# Fitted attributes that only some of the linear estimators have.
SINGULAR_VALUES = fitted(lambda self: self._solution.values)
EXPECTED_CORRELATIONS = fitted(_expected_correlations)
CONFOUNDS, Y_CONFOUND_WEIGHTS = fitted(_confound_positions), fitted(y_confound_weights)
