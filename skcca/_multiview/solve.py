"""Solving for two or more views, with all of their columns or a few, by the solver that suits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._base.diagnostics import HIGH, NEAR_ONE, are_by_chance
from .._base.discriminant import are_shares
from .._base.held_out import RowCount
from .._base.model import Consensus
from .._base.solution import (
    Diagnostics,
    Fits,
    Leverage,
    NotEnoughData,
    Solution,
    ViewSolution,
    importances,
    require_rows,
    signs,
)
from .._core.linalg import (
    Array,
    column_dot,
    inverse_root,
    least_squares_slopes,
    pad_columns,
    reciprocal,
)
from .._core.memory import memory_limit
from .._core.records import Lazy
from .._core.scatter import Marginals, Scale, Scatter, times
from .._core.spectrum import Spectrum
from .._ridge.dense import assemble
from .._ridge.problem import (
    Components,
    Eigenproblem,
    RidgeChoice,
    is_a_pair,
    linked_pairs,
    with_oas,
)
from .._ridge.solve import Prepared, RidgeProblem, View, dense_bytes, solve_ridge
from .._ridge.tuning import (
    CAUTIOUS_SHARE,
    RidgePath,
    best_ridges,
    is_worth_tuning,
    least_share,
    ridge_of_share,
    ridges_for_iteration,
)
from .._ridge.whitening import support_df
from .eigensolvers import joint_step_cost, solve_densely, solve_iteratively, total_rank
from .search import SparseSearch, is_selective, sparse_ridge

#: Up to this many axes in all, and this many for each component, the closed form is used.
_DENSE_RANK, _RANK_A_COMPONENT = 4000, 50
#: Above that, an iteration is tried first, for this times the cube of the axes. That is a sixth of
#: the closed form's cost, and must pay for the fewest steps in which an iteration may converge.
_TRIAL_COST, _FEWEST_STEPS, _MOST_STEPS = 0.5, 30, 1000
#: A view that few rows have can match any score on those rows. So its links are multiplied by this
#: power of its coverage, and its "auto" ridge is divided by the square of that. The sweep is in
#: ``doc/benchmarks/sparse_weights.rst``. The least coverage keeps the links above rounding.
_COVERAGE_POWER, _LEAST_COVERAGE = 2, 0.01
#: A regression of y has all its components, unless y has more columns than this.
_MOST_TARGETS = 500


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
        return eigen, self._iterated(eigen) or solve_densely(eigen, count, spectra)

    def _iterated(self, eigen: Eigenproblem[Scatter]) -> Components | None:
        """Return what an iteration finds, if it is needed or if it converges soon enough to pay."""
        scatter, count = eigen.scatter, self.n_components
        widths = scatter.marginals.widths
        rank = total_rank(scatter, widths)
        if count and rank > max(_DENSE_RANK, _RANK_A_COMPONENT * count):
            if dense_bytes(widths, rank, count) > memory_limit():
                return solve_iteratively(eigen, count, _MOST_STEPS)
            steps = min(int(_TRIAL_COST * rank**3 / joint_step_cost(scatter, count)), _MOST_STEPS)
            if (
                steps >= _FEWEST_STEPS
                and (found := solve_iteratively(eigen, count, steps)).converged
            ):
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


def solve_multiview(
    scatter: Scatter,
    names: Sequence[str],
    columns: Sequence[Array],
    problem: MultiviewProblem,
    seed: int,
) -> Solution:
    """Solve for the views that have these ``columns`` of X, and for y if the scatter has one."""
    given, n_in_x = views_of(scatter, names, columns), len(columns)
    prepared = Prepared.of(scatter, problem.scales, problem.confounds, given)
    eigen, found = replace(problem, has_labels=is_one_hot(scatter.marginals)).solve(
        prepared.scatter, seed
    )
    width = problem.n_components or max(len(found.values), 1)
    views, mixes, crosses = _standardised(eigen, found.weights, width)
    gram = np.vstack([view.weights.T @ cross for view, cross in zip(views, crosses, strict=True)])
    gram, size = (gram + gram.T) / 2, n_in_x * width
    consensus = Consensus(
        np.array([part[0] for part in columns]), mixes * eigen.view_weights[:, None], gram
    )
    vip = np.zeros(scatter.marginals.widths[0])
    in_x = np.concatenate(prepared.columns[:n_in_x])
    vip[in_x] = _importances(views, crosses, consensus, np.array(problem.design))
    by_chance = (
        _is_by_chance(eigen, found, views, gram) if found.by_chance is None else found.by_chance
    )
    solution = Solution(
        tuple(views),
        gram.diagonal(width)[:width],
        pad_columns(eigen.factor * found.values, width),
        tuple(least_squares_slopes(cross[:, :size], gram[:size, :size]) for cross in crosses),
        len(found.values),
        prepared.scatter.marginals.samples,
        eigen.ridges,
        Diagnostics(converged=found.converged, by_chance=by_chance, sampled=found.sampled),
        consensus=consensus,
        importances=vip,
    )
    solution = prepared.restore(solution)
    if len(given) == n_in_x:
        return solution
    return replace(solution, fits=Lazy(partial(_fits, scatter, given, problem, solution)))


def _importances(
    views: Sequence[ViewSolution], crosses: Sequence[Array], consensus: Consensus, design: Array
) -> Array:
    """Return the VIP of each of X's views in turn.

    A component counts by the variance of y that the view's score explains, or without y by its
    squared correlations with the linked views' scores.
    """
    mixes, n_in_x, found = consensus.mixes, len(consensus.first_columns), []
    gram = np.einsum("ajbj->abj", consensus.gram.reshape(mixes.shape * 2))
    design = design - np.diag(design.diagonal())
    for a, view in enumerate(views[:n_in_x]):
        cross = crosses[a].reshape(len(view.std), *mixes.shape)
        linked = np.einsum("ibj,bj->ij", cross, design[a, :, None] * mixes)
        linked *= reciprocal(view.std)[:, None] * (view.weights != 0)
        explained = design[a] @ np.square(gram[a])
        if len(views) > n_in_x:
            with_y = np.hsplit(crosses[-1], len(views))[a] * reciprocal(views[-1].std)[:, None]
            explained = np.square(with_y).sum(axis=0)
        found.append(importances(linked, explained, len(view.std)))
    return np.concatenate(found)


def _is_by_chance(
    eigen: Eigenproblem[Scatter], found: Components, views: Sequence[ViewSolution], gram: Array
) -> bool:
    blocks = gram.reshape((len(views), -1, len(views), len(gram) // len(views)))
    correlations = {(a, b): np.diag(blocks[a, :, b]) for a, b in eigen.linked_pairs()}
    hats, high = (lambda: found.hats, HIGH) if found.hats else (None, NEAR_ONE)
    return are_by_chance(views, correlations, RowCount.of(eigen.scatter), hats, high)


def _fits(
    scatter: Scatter, given: Sequence[View], problem: MultiviewProblem, solution: Solution
) -> Fits:
    """Regress y on each view, and then on all of them together.

    What the views share with each other may say little of y, so these do not use the components.
    Each tunes its own ridge, unless X is a single view, or the model has chosen columns. Those keep
    the model's ridge, and have no joint regression, since the choice would flatter it.
    """
    *in_x, y = given
    count = problem.n_components if len(in_x) == 1 or len(y.columns) > _MOST_TARGETS else None
    tuned = RidgeProblem(count, ("auto", "auto"), ("range", "range"), problem.confounds)
    needs, found = np.eye(len(in_x), dtype=bool), list[Solution]()
    is_whole = len(in_x) > 1 and problem.counts is None
    for a, (view, fitted) in enumerate(zip(in_x, solution.views, strict=False)):
        if is_whole:
            found.append(solve_ridge(scatter, tuned, views=(view, y)))
            continue
        live = fitted.widen(fitted.std) > 0
        used = live & fitted.widen(fitted.weights).any(axis=1)
        used = used if used.any() else live
        ridges = solution.ridges[a], solution.ridges[-1]
        scales = problem.scales[a], problem.scales[-1]
        chosen = view._replace(columns=np.flatnonzero(used))
        own = tuned._replace(
            n_components=count and min(count, used.sum()), ridges=ridges, scales=scales
        )
        fit = solve_ridge(scatter, own, views=(chosen, y))
        assert fit.leverage is not None
        found.append(
            replace(fit, leverage=fit.leverage._replace(selection=np.log(live.sum() / used.sum())))
        )
    if is_whole:
        joint = View("X", 0, np.sort(np.concatenate([view.columns for view in in_x])))
        found.append(solve_ridge(scatter, tuned, views=(joint, y)))
        needs = np.vstack([needs, np.ones(len(in_x), bool)])
    x_views = [fit.views[0] for fit in found]
    blocks = []
    for scored in x_views:
        image = times(scatter, 0, scored.widen(scored.weights))[0]
        rows = (image if other.columns is None else image[other.columns] for other in x_views)
        blocks.append(
            np.vstack([other.weights.T @ part for other, part in zip(x_views, rows, strict=True)])
        )
    gram = np.hstack(blocks) / found[0].samples.dof
    return Fits(found, needs, (gram + gram.T) / 2)


def _standardised(
    eigen: Eigenproblem[Scatter], weights: Sequence[Array], width: int
) -> tuple[list[ViewSolution], Array, tuple[Array, ...]]:
    """Return oriented views with unit-variance scores, the spreads that those had, and crosses."""
    scatter, weights = eigen.scatter, [pad_columns(part, width) for part in weights]
    dof = scatter.marginals.samples.dof
    products = [[part / dof for part in row] for row in scatter.products(weights)]
    views = [eigen.described(a, part, products[a][a]) for a, part in enumerate(weights)]
    variances = np.array([column_dot(view.weights, view.covariance) for view in views])
    factors = inverse_root(variances)
    mixes, factors = variances * factors, factors * signs(views, list(factors))
    crosses = tuple(np.hstack(row) * factors.ravel() for row in products)
    return list(map(ViewSolution.times, views, factors)), mixes, crosses


def views_of(scatter: Scatter, names: Sequence[str], columns: Sequence[Array]) -> list[View]:
    """Describe the views that have these ``columns`` of X, and any y, if each of them varies."""
    require_rows(scatter.marginals.samples.n_rows)
    positions = [*map(np.sort, columns), *map(np.arange, scatter.marginals.widths[1:])]
    names = [name if name in ("X", "y") else f"the view {name!r} of X" for name in names]
    views = list(map(View, names, [0] * len(columns) + [1], positions))
    for name, source, kept in views:
        if not scatter.marginals.diagonals[source][kept].any():
            hint = " For labels, give more than one class." * source
            raise NotEnoughData(
                f"Every column of {name} is constant. Give rows in which it varies.{hint}"
            )
    return views
