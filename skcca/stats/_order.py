"""Refusing a test whose level or power the order of the rows would ruin.

``doc/methods/inference.rst`` gives the reasons, and ``doc/benchmarks/inference.rst`` the rates.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from .._core.linalg import Array, reciprocal
from ._exchangeability import PermutationScheme
from ._residuals import Residuals, effective_dimension

#: A view's rows are dependent if their lag-one autocorrelation has this z-score, once so many of
#: the other view's scores are removed.
_DEPENDENT_Z, _EXPLAINING = 3.5, 5
#: By Bartlett's formula, a correlation's variance grows by twice the product of the two views'
#: autocorrelations. That is harmful from the first product up. Below the second, which triples the
#: variance of AR(1) series, a clear finding may still be confirmed.
_HARMFUL, _SEVERE = 0.02, 0.5
#: The level at which a test must be able to reject. Up to twice that, a p-value suggests a finding.
_LEVEL = 0.05
#: A drift is a polynomial of this degree in time.
_DRIFT_DEGREE = 3
#: So many shifts are tried. One reproduces a score if it leaves this share of it within its view.
_N_SHIFTS, _REPRODUCED = 200, 0.8
_DEPENDENT_ROWS = (
    "Neighbouring rows depend on each other in both views, so p-values that take rows to be "
    'exchangeable would be too small. In permutation_test, set permute="circular" for a series, or '
    'give groups and permute="between" for families. If they are only sorted, '
)


def require_independent(residuals: Residuals) -> None:
    """Refuse rows that a classical test cannot take."""
    if _serial_dependence(residuals) > _HARMFUL:
        raise ValueError(_DEPENDENT_ROWS + "shuffle them first.")


def require_exchangeable(
    residuals: Residuals, p_values: Array, by_shifts: Callable[[], Array]
) -> None:
    """Refuse the p-values of shuffled rows, if those resemble their neighbours.

    Real tables often do so mildly, as samples come in batches. Their findings stand if the p-values
    ``by_shifts``, which keep the neighbours together, confirm them.
    """
    dependence, found = _serial_dependence(residuals), p_values <= _LEVEL
    if dependence <= _HARMFUL:
        return
    with suppress(ValueError):  # shifts do not suit these rows either
        if dependence < _SEVERE and (not found.any() or (by_shifts()[found] <= _LEVEL).all()):
            return
    raise ValueError(_DEPENDENT_ROWS + 'set permute="within".')


def _serial_dependence(residuals: Residuals) -> float:
    """Return the product of the views' autocorrelations, each beyond what the other explains."""
    views = [view.rows for view in residuals.views]
    if not all(view.size for view in views):
        return 0.0
    a, b, _ = residuals.scores(min(_EXPLAINING, len(views[0]) // 4))
    found = []
    for rows, other in zip(views, (b, a), strict=True):
        basis = np.linalg.qr(other)[0]
        rest = rows - basis @ (basis.T @ rows)
        # Among lagged copies of a signal, the fast principal axes cancel the slow leading ones.
        parts = slice(None), slice(-(-rows.shape[1] // 4))
        found.append(max(_autocorrelation(rest[:, part], rows[:, part]) for part in parts))
    return float(np.prod(found))


def _autocorrelation(rest: Array, rows: Array) -> float:
    """Return the pooled lag-one autocorrelation of the ``rest`` of some rows, or 0 if by chance."""
    pooled = float(np.sum(rest[1:] * rest[:-1]) * reciprocal(np.sum(rest**2)))
    z_score = pooled * np.sqrt(len(rows) * effective_dimension(rows))
    return pooled if z_score > _DEPENDENT_Z else 0.0


def require_sound_shifts(residuals: Residuals, scheme: PermutationScheme, p_values: Array) -> None:
    """Refuse a finding that rests on drift, and a lack of one that a periodic view has forced."""
    a, b, _ = residuals.scores(len(p_values))
    suggested = p_values[: a.shape[1]] <= 2 * _LEVEL
    if (2 * _drifts_product(a, b, scheme.blocks) > np.sum(a * b, axis=0))[suggested].any():
        raise ValueError(
            "Both views drift, as trends and random walks do, and most of their correlation lies "
            "in that. Circular shifts need stationary series, and would find a relation between "
            "any two that drift. Test the differences, np.diff(X, axis=0), or detrend both views."
        )
    pairs = zip(residuals.views, (a, b), strict=True)
    if p_values[0] > _LEVEL and any(_recurs(view.rows, s[:, :1], scheme) for view, s in pairs):
        raise ValueError(
            "Circular shifts cannot find anything here, since many of them reproduce a view: it is "
            "periodic, or very slow. Give groups that cut the series into five or more trials or "
            "long stretches, each of which is then shifted separately."
        )


def _drifts_product(a: Array, b: Array, blocks: Array) -> Array:
    """Return the part of each pair of scores' product that lies in the drift of each block."""
    total = np.zeros(a.shape[1])
    for rows in np.split(np.argsort(blocks, kind="stable"), np.cumsum(np.bincount(blocks))[:-1]):
        drifts = np.linalg.qr(np.vander(np.linspace(-1, 1, len(rows)), _DRIFT_DEGREE + 1))[0]
        total += np.sum((drifts.T @ a[rows]) * (drifts.T @ b[rows]), axis=0)
    return total


def _recurs(rows: Array, score: Array, scheme: PermutationScheme) -> bool:
    """Tell whether too many shifts of a score lie within its view, as no shuffled one would."""
    shifted = (score[scheme.order(0, number)] for number in range(_N_SHIFTS))
    within = np.array([np.square(rows.T @ moved).sum() for moved in (score, *shifted)])
    within -= np.square(score).sum() * np.square(rows).sum() / (len(rows) - 1)
    is_narrow = within[0] > (1 - _REPRODUCED) * np.square(rows.T @ score).sum()
    return bool(is_narrow and np.mean(within[1:] > _REPRODUCED * within[0]) > _LEVEL)
