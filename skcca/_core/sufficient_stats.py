"""All that an exact model keeps of its rows, in whichever form is smallest.

``partial_fit``, ``merge``, cross-validation and a distributed reduction are all
:meth:`SufficientStatistics.merged`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

import numpy as np
from scipy import sparse

from .linalg import EPS
from .matrices import compressed
from .memory import require_memory
from .moments import Moments, SparseMoments, block_rows, estimated_growth, view_pairs
from .records import stored
from .rows import Block, NewClasses, Rows, appended, block_weights, fading, feed, joined, stand_ins
from .scatter import DenseScatter, RowScatter, Scatter, SparseScatter

#: Sparse rows are first weighed against the other forms at this size.
_FIRST_REVIEW_BYTES = 2**20
#: Copies of the kept rows, or of a dense scatter, that are alive at once in an update.
_WORKING_COPIES = 3
#: Kept rows go once they are this many half-lives old, and weigh as little as that suggests.
_FORGOTTEN_HALF_LIVES = 128


def dense_state_bytes(widths: Sequence[int], n_rows: int) -> float:
    """Return the memory that summarising dense rows takes."""
    return _WORKING_COPIES * 8.0 * sum(widths) * min(n_rows, sum(widths))


def require_room(size: float, widths: Sequence[int], n_rows: int) -> None:
    """Refuse a state of ``size`` bytes that cannot fit in memory."""
    require_memory(
        size,
        f"An exact model of {n_rows:,} rows of X and y with {sum(widths):,} columns",
        "Use StochasticRiemannianCCA, whose memory is linear in the number of columns.",
    )


@stored("summary")
@dataclass(frozen=True)
class SufficientStatistics:
    """Paired rows as their moments, then the latest rows, which wait to join those.

    Dense rows wait for a full block, and at first until they outnumber the columns. Once
    any rows ``are_sparse``, all wait until moments would be smaller, which is reviewed when they
    take up ``review_bytes``. ``input_eps`` is the coarsest precision in which each view has come,
    and ``single`` multiplies dense blocks in float32.
    If some of X's views were imputed, ``measured`` has the weight of the rows that had each.
    """

    widths: tuple[int, ...]
    half_life: float | None = None
    moments: Moments | SparseMoments | None = None
    pending: Block = ()
    are_sparse: bool = False
    review_bytes: int = _FIRST_REVIEW_BYTES
    input_eps: tuple[float, ...] = ()
    single: bool = False
    measured: tuple[float, ...] = ()

    @property
    def n_rows(self) -> int:
        """The number of rows with positive weight."""
        return (self.moments.samples.n_rows if self.moments else 0) + sum(map(len, self.pending))

    @property
    def has_its_rows(self) -> bool:
        """Whether every row is kept as it came."""
        return self.moments is None and not any(rows.ends for rows in self.pending)

    def without_rows(self) -> "SufficientStatistics | None":
        """Return the same statistics with no real row in them, or None if sparse ones are kept."""
        statistics = self.compacted()
        if not statistics.pending:
            return statistics
        if statistics.are_sparse:
            return None
        return replace(statistics, pending=(stand_ins(statistics.pending[0], self.half_life),))

    def with_input_eps(self, eps: Sequence[float]) -> "SufficientStatistics":
        """Note that the views have come in these precisions."""
        coarsest = tuple(map(max, self.input_eps or eps, eps or self.input_eps))
        return self if coarsest == self.input_eps else replace(self, input_eps=coarsest)

    def with_measured(self, weights: Sequence[float]) -> "SufficientStatistics":
        """Count more rows that had each of X's views."""
        totals = tuple(map(sum, zip_longest(self.measured, weights, fillvalue=0.0)))
        return replace(self, measured=totals) if totals else self

    def extended(self, chunks: Iterable[Rows]) -> "SufficientStatistics":
        """Take in later rows."""
        statistics, rest = self, iter(chunks)
        for chunk in rest:
            if not (statistics.are_sparse or any(map(sparse.issparse, chunk.views))):
                return statistics._fed(chain([chunk], rest))
            statistics = statistics._keeping(
                Rows(tuple(map(compressed, chunk.views)), chunk.weights.copy(), chunk.ends)
            )
        return statistics

    def merged(self, later: "SufficientStatistics") -> "SufficientStatistics":
        """Take in the statistics of later rows."""
        statistics = self.with_input_eps(later.input_eps).with_measured(later.measured)
        if later.moments is None:
            if not (self.are_sparse or later.are_sparse):
                n_rows = self.n_rows + later.n_rows
                require_room(dense_state_bytes(self.widths, n_rows), self.widths, n_rows)
            return statistics.extended(later.pending)
        if isinstance(self.moments, Moments) or isinstance(later.moments, Moments):
            moments = replace(later, pending=()).dense_moments()
            if self.n_rows:
                moments = self.dense_moments().followed_by(moments, self.half_life)
            return statistics._with_dense(moments).extended(later.pending)
        if self.pending and self.half_life:  # their age must count the later moments' rows
            rows = joined(self.pending)
            self._require_room(estimated_growth(self.moments, rows))
            statistics = statistics._with_sparse(SparseMoments.of(rows, self.half_life), ())
        return statistics._with_sparse(later.moments, statistics.pending).extended(later.pending)

    def with_classes(self, new: NewClasses) -> "SufficientStatistics":
        """Make room in the last view for new classes."""
        widths, moments = (*self.widths[:-1], new.width), self.moments
        n_rows = sum(widths) if isinstance(moments, Moments) else sum(map(len, self.pending))
        require_room(dense_state_bytes(self._dense_widths(widths), n_rows), widths, self.n_rows)
        moments = moments and moments.with_classes(new)
        return replace(self, widths=widths, moments=moments, pending=new.block(self.pending))

    def compacted(self) -> "SufficientStatistics":
        """Return the smallest form, with any rows that stay in one piece."""
        statistics = self._reviewed() if self.are_sparse and self.pending else self
        if statistics.pending and not statistics._reads_rows:
            return statistics._with_dense(statistics.dense_moments())
        if len(statistics.pending) <= 1:
            return statistics
        return replace(statistics, pending=(joined(statistics.pending),))

    def scatter(self) -> Scatter:
        """Return the scatter of all the rows."""
        if isinstance(self.moments, SparseMoments):
            return SparseScatter.of(self.moments, self.pending, self.half_life, self._eps)
        if self._reads_rows:
            return RowScatter.of(self.pending, self.half_life, self._eps)
        return DenseScatter.of(self.dense_moments(), self.widths, self._eps)

    def dense_moments(self) -> Moments:
        """Return dense moments with the waiting rows counted, however few the rows are."""
        if isinstance(self.moments, SparseMoments):
            return _formed(self.scatter())
        moments = self._absorb(self.moments, self.pending) if self.pending else self.moments
        assert moments is not None
        return moments

    @property
    def _eps(self) -> tuple[float, ...]:
        return self.input_eps or (EPS,) * len(self.widths)

    @property
    def _reads_rows(self) -> bool:
        """Whether the waiting rows are used as they are."""
        if isinstance(self.moments, Moments):
            return False
        return self.are_sparse or self.n_rows < sum(self.widths)

    def _dense_widths(self, widths: Sequence[int]) -> list[int]:
        """Return those of some widths that stand for views which are held dense."""
        views = self.pending[0].views if self.pending else (None,) * len(widths)
        if isinstance(self.moments, Moments):
            return list(widths)
        return [n for n, view in zip(widths, views, strict=True) if isinstance(view, np.ndarray)]

    def _block_rows(self, moments: Moments | None) -> int:
        size = block_rows(sum(self.widths), self.single)
        return size if moments else max(size, sum(self.widths))

    def _absorb(self, moments: Moments | None, block: Block) -> Moments:
        if any(sparse.issparse(view) for rows in block for view in rows.views):
            later = _formed(RowScatter.of(block, self.half_life, self._eps))
        else:
            later = Moments.of(block, self.half_life, self.single)
        return moments.followed_by(later, self.half_life, overwrite=True) if moments else later

    def _fed(self, chunks: Iterable[Rows]) -> "SufficientStatistics":
        """Take dense rows into the moments, a block at a time."""
        assert not isinstance(self.moments, SparseMoments)
        moments, pending = feed(self.moments, self.pending, chunks, self._block_rows, self._absorb)
        return replace(self, moments=moments, pending=pending)

    def _keeping(self, rows: Rows) -> "SufficientStatistics":
        """Let sparse rows wait."""
        statistics = replace(self, pending=appended(self.pending, rows), are_sparse=True)
        is_due = _bytes_of(statistics.pending) >= self.review_bytes
        return statistics._reviewed() if is_due else statistics

    def _reviewed(self) -> "SufficientStatistics":
        """Put the waiting sparse rows in the smallest of the three forms."""
        if isinstance(self.moments, Moments):
            return self._with_dense(self.dense_moments())
        self._require_room(_bytes_of(self.pending))
        rows = joined(self.pending) if len(self.pending) > 1 else self.pending[0]
        moments, rows = _without_forgotten(self.moments, rows, self.half_life)
        statistics = replace(self, moments=moments, pending=(rows,))
        as_rows, as_sparse = _bytes_of([rows]), estimated_growth(moments, rows)
        held = moments.n_bytes if moments else 0
        width = sum(self.widths)
        if width <= self.n_rows and 8 * width**2 <= held + min(as_rows, as_sparse):
            return statistics._with_dense(statistics.dense_moments())
        if as_sparse < as_rows:
            return statistics._with_sparse(SparseMoments.of(rows, self.half_life), ())
        return replace(statistics, review_bytes=max(2 * as_rows, _FIRST_REVIEW_BYTES))

    def _with_dense(self, moments: Moments) -> "SufficientStatistics":
        """Hold dense moments alone. Sparse rows then wait until they pay for an update."""
        limit = max(moments.scatter.size, _FIRST_REVIEW_BYTES)
        return replace(self, moments=moments, pending=(), review_bytes=limit)

    def _with_sparse(self, later: SparseMoments, pending: Block) -> "SufficientStatistics":
        """Add later moments to the sparse ones."""
        assert not isinstance(self.moments, Moments)
        moments = self.moments.followed_by(later, self.half_life) if self.moments else later
        limit = max(moments.n_bytes // 2, 2 * _bytes_of(pending), _FIRST_REVIEW_BYTES)
        return replace(self, moments=moments, pending=pending, are_sparse=True, review_bytes=limit)

    def _require_room(self, n_more: float) -> None:
        held = self.moments.n_bytes if isinstance(self.moments, SparseMoments) else 0
        require_room(_WORKING_COPIES * (held + n_more), self.widths, self.n_rows)


def _formed(scatter: Scatter) -> Moments:
    """Return an implicit scatter as dense moments."""
    marginals = scatter.marginals
    views = range(len(marginals.means))
    upper = {pair: scatter.block(*pair) for pair in view_pairs(len(views))}
    matrix = np.block([[upper[a, b] if a <= b else upper[b, a].T for b in views] for a in views])
    mean, extremes = np.concatenate(marginals.means), np.concatenate(marginals.extremes)
    return Moments(marginals.samples, mean, matrix, extremes, marginals.product_eps)


def _bytes_of(block: Sequence[Rows]) -> int:
    return sum(rows.n_bytes for rows in block)


def _without_forgotten(
    moments: SparseMoments | None, rows: Rows, half_life: float | None
) -> tuple[SparseMoments | None, Rows]:
    """Drop what has faded far below rounding, so that a stream that forgets stops growing."""
    if half_life is None or (n_old := len(rows) - int(_FORGOTTEN_HALF_LIVES * half_life) - 2) <= 0:
        return moments, rows
    weights = block_weights([rows], half_life)
    old = weights[:n_old].sum()
    old += moments.samples.weight * fading(len(rows), half_life) if moments else 0.0
    return (None, rows[n_old:]) if old < EPS**2 * weights.sum() else (moments, rows)
