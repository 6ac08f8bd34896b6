"""Solving a stream again after a few more rows, from where the last solve ended."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._core.linalg import Array, column_dot, inverse_root
from ..._core.projection import widened
from ..._core.scatter.protocol import Scatter
from ..solution import Solution
from .dispatch import SolverOptions, on_columns, restarter, used_columns
from .eigenproblem import Pencil
from .iterative import warm_start
from .lobpcg import Lobpcg
from .preconditioner import Core, Preconditioner, is_underdetermined
from .regulariser import RidgeChoice
from .solution import RidgeSolution, with_confounds, without_confounds

#: The core is decomposed afresh once the rows have grown by this factor.
_CORE_GROWTH = 1.5


@dataclass(frozen=True)
class Trail:
    """Weights on some ``columns`` of each view, and perhaps the preconditioner that found them.

    That goes with B's ``diagonals``, and its core was decomposed after ``core_rows`` rows.
    """

    columns: Sequence[Array]
    weights: Sequence[Array]
    preconditioner: Preconditioner | None = None
    diagonals: Sequence[Array] = ()
    core_rows: int = 0

    @classmethod
    def of(cls, solution: Solution) -> "Trail":
        """Start from a solution of any solver."""
        views = solution.views
        columns = [np.arange(len(v.mean)) if v.columns is None else v.columns for v in views]
        return cls(columns, [view.weights for view in views])


def solve_again(
    scatter: Scatter,
    ridges: Sequence[RidgeChoice],
    scale: bool,
    n_components: int,
    options: SolverOptions,
    confounds: Sequence[int],
    trail: Trail,
) -> tuple[RidgeSolution, Trail] | None:
    """Return a solution within the tolerance and its trail, or None if a cold solve is better."""
    n_rows = scatter.marginals.tally.n_rows
    scatter, regression = without_confounds(scatter, confounds)
    means, columns = scatter.marginals.means, used_columns(scatter.marginals)
    scatter = on_columns(scatter, columns)
    if (solver := restarter(scatter, n_components, options)) is None:
        return None
    pencil = solver.pencil(scatter, ridges, scale)
    regularisers = enumerate(pencil.regularisers)
    if any(is_underdetermined(scatter.marginals, view, own) for view, own in regularisers):
        return None  # weights that no row sees would carry over for good

    core_rows, preconditioner = trail.core_rows, _carried(trail, columns, pencil)
    if preconditioner is None or n_rows > _CORE_GROWTH * core_rows:
        core, core_rows = Core(scatter, solver.core_sizes, scale), n_rows
        preconditioner = Preconditioner.of(scatter, core, pencil.regularisers, n_components)
    given = [
        _moved(weights, old, own) * (diagonal > 0)[:, None]
        for weights, old, own, diagonal in zip(
            trail.weights, trail.columns, columns, pencil.diagonals, strict=True
        )
    ]
    start = warm_start(pencil, preconditioner, n_components, _of_length_1(pencil, given))
    run = Lobpcg(pencil, preconditioner, start, n_components)
    pairs = run.run(solver.tol, solver.max_iter, solver.progress(pencil))
    if not pairs.converged:
        return None
    solution = solver.finished(scatter, pencil, pairs, scale, n_components).among(columns, means)
    trail = Trail(columns, pairs.weights, preconditioner, pencil.diagonals, core_rows)
    return with_confounds(solution, regression), trail


def _moved(weights: Array, old: Array, new: Array) -> Array:
    places = widened(np.arange(1, len(old) + 1), old, max(old[-1], new[-1]) + 1)[new]
    return weights[places - 1].astype(np.float64, copy=False) * (places > 0)[:, None]


def _of_length_1(pencil: Pencil, weights: Sequence[Array]) -> list[Array]:
    return [
        span.weights * inverse_root(column_dot(span.weights, span.own))
        for span in pencil.spans(weights)
    ]


def _carried(trail: Trail, columns: Sequence[Array], pencil: Pencil) -> Preconditioner | None:
    """Return the trail's preconditioner for these columns, if they include all of its own."""
    pairs = list(zip(columns, trail.columns, strict=True))
    if trail.preconditioner is None or not all(np.isin(old, new).all() for new, old in pairs):
        return None
    places = [np.searchsorted(new, old) for new, old in pairs]
    return trail.preconditioner.carried(places, trail.diagonals, pencil.diagonals)
