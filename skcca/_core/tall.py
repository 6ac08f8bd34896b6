"""Arithmetic on tall, thin matrices, a tile of rows at a time.

With millions of rows, the time goes on moving memory. A tile stays in the cache for all
the work on it, and its temporaries need no fresh pages.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from .linalg import Array
from .threads import in_threads

_T = TypeVar("_T")
#: BLAS neither repacks nor threads a product of up to this many multiplications. That suits
#: matrices of up to so many columns; wider ones get tiles of a fixed height, and BLAS's threads.
_SMALL_PRODUCT, _THIN, _WIDE_HEIGHT = 10**6, 32, 4096


def tiles(matrix: Array) -> Iterator[slice]:
    """Yield runs of rows."""
    width = max(matrix.shape[1], 8)
    height = _SMALL_PRODUCT // width**2 if width <= _THIN else _WIDE_HEIGHT
    return (slice(start, start + height) for start in range(0, len(matrix), height))


def for_each_view(function: Callable[[int], _T], matrices: Sequence[Array]) -> list[_T]:
    """Call a function of each view's position, in threads if BLAS leaves the cores free."""
    work = sum(matrix.size for matrix in matrices) * (matrices[0].shape[1] <= _THIN)
    return in_threads(function, [(view,) for view in range(len(matrices))], work)


def inner_products(left: Sequence[Array], right: Sequence[Array]) -> Array:
    """Return ``hstack(left).T @ hstack(right)``, multiplied in the precision of ``right``."""
    blocks = [[np.zeros((a.shape[1], b.shape[1])) for b in right] for a in left]
    for rows in tiles(max(*left, *right, key=np.size)):
        for a, totals in zip(left, blocks, strict=True):
            tile = a[rows].astype(right[0].dtype, copy=False).T
            for b, total in zip(right, totals, strict=True):
                total += tile @ b[rows]
    return np.block(blocks)


def squared_lengths(matrix: Array, diagonal: Array) -> Array:
    """Return each column's squared length in a diagonal metric."""
    total = np.zeros(matrix.shape[1])
    for rows in tiles(matrix):
        total += diagonal[rows].astype(matrix.dtype, copy=False) @ np.square(matrix[rows])
    return total
