"""Fitted attributes that are computed on demand, from one snapshot of the estimator."""

from collections.abc import Callable
from copy import deepcopy
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin

_T = TypeVar("_T")
_R = TypeVar("_R")
_P = ParamSpec("_P")
#: Fitted attributes that only say what data was seen.
_OF_THE_DATA = (
    "n_features_in_",
    "n_samples_seen_",
    "classes_",
    "feature_names_in_",
    "y_feature_names_in_",
)
#: Those that are small, and cost nothing once the model has been solved.
_OF_THE_SOLUTION = (
    "n_components_",
    "canonical_correlations_",
    "singular_values_",
    "eigenvalues_",
    "k1_",
    "k2_",
    "solver_",
    "n_iter_",
)


def shallow_copy(estimator: _T) -> _T:
    """Return a shallow copy, which ``copy.copy`` would make by way of ``__getstate__``."""
    copy = object.__new__(type(estimator))
    copy.__dict__ = estimator.__dict__.copy()
    return copy


def with_own_requests(estimator: _T) -> _T:
    """Return a shallow copy whose metadata requests name their owner, and do not refer to it.

    scikit-learn's refer to the estimator that they were set on, and so to all that it has learned.
    """
    copy = shallow_copy(estimator)
    if requests := vars(copy).get("_metadata_request"):
        owner = {id(requests.owner): type(copy).__name__}
        vars(copy)["_metadata_request"] = deepcopy(requests, owner)
    return copy


def on_snapshot(method: Callable[Concatenate[_T, _P], _R]) -> Callable[Concatenate[_T, _P], _R]:
    """Let a method see one model and one set of parameters, whatever other threads do meanwhile."""

    @wraps(method)
    def read(self: _T, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        return method(cast(Any, self)._snapshot(), *args, **kwargs)

    return read


def fitted(read: Callable[[Any], Any]) -> Any:
    """Declare a read-only fitted attribute, which the class docstring describes.

    Arrays are copied, so that editing one cannot corrupt the state behind it.
    """

    def get(self: Any) -> Any:
        value = read(self._snapshot())
        return value.copy() if isinstance(value, np.ndarray) else value

    return property(get, doc="")


def only_if(has_it: Callable[[Any], Any], reason: str) -> Callable[[_T], _T]:
    """Hide a method from the estimators, or the classes, that lack it.

    ``available_if`` would hide the ``reason`` too, and leave the method on every class.
    """

    class Guarded:
        def __init__(self, method: Any) -> None:
            self.method = method

        def __get__(self, estimator: Any, owner: type) -> Any:
            if not has_it(owner if estimator is None else estimator):
                raise AttributeError(f"There is no {self.method.__name__}. {reason}")
            return self.method.__get__(estimator, owner)

    return cast(Any, Guarded)


def lazy_dir(estimator: Any) -> list[str]:
    """A ``__dir__`` that computes no fitted attribute, as scikit-learn's would."""
    names, is_fitted, shown = [], estimator.__sklearn_is_fitted__(), vars(estimator).get("_shown")
    for name in object.__dir__(estimator):
        is_lazy = isinstance(getattr(type(estimator), name, None), property)
        if not is_lazy or name in _OF_THE_DATA or name in (shown or ()):
            names += [name] * hasattr(estimator, name)
        elif is_fitted and shown is None and not name.startswith("_"):
            names.append(name)
    return names


def cheap_attributes_table(estimator: Any, *args: Any, **kwargs: Any) -> Any:
    """Hide the costly attributes from scikit-learn's table, which reads all that dir lists."""
    shown = estimator._snapshot()
    shown._shown = _OF_THE_SOLUTION if getattr(shown, "_is_solved", bool)() else ()
    return BaseEstimator._get_fitted_attr_html(shown, *args, **kwargs)


class _Output(TransformerMixin, BaseEstimator):
    """Gives scores that exist already the container that an estimator's ``set_output`` asks for."""

    def __init__(self, owner: Any, scores: Any) -> None:
        self.owner, self.scores = owner, scores

    def transform(self, X: Any) -> Any:
        return self.scores

    def get_feature_names_out(self) -> Any:
        return self.owner.get_feature_names_out()


def as_output(estimator: Any, scores: Any, source: Any) -> Any:
    """Wrap scores as scikit-learn wraps X's alone, with the index of their ``source``."""
    container = vars(estimator).get("_sklearn_output_config", {}).get("transform")
    if (container or get_config()["transform_output"]) == "default":
        return scores
    output = _Output(estimator, scores)
    return (output.set_output(transform=container) if container else output).transform(source)
