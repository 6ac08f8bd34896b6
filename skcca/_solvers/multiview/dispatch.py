"""Solving for two or more views, with all of their columns or a few, by the solver that suits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ..._core.linalg import Array, column_dot, inverse_root, pad_columns, reciprocal
from ..._core.memory import memory_limit
from ..._core.scatter.protocol import Scatter
from ..._models.alignment import (
    CompactOptions,
    Spread,
    narrowed_map,
    procrustes_alignment,
)
from ..._models.multiview import MultiviewModel, slopes_of
from ..._models.protocol import ColumnWeights, Lazy
from ..._models.readout import LeftOutMoments
from ..eigenproblem import Components, Eigenproblem, is_a_pair
from ..leverage import left_out_moments, leverage_odds, view_df
from ..preparation import Prepared, View
from ..regulariser import RidgeChoice
from ..ridge.dispatch import RidgeProblem, dense_bytes, solve_ridge
from ..ridge.solution import RidgeSolution, assemble
from ..solution import FittedRidge, NotEnoughData, ViewSolution, importances, require_rows, signs
from ..sparse.search import SparseSearch, is_selective, sparse_ridge
from . import dense, iterative

#: Up to this many axes in all, and this many for each component, the closed form is used.
_DENSE_RANK, _RANK_A_COMPONENT = 4000, 50
#: Above that, an iteration is tried first, for this times the cube of the axes. That is a sixth of
#: the closed form's cost, and must pay for the fewest steps in which an iteration may converge.
_TRIAL_COST, _FEWEST_STEPS, _MOST_STEPS = 0.5, 30, 1000


class MultiviewProblem(NamedTuple):
    """The parameters of CCA of several views, or of a few columns of each.

    ``design`` weighs each pair of views. ``counts`` has a row a component, or is None for every
    column. Without ``n_components``, there are as many as two views can share, or as all of
    any ``bounding`` views can.
    """

    n_components: int | None
    ridges: tuple[RidgeChoice, ...]
    scale: bool
    counts: tuple[tuple[int, ...], ...] | None
    n_init: int | str
    random_state: Any = None
    confounds: tuple[int, ...] = ()
    design: tuple[tuple[float, ...], ...] = ((0.0, 1.0), (1.0, 0.0))
    bounding: Sequence[int] = ()
    is_format_2: bool = False

    def selects(self, scatter: Scatter) -> bool:
        """Tell whether any column that varies must be left out."""
        return self.counts is not None and is_selective(scatter.marginals, np.array(self.counts))

    def eigenproblem(self, scatter: Scatter) -> Eigenproblem[Scatter]:
        """Return the eigenproblem, with automatic ridges for each view's largest count."""
        most = scatter.marginals.widths if self.counts is None else np.max(self.counts, axis=0)
        ridges = [
            sparse_ridge(scatter, view, k, self.scale, int(most[view])) if isinstance(k, str) else k
            for view, k in enumerate(self.ridges)
        ]
        is_automatic = [isinstance(k, str) for k in self.ridges]
        return Eigenproblem.of(scatter, ridges, self.scale, np.array(self.design), is_automatic)

    def solve(self, eigen: Eigenproblem[Scatter], seed: int = 0) -> Components:
        """Return the components, from the solver that suits them."""
        scatter, count = eigen.scatter, self.n_components
        if self.selects(scatter):
            search = SparseSearch(eigen, self.n_init, seed, self.is_format_2)
            return search.solve(np.array(self.counts))
        if is_a_pair(np.array(self.design)):
            return _whole_pair(eigen, count)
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
        return dense.solve(eigen, count, self.bounding)


def solve_pair(
    scatter: Scatter, problem: MultiviewProblem, seed: int
) -> tuple[RidgeSolution, Components | None]:
    """Solve for X and y. If columns were left out, also return what the search found."""
    prepared = Prepared.of(scatter, problem.confounds)
    scatter, width = prepared.scatter, problem.n_components or 1
    if not problem.selects(scatter):
        whole = RidgeProblem(problem.n_components, problem.ridges, problem.scale)
        return prepared.restore(solve_ridge(scatter, whole)), None
    found = problem.solve(eigen := problem.eigenproblem(scatter), seed)
    weights = [pad_columns(part, max(len(found.values), 1)) for part in found.weights]
    values = pad_columns(eigen.factor * found.values, weights[0].shape[1])
    solution = assemble(scatter.marginals, weights, scatter.products(weights), values, width)
    odds = Lazy.of(pad_columns(_odds(eigen, found)[0], width))
    ridge = FittedRidge(eigen.ridges[0], problem.scale, odds)
    solution = RidgeSolution(
        **vars(replace(solution, rank=len(found.values), ridge=ridge)),
        ridges=eigen.ridges,
        solver="search",
        residuals=np.zeros(width),
        n_iter=1,
        converged=True,
        forced=found.forced,
        unresolved=(),
    )
    return prepared.restore(solution), found


