"""The first step of every exact solve: regressing out confounds, and dropping constant columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._base.model import Confounds
from .._core.column_stats import without_dead_columns
from .._core.linalg import Array
from .._core.scatter.partial import PartialScatter, Regression
from .._core.scatter.protocol import Scale, Scatter, ScatterOperator, of_sources, with_marginals
from .solution import NotEnoughData, Solution, ViewSolution, require_variation

#: Constant columns are cut out of a view once they are this share of it.
_UNUSED_SHARE = 0.2

_ScatterT = TypeVar("_ScatterT", bound=ScatterOperator)


class View(NamedTuple):
    """Some sorted ``columns`` of X (``source`` 0) or y (1), and what messages call them."""

    name: str
    source: int
    columns: Array


@dataclass(frozen=True)
class Prepared:
    """The ``scatter`` to solve, whose views are some ``columns`` of X and y less any confounds.

    ``sources`` tell where each view lies, and ``means`` are those of all the columns there.
    """

    scatter: Scatter
    columns: tuple[Array, ...]
    sources: Sequence[int]
    means: tuple[Array, ...]
    regression: Regression | None

    @classmethod
    def of(
        cls,
        scatter: Scatter,
        scales: Sequence[Scale] = (),
        confounds: Sequence[int] = (),
        views: Sequence[View] = (),
    ) -> "Prepared":
        """Prepare some ``views``, by default X and y. ``confounds`` are sorted positions in X.

        ``scales`` has the units of each view's ridge.
        """
        marginals, regression = scatter.marginals, None
        if not views:
            require_variation(marginals.samples.n_rows, *marginals.diagonals)
            views = [View("Xy"[a], a, np.arange(width)) for a, width in enumerate(marginals.widths)]
        if len(confounds):
            scatter, regression = _without_confounds(scatter, confounds, views)
        diagonals, sources = scatter.marginals.diagonals, [view.source for view in views]
        columns = tuple(_worth_keeping(view, diagonals[view.source]) for view in views)
        scatter = in_units(_restricted(scatter, columns, sources), scales)
        return cls(scatter, columns, sources, marginals.means, regression)

    def held_out(self, scatter: Scatter) -> Scatter:
        """Treat the scatter of other rows of X and y in the same way."""
        if self.regression:
            scatter = PartialScatter.held_out(scatter, self.regression)
        return _restricted(scatter, self.columns, [0, 1])

    def restore(self, solution: Solution) -> Solution:
        """Return a solution of ``scatter`` as one for all the columns of X and y."""
        solution = solution.with_all_columns(self.columns, of_sources(self.means, self.sources))
        return _with_confounds(solution, self.regression) if self.regression else solution


def in_units(scatter: _ScatterT, scales: Sequence[Scale]) -> _ScatterT:
    """Set the units of each view's ridge, and count its dead columns as constant."""
    diagonals = tuple(map(without_dead_columns, scatter.marginals.diagonals))
    return with_marginals(scatter, scales=tuple(scales), diagonals=diagonals)


def _worth_keeping(view: View, diagonal: Array) -> Array:
    """Return all of a view's columns, unless many are constant."""
    varies = diagonal[view.columns] > 0
    return (
        view.columns
        if np.count_nonzero(~varies) < _UNUSED_SHARE * len(varies)
        else view.columns[varies]
    )


def _restricted(scatter: Scatter, columns: Sequence[Array], sources: list[int]) -> Scatter:
    """Restrict a scatter, without a copy if nothing changes."""
    is_whole = sources == [0, 1] and list(map(len, columns)) == scatter.marginals.widths
    return scatter if is_whole else scatter.restricted(columns, sources)


def _without_confounds(
    scatter: Scatter, confounds: Sequence[int], views: Sequence[View]
) -> tuple[Scatter, Regression]:
    """Regress the confounds out of X and y, if anything of each view is then left."""
    partial, regression = PartialScatter.fitted(scatter, np.array(confounds))
    if partial.marginals.samples.n_rows < 2:
        raise NotEnoughData(
            f"{len(confounds)} confounds leave nothing of {scatter.marginals.samples.n_rows} rows "
            "to correlate. Give more rows, or fewer confounds."
        )
    for name, source, columns in views:
        if not partial.marginals.diagonals[source][columns].any():
            raise NotEnoughData(
                f"The confounds explain all of {name}, so nothing is left to correlate. Leave out "
                "those that determine it."
            )
    return partial, regression


def _with_confounds(solution: Solution, regression: Regression) -> Solution:
    """Give the confounds the weights that subtract them from each view's scores."""
    views, regressions, n_in_x = (
        list(solution.views),
        list(solution.regressions),
        len(solution.x_views),
    )
    confounds, y_weights = regression.columns, np.zeros((len(regression.columns), solution.width))
    for a, view in enumerate(solution.views):
        kept: Any = slice(None) if view.columns is None else view.columns
        subtracting = -regression.slopes[a >= n_in_x][kept].T @ view.weights
        if a >= n_in_x:
            y_weights = subtracting
            continue
        columns = None if view.columns is None else np.union1d(view.columns, confounds)
        kept = slice(None) if columns is None else columns
        parts = view.std, view.weights.copy(), view.covariance, view.penalty, regressions[a]
        std, weights, covariance, penalty, regressions[a] = (
            view.widen(part)[kept] for part in parts
        )
        weights[confounds if columns is None else columns.searchsorted(confounds)] = subtracting
        views[a] = ViewSolution(view.mean, std, weights, covariance, penalty, columns)
    found = Confounds(confounds, y_weights)
    return replace(solution, views=tuple(views), regressions=tuple(regressions), confounds=found)
