"""Canonical ridge in closed form: the SVD of the cross scatter, whitened by each ``S + k I``."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from .._base.diagnostics import are_by_chance, expected_correlations, is_clear
from .._base.held_out import RowCount
from .._base.solution import NO_ESTIMATE, Diagnostics, Leverage, Solution, finish, require_variation
from .._core.linalg import SINGLE_EPS, Array, column_dot, inverse_root, leading_svd, pad_columns
from .._core.records import Lazy
from .._core.scatter import Products, Scatter, ScatterOperator, product_noise
from .._core.spectrum import Spectrum, reduced, view_spectrum
from .lobpcg import PERFECT, relative_residuals
from .problem import PAIR, Eigenproblem, Regulariser, RidgeChoice, with_oas
from .tuning import Axes, RidgePath, best_ridges
from .whitening import SpectralWhitening, Whitening, whitening

#: A column is unrelated to the scores if it correlates with each by less than the first of these,
#: apart from its own part in them, which is below the second.
_UNRELATED, _SMALL_PART = 1e-9, 0.01
#: An axis is resolved if its variance is this many times the products' rounding. It can be
#: spared if this share of the ridge is.
_RESOLVED, _RIDGE_SHARE = 5.0, 0.005
#: A pair with less than this share of the largest value may lie beyond the rank of a view.
_MAYBE_NULL = 1e-6
#: A score of a grid needs fewer digits than a model, so values may spread this far when squared.
_GRID_SPREAD = 1e-10


def with_clear_pairs(solve: Callable[[int | None], Solution]) -> Solution:
    """Solve for all the pairs, and again for those up to the last that stands clear of noise."""
    whole = solve(None)
    if whole.expected is None or whole.leverage is None:
        raise ValueError(f"{NO_ESTIMATE}, and give n_components a number.")
    clear = [is_clear(estimate, whole.leverage.rows) for estimate in whole.expected.get()]
    return solve(int(np.flatnonzero(clear).max(initial=0)) + 1)


class HeldOut(NamedTuple):
    """One candidate's scores on held-out rows, for weights whose training scatter is 1.

    ``scatters`` has rows xx, yy and xy, and ``gaps`` each view's mean score.
    """

    scatters: Array
    gaps: Array
    converged: bool = True


def assemble(
    eigen: Eigenproblem[ScatterOperator],
    weights: Sequence[Array],
    products: Products,
    singular: Array,
    width: int,
) -> Solution:
    """Return the solution for pairs of weights of any length, given their products. Both change."""
    marginals = eigen.scatter.marginals
    dof = marginals.samples.dof
    for row in products:
        for part in row:
            part /= dof
    pairs = zip(weights, products, strict=True)
    gram = np.concatenate(
        [np.concatenate([w.T @ part for part in row], axis=1) for w, row in pairs]
    )
    lengths = list(np.sqrt(abs(gram.diagonal())).reshape(2, -1))
    for view in (0, 1):
        _zero_unrelated(
            view, weights[view], products[view], marginals.diagonals[view] / dof, lengths
        )
    x, y = (eigen.described(a, weights[a], products[a][a]) for a in (0, 1))
    singular, samples = np.minimum(singular, 1.0), marginals.samples
    return finish(x, y, products[1][0], gram, singular, width, samples, eigen.ridges)


def _zero_unrelated(
    view: int,
    weights: Array,
    covariances: Sequence[Array],
    variance: Array,
    lengths: Sequence[Array],
) -> None:
    """Zero the weights of columns that are unrelated to all else, as one that has faded is.

    Such a weight is the solver's error over the column's spread. It changes no training score,
    but it can be huge, and would ruin the score of a row in which the column comes back to life.
    """
    bound, other = _UNRELATED * np.sqrt(variance), 1 - view
    rows = np.flatnonzero(
        (abs(covariances[other][:, :1]) < np.outer(bound, lengths[other][:1])).all(axis=1)
    )
    if not rows.size:
        return
    bound, direct = bound[rows, None], variance[rows, None] * weights[rows]
    unrelated = abs(covariances[other][rows]) < bound * lengths[other]
    unrelated &= abs(covariances[view][rows] - direct) < bound * lengths[view]
    unrelated &= abs(direct) < _SMALL_PART / _UNRELATED * bound * lengths[view]
    weights[rows[unrelated.all(axis=1)]] = 0.0


class DenseSolver:
    """Whitens each view, at a cost that is cubic in its columns or rows, whichever are fewer."""

    name = "dense"

    def solve(
        self, scatter: Scatter, ridges: Sequence[RidgeChoice], n_components: int | None
    ) -> Solution:
        """Return the leading pairs; all that the ranks allow if ``n_components`` is None."""
        marginals = scatter.marginals
        require_variation(marginals.samples.n_rows, *marginals.diagonals)
        ridges, widths = with_oas(scatter, ridges), marginals.widths
        # The rank of the narrower view must be known if it may bound the number of components.
        bounds = n_components is None or n_components >= min(*widths, marginals.samples.n_rows)
        by_axes = [widths.index(min(widths))] * bounds
        if "auto" in ridges:
            path = RidgePath.for_search(scatter, ridges, by_axes)
            return solve_on_path(path, best_ridges(path, ridges, PAIR, n_components), n_components)
        eigen = Eigenproblem.of(scatter, list(map(float, ridges)))
        return _whiten_and_solve(eigen, by_axes, n_components)

    def smallest_eigenvalue(self, scatter: Scatter, view: int) -> float:
        """Return the smallest positive eigenvalue of a view."""
        return float(view_spectrum(scatter, view, 0.0).values[-1])

    def held_out(
        self,
        train: Scatter,
        test: Scatter,
        grids: Sequence[Array],
        n_components: int | None,
    ) -> list[HeldOut]:
        """Fit every pair of ridges, in the order of ``product(*grids)``, and measure it.

        Only the gains depend on the ridges, so each pair costs one SVD.
        """
        spectra = [_grid_spectra(train, view, grid) for view, grid in enumerate(grids)]
        blocks: dict[tuple[bool, ...], tuple[Array, ...]] = {}
        results = []
        for ridges in product(*grids):
            key = tuple(bool(k > 0) for k in ridges)
            axes = [options[positive] for options, positive in zip(spectra, key, strict=True)]
            if key not in blocks:
                blocks[key] = _on_axes(train, test, axes)
            core, xx, yy, xy, x_gap, y_gap = blocks[key]
            u, _, v = canonical_coordinates(core, axes, ridges, n_components)
            scatters = [column_dot(u, xx @ u), column_dot(v, yy @ v), column_dot(u, xy @ v)]
            results.append(HeldOut(np.array(scatters), np.array([x_gap @ u, y_gap @ v])))
        return results


def coherence(scatter: Scatter, spectra: Sequence[Spectrum]) -> Array:
    """Return the correlation of each of X's principal scores with each of y's."""
    x, y = spectra
    return reduced(scatter, spectra, 0, 1) / np.sqrt(x.values)[:, None] / np.sqrt(y.values)


def plain_correlations(scatter: Scatter) -> tuple[Array, tuple[int, ...]]:
    """Return the canonical correlations without a ridge, and the views' ranks."""
    require_variation(scatter.marginals.samples.n_rows, *scatter.marginals.diagonals)
    core = coherence(scatter, RidgePath.of(scatter, (0.0, 0.0)).spectra)
    return np.minimum(np.linalg.svd(core, compute_uv=False), 1.0), core.shape


