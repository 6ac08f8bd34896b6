"""The solution for several views, and the regressions from which it predicts y."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._core.linalg import Array, column_dot, inverse_root, pad_columns, reciprocal
from ..._core.scatter.protocol import Scatter, times
from ..._models.alignment import CompactOptions, Spread, narrowed_map, procrustes_alignment
from ..._models.multiview import MultiviewModel, StackedReadout, ViewsReadout, slopes_of
from ..._models.protocol import Lazy
from ..chance import HIGH, NEAR_ONE, are_by_chance
from ..eigenproblem import Components, Eigenproblem
from ..held_out import RowCount
from ..preparation import Prepared, View
from ..readout import Task, stack_of
from ..ridge.dispatch import RidgeProblem, solve_ridge
from ..solution import NotEnoughData, Solution, ViewSolution, importances, require_rows, signs
from .dispatch import MultiviewProblem, is_one_hot

#: A regression of y has all its components, unless y has more columns than this.
_MOST_TARGETS = 500


class Fits(NamedTuple):
    """Two-view ``solutions``, the views that each ``needs``, and their X scores' covariance."""

    solutions: Sequence[Solution]
    needs: Array
    x_gram: Array


@dataclass(frozen=True)
class MultiviewSolution:
    """X's views and then any y, each with unit-variance scores, and the ``maps`` that serve.

    A view's ``columns`` are positions in its source, X or y. ``crosses[a]`` is the covariance of
    its columns with all views' scores. The ``corrected`` readout of y is made from the ``fits``.
    """

    views: tuple[ViewSolution, ...]
    maps: MultiviewModel
    crosses: tuple[Array, ...]
    eigenvalues: Array
    ridges: tuple[float, ...]
    corrected: Lazy[ViewsReadout] | None = None
    fits: Lazy[Fits] | None = field(default=None, kw_only=True)

    def model(self) -> MultiviewModel:
        """Return what serves."""
        automatic = self.corrected if any(self.ridges[: self.maps.n_in_x]) else None
        readouts = {"training": None, "corrected": self.corrected, "auto": automatic}
        return replace(self.maps, readouts=readouts)

    def with_readout(self, task: Task | None) -> "MultiviewSolution":
        """Add the corrected readout of any y, which is computed when it is first needed."""
        if (fits := self.fits) is None or task is None:
            return replace(self, fits=None)
        amounts, rows = task
        scored = rows and rows.scored(lambda: fits.get().solutions)

        def readout() -> StackedReadout:
            solutions, needs, x_gram = fits.get()
            stack, y = stack_of(solutions, x_gram, amounts), self.views[-1].project
            projections, temperature = tuple(fit.views[0].project for fit in solutions), 1.0
            if scored:
                temperature = scored.get().temperature(
                    stack.discriminants(np.ones(len(needs), bool), y)[1]
                )
            return StackedReadout(projections, needs, stack, temperature)

        return replace(self, corrected=Lazy(readout), fits=None)

    @property
    def width(self) -> int:
        """The number of components reported."""
        return len(self.eigenvalues)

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
) -> tuple[MultiviewSolution, Components]:
    """Solve for the views that have these ``columns`` of X, and for y if the scatter has one."""
    given, means, n_in_x = views_of(scatter, names, columns), scatter.marginals.means, len(columns)
    sources = [view.source for view in given]
    prepared = Prepared.of(scatter, problem.scales, problem.confounds, given)
    problem = problem._replace(has_labels=is_one_hot(scatter.marginals))
    (eigen, found), regression = problem.solve(prepared.scatter, seed), prepared.regression
    width = problem.n_components or max(len(found.values), 1)
    views, mixes, crosses = _standardised(eigen, found.weights, width)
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
    values = pad_columns(eigen.factor * found.values, width)
    solution = MultiviewSolution(tuple(views), maps, crosses, values, eigen.ridges)
    if sources[-1]:
        solution = replace(solution, fits=Lazy(partial(_fits, scatter, given, problem, solution)))
    if found.by_chance is None:
        found = found._replace(by_chance=_is_by_chance(eigen, found, views, maps.gram))
    return solution, found


def _is_by_chance(
    eigen: Eigenproblem[Scatter], found: Components, views: Sequence[ViewSolution], gram: Array
) -> bool:
    blocks = gram.reshape((len(views), -1, len(views), len(gram) // len(views)))
    correlations = {(a, b): np.diag(blocks[a, :, b]) for a, b in eigen.linked_pairs()}
    hats, high = (lambda: found.hats, HIGH) if found.hats else (None, NEAR_ONE)
    return are_by_chance(views, correlations, RowCount.of(eigen.scatter), hats, high)


def _fits(
    scatter: Scatter, given: Sequence[View], problem: MultiviewProblem, solution: MultiviewSolution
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
        used, live = fitted.weights.any(axis=1), fitted.std > 0
        used = used if used.any() else live
        ridges = solution.ridges[a], solution.ridges[-1]
        scales = problem.scales[a], problem.scales[-1]
        chosen = view._replace(columns=np.asarray(fitted.columns)[used])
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
    images = (times(scatter, 0, view.widen(view.weights))[0] for view in x_views)
    gram = (
        np.hstack(
            [
                np.vstack(
                    [
                        view.weights.T @ (image if view.columns is None else image[view.columns])
                        for view in x_views
                    ]
                )
                for image in images
            ]
        )
        / found[0].samples.dof
    )
    return Fits(found, needs, (gram + gram.T) / 2)


def _standardised(
    eigen: Eigenproblem[Scatter], weights: Sequence[Array], width: int
) -> tuple[list[ViewSolution], Array, tuple[Array, ...]]:
    """Return oriented views with unit-variance scores, the spreads that those had, and crosses."""
    scatter, weights = eigen.scatter, [pad_columns(part, width) for part in weights]
    dof = scatter.marginals.samples.dof
    products = [[part / dof for part in row] for row in scatter.products(weights)]
    views = [ViewSolution.of(eigen, a, part, products[a][a]) for a, part in enumerate(weights)]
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
