"""Coordinates in which a view's regularised scatter ``B`` is the identity, and its leverage.

Cholesky's factorisation gives them for a tenth of the work of an eigendecomposition. It cannot tell
a direction of no variance from rounding error, so a view that is ill-conditioned needs its axes.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack
from scipy.optimize import brentq
from scipy.sparse.linalg import LinearOperator, cg

from .._core.centered import Centered
from .._core.column_stats import SampleCount
from .._core.linalg import EPS, SCIPY_SIZE, Array, inverse_root, reciprocal
from .._core.scatter import Scatter, rounding_scatter
from .._core.spectrum import (
    Spectrum,
    Tridiagonal,
    is_graded,
    kernel,
    solve_bidiagonal,
    view_spectrum,
)
from .problem import LEAST_RIDGE_GAIN, Eigenproblem, Regulariser

#: A factorised matrix has a unit diagonal. Its eigenvalues must exceed the first of these, which
#: keeps half the digits, and be the second times what rounding may have added.
_LEAST_EIGENVALUE, _CLEAR_OF_ROUNDING = 1e-7, 10.0
#: A view with up to this many axes is factorised for its degrees of freedom.
_MOST_AXES = 3000
#: A larger one gets this many random probes, each solved to this tolerance within so many steps.
_N_PROBES, _TOLERANCE, _MOST_STEPS = 16, 1e-3, 500


class Whitening(Protocol):
    """A matrix ``W`` with ``W.T @ B @ W = I``."""

    def expand(self, coordinates: Array) -> Array:
        """Return the weights ``W @ coordinates``."""

    def coordinates(self, vectors: Array) -> Array:
        """Return ``W.T @ vectors``."""

    def reduce(self, rows: Centered) -> Array:
        """Return ``rows @ W`` for the view's own rows."""

    def df(self) -> float:
        """Return the degrees of freedom, which are the trace of the ridge's hat matrix."""

    def hat(self) -> Array:
        """Return that matrix's positive eigenvalues."""


@dataclass(frozen=True)
class SpectralWhitening:
    """A view's principal axes, each over the root of its eigenvalue in ``B``.

    For a tridiagonal form, ``W = Q @ inv(L.T)``, where ``L`` is the Cholesky factor of ``B`` there.
    """

    spectrum: Spectrum | Tridiagonal
    regulariser: Regulariser

    def whiten(self, coordinates: Array, transposed: bool = False) -> Array:
        """Return ``W.T @ vectors``, given the vectors' coordinates on the axes."""
        spectrum, ridge = self.spectrum, self.regulariser
        if isinstance(spectrum, Tridiagonal):
            factor = spectrum.factor(ridge.gain, ridge.share)
            return solve_bidiagonal(factor, coordinates, transposed)
        return coordinates / np.sqrt(ridge.eigenvalues(spectrum.values))[:, None]

    def expand(self, coordinates: Array) -> Array:
        return self.spectrum.expand(self.whiten(coordinates, transposed=True))

    def coordinates(self, vectors: Array) -> Array:
        return self.whiten(self.spectrum.coordinates(vectors))

    def reduce(self, rows: Centered) -> Array:
        return self.whiten(self.spectrum.reduce(rows).T).T

    def df(self) -> float:
        return float(self.hat().sum())

    def hat(self) -> Array:
        return self.regulariser.hat(self.spectrum.values)


