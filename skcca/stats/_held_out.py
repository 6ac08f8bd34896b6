"""Canonical correlations on rows that the fit has not seen."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import f_oneway
from sklearn.model_selection import GroupKFold

from .._core.linalg import Array
from .._core.warn import warn
from .._inputs.folds import scorable
from .._inputs.params import draw_seed
from .._inspection import view_scores
from ._refitting import Refitter, Runner, quietly, split
from ._utils import FEWEST_ROWS, by_component, frame, known_mean, pair_correlations

#: Folds differ if an analysis of variance says so at this level, and the variance between them is
#: this share of that within them.
_SORTED_LEVEL, _SORTED_ODDS = 1e-3, 0.25


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidationResult:
    """The result of :func:`cross_validated_correlations`, which prints as a table.

    Attributes
    ----------
    folds : ndarray of shape (n_folds, n_components)
        The correlation of each pair of scores on each fold's test rows. Among several views, it is
        the mean over the linked pairs.
    mean : ndarray of shape (n_components,)
        Their mean over the folds.
    by_pair : dict of ndarray of shape (n_components,)
        That mean for each linked pair of views, by their names, from the rows that have both.
    """

    folds: Array
    mean: Array
    by_pair: dict[tuple[str, str], Array] = field(default_factory=dict)

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row a component: the mean, then each fold."""
        folds = {f"fold_{number}": fold for number, fold in enumerate(self.folds, 1)}
        return frame({"mean": self.mean, **self._pairs(), **folds})

    def __repr__(self) -> str:
        lowest, highest = self.folds.min(axis=0), self.folds.max(axis=0)
        ends = {"Lowest fold": lowest, "Highest fold": highest}
        return by_component({"Held out": self.mean, **ends, **self._pairs()})

    def _pairs(self) -> dict[str, Array]:
        return {" ~ ".join(pair): r for pair, r in self.by_pair.items() if len(self.by_pair) > 1}


def cross_validated_correlations(
    estimator: Any,
    X: Any,
    y: Any = None,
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
        A linear CCA estimator of two or more views, or a pipeline or search that ends in one. It is
        not changed.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The first view.
    y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
        The second view, or class labels. A ``MultiviewCCA`` may do without it.
    cv : int, splitter or iterable, default=5
        A number gives ``GroupKFold`` with ``groups`` (at most a fold a group), ``StratifiedKFold``
        for labels, and otherwise ``KFold``. None of them shuffles; sorted rows get a warning.
        Each test fold needs 3 rows.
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
    count, pairs = refitter.model.n_components_, refitter.pairs
    found = np.array(
        runner.map(partial(_fold, refitter.for_refits(), splits, pairs, count), len(splits))
    )
    if refitter.groups is None:
        _warn_if_sorted(refitter, [test for _, test in splits])
    folds = known_mean(found, axis=1)
    by_pair = dict(zip(pairs, known_mean(found, axis=0), strict=True))
    return CrossValidationResult(folds, known_mean(folds, axis=0), by_pair)


def _warn_if_sorted(refitter: Refitter, tests: list[Array]) -> None:
    """Warn if the folds are runs of rows, and two views' leading scores differ between them."""
    if len(tests) < 2 or any(np.ptp(test) >= len(test) for test in tests):
        return
    n_sorted = 0
    for scores in quietly(view_scores, refitter.fitted, refitter.X, refitter.y).values():
        parts = [part[~np.isnan(part)] for part in (scores[test, 0] for test in tests)]
        if len(parts := [part for part in parts if part.size]) < 2:
            continue
        result = quietly(f_oneway, *parts)
        odds = result.statistic * (len(tests) - 1) / len(scores)
        n_sorted += bool(result.pvalue < _SORTED_LEVEL and odds > _SORTED_ODDS)
    if n_sorted > 1:
        warn(
            "The rows seem to be sorted, and each fold is a run of them, so it lacks the very "
            "variation that the views share. Unless the rows are a series, use "
            "cv=KFold(shuffle=True)."
        )


def _fold(
    refitter: Refitter,
    splits: list[tuple[Array, Array]],
    pairs: list[tuple[str, str]],
    count: int,
    number: int,
) -> Array:
    train, test = splits[number]
    if len(test) < FEWEST_ROWS:
        raise ValueError(
            f"Fold {number + 1} has {len(test)} test rows to score, and a correlation needs "
            f"{FEWEST_ROWS}. Use fewer folds, and StratifiedKFold for labels."
        )
    rows = refitter.rows(test)
    scores = quietly(lambda: view_scores(refitter.rows(train).fitted, rows.X, rows.y))
    try:
        return pair_correlations(scores, pairs, count)
    except ValueError as error:
        raise ValueError(
            f"A view is constant in the test rows of fold {number + 1}, so they have no "
            "correlation. Shuffle the folds, and use StratifiedKFold for labels."
        ) from error
