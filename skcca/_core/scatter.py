"""The centred scatter of several views as an operator, which is all that an exact solver sees.

It is held in one of three ways: as a dense matrix, as the rows themselves, or as sparse sums.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise, product
from typing import Any, Protocol, Self, TypeVar, cast

import numpy as np
from scipy import sparse

from .centered import Centered
from .column_stats import SampleCount, update_columns, without_rounding_noise
from .linalg import EPS, Array, Matrix, inverse_root, reciprocal
from .matrices import (
    column_extremes,
    column_sums,
    dense_cross,
    gram_strips,
    in_single_precision,
    joint_extremes,
    safe_origin,
    scaled,
    shifted,
    stack,
    sum_of_squares,
    take_columns,
    to_dense,
)
from .moments import Moments, SparseMoments, view_pairs
from .parallel import in_threads
from .rows import Block, block_weights, by_view, fading, spanning

#: A thin product with a dense matrix waits on memory, and costs this many of BLAS's best.
DENSE_COST = 2.0
#: A sum of equal terms, as of weighted one-hot labels, can be off by half this many roundings.
_PILED_ROUNDINGS = 128
#: Rounding is blamed for at most this share of a column's variance. A column that varies by
#: only a few units in its last place may well hold exact whole numbers.
_MOST_ROUNDING = 1e-3


#: ``products[a][b]`` is the scatter of view ``a`` with view ``b``, times ``b``'s weights.
Products = list[list[Array]]
#: For each new view, the old one that its columns come from. None is the old views in turn.
Sources = Sequence[int] | None
#: The units of a view's ridge: its own (False), its columns' standard deviations (True), or
#: "range".
Scale = bool | str
_T = TypeVar("_T")
#: A multiplication in a sparse product costs this many of dense BLAS.
_SPARSE_COST = 15.0


@dataclass(frozen=True)
class Marginals:
    """What is known of each view's columns alone.

    ``diagonals`` are the centred sums of squares, exactly 0 for a constant column.
    ``input_eps`` is the precision in which each view came, and ``product_eps`` that in which
    the rows were multiplied. If confounds were regressed out, ``cancelled`` is the size of the
    terms that were taken from each diagonal, and ``inherited`` the confounds' rounding in them.
    ``n_confounds`` is their rank, which has been taken from ``samples.n_rows``. ``extremes`` has
    each column's least and greatest value, where those are known. ``scales`` gives the units in
    which each view's ridge is added, by default its own.
    """

    samples: SampleCount
    means: tuple[Array, ...]
    diagonals: tuple[Array, ...]
    input_eps: tuple[float, ...]
    product_eps: float = EPS
    cancelled: tuple[Array, ...] = ()
    inherited: tuple[Array, ...] = ()
    n_confounds: int = 0
    extremes: tuple[Array, ...] = ()
    scales: tuple[Scale, ...] = ()

    @property
    def widths(self) -> list[int]:
        """Each view's number of columns."""
        return [len(mean) for mean in self.means]

    def restricted(self, columns: Sequence[Array], sources: Sources = None) -> "Marginals":
        return replace(
            self,
            means=pick(self.means, columns, sources),
            diagonals=pick(self.diagonals, columns, sources),
            input_eps=tuple(of_sources(self.input_eps, sources)),
            cancelled=self.cancelled and pick(self.cancelled, columns, sources),
            inherited=self.inherited and pick(self.inherited, columns, sources),
            extremes=self.extremes and pick(self.extremes, columns, sources),
            scales=self.scales and tuple(of_sources(self.scales, sources)),
        )


class ScatterOperator(Protocol):
    """The matrix ``S``, in blocks by view: as much of it as an iteration needs."""

    @property
    def marginals(self) -> Marginals:
        """The weight, the means and the diagonal."""

    @property
    def product_cost(self) -> float:
        """The cost of :meth:`products` for one column, in multiplications of dense BLAS."""

    def products(self, weights: Sequence[Array]) -> Products:
        """Multiply every block by its view's weights, in their precision, into new arrays."""

    def restricted(self, columns: Sequence[Array]) -> Self:
        """Keep some columns of each view, given by their sorted positions."""