@dataclass(frozen=True)
class CholeskyWhitening:
    """``W = diag(scale) @ inv(factor.T)``, for a ``plain`` scatter and a ridge in ``unit``."""

    factor: Array
    scale: Array
    plain: Array
    unit: Array
    regulariser: Regulariser

    @classmethod
    def of(
        cls, plain: Array, unit: Array, regulariser: Regulariser, noise: Array
    ) -> "CholeskyWhitening | None":
        """Factorise ``B``, unless rounding, whose scatter is ``noise``, would show."""
        diagonal = regulariser.gain * np.diag(plain) * unit**2 + regulariser.share
        scale = unit * inverse_root(diagonal)
        matrix = plain * (regulariser.gain * scale)
        matrix *= scale[:, None]
        np.fill_diagonal(matrix, 1.0)
        factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
        least = max(
            _LEAST_EIGENVALUE, _CLEAR_OF_ROUNDING * regulariser.gain * (noise * scale**2).max()
        )
        # For a norm of 1, LAPACK's reciprocal condition number bounds the least eigenvalue.
        if failed or lapack.dpocon(factor, 1.0, "L")[0] < least:
            return None
        return cls(factor, scale[:, None], plain, unit, regulariser)

    def expand(self, coordinates: Array) -> Array:
        return self.scale * blas.dtrsm(1.0, self.factor, coordinates, lower=True, trans_a=True)

    def coordinates(self, vectors: Array) -> Array:
        """Either layout is solved in place."""
        if (scaled := self.scale * vectors).flags.f_contiguous:
            return blas.dtrsm(1.0, self.factor, scaled, lower=True, overwrite_b=True)
        return blas.dtrsm(1.0, self.factor, scaled.T, 1, True, True, overwrite_b=True).T

    def reduce(self, rows: Centered) -> Array:
        return self.coordinates(rows.formed().T).T

    def df(self) -> float:
        terms = np.tril(lapack.dpotri(self.factor, lower=True)[0]) * self.scale
        terms *= self.scale.T
        terms *= self.plain
        return float(
            max(self.regulariser.gain, LEAST_RIDGE_GAIN) * (2 * terms.sum() - terms.trace())
        )

    def hat(self) -> Array:
        values = linalg.eigvalsh(self.plain * self.unit * self.unit[:, None], check_finite=False)
        return self.regulariser.hat(values[values > len(values) * EPS * values[-1]])


@dataclass(frozen=True)
class KernelWhitening:
    """A view of more columns than rows, whitened within the span of its rows.

    A pivoted Cholesky factor of the rows' kernel holds their coordinates in an orthonormal basis of
    that span. Its rows at ``pivots`` are triangular. ``roots`` are those of the rows' weights.
    """

    rows: Centered
    roots: Array
    factor: Array
    pivots: Array
    inner: CholeskyWhitening

    @classmethod
    def of(
        cls, rows: Centered, weights: Array, regulariser: Regulariser, noise: float
    ) -> "KernelWhitening | None":
        """Factorise, unless that is ill-conditioned. ``noise`` is in the ridge's units."""
        roots = np.sqrt(weights)[:, None]
        gram = kernel(rows, rows, regulariser.unit) * roots
        gram *= roots.T
        lower, order, rank, _ = lapack.dpstrf(gram.T, lower=True, overwrite_a=True)
        factor = np.tril(lower[:, :rank])[np.argsort(order)]
        plain, ones = factor.T @ factor, np.ones(rank)
        noise = max(noise, _LEAST_EIGENVALUE / _CLEAR_OF_ROUNDING * plain[0, 0])
        inner = CholeskyWhitening.of(plain, ones, regulariser, noise * ones)
        return cls(rows, roots, factor, order[:rank] - 1, inner) if inner else None

    def expand(self, coordinates: Array) -> Array:
        mix, triangle = np.zeros((len(self.roots), coordinates.shape[1])), self.factor[self.pivots]
        mix[self.pivots] = blas.dtrsm(1.0, triangle.T, self.inner.expand(coordinates))
        return self.inner.regulariser.unit[:, None] ** 2 * self.rows.tdot(self.roots * mix)

    def coordinates(self, vectors: Array) -> Array:
        products = self.roots * self.rows.dot(self.inner.regulariser.unit[:, None] ** 2 * vectors)
        triangle, products = self.factor[self.pivots], products[self.pivots]
        return self.inner.coordinates(blas.dtrsm(1.0, triangle.T, products, trans_a=True))

    def reduce(self, rows: Centered) -> Array:
        return self.inner.coordinates((self.factor / self.roots).T).T

    def df(self) -> float:
        return self.inner.df()

    def hat(self) -> Array:
        return self.inner.hat()


