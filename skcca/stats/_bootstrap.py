"""Bootstrap intervals for correlations and loadings."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone

from .._core.linalg import Array, inverse_root
from .._inputs.parameters import check_count, check_number
from .._ridge import CanonicalRidge
from .._ridge_cv import CanonicalRidgeCV
from ._resampling import fit_copy, group_codes, repeat
from ._table import table

#: A resample in which a view is constant is drawn again, this often at most.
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
        Arrays of shape (n_components,).
    x_loadings, y_loadings : Interval
        Arrays of shape (n_features or n_targets, n_components).
    confidence_level : float
        The intended coverage of each interval.
    """

    correlations: Interval
    x_loadings: Interval
    y_loadings: Interval
    confidence_level: float

    def __repr__(self) -> str:
        estimate, low, high = self.correlations
        return table({
            "Component": range(1, len(estimate) + 1),
            "Correlation": estimate,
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
) -> BootstrapResult:
    """Return confidence intervals for canonical correlations and loadings.

    Each resample's components are matched to the original ones, in order and sign, by
    their scores on the original rows. Loadings get percentile intervals. Training
    correlations are biased upward, so they get basic intervals on Fisher's z scale, which
    reflect that bias: with few rows, an interval may lie wholly below its estimate.

    Parameters
    ----------
    estimator : estimator
        A linear CCA estimator, fitted or not; it is not changed. Ridges chosen by a search,
        earlier steps of a Pipeline and the transformers of a TwoViewPipeline are fitted once
        and then stay fixed. Loadings are those of the transformed features.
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
    model, X, y = fit_copy(estimator, X, y, groups)
    if isinstance(model, CanonicalRidgeCV):
        template = CanonicalRidge(scale=model.scale, **model.best_params_)
    else:
        template = clone(model)
    reading = "labels" if hasattr(model, "classes_") else "continuous"
    template.set_params(n_components=model.n_components_, target_type=reading)
    scores = _unit_scores(model, X, y)
    codes = group_codes(groups, model.n_samples_seen_)
    codes = np.arange(model.n_samples_seen_) if codes is None else codes
    if codes.max() == 0:
        raise ValueError("groups has a single group, so there is nothing to resample.")

    draws = repeat(partial(_draw, template, X, y, scores, codes), n_resamples, random_state, n_jobs)
    tails = (1 - confidence_level) / 2, (1 + confidence_level) / 2
    rho, x_ends, y_ends = (np.quantile(part, tails, axis=0) for part in zip(*draws, strict=True))
    estimate = model.canonical_correlations_
    reflected = np.tanh(2 * _fisher(estimate) - _fisher(rho[::-1])).clip(min=0.0)
    return BootstrapResult(
        Interval(estimate, *reflected),
        Interval(model.x_loadings_, *x_ends),
        Interval(model.y_loadings_, *y_ends),
        confidence_level,
    )


def _draw(
    template: Any, X: Any, y: Any, scores: Array, codes: Array, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    model, n_groups = clone(template), codes.max() + 1
    if "random_state" in model.get_params():
        model.set_params(random_state=int(rng.integers(2**31)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # the first fit has given any that matter
        for attempt in range(_ATTEMPTS):
            counts = np.bincount(rng.integers(n_groups, size=n_groups), minlength=n_groups)
            try:
                model.fit(X, y, sample_weight=counts[codes])
                break
            except ValueError:
                if attempt == _ATTEMPTS - 1:
                    raise
        likeness = scores.T @ _unit_scores(model, X, y)
    rows, order = linear_sum_assignment(-abs(likeness))
    signs = np.where(likeness[rows, order] < 0, -1.0, 1.0)
    x_loadings, y_loadings = model.x_loadings_[:, order], model.y_loadings_[:, order]
    return model.canonical_correlations_[order], x_loadings * signs, y_loadings * signs


def _unit_scores(model: Any, X: Any, y: Any) -> Array:
    """Return both views' scores, one above the other, centred and of length 1."""
    scores = np.vstack(
        [part - part.mean(axis=0) for part in map(np.asarray, model.transform(X, y))]
    )
    return scores * inverse_root((scores**2).sum(axis=0))


def _fisher(correlations: Array) -> Array:
    return np.arctanh(np.clip(correlations, -1 + 1e-12, 1 - 1e-12))
