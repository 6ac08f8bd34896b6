"""Small dense linear algebra shared by the solvers.

Hot loops keep to NumPy's LAPACK. SciPy ships a second BLAS, and alternating quickly between the
two makes their thread pools compete.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

Array: TypeAlias = NDArray[Any]
#: A dense array or a SciPy CSR array; SciPy has no static types.
Matrix: TypeAlias = Any

EPS = float(np.finfo(np.float64).eps)
SINGLE_EPS = float(np.finfo(np.float32).eps)
#: Up to this size, a general inverse is as fast as halving.
_DIRECT_INVERSE = 64
#: Above this size, a routine that only SciPy has saves more than waking its threads costs.
SCIPY_SIZE = 500


def reciprocal(values: Array) -> Array:
    """Return ``1 / values`` where they are positive, and 0 elsewhere."""
    return np.divide(1.0, values, out=np.zeros(np.shape(values)), where=values > 0)


def inverse_root(values: Array) -> Array:
    """Return ``1 / sqrt(values)`` where they are positive, and 0 elsewhere."""
    return reciprocal(np.sqrt(np.maximum(values, 0.0)))


def column_dot(a: Array, b: Array) -> Array:
    """Return the inner product of each pair of columns."""
    return np.einsum("ij,ij->j", a, b)


def ranks_within(groups: Array, keys: Array) -> Array:
    """Return each item's place in its own group, from 0 for the lowest key."""
    order, ranks = np.lexsort((keys, groups)), np.empty(len(keys), int)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def some_columns(matrix: Array, kept: Array) -> Array:
    """Return the columns that a mask keeps, without a copy if that is all of them."""
    return matrix if kept.all() else matrix.compress(kept, axis=1)


def pad_columns(matrix: Array, width: int) -> Array:
    """Cut the last axis to ``width``, or fill it up with zeros."""
    padded = np.zeros((*matrix.shape[:-1], width))
    padded[..., : matrix.shape[-1]] = matrix[..., :width]
    return padded


def eigenpairs(
    gram: Array, tolerance: float | None = None, least: float = 0.0
) -> tuple[Array, Array]:
    """Return a semi-definite matrix's eigenvalues above rounding, largest first, and vectors.

    ``tolerance`` is relative to the largest eigenvalue, or to ``least`` if that is larger.
    """
    values, vectors = np.linalg.eigh(gram)
    if tolerance is None:
        tolerance = max(len(gram), 100) * EPS
    keep = values > tolerance * values.max(initial=least)
    return values[keep][::-1], some_columns(vectors, keep)[:, ::-1]


def whitener(gram: Array, tolerance: float | None = None, squares: Array | None = None) -> Array:
    """Return ``W`` with ``W.T @ gram @ W = I`` and one column per unit of rank.

    The matrix is equilibrated first, so that its rank does not depend on units. If terms have
    cancelled in it, give the ``squares`` to which each column's rounding is relative.
    """
    scale = inverse_root(np.diag(gram) if squares is None else squares)
    values, vectors = eigenpairs((gram + gram.T) / 2 * scale * scale[:, None], tolerance, 1.0)
    return scale[:, None] * vectors / np.sqrt(values)


def inverse_cholesky(matrix: Array) -> Array:
    """Return the lower triangular ``W`` with ``W @ matrix @ W.T = I``.

    NumPy has no triangular inverse, so large matrices are halved, which leaves only products.
    With SciPy's, a stream on two threads takes twice as long.
    """
    if len(matrix) <= _DIRECT_INVERSE:
        return np.linalg.inv(np.linalg.cholesky(matrix))
    half, result = len(matrix) // 2, np.zeros_like(matrix)
    first = result[:half, :half] = inverse_cholesky(matrix[:half, :half])
    below = matrix[half:, :half] @ first.T
    second = result[half:, half:] = inverse_cholesky(matrix[half:, half:] - below @ below.T)
    result[half:, :half] = -second @ (below @ first)
    return result


def canonical_pairs(x_white: Array, cross: Array, y_white: Array) -> tuple[Array, Array, Array]:
    """Return the X directions, singular values and y directions of a whitened cross block."""
    left, values, right = np.linalg.svd(x_white.T @ cross @ y_white, full_matrices=False)
    return x_white @ left, values, y_white @ right.T


def leading_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """Return the largest eigenvalues of a symmetric matrix, from its lower half, and vectors."""
    if (size := len(matrix)) > max(16 * count, SCIPY_SIZE):
        wanted = size - count, size - 1
        values, vectors = linalg.eigh(
            matrix.T, lower=False, subset_by_index=wanted, check_finite=False
        )
        if len(values) == count:  # LAPACK can come up short where many values tie
            return values[::-1], vectors[:, ::-1]
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def leading_svd(
    matrix: Array, count: int | None, spread: float = 1e-4
) -> tuple[Array, Array, Array]:
    """Return the leading left vectors, singular values and right vectors.

    The Gram matrix gives them sooner, and as well unless the squares fall by ``spread``.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return leading_svd(matrix.T, count, spread)[::-1]
    if len(matrix) > _DIRECT_INVERSE:
        squares, left = leading_eigenpairs(matrix @ matrix.T, count or len(matrix))
        if squares[-1] > spread * squares[0]:
            return left, np.sqrt(squares), matrix.T @ (left / np.sqrt(squares))
    left, singular, right = np.linalg.svd(matrix, full_matrices=False)
    return left[:, :count], singular[:count], right[:count].T


def least_squares_slopes(cross: Array, covariance: Array) -> Array:
    """Return the least squares on some scores, given the covariance with them and their own."""
    white = whitener(covariance)
    return cross @ white @ white.T
