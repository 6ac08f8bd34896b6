"""What the pipelines ask of a step: its parts, and whether it streams."""

import inspect
from collections.abc import Callable
from typing import Any

from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, TargetTags, get_tags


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
