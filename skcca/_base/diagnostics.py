"""The warnings that several estimators give about a solution."""

from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._core.matrices import to_dense
from .._core.running_stats import RunningStats
from .._core.warn import warn
from .._inputs.arrays import NumericView
from .._inputs.reading import Schema
from .._solvers.solution import Solution
from .model import LinearModel

ITERATIVE_REMEDY = (
    'Raise max_iter or tol, or use solver="dense". Larger k1 and k2 also make it converge sooner.'
)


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
