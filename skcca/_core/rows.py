"""Paired rows, and their gathering into blocks that ignore how a stream was cut."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from .centered import widened
from .linalg import EPS, Array, Matrix, column_dot, inverse_root, reciprocal
from .matrices import column_extremes, n_bytes, stack
from .records import stored

_State = TypeVar("_State")
#: This many small pieces are joined, so that a batch costs the same however many came before.
_MOST_PIECES = 64


@stored("rows")
@dataclass(frozen=True)
class Rows:
    """Finite float64 rows of every view, dense or CSR, with positive weights.

    Dense float32 rows keep their type only on their way to a single-precision product. Rows that
    only stand in for real ones have those rows' ``ends``: each view's least and greatest values, as
    two rows.
    """

    views: tuple[Matrix, ...]
    weights: Array
    ends: tuple[Array, ...] = ()

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, index: slice | Array) -> "Rows":
        return Rows(tuple(view[index] for view in self.views), self.weights[index], self.ends)

    @cached_property
    def n_bytes(self) -> int:
        """The size in memory."""
        return sum(map(n_bytes, (*self.views, self.weights)))

    def copy(self) -> "Rows":
        """Return rows that no longer share memory with the caller's arrays."""
        return Rows(tuple(view.copy() for view in self.views), self.weights.copy(), self.ends)


#: A block is held as consecutive pieces, so that joining and centring them is one copy.
Block = tuple[Rows, ...]


def feed(
    state: _State,
    pending: Block,
    chunks: Iterable[Rows],
    block_rows: Callable[[_State], int],
    step: Callable[[_State, Block], _State],
) -> tuple[_State, Block]:
    """Call ``step`` on every full block; return the new state and the rows left waiting."""
    n_owned, n_waiting = len(pending), sum(map(len, pending))
    for chunk in chunks:
        while len(chunk) >= (missing := max(block_rows(state) - n_waiting, 1)):
            state = step(state, (*pending, chunk[:missing]))
            chunk, pending, n_owned, n_waiting = chunk[missing:], (), 0, 0
        if len(chunk):
            pending, n_waiting = (*pending, chunk), n_waiting + len(chunk)
    return state, reduce(appended, (piece.copy() for piece in pending[n_owned:]), pending[:n_owned])


def appended(block: Block, rows: Rows) -> Block:
    """Add a piece to a block. A piece is only ever copied into one of twice its length."""
    block = (*block, rows)
    head, tail = block[:-_MOST_PIECES], block[-_MOST_PIECES:]
    if len(tail) == _MOST_PIECES and 2 * max(map(len, tail)) <= sum(map(len, tail)):
        return (*head, joined(tail))
    return block


def split(block: Block, n_rows: int) -> tuple[Block, Block]:
    """Cut a block after so many rows, without joining its pieces."""
    starts = np.cumsum([0, *map(len, block[:-1])])
    cuts = list(zip(block, np.maximum(n_rows - starts, 0).tolist(), strict=True))
    return (
        tuple(piece[:at] for piece, at in cuts if at),
        tuple(piece[at:] for piece, at in cuts if at < len(piece)),
    )


def by_view(block: Sequence[Rows]) -> tuple[tuple[Matrix, ...], ...]:
    """Return each view's pieces of a block."""
    return tuple(zip(*(rows.views for rows in block), strict=True))


def joined(pieces: Sequence[Rows]) -> Rows:
    """Copy consecutive pieces into one."""
    ends = spanning(pieces) if any(piece.ends for piece in pieces) else ()
    views, weights = tuple(map(stack, by_view(pieces))), block_weights(pieces, None)
    return Rows(views, weights, tuple(column_extremes(view).T for view in ends))


def spanning(block: Sequence[Rows]) -> tuple[tuple[Matrix, ...], ...]:
    """Return, for each view, pieces whose extremes are those of the block's real rows."""
    return tuple(zip(*(rows.ends or rows.views for rows in block), strict=True))


def stand_ins(rows: Rows, half_life: float | None) -> Rows:
    """Return dense rows with the same weights, means and scatter, from which no row can be read.

    They are the scatter's principal factor, reflected so as to sum to 0, plus the means. Copies of
    a row remain copies.
    """
    both, places = np.hstack(rows.views, dtype=np.float64), dict[bytes, int]()
    codes = np.array([places.setdefault(row.tobytes(), len(places)) for row in both])
    shares = np.bincount(codes, block_weights([rows], half_life))
    both, shares = both[np.unique(codes, return_index=True)[1]], shares / shares.sum()
    origin, roots = both[shares.argmax()], np.sqrt(shares)
    offset = shares @ (both - origin)
    centred = roots[:, None] * (both - origin - offset)
    standardised = centred * inverse_root(column_dot(centred, centred))

    # Householder's reflection takes the heaviest row's axis to the roots, on which centred rows
    # have no part. The other rows get the principal axes in the order of their weights.
    first, *others = np.argsort(-shares, kind="stable")
    normal = roots + (np.arange(len(roots)) == first)

    def reflected(matrix: Array) -> Array:
        return matrix - np.outer(normal, normal @ matrix / normal[first])

    free = reflected(standardised)[others]
    factor = np.zeros_like(centred)
    factor[others] = np.linalg.eigh(free @ free.T)[1].T[::-1] @ reflected(centred)[others]
    made = origin + offset + reflected(factor) * reciprocal(roots * (roots > EPS))[:, None]
    views = np.hsplit(made[codes], np.cumsum([view.shape[1] for view in rows.views])[:-1])
    ends = tuple(column_extremes(view).T for view in spanning([rows]))
    return Rows(tuple(map(np.ascontiguousarray, views)), rows.weights, ends)


def fading(n_rows: float | Array, half_life: float | None) -> Array:
    """Return the share of its weight that a row keeps once ``n_rows`` more have come."""
    return np.exp2(-np.asarray(n_rows) / (half_life or np.inf))


def block_weights(block: Sequence[Rows], half_life: float | None) -> Array:
    """Return the rows' weights as they stand at the end of the block."""
    weights = np.concatenate([piece.weights for piece in block])
    if half_life is None:
        return weights
    return weights * fading(np.arange(len(weights))[::-1], half_life)


class NewClasses(NamedTuple):
    """The ``places`` of the known classes among ``width``. A new one has been 0 in every row."""

    places: Array
    width: int

    def rows(self, matrix: Matrix) -> Any:
        """Insert zeros in a vector, or rows of zeros in a matrix."""
        if sparse.issparse(matrix):
            return sparse.csr_array(self.columns(sparse.csr_array(matrix.T)).T)
        return widened(matrix, self.places, self.width)

    def columns(self, matrix: Matrix) -> Any:
        """Insert columns of zeros."""
        if not sparse.issparse(matrix):
            return self.rows(matrix.T).T.copy()
        indices = self.places[matrix.indices].astype(matrix.indices.dtype)
        return sparse.csr_array(
            (matrix.data, indices, matrix.indptr), (matrix.shape[0], self.width)
        )

    def square(self, matrix: Matrix) -> Any:
        """Insert both."""
        return self.rows(self.columns(matrix))

    def block(self, block: Block) -> Block:
        """Widen the last view of some rows."""

        def wide(views: tuple[Matrix, ...]) -> tuple[Any, ...]:
            return (*views[:-1], *map(self.columns, views[-1:]))

        return tuple(Rows(wide(rows.views), rows.weights, wide(rows.ends)) for rows in block)
