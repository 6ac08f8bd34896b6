"""A scatter whose every product reads the rows again, wherever they are."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from ..centered import Centered
from ..column_stats import SampleCount
from ..linalg import Array
from ..matrices import take_columns
from ..rows import Rows
from .protocol import Marginals, Products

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

    def sample_count(self) -> SampleCount:
        """Count the rows and their weight."""

    def shuffled(self, rng: np.random.Generator) -> "RowSource":
        """Return the rows in a random order."""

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
        edges = np.cumsum([block.shape[1] for block in weights])[:-1]
        return [[np.ascontiguousarray(block) for block in np.hsplit(part, edges)] for part in parts]

    def restricted(self, columns: Sequence[Array]) -> "RereadScatter":
        """See :class:`ScatterOperator`."""
        kept = tuple(old[new] for old, new in zip(self.columns, columns, strict=True))
        return RereadScatter(self.marginals.restricted(columns), self.source, kept)


def _products(
    columns: Sequence[Array], means: Sequence[Array], weights: Sequence[Array], rows: Rows
) -> list[Array]:
    parts = zip(rows.views, columns, means, strict=True)
    views = [Centered.about([take_columns(view, kept)], mean) for view, kept, mean in parts]
    scores = np.hstack([view.dot(block) for view, block in zip(views, weights, strict=True)])
    scores *= rows.weights[:, None]
    return [view.tdot(scores) for view in views]
