"""The exact passes of ``fit``: the shared iterative solver, started from the stream's pairs."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from ..._core.implicit_scatter import RowScatter
from ..._core.linalg import EPS, Array, reciprocal
from ..._core.reread_scatter import RereadScatter, RowSource
from ..._core.scatter import Marginals, ScatterOperator
from ..exact.iterative import IterativeSolver
from ..exact.regulariser import Regulariser
from ..solution import Solution
from .solver import LaterPasses
from .stream import Statistics, StochasticSettings

#: Rows of up to this size are centred once and kept, which spares reading them in every pass.
_KEPT_BYTES = 2**26


def exact_solution(
    columns: Sequence[Array],
    weights: Sequence[Array],
    core_sizes: tuple[int, ...],
    seen: Statistics,
    passes: LaterPasses,
    settings: StochasticSettings,
) -> tuple[Solution, bool]:
    """Iterate from weights for some ``columns``; return the solution, and whether it converged.

    The objective's error is about the square of the residual, so that must reach the root of
    ``tol``.
    """
    whole = scatter_of(passes.rows, seen)
    solver = IterativeSolver(passes.tol**0.5, passes.count - 1, core_sizes, coupled=False)
    found = solver.solve_from(
        whole.restricted(columns),
        settings.ridges,
        settings.scale,
        settings.n_components,
        weights,
        lambda step, total, residual: passes.record(total),
    )
    solution = Solution(*(getattr(found, field.name) for field in fields(Solution)))
    return solution.among(columns, whole.marginals.means), found.converged


def scatter_of(rows: RowSource, seen: Statistics) -> ScatterOperator:
    """Return the scatter of rows whose statistics are known."""
    if rows.is_local and len(rows) * rows.row_bytes <= _KEPT_BYTES:
        return RowScatter.of(tuple(rows.chunks()), None, rows.input_eps)
    return RereadScatter.of(rows, _marginals(seen, rows.input_eps))


def objective(solution: Solution, seen: Statistics, settings: StochasticSettings) -> float:
    """Return the sum of the regularised correlations, in the form that is finite for any ridge."""
    marginals, values = _marginals(seen, (EPS, EPS)), solution.correlations
    for side, (view, k) in enumerate(zip(solution.views, settings.ridges, strict=True)):
        ridge = Regulariser.of(marginals, side, k, settings.scale)
        penalty = ridge.penalty if view.columns is None else ridge.penalty[view.columns]
        added = penalty / seen.tally.dof @ np.square(view.weights)
        values = values * reciprocal(np.sqrt(ridge.gain + added))
    return float(values.sum())


def _marginals(seen: Statistics, input_eps: tuple[float, ...]) -> Marginals:
    diagonals = tuple(own.variance * seen.tally.weight for own in seen.columns)
    return Marginals(seen.tally, tuple(own.mean for own in seen.columns), diagonals, input_eps)
