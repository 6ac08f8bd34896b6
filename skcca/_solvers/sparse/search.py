"""Components of a given number of columns a view, one after another."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._core.linalg import Array
from ..._core.memory import require_memory
from ..._core.scatter.protocol import Marginals, Scatter, ridge_unit
from ..._core.warn import progress_bar
from ..chance import HIGH, NEAR_ONE
from ..eigenproblem import Components, Eigenproblem
from ..held_out import RowCount
from ..multiview import dense
from ..regulariser import oas_ridge
from ..tuning import USUAL_SHARE, rare_columns, ridge_of_share
from ..whitening import Whitening
from .als import BlockUpdate, MultiStartALS, SparseView, WholeView
from .deflation import Deflation
from .starts import Starts, number_of_starts, strongest_columns

#: Starts run in batches, whose weights together have at most this many values, or so few starts.
_BATCH_VALUES, _SMALLEST_BATCH = 10**6, 10
#: Matrices of a support's size squared that are alive at once.
_SQUARE_COPIES = 100
#: Against class labels, "auto" multiplies the load by this and squares it once more, which steadies
#: the choice at no cost in error. ``doc/benchmarks/sparse_weights.rst`` has the sweep.
_LABELS_SCALE = 6.0


def selection_cost(width: int, count: int) -> float:
    """Return about the logarithm of the number of ways to choose ``count`` columns."""
    return float(count * np.log(width / count))


def sparse_ridge(scatter: Scatter, view: int, k: str, count: int, for_labels: bool) -> float:
    """Return a ridge for ``count`` chosen columns, which tends to a whole view's as they grow.

    ``doc/methods/sparse.rst`` gives the reason.
    """
    whole = ridge_of_share(scatter, view, USUAL_SHARE) if k == "auto" else oas_ridge(scatter, view)
    diagonal, samples = scatter.marginals.diagonals[view], scatter.marginals.samples
    if count >= (width := int(np.count_nonzero(diagonal))):
        return whole
    typical = float(diagonal @ ridge_unit(scatter.marginals, view) ** 2) / width
    n_rows = RowCount.of(scatter).effective + 1 if k == "auto" else samples.counted_rows
    load = (count + 2 * selection_cost(width, count)) / n_rows
    kept = 1 / (1 + ((_LABELS_SCALE * load) ** 4 if for_labels and k == "auto" else load**2))
    gains = kept, 1 / (1 + whole / typical)
    return typical * (1 / float(np.average(gains, weights=(width - count, count))) - 1)


def is_selective(marginals: Marginals, counts: Array) -> bool:
    """Tell whether any count leaves out a column that varies."""
    return bool((counts < list(map(np.count_nonzero, marginals.diagonals))).any())


@dataclass(frozen=True)
class SparseSearch:
    """Runs ``n_init`` starts for each component. ``seed`` only samples very wide views."""

    eigen: Eigenproblem[Scatter]
    n_init: int | str
    seed: int
    als: type[MultiStartALS] = MultiStartALS

    def solve(self, counts: Array) -> Components:
        """Return a component for each row of ``counts``, until no covariance is left."""
        scatter, widths = self.eigen.scatter, self.eigen.scatter.marginals.widths
        counts = np.where(counts < list(map(len, self._live)), counts, 0)
        whole = np.compress((counts == 0).any(axis=0), widths).tolist()
        dense.require_room(scatter, whole, len(counts))
        require_memory(
            8.0 * _SQUARE_COPIES * float(counts.max()) ** 2,
            f"Choosing {counts.max():,} columns of a view",
            "Keep fewer columns, or all of them.",
        )
        weights, values = [np.zeros((width, 0)) for width in widths], np.zeros(0)
        by_chance = sampled = False
        for sizes in counts.tolist():
            found = self._next(Deflation.of(scatter, weights), sizes)
            if not found.values.size:
                break
            by_chance = by_chance or self._is_by_chance(found, sizes)
            weights = list(map(np.hstack, zip(weights, found.weights, strict=True)))
            values, sampled = np.append(values, found.values), sampled or found.sampled
        return Components(weights, values, sampled=sampled, by_chance=by_chance)

    def starts(self, earlier: Deflation, count: int) -> Starts:
        """Return the columns from which to seek the next component."""
        return strongest_columns(self.eigen, earlier, count, self.seed)

    @cached_property
    def _live(self) -> list[Array]:
        return list(map(np.flatnonzero, self.eigen.diagonals))

    @cached_property
    def _whitenings(self) -> dict[int, Whitening]:
        return {}

    def _whitening(self, view: int) -> Whitening:
        if view not in self._whitenings:
            self._whitenings[view] = dense.whitened(self.eigen, self.eigen.scatter, view)
        return self._whitenings[view]

    def _is_by_chance(self, found: Components, counts: Sequence[int]) -> bool:
        """Tell whether two views correlate as highly as the best choice in noise would.

        The chance level here is only a bound, so it counts if it is as good as 1. It is 1 for
        scores that rest on rare columns.
        """
        scatter, weights = self.eigen.scatter, found.weights
        products, n_rows = scatter.products(weights), scatter.marginals.samples.n_rows
        df = [hat.sum() for hat in found.hats]
        costs = [
            used + 2 * selection_cost(len(live), count) if count else used
            for used, count, live in zip(df, counts, self._live, strict=True)
        ]
        for a, b in self.eigen.linked_pairs():
            first, second, cross = (
                np.vdot(weights[i], products[i][j]) for i, j in ((a, a), (b, b), (a, b))
            )
            level = -np.expm1(-(costs[a] + costs[b]) / max(n_rows - df[a] - df[b], 1))
            if level > NEAR_ONE**2 and cross**2 > NEAR_ONE**2 * first * second:
                return True
            are_rare = (_rests_on_rare(scatter.marginals, view, weights[view]) for view in (a, b))
            if cross**2 > HIGH**2 * first * second and all(are_rare):
                return True
        return False

    def _next(self, earlier: Deflation, counts: Sequence[int]) -> Components:
        """Choose columns where a count is above 0, and solve exactly on those."""
        eigen, widths = self.eigen, self.eigen.scatter.marginals.widths
        columns, sampled = list(map(np.arange, widths)), False
        if any(counts):
            n_starts = number_of_starts(self.n_init, eigen.scatter.marginals.samples)
            starts = self.starts(earlier, n_starts)
            chosen, sampled = self._best_supports(earlier, counts, starts), starts.share < 1
            columns = [chosen[a] if counts[a] else columns[a] for a in eigen.views]
        scatter = eigen.scatter.restricted(columns)
        views = [
            dense.whitened(eigen, scatter, view) if count else self._whitening(view)
            for view, count in enumerate(counts)
        ]
        found = dense.leading(eigen, scatter, views, earlier.restricted(columns), 1)
        weights = [np.zeros((width, len(found.values))) for width in widths]
        for wide, kept, part in zip(weights, columns, found.weights, strict=True):
            wide[kept] = part
        return found._replace(weights=weights, sampled=sampled)

    def _best_supports(
        self, earlier: Deflation, counts: Sequence[int], starts: Starts
    ) -> list[Array]:
        eigen, views = self.eigen, list[BlockUpdate]()
        for view in eigen.views:
            cost = earlier.cost(view)
            if counts[view]:
                views.append(SparseView(eigen, view, cost))
            else:
                views.append(WholeView(dense.Axes.of(self._whitening(view), cost)))
        size = max(_BATCH_VALUES // sum(eigen.scatter.marginals.widths), _SMALLEST_BATCH)
        n_batches = -(-len(starts.views) // size)
        batches = (
            starts._replace(
                views=starts.views[batch::n_batches], columns=starts.columns[batch::n_batches]
            )
            for batch in range(n_batches)
        )
        results = []
        with progress_bar("Choosing columns", n_batches) as bar:
            for batch in batches:
                results.append(self.als(eigen, earlier, views, batch).run(counts))
                bar.update()
        return max(results, key=lambda result: result[0])[1]


def _rests_on_rare(marginals: Marginals, view: int, weights: Array) -> bool:
    parts = marginals.diagonals[view] * np.square(weights[:, 0])
    return bool(2 * parts[rare_columns(marginals, view)].sum() > parts.sum())
