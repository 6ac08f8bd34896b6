"""The interface of the estimators whose model is a pair of linear maps."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from .._core.correlation import paired_correlations
from .._core.linalg import Array, Matrix, reciprocal
from .._core.memory import memory_limit
from .._core.projection import Projection, mixed
from .._core.warn import warn
from .._inputs.pairs import PairedData
from .._inputs.params import check_number
from .._inputs.reading import Schema
from .._models.alignment import ReferenceScores
from .._models.linear import LinearModel
from .._solvers.solution import Solution
from .compaction import CompactMixin
from .estimator import SolutionT, StateT, TwoViewEstimator
from .reads import as_output, fitted, on_snapshot

LinearT = TypeVar("LinearT", bound=Solution)
Served = Solution | LinearModel


class PairedScoresMixin(TwoViewEstimator[StateT, SolutionT]):
    """The methods of an estimator that gives each view correlated scores."""

    @abstractmethod
    def _scorer(self, side: int) -> Callable[[Matrix], Array]:
        """Return the map from a block of X (side 0) or of y (side 1) to its scores."""

    def _confound_scorer(self) -> Callable[[Matrix], Array] | None:
        """Return the map from a block of X to what its confounds add to y's scores, if any."""
        return None

    def _correlation(self, X: Any, y: Any, sample_weight: Any) -> float:
        scorers = [self._scorer(0), self._scorer(1)]
        return summed_correlation(scorers, self._read_scored(X, y, sample_weight))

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
            return self._read_x(X).map(self._scorer(0))
        x_view, y_view = self._read_pair(X, y).views
        if (confounds := self._confound_scorer()) is None:
            y_scores = y_view.map(self._scorer(1))
        else:
            y_scores = y_view.map_plus(self._scorer(1), x_view.addend(confounds))
        return x_view.map(self._scorer(0)), as_output(self, y_scores, y)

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
        if self._confound_scorer():
            raise ValueError(
                "The scores of y need the confounds, which are columns of X. Use transform(X, y)."
            )
        return as_output(self, self._read_y(y).map(self._scorer(1)), y)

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
        return self._correlation(X, y, sample_weight)


