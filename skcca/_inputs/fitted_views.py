"""The views of a fitted linear model by name, whether it has two or several."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._core.linalg import Array
from .fitted import confounds_of, unwrap
from .names import feature_names
from .per_view import counts_by_view


@dataclass(frozen=True)
class FittedView:
    """A view's ``columns`` in X (side 0) or y (side 1), with a row of each matrix for each."""

    side: int
    columns: Array
    names: Array
    weights: Array
    loadings: Array
    is_labels: bool

    def selected(self, components: Any = slice(None)) -> Array:
        """Mark the columns that any of some components uses."""
        return np.count_nonzero(self.weights[:, components], axis=1) > 0


def has_several_views(model: Any) -> bool:
    """Tell a ``MultiviewCCA``."""
    return hasattr(model, "transform_views")


def fitted_views(estimator: Any, x_names: Any = None, y_names: Any = None) -> dict[str, FittedView]:
    """Return the views of the model at the end of searches and pipelines, without confounds.

    Names that are given, for all the columns of X or of y, replace the fitted ones.
    """
    model = unwrap(estimator)[0]
    check_is_fitted(model)
    if has_several_views(model):
        weights, loadings, columns = model.weights_, model.loadings_, model.columns_
    elif hasattr(model, "x_loadings_"):
        own = np.setdiff1d(np.arange(model.n_features_in_), confounds_of(model))
        weights, columns = {"X": model.x_weights_[own], "y": model.y_weights_}, {"X": own}
        loadings = {"X": model.x_loadings_[own], "y": model.y_loadings_}
    else:
        raise TypeError(f"This needs x_loadings_ or loadings_, which {type(model).__name__} lacks.")
    views, x_names = {}, feature_names(estimator, "X", model.n_features_in_, x_names)
    for name, matrix in weights.items():
        side = int(name not in columns)
        own = np.arange(len(matrix)) if side else columns[name]
        names = feature_names(estimator, "y", len(own), y_names) if side else x_names[own]
        is_labels = bool(side) and hasattr(model, "classes_")
        views[name] = FittedView(side, own, names, matrix, loadings[name], is_labels)
    return views


def given_counts(parameters: Mapping[str, Any], views: Mapping[str, FittedView]) -> list[Any]:
    """Return what a model's parameters say of each view's count of columns."""
    if "n_nonzero" in parameters:
        has_labels = any(view.is_labels for view in views.values())
        return counts_by_view(parameters["n_nonzero"], list(views), has_labels)
    return [parameters.get("n_nonzero_x"), parameters.get("n_nonzero_y")]


def selects_columns(model: Any) -> bool:
    """Tell whether a model is of a kind that can leave columns out."""
    return hasattr(model, "n_nonzero") or hasattr(model, "n_nonzero_x")
