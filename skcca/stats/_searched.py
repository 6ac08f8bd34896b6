"""The best sparse correlation that is left after each component, with y's rows in any order.

Choosing columns is itself a look at y, so every shuffle repeats the search.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.centered import Centered
from .._core.column_stats import SampleCount
from .._core.linalg import EPS, Array, column_dot, reciprocal
from .._core.matrices import take_columns, to_dense
from .._core.memory import require_memory
from .._core.rows import joined
from .._core.scatter.protocol import Marginals, Scatter
from .._core.scatter.storages import DenseScatter, RowScatter
from .._inputs.pairs import PairedData
from .._inputs.views import count_table
from .._inspection import confounds_of
from .._solvers.multiview.dispatch import MultiviewProblem
from ._correlations import unit_columns
from ._nuisance import NOTHING, Nuisance
from ._shuffles import Shuffles

#: Copies of the dense rows that are alive at once.
_COPIES = 5
#: So many fixed shuffles give the mean and spread that put refitted models on one scale.
_YARDSTICK_SHUFFLES = 8
#: A narrower view cannot spare a second direction for each component.
_WIDE_VIEW = 20


def sparse_problem(model: Any, data: PairedData) -> MultiviewProblem | None:
    """Return what a model asks of the search, or None if it keeps every column."""
    counts = [getattr(model, name, None) for name in ("n_nonzero_x", "n_nonzero_y")]
    widths = data.widths[0] - len(confounds_of(model)), data.widths[1]
    table = count_table(model.n_components_, counts, widths)
    if all(row == widths for row in table):
        return None
    return MultiviewProblem(1, (model.k1_, model.k2_), model.scale, table, model.n_init)


def dense_residuals(data: PairedData, nuisance: Nuisance) -> list[Array]:
    """Return the rows of each view's used columns, less the nuisance."""
    views = joined(list(data.chunks())).views
    used = [np.flatnonzero((view != 0).sum(axis=0)) for view in views]
    require_memory(
        8.0 * _COPIES * len(data) * sum(map(len, used)),
        f"Permuting {len(data):,} rows of {sum(map(len, used)):,} columns for a sparse model",
        "Use cross_validated_correlations instead.",
    )
    dense = map(to_dense, map(take_columns, views, used))
    return [_without(nuisance, rows - rows[0]) for rows in dense]


@dataclass(frozen=True)
class Searched:
    """Both views' rows, with the nuisance that is removed from them for each component.

    ``found`` has each component's value and its correlation, as the rows are paired.
    """

    views: Sequence[Array]
    nuisances: tuple[Nuisance, ...]
    problem: MultiviewProblem
    shuffles: Shuffles
    found: Array

    @classmethod
    def of(
        cls,
        views: Sequence[Array],
        nuisance: Nuisance,
        problem: MultiviewProblem,
        shuffles: Shuffles,
        count: int,
    ) -> "Searched":
        """Find ``count`` components, each clear of the earlier ones' scores in both views."""
        nuisances, found = [], np.zeros((2, count))
        for component in range(count):
            nuisances.append(nuisance)
            rows = [_without(nuisance, view) for view in views]
            value, scores = _search(rows, problem, component)
            found[:, component] = value, scores[:, 0] @ scores[:, 1]
            nuisance = nuisance.extended(np.hstack([scores, *_echoes(rows, scores, problem)]))
        return cls(views, tuple(nuisances), problem, shuffles, found)

    @property
    def values(self) -> Array:
        """The values of the rows as they are paired."""
        return self.found[0]

    def permuted(self, order: Array) -> Array:
        """Return, for each component, the best value that is left with y's rows in an order."""
        found = np.zeros(len(self.nuisances))
        for component, nuisance in enumerate(self.nuisances):
            x, y = (_without(nuisance, view) for view in self.views)
            found[component] = _search([x, nuisance.moved(y, order)], self.problem, component)[0]
        return found

    def by_chance(self) -> Array:
        """Return those values under some shuffles, which are always the same."""
        generators = map(np.random.default_rng, range(_YARDSTICK_SHUFFLES))
        return np.array([self.permuted(self.shuffles.order(rng)) for rng in generators])


def _echoes(rows: Sequence[Array], scores: Array, problem: MultiviewProblem) -> Iterator[Array]:
    """Yield, for each wide view that is selected from, all its columns' estimate of a component.

    A few columns catch only part of a factor that many share. Unless the rest goes too, other
    columns of the same factor pass for the next component.
    """
    assert problem.counts is not None
    for view, other, count in zip(
        rows, scores.T[::-1], np.max(problem.counts, axis=0), strict=True
    ):
        if view.shape[1] >= max(_WIDE_VIEW, count + 1):
            weights = other @ view * reciprocal(column_dot(view, view))
            yield unit_columns(view @ weights[:, None])


def _without(nuisance: Nuisance, rows: Array) -> Array:
    """Return residuals, with exact zeros for the columns of which nothing is left."""
    left = nuisance.removed_from(rows)
    return left * (column_dot(left, left) > NOTHING * column_dot(rows, rows))


def _search(
    rows: Sequence[Array], problem: MultiviewProblem, component: int
) -> tuple[float, Array]:
    """Return the best value, as a share of what any pairing could give, and both unit scores."""
    if not all(map(np.any, rows)):
        return 0.0, np.zeros((len(rows[0]), 2))
    assert problem.counts is not None
    counts, bound = (problem.counts[component],), 1.0
    problem = problem._replace(counts=counts)
    criterion = problem.criterion(_scatter(rows))
    found, diagonals = problem.solve(criterion), criterion.scatter.marginals.diagonals
    if not found.values.size:
        return 0.0, np.zeros((len(rows[0]), 2))
    for own, diagonal, count in zip(criterion.regularisers, diagonals, counts[0], strict=True):
        largest = np.sort(diagonal * reciprocal(own.penalty))[-count:].sum()
        bound /= own.gain + float(reciprocal(largest))
    scores = np.hstack(list(map(np.matmul, rows, found.weights)))
    return float(found.values[0] / bound**0.5), unit_columns(scores)


def _scatter(rows: Sequence[Array]) -> Scatter:
    """Return the scatter of residuals, which must not be centred again."""
    n_rows, means = len(rows[0]), tuple(np.zeros(view.shape[1]) for view in rows)
    diagonals = tuple(column_dot(view, view) for view in rows)
    marginals = Marginals(SampleCount(n_rows, float(n_rows)), means, diagonals, (EPS, EPS))
    if n_rows < sum(marginals.widths):
        return RowScatter(marginals, tuple(map(Centered, rows, means)), np.ones(n_rows))
    both = np.hstack(rows)
    return DenseScatter(marginals, both.T @ both)
