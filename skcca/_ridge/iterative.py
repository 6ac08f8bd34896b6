"""Canonical ridge from products with the scatter, in time and memory linear in its size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._base.diagnostics import HIGH, NEAR_ONE, are_by_chance
from .._base.held_out import RowCount
from .._base.solution import Diagnostics, Leverage, Solution, require_variation
from .._core.linalg import Array, column_dot, inverse_root, pad_columns
from .._core.records import Lazy
from .._core.scatter import Marginals, Products, Scatter, ScatterOperator
from .._core.warn import Report
from .dense import DenseSolver, HeldOut, assemble, unresolved_views
from .lobpcg import NULL_VALUE, Lobpcg, Progress, RitzPairs
from .preconditioner import Core, Preconditioner, Preconditioning
from .problem import PAIR, Eigenproblem, RidgeChoice
from .tuning import ridges_for_iteration
from .whitening import view_df

#: The length of the random part of a start, cold and warm, beside pairs of length 1. It lets
#: the iteration find components that have nothing to do with those pairs.
_COLD_NOISE, _WARM_NOISE = 0.1, 0.01


def carried_columns(n_components: int) -> int:
    """Return how many columns to iterate on: spare ones widen the gap that sets the speed."""
    return n_components + max(n_components // 4, 6)


@dataclass(frozen=True)
class IterativeSolver:
    """Runs LOBPCG, with an exact solve on the views' ``core_sizes`` columns as its preconditioner.

    A ``fallback`` takes over any problem on which ``max_iter`` steps are not enough.
    """

    tol: float
    max_iter: int
    core_sizes: tuple[int, ...]
    report: Report
    fallback: DenseSolver | None = None
    name = "iterative"

    def solve(
        self, scatter: Scatter, ridges: Sequence[RidgeChoice], n_components: int | None
    ) -> Solution:
        require_variation(scatter.marginals.samples.n_rows, *scatter.marginals.diagonals)
        numbers = ridges_for_iteration(scatter, ridges, PAIR, n_components)
        eigen = Eigenproblem.of(scatter, numbers)
        count = n_components or most_components(scatter.marginals)

        def progress(step: int, total: float, residual: float) -> None:
            objective = eigen.factor * total
            self.report(f"iteration {step}: objective {objective:.6f}, residual {residual:.2g}")

        core = Core(scatter, self.core_sizes)
        preconditioner = Preconditioner.of(scatter, core, eigen.regularisers, count)
        pairs = self._run(eigen, preconditioner, count, None, progress)
        del core, preconditioner
        if self.fallback and not pairs.converged:
            return self.fallback.solve(scatter, numbers, n_components)
        solution = solution_of(eigen, pairs, count, n_components)
        rows = RowCount.of(scatter)
        # Variances are a poor guess at the eigenvalues of dense views, whose columns correlate.
        high = NEAR_ONE if scatter.is_dense(int(np.argmax(scatter.marginals.widths))) else HIGH
        diagnostics = Diagnostics(
            self.name,
            max(pairs.n_iter, 1),
            pad_columns(pairs.residuals[: solution.rank], solution.width),
            pairs.converged,
            are_by_chance(solution.views, {(0, 1): solution.correlations}, rows, high=high),
            unresolved_views(scatter, eigen.regularisers),
        )
        leverage = Leverage(Lazy(lambda: view_df(eigen, 0)), rows)
        return replace(solution, diagnostics=diagnostics, leverage=leverage)

    def smallest_eigenvalue(self, scatter: Scatter, view: int) -> float | None:
        """Return that of a view that is all core, and otherwise None."""
        if np.count_nonzero(scatter.marginals.diagonals[view]) > self.core_sizes[view]:
            return None
        return float(Core(scatter, self.core_sizes).spectrum(view, 1.0).values[-1])

    def held_out(
        self,
        train: Scatter,
        test: Scatter,
        grids: Sequence[Array],
        n_components: int | None,
    ) -> list[HeldOut]:
        """Measure a grid as the dense solver does. Each candidate starts from its neighbour."""
        count = n_components or most_components(train.marginals)
        core, results = Core(train, self.core_sizes), {}
        neighbours: dict[tuple[bool, ...], tuple[Array, ...]] = {}
        for place in _snake(grids):
            ridges = [float(grid[index]) for grid, index in zip(grids, place, strict=True)]
            eigen = Eigenproblem.of(train, ridges)
            preconditioner = Preconditioner.of(train, core, eigen.regularisers, count)
            # Weights found in other units, or outside the rows' span, would carry over for good.
            cored = (len(part.columns) > 0 for part in preconditioner.parts)
            kind = *(k > 0 for k in ridges), *cored
            pairs = self._run(eigen, preconditioner, count, neighbours.get(kind), lambda *_: None)
            self.report(f"k1={ridges[0]:.3g}, k2={ridges[1]:.3g}: {pairs.n_iter} iterations")
            if self.fallback and not pairs.converged:
                return self.fallback.held_out(train, test, grids, n_components)
            neighbours = {kind: pairs.weights}
            results[place] = _measured(train, test, _leading(pairs, count), pairs.converged)
        return [results[place] for place in sorted(results)]

    def _run(
        self,
        eigen: Eigenproblem[ScatterOperator],
        preconditioner: Preconditioner,
        count: int,
        warm: Sequence[Array] | None,
        progress: Progress,
    ) -> RitzPairs:
        start = (
            warm_start(eigen, preconditioner, count, warm)
            if warm
            else _cold_start(eigen, preconditioner, count)
        )
        run = Lobpcg(eigen, preconditioner, start, count)
        del start
        return run.run(self.tol, self.max_iter, progress)


def solution_of(
    eigen: Eigenproblem[ScatterOperator], pairs: RitzPairs, count: int, width: int | None
) -> Solution:
    """Return the leading ``count`` pairs, padded to ``width`` if that is given."""
    scatter, weights = eigen.scatter, _leading(pairs, count)
    rank = weights[0].shape[1]
    singular, products = eigen.factor * pairs.values[:rank], scatter.products(weights)
    return assemble(eigen, weights, products, singular, width or max(rank, 1))


def most_components(marginals: Marginals) -> int:
    """Return a bound on the number of components."""
    return min(
        marginals.samples.n_rows - 1, *(int(np.count_nonzero(d)) for d in marginals.diagonals)
    )


def _cold_start(
    eigen: Eigenproblem[ScatterOperator], preconditioner: Preconditioner, count: int
) -> list[Array]:
    """Return the core's leading pairs, plus noise."""
    start, images = _noise(eigen, preconditioner, count, _COLD_NOISE)
    pairs = preconditioner.leading_weights(images)
    for weights, part, given in zip(start, preconditioner.parts, pairs, strict=True):
        weights[part.columns, : given.shape[1]] += given
    return start


