"""Each view's noise: its three forms, their arithmetic, and the floor ``k / n`` under it.

A full covariance is a matrix, and a diagonal one a vector. A low-rank one is summed as a
:class:`CovarianceSketch`, and is a :class:`LowRankNoise` once it has to be inverted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from .._core.centered import Centered, center_and_sum
from .._core.column_stats import ColumnStats, SampleCount
from .._core.linalg import (
    Array,
    Matrix,
    column_dot,
    eigenpairs,
    inverse_cholesky,
    inverse_root,
    reciprocal,
)
from .._core.matrices import to_dense
from .._core.memory import require_memory
from .._core.records import stored
from .._core.rows import Rows
from .._core.running_stats import RunningStats

#: "full", "diagonal", or the basis of a sketch.
Form: TypeAlias = str | Array
#: An array or a :class:`CovarianceSketch`. Those of one form can be added and scaled.
Covariance: TypeAlias = Any
#: ``"auto"`` floors, as shares of the squared units: X's candidates, and y's.
_X_SHARES, _Y_SHARE = np.logspace(0, -6, 25), 0.05
#: X's floor may hide at most this much of X's squared correlation with y.
_HIDDEN = 0.1
_HIGHEST_SHARES = float(_X_SHARES[0]), _Y_SHARE

NOISES = ("auto", "full", "low_rank", "diagonal")
#: ``"auto"`` noise is full while at most this many columns vary. Constant columns may yet come to
#: vary, so they take room too, and may at most double the width.
_WIDEST_FULL = 1500
#: A wider view gets diagonal noise if its columns' squared mean absolute deviation is on average
#: below this share of their variance. Normal columns have 0.64, and words in 1% of the rows 0.04.
_MOSTLY_RARE = 0.1
#: The rank of low-rank noise. ``doc/benchmarks/sparse_coding.rst`` has the sweep.
RANK = 256


@stored("covariance sketch")
@dataclass(frozen=True)
class CovarianceSketch:
    """A matrix's diagonal, and its ``image``, the product with a fixed ``basis``.

    Both are linear in the matrix, so averages and differences of sketches are exact.
    """

    diagonal: Array
    image: Array
    basis: Array

    def __add__(self, other: "CovarianceSketch") -> "CovarianceSketch":
        return CovarianceSketch(
            self.diagonal + other.diagonal, self.image + other.image, self.basis
        )

    def __sub__(self, other: "CovarianceSketch") -> "CovarianceSketch":
        return CovarianceSketch(
            self.diagonal - other.diagonal, self.image - other.image, self.basis
        )

    def __rmul__(self, factor: float) -> "CovarianceSketch":
        return replace(self, diagonal=factor * self.diagonal, image=factor * self.image)

    def nystrom(self, floor: Array) -> "LowRankNoise":
        """Return the Nystrom approximation, with the diagonal that it leaves, plus a floor.

        The floor also keeps the small matrix definite, however few the rows.
        """
        inner = self.basis.T @ self.image + (floor * self.basis.T) @ self.basis
        factor = self.image @ inverse_cholesky((inner + inner.T) / 2).T
        left = np.maximum(self.diagonal - column_dot(factor.T, factor.T), 0.0)
        return LowRankNoise(left + floor, factor)


@stored("low-rank noise")
@dataclass(frozen=True)
class LowRankNoise:
    """The matrix ``diag(unique) + factor @ factor.T``, as in factor analysis."""

    unique: Array
    factor: Array

    @cached_property
    def core(self) -> Array:
        """``W`` with ``W.T @ W = inv(I + factor.T @ inv(diag(unique)) @ factor)``."""
        scaled = self.factor / np.sqrt(self.unique)[:, None]
        return inverse_cholesky(scaled.T @ scaled + np.eye(scaled.shape[1]))

    @property
    def diagonal(self) -> Array:
        """The variances."""
        return self.unique + column_dot(self.factor.T, self.factor.T)

    def solve(self, matrix: Array) -> Array:
        """Return the inverse times ``matrix``, by Woodbury's identity."""
        common = self.core.T @ (self.core @ (self.factor.T @ (matrix / self.unique[:, None])))
        return (matrix - self.factor @ common) / self.unique[:, None]


Noise: TypeAlias = Array | LowRankNoise


def mean_square(view: Centered, weights: Array, form: Form) -> Covariance:
    """Return a block's covariance about the centre that it was given."""
    if isinstance(form, str) and form == "full":
        rows = to_dense(view.data) - view.offset
        rows *= np.sqrt(weights)[:, None]
        return rows.T @ rows
    variances = center_and_sum([view.data], view.offset, weights)[2]
    if isinstance(form, str):
        return variances
    return CovarianceSketch(variances, view.tdot(weights[:, None] * view.dot(form)), form)