class Scatter(ScatterOperator, Protocol):
    """A scatter that is in memory, however it is stored."""

    def restricted(self, columns: Sequence[Array], sources: Sources = None) -> Self:
        """Make a view of each set of columns, given by their sorted positions in its source."""

    def block(self, a: int, b: int) -> Array:
        """Return the dense block of two views, which must not be changed."""

    def sum_of_squares(self, view: int, unit: Array) -> float:
        """Return the squared Frobenius norm of a view's block, its columns times ``unit``."""

    def is_dense(self, view: int) -> bool:
        """Tell whether a view is stored in full."""

    def few_rows(self) -> tuple[tuple[Centered, ...], Array] | None:
        """Return the centred rows and their weights, if kept and fewer than the columns.

        Only a sparse view has an offset.
        """


def with_marginals(scatter: _T, **changes: Any) -> _T:
    """Return a scatter with other values in some fields of its marginals."""
    given = cast(Any, scatter)
    return cast(_T, replace(given, marginals=replace(given.marginals, **changes)))


def of_sources(items: Sequence[_T], sources: Sources) -> Sequence[_T]:
    """Return, of one item an old view, that of each new view's source."""
    return items if sources is None else [items[source] for source in sources]


def pick(
    vectors: Sequence[Array], columns: Sequence[Array], sources: Sources = None
) -> tuple[Array, ...]:
    """Index one vector a view by that view's columns."""
    pairs = zip(of_sources(vectors, sources), columns, strict=True)
    return tuple(vector[kept] for vector, kept in pairs)


def times(scatter: Scatter, view: int, weights: Array) -> list[Array]:
    """Multiply each view's block with one view by that view's weights."""
    if few := scatter.few_rows():
        scores = few[1][:, None] * few[0][view].dot(weights)
        return [rows.tdot(scores) for rows in few[0]]
    given = [np.zeros((width, 1)) for width in scatter.marginals.widths]
    given[view] = weights
    return [row[view] for row in scatter.products(given)]


def rounding_scatter(marginals: Marginals, view: int) -> Array:
    """Return a bound on what rounding, of the input and of the products, adds to each column.

    A rounded value is off by a variance of at most ``(eps * value)**2 / 12``. The largest
    eigenvalue of such noise is bounded by Marchenko and Pastur's edge; this allows 4 times that.
    """
    samples, diagonal = marginals.samples, marginals.diagonals[view]
    edge = (1 + (np.count_nonzero(diagonal) / samples.effective_rows) ** 0.5) ** 2
    if marginals.cancelled:
        diagonal = diagonal + marginals.cancelled[view]
    squares = diagonal + samples.weight * marginals.means[view] ** 2
    of_input = np.minimum(
        marginals.input_eps[view] ** 2 / 3 * edge * squares, _MOST_ROUNDING * diagonal
    )
    inherited = marginals.inherited[view] if marginals.inherited else 0.0
    return of_input + inherited + product_noise(marginals, view)


def product_noise(marginals: Marginals, view: int) -> Array:
    """Return how far rounded products may move an eigenvalue, by column."""
    diagonal = marginals.diagonals[view]
    size = (marginals.product_eps - EPS) * diagonal
    if marginals.cancelled:
        size += marginals.product_eps * marginals.cancelled[view]
    return (_PILED_ROUNDINGS + np.count_nonzero(diagonal) ** 0.5) * size


def ranges(marginals: Marginals, view: int) -> Array:
    """Return each column's greatest value less its least.

    Extremes cannot fade with the weight of their rows. So a range is held within what two rows of
    the usual weight could span, given the column's scatter. Unweighted rows are never beyond that.
    """
    low, high = marginals.extremes[view].T
    return np.minimum(
        high - low, np.sqrt(2 * marginals.diagonals[view] / marginals.samples.row_weight)
    )


def ridge_unit(marginals: Marginals, view: int, is_free: bool = False) -> Array:
    """Return the column factors of the units in which the ridge is added; 0 if constant.

    Without a ridge the choice ``is_free``, and standardising keeps small columns in the rank.
    """
    diagonal = marginals.diagonals[view]
    scale = is_free or (marginals.scales and marginals.scales[view])
    if scale == "range":
        return reciprocal(ranges(marginals, view))
    return inverse_root(diagonal / marginals.samples.dof) if scale else (diagonal > 0) * 1.0


