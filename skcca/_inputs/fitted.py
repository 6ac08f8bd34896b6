"""Reading data the way that an already fitted estimator read it, through its public side."""

import inspect
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._core.linalg import Array
from .containers import in_one_order
from .devices import on_host
from .pairs import PairedData
from .reading import read_new


def prepares_views(estimator: Any) -> bool:
    """Tell a ``TwoViewPipeline``, fitted or not, by its public attributes."""
    return hasattr(estimator, "y_transformer") and hasattr(estimator, "prepare")


def is_sampler(step: Any) -> bool:
    """Tell one of imbalanced-learn's steps, which add or drop training rows."""
    return hasattr(step, "fit_resample")


def unwrap(estimator: Any) -> tuple[Any, list[Any]]:
    """Return the model at the end of searches and pipelines, and the stages before it.

    A stage is the head of a ``Pipeline``, which transforms X, or a ``TwoViewPipeline``, which
    prepares both views. Samplers are left out, since they act in ``fit`` alone. The stages are in
    the order in which data passes them.
    """
    if isinstance(estimator, FrozenEstimator):
        return unwrap(estimator.estimator)
    if hasattr(estimator, "best_estimator_"):
        return unwrap(estimator.best_estimator_)
    if prepares_views(estimator):
        check_is_fitted(estimator)
        stages, inner = [estimator], estimator.estimator_
    elif isinstance(estimator, Pipeline):
        head = [(name, step) for name, step in estimator.steps[:-1] if not is_sampler(step)]
        stages, inner = [Pipeline(head)] if head else [], estimator[-1]
    else:
        return estimator, []
    model, later = unwrap(inner)
    return model, stages + later


def final_step(estimator: Any, X: Any = None, y: Any = None) -> tuple[Any, Any, Any]:
    """Return the model at the end of searches and pipelines, and X and y as they reach it."""
    (model, stages), (X, y) = unwrap(estimator), in_one_order(X, y)
    for stage in stages:
        if prepares_views(stage):
            X, y = stage.prepare(X, y)
        elif X is not None:
            X = stage.transform(X)
    return model, X, y


def paired_scores(estimator: Any, X: Any, y: Any) -> tuple[Array, Array]:
    """Return both views' scores as float64 arrays."""
    model, X, y = final_step(estimator, X, y)
    method = getattr(model, "transform", None)
    if method is None or len(inspect.signature(method).parameters) < 2 or y is None:
        raise TypeError(
            "This needs y, and an estimator whose transform(X, y) returns both views' scores, "
            f"such as CanonicalRidge; got {type(model).__name__}."
        )
    x_scores, y_scores = (np.asarray(on_host(own), dtype=np.float64) for own in method(X, y))
    return x_scores, y_scores


def confounds_of(estimator: Any) -> tuple[int, ...]:
    """Return the positions of the final model's confounds, among the columns that reach it."""
    return tuple(map(int, getattr(unwrap(estimator)[0], "confounds_", ())))


def read_as_fitted(estimator: Any, X: Any, y: Any) -> PairedData:
    """Return the views that the final model sees, with y coded as it codes it."""
    model, X, y = final_step(estimator, X, y)
    classes = getattr(model, "classes_", None)
    return read_new(X, y, None, "continuous" if classes is None else "labels", classes)[1]
