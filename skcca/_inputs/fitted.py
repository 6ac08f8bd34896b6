"""Reading data the way that an already fitted estimator read it, through its public side."""

import inspect
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from .._core.linalg import Array
from .pairs import PairedData
from .reading import read_new


def final_step(estimator: Any, X: Any = None) -> tuple[Any, Any]:
    """Return the model at the end of searches and pipelines, and X as it reaches that model."""
    if hasattr(estimator, "best_estimator_"):
        return final_step(estimator.best_estimator_, X)
    if not isinstance(estimator, Pipeline):
        return estimator, X
    if X is not None and len(estimator) > 1:
        X = estimator[:-1].transform(X)
    return final_step(estimator[-1], X)


def paired_scores(estimator: Any, X: Any, y: Any) -> tuple[Array, Array]:
    """Return both views' scores as float64 arrays."""
    model, X = final_step(estimator, X)
    method = getattr(model, "transform", None)
    if method is None or len(inspect.signature(method).parameters) < 2 or y is None:
        raise TypeError(
            "This needs y, and an estimator whose transform(X, y) returns both views' scores, "
            f"such as CanonicalRidge; got {type(model).__name__}."
        )
    x_scores, y_scores = method(X, y)
    return np.asarray(x_scores, dtype=np.float64), np.asarray(y_scores, dtype=np.float64)


def read_as_fitted(estimator: Any, X: Any, y: Any) -> PairedData:
    """Return the views that the final model sees, with y coded as it codes it."""
    model, X = final_step(estimator, X)
    classes = getattr(model, "classes_", None)
    return read_new(X, y, None, "continuous" if classes is None else "labels", classes)[1]
