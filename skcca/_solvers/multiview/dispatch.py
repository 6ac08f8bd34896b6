"""Solving for two or more views, with all of their columns or a few, by the solver that suits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._core.linalg import Array, column_dot, inverse_root, pad_columns
from ..._core.memory import memory_limit
from ..._core.records import Lazy
from ..._core.scatter.protocol import Marginals, Scale, Scatter
from ..._core.scatter.spectrum import Spectrum
from ..._models.lda import are_shares
from ..eigenproblem import Components, Eigenproblem, is_a_pair, linked_pairs
from ..held_out import RowCount
from ..leverage import support_df
from ..path import RidgePath
from ..preparation import Prepared
from ..regulariser import RidgeChoice, with_oas
from ..ridge.dispatch import RidgeProblem, dense_bytes, solve_ridge
from ..ridge.solution import assemble
from ..solution import Diagnostics, Leverage, Solution
from ..sparse.search import SparseSearch, is_selective, sparse_ridge
from ..tuning import (
    CAUTIOUS_SHARE,
    best_ridges,
    is_worth_tuning,
    least_share,
    ridge_of_share,
    ridges_for_iteration,
)
from . import dense, iterative

#: Up to this many axes in all, and this many for each component, the closed form is used.
_DENSE_RANK, _RANK_A_COMPONENT = 4000, 50
#: Above that, an iteration is tried first, for this times the cube of the axes. That is a sixth of
#: the closed form's cost, and must pay for the fewest steps in which an iteration may converge.
_TRIAL_COST, _FEWEST_STEPS, _MOST_STEPS = 0.5, 30, 1000
#: A view that few rows have can match any score on those rows. So its links are multiplied by this
#: power of its coverage, and its "auto" ridge is divided by the square of that. The sweep is in
#: ``doc/benchmarks/sparse_weights.rst``. The least coverage keeps the links above rounding.
_COVERAGE_POWER, _LEAST_COVERAGE = 2, 0.01


@dataclass(frozen=True)
class MultiviewProblem:
    """The parameters of CCA of several views, or of a few columns of each.

    ``design`` weighs each pair of views. ``counts`` has a row a component, or is None for every
    column. Without ``n_components``, there are as many as two views can share. If views were
    imputed, ``measured`` has the weight of the rows that had each of X's.
    """

    n_components: int | None
    ridges: tuple[RidgeChoice, ...]
    scales: tuple[Scale, ...]
    counts: tuple[tuple[int, ...], ...] | None
    n_init: int | str
    random_state: Any = None
    confounds: tuple[int, ...] = ()
    design: tuple[tuple[float, ...], ...] = ((0.0, 1.0), (1.0, 0.0))
    has_labels: bool = False
    measured: tuple[float, ...] = ()

    @property
    def coverage(self) -> Array:
        """Each view's number of rows that were not imputed, over that of the fullest view of X."""
        shares = np.ones(len(self.ridges))
        shares[: len(self.measured)] = np.divide(self.measured, max(self.measured, default=1.0))
        return np.maximum(shares, _LEAST_COVERAGE)

    @property
    def links(self) -> Array:
        """The design, in which a view that few rows have counts for little."""
        factors = self.coverage**_COVERAGE_POWER
        return np.array(self.design) * factors * factors[:, None]

    def selects(self, scatter: Scatter) -> bool:
        """Tell whether any column that varies must be left out."""
        return self.counts is not None and is_selective(scatter.marginals, np.array(self.counts))

    def eigenproblem(self, scatter: Scatter, ridges: Sequence[float] = ()) -> Eigenproblem[Scatter]:
        """Return the eigenproblem for numeric ``ridges``, or else for the problem's own.

        Rules that shrink the scatter keep its trace, so that every view counts in full.
        """
        selects = self.selects(scatter)
        keeps_trace = [k == "oas" or (k == "auto" and selects) for k in self.ridges]
        ridges = ridges or self._sparse_ridges(scatter)
        return Eigenproblem.of(scatter, ridges, self.links, keeps_trace)

    def _sparse_ridges(self, scatter: Scatter) -> list[float]:
        """Return the ridges as numbers, with automatic ones for each view's largest count."""
        assert self.counts is not None
        most, ridges, share = np.max(self.counts, axis=0).tolist(), [], 0.0
        if "auto" in self.ridges:
            links, rows = linked_pairs(self.links), RowCount.of(scatter)
            share = least_share(scatter.marginals, links, rows, CAUTIOUS_SHARE)
        for view, k in enumerate(self.ridges):
            least = ridge_of_share(scatter, view, share) if k == "auto" else 0.0
            if isinstance(k, str):
                k = max(sparse_ridge(scatter, view, k, most[view], self.has_labels), least)
            ridges.append(k)
        return ridges

    def search(self, eigen: Eigenproblem[Scatter], seed: int) -> SparseSearch:
        """Return what chooses the columns."""
        return SparseSearch(eigen, self.n_init, seed)

    def solve(self, scatter: Scatter, seed: int = 0) -> tuple[Eigenproblem[Scatter], Components]:
        """Choose any automatic ridges, and find the components by the solver that suits them."""
        count, design = self.n_components, self.links
        if self.selects(scatter):
            search = self.search(self.eigenproblem(scatter), seed)
            return search.eigen, search.solve(np.array(self.counts))
        if is_a_pair(design):
            found = solve_ridge(scatter, RidgeProblem(count, self.ridges, scatter.marginals.scales))
            eigen = self.eigenproblem(scatter, found.ridges)
            return eigen, _as_components(eigen, found)
        ridges, spectra = with_oas(scatter, self.ridges), list[Spectrum]()
        if "auto" in ridges and is_worth_tuning(scatter):
            path = RidgePath.of(scatter, ridges)
            numbers, spectra = best_ridges(path, ridges, design, count), list(path.spectra)
        else:
            numbers = ridges_for_iteration(scatter, ridges, design, count)
        raised = np.where([k == "auto" for k in ridges], self.coverage ** (-2 * _COVERAGE_POWER), 1)
        eigen = self.eigenproblem(scatter, (raised * numbers).tolist())
        return eigen, self._iterated(eigen) or dense.solve(eigen, count, spectra)

    def _iterated(self, eigen: Eigenproblem[Scatter]) -> Components | None:
        """Return what an iteration finds, if it is needed or if it converges soon enough to pay."""
        scatter, count = eigen.scatter, self.n_components
        widths = scatter.marginals.widths
        rank = dense.total_rank(scatter, widths)
        if count and rank > max(_DENSE_RANK, _RANK_A_COMPONENT * count):
            if dense_bytes(widths, rank, count) > memory_limit():
                return iterative.solve(eigen, count, _MOST_STEPS)
            steps = min(
                int(_TRIAL_COST * rank**3 / iterative.step_cost(scatter, count)), _MOST_STEPS
            )
            if steps >= _FEWEST_STEPS and (found := iterative.solve(eigen, count, steps)).converged:
                return found
        return None


