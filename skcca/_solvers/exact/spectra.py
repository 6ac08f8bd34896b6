"""Each view's principal axes, from a scatter matrix or from fewer rows than columns.

Every ridge is diagonal in these axes, so one decomposition serves a whole grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..._core.centered import Centered, to_dense
from ..._core.columns import Tally, update_columns, without_rounding_noise
from ..._core.linalg import EPS, Array, eigenpairs, inverse_root
from ..._core.moments import Moments, Summary
from ..._core.rows import Block, block_weights, by_view

#: Squaring loses the small columns once the regularised scatter spans this ratio.
_GRADED = 1e7


@dataclass(frozen=True)
class Spectrum:
    """The positive eigenvalues of a view's scatter, after its columns are multiplied by ``unit``.

    The axes, as weights in the input's units, are ``basis``. For a wide sparse view they
    would be too large, and are ``unit**2 * rows.T @ basis``.
    """

    values: Array
    unit: Array
    basis: Array
    rows: Centered | None = None

    def expand(self, coordinates: Array) -> Array:
        """Turn coordinates on the axes into weights."""
        combined = self.basis @ coordinates
        return combined if self.rows is None else self.unit[:, None] ** 2 * self.rows.tdot(combined)

    def reduce(self, rows: Centered) -> Array:
        """Return the coordinates of centred rows."""
        if self.rows is None:
            return rows.dot(self.basis)
        return _kernel(rows, self.rows, self.unit) @ self.basis


class ScatterPair:
    """Two views known by their moments."""

    def __init__(self, moments: Moments, split: int) -> None:
        self.tally, self._scatter = moments.tally, moments.scatter
        self._sides = slice(split), slice(split, None)
        diagonal = without_rounding_noise(np.diag(self._scatter), moments.mean, self.tally.weight)
        self.means = tuple(moments.mean[side] for side in self._sides)
        self.diagonals = tuple(diagonal[side] for side in self._sides)

    def spectrum(self, side: int, unit: Array, ridge: float) -> Spectrum:
        """Decompose one view, accurately enough for ridges of at least ``ridge``."""
        block = self._scatter[self._sides[side], self._sides[side]]
        return _from_scatter(block, self.diagonals[side], unit, ridge)

    def reduced(self, spectra: Sequence[Spectrum], a: int, b: int) -> Array:
        """Return the scatter of view ``a``'s coordinates with view ``b``'s."""
        left = Centered(self._scatter[self._sides[b], self._sides[a]], np.zeros_like(self.means[a]))
        half = spectra[a].reduce(left).T
        return spectra[b].reduce(Centered(half, np.zeros_like(self.means[b])))

    def products(self, weights: Sequence[Array]) -> tuple[Array, ...]:
        """Return each view's scatter with both views' scores."""
        parts = [self._scatter[:, side] @ w for side, w in zip(self._sides, weights, strict=True)]
        return tuple(np.hstack(parts)[side] for side in self._sides)


class RowPair:
    """Two views known by their rows."""

    def __init__(self, block: Block, half_life: float | None) -> None:
        weights = block_weights(block, half_life)
        self.tally, self._weights = Tally.of(weights), weights[:, None]
        views = [
            update_columns(None, pieces, weights / self.tally.weight, 1.0)
            for pieces in by_view(block)
        ]
        self.means = tuple(columns.mean for columns, _, _ in views)
        self.diagonals = tuple(columns.variance * self.tally.weight for columns, _, _ in views)
        self._rows = tuple(rows for _, rows, _ in views)

    def spectrum(self, side: int, unit: Array, ridge: float) -> Spectrum:
        """Decompose one view, accurately enough for ridges of at least ``ridge``."""
        rows, diagonal, root = self._rows[side], self.diagonals[side], np.sqrt(self._weights)
        varying = unit * (diagonal > 0)
        if sparse.issparse(rows.data) and len(unit) > len(root):
            values, vectors = eigenpairs(root * _kernel(rows, rows, varying) * root.T)
            return Spectrum(values, varying, root * vectors / np.sqrt(values), rows)
        data = to_dense(rows.data) - rows.offset
        data *= root
        if len(unit) <= len(root):
            return _from_scatter(data.T @ data, diagonal, unit, ridge)
        data *= varying
        if _is_graded(diagonal * unit**2, ridge):
            values, axes = _graded_axes(data.T)
        else:
            values, vectors = eigenpairs(data @ data.T)
            axes = data.T @ (vectors / np.sqrt(values))
        axes *= varying[:, None]
        return Spectrum(values, varying, axes)

    def reduced(self, spectra: Sequence[Spectrum], a: int, b: int) -> Array:
        """Return the scatter of view ``a``'s coordinates with view ``b``'s."""
        left = spectra[a].reduce(self._rows[a])
        return left.T @ (self._weights * (left if a == b else spectra[b].reduce(self._rows[b])))

    def products(self, weights: Sequence[Array]) -> tuple[Array, ...]:
        """Return each view's scatter with both views' scores."""
        scores = np.hstack([rows.dot(w) for rows, w in zip(self._rows, weights, strict=True)])
        return tuple(rows.tdot(self._weights * scores) for rows in self._rows)


Pair = ScatterPair | RowPair


def pair_of(summary: Summary) -> Pair:
    """Return the form in which a summary can be decomposed."""
    if summary.moments is None and summary.n_rows < sum(summary.widths):
        return RowPair(summary.pending, summary.half_life)
    return ScatterPair(summary.moments_of_all(), summary.widths[0])


def _from_scatter(scatter: Array, diagonal: Array, unit: Array, ridge: float) -> Spectrum:
    live = np.flatnonzero(diagonal)
    scatter, scaled = scatter[np.ix_(live, live)], diagonal[live] * unit[live] ** 2
    if _is_graded(scaled, ridge):
        scale = inverse_root(diagonal[live])
        values, vectors = eigenpairs(scatter * scale * scale[:, None])
        values, axes = _graded_axes(np.sqrt(scaled)[:, None] * vectors * np.sqrt(values))
    else:
        values, axes = eigenpairs(scatter * unit[live] * unit[live, None])
    basis = np.zeros((len(unit), len(values)))
    basis[live] = unit[live, None] * axes
    return Spectrum(values, unit * (diagonal > 0), basis)


def _is_graded(diagonal: Array, ridge: float) -> bool:
    return bool(diagonal.max() / _GRADED > diagonal[diagonal > 0].min() + ridge)


def _graded_axes(factor: Array) -> tuple[Array, Array]:
    """Return the eigenpairs of ``factor @ factor.T`` without squaring, largest rows first."""
    order = np.argsort(-abs(factor).max(axis=1))
    left, singular, _ = np.linalg.svd(factor[order], full_matrices=False)
    keep = singular > 100 * EPS * singular[0]
    return singular[keep] ** 2, left[np.argsort(order)][:, keep]


def _kernel(a: Centered, b: Centered, unit: Array) -> Array:
    """Return the inner products of two sets of centred rows, in the given units."""
    scaled = sparse.csr_array(b.data) @ sparse.diags_array(unit**2)
    return to_dense(a.data @ scaled.T) - scaled @ a.offset - a.dot(unit**2 * b.offset)[:, None]
