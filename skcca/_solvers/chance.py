"""What a solution's correlations will be on new rows, and which are no more than noise gives."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from .._core.linalg import Array, reciprocal
from .held_out import RowCount, held_out_correlations
from .solution import ViewSolution

#: A correlation is high if it explains half the variance, and as good as perfect above the second.
HIGH, NEAR_ONE = 0.5**0.5, 0.99
#: An estimate stands clear of noise from this many standard errors.
_CLEAR = 3.0


def are_by_chance(
    views: Sequence[ViewSolution],
    correlations: Mapping[tuple[int, int], Array],
    rows: RowCount,
    hats: Callable[[], Sequence[Array]] | None = None,
    high: float = HIGH,
) -> bool:
    """Tell whether some of the linked views' ``correlations`` are ``high``, and none will hold up.

    ``hats`` gives the eigenvalues of the views' hat matrices. Without it they are guessed.
    """
    if max(found.max() for found in correlations.values()) < high:
        return False
    widths = [int(np.count_nonzero(view.std)) for view in views]
    for (a, b), found in correlations.items():
        if is_clear(found.max(), rows, _wachter_edge(widths[a], widths[b], rows)):
            return False
    values = hats() if hats else [_uncorrelated_hat(view, rows) for view in views]
    for (a, b), found in correlations.items():
        expected = expected_correlations((views[a], views[b]), found, (values[a], values[b]), rows)
        if is_clear(expected.max(), rows):
            return False
    return True


def expected_correlations(
    views: Sequence[ViewSolution], correlations: Array, hats: Sequence[Array], rows: RowCount
) -> Array:
    """Estimate two views' correlations on new rows, given their hat matrices' eigenvalues."""
    x, y = (1 / (1 + view.penalty @ np.square(view.weights)) for view in views)
    return held_out_correlations(hats, np.maximum(correlations, 0.0) * np.sqrt(x * y), (x, y), rows)


def is_clear(correlation: float, rows: RowCount, level: float = 0.0) -> bool:
    """Tell whether a correlation is clearly above some level, on Fisher's z scale."""
    excess = np.tanh(_CLEAR / np.sqrt(rows.effective))
    return bool(level < 1 and correlation > (level + excess) / (1 + level * excess))


def _wachter_edge(x_width: int, y_width: int, rows: RowCount) -> float:
    """Return the correlation that unrelated views reach without a ridge (Wachter, 1980)."""
    c, d = x_width / rows.effective, y_width / rows.effective
    return 1.0 if c + d >= 1 else float(np.sqrt(c * (1 - d)) + np.sqrt(d * (1 - c)))


def _uncorrelated_hat(view: ViewSolution, rows: RowCount) -> Array:
    """Take the variances for eigenvalues, with those beyond the rank shared among the others.

    Sampling spreads eigenvalues, so each is multiplied by a point of Marchenko and Pastur's range.
    """
    live, rank = view.std > 0, int(rows.distinct)
    if not view.penalty.any():
        return np.ones(min(int(live.sum()), rank))
    ratios = np.sort(view.std[live] ** 2 * reciprocal(view.penalty[live]))[::-1]
    ratios = ratios[:rank] + ratios[rank:].sum() / rank
    aspect = len(ratios) / max(rank, live.sum())
    ratios *= 1 + aspect + 2 * aspect**0.5 * np.cos(np.arange(len(ratios)))
    return ratios / (1 + ratios)
