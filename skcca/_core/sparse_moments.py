"""Moments of sparse rows whose products are sparse too, and so stop growing with the rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from .centered import take_columns
from .columns import Tally
from .linalg import Array, Matrix, reciprocal
from .records import stored_as
from .rows import Rows, block_weights, fading
from .sparse_rows import (
    column_sums,
    n_bytes,
    safe_origin,
    shifted,
    sparse_cross,
    sparse_outer,
)

#: The size of a block is estimated from about this many of its rows.
_SAMPLED_COLUMNS = 64
#: Bytes of a stored value with its index, and of a column's origin, offset and row pointers.
_VALUE_BYTES, _COLUMN_BYTES = 12, 24


def view_pairs(n_views: int) -> list[tuple[int, int]]:
    """Return the blocks on and above the diagonal, in the order in which they are stored."""
    return list(combinations_with_replacement(range(n_views), 2))


@stored_as("sparse moments")
@dataclass(frozen=True)
class SparseMoments:
    """Weighted sums of products about ``origins``, which are 0 in all but the densest columns.

    The means are ``origins + offsets``. ``blocks`` are CSR, in the order of :func:`view_pairs`.
    """

    tally: Tally
    origins: tuple[Array, ...]
    offsets: tuple[Array, ...]
    blocks: tuple[Matrix, ...]

    @classmethod
    def of(cls, rows: Rows, half_life: float | None) -> "SparseMoments":
        """Summarise rows."""
        weights = block_weights([rows], half_life)
        tally = Tally.of(weights)
        shares = weights / tally.weight
        origins = tuple(safe_origin(*column_sums(view, shares)) for view in rows.views)
        views = list(map(shifted, rows.views, origins))
        blocks = (sparse_cross(views[a], views[b], weights) for a, b in view_pairs(len(views)))
        return cls(tally, origins, tuple(shares @ view for view in views), tuple(blocks))

    @property
    def n_bytes(self) -> int:
        """The size in memory."""
        return sum(map(n_bytes, (*self.origins, *self.offsets, *self.blocks)))

    def block(self, a: int, b: int) -> Matrix:
        """Return the sums of products of two views, ``a <= b``."""
        return self.blocks[view_pairs(len(self.origins)).index((a, b))]

    def raw_sums(self, view: int) -> tuple[Array, Array]:
        """Return the weighted sums of a view's columns and of their squares, about 0."""
        origin, offset, weight = self.origins[view], self.offsets[view], self.tally.weight
        squares = self.block(view, view).diagonal() + weight * origin * (origin + 2 * offset)
        return weight * (origin + offset), squares

    def faded(self, factor: float) -> "SparseMoments":
        """Multiply every row's weight by ``factor``."""
        blocks = self.blocks if factor == 1 else tuple(factor * block for block in self.blocks)
        return SparseMoments(self.tally.faded(factor), self.origins, self.offsets, blocks)

    def about(self, origins: Sequence[Array]) -> "SparseMoments":
        """Return the same moments about other origins."""
        steps = [old - new for old, new in zip(self.origins, origins, strict=True)]
        if not any(step.any() for step in steps):
            return self
        offsets = tuple(map(np.add, self.offsets, steps))
        blocks = tuple(
            self.block(a, b)
            + sparse_outer(self.tally.weight * steps[a], offsets[b])
            + sparse_outer(self.tally.weight * self.offsets[a], steps[b])
            for a, b in view_pairs(len(steps))
        )
        return SparseMoments(self.tally, tuple(origins), offsets, blocks)

    def followed_by(self, later: "SparseMoments", half_life: float | None) -> "SparseMoments":
        """Merge with the moments of later rows."""
        earlier = self.faded(float(fading(later.tally.n_rows, half_life)))
        tally = earlier.tally + later.tally
        origins = tuple(
            safe_origin(*np.add(earlier.raw_sums(view), later.raw_sums(view)) / tally.weight)
            for view in range(len(self.origins))
        )
        earlier, later = earlier.about(origins), later.about(origins)
        share = later.tally.weight / tally.weight
        pairs = zip(earlier.offsets, later.offsets, strict=True)
        offsets = tuple((1 - share) * old + share * new for old, new in pairs)
        blocks = tuple(old + new for old, new in zip(earlier.blocks, later.blocks, strict=True))
        return SparseMoments(tally, origins, offsets, blocks)


def estimated_growth(moments: SparseMoments | None, rows: Rows) -> float:
    """Return about how many bytes ``moments`` would gain by taking in ``rows``."""
    n_values, ones = 0.0, np.ones(len(rows))
    for a, b in view_pairs(len(rows.views)):
        columns, chances = _sample(rows.views[a], rows.views[b])
        new = sparse_cross(take_columns(rows.views[a], columns), rows.views[b], ones)
        old = moments.block(a, b)[columns] if moments else sparse.csr_array(new.shape)
        n_values += np.diff((abs(new) + abs(old)).indptr - old.indptr) @ reciprocal(chances)
    width = 0 if moments else sum(view.shape[1] for view in rows.views)
    return float(_VALUE_BYTES * n_values + _COLUMN_BYTES * width)


def _sample(view: Matrix, partner: Matrix) -> tuple[Array, Array]:
    """Pick columns of ``view``, each by its bound on the partner's columns that it meets.

    Also returns their chances, by which Horvitz and Thompson's estimate divides.
    """
    n_rows, width = view.shape
    counts = np.full(width, n_rows)
    if sparse.issparse(view):
        counts = np.bincount(view.indices, minlength=width)
    bounds = np.minimum(counts * (partner.size / n_rows), min(partner.shape[1], partner.size))
    chances = np.minimum(_SAMPLED_COLUMNS * bounds / max(bounds.sum(), 1.0), 1.0)
    columns = np.flatnonzero(np.diff(np.round(np.cumsum(chances)), prepend=0.0))
    return columns, chances[columns]
