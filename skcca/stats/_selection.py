"""Stability selection: how often each column is selected on subsamples of the rows."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit, StratifiedShuffleSplit

from .._core.linalg import Array
from .._inputs.params import check_count, check_number, draw_seed
from .._inputs.targets import read_labels
from .._inspection import FittedView, fitted_views, same_features, selects_columns, unwrap
from ._refitting import Refitter, Runner, quietly
from ._utils import frame, table


@dataclass(frozen=True, repr=False, eq=False)
class SelectionResult:
    """The result of :func:`selection_frequency`. It prints the signature, most frequent first.

    Attributes
    ----------
    frequency : dict of ndarray of shape (n_columns,)
        By view, the share of the refits in which any component used each column.
    selected : dict of ndarray of shape (n_columns,)
        Whether the fit to all the rows uses it. Those columns are the signature.
    names : dict of ndarray of str
        The columns' names.
    """

    frequency: dict[str, Array]
    selected: dict[str, Array]
    names: dict[str, Array]

    def to_frame(self) -> Any:
        """Return a pandas data frame with the columns view, feature, frequency and selected."""
        return frame(self._columns(), numbered=False)

    def __repr__(self) -> str:
        *columns, (_, selected) = self._columns().items()
        return table(
            {name.capitalize(): values[selected].tolist() for name, values in columns}, ".2f"
        )

    def _columns(self) -> dict[str, Array]:
        views = {view: np.full(len(names), view) for view, names in self.names.items()}
        orders = {view: np.argsort(-f, kind="stable") for view, f in self.frequency.items()}
        parts = views, self.names, self.frequency, self.selected
        return {
            heading: np.concatenate([part[view][order] for view, order in orders.items()])
            for heading, part in zip(
                ("view", "feature", "frequency", "selected"), parts, strict=True
            )
        }


def selection_frequency(
    estimator: Any,
    X: Any,
    y: Any = None,
    n_resamples: int = 100,
    random_state: Any = None,
    *,
    train_size: float = 0.5,
    groups: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> SelectionResult:
    """Return a sparse model's signature, and how stable each column's place in it is.

    The whole estimator is fitted on random parts of the rows, as in the stability selection of
    Meinshausen and Bühlmann (2010). Columns that can stand in for each other share their frequency.

    Parameters
    ----------
    estimator : estimator
        A ``SparseCCA`` or ``MultiviewCCA``, or a pipeline or search that ends in one. It is not
        changed. A pipeline's features are matched by name.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The first view, or the views side by side.
    y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
        As in the estimator's ``fit``. Each part keeps the shares of any classes.
    n_resamples : int, default=100
        Number of refits.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the parts.
    train_size : float, default=0.5
        The share of the rows in each part. Larger parts overlap, and so flatter the frequencies.
    groups : array-like of shape (n_samples,), default=None
        If given, whole groups are drawn, whatever their classes.
    n_jobs : int, default=None
        Number of joblib workers. It does not change the result.
    verbose : int, default=0
        Above 0, progress is printed.

    Returns
    -------
    result : SelectionResult
        For every view but labels.

    Examples
    --------
    >>> import numpy as np
    >>> from skcca import SparseCCA
    >>> from skcca.stats import selection_frequency
    >>> X, y = np.random.default_rng(0).standard_normal((2, 200, 30))
    >>> y[:, 7] += X[:, 3]
    >>> selection_frequency(SparseCCA(n_nonzero_x=1, n_nonzero_y=1), X, y, 10, random_state=0)
    View  Feature  Frequency
       X       x3       1.00
       y       y7       1.00
    """
    check_count("n_resamples", n_resamples, minimum=2)
    check_number("train_size", train_size, positive=True, maximum=0.99)
    runner, seed = Runner("selection_frequency", n_jobs, verbose), draw_seed(random_state)
    refitter = Refitter.of(estimator, X, y, groups, seed)
    if not selects_columns(model := unwrap(refitter.fitted)[0]):
        raise TypeError(
            "estimator must be a SparseCCA or a MultiviewCCA, or a Pipeline or search that ends in "
            f"one; got {type(model).__name__}."
        )
    views = {
        name: view for name, view in fitted_views(refitter.fitted).items() if not view.is_labels
    }
    labels = read_labels(refitter.y, "y") if hasattr(model, "classes_") else None
    kind = ShuffleSplit if labels is None else StratifiedShuffleSplit
    splitter = (kind if refitter.groups is None else GroupShuffleSplit)(
        n_resamples, train_size=float(train_size), random_state=seed
    )
    rows = np.zeros(refitter.X.shape[0] if sparse.issparse(refitter.X) else len(refitter.X))
    parts = [train for train, _ in splitter.split(rows, labels, refitter.groups)]
    refitter = refitter.reading_y_as(labelled=labels is not None)

    draws = zip(
        views, *runner.map(partial(_chosen, refitter, views, parts), n_resamples), strict=True
    )
    return SelectionResult(
        {name: np.mean(masks, axis=0) for name, *masks in draws},
        {name: view.selected() for name, view in views.items()},
        {name: view.names for name, view in views.items()},
    )


def _chosen(
    refitter: Refitter, views: dict[str, FittedView], parts: list[Array], number: int
) -> list[Array]:
    found = fitted_views(quietly(refitter.rows(np.sort(parts[number])).fit))
    return [
        same_features(view.names, found[name].names, found[name].selected())
        for name, view in views.items()
    ]
