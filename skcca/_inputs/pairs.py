"""Reading both views and their weights as one source of clean rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core.columns import Tally
from .._core.linalg import Array
from .._core.moments import Summary, require_room
from .._core.records import stored_as
from .._core.rows import Rows, fading
from .._core.warn import warn
from .targets import Target, read_known_target, read_new_target
from .views import BLOCK_BYTES, Layout, NumericView, is_dask


@stored_as("schema")
@dataclass(frozen=True)
class Schema:
    """What a first call fixed about both views."""

    x: Layout
    y: Target

    @property
    def widths(self) -> tuple[int, int]:
        """The numbers of columns that the solvers see."""
        return self.x.width, self.y.width


@dataclass(frozen=True)
class PairedData:
    """Two views with the same number of rows. Values are checked as they are read.

    ``index`` selects and orders the rows; None means all of them. It leaves out rows of
    weight 0.
    """

    x: NumericView
    y: NumericView
    weights: Array | None = None
    index: Array | None = None

    def __len__(self) -> int:
        return len(self.x if self.index is None else self.index)

    @property
    def n_given(self) -> int:
        """The number of rows passed in, whatever their weight."""
        return len(self.x)

    @property
    def row_bytes(self) -> float:
        """The mean size of a row of both views, once read."""
        return self.x.row_bytes + self.y.row_bytes

    def tally(self) -> Tally:
        """Count the rows and their weight."""
        if self.weights is None:
            return Tally(len(self), float(len(self)))
        return Tally.of(self.weights[self.positions()])

    def added_to(self, summary: Summary) -> Summary:
        """Return ``summary`` followed by these rows."""
        require_room(summary.widths, summary.n_rows + len(self), self.row_bytes)
        return self._extend(summary)

    def summary(self) -> Summary:
        """Return the summary of these rows alone."""
        return self.added_to(Summary((self.x.layout.width, self.y.layout.width))).compacted()

    def _extend(self, summary: Summary) -> Summary:
        return summary.extended(self.chunks())

    def densified(self) -> "PairedData":
        """Return the same rows, read in dense blocks."""
        return replace(self, x=self.x.densified(), y=self.y.densified())

    def take(self, index: slice | Array) -> Rows:
        """Return rows by their position in the caller's arrays."""
        if self.weights is None:
            x = self.x.take(index)
            return Rows(x, self.y.take(index), np.ones(x.shape[0]))
        weights = self.weights[index]
        heaviest = float(weights.max())
        return Rows(self.x.take(index, heaviest), self.y.take(index, heaviest), weights)

    def chunks(self) -> Iterator[Rows]:
        """Yield the rows in order, a few megabytes at a time."""
        size = max(int(BLOCK_BYTES / self.row_bytes), 1)
        for start in range(0, len(self), size):
            part = slice(start, start + size)
            yield self.take(part if self.index is None else self.index[part])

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


def read_new(
    X: Any, y: Any, sample_weight: Any, target_type: str, classes: Any = None
) -> tuple[Schema, PairedData]:
    """Read the data of a first call."""
    x_view = NumericView.read(X, "X")
    target, y_view = read_new_target(y, target_type, classes)
    return Schema(x_view.layout, target), _pair(X, y, x_view, y_view, sample_weight)


def read_known(X: Any, y: Any, sample_weight: Any, schema: Schema, owner: str) -> PairedData:
    """Read data that must have the columns of the first call."""
    x_view = read_known_x(X, schema, owner)
    return _pair(X, y, x_view, read_known_target(y, schema.y, owner), sample_weight)


def read_known_x(X: Any, schema: Schema, owner: str) -> NumericView:
    """Read a first view that must have the columns of the first call."""
    view = NumericView.read(X, "X")
    schema.x.require_same(view.layout, "X", owner)
    return view


def read_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """Return checked float64 weights, or None if there are none."""
    if sample_weight is None:
        return None
    try:
        weights = np.asarray(sample_weight)
        if weights.dtype.kind == "c":
            raise TypeError("complex values")
        weights = weights.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold real numbers; got {error}.") from error
    weights = np.full(n_rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}. Give one weight a row, shape ({n_rows},)."
        )
    if not np.all((weights >= 0) & (weights < 1e150)):
        raise ValueError(
            "sample_weight has negative, NaN or huge values. Give weights from 0 to 1e150."
        )
    if not weights.any():
        raise ValueError("sample_weight is all zero. Give at least one non-zero weight.")
    return weights


def require_same_rows(n_x: int, n_y: int) -> None:
    """Refuse views of different lengths."""
    if n_x != n_y:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: X has {n_x} rows and y has {n_y}. "
            "Each row of X needs its row of y."
        )


def _pair(X: Any, y: Any, x: NumericView, y_view: NumericView, sample_weight: Any) -> PairedData:
    require_same_rows(len(x), len(y_view))
    kind = PairedData
    if is_dask(x.data) or is_dask(y_view.data):
        from .dask_arrays import DaskPairs

        kind = DaskPairs
    elif _indexes_differ(getattr(X, "index", None), getattr(y, "index", None)):
        warn(
            "X and y have different indexes, and their rows are paired by position. "
            "Use y.loc[X.index] to pair them by label."
        )
    weights = read_weights(sample_weight, len(x))
    if weights is None or weights.all():
        return kind(x, y_view, weights)
    for view in (x, y_view):
        for _ in view.blocks():  # rows of weight 0 are never read again, but must be valid
            pass
    return kind(x, y_view, weights, np.flatnonzero(weights))


def _indexes_differ(a: Any, b: Any) -> bool:
    return hasattr(a, "equals") and hasattr(b, "equals") and not a.equals(b)
