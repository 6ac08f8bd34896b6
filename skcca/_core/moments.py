"""The means and the scatter of paired rows, dense or sparse, in forms that merge exactly."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, combinations_with_replacement, pairwise

import numpy as np
from scipy import sparse

from .column_stats import SampleCount
from .linalg import EPS, SINGLE_EPS, Array, Matrix, reciprocal
from .matrices import (
    column_extremes,
    column_sums,
    joint_extremes,
    n_bytes,
    row_at,
    safe_origin,
    shifted,
    sparse_cross,
    sparse_outer,
    take_columns,
    with_values,
)
from .records import stored
from .rows import Block, NewClasses, Rows, block_weights, by_view, fading, spanning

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
#: The size of a block is estimated from about this many of its rows.
_SAMPLED_COLUMNS = 64
#: Bytes of a stored value with its index, and of a column's vectors and row pointers.
_VALUE_BYTES, _COLUMN_BYTES = 12, 48


def block_rows(width: int, single: bool) -> int:
    """Return how many rows to multiply out at a time.

    Merging a block takes several passes over the scatter, so a wide one needs many rows to repay
    that. Half as many as there are columns take less memory than the first block does.
    """
    rows = min(max(_BLOCK_VALUES // width, width // 2), _MOST_ROWS)
    return int(_SINGLE_BLOCKS * rows) if single else rows


@stored("moments", tally="samples")
@dataclass(frozen=True)
class Moments:
    """The weight, mean, centred scatter matrix and :func:`column_extremes` of the joined views.

    ``product_eps`` is the coarsest precision in which a block was multiplied.
    """

    samples: SampleCount
    mean: Array
    scatter: Array
    extremes: Array
    product_eps: float = EPS

    @classmethod
    def of(cls, block: Block, half_life: float | None, single: bool = False) -> "Moments":
        """Summarise a dense block, with products in float32 if ``single`` and if that is safe."""
        weights, views = block_weights(block, half_life), by_view(block)
        by_column = [column_extremes(_tiles(pieces)) for pieces in spanning(block)]
        lives = [ends[:, 0] < ends[:, 1] for ends in by_column]
        samples, extremes = SampleCount.of(weights), np.concatenate(by_column)
        if single and (rounded := _in_single_precision(views, lives, weights)):
            return cls(samples, *rounded, extremes, SINGLE_EPS)
        return cls(samples, *_in_double_precision(views, lives, weights), extremes)

    def followed_by(
        self, later: "Moments", half_life: float | None, overwrite: bool = False
    ) -> "Moments":
        """Merge with the moments of later rows (Chan, Golub and LeVeque's update).

        With ``overwrite``, the result takes over the memory of ``later``.
        """
        kept = float(fading(later.samples.n_rows, half_life))
        samples = self.samples.faded(kept) + later.samples
        share, gap = later.samples.weight / samples.weight, later.mean - self.mean
        scatter = later.scatter if overwrite else later.scatter.copy()
        between = kept * self.samples.weight * share * gap
        for rows in _strips(len(gap)):
            strip = scatter[rows]
            strip += np.einsum("i,j->ij", between[rows], gap)
            strip += self.scatter[rows] if kept == 1 else kept * self.scatter[rows]
        eps = max(self.product_eps, later.product_eps)
        extremes = joint_extremes(self.extremes, later.extremes)
        return Moments(samples, self.mean + share * gap, scatter, extremes, eps)

    def with_classes(self, new: NewClasses) -> "Moments":
        """Make room in the last view for new classes."""
        before = len(self.mean) - len(new.places)
        new = NewClasses(np.r_[:before, before + new.places], before + new.width)
        mean, extremes = new.rows(self.mean), new.rows(self.extremes)
        return replace(self, mean=mean, scatter=new.square(self.scatter), extremes=extremes)


def _in_double_precision(
    views: Sequence[Sequence[Array]], lives: Sequence[Array], weights: Array
) -> tuple[Array, Array]:
    """Return a block's mean and scatter.

    Products are taken about the heaviest row. That keeps a constant column's scatter at
    exactly 0, and a large mean from cancelling digits. Columns that are constant in the
    block are left out, as the product's cost is quadratic.
    """
    origins = [row_at(pieces, int(weights.argmax())) for pieces in views]
    shift, product = _products(views, origins, lives, weights, np.float64)
    mean, live = np.concatenate(origins), np.concatenate(lives)
    mean[live] += shift
    if live.all():
        return mean, product
    scatter = np.zeros((len(mean), len(mean)))
    scatter[np.ix_(live, live)] = product
    return mean, scatter


def _in_single_precision(
    views: Sequence[Sequence[Array]], lives: Sequence[Array], weights: Array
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
    if (np.concatenate(lives) & ~safe).any():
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
    edges = list(accumulate(map(len, columns), initial=0))
    data: Array = np.empty((len(weights), edges[-1] + 1), dtype)
    targets = [data[:, start:stop] for start, stop in pairwise(edges)]
    data[:, -1] = 1.0  # whose products are the columns' sums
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
    scatter, between = products[:-1, :-1].astype(np.float64, copy=False), weights.sum() * shift
    for rows in _strips(len(shift)):
        scatter[rows] -= np.einsum("i,j->ij", between[rows], shift)
    return shift, scatter


def _strips(size: int) -> Iterator[slice]:
    """Yield runs of a square matrix's rows, which stay in the cache for all the work on them."""
    height = max(_TILE_ROWS**2 // max(size, 1), 8)
    return (slice(start, start + height) for start in range(0, size, height))


def _tiles(pieces: Sequence[Array]) -> Iterator[Array]:
    """Yield the rows in runs that fit the cache."""
    for piece in pieces:
        for start in range(0, len(piece), _TILE_ROWS):
            yield piece[start : start + _TILE_ROWS]


def view_pairs(n_views: int) -> list[tuple[int, int]]:
    """Return the blocks on and above the diagonal, in the order in which they are stored."""
    return list(combinations_with_replacement(range(n_views), 2))


@stored("sparse moments", tally="samples")
@dataclass(frozen=True)
class SparseMoments:
    """Weighted sums of products about ``origins``, which are 0 in all but the densest columns.

    The means are ``origins + offsets``. ``blocks`` are CSR, in the order of :func:`view_pairs`.
    ``supports`` has, for each column, the weight of the rows in which it is not 0, and ``extremes``
    has its least and greatest value.
    """

    samples: SampleCount
    origins: tuple[Array, ...]
    offsets: tuple[Array, ...]
    blocks: tuple[Matrix, ...]
    supports: tuple[Array, ...]
    extremes: tuple[Array, ...]

    @classmethod
    def of(cls, rows: Rows, half_life: float | None) -> "SparseMoments":
        """Summarise rows."""
        weights = block_weights([rows], half_life)
        samples = SampleCount.of(weights)
        shares = weights / samples.weight
        origins = tuple(safe_origin(*column_sums(view, shares)) for view in rows.views)
        views = list(map(shifted, rows.views, origins))
        blocks = (sparse_cross(views[a], views[b], weights) for a, b in view_pairs(len(views)))
        supports = tuple(weights @ (view != 0) for view in rows.views)
        offsets = tuple(shares @ view for view in views)
        extremes = tuple(map(column_extremes, spanning([rows])))
        return cls(samples, origins, offsets, tuple(blocks), supports, extremes)

    @property
    def n_bytes(self) -> int:
        """The size in memory."""
        vectors = *self.origins, *self.offsets, *self.supports, *self.extremes
        return sum(map(n_bytes, (*vectors, *self.blocks)))

    def block(self, a: int, b: int) -> Matrix:
        """Return the sums of products of two views, ``a <= b``."""
        return self.blocks[view_pairs(len(self.origins)).index((a, b))]

    def raw_sums(self, view: int) -> tuple[Array, Array]:
        """Return the weighted sums of a view's columns and of their squares, about 0."""
        origin, offset, weight = self.origins[view], self.offsets[view], self.samples.weight
        squares = self.block(view, view).diagonal() + weight * origin * (origin + 2 * offset)
        return weight * (origin + offset), squares

    def faded(self, factor: float) -> "SparseMoments":
        """Multiply every row's weight by ``factor``."""
        blocks = self.blocks if factor == 1 else tuple(factor * block for block in self.blocks)
        supports = tuple(factor * support for support in self.supports)
        return replace(self, samples=self.samples.faded(factor), blocks=blocks, supports=supports)

    def with_classes(self, new: NewClasses) -> "SparseMoments":
        """Make room in the last view for new classes."""
        last, blocks = len(self.origins) - 1, []
        for (a, b), block in zip(view_pairs(last + 1), self.blocks, strict=True):
            block = new.columns(block) if b == last else block
            blocks.append(new.rows(block) if a == last else block)
        origins, offsets, supports, extremes = (
            (*parts[:-1], new.rows(parts[-1]))
            for parts in (self.origins, self.offsets, self.supports, self.extremes)
        )
        return SparseMoments(self.samples, origins, offsets, tuple(blocks), supports, extremes)

    def without_forgotten(self) -> "SparseMoments":
        """Drop the columns and the products that have faded below rounding."""
        lives = [support >= EPS * self.samples.weight for support in self.supports]
        roots = [np.sqrt(abs(self.block(a, a).diagonal())) for a in range(len(lives))]
        roots = [np.where(live, root, np.inf) for live, root in zip(lives, roots, strict=True)]
        blocks = []
        for (a, b), block in zip(view_pairs(len(lives)), self.blocks, strict=True):
            rows = np.repeat(roots[a], np.diff(block.indptr))
            kept = abs(block.data) * reciprocal(rows) * reciprocal(roots[b])[block.indices] > EPS
            blocks.append(with_values(block, block.data * kept).copy())
            blocks[-1].eliminate_zeros()
        offsets = tuple(map(np.multiply, self.offsets, lives))
        return replace(self, offsets=offsets, blocks=tuple(blocks))

    def about(self, origins: Sequence[Array]) -> "SparseMoments":
        """Return the same moments about other origins."""
        steps = [old - new for old, new in zip(self.origins, origins, strict=True)]
        if not any(step.any() for step in steps):
            return self
        offsets = tuple(map(np.add, self.offsets, steps))
        blocks = tuple(
            self.block(a, b)
            + sparse_outer(self.samples.weight * steps[a], offsets[b])
            + sparse_outer(self.samples.weight * self.offsets[a], steps[b])
            for a, b in view_pairs(len(steps))
        )
        return replace(self, origins=tuple(origins), offsets=offsets, blocks=blocks)

    def followed_by(self, later: "SparseMoments", half_life: float | None) -> "SparseMoments":
        """Merge with the moments of later rows."""
        earlier = self.faded(float(fading(later.samples.n_rows, half_life)))
        samples = earlier.samples + later.samples
        origins = tuple(
            safe_origin(*np.add(earlier.raw_sums(view), later.raw_sums(view)) / samples.weight)
            for view in range(len(self.origins))
        )
        earlier, later = earlier.about(origins), later.about(origins)
        share = later.samples.weight / samples.weight
        pairs = zip(earlier.offsets, later.offsets, strict=True)
        offsets = tuple((1 - share) * old + share * new for old, new in pairs)
        blocks = tuple(old + new for old, new in zip(earlier.blocks, later.blocks, strict=True))
        supports = tuple(map(np.add, earlier.supports, later.supports))
        extremes = tuple(map(joint_extremes, earlier.extremes, later.extremes))
        merged = SparseMoments(samples, origins, offsets, blocks, supports, extremes)
        return merged.without_forgotten() if half_life else merged


def estimated_growth(moments: SparseMoments | None, rows: Rows) -> float:
    """Return about how many bytes ``moments`` would gain by taking in ``rows``."""
    n_values, ones = 0.0, np.ones(len(rows))
    for a, b in view_pairs(len(rows.views)):
        columns, chances = _sampled_columns(rows.views[a], rows.views[b])
        new = sparse_cross(take_columns(rows.views[a], columns), rows.views[b], ones)
        old = moments.block(a, b)[columns] if moments else sparse.csr_array(new.shape)
        n_values += np.diff((abs(new) + abs(old)).indptr - old.indptr) @ reciprocal(chances)
    width = 0 if moments else sum(view.shape[1] for view in rows.views)
    return float(_VALUE_BYTES * n_values + _COLUMN_BYTES * width)


def _sampled_columns(view: Matrix, partner: Matrix) -> tuple[Array, Array]:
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
