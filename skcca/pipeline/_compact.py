"""Compact copies of pipelines, aligned through transformers that may have changed."""

from collections.abc import Sequence
from copy import deepcopy
from pickle import PicklingError
from typing import Any

import joblib
import numpy as np
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin, clone
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.validation import check_is_fitted

from .._base.alignment import ReferenceScores
from .._base.attributes import with_own_requests
from .._base.estimator import Estimator
from .._core.linalg import Array, Matrix
from .._core.matrices import to_dense
from .._core.warn import silence
from .._inspection import prepares_views
from ._steps import gives_one_hot, is_fixed, is_imputer, leaves
from ._updates import snapshot

#: Their columns mean what their names say, whichever rows they were fitted on.
_NAMED = (CountVectorizer, DictVectorizer, OneHotEncoder)
#: The transformers that stand before X, and before y.
Before = tuple[list[Any], list[Any]]


def compacted(pipeline: Any, align_to: Any, dtype: Any) -> Any:
    """Return the compact copy of either kind of pipeline."""
    if not _has_model(pipeline):
        raise TypeError("No step of this pipeline has compact, as CanonicalRidge does.")
    return _compacted(pipeline, snapshot(align_to), dtype, ([], []), ([], []))


def _has_model(step: Any) -> bool:
    if isinstance(step, Pipeline):
        return any(_has_model(part) for _, part in step.steps)
    return hasattr(step, "compact")


def _compacted(step: Any, old: Any, dtype: Any, before: Before, old_before: Before) -> Any:
    """Return a copy that shares nothing which could change, aligned to ``old`` if there is one."""
    if not _has_model(step):
        return deepcopy(step)
    if isinstance(step, FrozenEstimator):
        return FrozenEstimator(_compacted(step.estimator, old, dtype, before, old_before))
    old = old.estimator if isinstance(old, FrozenEstimator) else old
    if isinstance(step, Estimator):
        model = step._snapshot()
        earlier = None if old is None else _earlier_scores(model, old, before, old_before)
        return model._compacted(earlier, dtype, any(map(gives_one_hot, before[1][-1:])))
    if old is not None and not _are_alike(step, old):
        raise TypeError(f"align_to must be a pipeline with the same steps; got {old!r:.200}.")
    copy = with_own_requests(step)
    if prepares_views(step):
        for pipeline in (step, old or step):
            check_is_fitted(pipeline)
        before, old_before = (
            _with_transformers(before, step),
            _with_transformers(old_before, old or step),
        )
        inner = old and old.estimator_
        copy.estimator_ = _compacted(step.estimator_, inner, dtype, before, old_before)
        copy.x_transformer_, copy.y_transformer_ = (
            _compacted(part, None, dtype, before, before) for part in step._transformers
        )
        for name in ("estimator", "x_transformer", "y_transformer"):  # they may have been fitted
            argument, fitted = getattr(step, name), getattr(copy, f"{name}_")
            is_frozen = isinstance(argument, FrozenEstimator)
            setattr(copy, name, fitted if is_frozen else clone(argument, safe=False))
        copy._parameters = copy.get_params()
        return copy
    parts = [part for _, part in step.steps]
    last = max(place for place, part in enumerate(parts) if _has_model(part))
    if old is not None:
        _require_nothing_learned(parts[last + 1 :])
        before, old_before = (
            ([*outer[0], *leaves(Pipeline(steps[:last]))], outer[1])
            for outer, steps in ((before, step.steps), (old_before, old.steps))
        )
    inner = None if old is None else old.steps[last][1]
    copy.steps = [
        (name, _compacted(part, inner if place == last else None, dtype, before, old_before))
        for place, (name, part) in enumerate(step.steps)
    ]
    if old is not None and hasattr(step, "_rotations"):  # the scores now have the old model's axes
        name, earlier = step.steps[last][0], getattr(old, "_rotations", {}).get(old.steps[last][0])
        others = {key: rotation for key, rotation in step._rotations.items() if key != name}
        copy._rotations = others if earlier is None else others | {name: earlier}
    return copy


def _are_alike(step: Any, old: Any) -> bool:
    if isinstance(step, Pipeline):
        return isinstance(old, Pipeline) and len(old) == len(step)
    return prepares_views(old)


def _with_transformers(before: Before, pipeline: Any) -> Before:
    x, y = pipeline._transformers
    return [*before[0], *leaves(x)], [*before[1], *leaves(y)]


