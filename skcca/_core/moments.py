"""The exact mean and dense scatter of paired rows, which merge in any order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .centered import row_at
from .columns import Tally
from .linalg import EPS, SINGLE_EPS, Array
from .records import stored_as
from .rows import Block, block_weights, by_view, fading

#: Rows are multiplied out in blocks of about this many values, within these limits.
_BLOCK_VALUES, _FEWEST_ROWS, _MOST_ROWS = 3 * 2**20, 512, 4096
_TILE_ROWS = 128
#: Single precision is safe for sums of squares between this and its reciprocal.
_LARGEST_SINGLE = 1e24
#: In single precision, a block is centred on the mean of about this many of its rows.
_CENTRE_ROWS = 64


def block_rows(width: int) -> int:
    """Return how many rows to multiply out at a time."""
    return min(max(_BLOCK_VALUES // width, _FEWEST_ROWS), _MOST_ROWS)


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
        """Summarise a dense block, with products in float32 if ``single`` and if that is safe.

        Products are taken about the heaviest row. That keeps a constant column's scatter at
        exactly 0, and a large mean from cancelling digits. Columns that are constant in the
        block are left out, as the product's cost is quadratic.
        """
        weights, views = block_weights(block, half_life), by_view(block)
        tally, heaviest = Tally.of(weights), int(weights.argmax())
        origins = [row_at(pieces, heaviest) for pieces in views]
        lives = list(map(_varying, views, origins))
        sums = _single_products(views, lives, weights) if single else None
        kept = [origin[live] for origin, live in zip(origins, lives, strict=True)]
        centre, shift, product = sums or _products(views, lives, kept, weights)
        product -= np.multiply.outer(tally.weight * shift, shift)

        starts = np.cumsum([0, *map(len, origins)])
        live = np.concatenate([own + start for own, start in zip(lives, starts, strict=False)])
        mean = np.concatenate(origins)
        mean[live] = centre + shift
        if len(live) < len(mean):
            scatter = np.zeros((len(mean), len(mean)))
            scatter[np.ix_(live, live)] = product
            product = scatter
        return cls(tally, mean, product, SINGLE_EPS if sums else EPS)

    def followed_by(self, later: "Moments", half_life: float | None) -> "Moments":
        """Merge with the moments of later rows (Chan, Golub and LeVeque's update)."""
        kept = float(fading(later.tally.n_rows, half_life))
        tally = self.tally.faded(kept) + later.tally
        share, gap = later.tally.weight / tally.weight, later.mean - self.mean
        scatter = np.multiply.outer(kept * self.tally.weight * share * gap, gap)
        scatter += later.scatter
        scatter += self.scatter if kept == 1 else kept * self.scatter
        eps = max(self.product_eps, later.product_eps)
        return Moments(tally, self.mean + share * gap, scatter, eps)


def _products(
    views: Sequence[Sequence[Array]],
    lives: Sequence[Array],
    centres: Sequence[Array],
    weights: Array,
    dtype: type = np.float64,
) -> tuple[Array, Array, Array]:
    """Return the joined centres, and the live columns' mean and products about them."""
    data: Array = np.empty((len(weights), sum(map(len, lives))), dtype)
    targets = np.hsplit(data, np.cumsum([len(live) for live in lives])[:-1])
    for pieces, centre, live, target in zip(views, centres, lives, targets, strict=True):
        start = 0
        for tile in _tiles(pieces):
            tile = tile if len(live) == tile.shape[1] else tile.take(live, axis=1, mode="clip")
            np.subtract(tile, centre, out=target[start : start + len(tile)])
            start += len(tile)
    shift = (weights.astype(dtype) @ data).astype(np.float64) / weights.sum()
    if (weights != 1).any():
        data *= np.sqrt(weights).astype(dtype)[:, None]
    return np.concatenate(centres), shift, (data.T @ data).astype(np.float64, copy=False)


def _single_products(
    views: Sequence[Sequence[Array]], lives: Sequence[Array], weights: Array
) -> tuple[Array, Array, Array] | None:
    """Return :func:`_products` in float32, or None if that would lose more than its rounding.

    One row may lie far out, so the centre is the mean of a sample, in the rows' own type.
    """
    step, centres = max(len(weights) // _CENTRE_ROWS, 1), []
    for pieces, live in zip(views, lives, strict=True):
        sample = np.concatenate([piece[::step] for piece in pieces])
        centres.append(sample.mean(axis=0, dtype=np.float64)[live].astype(sample.dtype))
    with np.errstate(all="ignore"):
        centre, shift, product = _products(views, lives, centres, weights, np.float32)
        squares = np.diag(product)
        in_range = (squares < _LARGEST_SINGLE) & (squares > 1 / _LARGEST_SINGLE)
        centred = weights.sum() * shift**2 < 0.9 * squares
    return (centre, shift, product) if (in_range & centred).all() else None


def _tiles(pieces: Sequence[Array]) -> Iterator[Array]:
    """Yield the rows in runs that fit the cache."""
    for piece in pieces:
        for start in range(0, len(piece), _TILE_ROWS):
            yield piece[start : start + _TILE_ROWS]


def _varying(pieces: Sequence[Array], origin: Array) -> Array:
    """Return the columns in which some row differs from ``origin``."""
    constant = np.arange(len(origin))
    for tile in _tiles(pieces):
        constant = constant[(tile[:, constant] == origin[constant]).all(axis=0)]
        if not len(constant):
            break
    return np.setdiff1d(np.arange(len(origin)), constant)
