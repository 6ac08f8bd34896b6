"""The "auto" ridge: the one whose pairs are expected to correlate best on new rows.

Each view's ridge is a share of its total variance, and one share serves all the views.
``doc/methods/tuning.rst`` gives the reasons, and ``doc/benchmarks/predictions.rst`` the sweeps.
"""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from .._core.linalg import Array
from .._core.scatter.protocol import Marginals, Scatter, ranges, ridge_unit
from .eigenproblem import linked_pairs
from .held_out import RowCount, discounted
from .path import RidgePath
from .regulariser import RidgeChoice, with_oas

#: The shares that are tried, in half decades, and the one that is preferred among equals.
SHARES, _USUAL_PLACE = 10.0 ** np.arange(-6.0, 1.5, 0.5), 11
USUAL_SHARE = float(SHARES[_USUAL_PLACE])
#: The share where there is no estimate.
CAUTIOUS_SHARE = 1.0
#: A view with up to this many axes is always decomposed for the search.
_MOST_AXES = 2048
#: A ridge is judged by this many pairs at most.
_MOST_PAIRS = 10
#: All ridges below this share of the least eigenvalue give the same model.
_NEGLIGIBLE = 0.01
#: Estimates that differ by less than this are equal.
_ROUNDING = 1e-9
#: A ridge must be this many times what rounding has done to the eigenvalues that are kept.
_RESOLVED = 100.0
#: A column is rare if one row holds this share of its scatter, and this many times the square that
#: the most extreme of as many normal values would have.
_RARE_SHARE, _RARE_EXCESS = 0.2, 2.0
#: Against those, the ridge is at least this many times what one extreme row adds to a column.
_RARE_ROWS = 2.0


def best_ridges(
    path: RidgePath[Any],
    ridges: Sequence[RidgeChoice],
    design: Array,
    n_components: int | None,
    columns: Marginals | None = None,
) -> list[float]:
    """Choose each "auto" ridge by the one-standard-error rule, over the pairs that are linked.

    If the path is that of a subspace, give the marginals of the ``columns`` themselves.
    """
    if "auto" not in ridges:
        return list(map(float, ridges))
    shares, grid = candidates(path, ridges)
    links, n_pairs = linked_pairs(design), min(n_components or _MOST_PAIRS, _MOST_PAIRS)
    ranks = [len(spectrum.values) for spectrum in path.spectra]
    # A pair of rare columns does harm only by taking a real pair's place.
    with_choice = [(a, b) for a, b in links if min(ranks[a], ranks[b]) > n_pairs]
    # A model that keeps every pair also predicts from those, so it needs more of a guard.
    guard = USUAL_SHARE if n_components else CAUTIOUS_SHARE
    least = least_share(columns or path.scatter.marginals, with_choice, path.rows, guard)
    kept = shares >= min(least, shares[-1])
    shares, grid = shares[kept], grid[kept]
    found = [path.correlations(a, b, grid, n_pairs) for a, b in links]
    weights = np.repeat([design[link] for link in links], [part.shape[1] for part in found])
    quality = np.sqrt(np.square(np.concatenate(found, axis=1)) @ weights / weights.sum())
    hats = [
        axes.values / (axes.values + k[:, None])
        for axes, k in zip(path.spectra, grid.T, strict=True)
    ]
    quality = discounted(quality, hats, path.rows, len(weights))
    best = float(quality.max())
    error = (1 - best**2) / (path.rows.effective * len(weights)) ** 0.5
    order = by_preference(shares)
    return list(map(float, grid[order[(quality[order] >= best - error - _ROUNDING).argmax()]]))


