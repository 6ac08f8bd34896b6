"""The choice of each view's noise: its form, and the floor ``k / n`` under it."""

from collections.abc import Sequence

import numpy as np

from ..._core.centered import Centered
from ..._core.column_stats import ColumnStats, SampleCount
from ..._core.linalg import Array, Matrix, eigenpairs, inverse_root, reciprocal
from ..._core.matrices import to_dense
from ..._core.memory import require_memory
from ..._core.rows import Rows
from ..._core.running_stats import RunningStats
from .covariance import Form

#: ``"auto"`` floors, as shares of the squared units: X's candidates, and y's.
_X_SHARES, _Y_SHARE = np.logspace(0, -6, 25), 0.05
#: X's floor may hide at most this much of X's squared correlation with y.
_HIDDEN = 0.1
_HIGHEST_SHARES = float(_X_SHARES[0]), _Y_SHARE

NOISES = ("auto", "full", "low_rank", "diagonal")
#: ``"auto"`` noise is full while at most this many columns vary. Constant columns may yet come to
#: vary, so they take room too, and may at most double the width.
_WIDEST_FULL = 1500
#: A wider view gets diagonal noise if its columns' squared mean absolute deviation is on average
#: below this share of their variance. Normal columns have 0.64, and words in 1% of the rows 0.04.
_MOSTLY_RARE = 0.1
#: The rank of low-rank noise. ``doc/benchmarks/sparse_coding.rst`` has the sweep.
RANK = 256


def noise_form(
    noise: str, view: Centered, stats: RunningStats, side: int, rng: np.random.Generator
) -> Form:
    """Return the form of a view's covariances, given its first block."""
    variance, robust = stats.columns[side].variance, stats.scales[side]
    assert robust is not None
    width, n_varying = len(variance), int(np.count_nonzero(variance))
    if noise == "auto":
        shapes = np.square(robust.deviation) * reciprocal(variance)
        if width > _WIDEST_FULL and shapes.sum() <= _MOSTLY_RARE * n_varying:
            return "diagonal"
        noise = "full" if max(n_varying, width / 2) <= _WIDEST_FULL else "low_rank"
    if noise != "low_rank":
        return noise
    require_room([width], [noise], 0)
    # A randomised range finder (Halko, Martinsson and Tropp, 2011), in the columns' own units.
    unit = inverse_root(robust.squared_units(variance))[varies := variance > 0, None]
    n_rows = view.data.shape[0]
    rank = RANK if n_rows >= RANK else (n_rows + 1) // 2  # few rows gain nothing from more
    images = view.tdot(rng.standard_normal((n_rows, min(rank, n_varying))))
    basis = np.zeros_like(images)
    basis[varies] = unit * np.linalg.qr(unit * images[varies])[0]
    return basis


def require_room(
    widths: Sequence[int], noises: Sequence[str], n_atoms: int, n_classes: int = 0
) -> None:
    """Refuse a model that cannot fit in memory. It keeps one-hot rows of each of any classes."""
    pairs = zip(widths, noises, strict=True)
    values = sum(width * {"full": width, "low_rank": RANK}.get(noise, 1) for width, noise in pairs)
    require_memory(
        8.0 * 8 * (values + n_atoms * (sum(widths) + n_atoms) + n_classes**2),
        f"A model for {sum(widths):,} columns",
        'Use noise="low_rank" or noise="diagonal", lower n_components, or have fewer classes.',
    )


def automatic_shares(rows: Rows, units: Sequence[Array], x_form: Form) -> tuple[float, float]:
    """Return the ``"auto"`` floors for a block of rows, as shares of the squared ``units``.

    A high floor generalises best, until it drowns the directions that predict y. That
    happens when clutter makes up the mean variance. So X gets the highest candidate that
    keeps nearly all of the squared canonical ridge correlations beyond those of chance.
    """
    if isinstance(x_form, str) and x_form == "diagonal":
        return _HIGHEST_SHARES  # diagonal noise cancels no clutter, so no floor can hinder that
    parts = zip(rows.views, units, strict=True)
    (x, x_scores), (y, y_scores) = (_principal_scores(*part, rows.weights) for part in parts)
    if not (x.size and y.size):
        return _HIGHEST_SHARES
    x_gains, y_gains = x / (x + _X_SHARES[:, None]), y / (y + _Y_SHARE)
    chance = 1 / max(SampleCount.of(rows.weights).effective_rows - 1, 1.0)
    signal = x_gains @ ((x_scores.T @ y_scores) ** 2 - chance) @ y_gains
    error = chance * np.sqrt(2 * (x_gains**2).sum(axis=1) * (y_gains**2).sum())
    assured = (signal - 2 * error).max()
    best = np.argmax(signal >= (1 - _HIDDEN) * assured) if assured > 0 else 0
    return float(_X_SHARES[best]), _Y_SHARE


def _principal_scores(rows: Matrix, unit: Array, weights: Array) -> tuple[Array, Array]:
    """Return a block's principal variances, over its columns' mean one, and orthonormal scores."""
    varies = to_dense(rows.max(axis=0) - rows.min(axis=0)).ravel() > 0
    data = to_dense(rows[:, varies])
    data -= weights @ data / weights.sum()
    data *= unit[varies] ** -0.5
    data *= np.sqrt(weights)[:, None]
    if len(data) < data.shape[1]:
        values, scores = eigenpairs(data @ data.T)
    else:
        values, axes = eigenpairs(data.T @ data)
        scores = data @ (axes / np.sqrt(values))
    return values * (varies.sum() / (values.sum() or 1.0)), scores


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


def variance_floor(stats: RunningStats, weight: float) -> float:
    """Return the floor of X, in squared units, that a ridge of its total variance gives."""
    n_varying = np.count_nonzero(stats.columns[0].variance)
    return float(n_varying * stats.samples.row_weight / weight)


def view_floor(
    columns: ColumnStats, k: float | str, automatic: Array, weight: float, scale: bool
) -> Array:
    """Return the diagonal of ``Phi / n`` for one view, kept above rounding error."""
    variance = np.where(columns.variance > 0, columns.variance, columns.variance.max())
    unit = variance if scale else 1.0
    return (automatic if isinstance(k, str) else k / weight * unit) + 1e-6 * variance
