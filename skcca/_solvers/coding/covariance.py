"""The three forms of the coder's covariances, and their arithmetic.

A full covariance is a matrix, and a diagonal one a vector. A low-rank one is summed as a
:class:`CovarianceSketch`, and is a :class:`LowRankNoise` once it has to be inverted.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ..._core.centered import Centered, center_and_sum
from ..._core.linalg import Array, column_dot, inverse_cholesky
from ..._core.matrices import to_dense
from ..._core.memory import require_memory
from ..._core.records import stored

#: "full", "diagonal", or the basis of a sketch.
Form: TypeAlias = str | Array
#: An array or a :class:`CovarianceSketch`. Those of one form can be added and scaled.
Covariance: TypeAlias = Any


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