@dataclass(frozen=True)
class DenseScatter:
    """A scatter held as one square matrix."""

    marginals: Marginals
    matrix: Array

    @classmethod
    def of(
        cls, moments: Moments, widths: Sequence[int], input_eps: tuple[float, ...] | None = None
    ) -> "DenseScatter":
        """Cut the moments of joined views into blocks."""
        samples, spans = moments.samples, _spans_of(widths)
        diagonal = without_rounding_noise(np.diag(moments.scatter), moments.mean, samples.weight)
        means, diagonals, extremes = (
            tuple(whole[span] for span in spans)
            for whole in (moments.mean, diagonal, moments.extremes)
        )
        eps = input_eps or (EPS,) * len(widths)
        marginals = Marginals(
            samples, means, diagonals, eps, moments.product_eps, extremes=extremes
        )
        return cls(marginals, moments.scatter)

    @cached_property
    def _spans(self) -> list[slice]:
        return _spans_of(self.marginals.widths)

    @cached_property
    def _single(self) -> Array:
        return self.matrix.astype(np.float32)

    @property
    def product_cost(self) -> float:
        return DENSE_COST * self.matrix.size

    def products(self, weights: Sequence[Array]) -> Products:
        matrix = self._single if weights[0].dtype == np.float32 else self.matrix
        parts = [matrix[:, span] @ w for span, w in zip(self._spans, weights, strict=True)]
        return [[part[span] for part in parts] for span in self._spans]

    def block(self, a: int, b: int) -> Array:
        return self.matrix[self._spans[a], self._spans[b]]

    def sum_of_squares(self, view: int, unit: Array) -> float:
        scaled = self.block(view, view) * unit
        scaled *= unit[:, None]
        return float(np.vdot(scaled, scaled))

    def is_dense(self, view: int) -> bool:
        return True

    def restricted(self, columns: Sequence[Array], sources: Sources = None) -> "DenseScatter":
        pairs = zip(columns, of_sources(self._spans, sources), strict=True)
        kept = np.concatenate([places + span.start for places, span in pairs])
        marginals = self.marginals.restricted(columns, sources)
        return DenseScatter(marginals, self.matrix[np.ix_(kept, kept)])

    def few_rows(self) -> None:
        """See :class:`Scatter`."""


@dataclass(frozen=True)
class RowScatter:
    """A scatter known by its centred rows and their weights."""

    marginals: Marginals
    rows: tuple[Centered, ...]
    weights: Array

    @classmethod
    def of(
        cls, block: Block, half_life: float | None, input_eps: tuple[float, ...]
    ) -> "RowScatter":
        """Centre a block, sharing its sparse values where that is safe."""
        weights = block_weights(block, half_life)
        samples = SampleCount.of(weights)
        views = (_centred(pieces, weights / samples.weight) for pieces in by_view(block))
        rows, means, variances = zip(*views, strict=True)
        diagonals = tuple(variance * samples.weight for variance in variances)
        eps = _summed_eps(samples) if any(sparse.issparse(view.data) for view in rows) else EPS
        extremes = tuple(map(column_extremes, spanning(block)))
        marginals = Marginals(samples, means, diagonals, input_eps, eps, extremes=extremes)
        return cls(marginals, rows, weights)

    @cached_property
    def _single(self) -> list[Matrix]:
        return [in_single_precision(view.data) for view in self.rows]

    @property
    def product_cost(self) -> float:
        return (1 + len(self.rows)) * sum(_cost(view.data) for view in self.rows)

    def products(self, weights: Sequence[Array]) -> Products:
        """Centred scores sum to 0, so only they need the offsets."""
        dtype = weights[0].dtype
        views = self._single if dtype == np.float32 else [view.data for view in self.rows]
        scores = _multiply(list(zip(views, weights, strict=True)))
        for part, view, block in zip(scores, self.rows, weights, strict=True):
            part -= view.offset.astype(dtype) @ block
            if (self.weights != 1).any():
                part *= self.weights.astype(dtype)[:, None]
        flat = iter(_multiply([(view.T, part) for view in views for part in scores]))
        return [[next(flat) for _ in scores] for _ in views]

    def block(self, a: int, b: int) -> Array:
        left, right = self.rows[a], self.rows[b]
        block = dense_cross(left.data, right.data, self.weights)
        block -= np.multiply.outer(self.marginals.samples.weight * left.offset, right.offset)
        return block

    def sum_of_squares(self, view: int, unit: Array) -> float:
        rows, root = self.rows[view], np.sqrt(self.weights)
        factor = scaled(rows.data, root, unit)
        if not sparse.issparse(factor) and len(root) < len(unit):
            factor = factor.T  # the smaller Gram matrix has the same norm
        offset = self.marginals.samples.weight**0.5 * unit * rows.offset
        along = root * (rows.data @ (unit * offset))
        total = sum_of_squares(strip for _, strip in gram_strips(factor))
        return float(total - 2 * along @ along + (offset @ offset) ** 2)

    def is_dense(self, view: int) -> bool:
        return _is_full(self.rows[view].data)

    def restricted(self, columns: Sequence[Array], sources: Sources = None) -> "RowScatter":
        pairs = zip(of_sources(self.rows, sources), columns, strict=True)
        rows = tuple(view.restricted(kept) for view, kept in pairs)
        return RowScatter(self.marginals.restricted(columns, sources), rows, self.weights)

    def few_rows(self) -> tuple[tuple[Centered, ...], Array] | None:
        few = len(self.weights) < sum(len(view.offset) for view in self.rows)
        return (self.rows, self.weights) if few else None


