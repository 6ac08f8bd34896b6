"""The centred scatter of several views as an operator, which is all that an exact solver sees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Protocol, Self, TypeVar

import numpy as np

from .centered import Centered
from .columns import Tally, without_rounding_noise
from .linalg import EPS, Array
from .moments import Moments

#: ``products[a][b]`` is the scatter of view ``a`` with view ``b``, times ``b``'s weights.
Products = list[list[Array]]
#: For each new view, the old one that its columns come from. None is the old views in turn.
Sources = Sequence[int] | None
_T = TypeVar("_T")
#: A thin product with a dense matrix waits on memory, and costs this many of BLAS's best.
DENSE_COST = 2.0


@dataclass(frozen=True)
class Marginals:
    """What is known of each view's columns alone.

    ``diagonals`` are the centred sums of squares, exactly 0 for a constant column.
    ``input_eps`` is the precision in which each view came, and ``product_eps`` that in which
    the rows were multiplied. If confounds were regressed out, ``cancelled`` is the size of the
    terms that were taken from each diagonal, and ``inherited`` the confounds' rounding in them.
    """

    tally: Tally
    means: tuple[Array, ...]
    diagonals: tuple[Array, ...]
    input_eps: tuple[float, ...]
    product_eps: float = EPS
    cancelled: tuple[Array, ...] = ()
    inherited: tuple[Array, ...] = ()

    @property
    def widths(self) -> list[int]:
        """Each view's number of columns."""
        return [len(mean) for mean in self.means]

    def restricted(self, columns: Sequence[Array], sources: Sources = None) -> "Marginals":
        """See :class:`Scatter`."""
        return replace(
            self,
            means=pick(self.means, columns, sources),
            diagonals=pick(self.diagonals, columns, sources),
            input_eps=tuple(of_sources(self.input_eps, sources)),
            cancelled=self.cancelled and pick(self.cancelled, columns, sources),
            inherited=self.inherited and pick(self.inherited, columns, sources),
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


def of_sources(items: Sequence[_T], sources: Sources) -> Sequence[_T]:
    """Return, of one item an old view, that of each new view's source."""
    return items if sources is None else [items[source] for source in sources]


def pick(
    vectors: Sequence[Array], columns: Sequence[Array], sources: Sources = None
) -> tuple[Array, ...]:
    """Index one vector a view by that view's columns."""
    pairs = zip(of_sources(vectors, sources), columns, strict=True)
    return tuple(vector[own] for vector, own in pairs)


def times(scatter: Scatter, view: int, weights: Array) -> list[Array]:
    """Multiply each view's block with one view by that view's weights."""
    given = [np.zeros((width, 1)) for width in scatter.marginals.widths]
    given[view] = weights
    return [row[view] for row in scatter.products(given)]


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
        tally, edges = moments.tally, np.cumsum(widths)[:-1]
        diagonal = without_rounding_noise(np.diag(moments.scatter), moments.mean, tally.weight)
        means, diagonals = (tuple(np.split(vector, edges)) for vector in (moments.mean, diagonal))
        eps = input_eps or (EPS,) * len(widths)
        return cls(Marginals(tally, means, diagonals, eps, moments.product_eps), moments.scatter)

    @cached_property
    def _spans(self) -> list[slice]:
        edges = np.cumsum([0, *self.marginals.widths])
        return [slice(*ends) for ends in pairwise(edges)]

    @cached_property
    def _single(self) -> Array:
        return self.matrix.astype(np.float32)

    @property
    def product_cost(self) -> float:
        """See :class:`Scatter`."""
        return DENSE_COST * self.matrix.size

    def products(self, weights: Sequence[Array]) -> Products:
        """See :class:`Scatter`."""
        matrix = self._single if weights[0].dtype == np.float32 else self.matrix
        parts = [matrix[:, span] @ w for span, w in zip(self._spans, weights, strict=True)]
        return [[part[span] for part in parts] for span in self._spans]

    def block(self, a: int, b: int) -> Array:
        """See :class:`Scatter`."""
        return self.matrix[self._spans[a], self._spans[b]]

    def sum_of_squares(self, view: int, unit: Array) -> float:
        """See :class:`Scatter`."""
        scaled = self.block(view, view) * unit
        scaled *= unit[:, None]
        return float(np.vdot(scaled, scaled))

    def is_dense(self, view: int) -> bool:
        """See :class:`Scatter`."""
        return True

    def restricted(self, columns: Sequence[Array], sources: Sources = None) -> "DenseScatter":
        """See :class:`Scatter`."""
        pairs = zip(columns, of_sources(self._spans, sources), strict=True)
        kept = np.concatenate([own + span.start for own, span in pairs])
        marginals = self.marginals.restricted(columns, sources)
        return DenseScatter(marginals, self.matrix[np.ix_(kept, kept)])

    def few_rows(self) -> None:
        """See :class:`Scatter`."""
