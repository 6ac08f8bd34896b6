"""What input an estimator takes once a transformer stands before it."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

from sklearn.utils import Tags

from ._steps import is_imputer, leaves, tags_of


def tags_behind(transformer: Any, estimator: Any) -> Tags:
    """Return the estimator's tags, with the input that the transformer's steps let through."""
    tags = deepcopy(tags_of(estimator))
    for step in reversed(leaves(transformer)):
        own, later = tags_of(step), tags.input_tags
        # A scaler takes NaN only to pass it on.
        removes_nan = is_imputer(step) or own.input_tags.categorical
        tags.input_tags = replace(
            own.input_tags,
            sparse=own.input_tags.sparse and later.sparse,
            allow_nan=own.input_tags.allow_nan and (removes_nan or later.allow_nan),
        )
        tags.non_deterministic |= own.non_deterministic
        if tags.transformer_tags and own.transformer_tags:
            kept = own.transformer_tags.preserves_dtype
            tags.transformer_tags.preserves_dtype = [
                dtype for dtype in tags.transformer_tags.preserves_dtype if dtype in kept
            ]
    return tags
