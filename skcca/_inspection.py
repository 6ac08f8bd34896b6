"""Reading a fitted model through pipelines and searches."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ._core.linalg import Array, Matrix, reciprocal
from ._core.matrices import filled, to_dense
from ._core.scatter import Scale
from ._inputs.array_api import on_host
from ._inputs.arrays import PairedData
from ._inputs.containers import in_one_order, read_view
from ._inputs.reading import read_new
from ._inputs.targets import read_known_target
from ._multiview.views import as_given, counts_by_view, read_design, without_unused_text
from ._ridge.problem import PAIR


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
        # A slice keeps the rotations of a StreamingPipeline.
        first = estimator[:-1] if getattr(estimator, "_rotations", None) else Pipeline(head)
        stages, inner = [first] if head else [], estimator[-1]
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
    x_scores, y_scores = (np.asarray(on_host(view), dtype=np.float64) for view in method(X, y))
    return x_scores, y_scores


def view_scores(estimator: Any, X: Any, y: Any) -> dict[str, Array]:
    """Return every view's scores by its name. They are NaN where a row lacks the view."""
    if not has_several_views(unwrap(estimator)[0]):
        return dict(zip("Xy", paired_scores(estimator, X, y), strict=True))
    model, X, y = final_step(estimator, X, y)
    found = model.transform_views(X, y)
    return {name: np.asarray(on_host(scores), dtype=np.float64) for name, scores in found.items()}


def design_of(model: Any) -> Array:
    """Return how much each pair of a model's views counts."""
    return read_design(model.design, list(model.ridge_)) if has_several_views(model) else PAIR


class MeasuredView(NamedTuple):
    """A view's ``rows`` with nothing imputed, and which of them are ``present``.

    A missing cell holds its column's mean, so it says nothing of any other view.
    """

    rows: Matrix
    present: Array

    @classmethod
    def of(cls, rows: Matrix) -> "MeasuredView":
        """Take rows that may have NaN."""
        if filled(rows) is rows:
            return cls(rows, np.ones(rows.shape[0], bool))
        missing = np.isnan(rows := to_dense(rows))
        means = np.nansum(rows, axis=0) * reciprocal((~missing).sum(axis=0))
        return cls(np.where(missing, means, rows), np.asarray(~missing.all(axis=1)))


def measured_views(estimator: Any, X: Any, y: Any) -> tuple[dict[str, MeasuredView], Array]:
    """Return the views that reach one of our linear models, and its confounds."""
    model, X, y = final_step(estimator, X, y)
    X = without_unused_text(X, model._schema) if has_several_views(model) else X
    rows = as_given(read_view(X, "X"))
    confounds = list(confounds_of(model))
    columns = getattr(model, "columns_", {"X": np.delete(np.arange(rows.shape[1]), confounds)})
    views = {name: MeasuredView.of(rows[:, part]) for name, part in columns.items()}
    if y is not None:
        target = read_known_target(y, model._schema.y, type(model).__name__)
        views["y"] = MeasuredView.of(target.take(slice(None)))
    return views, to_dense(rows[:, confounds])


def confounds_of(estimator: Any) -> tuple[int, ...]:
    """Return the positions of the final model's confounds, among the columns that reach it."""
    return tuple(map(int, getattr(unwrap(estimator)[0], "confounds_", ())))


def ridge_scales(model: Any) -> tuple[Scale, ...]:
    """Return the units in which one of our linear models adds each view's ridge."""
    return tuple(model._current_problem(model._trainable).scales)


def read_as_fitted(estimator: Any, X: Any, y: Any) -> PairedData:
    """Return the views that the final model sees, with y coded as it codes it."""
    model, X, y = final_step(estimator, X, y)
    classes = getattr(model, "classes_", None)
    return read_new(X, y, None, "continuous" if classes is None else "labels", classes)[1]


def feature_names(estimator: Any, view: str, count: int, given: Any = None) -> Array:
    """Return the ``given`` names of ``count`` features, or the fitted ones, or numbered ones."""
    names = _fitted_names(estimator, view) if given is None else given
    if names is None:
        names = [f"{view.lower()}{column}" for column in range(count)]
    if len(names) != count:
        raise ValueError(f"{view} has {count} features, but {len(names)} names were given.")
    return np.array([str(name) for name in names])


def same_features(names: Array, other_names: Array, marks: Array) -> Array:
    """Reindex the rows of ``marks`` from ``other_names`` to ``names``. Missing ones are 0."""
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
    if view == "X" and (levels := _labels_with_levels(model)):
        return [":".join(label) for label in levels]
    for stage in stages:
        if prepares_views(stage):
            transformer = stage.x_transformer_ if view == "X" else stage.y_transformer_
        else:
            transformer = stage if view == "X" else None
        if transformer is not None:
            names = _names_out(transformer, names, view)
    return names


def _labels_with_levels(model: Any) -> Any:
    layout = model._schema.x if hasattr(type(model), "_schema") else None
    return layout.labels if layout and layout.top_level else None


def _names_out(transformer: Any, names: Any, view: str) -> Any:
    if hasattr(transformer, "feature_names_in_"):
        names = None
    elif names is None and hasattr(transformer, "n_features_in_"):
        names = [f"{view.lower()}{column}" for column in range(transformer.n_features_in_)]
    try:
        return transformer.get_feature_names_out(names)
    except AttributeError:  # a Pipeline has the method even if one of its steps lacks it
        return None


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
    """Tell a ``MultiviewCCA``. Call :func:`unwrap` first: a pipeline has the method too."""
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
        kept = np.setdiff1d(np.arange(model.n_features_in_), confounds_of(model))
        weights, columns = {"X": model.x_weights_[kept], "y": model.y_weights_}, {"X": kept}
        loadings = {"X": model.x_loadings_[kept], "y": model.y_loadings_}
    else:
        raise TypeError(f"This needs x_loadings_ or loadings_, which {type(model).__name__} lacks.")
    views, x_names = {}, feature_names(estimator, "X", model.n_features_in_, x_names)
    for name, matrix in weights.items():
        side = int(name not in columns)
        positions = np.arange(len(matrix)) if side else columns[name]
        names = (
            feature_names(estimator, "y", len(positions), y_names) if side else x_names[positions]
        )
        if not side and _labels_with_levels(model):
            names = np.array([column.removeprefix(f"{name}:") for column in names.tolist()])
        is_labels = bool(side) and hasattr(model, "classes_")
        views[name] = FittedView(side, positions, names, matrix, loadings[name], is_labels)
    return views


def given_counts(parameters: Mapping[str, Any], views: Mapping[str, FittedView]) -> list[Any]:
    """Return the number of non-zero weights that a model's parameters set for each view."""
    if "n_nonzero" in parameters:
        has_labels = any(view.is_labels for view in views.values())
        return counts_by_view(parameters["n_nonzero"], list(views), has_labels)
    return [parameters.get("n_nonzero_x"), parameters.get("n_nonzero_y")]


def selects_columns(model: Any) -> bool:
    """Tell whether a model is of a kind that can leave columns out."""
    return hasattr(model, "n_nonzero") or hasattr(model, "n_nonzero_x")
