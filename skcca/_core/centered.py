"""Centred rows as an operator, so that sparse rows stay sparse."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .linalg import Array, Matrix

#: A thin product is fastest in tiles this small, which BLAS neither repacks nor threads.
_TILE_ROWS, _TILE_WORK = 64, 10**6


def dense(matrix: Matrix) -> Array:
    """Return a block of rows as a dense array."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def stack(pieces: Sequence[Matrix]) -> Matrix:
    """Join pieces into a new matrix, which is sparse if any of them is."""
    if any(sparse.issparse(piece) for piece in pieces):
        return sparse.vstack([sparse.csr_array(piece) for piece in pieces], format="csr")
    return np.concatenate(pieces)


def row_at(pieces: Sequence[Matrix], index: int) -> Array:
    """Return a dense copy of one row of the joined pieces."""
    for piece in pieces:
        if index < piece.shape[0]:
            return dense(piece[index : index + 1])[0].copy()
        index -= piece.shape[0]
    raise IndexError(index)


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

    def _tiles(self, factor: Array) -> Array | None:
        """Return the rows as a stack of tiles, if that speeds up a product with ``factor``."""
        n_rows, width = self.data.shape
        thin = factor.ndim == 2 and 0 < _TILE_ROWS * width * factor.shape[1] <= _TILE_WORK
        if not thin or n_rows % _TILE_ROWS or sparse.issparse(self.data):
            return None
        return self.data.reshape(-1, _TILE_ROWS, width)

    def moved(self, shift: Array) -> "Centered":
        """Return these rows less ``shift``."""
        return Centered(self.data, self.offset + shift)

    def dot(self, weights: Array) -> Array:
        """Return ``self @ weights``."""
        tiles = self._tiles(weights)
        product = (self.data if tiles is None else tiles) @ weights
        return product.reshape(self.data.shape[0], *weights.shape[1:]) - self.offset @ weights

    def tdot(self, scores: Array) -> Array:
        """Return ``self.T @ scores``."""
        # BLAS is faster with the thin factor on the left.
        if (tiles := self._tiles(scores)) is None:
            product = scores.T @ self.data
        else:
            product = (scores.reshape(len(tiles), _TILE_ROWS, -1).swapaxes(1, 2) @ tiles).sum(
                axis=0
            )
        product -= np.multiply.outer(scores.sum(axis=0), self.offset)
        return product.T


def center_and_sum(
    pieces: Sequence[Matrix], origin: Array, weights: Array
) -> tuple[Centered, Array, Array, Array]:
    """Return the rows about ``origin``, with their weighted sums, squares and peak squares."""
    width = len(origin)
    if any(sparse.issparse(piece) for piece in pieces):
        rows = Centered.about(pieces, origin)
        columns = rows.data.indices
        stored = np.square(rows.data.data - rows.offset[columns])
        stored_weights = np.repeat(weights, np.diff(rows.data.indptr))
        zero_weight = np.maximum(weights.sum() - np.bincount(columns, stored_weights, width), 0)
        peak = np.square(rows.offset)
        squares = np.bincount(columns, stored * stored_weights, width) + peak * zero_weight
        np.maximum.at(peak, columns, stored)
        return rows, rows.tdot(weights), squares, peak

    # Each tile is summed as soon as it is complete, while it is still in the cache.
    data, (sums, squares, peak) = np.empty((len(weights), width)), np.zeros((3, width))
    filled = summed = 0
    for piece in pieces:
        for start in range(0, len(piece), 2 * _TILE_ROWS):
            part = piece[start : start + 2 * _TILE_ROWS]
            np.subtract(part, origin, out=data[filled : filled + len(part)])
            filled += len(part)
            while (stop := min(summed + 2 * _TILE_ROWS, len(data))) <= filled > summed:
                tile, tile_weights, summed = data[summed:stop], weights[summed:stop], stop
                sums += tile_weights @ tile
                squared = np.square(tile)
                squares += tile_weights @ squared
                np.maximum(peak, squared.max(axis=0), out=peak)
    return Centered(data, np.zeros(width)), sums, squares, peak
