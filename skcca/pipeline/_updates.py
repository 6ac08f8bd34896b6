"""Updating a pipeline atomically, and checking what has changed between batches.

A pipeline learns on copies of its steps, and commits all their states under one lock. So a refused
batch changes nothing, and a thread that reads never sees half of an update.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from threading import Lock
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._base.attributes import shallow_copy
from .._base.estimator import Estimator
from .._core.warn import warn
from .._inspection import prepares_views
from ._steps import is_fixed

_T = TypeVar("_T")
_FITTED_PARTS = ("x_transformer_", "y_transformer_", "estimator_")
#: Held briefly, while a transaction commits or a reader takes a snapshot.
_LOCK = Lock()


def _is_container(step: Any) -> bool:
    is_frozen = isinstance(step, FrozenEstimator)
    return isinstance(step, Pipeline) or (not is_frozen and prepares_views(step))


def _replace_parts(step: Any, change: Callable[[Any], Any]) -> None:
    if isinstance(step, Pipeline):
        step.steps = [(name, change(part)) for name, part in step.steps]
    elif _is_container(step):
        state = vars(step)
        state.update({name: change(state[name]) for name in _FITTED_PARTS if name in state})


def _can_change(step: Any) -> bool:
    return hasattr(type(step), "partial_fit") or _is_container(step)


def snapshot(pipeline: _T) -> _T:
    """Return a pipeline whose steps keep their present states, which are shared and not copied."""

    def copied(step: Any) -> Any:
        if not _can_change(step):
            return step
        copy = shallow_copy(step)
        _replace_parts(copy, copied)
        return copy

    with _LOCK:
        copy: _T = copied(pipeline)
    return copy


@contextmanager
def transaction(pipeline: _T, copy_steps: bool = True) -> Iterator[_T]:
    """Yield a working copy to train, and commit its state to the pipeline if no error is raised.

    Without ``copy_steps`` the fitted steps are shared, and must be replaced, not updated.
    """
    pairs: dict[int, tuple[Any, Any]] = {}

    def working_copy(step: Any) -> Any:
        is_estimator = isinstance(step, BaseEstimator) and not isinstance(step, FrozenEstimator)
        if not (is_estimator or _can_change(step)):
            return step
        working = shallow_copy(step)
        pairs[id(working)] = step, working
        if _is_container(step):
            _replace_parts(working, working_copy if copy_steps else lambda part: part)
        elif _can_change(step) and not isinstance(step, Estimator):
            # Unlike skcca's estimators, other steps may update their arrays in place.
            vars(working).update(deepcopy(_learned(step)))
        return working

    yield working_copy(pipeline)
    for _, working in pairs.values():
        _replace_parts(working, lambda part: pairs.get(id(part), (part,))[0])
    with _LOCK:
        for step, working in pairs.values():
            step.__dict__ = vars(working)


def _learned(step: Any) -> dict[str, Any]:
    """Return a step's attributes but for its arguments, which must stay the objects they are."""
    arguments = step.get_params(deep=False) if hasattr(step, "get_params") else ()
    return {name: value for name, value in vars(step).items() if name not in arguments}


def forward_changed_parameters(estimator: Any, old: dict[str, Any], new: dict[str, Any]) -> None:
    """Set the changed parameters on the fitted estimator, and refuse any other change."""
    for name, value in new.items():
        is_known = name in old or name.startswith("estimator__")  # it may be newer than a pickle
        if not is_known or _same(old.get(name), value):
            continue
        if not name.startswith("estimator__"):
            raise ValueError(
                f"{name} changed in mid-stream, and the rows seen so far cannot follow. "
                "Set it back, or call fit to start afresh."
            )
        estimator.set_params(**{name.removeprefix("estimator__"): clone(value, safe=False)})


def _same(a: Any, b: Any) -> bool:
    """Compare two values of a parameter, which may have been pickled or be NaN."""
    if a is b:
        return True
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        a, b = a.tolist(), b.tolist()
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return np.isscalar(a) and np.isscalar(b) and bool(a == b or (a != a and b != b))


def warn_if_transformers_drift(estimator: Any, transformers: tuple[Any, Any]) -> None:
    """Warn if an exact estimator keeps for ever the rows that a learning transformer gave it."""
    if not hasattr(estimator, "merge") or getattr(estimator, "half_life", None) is not None:
        return
    for side, transformer in zip("xy", transformers, strict=True):
        if not is_fixed(transformer):
            warn(
                f"{side}_transformer is still learning, while {type(estimator).__name__} keeps "
                "earlier batches as they were transformed then, so the result differs from fit's. "
                "Fit the transformer first and wrap it in sklearn.frozen.FrozenEstimator, use "
                "scale=True in place of a scaler, or set half_life."
            )