def candidates(path: RidgePath[Any], ridges: Sequence[RidgeChoice]) -> tuple[Array, Array]:
    """Return the shares that give different models, and for each a row of the views' ridges."""
    grid, first, resolved = np.empty((len(SHARES), len(ridges))), _USUAL_PLACE, 0
    for view, (k, spectrum) in enumerate(zip(ridges, path.spectra, strict=True)):
        if not isinstance(k, str):
            grid[:, view] = k
            continue
        grid[:, view] = SHARES * total_variance(path.scatter.marginals, view, path.rows)
        bounds = _NEGLIGIBLE * spectrum.values[-1], _RESOLVED * getattr(spectrum, "noise", 0.0)
        n_negligible, n_unresolved = grid[:, view].searchsorted(bounds).tolist()
        first, resolved = min(first, n_negligible - 1), max(resolved, n_unresolved)
    first = min(max(first, resolved), len(SHARES) - 1)
    return SHARES[first:], grid[first:]


def by_preference(shares: Array) -> Array:
    """Return the places of some shares, from the nearest to the usual one, and the larger first."""
    return np.argsort(abs(np.log10(shares / USUAL_SHARE) - 0.1))


def is_cheap_to_tune(scatter: Scatter) -> bool:
    """Tell whether the views are small enough to decompose, even for an iterative solver."""
    n_rows = scatter.marginals.samples.n_rows if scatter.few_rows() else np.inf
    return bool(min(max(map(np.count_nonzero, scatter.marginals.diagonals)), n_rows) <= _MOST_AXES)


def is_worth_tuning(scatter: Scatter) -> bool:
    """Tell that, or whether only dense views are large. Iterating would save little on those."""
    large = (
        a for a, d in enumerate(scatter.marginals.diagonals) if np.count_nonzero(d) > _MOST_AXES
    )
    return is_cheap_to_tune(scatter) or all(map(scatter.is_dense, large))


def ridges_for_iteration(
    scatter: Scatter, ridges: Sequence[RidgeChoice], design: Array, n_components: int | None
) -> list[float]:
    """Return the ridges as numbers, which are tuned only if that is cheap."""
    ridges = with_oas(scatter, ridges)
    if "auto" in ridges and is_cheap_to_tune(scatter):
        return best_ridges(RidgePath.for_search(scatter, ridges), ridges, design, n_components)
    return [
        ridge_of_share(scatter, view, CAUTIOUS_SHARE) if isinstance(k, str) else k
        for view, k in enumerate(ridges)
    ]


def ridge_of_share(scatter: Scatter, view: int, share: float) -> float:
    """Return the ridge that is some share of a view's total variance."""
    return share * total_variance(scatter.marginals, view, RowCount.of(scatter))


def total_variance(marginals: Marginals, view: int, rows: RowCount) -> float:
    """Return the scatter that a row adds to a view, in the units of its ridge."""
    return float(marginals.diagonals[view] @ ridge_unit(marginals, view) ** 2 / rows.effective)


def least_share(
    marginals: Marginals,
    links: Sequence[tuple[int, int]],
    rows: RowCount,
    at_least: float,
) -> float:
    """Return 0, or if two linked views have rare columns, a share of ``at_least`` so much.

    One row that two of those share makes them correlate, and the estimate would believe it.
    """
    rare = cache(partial(rare_columns, marginals))
    views = {view for a, b in links if rare(a).any() and rare(b).any() for view in (a, b)}
    shares = (
        np.median((_peaks(marginals, view) * ridge_unit(marginals, view))[rare(view)]) ** 2
        * marginals.samples.row_weight
        / total_variance(marginals, view, rows)
        for view in views
    )
    return max((max(_RARE_ROWS * share, at_least) for share in shares), default=0.0)


def rare_columns(marginals: Marginals, view: int) -> Array:
    """Mark the columns that owe much of their scatter to a single row."""
    samples, diagonal = marginals.samples, marginals.diagonals[view]
    n_rows = samples.weight / samples.row_weight
    normal = 2 * np.log(n_rows * np.count_nonzero(diagonal)) / n_rows
    least = max(_RARE_SHARE, _RARE_EXCESS * normal) / samples.row_weight
    return np.square(_peaks(marginals, view)) > least * diagonal


def _peaks(marginals: Marginals, view: int) -> Array:
    """Return each column's greatest distance from its mean."""
    (low, high), mean = marginals.extremes[view].T, marginals.means[view]
    return np.minimum(np.maximum(high - mean, mean - low), ranges(marginals, view))
