"""Exact first and second moments of paired rows, which merge in any order.

``partial_fit``, ``merge``, cross-validation and a distributed reduction are all
:meth:`Summary.merged`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .centered import Centered, row_at, stack, to_dense
from .columns import Tally
from .linalg import Array, Matrix
from .memory import require_memory
from .records import stored_as
from .rows import Block, Rows, block_weights, by_view, fading, feed, joined

#: Rows are multiplied out in blocks of about this many values, within these limits.
_BLOCK_VALUES, _FEWEST_ROWS, _MOST_ROWS = 3 * 2**20, 512, 4096
_TILE_ROWS = 128
#: Below this share of stored values, a sparse product beats a dense one.
_SPARSE_DENSITY = 0.02
#: Square matrices that are alive at once while a model is updated or solved.
_WORKING_COPIES = 4


def require_room(widths: tuple[int, ...], n_rows: int, row_bytes: float) -> None:
    """Refuse an exact model whose state and solve cannot fit in memory."""
    width = sum(widths)
    kept = 3 * n_rows * row_bytes if n_rows < width else 0.0
    require_memory(
        kept + _WORKING_COPIES * 8.0 * min(n_rows, width) ** 2,
        f"An exact model of {n_rows:,} rows of X and y with {width:,} columns",
        "Use StochasticRiemannianCCA, whose memory is linear in the number of columns.",
    )


@stored_as("moments")
@dataclass(frozen=True)
class Moments:
    """The weight, mean and centred scatter matrix of the joined views."""

    tally: Tally
    mean: Array
    scatter: Array

    @classmethod
    def of(cls, block: Block, half_life: float | None) -> "Moments":
        """Summarise a block.

        Products are taken about the heaviest row. That keeps a constant column's scatter at
        exactly 0, and a large mean from cancelling digits.
        """
        weights = block_weights(block, half_life)
        tally, heaviest = Tally.of(weights), int(weights.argmax())
        views = by_view(block)
        origin = np.concatenate([row_at(pieces, heaviest) for pieces in views])
        rows, live = _side_by_side(views, origin)
        shift = rows.tdot(weights) / tally.weight
        product = _gram(rows.data, weights)
        product -= np.multiply.outer(tally.weight * (shift + rows.offset), shift + rows.offset)
        origin[live] += shift
        if len(live) == len(origin):
            return cls(tally, origin, product)
        scatter = np.zeros((len(origin), len(origin)))
        scatter[np.ix_(live, live)] = product
        return cls(tally, origin, scatter)

    def followed_by(self, later: "Moments", half_life: float | None) -> "Moments":
        """Merge with the moments of later rows (Chan, Golub and LeVeque's update)."""
        kept = float(fading(later.tally.n_rows, half_life))
        tally = self.tally.faded(kept) + later.tally
        share, gap = later.tally.weight / tally.weight, later.mean - self.mean
        scatter = np.multiply.outer(kept * self.tally.weight * share * gap, gap)
        scatter += later.scatter
        scatter += self.scatter if kept == 1 else kept * self.scatter
        return Moments(tally, self.mean + share * gap, scatter)


def _side_by_side(views: Sequence[Sequence[Matrix]], origin: Array) -> tuple[Centered, Array]:
    """Put both views side by side, about ``origin``; also return the columns that are kept.

    Columns that are constant in the block are left out, as the product's cost is quadratic.
    """
    n_rows, split = sum(piece.shape[0] for piece in views[0]), views[0][0].shape[1]
    if sum(p.size for pieces in views for p in pieces) < _SPARSE_DENSITY * n_rows * len(origin):
        both = sparse.hstack([sparse.csr_array(stack(pieces)) for pieces in views], format="csr")
        return Centered.about([both], origin), np.arange(len(origin))
    origins = np.split(origin, [split])
    lives = [_varying(pieces, own) for pieces, own in zip(views, origins, strict=True)]
    data = np.empty((n_rows, len(lives[0]) + len(lives[1])))
    for pieces, own, live, target in zip(
        views, origins, lives, np.hsplit(data, [len(lives[0])]), strict=True
    ):
        start, kept = 0, own[live]
        for tile in _tiles(pieces):
            tile = tile if len(live) == len(own) else tile.take(live, axis=1, mode="clip")
            np.subtract(tile, kept, out=target[start : start + len(tile)])
            start += len(tile)
    return Centered(data, np.zeros(data.shape[1])), np.append(lives[0], lives[1] + split)


def _tiles(pieces: Sequence[Matrix]) -> Iterator[Array]:
    """Yield the rows in dense runs that fit the cache."""
    for piece in pieces:
        for start in range(0, piece.shape[0], _TILE_ROWS):
            yield to_dense(piece[start : start + _TILE_ROWS])


def _varying(pieces: Sequence[Matrix], origin: Array) -> Array:
    """Return the columns in which some row differs from ``origin``."""
    constant = np.arange(len(origin))
    for tile in _tiles(pieces):
        constant = constant[(tile[:, constant] == origin[constant]).all(axis=0)]
        if not len(constant):
            break
    return np.setdiff1d(np.arange(len(origin)), constant)


def _gram(data: Array, weights: Array) -> Array:
    """Return the weighted product of a block with itself, overwriting a dense block."""
    if sparse.issparse(data):
        return to_dense(data.T @ (sparse.diags_array(weights) @ data))
    if (weights != 1).any():
        data *= np.sqrt(weights)[:, None]
    return data.T @ data


@stored_as("summary")
@dataclass(frozen=True)
class Summary:
    """Paired rows as their moments, then the latest rows, which wait for a full block.

    While there are fewer rows than columns, they are all kept and no scatter is formed.
    """

    widths: tuple[int, ...]
    half_life: float | None = None
    moments: Moments | None = None
    pending: Block = ()

    @property
    def n_rows(self) -> int:
        """The number of rows with positive weight."""
        return (self.moments.tally.n_rows if self.moments else 0) + sum(map(len, self.pending))

    def extended(self, chunks: Iterable[Rows]) -> "Summary":
        """Take in later rows."""
        width = sum(self.widths)
        size = min(max(_BLOCK_VALUES // width, _FEWEST_ROWS), _MOST_ROWS)
        moments, pending = feed(
            self.moments,
            self.pending,
            chunks,
            lambda state: size if state else max(size, width),
            self._absorb,
        )
        return Summary(self.widths, self.half_life, moments, pending)

    def merged(self, later: "Summary") -> "Summary":
        """Take in the summary of later rows."""
        if later.moments is None:
            return self.extended(later.pending)
        earlier = self._absorb(self.moments, self.pending) if self.pending else self.moments
        moments = earlier.followed_by(later.moments, self.half_life) if earlier else later.moments
        return Summary(self.widths, self.half_life, moments, later.pending)

    def compacted(self) -> "Summary":
        """Return the smallest form: moments alone, or else all the rows in one piece."""
        if self.pending and self.n_rows >= sum(self.widths):
            return Summary(self.widths, self.half_life, self._absorb(self.moments, self.pending))
        if len(self.pending) <= 1:
            return self
        return Summary(self.widths, self.half_life, None, (joined(self.pending),))

    def moments_of_all(self) -> Moments:
        """Return the moments with the waiting rows counted, however few the rows are."""
        if self.pending:
            return self._absorb(self.moments, self.pending)
        assert self.moments is not None
        return self.moments

    def _absorb(self, moments: Moments | None, block: Block) -> Moments:
        later = Moments.of(block, self.half_life)
        return moments.followed_by(later, self.half_life) if moments else later
