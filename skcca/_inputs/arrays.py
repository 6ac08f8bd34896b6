"""Reading numeric views: their containers once, and their paired rows block by block."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._core.centered import Projection
from .._core.column_stats import SampleCount
from .._core.linalg import EPS, SINGLE_EPS, Array, Matrix
from .._core.matrices import to_dense
from .._core.memory import memory_limit
from .._core.records import stored
from .._core.rows import Rows, fading
from .._core.sufficient_stats import SufficientStatistics, dense_state_bytes, require_room
from .._core.warn import warn
from .frames import column_labels, has_only_single_floats, is_column_of_vectors

#: Sums of squares below this leave room to add up any realistic number of blocks.
LARGEST_SQUARES = 1e295
#: About how much of a dense input is converted to float64 at a time.
BLOCK_BYTES = 2**23


_PLAIN_TYPES = (np.ndarray, sparse.csr_array, sparse.csr_matrix)
#: Takes some rows to arrays that add up over all the rows.
Summand = Callable[[Rows], list[Array]]


@stored("layout")
@dataclass(frozen=True)
class Layout:
    """A view's width, and its column labels if it came as a table."""

    width: int
    labels: tuple[Any, ...] | None = None

    @property
    def names(self) -> Array | None:
        """The labels if all are strings: scikit-learn's meaning of feature names."""
        if self.labels is None or not all(isinstance(label, str) for label in self.labels):
            return None
        return np.array(self.labels, dtype=object)

    def label(self, position: int) -> Any:
        """Return what messages call a column."""
        return self.labels[position] if self.labels else int(position)

    @property
    def top_level(self) -> list[str] | None:
        """Each column's first label, if they have several, as after ``pd.concat`` of a dict."""
        if self.labels and all(isinstance(label, tuple) and label[1:] for label in self.labels):
            return [str(label[0]) for label in self.labels]
        return None

    def require_same(self, new: "Layout", view: str, owner: str) -> None:
        """Refuse a view whose columns are not the fitted ones."""
        if new == self:
            return
        old_names, new_names = self.names, new.names
        if self.labels is not None and new.labels is not None and self.labels != new.labels:
            reordered = set(self.labels) == set(new.labels)
            if reordered or (old_names is not None and new_names is not None):
                raise ValueError(_label_mismatch(self.labels, new.labels, view))
        if new.width != self.width:
            raise ValueError(
                f"{view} has {new.width} features, but {owner} is expecting {self.width} "
                "features as input. Pass the columns that it was fitted on."
            )
        if view == "X" and old_names is None and new_names is not None:
            warn(f"X has feature names, but {owner} was fitted without feature names")
        elif view == "X" and old_names is not None and new_names is None:
            warn(f"X does not have valid feature names, but {owner} was fitted with feature names")


def _label_mismatch(old: tuple[Any, ...], new: tuple[Any, ...], view: str) -> str:
    """Describe changed labels, in the phrases that scikit-learn's checks look for."""
    lines = ["The feature names should match those that were passed during fit."]
    unseen, missing = set(new) - set(old), set(old) - set(new)
    for title, labels in (
        ("Feature names unseen at fit time:", unseen),
        ("Feature names seen at fit time, yet now missing:", missing),
    ):
        if labels:
            lines += [title, *(f"- {label}" for label in sorted(labels)[:5])]
            lines += ["- ..."] * (len(labels) > 5)
    if not (unseen or missing):
        lines.append("Feature names must be in the same order as they were in fit.")
    return "\n".join([*lines, f"Give {view} the fitted columns, in the fitted order."])


def is_plain(data: Any) -> bool:
    """Tell an array or a CSR matrix that is ready as it is."""
    if type(data) not in _PLAIN_TYPES:
        return False
    return len(shape := data.shape) == 2 and 0 not in shape and data.dtype.kind in "fiub"


