"""What changes in mid-stream: a pipeline's parameters, and transformers that still learn."""

from typing import Any

import numpy as np
from sklearn.base import clone

from .._core.warn import warn
from ._steps import is_fixed


def follow_parameters(estimator: Any, old: dict[str, Any], new: dict[str, Any]) -> None:
    """Hand the fitted estimator its changed parameters, and refuse any other change."""
    for name, value in new.items():
        if name not in old or _same(old[name], value):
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


def warn_if_rows_go_stale(estimator: Any, transformers: tuple[Any, Any]) -> None:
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
