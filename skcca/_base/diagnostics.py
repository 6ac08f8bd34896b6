"""The warnings that several estimators give about a solution."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._core.linalg import Array
from .._core.matrices import to_dense
from .._core.running_stats import RunningStats
from .._core.warn import warn
from .._inputs.arrays import NumericView
from .._inputs.reading import Schema
from .._models.protocol import ColumnWeights
from .._solvers.eigenproblem import Components
from .._solvers.ridge.solution import RidgeSolution
from .._solvers.solution import Solution

#: A column is dead if its spread is below this share of the median one's, which no choice of units
#: explains. Beside such a column, those below the second share are suspect too.
_DEAD, _SUSPECT = 1e-25, 1e-6
#: It is scaled up if a value of the usual size would move a score by this many standard deviations.
_SCALED_UP = 1e3

ITERATIVE_REMEDY = (
    'Raise max_iter or tol, or use solver="dense". Larger k1 and k2 also make it converge sooner.'
)


def warn_of_ridge_solution(solution: RidgeSolution) -> None:
    """Warn about a solution that is degenerate or inexact."""
    warn_if_degenerate(solution, solution.forced)
    if not solution.converged:
        warn(
            f"The iterative solver did not converge in {solution.n_iter} iterations: it estimates "
            f"a residual of at least {solution.residuals.max():.2g}. {ITERATIVE_REMEDY}",
            ConvergenceWarning,
        )
    for view in solution.unresolved:
        warn(
            f"Some columns of {'Xy'[view]} are so nearly redundant that compute_dtype=float32 may "
            f"lose what tells them apart. Raise k{view + 1}, or use compute_dtype=np.float64."
        )


def warn_if_degenerate(solution: Solution, forced: bool) -> None:
    """Warn of components that the data lack, or of correlations that mean nothing."""
    if forced:
        warn_of_forced("k1 and k2")
    warn_if_beyond_rank(solution.width, solution.rank)


def warn_of_forced(ridges: str) -> None:
    """Warn that any data of this shape would correlate perfectly, under these ridges."""
    warn(
        "The views have too many columns for the number of rows, so correlations of 1 are "
        f"forced whatever the data. {ridges} are too small to matter: raise them, give more "
        "rows, or judge the model on held-out rows alone."
    )


def warn_if_beyond_rank(width: int, rank: int) -> None:
    """Warn of components that are zero."""
    if rank < width:
        warn(
            f"n_components={width} is above the rank of the data ({rank}), so "
            f"the last {width - rank} component(s) are zero. Lower n_components."
        )


def warn_of_search(found: Components, ridges: str) -> None:
    """Warn if the chosen columns may be due to chance, or may not be the best."""
    if found.rare:
        warn(
            "A component rests on columns that are 0 in all but a few rows. Such columns correlate "
            f"by chance. Use scale=False and 'auto' for {ridges}, or drop them first, as min_df "
            "does."
        )
    if found.forced:
        warn(
            "The views have too many columns to choose from for the number of rows, so "
            "correlations near 1 are forced whatever the data. Keep fewer columns, raise "
            f"{ridges}, give more rows, or judge the model on held-out rows alone."
        )
    if found.sampled:
        warn(
            "The views are so wide that the search started from a sample of their pairs of "
            "columns, and may have missed a signal in a few. Raise n_init above 300, which pays "
            "for 10 million pairs a start, or filter the columns first.",
            ConvergenceWarning,
        )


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


def warn_of_dead_columns(views: Iterable[ColumnWeights], schema: Schema) -> None:
    """Name the columns that hardly vary at all, and that the model scales up."""
    for source, projection, std in views:
        live = std[std > 0]
        if not live.size or live.min() >= _DEAD * live.max():
            continue
        usual, sizes = np.median(live), abs(projection.weights).max(axis=1)
        places = np.flatnonzero((std > 0) & (std < _SUSPECT * usual) & (sizes * usual > _SCALED_UP))
        if not places.size or std[places].min() >= _DEAD * usual:
            continue
        columns = places if projection.columns is None else projection.columns[places]
        names = list(map((schema.y.layout if source else schema.x).label, columns.tolist()))
        warn(
            f"{'Xy'[source]} has dead columns, {names!s:.200}, whose spread is as little as "
            f"{std[places].min() / usual:.0e} of the others'. The model scales them up, so "
            "rounding in new rows would swamp its scores. Drop them, or rescale real ones."
        )


def warn_of_new_confounds(view: NumericView, constant: Array, mean: Array) -> None:
    """Name the confounds that were ``constant`` in training, and are not so in these rows."""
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
