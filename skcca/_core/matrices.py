"""Arithmetic on blocks of rows that may be dense or sparse. Sparse blocks stay sparse."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import pairwise

import numpy as np
from scipy import sparse

from .linalg import Array, Matrix

#: A column is shifted if its squared mean is this share of its mean square. Taking off the
#: mean afterwards then costs any other column at most one digit.
_MOSTLY_MEAN = 0.9
#: Above this share of stored values, BLAS on dense runs of rows beats a sparse product.
_DENSE_SHARE = 0.08
#: Temporary matrices hold about this many values.
_RUN_VALUES = 2**22


def to_dense(matrix: Matrix) -> Array:
    """Return a block of rows as a dense array."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def filled(matrix: Matrix) -> Matrix:
    """Return rows with 0 in place of NaN, and without a copy if there is none."""
    values = matrix.data if sparse.issparse(matrix) else matrix
    if not (missing := np.isnan(values)).any():
        return matrix
    values = np.where(missing, 0.0, values)
    if sparse.issparse(matrix):
        return with_values(matrix, values)
    return values


def stack(pieces: Sequence[Matrix]) -> Matrix:
    """Join pieces into a new float64 matrix, which is sparse if any of them is."""
    if any(sparse.issparse(piece) for piece in pieces):
        return sparse.vstack(
            [sparse.csr_array(piece) for piece in pieces], format="csr", dtype=np.float64
        )
    return np.concatenate(pieces, dtype=np.float64)


def side_by_side(parts: Sequence[Matrix]) -> Matrix:
    """Join the columns of some matrices, into CSR if any of them is sparse."""
    if any(map(sparse.issparse, parts)):
        return sparse.hstack(list(map(sparse.csr_array, parts)), format="csr")
    return np.hstack(parts)


def take_columns(matrix: Matrix, columns: Array) -> Matrix:
    """Return the columns at sorted positions, sharing the values if none is left out."""
    if len(columns) == matrix.shape[1]:
        return matrix
    if sparse.issparse(matrix):
        places = np.full(matrix.shape[1], -1, matrix.indices.dtype)
        places[columns] = np.arange(len(columns))
        if (indices := places[matrix.indices]).min(initial=0) >= 0:
            shape = matrix.shape[0], len(columns)
            return sparse.csr_array((matrix.data, indices, matrix.indptr), shape=shape)
    return matrix[:, columns]


def row_at(pieces: Sequence[Matrix], index: int) -> Array:
    """Return a dense copy of one row of the joined pieces."""
    for piece in pieces:
        if index < piece.shape[0]:
            return to_dense(piece[index : index + 1])[0].astype(np.float64)
        index -= piece.shape[0]
    raise IndexError(index)


def n_bytes(matrix: Matrix) -> int:
    """Return the size of a dense or CSR matrix."""
    if sparse.issparse(matrix):
        return int(matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes)
    return int(matrix.nbytes)


def compressed(matrix: Matrix) -> Matrix:
    """Return a float64 copy, which is CSR if it is mostly zeros, as one-hot labels are."""
    if sparse.issparse(matrix) or np.count_nonzero(matrix) > 0.25 * matrix.size:
        return matrix.astype(np.float64)
    return sparse.csr_array(matrix, dtype=np.float64)


def with_values(matrix: Matrix, values: Array) -> Matrix:
    """Return a CSR matrix with other values, which shares the pattern of ``matrix``."""
    return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def in_single_precision(matrix: Matrix) -> Matrix:
    """Return a float32 copy of the values."""
    if sparse.issparse(matrix):
        return with_values(matrix, matrix.data.astype(np.float32))
    return matrix.astype(np.float32)


def scaled(matrix: Matrix, rows: Array, columns: Array | None = None) -> Matrix:
    """Multiply each row, and perhaps each column, by a factor."""
    if columns is None and (rows == 1).all():
        return matrix
    if not sparse.issparse(matrix):
        return rows[:, None] * (matrix if columns is None else matrix * columns)
    values = matrix.data * np.repeat(rows, np.diff(matrix.indptr))
    return with_values(matrix, values if columns is None else values * columns[matrix.indices])


