"""A scatter whose every product reads the rows again, wherever they are."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from .centered import Centered, take_columns
from .linalg import Array
from .rows import Rows
from .scatter import Marginals, Products
from .sparse_rows import dense_cross

#: Takes some rows to arrays that add up over all the rows.
Summand = Callable[[Rows], list[Array]]


class RowSource(Protocol):
    """Paired rows that can be read any number of times."""

    @property
    def widths(self) -> tuple[int, ...]:
        """Each view's number of columns."""

    @property
    def row_bytes(self) -> float:
        """The mean size of a row of both views, once read."""

    @property
    def input_eps(self) -> tuple[float, ...]:
        """The precision in which each view came."""

    @property
    def is_local(self) -> bool:
        """Whether the rows are in this process, and not on workers."""

    def __len__(self) -> int: ...

    def chunks(self) -> Iterator[Rows]:
        """Yield the rows in order, a few megabytes at a time."""

    def total(self, summand: Summand) -> list[Array]:
        """Add up a function of the chunks, computed where they are."""


@dataclass(frozen=True)
class RereadScatter:
    """The scatter of some ``columns`` of rows whose marginals are known."""

    marginals: Marginals
    source: RowSource
    columns: tuple[Array, ...]

    @classmethod
    def of(cls, source: RowSource, marginals: Marginals) -> "RereadScatter":
        """Take all the columns."""
        return cls(marginals, source, tuple(np.arange(width) for width in marginals.widths))

    @property
    def product_cost(self) -> float:
        """Nothing, to a caller who would pay for single precision: reading is what takes time."""
        return 0.0

    def products(self, weights: Sequence[Array]) -> Products:
        """See :class:`ScatterOperator`."""
        parts = self.source.total(partial(_products, self.columns, self.marginals.means, weights))
        edges = np.cumsum([own.shape[1] for own in weights])[:-1]
        return [[np.ascontiguousarray(own) for own in np.hsplit(part, edges)] for part in parts]

    def block(self, a: int, b: int) -> Array:
        """See :class:`ScatterOperator`."""
        return self.source.total(partial(_block, self.columns, self.marginals.means, a, b))[0]

    def restricted(self, columns: Sequence[Array]) -> "RereadScatter":
        """See :class:`ScatterOperator`."""
        kept = tuple(old[own] for old, own in zip(self.columns, columns, strict=True))
        return RereadScatter(self.marginals.restricted(columns), self.source, kept)

    def few_rows(self) -> None:
        """See :class:`ScatterOperator`."""


def _centred(columns: Sequence[Array], means: Sequence[Array], rows: Rows, view: int) -> Centered:
    return Centered.about([take_columns(rows.views[view], columns[view])], means[view])


def _products(
    columns: Sequence[Array], means: Sequence[Array], weights: Sequence[Array], rows: Rows
) -> list[Array]:
    views = [_centred(columns, means, rows, view) for view in range(len(weights))]
    scores = np.hstack([view.dot(own) for view, own in zip(views, weights, strict=True)])
    scores *= rows.weights[:, None]
    return [view.tdot(scores) for view in views]


def _block(
    columns: Sequence[Array], means: Sequence[Array], a: int, b: int, rows: Rows
) -> list[Array]:
    left, right = (_centred(columns, means, rows, view) for view in (a, b))
    block = dense_cross(left.data, right.data, rows.weights)
    block -= np.multiply.outer(rows.weights @ left.data, right.offset)
    block -= np.multiply.outer(left.offset, right.tdot(rows.weights))
    return [block]
