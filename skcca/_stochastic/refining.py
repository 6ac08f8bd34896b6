"""The exact passes of ``fit``: the shared iterative solver, started from the stream's pairs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._base.solution import Solution
from .._core.centered import Centered
from .._core.linalg import Array, column_dot, reciprocal, some_columns
from .._core.matrices import take_columns
from .._core.rows import Rows
from .._core.running_stats import RunningStats
from .._core.scatter import Marginals, Products, RowScatter, ScatterOperator
from .._inputs.arrays import PairedData
from .._ridge.dense import DenseSolver
from .._ridge.iterative import carried_columns, solution_of, warm_start
from .._ridge.lobpcg import Lobpcg
from .._ridge.preconditioner import Residuals, is_underdetermined, within_the_rows
from .._ridge.problem import LEAST_RIDGE_GAIN, Eigenproblem
from .._ridge.solve import in_units
from .solver import (
    LaterPasses,
    Pairs,
    StochasticSettings,
    numeric_ridges,
    pairs_within,
    stream_ridges,
)
from .step import SketchView

#: Rows of up to this size are centred once and kept, which spares reading them in every pass.
_KEPT_BYTES = 2**26
#: Up to this many kept rows, if the columns are more, are solved in closed form in their span.
_FEW_ROWS = 1024


@dataclass(frozen=True)
class _ByMetrics:
    """A :class:`Preconditioning` from an approximate inverse for each view alone."""

    inverses: Sequence[Callable[[Array], Array]]

    def solve(self, vectors: Sequence[Array]) -> list[Array]:
        pairs = zip(self.inverses, vectors, strict=True)
        return [inverse(part).astype(part.dtype, copy=False) for inverse, part in pairs]

    def measure(self, vectors: list[Array]) -> Residuals:
        solved = self.solve(vectors)
        squares = np.array(list(map(column_dot, vectors, solved)), np.float64).sum(axis=0)
        return Residuals(vectors, solved, np.sqrt(abs(squares) / 2))

    def directions(self, residuals: Residuals, values: Array, active: Array) -> list[Array]:
        return [some_columns(solved, active) for solved in residuals.prepared]


def exact_solution(
    views: Sequence[SketchView],
    seen: RunningStats,
    passes: LaterPasses,
    settings: StochasticSettings,
) -> tuple[Solution, bool]:
    """Iterate on the sketch's columns; return the solution, and whether it converged.

    The objective's error is about the square of the residual, so that must reach the root of
    ``tol``.
    """
    whole, columns = scatter_of(passes.rows, seen), [view.columns for view in views]
    scatter = in_units(whole.restricted(columns), settings.scales)
    count, ridges = settings.n_components, numeric_ridges(seen, settings)
    if isinstance(scatter, RowScatter) and scatter.few_rows() and len(passes.rows) <= _FEW_ROWS:
        solution = DenseSolver().solve(scatter, ridges, count)
        solution = solution.with_all_columns(columns, whole.marginals.means)
        passes.record(objective(solution, seen, settings))
        return solution, True
    eigen = Eigenproblem.of(scatter, ridges)
    pairs = _from_sketch(eigen, views, count).run(
        passes.tol**0.5, passes.count - 1, lambda step, total, residual: passes.record(total)
    )
    solution = solution_of(eigen, pairs, count, count)
    return solution.with_all_columns(columns, whole.marginals.means), pairs.converged


def measured(
    pairs: Pairs, rows: PairedData, seen: RunningStats, settings: StochasticSettings
) -> Pairs:
    """Return the best pairs within a stream's, with their covariances on all the rows."""
    columns, weights, _ = zip(*pairs.views, strict=True)
    products = (
        RereadScatter.of(rows, seen.marginals((), rows.input_eps))
        .restricted(columns)
        .products(weights)
    )
    covariances = [[block / seen.samples.weight for block in row] for row in products]
    return pairs_within(columns, weights, covariances, seen, settings)