@dataclass(frozen=True)
class SparseScatter:
    """Sparse sums of products, plus those of the rows that wait, less the offsets' part.

    ``sums`` and ``waiting`` are about the same origin, and ``offsets`` lead on to the mean.
    """

    marginals: Marginals
    sums: dict[tuple[int, int], Matrix]
    waiting: tuple[Matrix, ...]
    weights: Array
    offsets: tuple[Array, ...]

    @classmethod
    def of(
        cls,
        moments: SparseMoments,
        block: Block,
        half_life: float | None,
        input_eps: tuple[float, ...],
    ) -> "SparseScatter":
        """Join moments with the later rows of a block, which may be empty."""
        views = [sparse.csr_array((0, len(origin))) for origin in moments.origins]
        samples, weights, extremes = moments.samples, np.zeros(0), moments.extremes
        if block:
            views, weights = list(map(stack, by_view(block))), block_weights(block, half_life)
            moments = moments.faded(float(fading(len(weights), half_life)))
            samples = moments.samples + SampleCount.of(weights)
            extremes = tuple(map(joint_extremes, extremes, map(column_extremes, spanning(block))))
        moments = moments.about([
            safe_origin(*np.add(moments.raw_sums(a), column_sums(view, weights)) / samples.weight)
            for a, view in enumerate(views)
        ])  # fmt: skip
        waiting = tuple(map(shifted, views, moments.origins))
        offsets, means, diagonals = [], [], []
        for a, view in enumerate(waiting):
            sums, squares = column_sums(view, weights)
            offsets.append((moments.samples.weight * moments.offsets[a] + sums) / samples.weight)
            means.append(moments.origins[a] + offsets[a])
            squares += moments.block(a, a).diagonal() - samples.weight * offsets[a] ** 2
            diagonals.append(without_rounding_noise(squares, means[a], samples.weight))
        blocks = {pair: moments.block(*pair) for pair in view_pairs(len(views))}
        marginals = Marginals(
            samples,
            tuple(means),
            tuple(diagonals),
            input_eps,
            _summed_eps(samples),
            extremes=extremes,
        )
        return cls(marginals, blocks, waiting, weights, tuple(offsets))

    @cached_property
    def _single(self) -> tuple[dict[tuple[int, int], Matrix], tuple[Matrix, ...]]:
        sums = {pair: in_single_precision(block) for pair, block in self.sums.items()}
        return sums, tuple(map(in_single_precision, self.waiting))

    @property
    def product_cost(self) -> float:
        sums = sum(_cost(block) * (1 + (a != b)) for (a, b), block in self.sums.items())
        return sums + (1 + len(self.waiting)) * sum(map(_cost, self.waiting))

    def products(self, weights: Sequence[Array]) -> Products:
        dtype, views = weights[0].dtype, range(len(weights))
        sums, waiting = self._single if dtype == np.float32 else (self.sums, self.waiting)
        pairs = list(product(views, views))
        flat = _multiply([(_oriented(sums, a, b), weights[b]) for a, b in pairs])
        if len(self.weights):
            scores = _multiply(list(zip(waiting, weights, strict=True)))
            scores = [self.weights.astype(dtype)[:, None] * part for part in scores]
            later = _multiply([(waiting[a].T, scores[b]) for a, b in pairs])
            flat = [np.add(old, new, out=old) for old, new in zip(flat, later, strict=True)]
        offsets = [
            (self.marginals.samples.weight**0.5 * part).astype(dtype) for part in self.offsets
        ]
        for (a, b), part in zip(pairs, flat, strict=True):
            part -= np.multiply.outer(offsets[a], offsets[b] @ weights[b])
        return [flat[a * len(views) : (a + 1) * len(views)] for a in views]

    def block(self, a: int, b: int) -> Array:
        block = dense_cross(self.waiting[a], self.waiting[b], self.weights)
        block += to_dense(_oriented(self.sums, a, b))
        block -= np.multiply.outer(self.marginals.samples.weight * self.offsets[a], self.offsets[b])
        return block

    def sum_of_squares(self, view: int, unit: Array) -> float:
        sums = scaled(self.sums[view, view], unit, unit)
        factor = scaled(self.waiting[view], np.sqrt(self.weights), unit)
        offset = self.marginals.samples.weight**0.5 * unit * self.offsets[view]
        total = sum_of_squares(sums[rows] + strip for rows, strip in gram_strips(factor))
        along = offset @ (sums @ offset) + np.sum((factor @ offset) ** 2)
        return float(total - 2 * along + (offset @ offset) ** 2)

    def is_dense(self, view: int) -> bool:
        return _is_full(self.sums[view, view])

    def restricted(self, columns: Sequence[Array], sources: Sources = None) -> "SparseScatter":
        old, sums = of_sources(range(len(self.waiting)), sources), {}
        for a, b in view_pairs(len(columns)):
            rows = sparse.csr_array(_oriented(self.sums, old[a], old[b])[columns[a]])
            sums[a, b] = take_columns(rows, columns[b])
        waiting = tuple(map(take_columns, of_sources(self.waiting, sources), columns))
        marginals = self.marginals.restricted(columns, sources)
        offsets = pick(self.offsets, columns, sources)
        return SparseScatter(marginals, sums, waiting, self.weights, offsets)

    def few_rows(self) -> None:
        """See :class:`Scatter`."""


