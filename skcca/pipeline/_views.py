"""Taking both views through their transformers, with their rows kept paired."""

from collections.abc import Callable, Iterator, Mapping, Sized
from numbers import Number
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._inputs.containers import in_one_order, is_dask
from .._inputs.frames import check_indexes, different_indexes
from .._inputs.reading import read_weights, require_same_rows
from ._steps import accepted, is_absent, is_fixed, leaves, tags_of

#: Given a transformer, its view, its target and its arguments, returns the transformed view.
Action = Callable[[Any, Any, Any, dict[str, Any]], Any]


def clone_transformer(transformer: Any, argument: str) -> Any:
    """Return a clone of a transformer, or None if there is none."""
    if is_absent(transformer):
        return None
    if not (hasattr(transformer, "fit") and hasattr(transformer, "transform")):
        raise TypeError(
            f"{argument} must have fit and transform, or be None or 'passthrough'; "
            f"got {transformer!r}."
        )
    return clone(transformer)


def apply(transformer: Any, view: Any, target: Any, arguments: dict[str, Any]) -> Any:
    """Transform a view, and learn nothing."""
    return transformer.transform(view)


def learn(transformer: Any, view: Any, target: Any, arguments: dict[str, Any]) -> Any:
    """Fit a transformer, and transform its view."""
    if isinstance(transformer, FrozenEstimator):
        return transformer.transform(view)
    data = (view,) if target is None else (view, target)
    if hasattr(transformer, "fit_transform"):
        return transformer.fit_transform(*data, **arguments)
    return transformer.fit(*data, **arguments).transform(view)


def first_batch(transformer: Any, view: Any, target: Any, arguments: dict[str, Any]) -> Any:
    """Take a stream's first batch. Fitting a stateless transformer records its columns."""
    if is_fixed(transformer):
        return learn(transformer, view, target, {})
    return next_batch(transformer, view, target, arguments)


def next_batch(transformer: Any, view: Any, target: Any, arguments: dict[str, Any]) -> Any:
    """Learn from one more batch, and transform it."""
    if not is_fixed(transformer):
        transformer.partial_fit(view, target, **accepted(transformer.partial_fit, arguments))
    return transformer.transform(view)


def fit_arguments(transformer: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that a transformer's fit takes, by step name for a Pipeline."""
    if isinstance(transformer, Pipeline):
        return {
            f"{name}__{key}": value
            for name, step in transformer.steps
            for key, value in fit_arguments(step, arguments).items()
        }
    return {} if is_absent(transformer) else accepted(transformer.fit, arguments)


def paired(*inputs: Any) -> tuple[Any, ...]:
    """Return views and weights that can be counted, and read again in the same order."""
    inputs = tuple(list(data) if isinstance(data, Iterator) else data for data in inputs)
    return in_one_order(*inputs) if any(map(is_dask, inputs)) else inputs


def weight_argument(sample_weight: Any, X: Any) -> dict[str, Any]:
    """Return any weights as a keyword argument, checked before a transformer can use them."""
    if sample_weight is None:
        return {}
    check_indexes(X, sample_weight=sample_weight)
    n_rows = _count_rows(X)
    return {"sample_weight": read_weights(sample_weight, n_rows) if n_rows else sample_weight}


def map_views(
    action: Action,
    transformers: tuple[Any, Any],
    X: Any,
    y: Any,
    arguments: tuple[dict[str, Any], dict[str, Any]] = ({}, {}),
) -> tuple[Any, Any]:
    """Return both views transformed. y goes first, since it is the target of X's transformer."""
    X, y = paired(X, y)
    n_x, n_y = _count_rows(X), _count_rows(y)
    if n_x is not None and n_y is not None:
        require_same_rows(n_x, n_y)
    (x_transformer, y_transformer), new_x, new_y = transformers, X, y
    if y is not None and y_transformer is not None:
        as_column = needs_column(y_transformer, y)
        new_y = action(y_transformer, _column(y) if as_column else y, None, arguments[1])
        _require_rows_kept("y", n_y, _count_rows(new_y))
        if as_column and not sparse.issparse(new_y) and np.shape(new_y)[1:] == (1,):
            new_y = np.asarray(new_y)[:, 0]
    if X is not None and x_transformer is not None:
        new_x = action(x_transformer, X, new_y, arguments[0])
        _require_rows_kept("X", n_x, _count_rows(new_x))
    # Where the transformers keep both indexes, the estimator checks them.
    if not different_indexes(new_x, new_y):
        check_indexes(X, y=y)
    return new_x, new_y


def needs_column(transformer: Any, y: Any) -> bool:
    """Tell whether y is 1-D, and its transformer wants it as a table of one column.

    Numbers are a column for all that take tables. Text is one only for encoders and imputers,
    so that it reaches a vectoriser, or a function before one, as it is.
    """
    steps = leaves(transformer)
    if not steps or not (tags := tags_of(steps[0]).input_tags).two_d_array:
        return False
    if len(getattr(y, "shape", (0,))) != 1:
        return False
    values = y if isinstance(y, list | tuple) else np.atleast_1d(np.asarray(y))
    if len(values) == 0 or (isinstance(values[0], Sized) and not isinstance(values[0], str)):
        return False
    return isinstance(values[0], Number | np.bool_) or tags.categorical or tags.allow_nan


def _column(y: Any) -> Any:
    values = np.asanyarray(y)
    if values.dtype.kind in "US":  # among text, NumPy would turn NaN into "nan"
        values = np.asarray(y, dtype=object)
    return values[:, None]


def _count_rows(view: Any) -> int | None:
    """Return the number of rows, or None if the container does not tell it cheaply."""
    if is_dask(view) or isinstance(view, str | Mapping):
        return None
    if hasattr(view, "shape"):
        return view.shape[0] if view.shape else None
    return len(view) if isinstance(view, Sized) else None


def _require_rows_kept(name: str, before: int | None, after: int | None) -> None:
    if before is not None and after is not None and before != after:
        raise ValueError(
            f"{name.lower()}_transformer turned {before} rows of {name} into {after}, which "
            "unpairs the views. Drop or add rows in both views before the pipeline."
        )