def _odds(eigen: Eigenproblem[Scatter], found: Components, n_views: int = 1) -> Array:
    """Return the leverage odds of the first views' scores, with a row for each view."""
    if found.odds is not None:
        return found.odds[:n_views]
    marginals = eigen.scatter.marginals
    df = np.array([[view_df(eigen, view)] * len(found.values) for view in range(n_views)])
    return leverage_odds(df, marginals.samples, marginals.n_confounds)


def _whole_pair(eigen: Eigenproblem[Scatter], n_components: int | None) -> Components:
    scatter = eigen.scatter
    found = solve_ridge(scatter, RidgeProblem(n_components, eigen.ridges, eigen.scale))
    weights, dof = [], scatter.marginals.samples.dof
    for view, ridge in zip(found.views, eigen.regularisers, strict=True):
        unit = view.widen(view.weights)[:, : found.rank]
        lengths = ridge.gain * dof + ridge.penalty @ np.square(unit)
        weights.append(unit * inverse_root(2 * lengths))
    values = 2 * eigen.links[0, 1] * column_dot(weights[0], scatter.products(weights)[0][1])
    return Components(weights, values, found.forced, found.converged)


@dataclass(frozen=True)
class MultiviewSolution:
    """X's views and then any y, each with unit-variance scores, and the ``maps`` that serve.

    A view's ``columns`` are positions in its source, X or y. ``crosses[a]`` is the covariance of
    its columns with all views' scores.
    """

    views: tuple[ViewSolution, ...]
    maps: MultiviewModel
    crosses: tuple[Array, ...]
    eigenvalues: Array
    ridges: tuple[float, ...]
    found: Components

    def model(self) -> MultiviewModel:
        """Return what serves."""
        return self.maps

    @property
    def width(self) -> int:
        """The number of components reported."""
        return len(self.eigenvalues)

    def column_weights(self) -> list[ColumnWeights]:
        """Return each view's weights."""
        return [
            ColumnWeights(int(a >= self.maps.n_in_x), view.project, view.std)
            for a, view in enumerate(self.views)
        ]

    def reconstruct(self, consensus: Array) -> Array:
        """Return the least squares of X on the consensus of all its views."""
        mixing, covariance = self.maps.mixing(np.ones(self.maps.n_in_x, bool))
        rows = np.tile(self.maps.means[0], (len(consensus), 1))
        for view, cross in zip(self.views[: self.maps.n_in_x], self.crosses, strict=False):
            cross = cross[:, : len(mixing)] @ mixing
            rows[:, view.columns] += consensus @ slopes_of(cross, covariance).T
        return rows

    def importances(self, design: Array) -> Array:
        """Return each view's VIP, in X's columns.

        A component counts by the variance of y that the view's score explains, or without y by its
        squared correlations with the linked views' scores.
        """
        maps, found = self.maps, np.zeros(len(self.maps.means[0]))
        gram = np.einsum("ajbj->abj", maps.gram.reshape(maps.mixes.shape * 2))
        for a, view in enumerate(self.views[: maps.n_in_x]):
            cross = self.crosses[a].reshape(len(view.std), *maps.mixes.shape)
            linked = np.einsum("ibj,bj->ij", cross, design[a, :, None] * maps.mixes)
            linked *= reciprocal(view.std)[:, None] * (view.weights != 0)
            explained = design[a] @ np.square(gram[a])
            if len(self.views) > maps.n_in_x:
                with_y = (
                    np.hsplit(maps.y_cross, maps.n_in_x)[a]
                    * reciprocal(self.views[-1].std)[:, None]
                )
                explained = np.square(with_y).sum(axis=0)
            found[view.columns] = importances(linked, explained, len(view.std))
        return found

    def compact(self, model: MultiviewModel, options: CompactOptions) -> MultiviewModel:
        """Return ``model`` in some precision, and aligned if that is asked."""
        spreads = [
            Spread(int(a >= model.n_in_x), view.project, view.covariance)
            for a, view in enumerate(self.views)
        ]
        earlier, dtype = options.earlier, options.dtype
        return replace(
            model,
            projections=tuple(narrowed_map(view.project, view.std, dtype) for view in self.views),
            left_out=model.left_out and Lazy.of(model.left_out.get()),
            readouts={},
            alignment=procrustes_alignment(spreads, model.means, earlier) if earlier else None,
        )


