"""MultiviewCCA: components that any number of views share."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from .._base.attributes import as_output, fitted, on_snapshot
from .._base.diagnostics import with_warnings
from .._base.estimator import Learned
from .._base.linear import CONFOUNDS, SINGULAR_VALUES, y_confound_weights, y_scores
from .._base.model import Consensus
from .._base.solution import Solution
from .._base.stream import StreamingEstimator
from .._core.centered import Projection
from .._core.correlation import linked_correlations
from .._core.linalg import Array
from .._core.sufficient_stats import SufficientStatistics
from .._inputs.arrays import NumericView, PairedData
from .._inputs.columns import check_views
from .._inputs.containers import in_one_order
from .._inputs.params import (
    check_choice,
    check_count,
    check_ridge,
    check_scale,
    check_seed,
    fixed_seed,
)
from .._inputs.reading import Schema, read_known, read_scored
from .._ridge.problem import linked_pairs
from .eigensolvers import rank_bound
from .solve import MultiviewProblem, solve_multiview
from .views import (
    as_selected,
    by_view,
    count_table,
    counts_by_view,
    implied_components,
    labelled_values,
    listed_components,
    measured_weights,
    partition_of,
    read_design,
    read_known_several,
    read_several,
    require_same_views,
    screened,
    view_names,
    view_widths,
    without_unused_text,
)


def _may_have_y(estimator: "MultiviewCCA") -> bool:
    if estimator.__sklearn_is_fitted__() and not estimator._schema.y.width:
        raise AttributeError("This model was fitted without y.")
    return True


class MultiviewCCA(StreamingEstimator[MultiviewProblem, SufficientStatistics, Solution]):
    """Canonical correlation analysis of any number of views, with optional labels and sparsity.

    Let ``C`` be the scatter of all the columns, ``D`` its diagonal blocks and ``R`` the ridges.
    ``"sumcor"`` solves ``(C - D) w = value * (D + R) w``, and ``"maxvar"`` solves
    ``C w = value * (D + R) w``. These are the eigenproblem forms of Kettenring's (1971) criteria.
    For two views, ``"sumcor"`` is :class:`CanonicalRidge`.

    :meth:`partial_fit` and :meth:`merge` give the same model as :meth:`fit`. The model is solved
    when it is read, so :meth:`set_params` can change all but ``views``, ``confounds``, ``imputer``
    and ``half_life`` without the data. After fitting, a row may lack whole views.

    Parameters
    ----------
    n_components : int, default=None
        Number of components, at most the width of the second widest view. None takes it from a
        list of counts. Failing that, it is one fewer than the classes of labels, or 1 with counts,
        or the second highest rank of a view. A narrower view's scores then repeat each other.
    views : dict, default=None
        Maps each view's name to its columns in X: names, positions, a slice, a mask or a callable,
        as to ``ColumnTransformer``. Other columns are ignored. Any y is one more view, named "y".
        Where the columns' labels have levels, a name selects by the top one. None makes X one view,
        named "X", unless there are such levels and no y; the top one then names the views.
    ridge : float, "auto", "oas" or dict, default="auto"
        Added to the diagonal of a view's centred scatter matrix. A dict gives one by name, and
        ``"auto"`` to the rest. That is tuned as in :class:`CanonicalRidge`, over the linked pairs,
        or follows :class:`SparseCCA`'s rule if columns are chosen. That rule and ``"oas"`` keep the
        scatter's trace, so that every view counts in full.
    method : {"sumcor", "maxvar"}, default="sumcor"
        The criterion.
    design : array-like of shape (n_views, n_views), default=None
        How much each pair of views counts: symmetric, in the order of ``views`` and then y, or a
        data frame that is labelled by their names. The diagonal is ignored. None is all ones.
    n_nonzero : int, sequence of int or dict, default=None
        How many columns of a view each component uses, as one count or one a component. A dict
        gives those by name. None is all of them, which labels keep unless a dict names "y".
    scale : {"auto", "range"}, bool or dict, default="auto"
        The ridges' units, as in :class:`CanonicalRidge`. A dict gives them by name.
    confounds : column selector, default=None
        Columns of X, in no view, to regress out of every view.
    imputer : estimator, default=None
        Such as ``KNNImputer()``. A clone is fitted on the training rows, and fills their missing
        cells and views, and new rows' missing cells. A view that a new row lacks is never imputed,
        and one that few training rows have counts for less. :meth:`partial_fit` needs a fitted
        imputer, in a ``FrozenEstimator``. Pickles and compact copies keep it, with any training
        rows that it holds.
    n_init : int or "auto", default="auto"
        Number of starts for each component if columns are chosen, as in :class:`SparseCCA`.
    random_state : int, RandomState, Generator or None, default=None
        As in :class:`SparseCCA`.
    half_life : float, default=None
        Number of rows after which a row's weight has halved. None never forgets.
    readout : {"auto", "corrected", "training"}, default="auto"
        How :meth:`predict` and the class probabilities are fitted. ``"corrected"`` stacks ridge
        regressions of y on each view, or on its chosen columns, and on all the views together.
        ``"training"`` is least squares, or discriminant analysis, of the training rows' consensus.
        ``"auto"`` is ``"corrected"`` unless no view of X has a ridge.
    target_type : {"auto", "labels", "continuous"}, default="auto"
        How to read a one-column y. ``"labels"`` one-hot codes it, and makes the model a classifier.
        ``"auto"`` codes text, categories and class numbers too, but only for the features.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_components,)
        The criterion's values. With counts, what each component adds to the earlier ones.
    weights_ : dict of ndarray of shape (n_columns, n_components)
        By view, with rows in its selector's order. They take the centred columns, in the input's
        units, to scores of unit variance.
    loadings_ : dict of ndarray of shape (n_columns, n_components)
        Correlation of each feature with each of its view's scores, given any confounds.
    columns_ : dict of ndarray
        The positions in X of each view's columns.
    correlations_ : ndarray of shape (n_components, n_views, n_views)
        Correlation of the training scores of each pair of views, imputed ones included.
    feature_importances_ : ndarray of shape (n_features,)
        How strongly each column, taken alone, correlates with the linked views' scores, as in
        :class:`CanonicalRidge`. The mean square is 1 within each view; other columns get 0.
    ridge_ : dict of float
        The ridges used.
    confounds_ : ndarray of shape (n_confounds,)
        The confounds' positions in X, in rising order.
    confound_weights_ : dict of ndarray of shape (n_confounds, n_components)
        What the centred confounds add to each view's scores.
    x_mean_, y_mean_ : ndarray
        Column means. Ignored columns get 0.
    n_components_, n_samples_seen_, n_features_in_ : int
        Numbers of components, of rows given and of columns of X.
    classes_ : ndarray
        The classes, if y was one-hot coded.
    feature_names_in_, y_feature_names_in_ : ndarray of str
        Column names, if there were any.

    See Also
    --------
    SparseCCA : The same search for two views, with tests of significance.
    skcca.stats.selection_frequency : How often each column is chosen again in resamples.

    References
    ----------
    - Kettenring (1971), *Canonical analysis of several sets of variables*.
    - Chen, Wiesel, Eldar and Hero (2010), *Shrinkage algorithms for MMSE covariance estimation*:
      the OAS formula.
    - Singh et al. (2016), *DIABLO: multi omics integration for biomarker discovery*: labels as one
      more view of a sparse model with a design.

    Examples
    --------
    >>> import numpy as np
    >>> from skcca import MultiviewCCA
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((300, 60))
    >>> X[:, [0, 25, 59]] += 2 * rng.standard_normal((300, 1))
    >>> views = {"genes": slice(0, 20), "lipids": slice(20, 40), "proteins": slice(40, 60)}
    >>> model = MultiviewCCA(views=views, n_nonzero=1).fit(X)
    >>> {name: np.flatnonzero(weights).tolist() for name, weights in model.weights_.items()}
    {'genes': [0], 'lipids': [5], 'proteins': [19]}
    """

    _merges = _aligns_to = "MultiviewCCA"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        views: Any = None,
        ridge: Any = "auto",
        method: str = "sumcor",
        design: Any = None,
        n_nonzero: Any = None,
        scale: Any = "auto",
        confounds: Any = None,
        imputer: Any = None,
        n_init: int | str = "auto",
        random_state: Any = None,
        half_life: float | None = None,
        readout: str = "auto",
        target_type: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.views = views
        self.ridge = ridge
        self.method = method
        self.design = design
        self.n_nonzero = n_nonzero
        self.scale = scale
        self.confounds = confounds
        self.imputer = imputer
        self.n_init = n_init
        self.random_state = random_state
        self.half_life = half_life
        self.readout = readout
        self.target_type = target_type

    eigenvalues_, confounds_ = SINGULAR_VALUES, CONFOUNDS
    ridge_ = fitted(lambda self: self._by_name(self._solution.ridges))
    weights_ = fitted(
        lambda self: self._by_column(map(Projection.wide_weights, self._model.scorers))
    )
    loadings_ = fitted(
        lambda self: self._by_column(v.widen(v.loadings) for v in self._solution.views)
    )
    feature_importances_ = fitted(lambda self: self._solution.importances)

    @fitted
    def confound_weights_(self) -> dict[str, Array]:
        """See the class docstring."""
        model = self._model
        found = [view.wide_weights()[self.confounds_] for view in model.scorers[: model.n_in_x]]
        return self._by_name(found + [y_confound_weights(self).copy()] * bool(self._schema.y.width))

    @fitted
    def columns_(self) -> dict[str, Array]:
        """See the class docstring."""
        partition = partition_of(self._schema)
        return dict(zip(partition.names, map(np.copy, partition.columns), strict=True))

    @fitted
    def y_mean_(self) -> Array:
        """See the class docstring."""
        _may_have_y(self)
        return np.asarray(self._model.means[1])

    @fitted
    def correlations_(self) -> Array:
        """See the class docstring."""
        consensus: Consensus = self._model.consensus
        gram = consensus.gram.reshape(consensus.mixes.shape * 2)
        return np.einsum("ajbj->jab", gram).clip(-1.0, 1.0)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from rows that have every view, unless there is an ``imputer``, starting afresh.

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
            Labels that the stream may hold. A later call adds any that are new.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights.

        Returns
        -------
        self : object
            The updated estimator. A batch that is refused leaves it as it was.
        """
        if not isinstance(self.imputer, FrozenEstimator | None):
            raise ValueError(
                "partial_fit cannot fit an imputer. Fit it first, and wrap it in "
                "sklearn.frozen.FrozenEstimator."
            )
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
        view, model = self._read_x(X), self._model
        return view.map(model.consensus_scorer if view.is_clean_query() else model.consensus_scores)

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
        model, names = self._model, partition_of(self._schema).names
        X, _, y = in_one_order(X, X, y)  # each view's scores read X again
        x_view, *rest = [self._read_x(X)] if y is None else self._read(read_known, X, y).views

        scores = {
            name: as_output(self, x_view.map(partial(model.x_scores, view)), X)
            for view, name in enumerate(names)
        }
        for y_view in rest:
            scores["y"] = as_output(self, y_scores(model, x_view, y_view), y)
        return scores

    @available_if(_may_have_y)
    def predict(self, X: Any) -> Array:
        """Return the expected y, or for labels the likeliest class, from the views of X.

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

    @on_snapshot
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the sum, over components, of the mean correlation of the linked pairs of views.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The views. Each pair is judged on the rows that have both, if there are two.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            Needed if the model was fitted with it.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights.

        Returns
        -------
        score : float
            At most ``n_components_``. Higher is better.
        """
        model, names = self._model, view_names(self._schema)
        chunks = self._read(read_scored, X, y, sample_weight).chunks()
        parts = [(rows.weights, *model.canonical_scores(rows.views)) for rows in chunks]
        weights, *scores = map(np.concatenate, zip(*parts, strict=True))
        pairs = linked_pairs(read_design(self.design, names))
        return float(linked_correlations(scores, names, pairs, weights).sum())

    def _problem(self, schema: Schema) -> MultiviewProblem:
        names, widths = view_names(schema), view_widths(schema)
        count = listed_components(self.n_components, labelled_values("n_nonzero", self.n_nonzero))
        counts = counts_by_view(self.n_nonzero, names, schema.has_labels)
        selects = any(given is not None for given in counts)
        if count is None and (selects or (schema.has_labels and len(names) > 2)):
            count = min(implied_components(schema), rank_bound(widths))
        if count and count > (most := rank_bound(widths)):
            raise ValueError(
                f"n_components={count} is above the maximum of {most}: no two views have so many "
                "features. Lower n_components."
            )
        for label, ridge in labelled_values("ridge", self.ridge).items():
            check_ridge(label, ridge)
        ridges = tuple(by_view("ridge", self.ridge, names, "auto"))
        scales = zip(by_view("scale", self.scale, names, "auto"), ridges, strict=True)
        design = read_design(self.design, names)
        if check_choice("method", self.method, ("sumcor", "maxvar")) == "maxvar":
            design += np.eye(len(names))
        return MultiviewProblem(
            n_components=count,
            ridges=ridges,
            scales=tuple(check_scale("scale", scale, k == "auto") for scale, k in scales),
            counts=count_table(count, counts, widths) if count and selects else None,
            n_init=check_count("n_init", self.n_init, also=("auto",)),
            random_state=check_seed(self.random_state),
            confounds=schema.confounds or (),
            design=tuple(map(tuple, design.tolist())),
        )

    def _partial_fit(
        self, problem: MultiviewProblem, state: SufficientStatistics | None, data: PairedData
    ) -> Any:
        state = super()._partial_fit(problem, state, data)
        return state if self.imputer is None else state.with_measured(measured_weights(data))

    def _solve(self, problem: MultiviewProblem, learned: Learned[SufficientStatistics]) -> Solution:
        names, columns = view_names(learned.schema), partition_of(learned.schema).columns
        scatter, seed = learned.state.scatter(), fixed_seed(problem.random_state)
        problem = replace(problem, measured=learned.state.measured)
        solution = solve_multiview(scatter, names, columns, problem, seed)
        return with_warnings(solution, "Raise ridge, or lower n_components.")

    def _read_first(
        self, X: Any, y: Any, sample_weight: Any, classes: Any = None
    ) -> tuple[Schema, PairedData]:
        return read_several(
            self.views, self.confounds, self.imputer, X, y, sample_weight, self.target_type, classes
        )

    def _read_later(self, X: Any, y: Any, sample_weight: Any, schema: Schema) -> PairedData:
        data = read_known_several(
            read_known, X, y, sample_weight, schema, type(self).__name__, False
        )
        require_same_views(
            schema, as_selected(schema, self.views, self.confounds, X), "of this batch"
        )
        return data

    def _read(
        self, read: Callable[..., PairedData], X: Any, y: Any, sample_weight: Any = None
    ) -> PairedData:
        schema, owner = self._schema, type(self).__name__
        return self._checked(read_known_several(read, X, y, sample_weight, schema, owner, True))

    def _read_x(self, X: Any) -> NumericView:
        schema = self._schema
        return screened(super()._read_x(without_unused_text(X, schema)), schema, allows_gaps=True)

    def _require_same_columns(self, schema: Schema, other: Schema, whose: str) -> None:
        if bool(schema.y.width) != bool(other.y.width):
            raise ValueError(
                "Only one of the two models was fitted with y. Give both y, or neither."
            )
        super()._require_same_columns(schema, other, whose)
        require_same_views(schema, other, f"in {whose}")
        check_views(self.views)
        if not any(map(callable, [self.confounds, *(self.views or {}).values()])):
            selected = as_selected(schema, self.views, self.confounds, None)
            require_same_views(selected, other, f"in {whose}")

    def _by_name(self, values: Any) -> dict[str, Any]:
        return dict(zip(view_names(self._schema), values, strict=True))

    def _by_column(self, matrices: Iterable[Array]) -> dict[str, Array]:
        """Keep the rows of each view's matrix that are its own columns, in the user's order."""
        orders: list[Any] = [*partition_of(self._schema).columns, slice(None)]
        return self._by_name(m[order].copy() for m, order in zip(matrices, orders, strict=False))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.imputer is not None
        tags.target_tags.required = not hasattr(self.views, "keys") or len(self.views) < 2
        return tags
