"""Partial canonical ridge: taking confounds out of a scatter, and putting them in the weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..._core.partial_scatter import PartialScatter, Regression
from ..._core.scatter import Scatter
from ..solution import Confounds, NotEnoughData, require_variation
from .solver import RidgeSolution


def without_confounds(
    scatter: Scatter, columns: Sequence[int]
) -> tuple[Scatter, Regression | None]:
    """Regress some of X's sorted ``columns`` out of every view, if anything is then left."""
    if not len(columns):
        return scatter, None
    n_rows = scatter.marginals.tally.n_rows
    require_variation(n_rows, *scatter.marginals.diagonals)
    partial, regression = PartialScatter.fitted(scatter, np.array(columns))
    if partial.marginals.tally.n_rows < 2:
        raise NotEnoughData(
            f"{len(columns)} confounds leave nothing of {n_rows} rows to correlate. Give more "
            "rows, or fewer confounds."
        )
    for name, diagonal in zip("Xy", partial.marginals.diagonals, strict=False):
        if not diagonal.any():
            raise NotEnoughData(
                f"The confounds explain all of {name}, so nothing is left to correlate. Leave out "
                "those that determine it."
            )
    return partial, regression


def with_confounds(solution: RidgeSolution, regression: Regression | None) -> RidgeSolution:
    """Give the confounds the weights that subtract them from each view's scores."""
    if regression is None:
        return solution
    x, y = solution.views
    x_part, y_part = (
        -(slopes if view.columns is None else slopes[view.columns]).T @ view.weights
        for view, slopes in zip(solution.views, regression.slopes, strict=True)
    )
    columns = None if x.columns is None else np.union1d(x.columns, regression.columns)
    kept = slice(None) if columns is None else columns
    std, weights, covariance, on_scores = (
        x.widen(part)[kept]
        for part in (x.std, x.weights.copy(), x.covariance, solution.regressions[0])
    )
    places = regression.columns if columns is None else np.searchsorted(columns, regression.columns)
    weights[places] = x_part
    return replace(
        solution,
        views=(replace(x, std=std, weights=weights, covariance=covariance, columns=columns), y),
        regressions=(on_scores, solution.regressions[1]),
        confounds=Confounds(regression.columns, y_part),
    )