def _spans_of(widths: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]


def _centred(pieces: Sequence[Matrix], shares: Array) -> tuple[Centered, Array, Array]:
    """Return one view's centred rows, means and variances, for weights that sum to 1."""
    if not any(map(sparse.issparse, pieces)):
        columns, rows, _ = update_columns(None, pieces, shares, 1.0)
        np.subtract(rows.data, rows.offset, out=rows.data)
        return Centered(rows.data, np.zeros_like(rows.offset)), columns.mean, columns.variance
    data = stack(pieces) if len(pieces) > 1 else pieces[0]
    offset, squares = column_sums(data, shares)
    if (origin := safe_origin(offset, squares)).any():
        data = shifted(data, origin)
        offset, squares = column_sums(data, shares)
    mean = origin + offset
    return Centered(data, offset), mean, without_rounding_noise(squares - offset**2, mean, 1.0)


def _summed_eps(samples: SampleCount) -> float:
    """Return the precision of sparse products, which add up term by term and centre last."""
    return EPS * (1 + samples.n_rows**0.5 / 4)


def _oriented(sums: dict[tuple[int, int], Matrix], a: int, b: int) -> Matrix:
    return sums[a, b] if a <= b else sums[b, a].T


def _is_full(matrix: Matrix) -> bool:
    return bool(2 * matrix.size > matrix.shape[0] * matrix.shape[1])


def _cost(matrix: Matrix) -> float:
    return (_SPARSE_COST if sparse.issparse(matrix) else DENSE_COST) * matrix.size


def _multiply(pairs: Sequence[tuple[Matrix, Array]]) -> list[Array]:
    """Multiply each matrix by its weights. BLAS threads the dense products by itself."""
    work = sum(
        matrix.size * weights.shape[1] for matrix, weights in pairs if sparse.issparse(matrix)
    )
    return in_threads(_times, pairs, work)


def _times(matrix: Matrix, thin: Array) -> Array:
    if isinstance(matrix, np.ndarray) and matrix.flags.f_contiguous:
        return np.ascontiguousarray((thin.T @ matrix.T).T)  # BLAS is faster this way round
    return matrix @ thin
