"""Solving for several views, and what the solution says of the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._core.linalg import Array, column_dot, inverse_root, pad_columns
from ..._core.scatter import Scatter
from ..compact import Earlier, Spread, narrowed_map, rotated
from ..exact.choice import worth_keeping
from ..exact.confounds import without_confounds
from ..solution import NotEnoughData, ViewSolution, require_rows, signs
from .choice import Problem
from .consensus import JointMaps, slopes_of
from .criterion import Components


@dataclass(frozen=True)
class JointSolution:
    """X's views and then any y, each with unit-variance scores, and the ``maps`` that serve.

    A view's ``columns`` are positions in its source, X or y. ``crosses[a]`` is the covariance of
    its columns with all views' scores.
    """

    views: tuple[ViewSolution, ...]
    maps: JointMaps
    crosses: tuple[Array, ...]
    eigenvalues: Array
    ridges: tuple[float, ...]
    found: Components

    @property
    def means(self) -> tuple[Array, ...]:
        """The column means of X and of any y."""
        return self.maps.means

    @property
    def width(self) -> int:
        """The number of components reported."""
        return len(self.eigenvalues)

    def reconstructed(self, consensus: Array) -> Array:
        """Return the least squares of X on the consensus of all its views."""
        readout = self.maps.readout(np.ones(self.maps.n_in_x, bool))
        rows = np.tile(self.means[0], (len(consensus), 1))
        for view, cross in zip(self.views[: self.maps.n_in_x], self.crosses, strict=False):
            cross = cross[:, : len(readout.mixing)] @ readout.mixing
            rows[:, view.columns] += consensus @ slopes_of(cross, readout.covariance).T
        return rows

    def compact(self, dtype: Any, earlier: Earlier | None) -> JointMaps:
        """Return the maps in some precision, and in the axes of any earlier model."""
        views = [
            Spread(int(a >= self.maps.n_in_x), view.project, view.covariance)
            for a, view in enumerate(self.views)
        ]
        return replace(
            self.maps,
            projections=tuple(narrowed_map(view.project, view.std, dtype) for view in self.views),
            alignment=rotated(views, self.means, earlier) if earlier else None,
        )


def solve_several(
    scatter: Scatter,
    names: Sequence[str],
    columns: Sequence[Array],
    confounds: Sequence[int],
    problem: Problem,
) -> JointSolution:
    """Solve for the views that have these ``columns`` of X, and for y if the scatter has one."""
    require_rows(scatter.marginals.tally.n_rows)
    means, n_in_x = scatter.marginals.means, len(columns)
    sources = [0] * n_in_x + [1] * (len(means) - 1)
    given = [*map(np.sort, columns), *(np.arange(len(mean)) for mean in means[1:])]
    _require_variation(scatter, names, given, sources, "is constant in every column")
    scatter, regression = without_confounds(scatter, confounds)
    _require_variation(scatter, names, given, sources, "is wholly explained by the confounds")
    diagonals = scatter.marginals.diagonals
    kept = [own[worth_keeping(diagonals[a][own])] for own, a in zip(given, sources, strict=True)]

    criterion = problem.criterion(scatter.restricted(kept, sources))
    found = problem.solve(criterion)
    width = problem.n_components or max(len(found.values), 1)
    views, mixes, crosses = _standardised(criterion.scatter, found.weights, width)
    views = [
        replace(view, mean=means[source], columns=own)
        for view, own, source in zip(views, kept, sources, strict=True)
    ]
    slopes = regression.slopes if regression else [np.zeros((len(mean), 0)) for mean in means]
    gram = np.vstack([view.weights.T @ cross for view, cross in zip(views, crosses, strict=True)])
    maps = JointMaps(
        tuple(view.project for view in views),
        np.array([own[0] for own in columns]),
        np.array(confounds, dtype=int),
        tuple(
            -slopes[a][view.columns].T @ view.weights
            for view, a in zip(views, sources, strict=True)
        ),
        mixes * criterion.says[:, None],
        (gram + gram.T) / 2,
        crosses[-1][:, : n_in_x * width] if sources[-1] else np.zeros((0, n_in_x * width)),
        scatter.marginals.tally,
    )
    values = pad_columns(criterion.factor * found.values, width)
    return JointSolution(
        tuple(views), maps, crosses, values, criterion.ridges, found._replace(weights=[])
    )


def _standardised(
    scatter: Scatter, weights: Sequence[Array], width: int
) -> tuple[list[ViewSolution], Array, tuple[Array, ...]]:
    """Return oriented views with unit-variance scores, the spreads that those had, and crosses."""
    marginals, weights = scatter.marginals, [pad_columns(own, width) for own in weights]
    dof = marginals.tally.dof
    products = [[part / dof for part in row] for row in scatter.products(weights)]
    views = [
        ViewSolution(marginals.means[a], np.sqrt(marginals.diagonals[a] / dof), own, products[a][a])
        for a, own in enumerate(weights)
    ]
    variances = np.array([column_dot(view.weights, view.covariance) for view in views])
    factors = inverse_root(variances)
    mixes, factors = variances * factors, factors * signs(views, list(factors))
    crosses = tuple(np.hstack(row) * factors.ravel() for row in products)
    return list(map(ViewSolution.times, views, factors)), mixes, crosses


def _require_variation(
    scatter: Scatter, names: Sequence[str], columns: Sequence[Array], sources: list[int], fault: str
) -> None:
    for name, own, source in zip(names, columns, sources, strict=True):
        if not scatter.marginals.diagonals[source][own].any():
            view = name if name in ("X", "y") else f"The view {name!r} of X"
            hint = " For labels, give more than one class." * source
            raise NotEnoughData(f"{view} {fault}. Give rows in which it varies.{hint}")
