"""A ridge regression's degrees of freedom, for a view whose eigenvalues are not known."""

import numpy as np
from scipy.optimize import brentq
from scipy.sparse.linalg import LinearOperator, cg

from .._core.column_stats import SampleCount
from .._core.linalg import Array, inverse_root, reciprocal
from .._core.scatter.protocol import Scatter
from .._core.scatter.spectrum import view_spectrum
from .eigenproblem import Eigenproblem
from .regulariser import LEAST_RIDGE_GAIN, Regulariser
from .whitening import whitening

#: A view with up to this many axes is factorised for its degrees of freedom.
_MOST_AXES = 3000
#: A larger one gets this many random probes, each solved to this tolerance within so many steps.
_N_PROBES, _TOLERANCE, _MOST_STEPS = 16, 1e-3, 500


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
