"""Taking a model's output back to a view's own units, where that gives a right answer."""

from typing import Any

import numpy as np
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectorMixin
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    LabelBinarizer,
    LabelEncoder,
    OneHotEncoder,
    OrdinalEncoder,
)

from .._core.warn import silence
from ._steps import is_imputer, leaves, tags_of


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
