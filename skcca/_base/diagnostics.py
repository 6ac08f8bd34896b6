"""Telling a solution from what noise would give, and the warnings that several estimators share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._core.linalg import Array, reciprocal
from .._core.matrices import to_dense
from .._core.running_stats import RunningStats
from .._core.warn import warn
from .._inputs.arrays import NumericView
from .._inputs.reading import Schema
from .held_out import RowCount, held_out_correlations
from .model import LinearModel
from .solution import Solution, ViewSolution

#: A correlation is high if it explains half the variance, and as good as perfect above the second.
HIGH, NEAR_ONE = 0.5**0.5, 0.99
#: An estimate stands clear of noise from this many standard errors.
_CLEAR = 3.0
ITERATIVE_REMEDY = (
    'Raise max_iter or tol, or use solver="dense". Larger k1 and k2 also make it converge sooner.'
)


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


def with_warnings(solution: Solution, remedy: str = ITERATIVE_REMEDY) -> Solution:
    """Warn if a solution is degenerate or inexact. The ``remedy`` is for a lack of convergence."""
    found = solution.diagnostics
    if found.by_chance:
        warn(
            "The high training correlations cannot be told from noise: unrelated views of this "
            "shape would reach them too. Check that the rows are paired rightly, give more rows, "
            "or judge the model on held-out rows alone."
        )
    elif found.warning:
        warn(found.warning, ConvergenceWarning)
    if (n_zero := solution.width - solution.rank) > 0:
        warn(
            f"n_components={solution.width} is above the rank of the data ({solution.rank}), so "
            f"the last {n_zero} component(s) are zero. Lower n_components."
        )
    if not found.converged:
        figures = ""
        if found.residuals.size:
            figures = (
                f" in {found.n_iter} iterations: it estimates a residual of at least "
                f"{found.residuals.max():.2g}"
            )
        warn(f"The iterative solver did not converge{figures}. {remedy}", ConvergenceWarning)
    if found.sampled:
        warn(
            "The views are so wide that the search started from a sample of their pairs of "
            "columns, and may have missed a signal in a few. Raise n_init above 300, which pays "
            "for 10 million pairs a start, or filter the columns first.",
            ConvergenceWarning,
        )
    for view in found.unresolved:
        warn(
            f"Some columns of {'Xy'[view]} are so nearly redundant that compute_dtype=float32 may "
            f"lose what tells them apart. Raise k{view + 1}, or use compute_dtype=np.float64."
        )
    return solution


def warn_of_clipping(stats: RunningStats, schema: Schema) -> None:
    """Name the columns of each view that are clipped, if any are."""
    for name, bounds, layout in zip("Xy", stats.bounds, (schema.x, schema.y.layout), strict=True):
        if len(bounds.columns):
            first, (low, high) = bounds.columns[0], bounds.limits
            label = layout.label(first)
            warn(
                f"{name} has outliers, far beyond all others in their column, so the model clips "
                f"{len(bounds.columns)} column(s), in new rows too: {label!r}, for one, to between "
                f"{low[0]:.3g} and {high[0]:.3g}. If they stand for missing values, impute them. "
                "If they are real, take logarithms."
            )


def warn_of_new_confounds(view: NumericView, model: LinearModel) -> None:
    """Name the confounds that were constant in training, and are not so in these rows."""
    constant, mean = model.constant_confounds, model.means[0]
    if not constant.size:
        return
    for rows in replace(view, screen=lambda rows, _: rows).blocks():
        if (changed := ~np.isclose(to_dense(rows[:, constant]), mean[constant], 1e-6, 0)).any():
            names = list(map(view.layout.label, constant[changed.any(axis=0)]))
            warn(
                f"The confounds {names!s:.200} were constant in training, so their effects are "
                "unknown, and stay in these rows. For new subjects or sites, centre each with "
                "skcca.preprocessing.GroupCenterer instead."
            )
            return
