"""The names of the features that the model at the end of a pipeline sees."""

from typing import Any

import numpy as np

from .._core.linalg import Array
from .fitted import prepares_views, unwrap


def feature_names(estimator: Any, view: str, count: int, given: Any = None) -> Array:
    """Return the ``given`` names of ``count`` features, or the fitted ones, or numbered ones."""
    names = _fitted_names(estimator, view) if given is None else given
    if names is None:
        names = [f"{view.lower()}{column}" for column in range(count)]
    if len(names) != count:
        raise ValueError(f"{view} has {count} features, but {len(names)} names were given.")
    return np.array([str(name) for name in names])


def same_features(names: Array, other_names: Array, marks: Array) -> Array:
    """Carry marks, which have a row for each of some other features, over to these."""
    if np.array_equal(names, other_names):
        return marks
    places = {name: place for place, name in enumerate(other_names)}
    padded = np.concatenate([marks, np.zeros_like(marks[:1])])
    return padded[[places.get(name, -1) for name in names]]


def _fitted_names(estimator: Any, view: str) -> Any:
    """Return the names of the final model's features in ``view``, or None if it has none."""
    model, stages = unwrap(estimator)
    if view == "y" and hasattr(model, "classes_"):
        return getattr(estimator, "classes_", model.classes_)
    names = getattr(model, "feature_names_in_" if view == "X" else "y_feature_names_in_", None)
    if names is not None:
        return names
    for stage in stages:
        if prepares_views(stage):
            transformer = stage.x_transformer_ if view == "X" else stage.y_transformer_
        else:
            transformer = stage if view == "X" else None
        if transformer is not None:
            names = _names_out(transformer, names, view)
    return names


def _names_out(transformer: Any, names: Any, view: str) -> Any:
    if hasattr(transformer, "feature_names_in_"):
        names = None
    elif names is None and hasattr(transformer, "n_features_in_"):
        names = [f"{view.lower()}{column}" for column in range(transformer.n_features_in_)]
    try:
        return transformer.get_feature_names_out(names)
    except AttributeError:  # a Pipeline has the method even if one of its steps lacks it
        return None