def outer(a: Array, b: Array, like: Covariance) -> Covariance:
    """Return ``a @ b.T`` in the form of another covariance."""
    if isinstance(like, CovarianceSketch):
        return CovarianceSketch(column_dot(a.T, b.T), a @ (b.T @ like.basis), like.basis)
    return np.einsum("ij,ij->i", a, b) if like.ndim == 1 else a @ b.T


def symmetric_outer(a: Array, b: Array, like: Covariance) -> Covariance:
    """Return ``a @ b.T + b @ a.T`` in the form of another covariance."""
    if isinstance(like, CovarianceSketch):
        return outer(np.hstack([a, b]), np.hstack([b, a]), like)
    half = outer(a, b, like)
    return half + half.T


def plus_diagonal(covariance: Array, values: Array) -> Array:
    """Return ``covariance + diag(values)``."""
    if covariance.ndim == 1:
        return covariance + values
    result = covariance.copy()
    result.flat[:: len(result) + 1] += values
    return result


def floored(covariance: Covariance, floor: Array) -> Noise:
    """Return a covariance plus a positive diagonal, in a form that can be inverted."""
    if isinstance(covariance, CovarianceSketch):
        return covariance.nystrom(floor)
    return plus_diagonal(covariance, floor)


def diagonal(covariance: Covariance) -> Array:
    """Return the variances."""
    if not isinstance(covariance, np.ndarray):
        return covariance.diagonal
    return covariance if covariance.ndim == 1 else np.diag(covariance)


def as_array(noise: Noise) -> Array:
    """Return a matrix, or the variances if the noise is diagonal."""
    if not isinstance(noise, LowRankNoise):
        return noise
    width = len(noise.unique)
    require_memory(16.0 * width**2, f"The covariance of {width:,} columns", "Do without it.")
    return plus_diagonal(noise.factor @ noise.factor.T, noise.unique)


def times(noise: Noise, matrix: Array) -> Array:
    """Return ``noise @ matrix``."""
    if isinstance(noise, LowRankNoise):
        return noise.unique[:, None] * matrix + noise.factor @ (noise.factor.T @ matrix)
    return noise[:, None] * matrix if noise.ndim == 1 else noise @ matrix


def divide(noise: Noise, matrix: Array) -> Array:
    """Return ``inv(noise) @ matrix``, whatever the columns' units."""
    if isinstance(noise, LowRankNoise):
        return noise.solve(matrix)
    if noise.ndim == 1:
        return matrix / noise[:, None]
    # Not a power: in NumPy 1.26 its last bit depends on where in memory a strided array lies.
    scale = 1 / np.sqrt(np.diag(noise))[:, None]
    return scale * np.linalg.solve(noise * scale * scale.T, scale * matrix)


def log_det(noise: Noise) -> float:
    """Return the log determinant."""
    if isinstance(noise, LowRankNoise):
        return log_det(noise.unique) - 2 * float(np.log(abs(np.diag(noise.core))).sum())
    if noise.ndim == 1:
        return float(np.log(noise).sum())
    roots = np.diag(np.linalg.cholesky(noise)).copy()  # contiguous: see divide
    return 2 * float(np.log(roots).sum())


def form_for_trace(noise: Noise) -> Form:
    """Return the form in which :func:`relative_trace` needs a covariance."""
    if isinstance(noise, LowRankNoise):
        return noise.factor @ noise.core.T / noise.unique[:, None]
    return "diagonal" if noise.ndim == 1 else "full"


def relative_trace(noise: Noise, covariance: Covariance, floor: Array) -> float:
    """Return the trace of ``inv(noise) @ (covariance + diag(floor))``."""
    if isinstance(noise, LowRankNoise):
        basis = covariance.basis
        common = np.vdot(basis, covariance.image) + floor @ column_dot(basis.T, basis.T)
        return relative_trace(noise.unique, covariance.diagonal, floor) - float(common)
    load = plus_diagonal(covariance, floor)
    return float((load / noise).sum() if noise.ndim == 1 else np.trace(divide(noise, load)))


def squared_norm(covariance: Covariance, floor: Array, scale: Array) -> float:
    """Return the sum of the squared entries, once rows and columns are multiplied by ``scale``."""
    if not isinstance(covariance, CovarianceSketch):
        return float(np.sum((covariance * scale * scale[:, None]) ** 2))
    factor = scale[:, None] * covariance.nystrom(floor).factor
    off_diagonal = np.sum((factor.T @ factor) ** 2) - np.sum(column_dot(factor.T, factor.T) ** 2)
    return float(off_diagonal + np.sum((covariance.diagonal * scale**2) ** 2))