def solve_pair(scatter: Scatter, problem: MultiviewProblem, seed: int) -> Solution:
    """Solve for X and y, with all of their columns or a few."""
    prepared = Prepared.of(scatter, problem.scales, problem.confounds)
    problem = replace(problem, has_labels=is_one_hot(scatter.marginals))
    scatter, width = prepared.scatter, problem.n_components or 1
    if not problem.selects(scatter):
        whole = RidgeProblem(problem.n_components, problem.ridges, problem.scales)
        return prepared.restore(solve_ridge(scatter, whole))
    eigen, found = problem.solve(scatter, seed)
    weights = [pad_columns(part, max(len(found.values), 1)) for part in found.weights]
    values = pad_columns(eigen.factor * found.values, weights[0].shape[1])
    df, selection = support_df(eigen, 0, pad_columns(weights[0], width))
    solution = replace(
        assemble(eigen, weights, scatter.products(weights), values, width),
        rank=len(found.values),
        diagnostics=Diagnostics("search", by_chance=bool(found.by_chance), sampled=found.sampled),
        leverage=Leverage(Lazy.of(df), RowCount.of(scatter), selection),
    )
    return prepared.restore(solution)


def is_one_hot(marginals: Marginals) -> bool:
    """Tell whether there is a y, and each of its rows is a single 1 among zeros."""
    means, variances = marginals.means[-1], marginals.diagonals[-1] / marginals.samples.weight
    return (
        len(marginals.means) > 1 and are_shares(means) and np.allclose(variances, means - means**2)
    )


def _as_components(eigen: Eigenproblem[Scatter], found: Solution) -> Components:
    scatter = eigen.scatter
    weights, dof = [], scatter.marginals.samples.dof
    for view, ridge in zip(found.views, eigen.regularisers, strict=True):
        unit = view.widen(view.weights)[:, : found.rank]
        lengths = ridge.gain * dof + ridge.penalty @ np.square(unit)
        weights.append(unit * inverse_root(2 * lengths))
    values = 2 * eigen.links[0, 1] * column_dot(weights[0], scatter.products(weights)[0][1])
    return Components(
        weights, values, found.diagnostics.converged, by_chance=found.diagnostics.by_chance
    )
