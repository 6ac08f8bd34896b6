"""Canonical correlations on rows that the fit has not seen."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold

from .._core.linalg import Array
from .._inputs.folds import scorable
from .._inputs.params import draw_seed
from .._inspection import paired_scores
from ._refitting import Refitter, Runner, quietly, split
from ._utils import FEWEST_ROWS, by_component, correlations, frame


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidationResult:
    """The result of :func:`cross_validated_correlations`, which prints as a table.

    Attributes
    ----------
    folds : ndarray of shape (n_folds, n_components)
        The correlation of each pair of scores on each fold's test rows.
    mean : ndarray of shape (n_components,)
        Their mean over the folds.
    """

    folds: Array
    mean: Array

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row a component: the mean, then each fold."""
        folds = {f"fold_{number}": fold for number, fold in enumerate(self.folds, 1)}
        return frame({"mean": self.mean, **folds})

    def __repr__(self) -> str:
        lowest, highest = self.folds.min(axis=0), self.folds.max(axis=0)
        return by_component({"Held out": self.mean, "Lowest fold": lowest, "Highest fold": highest})


def cross_validated_correlations(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = 5,
    groups: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> CrossValidationResult:
    """Return each component's correlation on held-out rows.

    The whole estimator is fitted in each fold, with its transformers, searches and confounds.

    Parameters
    ----------
    estimator : estimator
        A linear CCA estimator, or a pipeline or search that ends in one. It is not changed.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The first view.
    y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
        The second view, or class labels.
    cv : int, splitter or iterable, default=5
        A number gives ``GroupKFold`` with ``groups`` (at most a fold a group), ``StratifiedKFold``
        for labels, and otherwise ``KFold``. None of them shuffles. Each test fold needs 3 rows.
        Test rows of a class that training lacked are left out.
    groups : array-like of shape (n_samples,), default=None
        Rows that must stay in one fold, such as a family's.
    n_jobs : int, default=None
        Number of joblib workers.
    verbose : int, default=0
        Above 0, progress is printed.

    Returns
    -------
    result : CrossValidationResult
        The correlations of each fold, and their mean.

    Examples
    --------
    >>> from skcca import CanonicalRidge
    >>> from skcca.datasets import make_paired_views
    >>> from skcca.stats import cross_validated_correlations
    >>> X, y = make_paired_views(500, 4, 3, correlations=(0.6,), random_state=0)
    >>> cross_validated_correlations(CanonicalRidge(2), X, y).folds.shape
    (5, 2)
    """
    runner = Runner("cross_validated_correlations", n_jobs, verbose)
    return cross_validate(Refitter.of(estimator, X, y, groups, draw_seed(None)), cv, runner)


def cross_validate(refitter: Refitter, cv: Any, runner: Runner) -> CrossValidationResult:
    """Fit the estimator in each fold, and correlate its scores on the test rows."""
    if isinstance(cv, int | np.integer) and refitter.group_codes is not None:
        cv = GroupKFold(min(cv, max(refitter.group_codes.max() + 1, 2)))
    splits = [
        (train, scorable(refitter.labels, test, train)) for train, test in split(cv, refitter)
    ]
    job = partial(_fold, refitter.for_refits(), splits, refitter.model.n_components_)
    folds = np.array(runner.map(job, len(splits)))
    return CrossValidationResult(folds, folds.mean(axis=0))


def _fold(refitter: Refitter, splits: list[tuple[Array, Array]], count: int, number: int) -> Array:
    train, test = splits[number]
    if len(test) < FEWEST_ROWS:
        raise ValueError(
            f"Fold {number + 1} has {len(test)} test rows to score, and a correlation needs "
            f"{FEWEST_ROWS}. Use fewer folds, and StratifiedKFold for labels."
        )
    rows = refitter.rows(test)
    x_scores, y_scores = quietly(lambda: paired_scores(refitter.rows(train).fitted, rows.X, rows.y))
    try:
        return correlations(x_scores, y_scores, count)
    except ValueError as error:
        raise ValueError(
            f"A view is constant in the test rows of fold {number + 1}, so they have no "
            "correlation. Shuffle the folds, and use StratifiedKFold for labels."
        ) from error
