"""The "auto" ridge: the one whose pairs are expected to correlate best on new rows.

Each view's ridge is a share of its total variance, and one share serves all the views.
``doc/methods/tuning.rst`` gives the reasons, and ``doc/benchmarks/predictions.rst`` the sweeps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Generic, TypeVar

import numpy as np

from .._base.held_out import SHARES, USUAL_PLACE, RowCount, discounted, held_out_correlations
from .._core.linalg import Array, inverse_root
from .._core.scatter import Marginals, Scatter, ranges, ridge_unit
from .._core.spectrum import (
    Spectrum,
    Tridiagonal,
    is_graded,
    reduced,
    solve_bidiagonal,
    view_spectrum,
)
from .problem import LEAST_RIDGE_GAIN, RidgeChoice, linked_pairs, with_oas

#: The block Krylov space has this many blocks, of so many more columns than there are pairs.
_DEPTH, _SPARE = 8, 2
#: Up to this width, NumPy's eigendecomposition is faster than waking SciPy's threads.
_LARGE = 1500

Axes = Spectrum | Tridiagonal
_AxesT = TypeVar("_AxesT", bound=Axes, covariant=True)
USUAL_SHARE = float(SHARES[USUAL_PLACE])
#: The share where there is no estimate.
CAUTIOUS_SHARE = 1.0
#: A view with up to this many axes is always decomposed for the search.
_MOST_AXES = 2048
#: A ridge is judged by this many pairs at most.
_MOST_PAIRS = 10
#: All ridges below this share of the least eigenvalue give the same model.
_NEGLIGIBLE = 0.01
#: Estimates that differ by less than this are equal.
_ROUNDING = 1e-9
#: A ridge must be this many times what rounding has done to the eigenvalues that are kept.
_RESOLVED = 100.0
#: A column is rare if one row holds this share of its scatter, and this many times the square that
#: the most extreme of as many normal values would have.
_RARE_SHARE, _RARE_EXCESS = 0.2, 2.0
#: Against those, the ridge is at least this many times what one extreme row adds to a column.
_RARE_ROWS = 2.0


@dataclass(frozen=True)
class RidgePath(Generic[_AxesT]):
    """Views in coordinates in which every ridge is cheap to add."""

    scatter: Scatter
    spectra: Sequence[_AxesT]
    rows: RowCount
    _crosses: dict[tuple[int, int], Array] = field(default_factory=dict)

    @staticmethod
    def of(scatter: Scatter, ridges: Sequence[RidgeChoice]) -> "RidgePath[Spectrum]":
        """Find each view's principal axes for its ridge, which is a number or "auto"."""
        spectra = [_spectrum(scatter, view, k) for view, k in enumerate(ridges)]
        return RidgePath(scatter, spectra, RowCount.of(scatter))

    @staticmethod
    def for_search(
        scatter: Scatter, ridges: Sequence[RidgeChoice], by_axes: Sequence[int] = ()
    ) -> "RidgePath[Axes]":
        """Only make a large view tridiagonal, unless it is one that is wanted ``by_axes``."""
        marginals, few, spectra = scatter.marginals, scatter.few_rows(), list[Axes]()
        for view, (k, width) in enumerate(zip(ridges, marginals.widths, strict=True)):
            if (
                k == "auto"
                and view not in by_axes
                and _LARGE < width <= (len(few[1]) if few else width)
            ):
                unit = ridge_unit(marginals, view)
                if not is_graded(marginals.diagonals[view] * unit**2, 0.0):
                    spectra.append(Tridiagonal.of(scatter.block(view, view), unit))
                    continue
            spectra.append(_spectrum(scatter, view, k))
        return RidgePath(scatter, spectra, RowCount.of(scatter))

    def cross(self, a: int, b: int) -> Array:
        """Return the scatter of view ``a``'s coordinates with view ``b``'s."""
        if (a, b) not in self._crosses:
            self._crosses[a, b] = reduced(self.scatter, self.spectra, a, b)
        return self._crosses[a, b]

    def correlations(self, a: int, b: int, ridges: Array, n_pairs: int) -> Array:
        """Estimate two views' leading held-out correlations, for each row of ridges."""
        x, y = (_Whiteners(self.spectra[view], ridges[:, view]) for view in (a, b))
        left, singular, right = _leading_pairs(x, self.cross(a, b), y, n_pairs)
        squares = x.axes.squares(x.weights(left)), y.axes.squares(y.weights(right))
        return held_out_correlations((x.hats, y.hats), singular, squares, self.rows)


def _spectrum(scatter: Scatter, view: int, k: RidgeChoice) -> Spectrum:
    return view_spectrum(scatter, view, 0.0 if isinstance(k, str) else k or None)