def relative_gains(spectrum: Spectrum, k: float) -> tuple[Array, float]:
    """Return each axis's gain ``sqrt(value / (value + k))`` over the first's, and the first's.

    The ratios stay finite as k goes to infinity.
    """
    largest = spectrum.values[0]
    first, rest = largest / (largest + k), 1.0 if k == np.inf else k / (largest + k)
    relative = spectrum.values / largest
    return np.sqrt(relative / (first * relative + rest)), float(first**0.5)


def canonical_coordinates(
    core: Array, spectra: Sequence[Spectrum], ridges: Sequence[float], n_components: int | None
) -> tuple[Array, Array, Array]:
    """Return the pairs as coordinates whose scores have unit scatter, and singular values."""
    (x_gains, x_first), (y_gains, y_first) = map(relative_gains, spectra, ridges)
    gains = x_gains[:, None], y_gains[:, None]
    left, singular, right = leading_svd(gains[0] * core * gains[1].T, n_components, _GRID_SPREAD)
    x, y = (
        mix / np.linalg.norm(mix, axis=0) / np.sqrt(spectrum.values)[:, None]
        for mix, spectrum in zip((gains[0] * left, gains[1] * right), spectra, strict=True)
    )
    return x, singular * x_first * y_first, y


def solve_on_path(
    path: RidgePath[Axes], ridges: Sequence[float], n_components: int | None
) -> Solution:
    """Solve for some ridges, with the decompositions that served to choose them."""
    eigen = Eigenproblem.of(path.scatter, ridges)
    x, y = map(SpectralWhitening, path.spectra, eigen.regularisers)
    return solve(eigen, (x, y), y.whiten(x.whiten(path.cross(0, 1)).T).T, n_components, path.rows)


