"""Centred rows as an operator, so that sparse rows stay sparse."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .linalg import Array, Matrix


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

    def moved(self, shift: Array) -> "Centered":
        """Return these rows less ``shift``."""
        return Centered(self.data, self.offset + shift)

    def dot(self, weights: Array) -> Array:
        """Return ``self @ weights``."""
        return self.data @ weights - self.offset @ weights

    def tdot(self, scores: Array) -> Array:
        """Return ``self.T @ scores``."""
        product = self.data.T @ scores
        product -= np.multiply.outer(self.offset, scores.sum(axis=0))
        return product

    def squares(self, weights: Array) -> tuple[Array, Array]:
        """Return each column's weighted sum of squares and its largest square."""
        if not sparse.issparse(self.data):
            squared = np.square(self.data - self.offset if self.offset.any() else self.data)
            return weights @ squared, squared.max(axis=0)
        columns, width = self.data.indices, len(self.offset)
        stored = np.square(self.data.data - self.offset[columns])
        stored_weights = np.repeat(weights, np.diff(self.data.indptr))
        zero_weight = np.maximum(weights.sum() - np.bincount(columns, stored_weights, width), 0)
        peak = np.square(self.offset)
        total = np.bincount(columns, stored * stored_weights, width) + peak * zero_weight
        np.maximum.at(peak, columns, stored)
        return total, peak
