"""The exact mean and dense scatter of paired rows, which merge in any order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .centered import row_at
from .columns import Tally
from .linalg import EPS, SINGLE_EPS, Array
from .records import stored_as
from .rows import Block, block_weights, by_view, fading

#: Rows are multiplied out in blocks of at least so many float64 values, or of so many rows.
_BLOCK_VALUES, _MOST_ROWS = 3 * 2**20, 4096
#: Single precision takes this many times the rows, as a block's fixed costs weigh more there.
_SINGLE_BLOCKS = 2.6
_TILE_ROWS = 128
#: Single precision is safe for sums of squares between this and its reciprocal.
_LARGEST_SINGLE = 1e24
#: There a block is centred on the median of about this many of its rows, whose squared distance
#: from the true mean may be this many variances.
_CENTRE_ROWS, _LARGEST_SHIFT = 64, 10.0


def block_rows(width: int, single: bool) -> int:
    """Return how many rows to multiply out at a time.

    Merging a block takes several passes over the scatter, so a wide one needs many rows to repay
    that. Half as many as there are columns take less memory than the first block does.
    """
    rows = min(_BLOCK_VALUES // width, _MOST_ROWS)
    return max(int(_SINGLE_BLOCKS * rows) if single else rows, min(width // 2, _MOST_ROWS))


@stored_as("moments")
@dataclass(frozen=True)
class Moments:
    """The weight, mean and centred scatter matrix of the joined views.

    ``product_eps`` is the coarsest precision in which a block was multiplied.
    """

    tally: Tally
    mean: Array
    scatter: Array
    product_eps: float = EPS

    @classmethod
    def of(cls, block: Block, half_life: float | None, single: bool = False) -> "Moments":
        """Summarise a dense block, with products in float32 if ``single`` and if that is safe."""
        weights, views = block_weights(block, half_life), by_view(block)
        rounded = _in_single_precision(views, weights) if single else None
        if rounded is not None:
            return cls(Tally.of(weights), *rounded, SINGLE_EPS)
        return cls(Tally.of(weights), *_in_double_precision(views, weights))

    def followed_by(self, later: "Moments", half_life: float | None) -> "Moments":
        """Merge with the moments of later rows (Chan, Golub and LeVeque's update)."""
        kept = float(fading(later.tally.n_rows, half_life))
        tally = self.tally.faded(kept) + later.tally
        share, gap = later.tally.weight / tally.weight, later.mean - self.mean
        scatter = _outer(kept * self.tally.weight * share * gap, gap)
        scatter += later.scatter
        scatter += self.scatter if kept == 1 else kept * self.scatter
        eps = max(self.product_eps, later.product_eps)
        return Moments(tally, self.mean + share * gap, scatter, eps)


def _in_double_precision(views: Sequence[Sequence[Array]], weights: Array) -> tuple[Array, Array]:
    """Return a block's mean and scatter.

    Products are taken about the heaviest row. That keeps a constant column's scatter at
    exactly 0, and a large mean from cancelling digits. Columns that are constant in the
    block are left out, as the product's cost is quadratic.
    """
    origins = [row_at(pieces, int(weights.argmax())) for pieces in views]
    lives = [_varying(pieces, origin) for pieces, origin in zip(views, origins, strict=True)]
    shift, product = _products(views, origins, lives, weights, np.float64)
    mean, live = np.concatenate(origins), np.concatenate(lives)
    mean[live] += shift
    if live.all():
        return mean, product
    scatter = np.zeros((len(mean), len(mean)))
    scatter[np.ix_(live, live)] = product
    return mean, scatter


def _in_single_precision(
    views: Sequence[Sequence[Array]], weights: Array
) -> tuple[Array, Array] | None:
    """Return a block's mean and scatter, or None if float32 would lose more than its rounding.

    One row may lie far out, so products are taken about the median of a sample. That is one of
    a column's own values, which keeps constants and small whole numbers exact.
    """
    step, origins = max(len(weights) // _CENTRE_ROWS, 1), []
    for pieces in views:
        sample = np.concatenate([piece[::step] for piece in pieces])
        origins.append(np.sort(sample, axis=0)[len(sample) // 2])
    everything = [np.ones(len(origin), bool) for origin in origins]
    with np.errstate(all="ignore"):
        shift, scatter = _products(views, origins, everything, weights, np.float32)
        squares = np.diag(scatter)
        safe = (squares < _LARGEST_SINGLE) & (squares > 1 / _LARGEST_SINGLE)
        safe &= weights.sum() * shift**2 < _LARGEST_SHIFT * squares
    if all(origin.dtype == np.float32 for origin in origins):
        # Nothing was lost in a cast, so only a constant column leaves no trace in any sum.
        safe |= (shift == 0) & ~scatter.any(axis=0)
    doubtful = np.split(~safe, np.cumsum([len(origin) for origin in origins])[:-1])
    if any(_varying(*view).any() for view in zip(views, origins, doubtful, strict=True)):
        return None
    return np.concatenate(origins) + shift, scatter


def _products(
    views: Sequence[Sequence[Array]],
    origins: Sequence[Array],
    lives: Sequence[Array],
    weights: Array,
    dtype: type,
) -> tuple[Array, Array]:
    """Return the live columns' mean about the origins, and their scatter."""
    columns = [np.flatnonzero(live) for live in lives]
    edges = np.cumsum([len(kept) for kept in columns])
    data: Array = np.empty((len(weights), edges[-1] + 1), dtype)
    *targets, ones = np.hsplit(data, edges)
    ones[:] = 1.0  # whose products are the columns' sums
    for pieces, origin, kept, target in zip(views, origins, columns, targets, strict=True):
        start, centre, whole = 0, origin[kept], len(kept) == len(origin)
        for tile in pieces if whole else _tiles(pieces):
            tile = tile if whole else tile.take(kept, axis=1, mode="clip")
            np.subtract(tile, centre, out=target[start : start + len(tile)])
            start += len(tile)
    if (weights != 1).any():
        data *= np.sqrt(weights).astype(dtype)[:, None]
    products = data.T @ data
    shift = products[-1, :-1].astype(np.float64) / weights.sum()
    between = _outer(weights.sum() * shift, shift)
    return shift, np.subtract(products[:-1, :-1], between, out=between)


def _outer(a: Array, b: Array) -> Array:
    """Return the outer product, which einsum forms faster than a broadcast does."""
    return np.einsum("i,j->ij", a, b)


def _tiles(pieces: Sequence[Array]) -> Iterator[Array]:
    """Yield the rows in runs that fit the cache."""
    for piece in pieces:
        for start in range(0, len(piece), _TILE_ROWS):
            yield piece[start : start + _TILE_ROWS]


def _varying(pieces: Sequence[Array], origin: Array, among: Array | None = None) -> Array:
    """Mark the columns, of those ``among``, in which some row differs from ``origin``."""
    varying = np.ones(len(origin), bool) if among is None else among.copy()
    constant = np.flatnonzero(varying)
    for tile in _tiles(pieces):
        if not len(constant):
            break
        constant = constant[
            (tile.take(constant, axis=1, mode="clip") == origin[constant]).all(axis=0)
        ]
    varying[constant] = False
    return varying
