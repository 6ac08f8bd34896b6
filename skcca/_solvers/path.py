"""Canonical ridge for many ridges at once, from one decomposition of each view."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from .._core.linalg import Array, inverse_root
from .._core.scatter.protocol import Scatter, ridge_unit
from .._core.scatter.spectrum import Spectrum, is_graded, reduced, view_spectrum
from .._core.scatter.tridiagonal import Tridiagonal, solve_bidiagonal
from .held_out import RowCount, held_out_correlations
from .regulariser import LEAST_RIDGE_GAIN, RidgeChoice

#: The block Krylov space has this many blocks, of so many more columns than there are pairs.
_DEPTH, _SPARE = 8, 2
#: Up to this width, NumPy's eigendecomposition is faster than waking SciPy's threads.
_LARGE = 1500

Axes = Spectrum | Tridiagonal
_AxesT = TypeVar("_AxesT", bound=Axes, covariant=True)


@dataclass(frozen=True)
class RidgePath(Generic[_AxesT]):
    """Views in coordinates in which every ridge is cheap to add."""

    scatter: Scatter
    spectra: Sequence[_AxesT]
    rows: RowCount
    _crosses: dict[tuple[int, int], Array] = field(default_factory=dict)

    @staticmethod
    def of(scatter: Scatter, ridges: Sequence[RidgeChoice]) -> "RidgePath[Spectrum]":
        """Find each view's principal axes for its ridge, which is a number or "auto"."""
        spectra = [_spectrum(scatter, view, k) for view, k in enumerate(ridges)]
        return RidgePath(scatter, spectra, RowCount.of(scatter))

    @staticmethod
    def for_search(
        scatter: Scatter, ridges: Sequence[RidgeChoice], by_axes: Sequence[int] = ()
    ) -> "RidgePath[Axes]":
        """Only make a large view tridiagonal, unless it is one that is wanted ``by_axes``."""
        marginals, few, spectra = scatter.marginals, scatter.few_rows(), list[Axes]()
        for view, (k, width) in enumerate(zip(ridges, marginals.widths, strict=True)):
            if (
                k == "auto"
                and view not in by_axes
                and _LARGE < width <= (len(few[1]) if few else width)
            ):
                unit = ridge_unit(marginals, view)
                if not is_graded(marginals.diagonals[view] * unit**2, 0.0):
                    spectra.append(Tridiagonal.of(scatter.block(view, view), unit))
                    continue
            spectra.append(_spectrum(scatter, view, k))
        return RidgePath(scatter, spectra, RowCount.of(scatter))

    def cross(self, a: int, b: int) -> Array:
        """Return the scatter of view ``a``'s coordinates with view ``b``'s."""
        if (a, b) not in self._crosses:
            self._crosses[a, b] = reduced(self.scatter, self.spectra, a, b)
        return self._crosses[a, b]

    def correlations(self, a: int, b: int, ridges: Array, n_pairs: int) -> Array:
        """Estimate two views' leading held-out correlations, for each row of ridges."""
        x, y = (_Whiteners(self.spectra[view], ridges[:, view]) for view in (a, b))
        left, singular, right = _leading_pairs(x, self.cross(a, b), y, n_pairs)
        squares = x.axes.squares(x.weights(left)), y.axes.squares(y.weights(right))
        return held_out_correlations((x.hats, y.hats), singular, squares, self.rows)


def _spectrum(scatter: Scatter, view: int, k: RidgeChoice) -> Spectrum:
    return view_spectrum(scatter, view, 0.0 if isinstance(k, str) else k or None)


class _Whiteners:
    """A view's ``W``, with ``W.T @ (S + k I) @ W = I``, for each of some ridges.

    They act on arrays of shape (ridges, vectors, coordinates).
    """

    def __init__(self, axes: Axes, ridges: Array) -> None:
        ridges = np.minimum(ridges, axes.values[0] / LEAST_RIDGE_GAIN)
        inverses = 1 / (axes.values + ridges[:, None])
        self.axes, self.hats = axes, axes.values * inverses
        self._roots = np.sqrt(inverses)[:, None]
        self._factors = (
            [axes.factor(1.0, k) for k in ridges] if isinstance(axes, Tridiagonal) else []
        )

    def weights(self, vectors: Array) -> Array:
        """Multiply by ``W``."""
        return self._solved(vectors, True) if self._factors else self._roots * vectors

    def whitened(self, vectors: Array) -> Array:
        """Multiply by ``W.T``."""
        return self._solved(vectors, False) if self._factors else self._roots * vectors

    def _solved(self, vectors: Array, transposed: bool) -> Array:
        parts = np.broadcast_to(vectors, (len(self._factors), *vectors.shape[-2:]))
        pairs = zip(self._factors, parts, strict=True)
        return np.array([solve_bidiagonal(factor, part.T, transposed).T for factor, part in pairs])


def _leading_pairs(
    x: _Whiteners, cross: Array, y: _Whiteners, count: int
) -> tuple[Array, Array, Array]:
    """Return the leading SVD of the whitened ``cross`` for each pair of ridges. Vectors are rows.

    A large matrix gets the block Krylov method (Musco and Musco, 2015), on all the ridges at once.
    """
    if len(cross) < cross.shape[1]:
        return _leading_pairs(y, cross.T, x, count)[::-1]

    def times(left: _Whiteners, matrix: Array, right: _Whiteners, blocks: Array) -> Array:
        weights = right.weights(blocks)
        flat = weights.reshape(-1, matrix.shape[1]) @ matrix.T
        return left.whitened(flat.reshape(*weights.shape[:2], -1))

    size, width = count + _SPARE, cross.shape[1]
    if width <= _DEPTH * size:
        basis = np.eye(width)
        images = times(x, cross, y, basis)
    else:
        basis = np.empty((len(x.hats), _DEPTH * size, width))
        images = np.empty((*basis.shape[:2], len(cross)))
        image = np.random.default_rng(0).standard_normal((size, len(cross)))
        for start in range(0, _DEPTH * size, size):
            block, known = times(y, cross.T, x, image), basis[:, :start]
            for _ in range(2):  # the second round removes what rounding left of the known blocks
                block = _orthonormal(block - block @ known.swapaxes(1, 2) @ known)
            basis[:, start : start + size] = block
            image = images[:, start : start + size] = times(x, cross, y, block)
    squares, mixes = np.linalg.eigh(images @ images.swapaxes(1, 2))
    squares, mixes = squares[:, : -count - 1 : -1], mixes[:, :, : -count - 1 : -1].swapaxes(1, 2)
    inverses = inverse_root(squares)
    return inverses[:, :, None] * (mixes @ images), squares * inverses, mixes @ basis


def _orthonormal(blocks: Array) -> Array:
    return np.linalg.qr(blocks.swapaxes(1, 2))[0].swapaxes(1, 2)
