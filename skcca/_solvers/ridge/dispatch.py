"""Where canonical ridge is solved: choosing the dense or the iterative solver by its cost."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._core.memory import memory_limit, require_memory
from ..._core.records import stored
from ..._core.scatter.protocol import Scale, Scatter
from ..._core.warn import Report, silent
from ..preparation import Prepared, View
from ..regulariser import RidgeChoice
from ..solution import Solution
from ..tuning import is_worth_tuning
from .dense import DenseSolver
from .iterative import IterativeSolver, carried_columns, most_components
from .solution import AUTO_COMPONENTS, with_clear_pairs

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
