"""The leading correlations of whitened rows, as they are paired and once one view is shuffled.

``doc/methods/inference.rst`` derives the turn that keeps shuffled rows clear of the confounds.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from .._core.linalg import Array, column_dot, inverse_root, pad_columns, reciprocal
from ._residuals import free_shares

#: Rows share a scale if their lengths in the two views correlate by this many standard errors.
_SHARED_SCALE = 2.0
#: Lengths that agree to this many decimals are equal.
_DECIMALS = 9


@dataclass(frozen=True)
class Whitened:
    """Each view's whitened rows in canonical order, after ``n_fixed`` orthonormal columns.

    Those begin with ``n_nuisance`` for the mean and the confounds, and go on with the *other*
    view's leading scores. A view's columns from ``j`` on are orthogonal to the first
    ``n_nuisance + j``. ``values`` are the regularised correlations, and ``correlations`` the
    plain ones. Both are 0 beyond the ``rank``.
    """

    views: tuple[Array, Array]
    n_nuisance: int
    n_fixed: int
    rank: int
    values: Array
    correlations: Array

    @classmethod
    def of(cls, rows: list[Array], nuisance: Array, count: int) -> "Whitened":
        """Find the first ``count`` pairs of rows that are orthogonal to the nuisance."""
        left, values, right = np.linalg.svd(rows[0].T @ rows[1])
        a, b, values = rows[0] @ left, rows[1] @ right.T, values[:count]
        rank = len(values)
        x_fixed, y_fixed = (
            np.linalg.qr(np.hstack([nuisance, other[:, : max(rank - 1, 0)]]))[0] for other in (b, a)
        )
        lengths = column_dot(a, a)[:rank] * column_dot(b, b)[:rank]
        return cls(
            (np.hstack([x_fixed, a]), np.hstack([y_fixed, b])),
            nuisance.shape[1],
            x_fixed.shape[1],
            rank,
            pad_columns(values, count),
            pad_columns(np.minimum(values * inverse_root(lengths), 1.0), count),
        )

    def permuted(self, order: Array) -> Array:
        """Return, for each component, the largest value that is left with y's rows in an order."""
        products, found = self.views[0].T @ self.views[1][order], np.zeros_like(self.values)
        for component in range(self.rank):
            fixed, free = self._parts(component)
            left, cosines, right = np.linalg.svd(products[fixed, fixed])
            turn = (products[free, fixed] @ right.T / (1 + cosines)) @ left.T
            found[component] = _largest(products[free, free] - turn @ products[fixed, free])
        return found

    def rotated(self, n_rows: int, count: int) -> Array:
        """Return each component's largest value under ``count`` rotations of so many free rows.

        The rotations are always the same, so the result is a smooth function of the views' spectra.
        """
        found = np.zeros((count, len(self.values)))
        for component in range(self.rank):
            fixed, free = self._parts(component)
            size = max(n_rows - fixed.stop, 1)
            spectra = (np.linalg.svd(view[:, free], compute_uv=False)[:size] for view in self.views)
            short, long = sorted(spectra, key=len)
            for number in range(count):
                noise = np.random.default_rng(number).standard_normal((len(short), size))
                corner = np.linalg.qr(noise.T)[0][: len(long)]
                found[number, component] = _largest(long[:, None] * corner * short)
        return found

    def lengths(self, component: int, groups: Array | None) -> Array:
        """Return the rows' squared lengths in each view from a component on, with a mean of 1."""
        (fixed, free), ones = self._parts(component), np.ones((len(self.views[0]), 1))
        # The groups' means include the overall one, which is the first fixed column.
        fixed = slice(int(groups is not None), fixed.stop)
        shares = np.array([free_shares(view[:, fixed], groups, ones) for view in self.views])
        known = shares.all(axis=0)
        lengths = np.array([np.square(view[known, free]).sum(axis=1) for view in self.views])
        lengths /= shares[:, known]
        return lengths * known.sum() * reciprocal(lengths.sum(axis=1, keepdims=True))

    def _parts(self, component: int) -> tuple[slice, slice]:
        return slice(self.n_nuisance + component), slice(self.n_fixed + component, None)


def _largest(cross: Array) -> float:
    """Return the largest singular value, from the smaller Gram matrix."""
    gram = cross @ cross.T if len(cross) < cross.shape[1] else cross.T @ cross
    return float(np.sqrt(max(np.linalg.eigvalsh(gram)[-1], 0.0)))


def go_together(lengths: Array) -> bool:
    """Tell whether the rows that are long in X are long in y too.

    The values show a few such rows, and the ranks a tendency of all.
    """
    lengths = lengths.round(_DECIMALS)
    if not lengths.size or not np.ptp(lengths, axis=1).all():
        return False
    correlation = max(np.corrcoef(form)[0, 1] for form in (lengths, rankdata(lengths, axis=1)))
    return bool(correlation * lengths.shape[1] ** 0.5 > _SHARED_SCALE)
