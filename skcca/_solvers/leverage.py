"""How much a ridge regression's fitted values owe to each row's own target."""

from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.sparse.linalg import LinearOperator, cg

from .._core.column_stats import SampleCount
from .._core.linalg import Array, column_dot, inverse_root, reciprocal, whitener
from .._core.scatter.protocol import Scatter
from .._models.readout import LeftOutMoments
from .eigenproblem import Eigenproblem
from .regulariser import LEAST_RIDGE_GAIN, Regulariser
from .whitening import whitening

#: Leverages nearer to 1 leave only rounding in the residuals. Such a fit is warned of as forced.
_MOST_ODDS = 1e6
#: A view with up to this many axes is factorised for its degrees of freedom.
_MOST_AXES = 3000
#: A larger one gets this many random probes, each solved to this tolerance within so many steps.
_N_PROBES, _TOLERANCE, _MOST_STEPS = 16, 1e-3, 500


def leverage_odds(df: Any, samples: SampleCount, n_confounds: int = 0) -> Any:
    """Return ``h / (1 - h)`` for the mean leverage ``h`` of a fit with ``df`` degrees of freedom.

    With equal weights ``h`` is ``df / (n - 1)``. With unequal ones it starts from the effective
    number of rows, and still reaches 1 only when every row is fitted exactly.
    """
    effective = max(samples.counted_rows - n_confounds - 1, 1.0)
    leverage = df / max(samples.n_rows - 1, effective)
    return df / effective / np.maximum(1 - leverage, 1 / _MOST_ODDS)


def view_df(eigen: Eigenproblem[Scatter], view: int) -> float:
    """Return the trace of a view's hat matrix, or an estimate if that would take too long."""
    scatter, regulariser = eigen.scatter, eigen.regularisers[view]
    live, n_rows = np.flatnonzero(eigen.diagonals[view]), scatter.marginals.samples.n_rows
    if min(len(live), n_rows if scatter.few_rows() else np.inf) <= _MOST_AXES:
        return whitening(scatter, view, regulariser, eigen.scale).df()
    df = _hutchinson(scatter.restricted([live], [view]), regulariser, regulariser.penalty[live])
    return min(df, n_rows - 1 - (2 * df / _N_PROBES) ** 0.5)  # a standard error short of exact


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


def left_out_moments(
    gram: Array,
    y_cross: Array,
    targets: Array,
    penalty: Array,
    odds: Array,
    y_std: Array,
    scale: bool,
    samples: SampleCount,
) -> LeftOutMoments:
    """Return the moments of X's scores, and of how far each would move if its row were left out.

    ``gram`` is the covariance of X's scores and then y's, and ``y_cross`` is y's with them all.
    Each of X's is a ridge regression on a mixture of them, its column of ``targets``.
    """
    m, x_scores = len(penalty), np.eye(len(gram), len(penalty))
    # The normal equations give the size of each target.
    fitted = np.diag(gram)[:m] + np.diag(penalty)
    targets = targets * (fitted * reciprocal(column_dot(gram[:, :m], targets)))
    both = np.hstack([x_scores, odds * (targets - x_scores)])
    unit = reciprocal(y_std) if scale else np.ones_like(y_std)
    explained = np.square(unit[:, None] * y_cross[:, m:] @ whitener(gram[m:, m:])).sum()
    variances = float(np.square(unit * y_std).sum()), float(explained)
    covariance = both.T @ gram @ both
    return LeftOutMoments(
        covariance, y_cross @ both, penalty, odds, unit, variances, len(gram) - m, samples
    )