def whitening(
    scatter: Scatter, view: int, regulariser: Regulariser, by_axes: bool = False
) -> Whitening:
    """Whiten a view. If that is ``by_axes``, as for any small one, its rank is found too."""
    marginals, few, unit = scatter.marginals, scatter.few_rows(), regulariser.unit
    found: Whitening | None = None
    if not by_axes and min(len(unit), len(few[1]) if few else np.inf) > SCIPY_SIZE:
        noise = rounding_scatter(marginals, view)
        if few is None or len(unit) <= len(few[1]):
            found = CholeskyWhitening.of(scatter.block(view, view), unit, regulariser, noise)
        elif not is_graded(marginals.diagonals[view] * unit**2, regulariser.k):
            found = KernelWhitening.of(few[0][view], few[1], regulariser, (noise * unit**2).max())
    return found or SpectralWhitening(
        view_spectrum(scatter, view, regulariser.k or None), regulariser
    )


def view_df(eigen: Eigenproblem[Scatter], view: int) -> float:
    """Return the trace of a view's hat matrix, or an estimate if that would take too long."""
    scatter, regulariser = eigen.scatter, eigen.regularisers[view]
    live, n_rows = np.flatnonzero(eigen.diagonals[view]), scatter.marginals.samples.n_rows
    if min(len(live), n_rows if scatter.few_rows() else np.inf) <= _MOST_AXES:
        return whitening(scatter, view, regulariser).df()
    df = _hutchinson(scatter.restricted([live], [view]), regulariser, regulariser.penalty[live])
    return min(df, n_rows - 1 - (2 * df / _N_PROBES) ** 0.5)  # a standard error short of exact


def support_df(eigen: Eigenproblem[Scatter], view: int, weights: Array) -> tuple[Array, Array]:
    """Return the degrees of freedom of each score's chosen columns, and what choosing adds to each.

    That is ``log(width / count)``, as in Birgé and Massart's (2001) penalty.
    """
    supports, regulariser = (
        [np.flatnonzero(column) for column in weights.T],
        eigen.regularisers[view],
    )

    def df(support: Array) -> float:
        spectrum = view_spectrum(
            eigen.scatter.restricted([support], [view]), 0, regulariser.k or None
        )
        return float(regulariser.hat(spectrum.values).sum())

    width = np.count_nonzero(eigen.diagonals[view])
    found = [
        (df(kept), np.log(width / len(kept))) if len(kept) else (0.0, 0.0) for kept in supports
    ]
    return tuple(np.array(found).T)


def _hutchinson(scatter: Scatter, regulariser: Regulariser, penalty: Array) -> float:
    """Estimate that trace by Hutchinson's method, with ``B`` scaled to a unit diagonal."""
    unit = inverse_root(regulariser.gain * scatter.marginals.diagonals[0] + penalty)[:, None]
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (len(unit), _N_PROBES))

    def plain(flat: Array) -> Array:
        return unit * scatter.products([unit * flat.reshape(probes.shape)])[0][0]

    def regularised(flat: Array) -> Array:
        added = penalty[:, None] * unit**2 * flat.reshape(probes.shape)
        return (regulariser.gain * plain(flat) + added).ravel()

    matrix = LinearOperator((probes.size, probes.size), regularised, dtype=np.float64)
    image = plain(probes).ravel()
    solved = cg(matrix, image, rtol=_TOLERANCE, maxiter=_MOST_STEPS)[0]
    return float(max(regulariser.gain, LEAST_RIDGE_GAIN) * (probes.ravel() @ solved) / _N_PROBES)


def uncorrelated_df(variance: Array, penalty: Array, samples: SampleCount) -> float:
    """Return that trace for uncorrelated columns, by the Marchenko-Pastur equation."""
    n_rows = max(samples.counted_rows - 1, 1.0)

    def excess(df: float) -> float:
        left = variance * (1 - df / n_rows)
        return float(left @ reciprocal(left + penalty) - df)

    return float(brentq(excess, 0.0, n_rows, xtol=1e-300, rtol=1e-8, disp=False))
