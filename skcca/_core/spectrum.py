"""Each view's principal axes, or its tridiagonal form, from its dense block or from a few rows.

Any ridge is cheap to add in either, so one decomposition serves a whole grid. The tridiagonal form
takes a third of the work.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from .centered import Centered
from .linalg import EPS, Array, eigenpairs, inverse_root
from .matrices import scaled, to_dense
from .records import stored
from .scatter import Scatter, ridge_unit, rounding_scatter

#: Squaring loses the small columns once the regularised scatter spans this ratio.
_GRADED = 1e7
#: LAPACK works fastest with room for this many columns at a time.
_BLOCK = 64


@stored("spectrum")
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
        return kernel(rows, self.rows, self.unit) @ self.basis

    def coordinates(self, vectors: Array) -> Array:
        """Return the coordinates of columns that are in the units of rows, such as ``S @ w``."""
        if self.rows is None:
            return self.basis.T @ vectors
        return self.basis.T @ self.rows.dot(self.unit[:, None] ** 2 * vectors)

    def squares(self, coordinates: Array) -> Array:
        """Return the scatter of the scores of coordinates that lie along the last axis."""
        return np.square(coordinates) @ self.values


class Basis(Protocol):
    """Any coordinates of a view."""

    def coordinates(self, vectors: Array) -> Array:
        """Return the coordinates of columns that are in the units of rows."""

    def reduce(self, rows: Centered) -> Array:
        """Return the coordinates of centred rows."""


def view_spectrum(scatter: Scatter, view: int, smallest_ridge: float | None) -> Spectrum:
    """Decompose a view for positive ridges from ``smallest_ridge`` up, or for none."""
    marginals, ridge = scatter.marginals, smallest_ridge or 0.0
    unit = ridge_unit(marginals, view, is_free=smallest_ridge is None)
    diagonal, few = marginals.diagonals[view], scatter.few_rows()
    if few is None or len(unit) <= len(few[1]):
        values, basis = _from_block(scatter.block(view, view), diagonal, unit, ridge)
    else:
        rows, root = few[0][view], np.sqrt(few[1])[:, None]
        if sparse.issparse(rows.data):
            values, vectors = eigenpairs(root * kernel(rows, rows, unit) * root.T)
            return Spectrum(values, unit, root * vectors / np.sqrt(values), rows)
        values, basis = _from_rows(rows.data * root, diagonal, unit, ridge)
    noise = rounding_scatter(marginals, view)
    if values[-1] > (noise * unit**2).max():
        return Spectrum(values, unit, basis)
    real = values > noise @ np.square(basis)
    return Spectrum(values[real], unit, basis[:, real])


def reduced(scatter: Scatter, spectra: Sequence[Basis], a: int, b: int) -> Array:
    """Return the scatter of view ``a``'s coordinates with view ``b``'s."""
    if (few := scatter.few_rows()) is None:
        return spectra[b].coordinates(spectra[a].coordinates(scatter.block(a, b)).T).T
    rows, weights = few
    left = spectra[a].reduce(rows[a])
    return left.T @ scaled(left if a == b else spectra[b].reduce(rows[b]), weights)


def _from_block(block: Array, diagonal: Array, unit: Array, ridge: float) -> tuple[Array, Array]:
    live = slice(None) if diagonal.all() else np.flatnonzero(diagonal)
    block, sizes = block[live][:, live], diagonal[live] * unit[live] ** 2
    if is_graded(sizes, ridge):
        scale = inverse_root(diagonal[live])
        values, vectors = eigenpairs(block * scale * scale[:, None])
        values, axes = _graded_axes(np.sqrt(sizes)[:, None] * vectors * np.sqrt(values))
    else:
        values, axes = eigenpairs(block * unit[live] * unit[live, None])
    basis = np.zeros((len(unit), len(values)))
    basis[live] = unit[live, None] * axes
    return values, basis


def _from_rows(data: Array, diagonal: Array, unit: Array, ridge: float) -> tuple[Array, Array]:
    data *= unit
    if is_graded(diagonal * unit**2, ridge):
        values, axes = _graded_axes(data.T)
    else:
        values, vectors = eigenpairs(data @ data.T)
        axes = data.T @ (vectors / np.sqrt(values))
    axes *= unit[:, None]
    return values, axes


def is_graded(diagonal: Array, ridge: float) -> bool:
    """Tell whether sums of products over the columns would lose the small ones."""
    return bool(diagonal.max() / _GRADED > diagonal[diagonal > 0].min() + ridge)


def _graded_axes(factor: Array) -> tuple[Array, Array]:
    """Return the eigenpairs of ``factor @ factor.T`` without squaring, largest rows first."""
    order = np.argsort(-abs(factor).max(axis=1))
    left, singular, _ = np.linalg.svd(factor[order], full_matrices=False)
    keep = singular > 100 * EPS * singular[0]
    return singular[keep] ** 2, left[np.argsort(order)][:, keep]


def kernel(a: Centered, b: Centered, unit: Array) -> Array:
    """Return the inner products of two sets of centred rows, in the given units."""
    if a is b and not sparse.issparse(a.data):
        rows = a.formed() * unit
        return rows @ rows.T
    right = sparse.csr_array(b.data) @ sparse.diags_array(unit**2)
    (a_left, a_right), (b_left, b_right) = a.subtracted(), b.subtracted()
    products = to_dense(a.data @ right.T) - a_left @ (right @ a_right).T
    return products - a.dot(unit[:, None] ** 2 * b_right) @ b_left.T


@dataclass(frozen=True)
class Tridiagonal:
    """The scatter of the columns times ``unit`` is ``Q @ T @ Q.T``.

    ``Q`` is held as Householder's ``reflectors`` and their ``factors``. ``bands`` has the diagonal
    of ``T`` and the one below it. ``values`` are the positive eigenvalues, largest first, and
    ``noise`` is how far rounding has taken any below 0.
    """

    values: Array
    noise: float
    unit: Array
    reflectors: Array
    factors: Array
    bands: Array

    @classmethod
    def of(cls, block: Array, unit: Array) -> "Tridiagonal":
        """Reduce a view's dense scatter."""
        matrix = block * unit
        matrix *= unit[:, None]
        packed, diagonal, below, factors, _ = lapack.dsytrd(
            matrix.T, lower=True, lwork=_BLOCK * len(unit), overwrite_a=True
        )
        values = lapack.dsterf(diagonal, below)[0][::-1]
        noise = max(-values[-1], EPS * values[0])
        reflectors, bands = np.asfortranarray(packed[1:, :-1]), np.array([diagonal, [*below, 0.0]])
        return cls(
            values[values > len(unit) * EPS * values[0]], noise, unit, reflectors, factors, bands
        )

    def expand(self, coordinates: Array) -> Array:
        """Turn coordinates into weights."""
        return self.unit[:, None] * self._rotated("N", coordinates)

    def coordinates(self, vectors: Array) -> Array:
        """Return the coordinates of columns that are in the units of rows."""
        return self._rotated("T", vectors * self.unit[:, None])

    def reduce(self, rows: Centered) -> Array:
        """Return the coordinates of centred rows."""
        return self.coordinates(rows.formed().T).T

    def squares(self, coordinates: Array) -> Array:
        """Return the scatter of the scores of coordinates that lie along the last axis."""
        neighbours = coordinates[..., 1:] * coordinates[..., :-1]
        return np.square(coordinates) @ self.bands[0] + 2 * neighbours @ self.bands[1, :-1]

    def factor(self, gain: float, share: float) -> Array:
        """Return the bands of the lower Cholesky factor of ``gain * T + share * I``."""
        return np.asarray(lapack.dpbtrf(gain * self.bands + [[share], [0.0]], lower=True)[0])

    def _rotated(self, transposed: str, matrix: Array) -> Array:
        rest, work = matrix[1:], _BLOCK * (matrix.shape[1] + _BLOCK + 1)
        result = np.empty_like(matrix)
        result[0] = matrix[0]
        if matrix.flags.f_contiguous:
            result[1:] = lapack.dormqr("L", transposed, self.reflectors, self.factors, rest, work)[
                0
            ]
        else:  # the transposed problem needs no copy into Fortran's order
            other = "T" if transposed == "N" else "N"
            result[1:] = lapack.dormqr("R", other, self.reflectors, self.factors, rest.T, work)[0].T
        return result


def solve_bidiagonal(factor: Array, matrix: Array, transposed: bool) -> Array:
    """Return ``inv(L) @ matrix``, or ``inv(L.T) @ matrix``, for a :meth:`Tridiagonal.factor`."""
    return np.asarray(lapack.dtbtrs(factor, matrix, "L", "T" if transposed else "N")[0])
