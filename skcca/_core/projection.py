"""The map from rows to scores, whose cost for a sparse row does not grow with the width."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .centered import project
from .linalg import Array, Matrix
from .records import stored

#: The means' part in a score is subtracted last while its terms sum to less than this. Beyond
#: that, it would cancel digits.
_LARGEST_OFFSET = 1e5
#: Fewer dense rows are not worth multiplying in tiles.
_FEW_ROWS = 64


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
