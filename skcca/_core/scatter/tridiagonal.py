"""Coordinates in which a view's scatter is tridiagonal, and so is that scatter plus any ridge.

They serve a search of ridges as principal axes do, for a third of the work.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from ..centered import Centered
from ..linalg import EPS, Array

#: LAPACK works fastest with room for this many columns at a time.
_BLOCK = 64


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
