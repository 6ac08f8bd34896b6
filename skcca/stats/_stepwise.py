"""The statistics of the stepwise permutation test, for dense and for sparse weights.

As in Winkler et al. (2020), a component's statistic is the largest correlation that is left once
the earlier components are removed. ``doc/methods/inference.rst`` derives the removal.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import rankdata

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
from ._exchangeability import NOTHING, Nuisance, Shuffles
from ._utils import unit_columns

#: Rows share a scale if their lengths in the two views correlate by this many standard errors.
_SHARED_SCALE = 2.0
#: Lengths that agree to this many decimals are equal.
_DECIMALS = 9
#: So many fixed rotations give the mean and spread that put refitted models on one scale.
_ROTATIONS = 24
#: Copies of the dense rows that are alive at once.
_COPIES = 5
#: So many fixed shuffles give the mean and spread that put refitted models on one scale.
_YARDSTICK_SHUFFLES = 8
#: A narrower view cannot spare a second direction for each component.
_WIDE_VIEW = 20


@dataclass(frozen=True)
class Whitened:
    """Each view's whitened rows in the order of the components, after ``n_fixed`` other columns.

    Those are orthonormal: the nuisance's basis, and ``stride`` more for each component but the
    last. Of the ``count`` components, those beyond the ``rank`` get values of 0.
    """

    views: tuple[Array, Array]
    nuisance: Nuisance
    n_fixed: int
    stride: int
    rank: int
    count: int

    @classmethod
    def of(cls, rows: list[Array], nuisance: Nuisance, count: int) -> "Whitened":
        """Order the columns of rows from which the nuisance has been removed."""
        step = 1 if np.linalg.norm(rows[0]) >= np.linalg.norm(rows[1]) else -1
        (wide, narrow), stride = rows[::step], 1 if nuisance.families is None else 2
        rank = min(count, wide.shape[1], narrow.shape[1], -(-nuisance.n_free // stride))
        cross, chance = wide.T @ narrow, nuisance.by_chance(wide, narrow)
        axes = np.linalg.eigh(cross.T @ cross - narrow.T @ chance)[1][:, ::-1]
        earlier = axes[:, : max(rank - 1, 0)]
        parts = (
            (narrow @ earlier, wide @ np.linalg.qr(cross @ earlier, mode="complete")[0]),
            (wide @ (cross @ earlier) - chance @ earlier, narrow @ axes),
        )
        x, y = (
            np.hstack([np.linalg.qr(np.hstack([nuisance.basis, nuisance.split(fixed)]))[0], own])
            for fixed, own in parts[::step]
        )
        return cls((x, y), nuisance, x.shape[1] - rows[0].shape[1], stride, rank, count)

    @cached_property
    def values(self) -> Array:
        """The values of the rows as they are paired."""
        return self.permuted(np.arange(len(self.views[0])))

    def permuted(self, order: Array) -> Array:
        """Return, for each component, the largest value that is left with y's rows in an order."""
        products = self.views[0].T @ self.nuisance.strata.moved(self.views[1], order)
        found = np.zeros(self.count)
        for component in range(self.rank):
            fixed, free = self._parts(component)
            corner, x_side = products[fixed, fixed], products[free, fixed]
            # Each view's free columns first lose any part along its own fixed ones.
            x_part, y_part = (own[free, fixed] for own in self._overlaps)
            left, cosines, right = np.linalg.svd(corner)
            turn = ((x_side - x_part @ corner) @ right.T / (1 + cosines)) @ left.T
            y_side = products[fixed, free] - corner @ y_part.T
            lost = np.hstack([turn + x_part, x_side]) @ np.vstack([y_side, y_part.T])
            found[component] = _largest(products[free, free] - lost)
        return found

    def by_chance(self) -> Array:
        """Return those values under some uniformly drawn rotations of the rows.

        The rotations are always the same, so the result is a smooth function of the views' spectra.
        """
        found = np.zeros((_ROTATIONS, self.count))
        for component in range(self.rank):
            free, size = self._parts(component)[1], self.nuisance.n_free - self.stride * component
            spectra = (np.linalg.svd(view[:, free], compute_uv=False)[:size] for view in self.views)
            short, long = sorted(spectra, key=len)
            for number in range(_ROTATIONS):
                noise = np.random.default_rng(number).standard_normal((len(short), size))
                corner = np.linalg.qr(noise.T)[0][: len(long)]
                found[number, component] = _largest(long[:, None] * corner * short)
        return found

    def lengths(self, component: int) -> Array:
        """Return the rows' squared lengths in each view from a component on, with a mean of 1.

        A scale that is a whole group's does no harm unless confounds mix the groups.
        """
        if component >= self.rank:
            return np.zeros((2, 0))
        fixed, free = self._parts(component)
        shares = np.array([self.nuisance.free_shares(view[:, fixed]) for view in self.views])
        known = shares.all(axis=0)
        lengths = np.array([np.square(view[known, free]).sum(axis=1) for view in self.views])
        lengths /= shares[:, known]
        codes = self.nuisance.strata.codes[known] * (self.nuisance.basis.size == 0)
        totals = np.array([np.bincount(codes, own)[codes] for own in lengths], dtype=float)
        return lengths * np.bincount(codes)[codes] * reciprocal(totals)

    @cached_property
    def _overlaps(self) -> list[Array]:
        return [view.T @ view[:, : self.n_fixed] for view in self.views]

    def _parts(self, component: int) -> tuple[slice, slice]:
        n_fixed = self.nuisance.basis.shape[1] + self.stride * component
        return slice(n_fixed), slice(self.n_fixed + component, None)


def _largest(cross: Array) -> float:
    """Return the largest singular value, from the smaller Gram matrix."""
    gram = cross @ cross.T if len(cross) < cross.shape[1] else cross.T @ cross
    return float(np.sqrt(max(np.linalg.eigvalsh(gram)[-1], 0.0)))


def go_together(lengths: Array) -> bool:
    """Tell whether the rows that are long in X are long in y too.

    The values show a few such rows, and the ranks a tendency of all.
    """
    lengths = lengths.round(_DECIMALS)
    if not lengths.size or not np.ptp(lengths, axis=1).all():
        return False
    correlation = max(np.corrcoef(form)[0, 1] for form in (lengths, rankdata(lengths, axis=1)))
    return bool(correlation * lengths.shape[1] ** 0.5 > _SHARED_SCALE)


def sparse_problem(model: Any, data: PairedData) -> MultiviewProblem | None:
    """Return what a model asks of the search, or None if it keeps every column."""
    counts = [getattr(model, name, None) for name in ("n_nonzero_x", "n_nonzero_y")]
    widths = data.widths[0] - len(confounds_of(model)), data.widths[1]
    table = count_table(model.n_components_, counts, widths)
    if (table == widths).all():
        return None
    return MultiviewProblem(
        (model.k1_, model.k2_), model.scale, 1 - np.eye(2), 1, table, model.n_init, 0
    )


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
    for view, other, count in zip(rows, scores.T[::-1], problem.counts.max(axis=0), strict=True):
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
    counts, bound = problem.counts[[component]], 1.0
    problem = replace(problem, counts=counts)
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