class _Whiteners:
    """A view's ``W``, with ``W.T @ (S + k I) @ W = I``, for each of some ridges.

    They act on arrays of shape (ridges, vectors, coordinates).
    """

    def __init__(self, axes: Axes, ridges: Array) -> None:
        ridges = np.minimum(ridges, axes.values[0] / LEAST_RIDGE_GAIN)
        inverses = 1 / (axes.values + ridges[:, None])
        self.axes, self.hats = axes, axes.values * inverses
        self._roots = np.sqrt(inverses)[:, None]
        self._factors = (
            [axes.factor(1.0, k) for k in ridges] if isinstance(axes, Tridiagonal) else []
        )

    def weights(self, vectors: Array) -> Array:
        """Multiply by ``W``."""
        return self._solved(vectors, True) if self._factors else self._roots * vectors

    def whitened(self, vectors: Array) -> Array:
        """Multiply by ``W.T``."""
        return self._solved(vectors, False) if self._factors else self._roots * vectors

    def _solved(self, vectors: Array, transposed: bool) -> Array:
        parts = np.broadcast_to(vectors, (len(self._factors), *vectors.shape[-2:]))
        pairs = zip(self._factors, parts, strict=True)
        return np.array([solve_bidiagonal(factor, part.T, transposed).T for factor, part in pairs])


def _leading_pairs(
    x: _Whiteners, cross: Array, y: _Whiteners, count: int
) -> tuple[Array, Array, Array]:
    """Return the leading SVD of the whitened ``cross`` for each pair of ridges. Vectors are rows.

    A large matrix gets the block Krylov method (Musco and Musco, 2015), on all the ridges at once.
    """
    if len(cross) < cross.shape[1]:
        return _leading_pairs(y, cross.T, x, count)[::-1]

    def times(left: _Whiteners, matrix: Array, right: _Whiteners, blocks: Array) -> Array:
        weights = right.weights(blocks)
        flat = weights.reshape(-1, matrix.shape[1]) @ matrix.T
        return left.whitened(flat.reshape(*weights.shape[:2], -1))

    size, width = count + _SPARE, cross.shape[1]
    if width <= _DEPTH * size:
        basis = np.eye(width)
        images = times(x, cross, y, basis)
    else:
        basis = np.empty((len(x.hats), _DEPTH * size, width))
        images = np.empty((*basis.shape[:2], len(cross)))
        image = np.random.default_rng(0).standard_normal((size, len(cross)))
        for start in range(0, _DEPTH * size, size):
            block, known = times(y, cross.T, x, image), basis[:, :start]
            for _ in range(2):  # the second round removes what rounding left of the known blocks
                block = _orthonormal(block - block @ known.swapaxes(1, 2) @ known)
            basis[:, start : start + size] = block
            image = images[:, start : start + size] = times(x, cross, y, block)
    squares, mixes = np.linalg.eigh(images @ images.swapaxes(1, 2))
    squares, mixes = squares[:, : -count - 1 : -1], mixes[:, :, : -count - 1 : -1].swapaxes(1, 2)
    inverses = inverse_root(squares)
    return inverses[:, :, None] * (mixes @ images), squares * inverses, mixes @ basis


def _orthonormal(blocks: Array) -> Array:
    return np.linalg.qr(blocks.swapaxes(1, 2))[0].swapaxes(1, 2)


def best_ridges(
    path: RidgePath[Any],
    ridges: Sequence[RidgeChoice],
    design: Array,
    n_components: int | None,
    columns: Marginals | None = None,
) -> list[float]:
    """Choose each "auto" ridge by the one-standard-error rule, over the pairs that are linked.

    If the path is that of a subspace, give the marginals of the ``columns`` themselves.
    """
    if "auto" not in ridges:
        return list(map(float, ridges))
    shares, grid = candidates(path, ridges)
    links, n_pairs = linked_pairs(design), min(n_components or _MOST_PAIRS, _MOST_PAIRS)
    ranks = [len(spectrum.values) for spectrum in path.spectra]
    # A pair of rare columns does harm only by taking a real pair's place.
    with_choice = [(a, b) for a, b in links if min(ranks[a], ranks[b]) > n_pairs]
    # A model that keeps every pair also predicts from those, so it needs more of a guard.
    guard = USUAL_SHARE if n_components else CAUTIOUS_SHARE
    least = least_share(columns or path.scatter.marginals, with_choice, path.rows, guard)
    kept = shares >= min(least, shares[-1])
    shares, grid = shares[kept], grid[kept]
    found = [path.correlations(a, b, grid, n_pairs) for a, b in links]
    weights = np.repeat([design[link] for link in links], [part.shape[1] for part in found])
    quality = np.sqrt(np.square(np.concatenate(found, axis=1)) @ weights / weights.sum())
    hats = [
        axes.values / (axes.values + k[:, None])
        for axes, k in zip(path.spectra, grid.T, strict=True)
    ]
    quality = discounted(quality, hats, path.rows, len(weights))
    best = float(quality.max())
    error = (1 - best**2) / (path.rows.effective * len(weights)) ** 0.5
    order = by_preference(shares)
    return list(map(float, grid[order[(quality[order] >= best - error - _ROUNDING).argmax()]]))


