"""Bootstrap intervals for correlations and loadings."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone

from .._core.linalg import Array, pad_columns, reciprocal
from .._core.warn import warn
from .._inputs.folds import scorable
from .._inputs.pairs import PairedData
from .._inputs.params import check_count, check_number, draw_seed
from .._inspection import (
    confounds_of,
    feature_names,
    paired_scores,
    read_as_fitted,
    same_features,
    selects_columns,
    unwrap,
)
from ..metrics._correlation import partial_loadings
from ._refitting import Refitter, Runner, quietly, take
from ._utils import FEWEST_ROWS, by_component, correlations, fisher, frame, unit_columns

#: With fewer independent rows or groups than this, the intervals are too short.
_FEWEST_UNITS = 20
#: The out-of-bag rows' correlation varies this many times as much as that of all the rows would.
_OUT_OF_BAG_VARIANCE = math.e - 1
#: An overfitted model adds this share to the variance. The original fit beats a resample's by at
#: most so many standard deviations. Both come from simulation.
_OVERFIT_VARIANCE, _MOST_GAIN = 0.5, 1.5
#: A resample that cannot be fitted, as when a view is constant, is drawn again this often at most.
_ATTEMPTS = 20


class Interval(NamedTuple):
    """An array of estimates, with the ends of their confidence intervals."""

    estimate: Array
    low: Array
    high: Array


@dataclass(frozen=True, repr=False, eq=False)
class BootstrapResult:
    """The result of :func:`bootstrap`. It prints the correlations as a table.

    Attributes
    ----------
    correlations : Interval
        Arrays of shape (n_components,). ``estimate`` has the training correlations, but ``low``
        and ``high`` bound those on new rows, which for wide views are far lower.
    x_loadings, y_loadings : Interval
        Arrays of shape (n_features or n_targets, n_components).
    confidence_level : float
        The intended coverage of each interval.
    held_out : ndarray of shape (n_components,)
        The median correlation on the rows that each resample left out.
    x_names, y_names : ndarray of str
        The names of the loadings' rows.
    x_selection_frequency, y_selection_frequency : ndarray or None
        For a ``SparseCCA``, the share of the resamples in which each component uses each feature,
        in the loadings' shape.
    """

    correlations: Interval
    x_loadings: Interval
    y_loadings: Interval
    confidence_level: float
    held_out: Array | None = None
    x_names: Array | None = None
    y_names: Array | None = None
    x_selection_frequency: Array | None = None
    y_selection_frequency: Array | None = None

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row for each correlation and each loading.

        Its columns are quantity, feature, component, estimate, low and high. A correlation's
        estimate is the held-out one here, to match its interval. Any selection frequencies have
        rows too, with no interval.
        """
        held_out = self.correlations.estimate if self.held_out is None else self.held_out
        parts = {
            "held-out correlation": ([""], np.array([held_out, *self.correlations[1:]])[:, None]),
            "x loading": (self.x_names, np.array(self.x_loadings)),
            "y loading": (self.y_names, np.array(self.y_loadings)),
        }
        for view, names in (("x", self.x_names), ("y", self.y_names)):
            if (shares := getattr(self, f"{view}_selection_frequency")) is not None:
                no_ends = np.full_like(shares, np.nan)
                parts[f"{view} selection frequency"] = names, np.array([shares, no_ends, no_ends])
        rows = [
            (
                quantity,
                row if names is None else names[row],
                component + 1,
                *ends[:, row, component],
            )
            for quantity, (names, ends) in parts.items()
            for component, row in np.ndindex(ends.shape[:0:-1])
        ]
        headings = "quantity", "feature", "component", *Interval._fields
        return frame(dict(zip(headings, zip(*rows, strict=True), strict=True)), numbered=False)

    def __repr__(self) -> str:
        estimate, low, high = self.correlations
        return by_component({
            "Training": estimate,
            **({} if self.held_out is None else {"Held out": self.held_out}),
            f"{self.confidence_level:.4g} low": low,
            f"{self.confidence_level:.4g} high": high,
        })  # fmt: skip


