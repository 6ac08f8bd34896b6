"""The correlation that a pair of canonical ridge scores will have on new rows.

This is generalised cross-validation for canonical ridge, so it needs no rows. A view with the
eigenvalues ``l`` and the ridge ``k`` has a hat matrix with the eigenvalues ``h = l / (l + k)``. A
pair with the singular value ``s`` has training scores ``a`` and ``b``, with ``a @ b = s``.

Leaving a row out changes the eigenproblem by rank two. If every row has the mean leverage, its
scores would then have been proportional to ``a - s * v * b`` and ``b - s * u * a``. The numbers
``u`` and ``v`` are the least solution of::

    s**2 * v = g_x(u)        s**2 * u = g_y(v)

where ``g(u) = p / (1 + u * p)`` and ``p = sum(h / (1 - u * h)) / (n - 1)``. There is none if
unrelated views would reach ``s``, and the estimate is then 0. ``doc/methods/tuning.rst`` has the
derivation.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.column_stats import SampleCount
from .._core.linalg import EPS, Array, inverse_root
from .._core.scatter import Scatter

#: Newton's method stops after a step this small. At the noise edge it only halves the error.
_TOLERANCE, _MOST_STEPS = 1e-9, 40
#: Each ``g`` has a pole where ``u * max(h)`` is 1. Nearer to that, only rounding is left of a
#: score.
_POLE = 1 - 1e-6
#: An estimate is discounted by this many standard errors, in Fisher's z.
_ERRORS = 3.0


#: The ridges that are tried, as shares of a view's total variance, and the place of the one that
#: is preferred among equals.
SHARES, USUAL_PLACE = 10.0 ** np.arange(-6.0, 1.5, 0.5), 11


class RowCount(NamedTuple):
    """Kish's ``effective`` number of rows, and the number of ``distinct`` ones.

    Both are less one for the mean, and one for each confound.
    """

    effective: float
    distinct: float

    @classmethod
    def of(cls, scatter: Scatter) -> "RowCount":
        """Count a scatter's rows. Among fewer rows than columns, copies of a row count as one.

        A fit would otherwise seem to be confirmed by each row's copy.
        """
        marginals, few = scatter.marginals, scatter.few_rows()
        samples = marginals.samples
        if few is None or samples.weight / samples.row_weight >= sum(marginals.widths):
            return cls.of_samples(samples, marginals.n_confounds)
        rng, units = np.random.default_rng(0), map(inverse_root, marginals.diagonals)
        parts = [rows.dot(rng.random(len(u)) * u) for rows, u in zip(few[0], units, strict=True)]
        keys = np.sum(parts, axis=0)
        order = np.argsort(keys)
        is_new = np.diff(keys[order], prepend=-np.inf) > 1e-12 * np.ptp(keys)
        merged = SampleCount.of(np.bincount(np.cumsum(is_new) - 1, few[1][order]))
        lost = marginals.n_confounds + 1
        return cls(max(merged.effective_rows - lost, 1.0), max(merged.n_rows - lost, 1.0))

    @classmethod
    def of_samples(cls, samples: SampleCount, n_confounds: int = 0) -> "RowCount":
        """Count rows that are not at hand. A weight of 2 is two rows, if all weights are whole."""
        effective = max(samples.weight / samples.row_weight - n_confounds - 1, 1.0)
        return cls(effective, max(samples.n_rows - 1, effective))

    def per_leverage(self, df: Any) -> Any:
        """Return ``df`` over the mean leverage of a fit with those degrees of freedom.

        With equal weights it is ``n - 1``. With unequal ones it starts from the effective number of
        rows, and the leverage still reaches 1 only when every row is fitted exactly.
        """
        return df + self.effective * np.maximum(1 - df / self.distinct, 0.0)


def held_out_correlations(
    hats: Sequence[Array], singular: Array, squares: Sequence[Array], rows: RowCount
) -> Array:
    """Estimate the correlation of each pair on new rows. Leading axes stand for several ridges.

    ``hats`` are both views' ``h``, and ``squares`` are ``a @ a`` and ``b @ b``.
    """
    (aa, bb), ss = squares, singular**2
    u, v, is_signal = _least_solution(hats, ss, rows)
    covariance = singular * (1 + ss * u * v - u * aa - v * bb)
    x_variance, y_variance = aa - ss * v * (2 - v * bb), bb - ss * u * (2 - u * aa)
    return is_signal * (covariance * inverse_root(x_variance * y_variance)).clip(0.0, 1.0)


def discounted(estimates: Array, hats: Sequence[Array], rows: RowCount, n_pairs: int = 1) -> Array:
    """Lower each ridge's estimate, a mean over some pairs, for what few residuals add to its error.

    With about as many columns as rows, a small ridge leaves a residual in only a few directions, so
    its estimate can be high by chance. Their effective number is Satterthwaite's (1946).
    """
    least: Any = rows.distinct
    for hat in hats:
        left, n_whole = 1 + EPS - hat, max(rows.distinct - hat.shape[1], 0.0)
        df = (left.sum(axis=1) + n_whole) ** 2 / ((left * left).sum(axis=1) + n_whole)
        least = np.minimum(least, df)
    margin = np.tanh(_ERRORS / n_pairs**0.5 * (least**-0.5 - rows.distinct**-0.5))
    return np.maximum(estimates - margin, 0.0) / (1 - estimates * margin)


def _least_solution(hats: Sequence[Array], ss: Array, rows: RowCount) -> tuple[Array, Array, Array]:
    """Return ``u`` and ``v``, and where they exist.

    Both ``g`` are increasing and convex. So from 0, Newton's method rises to the least solution,
    and leaves the domain only if there is none.
    """
    x, y = (_View(h[..., None, :], rows.per_leverage(h.sum(axis=-1, keepdims=True))) for h in hats)
    x_top, y_top = (h.max(axis=-1, keepdims=True) for h in hats)
    u, v, exists = np.zeros_like(ss), np.zeros_like(ss), ss > 0
    for _ in range(_MOST_STEPS):
        (x_g, x_slope), (y_g, y_slope) = x.g(u), y.g(v)
        u_gap, v_gap, determinant = y_g - ss * u, x_g - ss * v, ss**2 - x_slope * y_slope
        exists &= determinant > 0
        determinant[~exists] = np.inf
        u_step = (ss * u_gap + y_slope * v_gap) / determinant
        v_step = (ss * v_gap + x_slope * u_gap) / determinant
        exists &= ((u + u_step) * x_top < _POLE) & ((v + v_step) * y_top < _POLE)
        u, v = exists * (u + u_step), exists * (v + v_step)
        if (exists * abs(u_step * x_top + v_step * y_top)).max() < _TOLERANCE:
            break
    return u, v, exists


class _View(NamedTuple):
    h: Array
    n: Array

    def g(self, u: Array) -> tuple[Array, Array]:
        """Return ``g`` and its derivative."""
        terms = self.h / (1 - u[..., None] * self.h)
        p, p_slope = terms.sum(axis=-1) / self.n, (terms * terms).sum(axis=-1) / self.n
        shrinkage = 1 / (1 + u * p)
        return p * shrinkage, (p_slope - p * p) * shrinkage**2
