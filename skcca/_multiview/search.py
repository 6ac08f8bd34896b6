"""Components of a given number of columns a view, one after another, and where to start each.

Where columns outnumber rows, the leading dense component is noise, and so is what remains of it
after thresholding. A few columns of a sparse pair still stand out by their single correlations.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse

from .._base.diagnostics import HIGH, NEAR_ONE
from .._base.held_out import RowCount
from .._core.column_stats import SampleCount
from .._core.linalg import Array, inverse_root
from .._core.memory import require_memory
from .._core.scatter import Marginals, Scatter, ridge_unit
from .._core.warn import progress_bar
from .._ridge.problem import Components, Eigenproblem, oas_ridge
from .._ridge.tuning import USUAL_SHARE, rare_columns, ridge_of_share
from .._ridge.whitening import Whitening
from .als import BlockUpdate, MultiStartALS, SparseView, Starts, WholeView
from .deflation import Deflation
from .eigensolvers import ShortenedAxes, leading_components, require_joint_room, whitened

#: Starts run in batches, whose weights together have at most this many values, or so few starts.
_BATCH_VALUES, _SMALLEST_BATCH = 10**6, 10
#: Matrices of a support's size squared that are alive at once.
_SQUARE_COPIES = 100
#: Against class labels, "auto" multiplies the load by this and squares it once more, which steadies
#: the choice at no cost in error. ``doc/benchmarks/sparse_weights.rst`` has the sweep.
_LABELS_SCALE = 6.0
#: Correlations are formed for this many columns of each view at a time.
_TILE = 768
#: By default there is a start for each row, within these limits.
_FEWEST_STARTS, _MOST_STARTS = 30, 300
#: Each start pays for looking at this many pairs of columns, as if there were at least the most.
_PAIRS_A_START = 10**7
#: A column's strength sums the eighth powers of its correlations, so a few large ones decide.
_SQUARINGS = 3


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
        require_joint_room(scatter, whole, len(counts))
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
            self._whitenings[view] = whitened(self.eigen, self.eigen.scatter, view)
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
            whitened(eigen, scatter, view) if count else self._whitening(view)
            for view, count in enumerate(counts)
        ]
        found = leading_components(eigen, scatter, views, earlier.restricted(columns), 1)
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
                views.append(WholeView(ShortenedAxes.of(self._whitening(view), cost)))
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


def number_of_starts(n_init: int | str, samples: SampleCount) -> int:
    """Read ``n_init``. In few rows, only a signal that the first few starts reach beats noise."""
    if isinstance(n_init, str):
        return int(np.clip(round(samples.counted_rows), _FEWEST_STARTS, _MOST_STARTS))
    return n_init


def strongest_columns(
    eigen: Eigenproblem[Scatter],
    earlier: Deflation,
    count: int,
    seed: int,
    diagonals: Sequence[Array] = (),
) -> Starts:
    """Return up to ``count`` columns. If there are too many pairs, ``seed`` samples them.

    Correlations are relative to the eigenproblem's ``diagonals``, unless others are given.
    """
    live = list(map(np.flatnonzero, eigen.diagonals))
    units = list(map(inverse_root, diagonals or eigen.diagonals))
    pairs, rng = eigen.linked_pairs(), np.random.default_rng(seed)
    n_pairs = sum(len(live[a]) * len(live[b]) for a, b in pairs)
    share = min(max(count, _MOST_STARTS) * _PAIRS_A_START / n_pairs, 1.0)
    strengths = [np.zeros(len(unit)) for unit in units]
    for a, b in pairs:
        correlations = _correlations(eigen, earlier, units, a, b)
        sample = np.sort(rng.permutation(live[a])[: int(np.ceil(share * len(live[a])))])
        link = (eigen.links[a, b] / eigen.links.max()) ** 2**_SQUARINGS
        for rows, columns in product(_tiles(sample), _tiles(live[b])):
            tile = correlations(rows, columns)
            for _ in range(_SQUARINGS):
                np.square(tile, out=tile)
            strengths[a][rows] += link * (tile @ np.ones(len(columns), tile.dtype)).astype(float)
            strengths[b][columns] += link * (np.ones(len(rows), tile.dtype) @ tile).astype(float)

    strengths = [values[columns] for values, columns in zip(strengths, live, strict=True)]
    best = np.argsort(-np.concatenate(strengths), kind="stable")[:count]
    return Starts(
        np.repeat(eigen.views, list(map(len, live)))[best],
        np.concatenate(live)[best],
        share,
        [int(columns[values.argmax()]) for values, columns in zip(strengths, live, strict=True)],
        np.argsort([-values.max() for values in strengths], kind="stable").tolist(),
    )


def _correlations(
    eigen: Eigenproblem[Scatter], earlier: Deflation, units: Sequence[Array], a: int, b: int
) -> Callable[[Array, Array], Array]:
    """Return the map from some columns of two views to a new tile of what is left of ``S[a, b]``.

    Few dense rows give it in one product, for which single precision is enough.
    """
    (left, right), few = earlier.explained(a, b), eigen.scatter.few_rows()
    if few and not any(sparse.issparse(few[0][view].data) for view in (a, b)):
        first, second = (
            np.hstack([few[0][view].data.T * np.sqrt(few[1]), part]) * units[view][:, None]
            for view, part in ((a, -left), (b, right))
        )
        first, second = first.astype(np.float32), second.astype(np.float32)
        return lambda rows, columns: first[rows] @ second[columns].T

    def from_blocks(rows: Array, columns: Array) -> Array:
        tile = eigen.scatter.restricted([rows, columns], [a, b]).block(0, 1)
        tile = (tile - left[rows] @ right[columns].T if left.size else tile) * units[b][columns]
        tile *= units[a][rows, None]
        return tile

    return from_blocks


def _tiles(columns: Array) -> list[Array]:
    return np.array_split(columns, -(-len(columns) // _TILE))
