"""Keeping a learning step's scores in axes that stay put, by orthogonal Procrustes rotations."""

from typing import Any, Self

import numpy as np
from scipy.linalg import polar
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from .._base.attributes import as_output
from .._base.estimator import Estimator
from .._core.linalg import Array
from .._core.projection import Projection
from .._core.warn import silence
from .._inputs.containers import read_view
from .._inspection import unwrap


def model_in(step: Any) -> Estimator[Any, Any, Any] | None:
    """Return the fitted estimator of ours that a step is, or ends in, as it is now."""
    try:
        model = unwrap(step)[0]
    except NotFittedError:
        return None
    return model._snapshot() if isinstance(model, Estimator) else None


def rotation_after(step: Any, earlier: Any, rotation: Array | None) -> Array | None:
    """Return the rotation that takes a step's scores nearest to an earlier model's rotated ones."""
    if earlier is None or (model := model_in(step)) is None:
        return None
    try:
        with silence():  # the earlier model has given its warnings
            overlap = model._overlap(earlier)
    except ValueError:  # it had too few rows to give any scores, or now has wrong parameters
        return None
    if overlap is None or overlap.shape[0] != overlap.shape[1]:
        return None
    return polar(overlap @ rotation if _fits(rotation, overlap) else overlap)[0]


def _fits(rotation: Any, scores: Any) -> bool:
    """Tell whether there is a rotation for so many scores. Their number follows ``set_params``."""
    return rotation is not None and len(rotation) == np.shape(scores)[1]


class Rotated(BaseEstimator):
    """A fitted step whose scores are multiplied by a ``rotation``."""

    def __init__(self, step: Any, rotation: Array) -> None:
        self.step, self.rotation = step, rotation

    def fit(self, X: Any, y: Any = None) -> Self:
        """Do nothing. scikit-learn takes only what has this method for an estimator."""
        return self

    def transform(self, X: Any, **params: Any) -> Any:
        """Return the rotated scores, in the container that the step gives."""
        return self.rotated(self.step.transform(X, **params))

    def rotated(self, scores: Any) -> Any:
        """Rotate scores that the step has given."""
        if not _fits(self.rotation, scores):
            return scores
        return as_output(unwrap(self.step)[0], _times(scores, self.rotation), scores)

    def inverse_transform(self, X: Any, **params: Any) -> Any:
        """Undo the rotation, and then the step."""
        X = _times(X, self.rotation.T) if _fits(self.rotation, X) else X
        return self.step.inverse_transform(X, **params)

    def get_metadata_routing(self) -> Any:
        """Return the step's."""
        return self.step.get_metadata_routing()

    def __sklearn_is_fitted__(self) -> bool:
        return True


def _times(scores: Any, matrix: Array) -> Any:
    return read_view(scores, "X").map(Projection(np.zeros(len(matrix)), matrix))
