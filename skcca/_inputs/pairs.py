"""Views and their weights as one source of clean rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from .._core.column_stats import SampleCount
from .._core.linalg import Array
from .._core.memory import memory_limit
from .._core.rows import Rows, fading
from .._core.sufficient_stats import SufficientStatistics, dense_state_bytes, require_room
from .arrays import BLOCK_BYTES, NumericView

#: Takes some rows to arrays that add up over all the rows.
Summand = Callable[[Rows], list[Array]]


@dataclass(frozen=True)
class PairedData:
    """Views with the same number of rows. Values are checked as they are read.

    ``index`` selects and orders the rows; None means all of them. It leaves out rows of
    weight 0.
    """

    views: tuple[NumericView, ...]
    weights: Array | None = None
    index: Array | None = None
    #: Whether the rows are in this process, and not on workers.
    is_local = True

    def __len__(self) -> int:
        return len(self.views[0] if self.index is None else self.index)

    @property
    def n_given(self) -> int:
        """The number of rows passed in, whatever their weight."""
        return len(self.views[0])

    @property
    def widths(self) -> tuple[int, ...]:
        """Each view's number of columns."""
        return tuple(view.layout.width for view in self.views)

    @property
    def row_bytes(self) -> float:
        """The mean size of a row of both views, once read."""
        return sum(view.row_bytes for view in self.views)

    @property
    def input_eps(self) -> tuple[float, ...]:
        """The precision in which each view came."""
        return tuple(view.eps for view in self.views)

    def sample_count(self) -> SampleCount:
        """Count the rows and their weight."""
        if self.weights is None:
            return SampleCount(len(self), float(len(self)))
        return SampleCount.of(self.weights[self.positions()])

    def added_to(
        self, statistics: SufficientStatistics, single: bool = False
    ) -> SufficientStatistics:
        """Return ``statistics`` followed by these rows, which ``single`` multiplies in float32.

        What dense views will take is known, and is refused at once if it is too much. Sparse
        forms are checked as they grow.
        """
        n_rows = statistics.n_rows + len(self)
        if dense_state_bytes(self.widths, n_rows) > memory_limit():
            dense = [view.layout.width for view in self.views if not view.stored_sparse()]
            require_room(dense_state_bytes(dense, n_rows), self.widths, n_rows)
        statistics = (
            statistics if statistics.single == single else replace(statistics, single=single)
        )
        views = tuple(view.unwidened() for view in self.views) if statistics.single else None
        data = replace(self, views=views) if views else self
        return data._extend(statistics.with_input_eps(self.input_eps))

    def statistics(self, single: bool = False) -> SufficientStatistics:
        """Return the statistics of these rows alone. ``single`` multiplies them in float32."""
        return self.added_to(SufficientStatistics(self.widths), single).compacted()

    def _extend(self, statistics: SufficientStatistics) -> SufficientStatistics:
        return statistics.extended(self.chunks())

    def densified(self) -> "PairedData":
        """Return the same rows, read in dense blocks."""
        return replace(self, views=tuple(view.densified() for view in self.views))

    def take(self, index: slice | Array) -> Rows:
        """Return rows by their position in the caller's arrays."""
        if self.weights is None:
            views = tuple(view.take(index) for view in self.views)
            return Rows(views, np.ones(views[0].shape[0]))
        weights = self.weights[index]
        heaviest = float(weights.max())
        return Rows(tuple(view.take(index, heaviest) for view in self.views), weights)

    def chunks(self) -> Iterator[Rows]:
        """Yield the rows in order, a few megabytes at a time."""
        size = max(int(BLOCK_BYTES / self.row_bytes), 1)
        for start in range(0, len(self), size):
            part = slice(start, start + size)
            yield self.take(part if self.index is None else self.index[part])

    def total(self, summand: Summand) -> list[Array]:
        """Add up a function of the chunks."""
        return added_up(map(summand, self.chunks()))

    def gathered(self, function: Callable[[Rows], Any]) -> list[Any]:
        """List a function of each chunk."""
        return list(map(function, self.chunks()))

    def subset(self, index: Array) -> "PairedData":
        """Select rows by their position in the caller's arrays."""
        return replace(
            self, index=index if self.weights is None else index[self.weights[index] > 0]
        )

    def shuffled(self, rng: np.random.Generator) -> "PairedData":
        """Return the rows in a random order."""
        return self.subset(rng.permutation(self.positions()))

    def faded(self, half_life: float | None) -> "PairedData":
        """Fold forgetting into the weights, so that the order of the rows is free."""
        if half_life is None:
            return self
        positions, weights = self.positions(), np.zeros(self.n_given)
        weights[positions] = fading(np.arange(len(positions))[::-1], half_life)
        weights *= (weights > 1e-100) * (1.0 if self.weights is None else self.weights)
        return replace(self, weights=weights).subset(positions)

    def positions(self) -> Array:
        """Return the selected rows' positions in the caller's arrays."""
        return np.arange(len(self)) if self.index is None else self.index


def added_up(terms: Iterable[list[Array]]) -> list[Array]:
    """Add lists of arrays, place by place."""
    return reduce(lambda old, new: list(map(np.add, old, new)), terms)
