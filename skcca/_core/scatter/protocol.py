"""The centred scatter of several views as an operator, which is all that an exact solver sees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar, cast

import numpy as np

from ..centered import Centered
from ..column_stats import SampleCount
from ..linalg import EPS, Array, inverse_root, reciprocal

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