def warm_start(
    eigen: Eigenproblem[ScatterOperator],
    preconditioner: Preconditioning,
    count: int,
    warm: Sequence[Array],
) -> list[Array]:
    """Return weights of length 1 in B, plus noise."""
    start = _noise(eigen, preconditioner, count, _WARM_NOISE)[0]
    for weights, given in zip(start, warm, strict=True):
        weights[:, : given.shape[1]] += given
    return start


def _noise(
    eigen: Eigenproblem[ScatterOperator], preconditioner: Preconditioning, count: int, size: float
) -> tuple[list[Array], list[Array]]:
    """Return random weights of a given length, and the vectors that they were solved from.

    The noise is the same on every run. It goes through the scatter, so that it holds no
    weights that the rows cannot see.
    """
    rng, diagonals = np.random.default_rng(0), eigen.scatter.marginals.diagonals
    noise = [rng.uniform(-1, 1, (len(d), carried_columns(count))) for d in diagonals]
    for columns, diagonal in zip(noise, diagonals, strict=True):
        columns *= inverse_root(diagonal)[:, None]
    images = _diagonal_blocks(eigen.scatter.products(noise))
    del noise
    start = preconditioner.solve(images)
    for weights, image in zip(start, images, strict=True):
        weights *= size * inverse_root(column_dot(weights, image))
    return start, images


def _diagonal_blocks(products: Products) -> list[Array]:
    return [row[view] for view, row in enumerate(products)]


def _leading(pairs: RitzPairs, count: int) -> list[Array]:
    """Return the wanted pairs' weights, less those of no value, which lie beyond the rank."""
    rank = int(np.sum(pairs.values[:count] > NULL_VALUE * pairs.values.max(initial=0.0)))
    return [np.ascontiguousarray(weights[:, :rank]) for weights in pairs.weights]


def _snake(grids: Sequence[Array]) -> Iterator[tuple[int, int]]:
    """Yield each place of the grid next to the one before, from the largest and easiest ridges."""
    first, second = (np.argsort(grid)[::-1].tolist() for grid in grids)
    for number, row in enumerate(first):
        yield from ((row, column) for column in second[:: -1 if number % 2 else 1])


def _measured(train: Scatter, test: Scatter, weights: Sequence[Array], converged: bool) -> HeldOut:
    pairs = zip(weights, _diagonal_blocks(train.products(weights)), strict=True)
    u, v = (columns * inverse_root(column_dot(columns, image)) for columns, image in pairs)
    (xx, xy), (_, yy) = test.products([u, v])
    means = zip(test.marginals.means, train.marginals.means, (u, v), strict=True)
    gaps = [(new - old) @ columns for new, old, columns in means]
    scatters = [column_dot(u, xx), column_dot(v, yy), column_dot(u, xy)]
    return HeldOut(np.array(scatters), np.array(gaps), converged)
