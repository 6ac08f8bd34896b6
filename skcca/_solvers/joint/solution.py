"""The fitted maps of several views, and the consensus of those that a row has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..._core.centered import filled, project, to_dense
from ..._core.columns import Tally
from ..._core.linalg import Array, Matrix, column_dot, inverse_root, pad_columns, whitener
from ..._core.scatter import Scatter
from ..discriminant import Discriminant
from ..exact.choice import worth_keeping
from ..exact.confounds import without_confounds
from ..solution import NotEnoughData, ViewSolution, require_rows, signs
from .choice import Problem
from .criterion import Components


class Readout(NamedTuple):
    """For rows with certain views: the consensus, its covariance, and y's covariance with it.

    ``mixing`` takes the scores of all of X's views, side by side, to the consensus.
    """

    mixing: Array
    covariance: Array
    cross: Array


@dataclass(frozen=True)
class JointSolution:
    """X's views and then any y, each with unit-variance scores.

    A view's ``columns`` are positions in its source, X or y. ``mixes`` has each view's part in
    the eigenvectors, and ``crosses[a]`` the covariance of its columns with all views' scores.
    """

    views: tuple[ViewSolution, ...]
    means: tuple[Array, ...]
    first_columns: Array
    confounds: Array
    confound_weights: tuple[Array, ...]
    mixes: Array
    crosses: tuple[Array, ...]
    eigenvalues: Array
    ridges: tuple[float, ...]
    tally: Tally
    found: Components
    _readouts: dict[bytes, Readout] = field(default_factory=dict)

    @property
    def width(self) -> int:
        """The number of components reported."""
        return len(self.eigenvalues)

    @property
    def n_in_x(self) -> int:
        """The number of views in X."""
        return len(self.first_columns)

    @property
    def gram(self) -> Array:
        """The covariance of all the views' scores, side by side."""
        pairs = zip(self.views, self.crosses, strict=True)
        gram = np.vstack([view.weights.T @ cross for view, cross in pairs])
        return (gram + gram.T) / 2

    def present(self, rows: Matrix) -> Array:
        """Tell which of X's views each row has."""
        return ~np.isnan(to_dense(rows[:, self.first_columns]))

    def scores(self, view: int, rows: Matrix) -> Array:
        """Return one of X's views' scores, which are NaN for a row that lacks it."""
        scores = self._projected(view, filled(rows))
        scores[~self.present(rows)[:, view]] = np.nan
        return scores

    def confounds_part(self, view: int, rows: Matrix) -> Array:
        """Return what the confounds in some rows of X add to a view's scores."""
        if not self.confounds.size:
            return np.zeros((rows.shape[0], self.width))
        mean = self.means[0][self.confounds]
        return project(rows[:, self.confounds], mean, self.confound_weights[view])

    def consensus(self, rows: Matrix) -> Array:
        """Return the consensus of the views that each row has."""
        return self._by_pattern(rows, lambda readout, consensus: consensus)

    def expected_y(self, rows: Matrix) -> Array:
        """Return the least squares of y on that consensus."""

        def expected(readout: Readout, consensus: Array) -> Array:
            slopes = _slopes(readout.cross, readout.covariance)
            return self.views[-1].widen(slopes @ consensus.T).T + self.means[1]

        return self._by_pattern(rows, expected)

    def decisions(self, rows: Matrix) -> Array:
        """Return its discriminant analysis, if y is one-hot."""
        biased = self.tally.dof / self.tally.weight

        def decide(readout: Readout, consensus: Array) -> Array:
            cross = self.views[-1].widen(biased * readout.cross)
            return Discriminant.of(biased * readout.covariance, cross, self.means[1])(consensus)

        return self._by_pattern(rows, decide)

    def reconstructed(self, consensus: Array) -> Array:
        """Return the least squares of X on the consensus of all its views."""
        readout = self._readout(np.ones(self.n_in_x, bool))
        rows = np.tile(self.means[0], (len(consensus), 1))
        for view, cross in zip(self.views[: self.n_in_x], self.crosses, strict=False):
            cross = cross[:, : len(readout.mixing)] @ readout.mixing
            rows[:, view.columns] += consensus @ _slopes(cross, readout.covariance).T
        return rows

    def _projected(self, view: int, rows: Matrix) -> Array:
        return self.views[view].project(rows) + self.confounds_part(view, rows)

    def _by_pattern(self, rows: Matrix, finish: Callable[[Readout, Array], Array]) -> Array:
        patterns, codes = np.unique(self.present(rows), axis=0, return_inverse=True)
        rows, codes = filled(rows), codes.ravel()
        scores = np.hstack([self._projected(view, rows) for view in range(self.n_in_x)])
        parts = [
            finish(readout, scores[codes == code] @ readout.mixing)
            for code, readout in enumerate(map(self._readout, patterns))
        ]
        return np.concatenate(parts)[np.argsort(np.argsort(codes, kind="stable"))]

    def _readout(self, present: Array) -> Readout:
        if (key := present.tobytes()) not in self._readouts:
            size = self.n_in_x * self.width
            mixes, gram = self.mixes[: self.n_in_x] * present[:, None], self.gram[:size, :size]
            mixing = np.vstack(list(map(np.diag, mixes)))
            mixing *= inverse_root(column_dot(mixing, gram @ mixing))
            cross = self.crosses[-1][:, :size] @ mixing
            self._readouts[key] = Readout(mixing, mixing.T @ gram @ mixing, cross)
        return self._readouts[key]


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
    return JointSolution(
        tuple(views),
        means,
        np.array([own[0] for own in columns]),
        np.array(confounds, dtype=int),
        tuple(
            -slopes[a][view.columns].T @ view.weights
            for view, a in zip(views, sources, strict=True)
        ),
        mixes * criterion.says[:, None],
        crosses,
        pad_columns(criterion.factor * found.values, width),
        criterion.ridges,
        scatter.marginals.tally,
        found._replace(weights=[]),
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


def _slopes(cross: Array, covariance: Array) -> Array:
    white = whitener(covariance)
    return cross @ white @ white.T


def _require_variation(
    scatter: Scatter, names: Sequence[str], columns: Sequence[Array], sources: list[int], fault: str
) -> None:
    for name, own, source in zip(names, columns, sources, strict=True):
        if not scatter.marginals.diagonals[source][own].any():
            view = name if name in ("X", "y") else f"The view {name!r} of X"
            hint = " For labels, give more than one class." * source
            raise NotEnoughData(f"{view} {fault}. Give rows in which it varies.{hint}")