class BaseCCA(PairedScoresMixin[StateT, LinearT], CompactMixin[StateT, LinearT]):
    """Base of the linear CCA estimators."""

    _aligns_to = "linear model of two views, such as CanonicalRidge"
    correlation_power: float

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("correlation_power", self.correlation_power)

    def _score_factors(self, served: Served) -> Array:
        """Return the factors that take unit-variance scores to the reported ones."""
        check_number("correlation_power", self.correlation_power)
        return abs(served.correlations) ** self.correlation_power

    def _mixing(self, served: Served) -> Array | None:
        """Return those factors, followed by any turn into an earlier model's axes."""
        factors = self._score_factors(served)
        if served.alignment:
            return factors[:, None] * served.alignment.turn
        return factors if self.correlation_power else None

    def _loadings(self, side: int) -> Array:
        view = self._solution.views[side]
        return view.widen(view.loadings)

    def _scorer(self, side: int) -> Projection:
        served: Served = self._served
        key = repr(self.correlation_power)
        return served.reported[side].then_cached(key, lambda: self._mixing(served))

    def _confound_scorer(self) -> Projection | None:
        served: Served = self._served
        own = _confounds_map(served, served.means[0])
        return own and own.then(self._mixing(served))

    def _y_confound_weights(self) -> Array:
        if (own := self._confound_scorer()) is None:
            return np.zeros((0, self._served.width))
        return mixed(own.weights, own.mixing)

    def _correlation(self, X: Any, y: Any, sample_weight: Any) -> float:
        served: Served = self._served
        confounds = _confounds_map(served, served.projections[0].mean)
        data = self._read_scored(X, y, sample_weight)
        return summed_correlation(served.projections, data, confounds)

    def _predictor(self) -> Callable[[Matrix], Array]:
        served: Served = self._served
        (x, y), slopes = served.projections, served.y_slopes
        assert slopes is not None
        return lambda rows: y.widen(slopes @ x(rows).T).T + y.mean

    @property
    def _canonical(self) -> Solution:
        """The solution whose scores have unit variance, and whose regressions are least squares."""
        return self._solution

    def _decider(self) -> Callable[[Matrix], Array]:
        served: Served = self._served
        x, discriminant = served.projections[0], served.discriminant
        assert discriminant is not None
        return lambda rows: discriminant(x(rows))

    def _reconstruct(self, solution: Solution, scores: Array) -> Array:
        x, factors = solution.views[0], reciprocal(self._score_factors(solution))
        return x.widen(solution.regressions[0] * factors @ scores.T).T + x.mean

    def _compact_pair(self, dtype: Any) -> LinearModel:
        return LinearModel.of(self._solution, bool(self._reads_labels()), dtype)

    def _compact_state(self, dtype: Any, earlier: ReferenceScores | None) -> LinearModel:
        pair, solution = self._compact_pair(dtype), self._solution
        return pair.aligned(solution, self._score_factors(solution), earlier) if earlier else pair

    def _linear_scores(self, rows: Sequence[Matrix]) -> list[Array]:
        (x, y), confounds = rows, self._confound_scorer()
        return [self._scorer(0)(x), self._scorer(1)(y) + (confounds(x) if confounds else 0)]

    x_weights_ = fitted(lambda self: self._scorer(0).wide_weights())
    y_weights_ = fitted(lambda self: self._scorer(1).wide_weights())
    x_loadings_ = fitted(lambda self: self._loadings(0))
    y_loadings_ = fitted(lambda self: self._loadings(1))
    canonical_correlations_ = fitted(lambda self: self._served.correlations)
    feature_importances_ = fitted(lambda self: self._canonical.importances())

    @fitted
    def coef_(self) -> Array:
        """See the class docstring."""
        x, y = (served := self._served).projections
        shape = len(y.mean), len(x.mean)
        if 8.0 * shape[0] * shape[1] > memory_limit():
            raise AttributeError(
                f"coef_ would be {shape[0]:,} by {shape[1]:,}, which is too large. Use predict, or "
                "x_weights_."
            )
        if self._reads_labels():
            return x.widen(x.weights @ served.discriminant.slopes).T
        coef = y.widen(served.y_slopes) @ x.widen(x.weights).T
        return coef[0] if self._predicts_vector else coef

    @fitted
    def intercept_(self) -> Array:
        """See the class docstring."""
        predict = self._decider() if self._reads_labels() else self._predictor()
        intercept = predict(np.zeros((1, self.n_features_in_)))[0]
        return intercept[0] if self._predicts_vector else intercept

    @property
    def _predicts_vector(self) -> bool:
        target = self._fitted_model.schema.y
        return target.is_vector and target.classes is None


def _confounds_map(served: Served, x_mean: Array) -> Projection | None:
    found = served.confounds
    return Projection(x_mean, found.y_weights, found.columns) if found else None


def summed_correlation(
    scorers: Sequence[Callable[[Matrix], Array]],
    data: PairedData,
    confounds: Callable[[Matrix], Array] | None = None,
) -> float:
    """Return the sum, over components, of the correlation of the paired scores."""
    parts = []
    for rows in data.chunks():
        x, y = rows.views
        parts.append(
            (scorers[0](x), scorers[1](y) + (confounds(x) if confounds else 0), rows.weights)
        )
    x_scores, y_scores, weights = map(np.concatenate, zip(*parts, strict=True))
    return float(paired_correlations(x_scores, y_scores, weights).sum())


def check_width(n_components: int | None, schema: Schema, n_confounds: int = 0) -> None:
    """Refuse more components than the narrower view has features."""
    x_width, y_width = schema.x.width - n_confounds, schema.y.width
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
        warn_of_forced("k1 and k2")
    warn_if_beyond_rank(solution.width, solution.rank)


def warn_of_forced(ridges: str) -> None:
    """Warn that any data of this shape would correlate perfectly, under these ridges."""
    warn(
        "The views have too many columns for the number of rows, so correlations of 1 are "
        f"forced whatever the data. {ridges} are too small to matter: raise them, give more "
        "rows, or judge the model on held-out rows alone."
    )


def warn_if_beyond_rank(width: int, rank: int) -> None:
    """Warn of components that are zero."""
    if rank < width:
        warn(
            f"n_components={width} is above the rank of the data ({rank}), so "
            f"the last {width - rank} component(s) are zero. Lower n_components."
        )
