"""Centred rows as an operator, so that sparse rows stay sparse, and their projection on weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .linalg import Array, Matrix
from .matrices import column_extremes, stack, take_columns, to_dense
from .parallel import row_tiles
from .records import stored

#: Rows are centred in runs of about this many values.
_CENTERED_VALUES = 50_000
#: Single precision pays from this many values, and is safe up to squares of this size.
_ROUNDED_VALUES, _ROUNDED_SQUARES = 2**17, 1e16
#: The means' part in a score is subtracted last while its terms sum to less than this. Beyond
#: that, it would cancel digits.
_LARGEST_OFFSET = 1e5
#: Fewer dense rows are not worth multiplying in tiles.
_FEW_ROWS = 64


@stored("centred rows")
@dataclass(frozen=True)
class Centered:
    """The matrix ``data - offset``, which is never formed."""

    data: Matrix
    offset: Array

    @classmethod
    def about(cls, pieces: Sequence[Matrix], origin: Array) -> "Centered":
        """Join pieces and take ``origin`` from each row.

        Sparse columns with no implicit zero are shifted in place. Only they can have a
        mean far above their spread, so the implicit rest loses no precision.
        """
        if any(sparse.issparse(piece) for piece in pieces):
            data = stack(pieces)
            full = np.bincount(data.indices, minlength=len(origin)) == data.shape[0]
            data.data = data.data - (origin * full)[data.indices]
            return cls(data, origin * ~full)
        data = np.empty((sum(len(piece) for piece in pieces), len(origin)))
        start = 0
        for piece in pieces:
            np.subtract(piece, origin, out=data[start : start + len(piece)])
            start += len(piece)
        return cls(data, np.zeros(len(origin)))

    def _like_data(self, factor: Array) -> Array:
        return factor.astype(np.float32) if self.data.dtype == np.float32 else factor

    def subtracted(self) -> tuple[Array, Array]:
        """Return ``left`` and ``right``, for which this matrix is ``data - left @ right.T``."""
        return np.ones((self.data.shape[0], 1)), self.offset[:, None]

    def formed(self) -> Array:
        """Return this matrix as a dense array, which must not be changed."""
        left, right = self.subtracted()
        return to_dense(self.data) - left @ right.T if right.any() else to_dense(self.data)

    def moved(self, shift: Array) -> "Centered":
        """Return these rows less ``shift``."""
        return Centered(self.data, self.offset + shift)

    def restricted(self, columns: Array) -> "Centered":
        """Keep some columns, given by their sorted positions."""
        return Centered(take_columns(self.data, columns), self.offset[columns])

    def squared_lengths(self, diagonals: Array) -> Array:
        """Return the rows' squared lengths in each of some diagonal metrics, a row for each."""
        if sparse.issparse(self.data):
            crossed = self.data.power(2) @ diagonals.T - self.data @ (2 * diagonals * self.offset).T
            return (crossed + diagonals @ np.square(self.offset)).T
        dtype, height = self.data.dtype, max(_CENTERED_VALUES // max(len(self.offset), 1), 16)
        diagonals = np.minimum(diagonals, np.finfo(dtype).max).astype(dtype)
        offset, lengths = self.offset.astype(dtype), np.empty((len(diagonals), len(self.data)))
        for start in range(0, len(self.data), height):
            tile = self.data[start : start + height] - offset
            lengths[:, start : start + height] = diagonals @ np.square(tile, out=tile).T
        return lengths

    def dot(self, weights: Array) -> Array:
        """Return ``self @ weights``."""
        return self.data @ self._like_data(weights) - self.offset @ weights

    def tdot(self, scores: Array) -> Array:
        """Return ``self.T @ scores``."""
        if sparse.issparse(self.data) and scores.ndim == 2:
            product, sums = self.data.T @ scores, scores.sum(axis=0)
            for rows in row_tiles(product):
                product[rows] -= np.multiply.outer(self.offset[rows], sums)
            return product
        # BLAS is faster with the thin factor on the left.
        product = (self._like_data(scores).T @ self.data).astype(np.float64, copy=False)
        product -= np.multiply.outer(scores.sum(axis=0), self.offset)
        return product.T


@dataclass(frozen=True)
class Adjusted(Centered):
    """The matrix ``data - offset - confounds @ slopes.T``, for products alone."""

    confounds: Array
    slopes: Array

    def subtracted(self) -> tuple[Array, Array]:
        left, right = super().subtracted()
        return np.hstack([left, self.confounds]), np.hstack([right, self.slopes])

    def dot(self, weights: Array) -> Array:
        return super().dot(weights) - self.confounds @ (self.slopes.T @ weights)

    def tdot(self, scores: Array) -> Array:
        return super().tdot(scores) - self.slopes @ (self.confounds.T @ scores)


def project(rows: Matrix, mean: Array, weights: Array) -> Array:
    """Return ``(rows - mean) @ weights`` without making sparse rows dense."""
    return Centered.about([rows], mean).dot(weights)


def center_and_sum(
    pieces: Sequence[Matrix], origin: Array, weights: Array, single: bool = False
) -> tuple[Centered, Array, Array, Array]:
    """Return the rows about ``origin``, with their weighted sums and squares, and their two ends.

    With ``single``, a large dense block of moderate values is kept in single precision, which
    halves the cost of its products. It is centred and summed in double precision first.
    """
    width = len(origin)
    if any(sparse.issparse(piece) for piece in pieces):
        rows = Centered.about(pieces, origin)
        columns = rows.data.indices
        stored = np.square(rows.data.data - rows.offset[columns])
        stored_weights = np.repeat(weights, np.diff(rows.data.indptr))
        zero_weight = np.maximum(weights.sum() - np.bincount(columns, stored_weights, width), 0)
        squares = (
            np.bincount(columns, stored * stored_weights, width) + rows.offset**2 * zero_weight
        )
        return rows, rows.tdot(weights), squares, column_extremes([rows.data]).T - rows.offset

    if single and len(weights) * width >= _ROUNDED_VALUES:
        with np.errstate(all="ignore"):
            result = _center_dense(
                pieces, origin, weights, np.empty((len(weights), width), np.float32)
            )
            peak = np.square(result[3]).max(axis=0)
        peak = peak[(peak > 0) | (result[1] != 0)]
        if ((peak > 1 / _ROUNDED_SQUARES) & (peak < _ROUNDED_SQUARES)).all():
            return result
    return _center_dense(pieces, origin, weights, np.empty((len(weights), width)))


def _center_dense(
    pieces: Sequence[Array], origin: Array, weights: Array, data: Array
) -> tuple[Centered, Array, Array, Array]:
    """Fill ``data`` tile by tile, so that each is summed while it is still in the cache."""
    sums, squares = np.zeros((2, len(origin)))
    low, high = ends = np.full((2, len(origin)), [[np.inf], [-np.inf]])
    start, typed_weights = 0, weights.astype(data.dtype)
    for tile in _centered_tiles(pieces, origin, len(weights)):
        rows, start = slice(start, start + len(tile)), start + len(tile)
        sums += weights[rows] @ tile
        data[rows] = tile
        squares += typed_weights[rows] @ np.square(data[rows])
        np.minimum(low, data[rows].min(axis=0), out=low)
        np.maximum(high, data[rows].max(axis=0), out=high)
    return Centered(data, np.zeros(len(origin))), sums, squares, ends


def _centered_tiles(pieces: Sequence[Array], origin: Array, n_rows: int) -> Iterator[Array]:
    """Yield the joined rows less ``origin`` in one reused tile, wherever the pieces end."""
    height = min(max(_CENTERED_VALUES // len(origin), 16), n_rows)
    tile, filled = np.empty((height, len(origin))), 0
    for piece in pieces:
        while len(piece):
            part, piece = piece[: len(tile) - filled], piece[len(tile) - filled :]
            np.subtract(part, origin, out=tile[filled : filled + len(part)])
            filled = (filled + len(part)) % len(tile)
            if not filled:
                yield tile
    if filled:
        yield tile[:filled]


@stored("projection")
@dataclass(frozen=True)
class Projection:
    """``(rows - mean) @ weights``, in double precision, and then times any ``mixing``.

    If ``columns`` is set, the weights have rows for those sorted columns only. A mixing is a
    matrix, or a factor for each score.
    """

    mean: Array
    weights: Array
    columns: Array | None = None
    mixing: Array | None = None
    #: Copies of the arrays on accelerators.
    on_devices: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __call__(self, rows: Matrix) -> Array:
        """Return the scores of dense rows, or of CSR rows in any order and real type."""
        if not isinstance(rows, np.ndarray) and (offset := self._offset) is not None:
            scores = self._sparse_product(rows) - offset
        else:
            rows = rows if self.columns is None else rows[:, self.columns]
            if not isinstance(rows, np.ndarray):
                rows = rows.astype(np.float64)  # a copy, whose duplicate entries can be summed
                rows.sum_duplicates()
            if isinstance(rows, np.ndarray) and len(rows) < _FEW_ROWS:
                scores = (rows - self.centre) @ self.weights
            else:
                scores = project(rows, self.centre, self.weights)
        return mixed(scores, self.mixing)

    def widen(self, matrix: Array) -> Array:
        """Give a matrix with a row for each of ``columns`` a row for every column."""
        return widened(matrix, self.columns, len(self.mean))

    def wide_weights(self) -> Array:
        """Return the whole map's weights, with a row for every column."""
        return self.widen(mixed(self.weights, self.mixing).astype(self.weights.dtype, copy=False))

    @cached_property
    def centre(self) -> Array:
        """The means of the columns that have weights."""
        return self.mean if self.columns is None else self.mean[self.columns]

    @cached_property
    def _offset(self) -> Array | None:
        small = (abs(self.centre) @ abs(self.weights)).max() < _LARGEST_OFFSET
        return self.centre @ self.weights if small else None

    @cached_property
    def _contiguous(self) -> Array:
        return np.ascontiguousarray(self.weights)

    @cached_property
    def _places(self) -> Array:
        """Each column's row of the weights, or -1."""
        places = np.full(len(self.mean), -1, np.int32)
        places[self.columns] = np.arange(len(self.weights))
        return places

    def _sparse_product(self, rows: Matrix) -> Array:
        stored, weights = rows.indptr[-1], self._contiguous
        values, places = rows.data[:stored].astype(np.float64, copy=False), rows.indices[:stored]
        if self.columns is not None:
            places = self._places.take(places)
            values = values * (places >= 0)
        if len(rows.indptr) == 2:
            return values.dot(weights.take(places, axis=0))[None]
        if len(values) < len(weights):
            weights, places = weights.take(places, axis=0), np.arange(len(values))
        shape = rows.shape[0], len(weights)
        return sparse.csr_array((values, np.maximum(places, 0), rows.indptr), shape=shape) @ weights


def mixed(scores: Array, mixing: Array | None) -> Array:
    """Multiply scores by a matrix, or each by its own factor. Any array library will do."""
    if mixing is None:
        return scores
    return scores * mixing if mixing.ndim == 1 else scores @ mixing


def widened(matrix: Array, columns: Array | None, width: int) -> Array:
    """Place a matrix's rows at ``columns``, among zeros. None is all of them."""
    if columns is None:
        return matrix
    wide = np.zeros((width, *matrix.shape[1:]), matrix.dtype)
    wide[columns] = matrix
    return wide
