"""Bootstrap intervals for correlations and loadings."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone

from .._core.centered import widened
from .._core.linalg import Array, pad_columns, reciprocal
from .._core.warn import warn
from .._inputs.arrays import PairedData
from .._inputs.folds import scorable
from .._inputs.params import check_count, check_number, draw_seed
from .._inspection import (
    MeasuredView,
    confounds_of,
    feature_names,
    fitted_views,
    measured_views,
    read_as_fitted,
    same_features,
    selects_columns,
    unwrap,
    view_scores,
)
from ..metrics._correlation import partial_loadings, view_loadings
from ._refitting import Refitter, Runner, quietly, take
from ._utils import (
    FEWEST_ROWS,
    by_component,
    fisher,
    frame,
    known_mean,
    pair_correlations,
    unit_columns,
)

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
    loadings, by_pair : dict of Interval, or None
        For a ``MultiviewCCA``: the loadings by view, and the correlations by pair of views, from
        the rows that have them. ``correlations`` is then the mean over those pairs, and
        ``x_loadings`` has the loadings of all the views in X.
    x_weight_ratios, y_weight_ratios : ndarray
        Each weight over its standard deviation in the resamples, in the loadings' shape. PLS users
        read 3 or more as stable. For a ``MultiviewCCA``, X's are a dict by view.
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
    loadings: dict[str, Interval] | None = None
    by_pair: dict[tuple[str, str], Interval] | None = None
    x_weight_ratios: Any = None
    y_weight_ratios: Array | None = None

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
    y: Any = None,
    n_resamples: int = 999,
    random_state: Any = None,
    *,
    confidence_level: float = 0.95,
    groups: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> BootstrapResult:
    """Return confidence intervals for canonical correlations and loadings.

    The whole estimator is fitted on each resample, with its transformers and searches. An
    ``"auto"`` ridge keeps its original value, since repeated rows would mislead it. The interval of
    a correlation is for its value on new rows, and comes from the rows that each resample leaves
    out. It reaches below 0 where a component may be noise.

    Loadings get percentile intervals, after each resample's components are matched to the original
    ones in order and sign. In a pipeline they belong to the features of the original fit, which are
    correlated with each resample's scores.

    Parameters
    ----------
    estimator : estimator
        A linear CCA estimator of two or more views, or a pipeline or search that ends in one. It is
        not changed. If it was fitted on these rows, the intervals are about its own loadings.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The first view.
    y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
        The second view, or class labels. A ``MultiviewCCA`` may do without it.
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
        units = "rows" if refitter.groups is None else "groups"
        warn(
            f"There are only {resampler.n_units} {units} to resample. "
            f"With fewer than {_FEWEST_UNITS}, the intervals may be too short."
        )
    held_out, *draws = map(
        np.array, zip(*runner.draw(resampler.draw, n_resamples, seed), strict=True)
    )
    model, tails = resampler.model, ((1 - confidence_level) / 2, (1 + confidence_level) / 2)
    if refitter.has_several_views:
        by_pair = pair_correlations(resampler.scores, refitter.pairs, model.n_components_)
        training, ones = known_mean(by_pair, axis=0), np.ones(len(refitter))
        estimates = resampler.loadings(model, resampler.scores, ones)
    else:
        training, estimates = model.canonical_correlations_, [model.x_loadings_, model.y_loadings_]
    median, *ends = _held_out_interval(known_mean(held_out, axis=1), training, tails)
    x, y = (Interval(estimates[side], *np.quantile(draws[side], tails, axis=0)) for side in (0, 1))
    x_names, y_names = _names(resampler.reference)
    x_chosen, y_chosen = ((d != 0).mean(axis=0) if resampler.selects else None for d in draws[2:])
    x_ratios, y_ratios = (
        weights * reciprocal(resampled.std(axis=0, ddof=1))
        for weights, resampled in zip(_weights(resampler.reference), draws[2:], strict=True)
    )
    overall = Interval(training, *ends)
    result = BootstrapResult(
        overall, x, y, confidence_level, median, x_names, y_names, x_chosen, y_chosen
    )
    result = replace(result, x_weight_ratios=x_ratios, y_weight_ratios=y_ratios)
    if not refitter.has_several_views:
        return result
    views, pairs = fitted_views(resampler.reference), enumerate(refitter.pairs)
    return replace(
        result,
        x_weight_ratios={name: x_ratios[v.columns] for name, v in views.items() if not v.side},
        loadings={
            name: Interval(*np.array((x, y)[view.side])[:, view.columns])
            for name, view in views.items()
        },
        by_pair={
            pair: Interval(
                by_pair[at], *_held_out_interval(held_out[:, at], by_pair[at], tails)[1:]
            )
            for at, pair in pairs
        },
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

    A pipeline, search or ``MultiviewCCA`` has the model's ``features``, and any search's ``folds``.
    A model that ``is_bare`` takes a resample as weights. ``names`` are those of each view's
    features, as a resample's fit will call them, and the model ``selects`` if it leaves some out.
    """

    refitter: Refitter
    reference: Any
    scores: dict[str, Array]
    pairs: list[tuple[str, str]]
    units: Array
    labels: Array | None
    features: PairedData | tuple[dict[str, MeasuredView], Array] | None
    is_bare: bool
    folds: dict[str, list[tuple[Array, Array]]]
    names: list[Array]
    selects: bool

    @classmethod
    def of(cls, refitter: Refitter, reference: Any) -> "_Resampler":
        """Do once what all the resamples share."""
        scores = view_scores(reference, refitter.X, refitter.y)
        units = np.arange(len(refitter)) if refitter.group_codes is None else refitter.group_codes
        features: Any = None
        if refitter.has_several_views or not refitter.is_bare:
            read = measured_views if refitter.has_several_views else read_as_fitted
            features = read(reference, refitter.X, refitter.y)
        folds = {} if refitter.is_bare else quietly(refitter.folds)
        plain = refitter.for_refits()
        is_whole = getattr(refitter.model, "n_nonzero", True) is None
        selects = selects_columns(refitter.model) and not is_whole
        is_as_given = plain.X is refitter.X and plain.y is refitter.y
        names = _names(reference if is_as_given else quietly(lambda: plain.fitted))
        return cls(
            plain.with_ridges_of(unwrap(reference)[0]),
            reference,
            scores,
            refitter.pairs,
            units,
            refitter.labels,
            features,
            refitter.is_bare,
            folds,
            names,
            selects,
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
        """Return the correlations out of the bag, both views' loadings, and both their weights.

        The correlations keep the resample's own order, since the reference has seen their rows.
        They are NaN if too few rows are out of the bag.
        """
        counts, fitted = self._fitted(rng)
        refitter, count = self.refitter, self.model.n_components_
        rows = scorable(self.labels, np.arange(len(counts)), counts > 0)
        X, y = (
            view if len(rows) == len(counts) else take(view, rows)
            for view in (refitter.X, refitter.y)
        )
        scores = {
            name: pad_columns(view[:, :count], count)
            for name, view in view_scores(fitted, X, y).items()
        }

        held_out = np.full((len(self.pairs), count), np.nan)
        if (left_out := counts[rows] == 0).sum() >= FEWEST_ROWS:
            with suppress(ValueError):  # a view is constant on those rows
                held_out = pair_correlations(
                    {name: view[left_out] for name, view in scores.items()}, self.pairs, count
                )

        # Match the components to the reference's by linear assignment on the scores' correlations.
        pairs = (
            (np.nan_to_num(self.scores[name][rows]), np.nan_to_num(new))
            for name, new in scores.items()
        )
        similarity = np.sum([unit_columns(old).T @ unit_columns(new) for old, new in pairs], axis=0)
        places, order = linear_sum_assignment(-abs(similarity))
        signs = np.where(similarity[places, order] < 0, -1.0, 1.0)
        scores = {name: widened(view, rows, len(counts)) for name, view in scores.items()}
        loadings = self.loadings(fitted, scores, counts)
        weights = map(same_features, self.names, _names(fitted), _weights(fitted))
        return held_out, *(pad_columns(v, count)[:, order] * signs for v in (*loadings, *weights))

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
        if self.is_bare:
            return self.refitter.fit(sample_weight=counts)
        # All copies of a row stay in the same fold of a search.
        rows = np.repeat(np.arange(len(counts)), counts)
        settings = {}
        for name, folds in self.folds.items():
            moved = ([np.flatnonzero(np.isin(rows, part)) for part in fold] for fold in folds)
            settings[name] = [(train, test) for train, test in moved if len(test)]
        estimator = clone(self.refitter.estimator).set_params(**settings)
        return replace(self.refitter.rows(rows), estimator=estimator).fit()

    def loadings(self, fitted: Any, scores: dict[str, Array], counts: Array) -> list[Array]:
        """Correlate the reference's features with some scores, on the rows that were drawn."""
        if self.features is None:
            return [fitted.x_loadings_, fitted.y_loadings_]
        if isinstance(self.features, tuple):
            views, confounds = self.features
            found = {
                name: view_loadings(view, confounds, scores[name], counts * 1.0)[0]
                for name, view in views.items()
            }
            return _by_side(self.reference, found)
        data = replace(self.features, weights=counts * 1.0).subset(np.arange(len(counts)))
        positions, sides = confounds_of(self.model), enumerate(scores.values())
        return [
            partial_loadings(data, side, view[counts > 0], positions)[0] for side, view in sides
        ]


def _by_side(fitted: Any, matrices: dict[str, Array]) -> list[Array]:
    """Gather a matrix for each view into one for all of X's columns, and one for y's."""
    first = next(iter(matrices.values()))
    sides = [np.zeros((len(names), first.shape[1]), first.dtype) for names in _names(fitted)]
    for name, view in fitted_views(fitted).items():
        sides[view.side][view.columns] = matrices[name]
    return sides


def _weights(fitted: Any) -> list[Array]:
    return _by_side(fitted, {name: view.weights for name, view in fitted_views(fitted).items()})


def _names(fitted: Any) -> list[Array]:
    model = unwrap(fitted)[0]
    y_width = len(getattr(model, "y_mean_", ()))
    return [feature_names(fitted, "X", len(model.x_mean_)), feature_names(fitted, "y", y_width)]