@dataclass(frozen=True)
class NumericView:
    """A 2-D array or CSR matrix that has not been copied, converted or scanned yet.

    A ``screen`` takes over the check of each block's values, given the largest weight.
    ``least_eps`` is the precision of a table whose float32 columns were widened to join others.
    """

    name: str
    data: Matrix
    layout: Layout
    keeps_sparse: bool = True
    keeps_single: bool = False
    screen: Callable[[Matrix, float], Matrix] | None = None
    least_eps: float = EPS

    @classmethod
    def read(cls, data: Any, name: str) -> "NumericView":
        """Check the container and the shape."""
        if is_plain(data):
            return cls(name, data, Layout(data.shape[1]))
        if is_column_of_vectors(data):
            if len({np.shape(row) for row in data}) > 1:
                raise ValueError(f"{name} has missing vectors, or vectors of different lengths.")
            data = np.stack(list(map(np.asarray, data)))
        labels = column_labels(data)
        if np.ma.is_masked(data):
            raise ValueError(f"{name} has masked values. Drop or impute them first.")
        try:
            matrix = check_array(data, accept_sparse="csr", ensure_all_finite=False)
            if matrix.dtype.kind not in "fiub":
                matrix = _as_floats(matrix)
        except (TypeError, ValueError) as error:
            raise type(error)(_diagnose(data, name, labels, error)) from error
        matrix = sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix
        eps = SINGLE_EPS if labels and has_only_single_floats(data) else EPS
        return cls(name, matrix, Layout(matrix.shape[1], labels), least_eps=eps)

    def __len__(self) -> int:
        return int(self.data.shape[0])

    @property
    def is_sparse(self) -> bool:
        """Whether rows come as CSR."""
        return self.keeps_sparse and sparse.issparse(self.data)

    @property
    def value_type(self) -> Any:
        """The NumPy type in which the values came."""
        return self.data.dtype

    @property
    def dtype(self) -> type:
        """The type of results computed from this view."""
        return np.float32 if self.value_type == np.float32 else np.float64

    @property
    def row_bytes(self) -> float:
        """The mean size of a row once read."""
        return 12 * self.data.nnz / len(self) + 8 if self.is_sparse else 8 * self.layout.width

    @property
    def eps(self) -> float:
        """The relative precision in which the values came."""
        kind = self.value_type
        return max(float(np.finfo(kind).eps) if kind.kind == "f" else 0.0, self.least_eps)

    def stored_sparse(self) -> bool:
        """Tell whether rows come as CSR, even if that takes reading some."""
        return self.is_sparse

    def used_width(self) -> int:
        """Return the number of columns that hold a stored value."""
        if not self.is_sparse:
            return self.layout.width
        used = np.zeros(self.layout.width, bool)
        used[self.data.indices] = True
        return int(used.sum())

    def unwidened(self) -> "NumericView":
        """Return the same view, with dense float32 rows read as they are."""
        return replace(self, keeps_single=True)

    def densified(self) -> "NumericView":
        """Return the same view, read in dense blocks."""
        return replace(self, keeps_sparse=False)

    def holding(self, data: Matrix) -> "NumericView":
        """Return an ordinary view of other rows, which is read as this one is."""
        settings = self.keeps_sparse, self.keeps_single, self.screen, self.least_eps
        return NumericView(self.name, data, self.layout, *settings)

    def take(self, index: slice | Array, heaviest: float = 1.0) -> Matrix:
        """Return some rows as finite float64, given the largest weight that they carry."""
        whole = isinstance(index, slice) and index.indices(len(self)) == (0, len(self), 1)
        rows = self.data if whole else self.data[index]
        if self.keeps_single and rows.dtype == np.float32 and not sparse.issparse(rows):
            with np.errstate(all="ignore"):  # finite float32 is small enough for any weight
                if np.isfinite(rows @ np.ones(rows.shape[1], rows.dtype)).all():
                    return np.asarray(rows)
        if self.is_sparse:
            parts = rows.data.astype(np.float64), rows.indices.copy(), rows.indptr.copy()
            rows = sparse.csr_array(parts, shape=rows.shape)
            rows.sum_duplicates()
            squares = np.einsum("i,i->", rows.data, rows.data)
        else:
            if sparse.issparse(rows) or rows.dtype != np.float64 or rows.strides[1] != 8:
                rows = np.ascontiguousarray(to_dense(rows), dtype=np.float64)
            if rows.flags.c_contiguous:
                squares = np.vdot(rows, rows)
            else:
                with np.errstate(all="ignore"):
                    squares = (rows[:, None, :] @ rows[:, :, None]).sum()
        if self.screen:
            return self.screen(rows, heaviest)
        # The sum of squares finds NaN, infinity and overflow in one pass.
        if not float(squares) * max(heaviest, 1.0) < LARGEST_SQUARES:
            raise ValueError(self._bad_value(rows))
        return rows

    def blocks(self) -> Iterator[Matrix]:
        """Yield all the rows, a few megabytes at a time."""
        size = max(int(BLOCK_BYTES / self.row_bytes), 1)
        return (self.take(slice(start, start + size)) for start in range(0, len(self), size))

    def map(self, function: Callable[[Matrix], Array], dtype: Any = None) -> Array:
        """Apply a row-wise function block by block, and join the results."""
        if isinstance(function, Projection) and self.is_clean_query():
            return function(self.data).astype(self.dtype if dtype is None else dtype, copy=False)
        result, start = np.empty(0), 0
        for block in self.blocks():
            part = function(block)
            if start == 0:
                result = np.empty(
                    (len(self), *part.shape[1:]), self.dtype if dtype is None else dtype
                )
            result[start : start + len(part)] = part
            start += len(part)
        return result

    def addend(self, function: Callable[[Matrix], Array]) -> Any:
        """Return results in double precision, in a form that any view's ``map_plus`` takes."""
        return self.map(function, np.float64)

    def map_plus(self, function: Callable[[Matrix], Array], addend: Any) -> Any:
        """Add another view's results to this one's."""
        return (self.map(function, np.float64) + addend).astype(self.dtype)

    def is_clean_query(self) -> bool:
        """Tell a few finite sparse rows, which would cost more to copy than to multiply."""
        if not self.is_sparse or 8 * len(self.data.data) > BLOCK_BYTES:
            return False
        values = self.data.data.astype(np.float64, copy=False)
        return bool(np.vdot(values, values) < LARGEST_SQUARES)

    def _bad_value(self, rows: Matrix) -> str:
        values = rows.data if self.is_sparse else rows.ravel()
        worst = int(np.argmax(abs(values)))
        column = int(rows.indices[worst]) if self.is_sparse else worst % rows.shape[1]
        where = f"column {self.layout.label(column)!r}"
        if np.isnan(values[worst]):
            return (
                f"{self.name} contains NaN in {where}. Drop those rows, or impute each view from "
                "its own columns alone, as TwoViewPipeline's transformers do."
            )
        if np.isinf(values[worst]):
            return f"{self.name} contains infinity in {where}. Drop or replace such values first."
        return (
            f"{self.name} has values too large in {where} ({values[worst]:.3g}): their weighted "
            "sums of squares would overflow. Rescale that column, or sample_weight."
        )


def _as_floats(matrix: Array) -> Array:
    if matrix.dtype.kind in "mM":
        raise ValueError("dates and durations are not numbers")
    return matrix.astype(np.float64)


def _diagnose(data: Any, name: str, labels: tuple[Any, ...] | None, error: Exception) -> str:
    """Put the view's name, and a column that is not numeric, before a conversion error."""
    try:
        table = np.asarray(data, dtype=object)
    except (TypeError, ValueError):
        table = np.empty(0)
    for index, column in enumerate(table.T if table.ndim == 2 else ()):
        try:
            column.astype(np.float64)
        except (TypeError, ValueError) as cause:
            return (
                f"{name} is not real and numeric in column {labels[index] if labels else index!r} "
                f"({cause}). Encode, impute or drop it. {str(error).splitlines()[0]}"
            )
    return f"{name} is not a usable view. {error}"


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
