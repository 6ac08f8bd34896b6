"""The floor ``k / n`` that the prior puts under each view's noise, and its automatic choice."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ..._core.column_stats import ColumnStats
from ..._core.linalg import Array
from ..._core.rows import Rows
from ..._core.running_stats import RunningStats
from ..._core.scatter.spectrum import view_spectrum
from ..._core.sufficient_stats import SufficientStatistics
from ..ridge import dense

#: ``"auto"`` floors, as shares of the squared units: X's candidates, and y's.
_X_SHARES, _Y_SHARE = np.logspace(0, -6, 25), 0.05
#: X's floor may hide at most this much of X's squared correlation with y.
_HIDDEN = 0.1


HIGHEST_SHARES = float(_X_SHARES[0]), _Y_SHARE


def automatic_shares(rows: Rows, units: Sequence[Array]) -> tuple[float, float]:
    """Return the ``"auto"`` floors for a block of rows, as shares of the squared ``units``.

    A high floor generalises best, until it drowns the directions that predict y. That
    happens when clutter makes up the mean variance. So X gets the highest candidate that
    keeps nearly all of the squared canonical ridge correlations beyond those of chance.
    """
    pairs = zip(rows.views, units, strict=True)
    scaled = Rows(
        tuple(view @ sparse.diags_array(unit**-0.5) for view, unit in pairs), rows.weights
    )
    scatter = SufficientStatistics(tuple(map(len, units)), pending=(scaled,)).scatter()
    if not all(diagonal.any() for diagonal in scatter.marginals.diagonals):
        return HIGHEST_SHARES
    spectra = [view_spectrum(scatter, side, 0.0, False) for side in (0, 1)]
    x, y = (s.values / s.values.sum() * np.count_nonzero(s.unit) for s in spectra)
    x_gains, y_gains = x / (x + _X_SHARES[:, None]), y / (y + _Y_SHARE)
    chance = 1 / max(scatter.marginals.samples.effective_rows - 1, 1.0)
    signal = x_gains @ (dense.coherence(scatter, spectra) ** 2 - chance) @ y_gains
    error = chance * np.sqrt(2 * (x_gains**2).sum(axis=1) * (y_gains**2).sum())
    assured = (signal - 2 * error).max()
    best = np.argmax(signal >= (1 - _HIDDEN) * assured) if assured > 0 else 0
    return float(_X_SHARES[best]), _Y_SHARE


def floor_units(stats: RunningStats, scale: bool) -> list[Array]:
    """Return each view's positive squared units, of which ``"auto"`` takes a share.

    In them the columns that vary have a mean variance of 1.
    """
    units = []
    for columns, robust in zip(stats.columns, stats.scales, strict=True):
        variance, varies = columns.variance, columns.variance > 0
        if scale:
            units.append(np.where(varies, variance, variance.max()))
        else:
            squared = robust.squared_units(variance) if robust else np.zeros_like(variance)
            units.append(np.where(squared > 0, squared, variance[varies].mean()))
    return units


def view_floor(
    columns: ColumnStats, k: float | str, automatic: Array, weight: float, scale: bool
) -> Array:
    """Return the diagonal of ``Phi / n`` for one view, kept above rounding error."""
    variance = np.where(columns.variance > 0, columns.variance, columns.variance.max())
    unit = variance if scale else 1.0
    return (automatic if isinstance(k, str) else k / weight * unit) + 1e-6 * variance
