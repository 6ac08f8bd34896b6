"""The matrix manifolds of Riemannian CCA.

The operations are those of Table 1 in the supplement of Meng, Chakraborty and Singh
(2021). Its "Exp" is the polar retraction on the Stiefel and Grassmann manifolds, and the
true exponential only on SO(n), so the maps are named ``retract`` and ``inverse_retract``.
"""

from dataclasses import dataclass
from numbers import Integral

import numpy as np
from scipy.linalg import schur

from ._core.linalg import Array, whitener

__all__ = ["GeneralisedStiefel", "Grassmann", "SpecialOrthogonal", "Stiefel"]


class _Frames:
    """Points stored as ``n x p`` matrices with orthonormal columns."""

    n: int
    p: int

    def __post_init__(self) -> None:
        sizes = (self.n, self.p)
        whole = all(isinstance(size, Integral) and not isinstance(size, bool) for size in sizes)
        if not (whole and 1 <= self.p <= self.n):
            raise ValueError(f"n and p must be integers with 1 <= p <= n; got {sizes}.")

    def _check(self, *matrices: Array) -> None:
        for matrix in matrices:
            if np.shape(matrix) != (self.n, self.p):
                raise ValueError(
                    f"{self} takes matrices of shape {(self.n, self.p)}; got {np.shape(matrix)}."
                )

    def inner_product(self, point: Array, a: Array, b: Array) -> float:
        """Return the metric ``trace(a.T @ b)`` of two tangent vectors at ``point``."""
        self._check(point, a, b)
        return float(np.vdot(a, b))

    def norm(self, point: Array, tangent: Array) -> float:
        """Return the length of a tangent vector at ``point``."""
        return self.inner_product(point, tangent, tangent) ** 0.5

    def nearest_point(self, matrix: Array) -> Array:
        """Return the point closest to ``matrix`` in the Frobenius norm."""
        self._check(matrix)
        left, _, right = np.linalg.svd(matrix, full_matrices=False)
        return left @ right

    def random_point(self, random_state: int | np.random.Generator | None = None) -> Array:
        """Draw a point uniformly, from a seed or a NumPy generator."""
        rng = np.random.default_rng(random_state)
        return self.nearest_point(rng.standard_normal((self.n, self.p)))

    def project(self, point: Array, vector: Array) -> Array:
        """Project ``vector`` orthogonally on the tangent space at ``point``."""
        self._check(point, vector)
        overlap = point.T @ vector
        return vector - point @ (overlap + overlap.T) / 2

    def retract(self, point: Array, tangent: Array) -> Array:
        """Move from ``point`` along ``tangent`` with the polar retraction."""
        self._check(point, tangent)
        return self.nearest_point(point + tangent)


@dataclass(frozen=True)
class Stiefel(_Frames):
    """The ``n x p`` matrices with orthonormal columns.

    Parameters
    ----------
    n : int
        Number of rows.
    p : int
        Number of columns, at most ``n``.

    Examples
    --------
    >>> import numpy as np
    >>> from skcca.manifolds import Stiefel
    >>> manifold = Stiefel(5, 2)
    >>> point = manifold.random_point(0)
    >>> moved = manifold.retract(point, manifold.project(point, np.ones((5, 2))))
    >>> np.allclose(moved.T @ moved, np.eye(2))
    True
    """

    n: int
    p: int

    def inverse_retract(self, point: Array, other: Array) -> Array:
        """Return a tangent vector towards ``other``.

        This is the paper's lifting map halved along ``point``'s own span, where the
        printed formula doubles a step. It inverts :meth:`retract` to first order only.
        """
        self._check(other)
        return self.project(point, other - point)

    def lift(self, point: Array, other: Array) -> Array:
        """Return Table 1's lifting map as printed: ``(Y - X) - X (Y - X).T X``."""
        self._check(point, other)
        difference = other - point
        return difference - point @ (difference.T @ point)


