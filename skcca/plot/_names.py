"""The names of the features that the model at the end of a pipeline sees."""

from typing import Any

from .._inputs.fitted import prepares_views, unwrap


def fitted_names(estimator: Any, view: str) -> Any:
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
