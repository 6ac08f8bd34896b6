"""One table of what a paper reports about each component."""

from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

import numpy as np

from .._core.linalg import Array
from .._inputs.params import check_verbose, draw_seed
from ..metrics import redundancy, variance_explained
from ._held_out import cross_validate
from ._permutation import run_permutations
from ._refitting import Refitter, Runner
from ._utils import by_component, frame, p_values, table


@dataclass(frozen=True, repr=False, eq=False)
class SummaryResult:
    """The result of :func:`summary`, which prints as a table.

    Attributes
    ----------
    correlations, held_out : ndarray of shape (n_components,)
        The correlations on the training rows, and on the pooled held-out folds.
    p_value : ndarray of shape (n_components,)
        From :func:`permutation_test`.
    x_variance_explained, y_variance_explained : ndarray of shape (n_components,)
        The share of each view's variance in its own score, on the training rows.
    x_redundancy, y_redundancy : ndarray of shape (n_components,)
        Its share in the other view's score.
    """

    correlations: Array
    held_out: Array
    p_value: Array
    x_variance_explained: Array
    y_variance_explained: Array
    x_redundancy: Array
    y_redundancy: Array

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row a component, and a column an attribute."""
        return frame(asdict(self))

    def __repr__(self) -> str:
        return by_component({
            "Training r": self.correlations,
            "Held-out r": self.held_out,
            "p-value": p_values(self.p_value),
            "Variance X": self.x_variance_explained,
            "Variance y": self.y_variance_explained,
            "Redundancy X": self.x_redundancy,
            "Redundancy y": self.y_redundancy,
        }, ".3f")  # fmt: skip


@dataclass(frozen=True, repr=False, eq=False)
class MultiviewSummaryResult:
    """The result of :func:`summary` for several views. It prints a row a component and view.

    Attributes
    ----------
    correlations, held_out : ndarray of shape (n_components,)
        The mean correlation of the linked pairs of views: on the training rows, and held out.
    p_value : ndarray of shape (n_components,)
        From :func:`permutation_test`.
    view_p_value, variance_explained : dict of ndarray of shape (n_components,)
        By view: the p-value for "it is unrelated to the others", and its share of variance.
    held_out_by_pair : dict of ndarray of shape (n_components,)
        The held-out correlation of each linked pair, by the views' names.
    """

    correlations: Array
    held_out: Array
    p_value: Array
    view_p_value: dict[str, Array]
    variance_explained: dict[str, Array]
    held_out_by_pair: dict[tuple[str, str], Array]

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row a component and view."""
        return frame(self._columns(), numbered=False)

    def __repr__(self) -> str:
        columns = self._columns()
        titled = {
            "Component": columns.pop("component"),
            "View": columns.pop("view"),
            "p-value": p_values(columns.pop("p_value")),
            "Variance": columns.pop("variance_explained"),
        }
        for name, values in zip(self.view_p_value, columns.values(), strict=True):
            titled[f"Held-out r, {name}"] = ["" if np.isnan(r) else r for r in values]
        return table(titled, ".3f")

    def _columns(self) -> dict[str, Any]:
        rows = list(product(range(len(self.p_value)), self.view_p_value))
        pairs = self.held_out_by_pair | {(b, a): r for (a, b), r in self.held_out_by_pair.items()}
        return {
            "component": [j + 1 for j, _ in rows],
            "view": [name for _, name in rows],
            "p_value": [self.view_p_value[name][j] for j, name in rows],
            "variance_explained": [self.variance_explained[name][j] for j, name in rows],
        } | {
            f"held_out_{b}": [pairs[a, b][j] if (a, b) in pairs else np.nan for j, a in rows]
            for b in self.view_p_value
        }


def summary(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    cv: Any = 5,
    n_permutations: int = 999,
    random_state: Any = None,
    groups: Any = None,
    permute: str = "auto",
    permutations: Any = None,
    n_jobs: int | None = None,
    verbose: int = 1,
) -> Any:
    """Print each component's correlations, p-value, variance explained and redundancy.

    Parameters
    ----------
    estimator : estimator
        A linear CCA estimator of two or more views, or a pipeline or search that ends in one. It is
        not changed.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The first view.
    y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
        The second view, or class labels. A ``MultiviewCCA`` may do without it.
    cv : int, splitter or iterable, default=5
        As in :func:`cross_validated_correlations`.
    n_permutations : int, default=999
        As in :func:`permutation_test`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the permutations.
    groups : array-like of shape (n_samples,), default=None
        For the folds and the permutations. The correlations and shares are the model's own, so
        they include the groups' means unless those are among its ``confounds``.
    permute : {"auto", "within", "between", "between_same_size", "circular"}, default="auto"
        As in :func:`permutation_test`.
    permutations : array-like of shape (n_permutations, n_samples), default=None
        Your own orders of the rows, likewise.
    n_jobs : int, default=None
        Number of joblib workers.
    verbose : int, default=1
        0 prints nothing, 1 the table, and 2 the progress too.

    Returns
    -------
    result : SummaryResult or MultiviewSummaryResult
        The table's columns.

    Examples
    --------
    >>> from skcca import CanonicalRidge
    >>> from skcca.datasets import make_paired_views
    >>> from skcca.stats import summary
    >>> X, y = make_paired_views(300, 4, 3, correlations=(0.6,), random_state=0)
    >>> result = summary(CanonicalRidge(2), X, y, random_state=0)
    Component  Training r  Held-out r  p-value  ...
    """
    check_verbose(verbose)
    runner, seed = Runner("summary", n_jobs, max(verbose - 1, 0)), draw_seed(random_state)
    refitter = Refitter.of(estimator, X, y, groups, seed)
    folds = cross_validate(refitter, cv, runner)
    test = run_permutations(refitter, n_permutations, permute, permutations, seed, runner)
    shares = variance_explained(refitter.fitted, X, y)
    result: SummaryResult | MultiviewSummaryResult
    if test.view_p_value:
        by_view = test.view_p_value, shares, folds.by_pair
        result = MultiviewSummaryResult(test.correlations, folds.mean, test.p_value, *by_view)
    else:
        columns = refitter.model.canonical_correlations_, folds.mean, test.p_value
        (x_shares, y_shares), crossed = shares, redundancy(refitter.fitted, X, y)
        result = SummaryResult(*columns, x_shares, y_shares, *crossed)
    if verbose:
        print(result)
    return result
