"""The floor ``k / n`` that the prior puts under each view's noise, and its automatic choice."""

import numpy as np

from ..._core.columns import Columns
from ..._core.linalg import Array
from ..._core.scatter import Scatter
from ..exact import dense
from ..exact.spectra import view_spectrum

#: ``"auto"`` floors, as shares of the view's mean variance: X's candidates, and y's.
_X_SHARES, _Y_SHARE = np.logspace(0, -6, 25), 0.05
#: X's floor may hide at most this much of what X says about y.
_HIDDEN = 0.1


def automatic_shares(scatter: Scatter, scale: bool) -> tuple[float, float]:
    """Return the ``"auto"`` floors for a first block of rows.

    A high floor generalises best, until it drowns the directions that predict y. That
    happens when clutter makes up the mean variance. So X gets the highest candidate that
    keeps nearly all of the squared canonical ridge correlations beyond those of chance.
    """
    spectra = [view_spectrum(scatter, side, 0.0, scale) for side in (0, 1)]
    x, y = (s.values / s.values.sum() * np.count_nonzero(s.unit) for s in spectra)
    x_gains, y_gains = x / (x + _X_SHARES[:, None]), y / (y + _Y_SHARE)
    chance = 1 / max(scatter.marginals.tally.effective_rows - 1, 1.0)
    signal = x_gains @ (dense.coherence(scatter, spectra) ** 2 - chance) @ y_gains
    error = chance * np.sqrt(2 * (x_gains**2).sum(axis=1) * (y_gains**2).sum())
    assured = (signal - 2 * error).max()
    best = np.argmax(signal >= (1 - _HIDDEN) * assured) if assured > 0 else 0
    return float(_X_SHARES[best]), _Y_SHARE


def view_floor(columns: Columns, k: float | str, share: float, weight: float, scale: bool) -> Array:
    """Return the diagonal of ``Phi / n`` for one view, kept above rounding error."""
    variance = np.where(columns.variance > 0, columns.variance, columns.variance.max())
    if scale:
        unit = typical = variance
    else:
        unit = np.ones_like(variance)
        typical = unit * columns.variance[columns.variance > 0].mean()
    return (share * typical if isinstance(k, str) else k / weight * unit) + 1e-6 * variance