def _from_sketch(
    eigen: Eigenproblem[ScatterOperator], views: Sequence[SketchView], count: int
) -> Lobpcg:
    """Start at the sketch's weights, with its metrics as the preconditioner."""
    marginals, warm = eigen.scatter.marginals, []
    inverses: list[Callable[[Array], Array]] = []
    for side, (view, ridge) in enumerate(zip(views, eigen.regularisers, strict=True)):
        # The sketch is in units of the covariance, and B is this many times larger.
        factor = marginals.samples.weight * max(ridge.gain, LEAST_RIDGE_GAIN)
        warm.append(view.weights[:, : carried_columns(count)] / factor**0.5)
        if is_underdetermined(marginals, side, ridge):
            inverses.append(partial(np.multiply, within_the_rows(marginals, side, ridge)[:, None]))
            warm[-1] = warm[-1][:, :0]  # the sketch's weights reach outside the span of the rows
        else:
            variance = marginals.diagonals[side] / marginals.samples.weight
            penalty = ridge.penalty / factor
            inverse = view.metric.renewed(variance, penalty).inverse(variance, penalty)
            inverses.append(partial(_divided, inverse, factor))
    by_metrics = _ByMetrics(inverses)
    return Lobpcg(eigen, by_metrics, warm_start(eigen, by_metrics, count, warm), count)


def _divided(function: Callable[[Array], Array], divisor: float, vectors: Array) -> Array:
    return function(vectors) / divisor


def scatter_of(rows: PairedData, seen: RunningStats) -> ScatterOperator:
    """Return the scatter of rows whose statistics are known."""
    if rows.is_local and len(rows) * rows.row_bytes <= _KEPT_BYTES:
        return RowScatter.of(tuple(rows.chunks()), None, rows.input_eps)
    return RereadScatter.of(rows, seen.marginals((), rows.input_eps))


def objective(solution: Solution, seen: RunningStats, settings: StochasticSettings) -> float:
    """Return the sum of the regularised correlations, in the form that is finite for any ridge."""
    values, samples = solution.correlations, seen.samples
    for view, ridge in zip(solution.views, stream_ridges(seen, settings), strict=True):
        penalty = ridge.penalty if view.columns is None else ridge.penalty[view.columns]
        added = penalty * (samples.weight / samples.dof) @ np.square(view.weights)
        values = values * reciprocal(np.sqrt(ridge.gain + added))
    return float(values.sum())


@dataclass(frozen=True)
class RereadScatter:
    """A scatter of some ``columns`` whose every product reads the rows again, wherever they are."""

    marginals: Marginals
    source: PairedData
    columns: tuple[Array, ...]

    @classmethod
    def of(cls, source: PairedData, marginals: Marginals) -> "RereadScatter":
        """Take all the columns."""
        return cls(marginals, source, tuple(np.arange(width) for width in marginals.widths))

    @property
    def product_cost(self) -> float:
        """Nothing, to a caller who would pay for single precision: reading is what takes time."""
        return 0.0

    def products(self, weights: Sequence[Array]) -> Products:
        parts = self.source.total(partial(_products, self.columns, self.marginals.means, weights))
        edges = np.cumsum([block.shape[1] for block in weights])[:-1]
        return [[np.ascontiguousarray(block) for block in np.hsplit(part, edges)] for part in parts]

    def restricted(self, columns: Sequence[Array]) -> "RereadScatter":
        kept = tuple(old[new] for old, new in zip(self.columns, columns, strict=True))
        return RereadScatter(self.marginals.restricted(columns), self.source, kept)


def _products(
    columns: Sequence[Array], means: Sequence[Array], weights: Sequence[Array], rows: Rows
) -> list[Array]:
    parts = zip(rows.views, columns, means, strict=True)
    views = [Centered.about([take_columns(view, kept)], mean) for view, kept, mean in parts]
    scores = np.hstack([view.dot(block) for view, block in zip(views, weights, strict=True)])
    scores *= rows.weights[:, None]
    return [view.tdot(scores) for view in views]
