"""The interface of an estimator whose X holds several views, and whose y may be left out."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from .._core.linalg import Array, Matrix
from .._core.sufficient_stats import SufficientStatistics
from .._inputs.arrays import NumericView
from .._inputs.pairs import PairedData
from .._inputs.reading import Schema, read_known
from .._inputs.views import (
    as_selected,
    partition_of,
    read_known_several,
    read_several,
    require_same_views,
    screened,
    view_names,
    without_unused_text,
)
from .._models.alignment import ReferenceScores
from .._models.multiview import MultiviewModel
from .._solvers.multiview.dispatch import MultiviewSolution
from .compaction import CompactMixin
from .reads import as_output, fitted, on_snapshot
from .summarised import SummarisedEstimator


def _may_have_y(estimator: "SeveralViewsEstimator") -> bool:
    if "_model" in vars(estimator) and not estimator._model.schema.y.width:
        raise AttributeError("This model was fitted without y.")
    return True


class SeveralViewsEstimator(
    CompactMixin[SufficientStatistics, MultiviewSolution], SummarisedEstimator[MultiviewSolution]
):
    """Reads the views, and maps rows that may lack some of them."""

    _merges = _aligns_to = "MultiviewCCA"
    views: Any
    confounds: Any

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from rows that have every view, starting afresh.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The views, side by side.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            One more view, or class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. A weight of 2 counts a row twice.

        Returns
        -------
        self : object
            The fitted estimator. After an error it is as it was before the call.
        """
        return super().fit(X, y, sample_weight)

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learn from one more batch, of any number of rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The views, side by side.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            One more view, or class labels. Give it in every batch, or in none.
        classes : array-like of shape (n_classes,), default=None
            Every label that the stream will hold, if the first batch lacks some of them.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights.

        Returns
        -------
        self : object
            The updated estimator. A batch that is refused leaves it as it was.
        """
        return super().partial_fit(X, y, classes, sample_weight)

    @on_snapshot
    def transform(self, X: Any) -> Array:
        """Return the consensus of X's views. y has no part in it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The views. A row whose cells in a view are all NaN gets the consensus of the others.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_components)
            The sum of the views' scores, each weighted by its part in the eigenvector. It has unit
            variance on the training rows, whichever views are left out.
        """
        view, maps = self._read_x(X), self._maps
        if view.is_clean_query():
            turn = maps.alignment.turn if maps.alignment else None
            return view.map(maps.reported.whole.then_cached(None, lambda: turn))
        return view.map(lambda rows: maps.turned(maps.reported.consensus(rows)))

    @on_snapshot
    def transform_views(self, X: Any, y: Any = None) -> dict[str, Array]:
        """Return each view's own scores.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The views.
        y : array-like or sparse matrix, default=None
            If given, its scores are returned too, under "y".

        Returns
        -------
        scores : dict of ndarray of shape (n_samples, n_components)
            By the views' names. They are NaN for a row that lacks the view.
        """
        maps, names = self._maps, partition_of(self._fitted_model.schema).names
        x_view, *rest = [self._read_x(X)] if y is None else self._read(read_known, X, y).views

        def turned(function: Callable[[Matrix], Array]) -> Callable[[Matrix], Array]:
            return lambda rows: maps.turned(function(rows))

        scores = {
            name: as_output(self, x_view.map(turned(partial(maps.reported.scores, a))), X)
            for a, name in enumerate(names)
        }
        for y_view in rest:
            added = x_view.addend(turned(partial(maps.reported.confounds_part, -1)))
            own = y_view.map_plus(turned(maps.reported.projections[-1]), added)
            scores["y"] = as_output(self, own, y)
        return scores

    @available_if(_may_have_y)
    def predict(self, X: Any) -> Array:
        """Return the expected y, or for labels the likeliest class, from the consensus.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The views. Rows that lack some get the readout that the training rows give without them.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            In the units and shape of the y that was fitted. Classes are always 1-D.
        """
        return super().predict(X)

    @property
    def _maps(self) -> MultiviewModel:
        maps: MultiviewModel = self._served if self._is_compact else self._solution.maps
        return maps

    def _predictor(self) -> Callable[[Matrix], Array]:
        return self._maps.expected_y

    def _decider(self) -> Callable[[Matrix], Array]:
        return self._maps.decisions

    def _compact_state(self, dtype: Any, earlier: ReferenceScores | None) -> MultiviewModel:
        return self._solution.compact(dtype, earlier)

    def _linear_scores(self, rows: Sequence[Matrix]) -> list[Array]:
        return list(map(self._maps.turned, self._maps.reported.all_scores(rows)))

    def _reconstruct(self, solution: MultiviewSolution, scores: Array) -> Array:
        return solution.reconstructed(scores)

    def _read_first(
        self, X: Any, y: Any, sample_weight: Any, classes: Any = None
    ) -> tuple[Schema, PairedData]:
        return read_several(
            self.views, self.confounds, X, y, sample_weight, self.target_type, classes
        )

    def _read_later(self, X: Any, y: Any, sample_weight: Any) -> PairedData:
        data = self._read(read_known, X, y, sample_weight, allows_gaps=False)
        schema = self._model.schema
        require_same_views(
            schema, as_selected(schema, self.views, self.confounds, X), "of this batch"
        )
        return data

    def _read(
        self,
        read: Callable[..., PairedData],
        X: Any,
        y: Any,
        sample_weight: Any = None,
        allows_gaps: bool = True,
    ) -> PairedData:
        schema, owner = self._fitted_model.schema, type(self).__name__
        return read_known_several(read, X, y, sample_weight, schema, owner, allows_gaps)

    def _read_x(self, X: Any) -> NumericView:
        schema = self._fitted_model.schema
        return screened(super()._read_x(without_unused_text(X, schema)), schema, allows_gaps=True)

    def _require_same_columns(self, own: Schema, other: Schema, whose: str) -> None:
        if bool(own.y.width) != bool(other.y.width):
            raise ValueError(
                "Only one of the two models was fitted with y. Give both y, or neither."
            )
        super()._require_same_columns(own, other, whose)
        require_same_views(own, other, f"in {whose}")
        if not any(map(callable, [self.confounds, *(self.views or {}).values()])):
            selected = as_selected(own, self.views, self.confounds, None)
            require_same_views(selected, other, f"in {whose}")

    def _by_name(self, values: Any) -> dict[str, Any]:
        return dict(zip(view_names(self._fitted_model.schema), values, strict=True))

    def _by_column(self, matrices: Iterable[Array]) -> dict[str, Array]:
        """Return a matrix of each view, with a row for each of its columns in the user's order."""
        orders: list[Any] = [*partition_of(self._fitted_model.schema).columns, slice(None)]
        parts = zip(self._maps.projections, matrices, orders, strict=False)
        return self._by_name(view.widen(matrix)[own].copy() for view, matrix, own in parts)

    weights_ = fitted(
        lambda self: self._by_column(self._maps.turned(p.weights) for p in self._maps.projections)
    )
    loadings_ = fitted(lambda self: self._by_column(v.loadings for v in self._solution.views))
    confounds_ = fitted(lambda self: self._maps.confounds)
    confound_weights_ = fitted(
        lambda self: self._by_name(self._maps.turned(w.copy()) for w in self._maps.confound_weights)
    )

    @fitted
    def columns_(self) -> dict[str, Array]:
        """See the class docstring."""
        partition = partition_of(self._fitted_model.schema)
        return dict(zip(partition.names, map(np.copy, partition.columns), strict=True))

    @fitted
    def y_mean_(self) -> Array:
        """See the class docstring."""
        _may_have_y(self)
        return self._maps.means[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = not hasattr(self.views, "keys") or len(self.views) < 2
        return tags
