"""The solution for several views, and the regressions from which it predicts y."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..._base.model import Consensus
from ..._core.linalg import (
    Array,
    column_dot,
    inverse_root,
    least_squares_slopes,
    pad_columns,
    reciprocal,
)
from ..._core.records import Lazy
from ..._core.scatter.protocol import Scatter, times
from ..chance import HIGH, NEAR_ONE, are_by_chance
from ..eigenproblem import Components, Eigenproblem
from ..held_out import RowCount
from ..preparation import Prepared, View
from ..ridge.dispatch import RidgeProblem, solve_ridge
from ..solution import (
    Diagnostics,
    Fits,
    NotEnoughData,
    Solution,
    ViewSolution,
    importances,
    require_rows,
    signs,
)
from .dispatch import MultiviewProblem, is_one_hot

#: A regression of y has all its components, unless y has more columns than this.
_MOST_TARGETS = 500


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
