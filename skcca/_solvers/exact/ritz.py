"""Canonical ridge within the span of a few columns a view: Rayleigh and Ritz's step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._core.linalg import EPS, Array, inverse_root, some_columns
from ..._core.tall import for_each_view, inner_products, squared_lengths, tiles
from .pencil import Pencil, Span

#: Combinations of double-precision columns count as dependent below this squared length.
_DEPENDENT = 1e3 * EPS


class _Side(NamedTuple):
    """One view's directions, seen from its pairs.

    ``overlap`` is their B-product with the pairs, and ``pull`` their product with the residuals.
    ``whitener`` makes what is left of them orthonormal. ``faintest`` is the least ratio of a new
    direction's squared length in B to that in B's diagonal.
    """

    overlap: Array
    pull: Array
    whitener: Array
    faintest: float


def paired(pencil: Pencil, weights: Sequence[Array]) -> tuple[list[Span], Array]:
    """Return the pairs within the span of some weights, and their values."""
    spans = pencil.spans([part.astype(np.float64, copy=False) for part in weights])

    def whiten(view: int) -> Array:
        span, diagonal = spans[view], pencil.diagonals[view]
        gram = inner_products([span.weights], [span.own])
        return _whitener(gram, squared_lengths(span.weights, diagonal), _DEPENDENT)

    x_white, y_white = for_each_view(whiten, weights)
    cross = x_white.T @ (spans[0].weights.T @ spans[1].cross) @ y_white
    left, values, right = np.linalg.svd(cross, full_matrices=False)
    mixes = x_white @ left, y_white @ right.T
    return [Span(*(part @ mix for part in spans.pop(0))) for mix in mixes], values


def improve(
    pencil: Pencil,
    pairs: Sequence[Span],
    values: Array,
    residuals: Sequence[Array],
    directions: Sequence[Sequence[Span]],
    active: Array,
    floor: float,
) -> tuple[Array, float]:
    """Overwrite ``pairs`` with the best ones in the span of them and each view's ``directions``.

    Each view's first block of directions is overwritten with the change of the ``active`` pairs.
    Combinations are left out whose squared length in B is below ``floor`` of that in its
    diagonal, to which rounding is relative. Returns the new values, and the least such ratio
    within the first blocks.

    The pairs meet the directions only through the residuals, so directions in single precision
    can correct pairs in double precision to their last digits.
    """
    m, shapes = len(values), [span.weights for span in pairs]
    x, y = for_each_view(
        lambda a: _side(pairs[a], residuals[a], directions[a], pencil.diagonals[a], floor), shapes
    )
    narrow = int(len(shapes[1]) < len(shapes[0]))
    cross = inner_products(
        [span.weights for span in directions[narrow]],
        [span.cross for span in directions[1 - narrow]],
    )
    cross = cross.T if narrow else cross
    cross -= x.overlap.T @ (y.pull + values[:, None] * y.overlap) + x.pull.T @ y.overlap
    small = np.block([
        [np.diag(values), y.pull @ y.whitener],
        [(x.pull @ x.whitener).T, x.whitener.T @ cross @ y.whitener],
    ])  # fmt: skip
    left, singular, right = np.linalg.svd(small, full_matrices=False)

    def move(view: int) -> None:
        side, vectors = (y, right[:m].T) if view else (x, left[:, :m])
        change = side.whitener @ vectors[m:]
        _move(pairs[view], vectors[:m] - side.overlap @ change, directions[view], change, active)

    for_each_view(move, shapes)
    return singular[:m], min(x.faintest, y.faintest)


def _side(
    pairs: Span, residuals: Array, directions: Sequence[Span], diagonal: Array, floor: float
) -> _Side:
    weights, m = [span.weights for span in directions], residuals.shape[1]
    partners = [pairs.own, residuals, *(span.own for span in directions)]
    overlap, pull, gram = np.split(inner_products(partners, weights), [m, 2 * m])
    lengths = np.concatenate([squared_lengths(part, diagonal) for part in weights])
    ratios = np.divide(np.diag(gram), lengths, out=np.ones(len(gram)), where=lengths > 0)
    whitener = _whitener(gram - overlap.T @ overlap, lengths, floor)
    return _Side(overlap, pull, whitener, float(ratios[: weights[0].shape[1]].min()))


def _move(
    pairs: Span, kept: Array, directions: Sequence[Span], change: Array, active: Array
) -> None:
    """Set ``pairs`` to ``pairs @ kept + directions @ change``, and their products likewise."""
    kept, first = kept.astype(pairs.own.dtype), directions[0].own
    newest, older = np.split(change.astype(first.dtype), [first.shape[1]])
    for moved, block, *others in zip(pairs, *directions, strict=True):
        for rows in tiles(moved):
            step = block[rows] @ newest
            for other in others:
                step += other[rows] @ older
            np.add(moved[rows] @ kept, step, out=moved[rows])
            block[rows] = some_columns(step, active)


def _whitener(gram: Array, lengths: Array, floor: float) -> Array:
    """Return the map to orthonormal combinations, less those that rounding could account for."""
    scale = inverse_root(lengths)
    values, vectors = np.linalg.eigh((gram + gram.T) / 2 * scale * scale[:, None])
    kept = values > floor * values.max(initial=1.0)
    return scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])