def solve(
    eigen: Eigenproblem[Scatter],
    whitenings: Sequence[Whitening],
    cross: Array,
    n_components: int | None,
    rows: RowCount,
) -> Solution:
    """Solve canonical ridge by the SVD of the whitened ``cross`` scatter."""
    scatter = eigen.scatter
    left, values, right = leading_svd(cross, n_components)
    are_axes = all(isinstance(getattr(view, "spectrum", None), Spectrum) for view in whitenings)
    if not are_axes and values[-1] <= _MAYBE_NULL * values[0]:
        return _whiten_and_solve(eigen, (0, 1), n_components)

    weights = [whitenings[0].expand(left), whitenings[1].expand(right)]
    if (n_tied := int(np.sum(eigen.factor * values > 1 - PERFECT))) > 1:
        # Perfect pairs tie. Take them in the order that a vanishing ridge would: shortest first.
        lengths = eigen.regularisers[0].lengths(weights[0][:, :n_tied])
        rotation = np.linalg.eigh(lengths)[1]
        for part in (*weights, left, right):
            part[:, :n_tied] = part[:, :n_tied] @ rotation
    products, width = scatter.products(weights), n_components or len(values)
    # The pairs are checked against the scatter's own products.
    squares = sum(
        np.square(whitenings[view].coordinates(products[view][1 - view]) - values * mix).sum(axis=0)
        for view, mix in enumerate((left, right))
    )
    residuals = relative_residuals(np.sqrt(squares / 2), values, len(values), eigen.factor)
    solution = assemble(eigen, weights, products, eigen.factor * values, width)
    # A view with no spectrum is whitened again when that is needed, which spares keeping a factor.
    kept = [view.hat() if hasattr(view, "spectrum") else None for view in whitenings]

    def df() -> float:
        if (hat := kept[0]) is None:
            return whitening(scatter, 0, eigen.regularisers[0]).df()
        return float(hat.sum())

    def expected() -> Array:
        hats = [
            whitening(scatter, view, ridge).hat() if hat is None else hat
            for view, (hat, ridge) in enumerate(zip(kept, eigen.regularisers, strict=True))
        ]
        return expected_correlations(solution.views, solution.correlations, hats, rows)

    by_chance = are_by_chance(
        solution.views,
        {(0, 1): solution.correlations},
        rows,
        lambda: [view.hat() for view in whitenings],
    )
    diagnostics = Diagnostics(
        residuals=pad_columns(residuals, width),
        by_chance=by_chance,
        unresolved=unresolved_views(scatter, eigen.regularisers),
    )
    leverage = Leverage(Lazy(df), rows)
    return replace(solution, diagnostics=diagnostics, leverage=leverage, expected=Lazy(expected))


def _whiten_and_solve(
    eigen: Eigenproblem[Scatter], by_axes: Sequence[int], n_components: int | None
) -> Solution:
    scatter = eigen.scatter
    views = [whitening(scatter, a, eigen.regularisers[a], a in by_axes) for a in eigen.views]
    return solve(eigen, views, reduced(scatter, views, 0, 1), n_components, RowCount.of(scatter))


def unresolved_views(scatter: Scatter, regularisers: Sequence[Regulariser]) -> tuple[int, ...]:
    """Return the views with a direction that neither variance nor ridge lifts above rounding."""
    marginals, views = scatter.marginals, []
    for view, regulariser in enumerate(regularisers if marginals.product_eps >= SINGLE_EPS else ()):
        noise = _RESOLVED * regulariser.gain * product_noise(marginals, view)
        cover = _RIDGE_SHARE * regulariser.penalty
        if (cover >= noise).all():
            continue
        diagonal = regulariser.gain * marginals.diagonals[view]
        matrix, size = regulariser.gain * scatter.block(view, view), inverse_root(diagonal)
        if abs(matrix.sum()) < noise.sum():  # one-hot labels, whose constant sum is exact
            matrix += np.outer(diagonal, diagonal) / diagonal.sum()
        matrix[np.diag_indices_from(matrix)] += cover - noise
        matrix *= size
        matrix *= size[:, None]
        matrix[size == 0, size == 0] = 1.0
        if lapack.dpotrf(matrix.T, clean=False, overwrite_a=True)[1]:
            views.append(view)
    return tuple(views)


def _grid_spectra(scatter: Scatter, view: int, grid: Array) -> dict[bool, Spectrum]:
    """Return the decompositions that a grid needs, by whether the ridge is positive."""
    smallest = {bool(k > 0): float(k) or None for k in sorted(grid, reverse=True)}
    return {key: view_spectrum(scatter, view, k) for key, k in smallest.items()}


def _on_axes(train: Scatter, test: Scatter, axes: Sequence[Spectrum]) -> tuple[Array, ...]:
    """Return the training coherence, and the test rows' scatters and means, on the axes."""
    means = zip(axes, test.marginals.means, train.marginals.means, strict=True)
    gaps = (spectrum.coordinates((new - old)[:, None])[:, 0] for spectrum, new, old in means)
    blocks = (reduced(test, axes, a, b) for a, b in ((0, 0), (1, 1), (0, 1)))
    return coherence(train, axes), *blocks, *gaps
