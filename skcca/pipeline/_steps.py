"""What the pipelines ask of a step: its parts, its tags, whether it streams, and its inverse."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    LabelBinarizer,
    LabelEncoder,
    OneHotEncoder,
    OrdinalEncoder,
)
from sklearn.utils import Tags, TargetTags, get_tags

from .._core.warn import silence


def is_absent(step: Any) -> bool:
    """Tell the two ways to leave a step out."""
    return step is None or (isinstance(step, str) and step == "passthrough")


def is_imputer(step: Any) -> bool:
    """Tell an imputer by the parameter that all of scikit-learn's share."""
    return hasattr(step, "add_indicator")


def leaves(step: Any) -> list[Any]:
    """Return the transformers that data passes in turn, out of Pipelines and FrozenEstimators."""
    if isinstance(step, FrozenEstimator):
        return leaves(step.estimator)
    if isinstance(step, Pipeline):
        return [leaf for _, part in step.steps for leaf in leaves(part)]
    return [] if is_absent(step) else [step]


def tags_of(step: Any) -> Tags:
    """Return a step's tags, which are the defaults unless it declares some."""
    if hasattr(step, "__sklearn_tags__"):
        return get_tags(step)
    return Tags(estimator_type=None, target_tags=TargetTags(required=False))


def is_fixed(step: Any) -> bool:
    """Tell whether a step has nothing to learn: it is absent, frozen or stateless."""
    if isinstance(step, Pipeline):
        return all(is_fixed(part) for _, part in step.steps)
    # Some releases leave HashingVectorizer's requires_fit tag unset.
    if is_absent(step) or isinstance(step, FrozenEstimator | HashingVectorizer | FeatureHasher):
        return True
    return not tags_of(step).requires_fit


def can_stream(step: Any) -> bool:
    """Tell whether a step, with all its parts, can follow a stream."""
    if isinstance(step, Pipeline) and hasattr(step, "partial_fit"):
        return all(can_stream(part) for _, part in step.steps)
    return is_fixed(step) or hasattr(step, "partial_fit")


def accepted(method: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that a method names."""
    names = inspect.signature(method).parameters
    return {name: value for name, value in arguments.items() if name in names}


def combined_tags(transformer: Any, estimator: Any) -> Tags:
    """Return the estimator's tags, with the input that the transformer's steps let through."""
    tags = deepcopy(tags_of(estimator))
    for step in reversed(leaves(transformer)):
        step_tags, later = tags_of(step), tags.input_tags
        # A scaler takes NaN only to pass it on.
        removes_nan = is_imputer(step) or step_tags.input_tags.categorical
        tags.input_tags = replace(
            step_tags.input_tags,
            sparse=step_tags.input_tags.sparse and later.sparse,
            allow_nan=step_tags.input_tags.allow_nan and (removes_nan or later.allow_nan),
        )
        tags.non_deterministic |= step_tags.non_deterministic
        if tags.transformer_tags and step_tags.transformer_tags:
            kept = step_tags.transformer_tags.preserves_dtype
            tags.transformer_tags.preserves_dtype = [
                dtype for dtype in tags.transformer_tags.preserves_dtype if dtype in kept
            ]
    return tags


def selects_by_name(estimator: Any) -> bool:
    """Tell whether an estimator's ``confounds`` or ``views`` may need the names of its columns."""
    views = getattr(estimator, "views", None)
    selectors = [getattr(estimator, "confounds", None), *(views.values() if views else ())]
    cells = (cell for selector in selectors for cell in np.ravel(np.asarray(selector, object)))
    return any(isinstance(cell, str) or callable(cell) for cell in cells)


def require_inverse(transformer: Any, argument: str, remedy: str) -> None:
    """Raise AttributeError, which hides a method, unless every step can be undone."""
    for step in leaves(transformer):
        if not _has_inverse(step):
            raise AttributeError(
                f"{type(step).__name__} in {argument} cannot be inverted, so there is no result "
                f"in the view's own units. {remedy}"
            )


def gives_one_hot(transformer: Any) -> bool:
    """Tell whether a fitted transformer ends by coding one column of classes as one-hot rows."""
    last = leaves(transformer)[-1:]
    if last and isinstance(last[0], OneHotEncoder):
        return last[0].n_features_in_ == 1 and last[0].drop_idx_ is None
    return (
        bool(last)
        and isinstance(last[0], LabelBinarizer)
        and last[0].y_type_ == "multiclass"
        and (last[0].neg_label, last[0].pos_label) == (0, 1)
    )


def _has_inverse(step: Any) -> bool:
    # These have an inverse_transform, but it lists terms, or fills dropped columns with zeros.
    if isinstance(step, CountVectorizer | DictVectorizer | SelectorMixin):
        return False
    if isinstance(step, FunctionTransformer):  # its inverse defaults to the identity
        return step.func is None or step.inverse_func is not None
    return is_imputer(step) or hasattr(step, "inverse_transform")


def invert(transformer: Any, values: Any, argument: str, *, is_vector: bool = False) -> Any:
    """Undo each step. One column comes back 1-D if ``values`` is, or the view ``is_vector``."""
    if transformer is None:
        return values
    is_vector = is_vector or np.ndim(values) == 1
    for step in reversed(leaves(transformer)):
        if np.ndim(values) == 1 and tags_of(step).input_tags.two_d_array:
            values = np.asarray(values)[:, None]
        values = (_unimpute if is_imputer(step) else _undo)(step, values, argument)
    return np.asarray(values)[:, 0] if is_vector and np.shape(values)[1:] == (1,) else values


def _unimpute(imputer: Any, values: Any, argument: str) -> Any:
    """Drop the indicator columns. The others are in the view's units already."""
    n_indicators = len(imputer.indicator_.features_) if imputer.add_indicator else 0
    if values.shape[1] - n_indicators != imputer.n_features_in_:
        raise ValueError(
            f"{type(imputer).__name__} in {argument} dropped columns that had no values, so the "
            "result would lack them. Set keep_empty_features=True, or drop them first."
        )
    return np.asarray(values)[:, : imputer.n_features_in_]


def _undo(step: Any, values: Any, argument: str) -> Any:
    if _reads_codes(step) and np.any(np.asarray(values) % 1):
        raise ValueError(
            f"{type(step).__name__} in {argument} inverts only whole codes, and the model gives "
            "fractions. Use OneHotEncoder with drop=None, or for one column of y set "
            "target_type='labels'."
        )
    # The model's output has no names, and its columns are in the fitted order.
    with silence("X does not have valid feature names"):
        return step.inverse_transform(values)


def _reads_codes(step: Any) -> bool:
    """Tell the encoders whose inverse misreads a fraction."""
    return (
        isinstance(step, OrdinalEncoder | LabelEncoder)
        or (isinstance(step, OneHotEncoder) and step.drop is not None)
        or (isinstance(step, KBinsDiscretizer) and step.encode == "ordinal")
    )