def column_sums(matrix: Matrix, weights: Array) -> tuple[Array, Array]:
    """Return the weighted sums of the columns, and of their squares."""
    squares = with_values(matrix, matrix.data**2) if sparse.issparse(matrix) else matrix**2
    return weights @ matrix, weights @ squares


def column_extremes(pieces: Iterable[Matrix]) -> Array:
    """Return a row for each column of the joined pieces, with its least and its greatest value."""
    return reduce(joint_extremes, map(_extremes, pieces))


def _extremes(matrix: Matrix) -> Array:
    if not sparse.issparse(matrix):
        return np.array([matrix.min(axis=0), matrix.max(axis=0)], np.float64).T
    n_rows, width = matrix.shape
    has_zero = np.bincount(matrix.indices, minlength=width) < n_rows
    low, high = ends = np.where(has_zero, 0.0, [[np.inf], [-np.inf]])
    np.minimum.at(low, matrix.indices, matrix.data)
    np.maximum.at(high, matrix.indices, matrix.data)
    return ends.T


def joint_extremes(a: Array, b: Array) -> Array:
    """Return the :func:`column_extremes` of two sets of rows together, given those of each."""
    return np.array([np.minimum(a[:, 0], b[:, 0]), np.maximum(a[:, 1], b[:, 1])]).T


def safe_origin(mean: Array, mean_square: Array) -> Array:
    """Return the point about which products lose no digits, with as many zeros as can be.

    Only a column that is stored in most rows can have a mean far above its spread, so
    shifting those columns keeps sparse rows sparse.
    """
    return np.where(mean**2 > _MOSTLY_MEAN * mean_square, mean, 0.0)


def shifted(matrix: Matrix, origin: Array) -> Matrix:
    """Take ``origin`` from every row."""
    if not origin.any():
        return matrix
    if not sparse.issparse(matrix):
        return matrix - origin
    return matrix - sparse_outer(np.ones(matrix.shape[0]), origin)


def sparse_outer(a: Array, b: Array) -> Matrix:
    """Return the outer product of two vectors as CSR."""
    return sparse.csr_array(a[:, None]) @ sparse.csr_array(b[None])


def sparse_cross(a: Matrix, b: Matrix, weights: Array) -> Matrix:
    """Return ``a.T @ diag(weights) @ b`` as CSR."""
    if not (sparse.issparse(a) or sparse.issparse(b)):
        return sparse.csr_array(a.T @ scaled(b, weights))
    return sparse.csr_array(scaled(a, weights).T) @ sparse.csr_array(b)


def dense_cross(a: Matrix, b: Matrix, weights: Array) -> Array:
    """Return ``a.T @ diag(weights) @ b`` as a dense array."""
    n_rows, shape = len(weights), (a.shape[1], b.shape[1])
    if a.size * b.size < (_DENSE_SHARE * n_rows) ** 2 * shape[0] * shape[1]:
        return to_dense(scaled(a, weights).T @ b)
    product, height = np.zeros(shape), max(_RUN_VALUES // max(*shape, 1), 512)
    for start in range(0, n_rows, height):
        run = slice(start, start + height)
        product += scaled(to_dense(a[run]), weights[run]).T @ to_dense(b[run])
    return product


def gram_strips(matrix: Matrix) -> Iterator[tuple[slice, Matrix]]:
    """Yield the rows of ``matrix.T @ matrix`` in strips of bounded size."""
    width = matrix.shape[1]
    if sparse.issparse(matrix):
        transposed = sparse.csr_array(matrix.T)
        sizes = with_values(transposed, np.ones(transposed.nnz)) @ np.diff(matrix.indptr)
    else:
        transposed, sizes = matrix.T, np.full(width, width)
    strips = np.cumsum(np.minimum(sizes, width)) // _RUN_VALUES
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(strips)) + 1), width]):
        yield slice(start, stop), transposed[start:stop] @ matrix


def sum_of_squares(parts: Iterable[Matrix]) -> float:
    """Return the sum of the squares of all the entries."""
    values = (part.data if sparse.issparse(part) else part for part in parts)
    return float(sum(np.vdot(part, part) for part in values))