def _require_nothing_learned(later: Sequence[Any]) -> None:
    for step in leaves(Pipeline([("", part) for part in later])):
        if not is_fixed(step):
            raise ValueError(
                f"align_to would rotate the scores from which {type(step).__name__} has learned. "
                "Align the pipeline up to the model alone, as in pipeline[:-1].compact."
            )


def _earlier_scores(model: Any, old: Any, before: Before, old_before: Before) -> ReferenceScores:
    """Return the map from a model's columns to the scores of one behind other fitted steps."""
    old_schema, old_scores = model._reference(old)
    starts = list(map(_first_change, before, old_before))
    changed = [start < len(steps) for start, steps in zip(starts, before, strict=True)]
    schema = model._schema
    if not any(changed):
        model._require_same_columns(schema, old_schema, "align_to")
        return old_scores
    if not changed[0]:
        schema.x.require_same(old_schema.x, "X", type(model).__name__)
    if not changed[1] or schema.y.classes is not None:
        schema.y.require_same(old_schema.y, "align_to", type(model).__name__)

    def earlier(rows: Sequence[Matrix]) -> list[Array]:
        carried = [
            _to_old_features(view, before[side][starts[side] :], old_before[side][starts[side] :])
            for side, view in enumerate(rows[: 1 if schema.y.classes is not None else 2])
        ]
        scores: list[Array] = old_scores([*carried, *rows[len(carried) :]])
        return scores

    return earlier


def _first_change(steps: Sequence[Any], old_steps: Sequence[Any]) -> int:
    if list(map(type, steps)) != list(map(type, old_steps)):
        raise TypeError("align_to must have transformers of the same kinds, in the same order.")
    pairs = enumerate(zip(steps, old_steps, strict=True))
    return next((place for place, pair in pairs if not _is_same(*pair)), len(steps))


def _is_same(step: Any, old: Any) -> bool:
    if step is old or (is_fixed(step) and repr(step.get_params()) == repr(old.get_params())):
        return True
    try:
        return bool(joblib.hash(step) == joblib.hash(old))
    except PicklingError:
        return False


def _to_old_features(rows: Matrix, steps: Sequence[Any], old_steps: Sequence[Any]) -> Matrix:
    """Map the output of some transformers to what their earlier fits would give instead."""
    if not steps:
        return rows
    step, old = steps[-1], old_steps[-1]
    if isinstance(step, _NAMED):
        return rows @ _column_map(step.get_feature_names_out(), old.get_feature_names_out())
    if hasattr(step, "inverse_transform") and not is_imputer(step) and not _has_model(step):
        with silence():
            given = _to_old_features(
                step.inverse_transform(to_dense(rows)), steps[:-1], old_steps[:-1]
            )
            carried = old.transform(given)
        return carried if sparse.issparse(carried) else np.asarray(carried)
    if is_imputer(step) and _keeps_columns(step, old):
        return _to_old_features(rows, steps[:-1], old_steps[:-1])
    if isinstance(step, OneToOneFeatureMixin):
        # It cannot be undone, so the steps before it may only have moved or filled in columns.
        for other in steps[:-1]:
            if not (
                isinstance(other, (*_NAMED, TfidfTransformer))
                or is_imputer(other)
                or is_fixed(other)
            ):
                raise ValueError(
                    f"align_to has another fit of {type(other).__name__}, which cannot be undone "
                    f"behind {type(step).__name__}. Fit that step once, and wrap it in "
                    "sklearn.frozen.FrozenEstimator."
                )
        return _to_old_features(rows, steps[:-1], old_steps[:-1])
    raise ValueError(
        f"align_to has another fit of {type(step).__name__}, whose columns cannot be matched with "
        "this one's. Fit that step once, and wrap it in sklearn.frozen.FrozenEstimator."
    )


def _keeps_columns(*imputers: Any) -> bool:
    return all(len(step.get_feature_names_out()) == step.n_features_in_ for step in imputers)


def _column_map(names: Array, old_names: Array) -> Matrix:
    """Return the matrix that moves each column to the earlier one of its name, if there is one."""
    _, places, old_places = np.intersect1d(names, old_names, return_indices=True)
    shape = len(names), len(old_names)
    return sparse.csr_array((np.ones(len(places)), (places, old_places)), shape=shape)
