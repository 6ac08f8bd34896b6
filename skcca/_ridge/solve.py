"""Solving canonical ridge: preparing the views, and choosing the dense or the iterative solver."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._base.model import Confounds
from .._base.solution import (
    AUTO_COMPONENTS,
    NotEnoughData,
    Solution,
    ViewSolution,
    require_variation,
)
from .._core.column_stats import without_dead_columns
from .._core.confounds import PartialScatter, Regression
from .._core.linalg import Array
from .._core.memory import memory_limit, require_memory
from .._core.records import stored
from .._core.scatter import Scale, Scatter, ScatterOperator, of_sources, with_marginals
from .._core.warn import Report, silent
from .dense import DenseSolver, with_clear_pairs
from .iterative import IterativeSolver, carried_columns, most_components
from .problem import RidgeChoice
from .tuning import is_worth_tuning

#: Constant columns are cut out of a view once they are this share of it.
_UNUSED_SHARE = 0.2

_ScatterT = TypeVar("_ScatterT", bound=ScatterOperator)
RidgeSolver = DenseSolver | IterativeSolver
SOLVER_NAMES = ("auto", "dense", "iterative")
# Costs are in multiplications of dense BLAS, of which two cores do about 5e10 a second.
#: Over the cube of the size: an eigendecomposition, its leading part, and a Cholesky factor.
_EIGH_COST, _LEADING_COST, _CHOLESKY_COST = 8.0, 3.0, 0.4
#: A step's work on one weight: this much, and so much more for each column carried.
_ENTRY_COST, _MIXING_COST = 400.0, 12.0
#: ``"auto"`` reckons with this many steps: for sparse views, and for dense ones, whose columns
#: outside the core tend to be correlated.
_SPARSE_STEPS, _DENSE_STEPS = 50, 300
#: ``"auto"`` never trades a closed form that costs less than this for a tolerance.
_CHEAP = 2e10
#: ``"auto"`` falls back on a dense solve that costs up to this many times ``max_iter`` steps.
_FALLBACK_RUNS = 10
#: Without ``n_components`` it iterates only if a view, such as labels, allows this many at most.
_MOST_IMPLIED = 500
#: The core may cost this many steps, within these limits on its columns.
_CORE_STEPS, _SMALLEST_CORE, _LARGEST_CORE = 3.0, 600, 2048
#: Matrices alive at once: square ones in a dense solve, and blocks of weights in either.
_SQUARE_COPIES, _SOLUTION_COPIES, _ITERATION_COPIES = 4, 6, 9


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


@stored("ridge problem")
class RidgeProblem(NamedTuple):
    """The parameters of canonical ridge. ``confounds`` are sorted positions in X."""

    n_components: int | None
    ridges: tuple[RidgeChoice, ...]
    scales: tuple[Scale, ...] = ()
    confounds: tuple[int, ...] = ()
    solver: str = "auto"
    tol: float = 1e-2
    max_iter: int = 500


def solve_ridge(
    scatter: Scatter, problem: RidgeProblem, report: Report = silent, views: Sequence[View] = ()
) -> Solution:
    """Solve canonical ridge on the columns that vary, with the solver that suits them."""
    if problem.n_components == AUTO_COMPONENTS:
        return with_clear_pairs(
            lambda count: solve_ridge(scatter, problem._replace(n_components=count), report, views)
        )
    prepared = Prepared.of(scatter, problem.scales, problem.confounds, views)
    scatter = prepared.scatter
    solver = choose_solver(scatter, problem, report)
    solution = solver.solve(scatter, problem.ridges, problem.n_components)
    return prepared.restore(solution)


def choose_solver(
    scatter: Scatter, problem: RidgeProblem, report: Report, n_candidates: int = 1
) -> RidgeSolver:
    """Return the solver for ``n_candidates`` pairs of ridges, refusing one that cannot fit."""
    widths = scatter.marginals.widths
    if problem.solver != IterativeSolver.name and max(widths) <= _SMALLEST_CORE:
        return DenseSolver()
    count = problem.n_components or most_components(scatter.marginals)
    n_rows = scatter.marginals.samples.n_rows if scatter.few_rows() else sum(widths)
    columns, step_cost = carried_columns(count), _step_cost(scatter, count)
    core_sizes = _core_sizes(scatter, step_cost)

    # The dense solve, and the core's, in steps a candidate.
    ranks, core_ranks = ([min(size, n_rows) for size in sizes] for sizes in (widths, core_sizes))
    dense_steps = _dense_cost(ranks, n_candidates, n_candidates > 1) / (n_candidates * step_cost)
    core_steps = _dense_cost(core_ranks, n_candidates, True) / (n_candidates * step_cost)
    steps = _DENSE_STEPS if scatter.is_dense(int(np.argmax(widths))) else _SPARSE_STEPS
    dense_fits = dense_bytes(widths, n_rows, count) <= memory_limit()
    cheap = dense_steps * n_candidates * step_cost < _CHEAP
    tunes = "auto" in problem.ridges and is_worth_tuning(scatter)  # which decomposes both views
    dearer = not (cheap or tunes) and dense_steps > core_steps + steps
    suits = (dearer or not dense_fits) and (problem.n_components or count <= _MOST_IMPLIED)
    if problem.solver == DenseSolver.name or (problem.solver == "auto" and not suits):
        require_dense_room(widths, n_rows, count)
        return DenseSolver()

    require_memory(
        8.0 * _ITERATION_COPIES * columns * sum(widths),
        f"The iterative solver, for {count:,} components of {sum(widths):,} columns that vary,",
        "Lower n_components, or use fewer columns.",
    )
    solver = IterativeSolver(problem.tol, problem.max_iter, core_sizes, report)
    if problem.solver == "auto" and dense_fits and dense_steps <= _FALLBACK_RUNS * problem.max_iter:
        return replace(
            solver, max_iter=min(problem.max_iter, int(dense_steps)), fallback=DenseSolver()
        )
    return solver


def dense_bytes(widths: Sequence[int], n_rows: int, n_components: int) -> float:
    """Return the memory that a dense solve takes."""
    squares = _SQUARE_COPIES * min(n_rows, sum(widths)) ** 2
    return 8.0 * (squares + _SOLUTION_COPIES * sum(widths) * n_components)


def require_dense_room(widths: Sequence[int], n_rows: int, n_components: int) -> None:
    """Refuse a dense solve that cannot fit in memory."""
    require_memory(
        dense_bytes(widths, n_rows, n_components),
        f"A dense solve for {n_components:,} components of X and y with {sum(widths):,} columns",
        'Use CanonicalRidge with a small n_components and solver="auto", or '
        "StochasticRiemannianCCA. Their memory is linear in the number of columns.",
    )


def _step_cost(scatter: Scatter, n_components: int) -> float:
    columns, width = carried_columns(n_components), sum(scatter.marginals.widths)
    return columns * (scatter.product_cost + width * (_ENTRY_COST + _MIXING_COST * columns))


def _core_sizes(scatter: Scatter, step_cost: float) -> tuple[int, ...]:
    """Return how many columns of each view to solve exactly.

    A dense view, such as an embedding, is taken whole if it can be. Its columns are all heavy,
    and often so correlated that a part of them would be a poor preconditioner.
    """
    size = (_CORE_STEPS * step_cost / (3 * _EIGH_COST)) ** (1 / 3)  # three decompositions
    size = min(max(size, _SMALLEST_CORE), _LARGEST_CORE)
    return tuple(
        width if scatter.is_dense(view) and width <= _LARGEST_CORE else min(width, int(size))
        for view, width in enumerate(scatter.marginals.widths)
    )


def _dense_cost(ranks: Sequence[int], n_candidates: int, by_axes: bool) -> float:
    """Return the cost of whitening views of these ranks, and of each candidate's SVD."""
    low, high = float(min(ranks)), float(max(ranks))
    cubes = (_EIGH_COST if by_axes else _CHOLESKY_COST) * (low**3 + high**3)
    whitening = cubes + low * high * (low + high)
    return whitening + n_candidates * low**2 * (_LEADING_COST * low + high)