def candidates(path: RidgePath[Any], ridges: Sequence[RidgeChoice]) -> tuple[Array, Array]:
    """Return the shares that give different models, and for each a row of the views' ridges."""
    grid, first, resolved = np.empty((len(SHARES), len(ridges))), USUAL_PLACE, 0
    for view, (k, spectrum) in enumerate(zip(ridges, path.spectra, strict=True)):
        if not isinstance(k, str):
            grid[:, view] = k
            continue
        grid[:, view] = SHARES * total_variance(path.scatter.marginals, view, path.rows)
        bounds = _NEGLIGIBLE * spectrum.values[-1], _RESOLVED * getattr(spectrum, "noise", 0.0)
        n_negligible, n_unresolved = grid[:, view].searchsorted(bounds).tolist()
        first, resolved = min(first, n_negligible - 1), max(resolved, n_unresolved)
    first = min(max(first, resolved), len(SHARES) - 1)
    return SHARES[first:], grid[first:]


def by_preference(shares: Array) -> Array:
    """Return the places of some shares, from the nearest to the usual one, and the larger first."""
    return np.argsort(abs(np.log10(shares / USUAL_SHARE) - 0.1))


def is_cheap_to_tune(scatter: Scatter) -> bool:
    """Tell whether the views are small enough to decompose, even for an iterative solver."""
    n_rows = scatter.marginals.samples.n_rows if scatter.few_rows() else np.inf
    return bool(min(max(map(np.count_nonzero, scatter.marginals.diagonals)), n_rows) <= _MOST_AXES)


def is_worth_tuning(scatter: Scatter) -> bool:
    """Tell that, or whether only dense views are large. Iterating would save little on those."""
    large = (
        a for a, d in enumerate(scatter.marginals.diagonals) if np.count_nonzero(d) > _MOST_AXES
    )
    return is_cheap_to_tune(scatter) or all(map(scatter.is_dense, large))


def ridges_for_iteration(
    scatter: Scatter, ridges: Sequence[RidgeChoice], design: Array, n_components: int | None
) -> list[float]:
    """Return the ridges as numbers, which are tuned only if that is cheap."""
    ridges = with_oas(scatter, ridges)
    if "auto" in ridges and is_cheap_to_tune(scatter):
        return best_ridges(RidgePath.for_search(scatter, ridges), ridges, design, n_components)
    return [
        ridge_of_share(scatter, view, CAUTIOUS_SHARE) if isinstance(k, str) else k
        for view, k in enumerate(ridges)
    ]


def ridge_of_share(scatter: Scatter, view: int, share: float) -> float:
    """Return the ridge that is some share of a view's total variance."""
    return share * total_variance(scatter.marginals, view, RowCount.of(scatter))


def total_variance(marginals: Marginals, view: int, rows: RowCount) -> float:
    """Return the scatter that a row adds to a view, in the units of its ridge."""
    return float(marginals.diagonals[view] @ ridge_unit(marginals, view) ** 2 / rows.effective)


def least_share(
    marginals: Marginals,
    links: Sequence[tuple[int, int]],
    rows: RowCount,
    at_least: float,
) -> float:
    """Return 0, or if two linked views have rare columns, a share of ``at_least`` so much.

    One row that two of those share makes them correlate, and the estimate would believe it.
    """
    rare = cache(partial(rare_columns, marginals))
    views = {view for a, b in links if rare(a).any() and rare(b).any() for view in (a, b)}
    shares = (
        np.median((_peaks(marginals, view) * ridge_unit(marginals, view))[rare(view)]) ** 2
        * marginals.samples.row_weight
        / total_variance(marginals, view, rows)
        for view in views
    )
    return max((max(_RARE_ROWS * share, at_least) for share in shares), default=0.0)


def rare_columns(marginals: Marginals, view: int) -> Array:
    """Mark the columns that owe much of their scatter to a single row."""
    samples, diagonal = marginals.samples, marginals.diagonals[view]
    n_rows = samples.weight / samples.row_weight
    normal = 2 * np.log(n_rows * np.count_nonzero(diagonal)) / n_rows
    least = max(_RARE_SHARE, _RARE_EXCESS * normal) / samples.row_weight
    return np.square(_peaks(marginals, view)) > least * diagonal


def _peaks(marginals: Marginals, view: int) -> Array:
    """Return each column's greatest distance from its mean."""
    (low, high), mean = marginals.extremes[view].T, marginals.means[view]
    return np.minimum(np.maximum(high - mean, mean - low), ranges(marginals, view))
