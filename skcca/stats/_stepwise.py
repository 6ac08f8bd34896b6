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
from .._core.matrices import column_extremes, take_columns, to_dense
from .._core.memory import require_memory
from .._core.rows import joined
from .._core.scatter import DenseScatter, Marginals, RowScatter, Scale, Scatter
from .._inputs.arrays import PairedData
from .._inspection import confounds_of, ridge_scales
from .._multiview.solve import MultiviewProblem
from .._multiview.views import count_table
from ._exchangeability import ROUNDING_TOL, Nuisance, PermutationScheme
from ._utils import unit_columns

#: Rows share a scale if their squared norms in X and y correlate by this many standard errors.
_SHARED_SCALE = 2.0
#: Squared norms that agree to this many decimals are equal.
_DECIMALS = 9
#: The rotations, or for sparse weights the permutations, that estimate the null moments.
_N_ROTATIONS, _N_PERMUTATIONS = 24, 8
#: Copies of the dense rows that are alive at once.
_COPIES = 5
#: A view needs this many columns for a dense score to be removed along with each sparse one.
_WIDE_VIEW = 20


@dataclass(frozen=True)
class DenseStatistic:
    """The largest singular value of the whitened cross-product, without earlier components.

    Each of ``views`` has ``n_fixed`` orthonormal columns to regress out, and then the whitened
    columns in the order of the components. The former are the nuisance's basis, and ``stride``
    columns of scores for each component but the last. Of the ``count`` components, those beyond
    the ``rank`` get a statistic of 0.
    """

    views: tuple[Array, Array]
    nuisance: Nuisance
    n_fixed: int
    stride: int
    rank: int
    count: int

    @classmethod
    def of(cls, rows: list[Array], nuisance: Nuisance, count: int) -> "DenseStatistic":
        """Order the columns of rows from which the nuisance has been removed."""
        step = 1 if np.linalg.norm(rows[0]) >= np.linalg.norm(rows[1]) else -1
        (wide, narrow), stride = rows[::step], 1 if nuisance.families is None else 2
        rank = min(count, wide.shape[1], narrow.shape[1], -(-nuisance.residual_df // stride))
        cross, expected = wide.T @ narrow, nuisance.null_expectation(wide, narrow)
        # Subtracting the null expectation keeps the axes from following the narrow view's variance.
        axes = np.linalg.eigh(cross.T @ cross - narrow.T @ expected)[1][:, ::-1]
        earlier = axes[:, : max(rank - 1, 0)]
        parts = (
            (narrow @ earlier, wide @ np.linalg.qr(cross @ earlier, mode="complete")[0]),
            (wide @ (cross @ earlier) - expected @ earlier, narrow @ axes),
        )
        x, y = (
            np.hstack([np.linalg.qr(np.hstack([nuisance.basis, nuisance.split(fixed)]))[0], free])
            for fixed, free in parts[::step]
        )
        return cls((x, y), nuisance, x.shape[1] - rows[0].shape[1], stride, rank, count)

    @cached_property
    def values(self) -> Array:
        """Each component's statistic on the unpermuted rows."""
        return self.permuted(np.arange(len(self.views[0])))

    def permuted(self, order: Array) -> Array:
        """Return each component's statistic, with y's rows permuted by ``order``."""
        products = self.views[0].T @ self.nuisance.strata.permuted(self.views[1], order)
        statistics = np.zeros(self.count)
        for component in range(self.rank):
            fixed, free = self._parts(component)
            corner, x_side = products[fixed, fixed], products[free, fixed]
            # Regress each view's free columns on its fixed ones. Then apply the rotation of
            # Nuisance.permuted to the cross-product, which saves forming the rotated rows.
            x_part, y_part = (overlap[free, fixed] for overlap in self._overlaps)
            left, cosines, right = np.linalg.svd(corner)
            rotation = ((x_side - x_part @ corner) @ right.T / (1 + cosines)) @ left.T
            y_side = products[fixed, free] - corner @ y_part.T
            correction = np.hstack([rotation + x_part, x_side]) @ np.vstack([y_side, y_part.T])
            statistics[component] = _spectral_norm(products[free, free] - correction)
        return statistics

    def null_sample(self) -> Array:
        """Return the statistics under uniformly drawn rotations of the rows, as in a rotation test.

        The rotations are always the same, so the result is a smooth function of the views' spectra.
        """
        statistics = np.zeros((_N_ROTATIONS, self.count))
        for component in range(self.rank):
            free, size = (
                self._parts(component)[1],
                self.nuisance.residual_df - self.stride * component,
            )
            spectra = (np.linalg.svd(view[:, free], compute_uv=False)[:size] for view in self.views)
            short, long = sorted(spectra, key=len)
            for number in range(_N_ROTATIONS):
                noise = np.random.default_rng(number).standard_normal((len(short), size))
                corner = np.linalg.qr(noise.T)[0][: len(long)]
                statistics[number, component] = _spectral_norm(long[:, None] * corner * short)
        return statistics

    def row_norms(self, component: int) -> Array:
        """Return the rows' squared norms in each view from a component on, with a mean of 1.

        They are corrected for leverage. A scale that a whole stratum shares does no harm, and is
        divided out, unless confounds mix the strata.
        """
        if component >= self.rank:
            return np.zeros((2, 0))
        fixed, free = self._parts(component)
        shares = np.array([self.nuisance.residual_shares(view[:, fixed]) for view in self.views])
        known = shares.all(axis=0)
        norms = np.array([np.square(view[known, free]).sum(axis=1) for view in self.views])
        norms /= shares[:, known]
        codes = self.nuisance.strata.codes[known] * (self.nuisance.basis.size == 0)
        totals = np.array(
            [np.bincount(codes, view_norms)[codes] for view_norms in norms], dtype=float
        )
        return norms * np.bincount(codes)[codes] * reciprocal(totals)

    @cached_property
    def _overlaps(self) -> list[Array]:
        return [view.T @ view[:, : self.n_fixed] for view in self.views]

    def _parts(self, component: int) -> tuple[slice, slice]:
        """Return the columns that are regressed out for a component, and those that are tested."""
        n_fixed = self.nuisance.basis.shape[1] + self.stride * component
        return slice(n_fixed), slice(self.n_fixed + component, None)


def _spectral_norm(cross: Array) -> float:
    """Return the largest singular value, from the smaller Gram matrix."""
    gram = cross @ cross.T if len(cross) < cross.shape[1] else cross.T @ cross
    return float(np.sqrt(max(np.linalg.eigvalsh(gram)[-1], 0.0)))


def share_a_scale(norms: Array) -> bool:
    """Tell whether the rows' squared norms in X correlate with those in y.

    Pearson's correlation detects a few shared outliers, and Spearman's a tendency of all rows.
    """
    norms = norms.round(_DECIMALS)
    if not norms.size or not np.ptp(norms, axis=1).all():
        return False
    correlation = max(np.corrcoef(pair)[0, 1] for pair in (norms, rankdata(norms, axis=1)))
    return bool(correlation * norms.shape[1] ** 0.5 > _SHARED_SCALE)


def sparse_problem(model: Any, data: PairedData) -> MultiviewProblem | None:
    """Return the sparse problem that a model solves, or None if it keeps every column."""
    counts = [getattr(model, name, None) for name in ("n_nonzero_x", "n_nonzero_y")]
    widths = data.widths[0] - len(confounds_of(model)), data.widths[1]
    table = count_table(model.n_components_, counts, widths)
    if all(row == widths for row in table):
        return None
    return MultiviewProblem(1, (model.k1_, model.k2_), ridge_scales(model), table, model.n_init)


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
    return [_residuals(nuisance, rows - rows[0]) for rows in dense]


@dataclass(frozen=True)
class SparseStatistic:
    """The best sparse correlation without earlier components.

    Selecting columns uses y, so every permutation repeats the search. ``nuisances`` has what is
    regressed out for each component. ``observed`` has a row of the components' statistics and a row
    of their correlations, without permutation.
    """

    views: Sequence[Array]
    nuisances: tuple[Nuisance, ...]
    problem: MultiviewProblem
    scheme: PermutationScheme
    observed: Array

    @classmethod
    def of(
        cls,
        views: Sequence[Array],
        nuisance: Nuisance,
        problem: MultiviewProblem,
        scheme: PermutationScheme,
        count: int,
    ) -> "SparseStatistic":
        """Find ``count`` components, each orthogonal to the earlier ones' scores in both views."""
        nuisances, found = [], np.zeros((2, count))
        for component in range(count):
            nuisances.append(nuisance)
            rows = [_residuals(nuisance, view) for view in views]
            value, scores = _search(rows, problem, component)
            found[:, component] = value, scores[:, 0] @ scores[:, 1]
            nuisance = nuisance.extended(np.hstack([scores, *_dense_scores(rows, scores, problem)]))
        return cls(views, tuple(nuisances), problem, scheme, found)

    @property
    def values(self) -> Array:
        """Each component's statistic on the unpermuted rows."""
        return self.observed[0]

    def permuted(self, order: Array) -> Array:
        """Return each component's statistic, with y's rows permuted by ``order``."""
        statistics = np.zeros(len(self.nuisances))
        for component, nuisance in enumerate(self.nuisances):
            x, y = (_residuals(nuisance, view) for view in self.views)
            statistics[component] = _search(
                [x, nuisance.permuted(y, order)], self.problem, component
            )[0]
        return statistics

    def null_sample(self) -> Array:
        """Return the statistics under a few permutations, which are always the same."""
        return np.array([self.permuted(self.scheme.order(0, n)) for n in range(_N_PERMUTATIONS)])


def _dense_scores(
    rows: Sequence[Array], scores: Array, problem: MultiviewProblem
) -> Iterator[Array]:
    """Yield a component's score from all the columns, for each wide view with sparse weights.

    A few columns capture only part of a factor that many share. Unless this score is removed too,
    other columns of the same factor would be significant as the next component.
    """
    assert problem.counts is not None
    for view, other, count in zip(
        rows, scores.T[::-1], np.max(problem.counts, axis=0), strict=True
    ):
        if view.shape[1] >= max(_WIDE_VIEW, count + 1):
            weights = other @ view * reciprocal(column_dot(view, view))
            yield unit_columns(view @ weights[:, None])


def _residuals(nuisance: Nuisance, rows: Array) -> Array:
    """Return residuals, with exact zeros for the columns of which nothing is left."""
    left = nuisance.removed_from(rows)
    return left * (column_dot(left, left) > ROUNDING_TOL * column_dot(rows, rows))


def _search(
    rows: Sequence[Array], problem: MultiviewProblem, component: int
) -> tuple[float, Array]:
    """Return the best objective, relative to its upper bound, and both scores with unit norm."""
    if not all(map(np.any, rows)):
        return 0.0, np.zeros((len(rows[0]), 2))
    assert problem.counts is not None
    counts, bound = (problem.counts[component],), 1.0
    problem = replace(problem, counts=counts)
    eigen, found = problem.solve(_scatter(rows, problem.scales))
    diagonals = eigen.scatter.marginals.diagonals
    if not found.values.size:
        return 0.0, np.zeros((len(rows[0]), 2))
    for regulariser, diagonal, count in zip(eigen.regularisers, diagonals, counts[0], strict=True):
        largest = np.sort(diagonal * reciprocal(regulariser.penalty))[-count:].sum()
        bound /= regulariser.gain + float(reciprocal(largest))
    scores = np.hstack(list(map(np.matmul, rows, found.weights)))
    return float(found.values[0] / bound**0.5), unit_columns(scores)


def _scatter(rows: Sequence[Array], scales: tuple[Scale, ...]) -> Scatter:
    """Return the scatter of residuals, which must not be centred again."""
    n_rows, means = len(rows[0]), tuple(np.zeros(view.shape[1]) for view in rows)
    diagonals = tuple(column_dot(view, view) for view in rows)
    samples, extremes = (
        SampleCount(n_rows, float(n_rows)),
        tuple(column_extremes([v]) for v in rows),
    )
    marginals = Marginals(samples, means, diagonals, (EPS, EPS), extremes=extremes, scales=scales)
    if n_rows < sum(marginals.widths):
        return RowScatter(marginals, tuple(map(Centered, rows, means)), np.ones(n_rows))
    both = np.hstack(rows)
    return DenseScatter(marginals, both.T @ both)