def bootstrap(
    estimator: Any,
    X: Any,
    y: Any,
    n_resamples: int = 999,
    random_state: Any = None,
    *,
    confidence_level: float = 0.95,
    groups: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> BootstrapResult:
    """Return confidence intervals for canonical correlations and loadings.

    The whole estimator is fitted on each resample, with its transformers and searches. The interval
    of a correlation is for its value on new rows, and comes from the rows that each resample leaves
    out. It reaches below 0 where a component may be noise.

    Loadings get percentile intervals, after each resample's components are matched to the original
    ones in order and sign. In a pipeline they belong to the features of the original fit, which are
    correlated with each resample's scores.

    Parameters
    ----------
    estimator : estimator
        A linear CCA estimator, or a pipeline or search that ends in one. It is not changed. If it
        was fitted on these rows, the intervals are about its own loadings.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The first view.
    y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
        The second view, or class labels.
    n_resamples : int, default=999
        Number of refits.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the resampling.
    confidence_level : float, default=0.95
        Intended coverage of each interval.
    groups : array-like of shape (n_samples,), default=None
        Whole groups, such as subjects with repeated rows, are resampled together.
    n_jobs : int, default=None
        Number of joblib workers. It does not change the result.
    verbose : int, default=0
        Above 0, progress is printed.

    Returns
    -------
    result : BootstrapResult
        Estimates and intervals.

    Examples
    --------
    >>> from skcca import CanonicalRidge
    >>> from skcca.datasets import make_paired_views
    >>> from skcca.stats import bootstrap
    >>> X, y = make_paired_views(500, 4, 3, correlations=(0.6,), random_state=0)
    >>> result = bootstrap(CanonicalRidge(1), X, y, 99, random_state=0)
    >>> result.x_loadings.low.shape
    (4, 1)
    """
    check_count("n_resamples", n_resamples, minimum=2)
    check_number("confidence_level", confidence_level, positive=True, maximum=1.0)
    runner, seed = Runner("bootstrap", n_jobs, verbose), draw_seed(random_state)
    refitter = Refitter.of(estimator, X, y, groups, seed)
    resampler = _Resampler.of(refitter, refitter.reference(estimator))
    if resampler.n_units == 1:
        raise ValueError("groups has a single group, so there is nothing to resample.")
    if resampler.n_units < _FEWEST_UNITS:
        warn(
            f"There are only {resampler.n_units} {'rows' if groups is None else 'groups'} to "
            f"resample. With fewer than {_FEWEST_UNITS}, the intervals may be too short."
        )
    held_out, *draws = zip(*runner.draw(resampler.draw, n_resamples, seed), strict=True)

    model, tails = resampler.model, ((1 - confidence_level) / 2, (1 + confidence_level) / 2)
    training = model.canonical_correlations_
    median, *ends = _held_out_interval(np.array(held_out), training, tails)
    x_ends, y_ends = (np.quantile(view, tails, axis=0) for view in draws[:2])
    return BootstrapResult(
        Interval(training, *ends),
        Interval(model.x_loadings_, *x_ends),
        Interval(model.y_loadings_, *y_ends),
        confidence_level,
        median,
        feature_names(resampler.reference, "X", len(model.x_loadings_)),
        feature_names(resampler.reference, "y", len(model.y_loadings_)),
        *(np.mean(view, axis=0) for view in draws[2:]),
    )


def _held_out_interval(draws: Array, training: Array, tails: tuple[float, float]) -> Array:
    """Return the median and the interval's ends, as ``doc/methods/inference.rst`` derives them."""
    draws = fisher(draws[~np.isnan(draws[:, 0])])
    if len(draws) < 2:  # too few rows were ever left out for an estimate
        return np.array([np.nan, -1.0, 1.0])[:, None] * np.ones_like(training)
    low, median, high = np.quantile(draws, (tails[0], 0.5, tails[1]), axis=0)
    std, optimism = draws.std(axis=0), np.maximum(fisher(training) - median, 0.0)
    overfit = np.minimum(optimism * reciprocal(std), 1.0)
    stretch = np.sqrt((1 + _OVERFIT_VARIANCE * overfit) / _OUT_OF_BAG_VARIANCE)
    gain = np.minimum(optimism / 3, _MOST_GAIN * std)
    ends = median + stretch * (low - median), median + stretch * (high - median) + gain
    return np.tanh([median, *ends])


@dataclass(frozen=True)
class _Resampler:
    """Draws one bootstrap resample, refits on it, and matches the result to the ``reference`` fit.

    ``scores`` are the reference's, and ``units`` has the row or group to which each row belongs.

    A pipeline or search has the ``features`` that reach its model, and its searches' ``folds``.
    A bare model has neither, since it takes a resample as weights. A model that chooses columns has
    each view's feature ``names``, as a resample's fit will call them.
    """

    refitter: Refitter
    reference: Any
    scores: tuple[Array, Array]
    units: Array
    labels: Array | None
    features: PairedData | None
    folds: dict[str, list[tuple[Array, Array]]]
    names: list[Array]

    @classmethod
    def of(cls, refitter: Refitter, reference: Any) -> "_Resampler":
        """Do once what all the resamples share."""
        scores = paired_scores(reference, refitter.X, refitter.y)
        units = np.arange(len(refitter)) if refitter.group_codes is None else refitter.group_codes
        features = None if refitter.is_bare else read_as_fitted(reference, refitter.X, refitter.y)
        folds = {} if refitter.is_bare else quietly(refitter.folds)
        plain = refitter.for_refits()
        names = _names(quietly(lambda: plain.fitted)) if selects_columns(refitter.model) else []
        return cls(
            replace(plain), reference, scores, units, refitter.labels, features, folds, names
        )

    @property
    def model(self) -> Any:
        """The linear model at the end of the reference."""
        return unwrap(self.reference)[0]

    @property
    def n_units(self) -> int:
        """The number of rows or groups in a resample."""
        return int(self.units.max()) + 1

    def draw(self, rng: np.random.Generator) -> tuple[Array, ...]:
        """Return the correlations out of the bag, NaN if it has too few rows, and both loadings.

        For a model that chooses columns, each view's choice follows.
        The correlations keep the resample's own order, since the reference has seen their rows.
        """
        counts, fitted = self._fitted(rng)
        refitter, count = self.refitter, self.scores[0].shape[1]
        rows = scorable(self.labels, np.arange(len(counts)), counts > 0)
        X, y = (
            view if len(rows) == len(counts) else take(view, rows)
            for view in (refitter.X, refitter.y)
        )
        scores = [pad_columns(view[:, :count], count) for view in paired_scores(fitted, X, y)]

        held_out = np.full(count, np.nan)
        if (left_out := counts[rows] == 0).sum() >= FEWEST_ROWS:
            with suppress(ValueError):  # a view is constant on those rows
                held_out = correlations(scores[0][left_out], scores[1][left_out], count)

        # Match the components to the reference's by linear assignment on the scores' correlations.
        pairs = zip(self.scores, scores, strict=True)
        similarity = np.add(*(unit_columns(old[rows]).T @ unit_columns(new) for old, new in pairs))
        places, order = linear_sum_assignment(-abs(similarity))
        signs = np.where(similarity[places, order] < 0, -1.0, 1.0)
        loadings = self._loadings(fitted, [view[counts[rows] > 0] for view in scores], counts)
        matched = [
            pad_columns(part, count)[:, order] for part in (*loadings, *self._selected(fitted))
        ]
        return held_out, matched[0] * signs, matched[1] * signs, *matched[2:]

    def _selected(self, fitted: Any) -> list[Array]:
        """Mark the reference's features that each of a resample's components uses."""
        if not self.names:
            return []
        model = unwrap(fitted)[0]
        marks = [model.x_weights_ != 0, model.y_weights_ != 0]
        marks[0][list(confounds_of(model))] = False
        return list(map(same_features, self.names, _names(fitted), marks))

    def _fitted(self, rng: np.random.Generator) -> tuple[Array, Any]:
        """Return how often each row is drawn, and the estimator that is fitted on those rows."""
        for attempt in range(1, _ATTEMPTS + 1):
            drawn = rng.integers(self.n_units, size=self.n_units)
            counts = np.bincount(drawn, minlength=self.n_units)[self.units]
            try:
                fitted = self._fit(counts)
                break
            except ValueError:
                if attempt == _ATTEMPTS:
                    raise
        return counts, fitted

    def _fit(self, counts: Array) -> Any:
        if self.features is None:
            return self.refitter.fit(sample_weight=counts)
        # All copies of a row stay in the same fold of a search.
        rows = np.repeat(np.arange(len(counts)), counts)
        settings = {}
        for name, folds in self.folds.items():
            moved = ([np.flatnonzero(np.isin(rows, part)) for part in fold] for fold in folds)
            settings[name] = [(train, test) for train, test in moved if len(test)]
        estimator = clone(self.refitter.estimator).set_params(**settings)
        return replace(self.refitter.rows(rows), estimator=estimator).fit()

    def _loadings(self, fitted: Any, scores: list[Array], counts: Array) -> list[Array]:
        """Correlate the reference's features with the scores of the rows that were drawn."""
        if self.features is None:
            return [fitted.x_loadings_, fitted.y_loadings_]
        data = replace(self.features, weights=counts * 1.0).subset(np.arange(len(counts)))
        confounds = confounds_of(self.model)
        return [partial_loadings(data, side, scores[side], confounds)[0] for side in (0, 1)]


def _names(fitted: Any) -> list[Array]:
    model = unwrap(fitted)[0]
    return [
        feature_names(fitted, "X", len(model.x_mean_)),
        feature_names(fitted, "y", len(model.y_mean_)),
    ]
