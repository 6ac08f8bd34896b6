"""Compacting a model: aligning its scores to an earlier model's, and rounding its weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._core.centered import Projection, mixed
from .._core.linalg import Array, Matrix
from .._core.records import stored

#: Rounding the weights may change a result by this share of its spread.
_ROUNDING_ALLOWED = 1e-3


#: Takes paired rows of X, and of any y, to each view's scores under an earlier model.
ReferenceScores = Callable[[Sequence[Matrix]], list[Array]]


class CompactOptions(NamedTuple):
    """A compact copy's precision, what to align it to, and which readouts of y it keeps."""

    dtype: Any
    earlier: ReferenceScores | None
    regresses: bool
    classifies: bool


@stored("alignment", turn="rotation")
@dataclass(frozen=True)
class Alignment:
    """Aligned scores are measured from ``origins``, in X and any y, and times ``rotation``.

    ``agreement`` is the slope of the earlier model's scores on them, over the training rows.
    """

    rotation: Array
    origins: tuple[Array, ...]
    agreement: float


class Spread(NamedTuple):
    """A view's scores, and their covariance with its columns. ``source`` is 0 in X and 1 in y."""

    source: int
    projection: Projection
    covariance: Array


def earlier_scores(
    views: Sequence[Spread], means: Sequence[Array], earlier: ReferenceScores
) -> tuple[list[Array], Array]:
    """Return each view's earlier scores at the means, and their covariance with the new scores.

    The earlier maps are linear, so the image of a covariance is a covariance, and no rows are
    needed. The views' covariances are added up.
    """
    rows = [
        _probes([view for view in views if view.source == source], mean)
        for source, mean in enumerate(means)
    ]
    images = earlier(rows)
    return [image[0] for image in images], np.sum([a[1:] - a[0] for a in images], axis=0)


def _probes(views: Sequence[Spread], mean: Array) -> Matrix:
    """Return the mean, and then the mean plus the covariance with each score."""
    rows = sparse.vstack([sparse.csr_array(mean[None])] * (views[0].covariance.shape[1] + 1))
    for _, projection, covariance in views:
        steps = sparse.coo_array(covariance)
        columns = steps.row if projection.columns is None else projection.columns[steps.row]
        rows = rows + sparse.csr_array((steps.data, (steps.col + 1, columns)), shape=rows.shape)
    return sparse.csr_array(rows)


def require_as_many(cross: Array) -> None:
    """Refuse to fill more axes than there are components."""
    if cross.shape[0] < cross.shape[1]:
        raise ValueError(
            f"align_to has {cross.shape[1]} components, and this model only {cross.shape[0]}. "
            "Raise n_components."
        )


def procrustes_alignment(
    views: Sequence[Spread], means: Sequence[Array], earlier: ReferenceScores
) -> Alignment:
    """Return the one rotation of all views, and their shifts, that come nearest to earlier scores.

    This is Schönemann's (1966) orthogonal Procrustes problem. A rotation keeps the products of
    one view's scores with another's, on which retrieval rests.
    """
    shifts, cross = earlier_scores(views, means, earlier)
    require_as_many(cross)
    left, singular, right = np.linalg.svd(cross, full_matrices=False)
    rotation, origins, variance = left @ right, [mean.copy() for mean in means], 0.0
    for (source, projection, covariance), shift in zip(views, shifts, strict=True):
        gram = mixed(covariance.T @ projection.weights, projection.mixing) @ rotation
        steps = np.linalg.lstsq(gram.T, shift, rcond=1e-12)[0]
        origins[source] -= projection.widen(covariance @ steps)
        variance += np.vdot(rotation, gram)
    return Alignment(rotation, tuple(origins), float(singular.sum() / (variance or np.inf)))


def narrowed(matrix: Array, sizes: Array, dtype: Any) -> Array:
    """Return a matrix in some precision, if that hardly changes it once its rows have ``sizes``."""
    if matrix.dtype == dtype:
        return matrix
    with np.errstate(all="ignore"):
        small = matrix.astype(dtype)
        error = np.linalg.norm((small - matrix) * sizes[:, None], axis=0).max(initial=0.0)
    if not error < _ROUNDING_ALLOWED:
        raise ValueError(
            "dtype=float32 would spoil this model, whose weights cancel each other or lie beyond "
            "its range. Leave dtype out, or fit with larger ridges and in ordinary units."
        )
    return small


def narrowed_map(projection: Projection, std: Array, dtype: Any) -> Projection:
    """Return a map with its weights in some precision, for columns of these spreads."""
    return replace(projection, weights=narrowed(projection.weights, std, dtype))