def solve_multiview(
    scatter: Scatter,
    names: Sequence[str],
    columns: Sequence[Array],
    problem: MultiviewProblem,
    seed: int,
) -> MultiviewSolution:
    """Solve for the views that have these ``columns`` of X, and for y if the scatter has one."""
    require_rows(scatter.marginals.samples.n_rows)
    means, n_in_x = scatter.marginals.means, len(columns)
    sources = [0] * n_in_x + [1] * (len(means) - 1)
    positions = [*map(np.sort, columns), *(np.arange(len(mean)) for mean in means[1:])]
    names = [name if name in ("X", "y") else f"the view {name!r} of X" for name in names]
    given = list(map(View, names, sources, positions))
    _require_variation(scatter, given)
    prepared = Prepared.of(scatter, problem.confounds, given)
    eigen, regression = problem.eigenproblem(prepared.scatter), prepared.regression
    found = problem.solve(eigen, seed)
    width = problem.n_components or max(len(found.values), 1)
    views, mixes, crosses = _standardised(eigen.scatter, found.weights, width)
    views = [
        replace(view, mean=means[source], columns=kept)
        for view, kept, source in zip(views, prepared.columns, sources, strict=True)
    ]
    slopes = regression.slopes if regression else [np.zeros((len(mean), 0)) for mean in means]
    gram = np.vstack([view.weights.T @ cross for view, cross in zip(views, crosses, strict=True)])
    maps = MultiviewModel(
        tuple(view.project for view in views),
        np.array([part[0] for part in columns]),
        np.array(problem.confounds, dtype=int),
        tuple(
            -slopes[a][view.columns].T @ view.weights
            for view, a in zip(views, sources, strict=True)
        ),
        mixes * eigen.view_weights[:, None],
        (gram + gram.T) / 2,
        crosses[-1][:, : n_in_x * width] if sources[-1] else np.zeros((0, n_in_x * width)),
        prepared.scatter.marginals.samples,
    )
    found = found._replace(weights=[])
    if sources[-1]:
        moments = Lazy(partial(_left_out_moments, eigen, found, views, maps, crosses[-1], problem))
        has_ridge = any(eigen.ridges[:n_in_x])
        readouts = {"training": None, "corrected": moments, "auto": moments if has_ridge else None}
        maps = replace(maps, readouts=readouts)
    values = pad_columns(eigen.factor * found.values, width)
    return MultiviewSolution(tuple(views), maps, crosses, values, eigen.ridges, found)


def _left_out_moments(
    eigen: Eigenproblem[Scatter],
    found: Components,
    views: Sequence[ViewSolution],
    model: MultiviewModel,
    y_cross: Array,
    problem: MultiviewProblem,
) -> LeftOutMoments:
    """Each view's scores are a ridge regression on the sum of the linked views' scores."""
    n_in_x, width, samples = model.n_in_x, model.mixes.shape[1], model.samples
    links = np.array(problem.design) * (1 - np.eye(len(views)))
    targets = model.mixes.ravel()[:, None] * np.kron(links[:, :n_in_x], np.eye(width))
    penalties = (
        view.weights.T @ (view.penalty(k, eigen.scale, samples) * view.weights)
        for view, k in zip(views[:n_in_x], eigen.ridges, strict=False)
    )
    odds = pad_columns(_odds(eigen, found, n_in_x), width).ravel()
    return left_out_moments(
        model.gram,
        y_cross,
        targets,
        block_diag(*penalties),
        odds,
        views[-1].std,
        eigen.scale,
        samples,
    )


def _standardised(
    scatter: Scatter, weights: Sequence[Array], width: int
) -> tuple[list[ViewSolution], Array, tuple[Array, ...]]:
    """Return oriented views with unit-variance scores, the spreads that those had, and crosses."""
    marginals, weights = scatter.marginals, [pad_columns(part, width) for part in weights]
    dof = marginals.samples.dof
    products = [[part / dof for part in row] for row in scatter.products(weights)]
    views = [
        ViewSolution(
            marginals.means[a], np.sqrt(marginals.diagonals[a] / dof), part, products[a][a]
        )
        for a, part in enumerate(weights)
    ]
    variances = np.array([column_dot(view.weights, view.covariance) for view in views])
    factors = inverse_root(variances)
    mixes, factors = variances * factors, factors * signs(views, list(factors))
    crosses = tuple(np.hstack(row) * factors.ravel() for row in products)
    return list(map(ViewSolution.times, views, factors)), mixes, crosses


def _require_variation(scatter: Scatter, views: Sequence[View]) -> None:
    for name, source, columns in views:
        if not scatter.marginals.diagonals[source][columns].any():
            hint = " For labels, give more than one class." * source
            raise NotEnoughData(
                f"Every column of {name} is constant. Give rows in which it varies.{hint}"
            )
