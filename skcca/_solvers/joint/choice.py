"""Choosing a solver for two or more views, with all of their columns or with a few."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..._core.linalg import Array, column_dot, inverse_root, pad_columns
from ..._core.memory import memory_limit
from ..._core.scatter import Scatter
from ..exact import choice as exact
from ..exact.confounds import with_confounds, without_confounds
from ..exact.regulariser import RidgeChoice
from ..exact.solver import RidgeSolution, assemble
from . import dense, iterative
from .criterion import Components, Criterion, is_a_pair
from .sparse import SparseSearch, is_selective

#: Two whole views are solved as ``CanonicalRidge`` does by default.
_OPTIONS = exact.SolverOptions("auto", 1e-2, 500)
#: Up to this many axes in all, and this many for each component, the closed form is used.
_DENSE_RANK, _RANK_A_COMPONENT = 4000, 50


@dataclass(frozen=True)
class Problem:
    """What users ask for. ``counts`` has a row a component, or is None for every column.

    Without ``n_components``, there are as many as the ranks of the ``bounding`` views allow.
    """

    ridges: Sequence[RidgeChoice]
    scale: bool
    design: Array
    n_components: int | None
    counts: Array | None
    n_init: int | str
    seed: int
    bounding: Sequence[int] = (0, 1)

    def selects(self, scatter: Scatter) -> bool:
        """Tell whether any column that varies must be left out."""
        return self.counts is not None and is_selective(scatter.marginals, self.counts)

    def criterion(self, scatter: Scatter) -> Criterion:
        """Return the criterion, with automatic ridges for each view's largest count."""
        most = None if self.counts is None else self.counts.max(axis=0).tolist()
        return Criterion.of(scatter, self.ridges, self.scale, self.design, most)

    def solve(self, criterion: Criterion) -> Components:
        """Return the components, from the solver that suits them."""
        scatter, count = criterion.scatter, self.n_components
        if self.counts is not None and self.selects(scatter):
            return SparseSearch(criterion, self.n_init, self.seed).solve(self.counts)
        if is_a_pair(self.design):
            return _whole_pair(criterion, count)
        widths = scatter.marginals.widths
        rank = dense.total_rank(scatter, widths)
        if count and rank > max(_DENSE_RANK, _RANK_A_COMPONENT * count):
            found = iterative.solve(criterion, count)
            if found.converged or exact.dense_bytes(widths, rank, count) > memory_limit():
                return found
        return dense.solve(criterion, count, self.bounding)


def solve_pair(
    scatter: Scatter, problem: Problem, confounds: Sequence[int]
) -> tuple[RidgeSolution, Components | None]:
    """Solve for X and y. If columns were left out, also return what the search found."""
    scatter, regression = without_confounds(scatter, confounds)
    means, columns = scatter.marginals.means, exact.used_columns(scatter.marginals)
    if not problem.selects(scatter):
        whole = exact.solve(
            scatter, problem.ridges, problem.scale, problem.n_components, _OPTIONS, ()
        )
        return with_confounds(whole, regression), None
    scatter, width = exact.on_columns(scatter, columns), problem.n_components or 1
    found = problem.solve(criterion := problem.criterion(scatter))
    weights = [pad_columns(own, max(len(found.values), 1)) for own in found.weights]
    values = pad_columns(criterion.factor * found.values, weights[0].shape[1])
    solution = assemble(scatter.marginals, weights, scatter.products(weights), values, width)
    solution = RidgeSolution(
        **vars(replace(solution, rank=len(found.values))),
        ridges=criterion.ridges,
        solver="search",
        residuals=np.zeros(width),
        n_iter=1,
        converged=True,
        forced=found.forced,
        unresolved=(),
    )
    return with_confounds(solution.among(columns, means), regression), found


def _whole_pair(criterion: Criterion, n_components: int | None) -> Components:
    scatter = criterion.scatter
    found = exact.solve(scatter, criterion.ridges, criterion.scale, n_components, _OPTIONS, ())
    weights, dof = [], scatter.marginals.tally.dof
    for view, own in zip(found.views, criterion.regularisers, strict=True):
        unit = view.widen(view.weights)[:, : found.rank]
        lengths = own.gain * dof + own.penalty @ np.square(unit)
        weights.append(unit * inverse_root(2 * lengths))
    values = 2 * criterion.links[0, 1] * column_dot(weights[0], scatter.products(weights)[0][1])
    return Components(weights, values, found.forced, found.converged)
