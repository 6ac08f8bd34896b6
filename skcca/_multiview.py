"""MultiviewCCA: components that any number of views share."""

import pickle
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ._base.cca import warn_if_beyond_rank, warn_of_forced
from ._base.estimator import Model
from ._base.reads import fitted, on_snapshot
from ._base.selection import SelectionMixin, implied_components, warn_of_search
from ._base.several import SeveralViewsEstimator
from ._core.correlation import linked_correlations
from ._core.linalg import Array
from ._core.sufficient_stats import SufficientStatistics
from ._core.warn import warn
from ._inputs.columns import check_views
from ._inputs.params import check_choice, check_number
from ._inputs.reading import Schema, read_scored
from ._inputs.views import (
    by_view,
    count_table,
    counts_by_view,
    labelled_values,
    listed_components,
    partition_of,
    read_design,
    view_names,
    view_widths,
)
from ._solvers.multiview.criterion import linked_pairs
from ._solvers.multiview.dispatch import MultiviewProblem, MultiviewSolution, solve_multiview


class MultiviewCCA(SelectionMixin, SeveralViewsEstimator):
    """Canonical correlation analysis of any number of views, with optional labels and sparsity.

    Let ``C`` be the scatter of all the columns, ``D`` its diagonal blocks and ``R`` the ridges.
    ``"sumcor"`` solves ``(C - D) w = value * (D + R) w``, and ``"maxvar"`` solves
    ``C w = value * (D + R) w``. These are the eigenproblem forms of Kettenring's (1971) criteria.
    For two views, ``"sumcor"`` is :class:`CanonicalRidge`.

    :meth:`partial_fit` and :meth:`merge` give the same model as :meth:`fit`. The model is solved
    when it is read, so :meth:`set_params` can change all but ``views``, ``confounds`` and
    ``half_life`` without the data. After fitting, a row may lack whole views.

    Parameters
    ----------
    n_components : int, default=None
        Number of components, at most the width of the narrowest view in X. None takes it from a
        list of counts. Failing that, it is one fewer than the classes of labels, or 1 with counts,
        or as many as the ranks allow.
    views : dict, default=None
        Maps each view's name to its columns in X: names, positions, a slice, a mask or a callable,
        as to ``ColumnTransformer``. Other columns are ignored. None makes X one view, named "X".
        Any y is one more view, named "y".
    ridge : float, "auto" or dict, default=1.0
        Added to the diagonal of a view's centred scatter matrix. A dict gives one by name, and 1
        to the rest. ``"auto"`` shrinks the scatter instead, by :class:`SparseCCA`'s rule, and
        keeps its trace, so that no view loses its say.
    method : {"sumcor", "maxvar"}, default="sumcor"
        The criterion.
    design : array-like of shape (n_views, n_views), default=None
        How much each pair of views counts: symmetric, in the order of ``views`` and then y, or a
        data frame that is labelled by their names. The diagonal is ignored. None is all ones.
    n_nonzero : int, sequence of int or dict, default=None
        How many columns of a view each component uses, as one count or one a component. A dict
        gives those by name. None is all of them, which labels keep unless a dict names "y".
    scale : bool, default=False
        Whether to standardise the columns (ddof=1) first.
    confounds : column selector, default=None
        Columns of X, in no view, to regress out of every view.
    n_init : int or "auto", default="auto"
        Number of starts for each component if columns are chosen, as in :class:`SparseCCA`.
    random_state : int, RandomState, Generator or None, default=None
        As in :class:`SparseCCA`.
    half_life : float, default=None
        Number of rows after which a row's weight has halved. None never forgets.
    target_type : {"auto", "labels", "continuous"}, default="auto"
        How to read a one-column y. Labels are one-hot coded.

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
        Correlation of the training scores of each pair of views.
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
        The classes, if y was read as labels.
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
      the OAS formula, for the part of ``"auto"`` that concerns the whole view.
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

    def __init__(
        self,
        n_components: int | None = None,
        *,
        views: Any = None,
        ridge: Any = 1.0,
        method: str = "sumcor",
        design: Any = None,
        n_nonzero: Any = None,
        scale: bool = False,
        confounds: Any = None,
        n_init: int | str = "auto",
        random_state: Any = None,
        half_life: float | None = None,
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
        self.n_init = n_init
        self.random_state = random_state
        self.half_life = half_life
        self.target_type = target_type

    eigenvalues_ = fitted(lambda self: self._solution.eigenvalues)
    ridge_ = fitted(lambda self: self._by_name(self._solution.ridges))

    @fitted
    def correlations_(self) -> Array:
        """See the class docstring."""
        gram = self._maps.gram.reshape(self._maps.mixes.shape * 2)
        return np.einsum("ajbj->jab", gram).clip(-1.0, 1.0)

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
        maps, names = self._maps, view_names(self._fitted_model.schema)
        chunks = self._read(read_scored, X, y, sample_weight).chunks()
        parts = [(rows.weights, *maps.all_scores(rows.views)) for rows in chunks]
        weights, *scores = map(np.concatenate, zip(*parts, strict=True))
        pairs = linked_pairs(read_design(self.design, names))
        return float(linked_correlations(scores, names, pairs, weights).sum())

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_search()
        check_views(self.views)
        check_choice("method", self.method, ("sumcor", "maxvar"))
        for label, ridge in labelled_values("ridge", self.ridge).items():
            check_number(label, ridge, finite=False, also=("auto",))
        listed_components(self.n_components, labelled_values("n_nonzero", self.n_nonzero))

    def _solve_key(self) -> Any:
        plain = self.n_components, self.ridge, self.method, self.n_nonzero, self.scale, self.n_init
        return repr((plain, self.random_state)), pickle.dumps(self.design)

    def _check_schema(self, schema: Schema) -> None:
        self._problem(schema)

    def _problem(self, schema: Schema) -> MultiviewProblem:
        names, widths = view_names(schema), view_widths(schema)
        counts = counts_by_view(self.n_nonzero, names, schema.y.classes is not None)
        selects = any(count is not None for count in counts)

        most, narrowest = min((widths[view], names[view]) for view in _bounding(schema))
        count = listed_components(self.n_components, labelled_values("n_nonzero", self.n_nonzero))
        if count is None and (selects or (schema.y.classes is not None and len(names) > 2)):
            count = min(implied_components(schema), most)
        if count and count > most:
            raise ValueError(
                f"n_components={count} is above the maximum of {most}: the view {narrowest!r} has "
                f"{most} feature(s). Lower n_components."
            )
        return MultiviewProblem(
            by_view("ridge", self.ridge, names, 1.0),
            self.scale,
            read_design(self.design, names) + np.eye(len(names)) * (self.method == "maxvar"),
            count,
            count_table(count, counts, widths) if count and selects else None,
            self.n_init,
            self._seed(),
            _bounding(schema),
        )

    def _solve(self, model: Model[SufficientStatistics]) -> MultiviewSolution:
        self._check_parameters()
        schema, problem = model.schema, self._problem(model.schema)
        names, columns = view_names(schema), partition_of(schema).columns
        solution = solve_multiview(
            model.state.scatter(), names, columns, schema.confounds or (), problem
        )
        found = solution.found
        if problem.counts is not None:
            warn_of_search(found, "ridge")
        elif found.forced:
            warn_of_forced("The values of ridge")
        if not found.converged:
            message = "The iterative solver did not converge. Raise ridge, or lower n_components."
            warn(message, ConvergenceWarning)
        warn_if_beyond_rank(solution.width, len(found.values))
        return solution


def _bounding(schema: Schema) -> range:
    """Return the views that limit the number of components: X's, and y if it is one of two."""
    return range(max(len(partition_of(schema).names), 2))