class GeneralisedStiefel:
    """The matrices ``U`` with ``U.T @ B @ U = I``, as canonical weights are for a covariance ``B``.

    A stream never forms ``B``, so the operations take products with it instead.

    Examples
    --------
    >>> import numpy as np
    >>> from skcca.manifolds import GeneralisedStiefel
    >>> B, point = np.diag([4.0, 1.0, 9.0]), np.array([[0.5], [0.0], [0.0]])
    >>> moved = point + GeneralisedStiefel.project(point, B @ point, np.ones((3, 1)))
    >>> moved = moved @ GeneralisedStiefel.retraction(moved.T @ B @ moved)
    >>> np.allclose(moved.T @ B @ moved, 1)
    True
    """

    @staticmethod
    def project(point: Array, image: Array, vector: Array) -> Array:
        """Project ``vector`` on the tangent vectors that are orthogonal in ``B`` to ``point``.

        ``image`` is ``B @ point``. The other tangent vectors only rotate the point within its span.
        """
        return vector - point @ (image.T @ vector)

    @staticmethod
    def retraction(gram: Array, tolerance: float | None = None) -> Array:
        """Return the ``W`` for which ``Z @ W`` is on the manifold, given ``gram = Z.T @ B @ Z``.

        It is the polar retraction up to a rotation. Columns of ``Z`` should have a length of
        about 1 or more; combinations whose squared length is below ``tolerance`` are left out.
        """
        return whitener(gram, tolerance, np.maximum(np.diag(gram), 1.0))


@dataclass(frozen=True)
class Grassmann(_Frames):
    """The ``p``-dimensional subspaces of ``n``-space, each given by an orthonormal basis.

    Parameters
    ----------
    n : int
        Dimension of the surrounding space.
    p : int
        Dimension of the subspaces, at most ``n``.
    """

    n: int
    p: int

    def project(self, point: Array, vector: Array) -> Array:
        """Project ``vector`` on the horizontal space, orthogonal to ``point``."""
        self._check(point, vector)
        return vector - point @ (point.T @ vector)

    def inverse_retract(self, point: Array, other: Array) -> Array:
        """Return the tangent vector that :meth:`retract` takes to the span of ``other``.

        ``other`` may be any basis of its subspace.
        """
        self._check(point, other)
        try:
            return np.linalg.solve(other.T @ point, other.T).T - point
        except np.linalg.LinAlgError as error:
            raise ValueError(
                "other has a direction orthogonal to point, so no retraction reaches it."
            ) from error


@dataclass(frozen=True)
class SpecialOrthogonal(_Frames):
    """The ``n x n`` rotation matrices, SO(n).

    Parameters
    ----------
    n : int
        Number of rows and columns.
    """

    n: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "p", self.n)
        super().__post_init__()

    def nearest_point(self, matrix: Array) -> Array:
        """Return the rotation closest to ``matrix`` in the Frobenius norm."""
        self._check(matrix)
        left, _, right = np.linalg.svd(matrix)
        left[:, -1] *= np.sign(np.linalg.det(left @ right))
        return left @ right

    def retract(self, point: Array, tangent: Array) -> Array:
        """Follow the geodesic: the exponential map ``X expm(X.T U)``."""
        self._check(point, tangent)
        angles, planes = np.linalg.eigh(1j * (point.T @ tangent))
        return point @ ((planes * np.exp(-1j * angles)) @ planes.conj().T).real

    def inverse_retract(self, point: Array, other: Array) -> Array:
        """Return the logarithm ``X logm(X.T Y)``, real even for rotations by pi."""
        self._check(point, other)
        blocks, planes = schur(point.T @ other)
        sines, cosines = np.diag(blocks, -1), np.diag(blocks)
        rotated = np.flatnonzero(sines)
        flipped = np.setdiff1d(np.flatnonzero(cosines < 0), [*rotated, *(rotated + 1)])
        if len(flipped) % 2:
            raise ValueError("point and other must both be rotations, with determinant 1.")
        angles = np.zeros_like(blocks)
        angles[rotated + 1, rotated] = np.arctan2(sines[rotated], cosines[rotated])
        angles[flipped[1::2], flipped[::2]] = np.pi
        return point @ planes @ (angles - angles.T) @ planes.T