def noise_form(
    noise: str, view: Centered, stats: RunningStats, side: int, rng: np.random.Generator
) -> Form:
    """Return the form of a view's covariances, given its first block."""
    variance, robust = stats.columns[side].variance, stats.scales[side]
    assert robust is not None
    width, n_varying = len(variance), int(np.count_nonzero(variance))
    if noise == "auto":
        shapes = np.square(robust.deviation) * reciprocal(variance)
        if width > _WIDEST_FULL and shapes.sum() <= _MOSTLY_RARE * n_varying:
            return "diagonal"
        noise = "full" if max(n_varying, width / 2) <= _WIDEST_FULL else "low_rank"
    if noise != "low_rank":
        return noise
    require_coder_room([width], [noise], 0)
    # A randomised range finder (Halko, Martinsson and Tropp, 2011), in the columns' own units.
    unit = inverse_root(robust.squared_units(variance))[varies := variance > 0, None]
    n_rows = view.data.shape[0]
    rank = RANK if n_rows >= RANK else (n_rows + 1) // 2  # few rows gain nothing from more
    images = view.tdot(rng.standard_normal((n_rows, min(rank, n_varying))))
    basis = np.zeros_like(images)
    basis[varies] = unit * np.linalg.qr(unit * images[varies])[0]
    return basis


def require_coder_room(
    widths: Sequence[int], noises: Sequence[str], n_atoms: int, n_classes: int = 0
) -> None:
    """Refuse a model that cannot fit in memory. It keeps one-hot rows of each of any classes."""
    pairs = zip(widths, noises, strict=True)
    values = sum(width * {"full": width, "low_rank": RANK}.get(noise, 1) for width, noise in pairs)
    require_memory(
        8.0 * 8 * (values + n_atoms * (sum(widths) + n_atoms) + n_classes**2),
        f"A model for {sum(widths):,} columns",
        'Use noise="low_rank" or noise="diagonal", lower n_components, or have fewer classes.',
    )


def automatic_shares(rows: Rows, units: Sequence[Array], x_form: Form) -> tuple[float, float]:
    """Return the ``"auto"`` floors for a block of rows, as shares of the squared ``units``.

    A high floor generalises best, until it drowns the directions that predict y. That
    happens when clutter makes up the mean variance. So X gets the highest candidate that
    keeps nearly all of the squared canonical ridge correlations beyond those of chance.
    """
    if isinstance(x_form, str) and x_form == "diagonal":
        return _HIGHEST_SHARES  # diagonal noise cancels no clutter, so no floor can hinder that
    parts = zip(rows.views, units, strict=True)
    (x, x_scores), (y, y_scores) = (_principal_scores(*part, rows.weights) for part in parts)
    if not (x.size and y.size):
        return _HIGHEST_SHARES
    x_gains, y_gains = x / (x + _X_SHARES[:, None]), y / (y + _Y_SHARE)
    chance = 1 / max(SampleCount.of(rows.weights).effective_rows - 1, 1.0)
    signal = x_gains @ ((x_scores.T @ y_scores) ** 2 - chance) @ y_gains
    error = chance * np.sqrt(2 * (x_gains**2).sum(axis=1) * (y_gains**2).sum())
    assured = (signal - 2 * error).max()
    best = np.argmax(signal >= (1 - _HIDDEN) * assured) if assured > 0 else 0
    return float(_X_SHARES[best]), _Y_SHARE


def _principal_scores(rows: Matrix, unit: Array, weights: Array) -> tuple[Array, Array]:
    """Return a block's principal variances, over its columns' mean one, and orthonormal scores."""
    varies = to_dense(rows.max(axis=0) - rows.min(axis=0)).ravel() > 0
    data = to_dense(rows[:, varies])
    data -= weights @ data / weights.sum()
    data *= unit[varies] ** -0.5
    data *= np.sqrt(weights)[:, None]
    if len(data) < data.shape[1]:
        values, scores = eigenpairs(data @ data.T)
    else:
        values, axes = eigenpairs(data.T @ data)
        scores = data @ (axes / np.sqrt(values))
    return values * (varies.sum() / (values.sum() or 1.0)), scores


def floor_units(stats: RunningStats, scale: bool) -> list[Array]:
    """Return each view's positive squared units, of which ``"auto"`` takes a share.

    In them the columns that vary have a mean variance of 1.
    """
    units = []
    for columns, robust in zip(stats.columns, stats.scales, strict=True):
        variance, varies = columns.variance, columns.variance > 0
        if scale:
            units.append(np.where(varies, variance, variance.max()))
        else:
            squared = robust.squared_units(variance) if robust else np.zeros_like(variance)
            units.append(np.where(squared > 0, squared, variance[varies].mean()))
    return units


def variance_floor(stats: RunningStats, weight: float) -> float:
    """Return the floor of X, in squared units, that a ridge of its total variance gives."""
    n_varying = np.count_nonzero(stats.columns[0].variance)
    return float(n_varying * stats.samples.row_weight / weight)


def view_floor(
    columns: ColumnStats, k: float | str, automatic: Array, weight: float, scale: bool
) -> Array:
    """Return the diagonal of ``Phi / n`` for one view, kept above rounding error."""
    variance = np.where(columns.variance > 0, columns.variance, columns.variance.max())
    unit = variance if scale else 1.0
    return (automatic if isinstance(k, str) else k / weight * unit) + 1e-6 * variance
