"""What the permutation test and the bootstrap share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from .._core.linalg import Array
from .._inputs.fitted import final_step, prepares_views
from .._inputs.parameters import check_jobs, draw_seed
from .._inputs.targets import read_labels


def fit_copy(estimator: Any, X: Any, y: Any, groups: Any) -> tuple[Any, Any, Any]:
    """Fit a clone; return its CCA model, and X and y as they reach that model."""
    copy = clone(estimator)
    grouped = groups is not None and _splits_by_group(copy)
    model, X, y = final_step(copy.fit(X, y, **({"groups": groups} if grouped else {})), X, y)
    if not hasattr(model, "canonical_correlations_") or not hasattr(model, "x_loadings_"):
        raise TypeError(
            "estimator must be one of skcca's linear CCA estimators, or a Pipeline or search "
            f"that ends in one; got {type(model).__name__}."
        )
    if getattr(model, "half_life", None) is not None:
        raise ValueError("Resampling needs rows that count alike. Set half_life=None.")
    return model, X, y


def _splits_by_group(estimator: Any) -> bool:
    if prepares_views(estimator):
        return _splits_by_group(estimator.estimator)
    return "Group" in type(getattr(estimator, "cv", None)).__name__


def group_codes(groups: Any, n_rows: int) -> Array | None:
    """Return each row's group as a number from 0."""
    if groups is None:
        return None
    labels = read_labels(groups, "groups")
    if len(labels) != n_rows:
        raise ValueError(f"groups has {len(labels)} rows, but X has {n_rows}.")
    return np.unique(labels, return_inverse=True)[1]


def repeat(
    draw: Callable[[np.random.Generator], Any], count: int, random_state: Any, n_jobs: Any
) -> list[Any]:
    """Call ``draw`` many times. Each call has its own seed, whatever the number of jobs."""
    check_jobs(n_jobs)
    seed = draw_seed(random_state)
    shares = np.array_split(np.arange(count), min(effective_n_jobs(n_jobs), count))
    parts = Parallel(n_jobs=n_jobs)(delayed(_draw_all)(draw, seed, share) for share in shares)
    return [result for part in parts for result in part]


def _draw_all(draw: Callable[[np.random.Generator], Any], seed: int, numbers: Array) -> list[Any]:
    return [draw(np.random.default_rng([seed, number])) for number in numbers]
