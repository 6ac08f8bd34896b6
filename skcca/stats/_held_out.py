"""Canonical correlations on rows that the fit has not seen."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold

from .._core.linalg import Array, inverse_root, pad_columns
from .._inputs.folds import scorable
from .._inputs.params import draw_seed
from .._inspection import view_scores
from ._refitting import Refitter, Runner, quietly, split
from ._utils import FEWEST_ROWS, by_component, frame, known_mean


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidationResult:
    """The result of :func:`cross_validated_correlations`, which prints as a table.

    Attributes
    ----------
    folds : ndarray of shape (n_folds, n_components)
        The correlation of each pair of scores on each fold's test rows alone, or NaN if they have
        none. Among several views, it is the mean over the linked pairs.
    mean : ndarray of shape (n_components,)
        The correlation on the test rows of all the folds, pooled.
    by_pair : dict of ndarray of shape (n_components,)
        The same for each linked pair of views, by their names, from the rows that have both.
    """

    folds: Array
    mean: Array
    by_pair: dict[tuple[str, str], Array] = field(default_factory=dict)

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row a component: the mean, then each fold."""
        folds = {f"fold_{number}": fold for number, fold in enumerate(self.folds, 1)}
        return frame({"mean": self.mean, **self._pairs(), **folds})

    def __repr__(self) -> str:
        lowest, highest = np.fmin.reduce(self.folds), np.fmax.reduce(self.folds)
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

    The whole estimator is fitted in each fold, with its transformers, searches and confounds. Each
    fold's test scores are centred on the mean of all its rows, and then the folds are pooled. So
    folds that keep the rows in order suit both sorted rows and a series.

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
        for labels, and otherwise ``KFold``. None of them shuffles.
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
        The pooled correlations, and those of each fold.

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
    scatters = np.array(
        runner.map(partial(_fold, refitter.for_refits(), splits, pairs, count), len(splits))
    )
    pooled = _correlations(scatters[:, :, 1].sum(axis=0))
    folds = known_mean(_correlations(scatters[:, :, 0]), axis=1)
    by_pair = dict(zip(pairs, pooled, strict=True))
    return CrossValidationResult(folds, known_mean(pooled, axis=0), by_pair)


def _fold(
    refitter: Refitter,
    splits: list[tuple[Array, Array]],
    pairs: list[tuple[str, str]],
    count: int,
    number: int,
) -> Array:
    """Return each pair of views' scatters on the test rows: about their own mean, and about all."""
    train, test = splits[number]
    rows = refitter.rows(np.concatenate([test, train]))
    scores = quietly(lambda: view_scores(refitter.rows(train).fitted, rows.X, rows.y))
    found = np.zeros((len(pairs), 2, 3, count))
    for (alone, pooled), pair in zip(found, pairs, strict=True):
        both = np.array([pad_columns(scores[name], count) for name in pair])
        known = ~np.isnan(both).any(axis=(0, 2))
        if not (tested := both[:, : len(test)][:, known[: len(test)]]).size:
            continue
        pooled[:] = _scatters(tested - both[:, known].mean(axis=1, keepdims=True))
        if tested.shape[1] >= FEWEST_ROWS:
            tested = tested - tested[:, :1]  # which leaves constant scores at exactly 0
            alone[:] = _scatters(tested - tested.mean(axis=1, keepdims=True))
    return found


def _scatters(centred: Array) -> Array:
    a, b = centred
    return np.sum([a * a, b * b, a * b], axis=1)


def _correlations(scatters: Array) -> Array:
    """Return NaN if a view does not vary, and 0 for a component beyond the rank."""
    aa, bb, ab = np.moveaxis(scatters, -2, 0)
    is_known = (aa * bb).any(axis=-1, keepdims=True)
    return np.where(is_known, (ab * inverse_root(aa * bb)).clip(-1.0, 1.0), np.nan)
