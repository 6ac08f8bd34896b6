"""Canonical ridge in closed form: the SVD of the cross scatter, whitened by each ``S + k I``."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from ..._core.linalg import SINGLE_EPS, Array, column_dot, inverse_root, pad_columns
from ..._core.scatter.protocol import Products, Scatter, product_noise
from ..._core.scatter.spectrum import Spectrum, reduced, view_spectrum
from ..._models.protocol import Lazy
from ..leverage import leverage_odds, spectral_df
from ..regulariser import (
    Regulariser,
    RidgeChoice,
    correlations_are_forced,
    resolved_ridge,
    singular_factor,
)
from ..solution import FittedRidge, require_variation
from .residuals import relative_residuals
from .solution import HeldOut, RidgeSolution, assemble

#: An axis is resolved if its variance is this many times the products' rounding. It can be
#: spared if this share of the ridge is.
_RESOLVED, _RIDGE_SHARE = 5.0, 0.005


class DenseSolver:
    """Decomposes each view, at a cost that is cubic in its columns or rows, whichever are fewer."""

    name = "dense"

    def solve(
        self, scatter: Scatter, ridges: Sequence[RidgeChoice], scale: bool, n_components: int | None
    ) -> RidgeSolution:
        """See :class:`RidgeSolver`."""
        return solve(scatter, *decompose(scatter, ridges, scale), scale, n_components)

    def smallest_eigenvalue(self, scatter: Scatter, view: int, scale: bool) -> float:
        """See :class:`RidgeSolver`."""
        return float(view_spectrum(scatter, view, 0.0, scale).values[-1])

    def held_out(
        self,
        train: Scatter,
        test: Scatter,
        grids: Sequence[Array],
        scale: bool,
        n_components: int | None,
    ) -> list[HeldOut]:
        """See :class:`RidgeSolver`. Only the gains depend on the ridges, so each costs one SVD."""
        spectra = [_grid_spectra(train, view, grid, scale) for view, grid in enumerate(grids)]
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


def decompose(
    scatter: Scatter, ridges: Sequence[RidgeChoice], scale: bool
) -> tuple[list[Spectrum], list[float]]:
    """Return both views' spectra and numeric ridges."""
    samples = scatter.marginals.samples
    require_variation(samples.n_rows, *scatter.marginals.diagonals)
    numbers = [resolved_ridge(scatter, view, k, scale) for view, k in enumerate(ridges)]
    spectra = [view_spectrum(scatter, view, k or None, scale) for view, k in enumerate(numbers)]
    return spectra, numbers


def coherence(scatter: Scatter, spectra: Sequence[Spectrum]) -> Array:
    """Return the correlation of each of X's principal scores with each of y's."""
    x, y = spectra
    return reduced(scatter, spectra, 0, 1) / np.sqrt(x.values)[:, None] / np.sqrt(y.values)


def plain_correlations(scatter: Scatter) -> tuple[Array, tuple[int, ...]]:
    """Return the canonical correlations without a ridge, and the views' ranks."""
    core = coherence(scatter, decompose(scatter, (0.0, 0.0), scale=False)[0])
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
    left, singular, right = _leading_svd(gains[0] * core * gains[1].T, n_components)
    x, y = (
        mix / np.linalg.norm(mix, axis=0) / np.sqrt(spectrum.values)[:, None]
        for mix, spectrum in zip((gains[0] * left, gains[1] * right), spectra, strict=True)
    )
    return x, singular * x_first * y_first, y


def solve(
    scatter: Scatter,
    spectra: Sequence[Spectrum],
    ridges: Sequence[float],
    scale: bool,
    n_components: int | None,
) -> RidgeSolution:
    """Solve canonical ridge, given the output of :func:`decompose`."""
    marginals, core = scatter.marginals, coherence(scatter, spectra)
    x_mix, singular, y_mix = canonical_coordinates(core, spectra, ridges, n_components)
    weights = [spectra[0].expand(x_mix), spectra[1].expand(y_mix)]
    units = (spectrum.unit for spectrum in spectra)
    regularisers = list(map(Regulariser.in_units, marginals.diagonals, ridges, units))
    products, width = scatter.products(weights), n_components or len(singular)
    residuals = _residuals(spectra, regularisers, (x_mix, y_mix), products)
    df = spectral_df(spectra[0].values, regularisers[0])
    odds = leverage_odds(df, marginals.samples, marginals.n_confounds)
    solution = assemble(marginals, weights, products, singular, width)
    return RidgeSolution(
        **vars(replace(solution, ridge=FittedRidge(ridges[0], scale, Lazy.of(odds)))),
        ridges=tuple(ridges),
        solver=DenseSolver.name,
        residuals=pad_columns(residuals, width),
        n_iter=1,
        converged=True,
        forced=correlations_are_forced(
            [s.values for s in spectra], ridges, marginals.samples.n_rows
        ),
        unresolved=unresolved_views(scatter, regularisers),
    )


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
        try:
            np.linalg.cholesky((matrix * size * size[:, None])[np.ix_(size > 0, size > 0)])
        except np.linalg.LinAlgError:
            views.append(view)
    return tuple(views)


def _residuals(
    spectra: Sequence[Spectrum],
    regularisers: Sequence[Regulariser],
    mixes: Sequence[Array],
    products: Products,
) -> Array:
    """Check the pairs against the scatter's own products, on the axes, where B is diagonal."""
    images, other, lengths = [], [], []
    for view, (spectrum, regulariser) in enumerate(zip(spectra, regularisers, strict=True)):
        root = np.sqrt(regulariser.eigenvalues(spectrum.values))[:, None]
        lengths.append(np.linalg.norm(root * mixes[view], axis=0))
        images.append(root * mixes[view] / lengths[view])
        other.append(spectrum.coordinates(products[view][1 - view]) / root)
    other = [other[0] / lengths[1], other[1] / lengths[0]]
    values = column_dot(images[0], other[0])
    squares = np.sum(
        [((b - values * a) ** 2).sum(axis=0) for a, b in zip(images, other, strict=True)], axis=0
    )
    return relative_residuals(
        np.sqrt(squares / 2), values, len(values), singular_factor(regularisers)
    )


def _grid_spectra(scatter: Scatter, view: int, grid: Array, scale: bool) -> dict[bool, Spectrum]:
    """Return the decompositions that a grid needs, by whether the ridge is positive."""
    smallest = {bool(k > 0): float(k) or None for k in sorted(grid, reverse=True)}
    return {key: view_spectrum(scatter, view, k, scale) for key, k in smallest.items()}


def _on_axes(train: Scatter, test: Scatter, axes: Sequence[Spectrum]) -> tuple[Array, ...]:
    """Return the training coherence, and the test rows' scatters and means, on the axes."""
    means = zip(axes, test.marginals.means, train.marginals.means, strict=True)
    gaps = (spectrum.coordinates((new - old)[:, None])[:, 0] for spectrum, new, old in means)
    blocks = (reduced(test, axes, a, b) for a, b in ((0, 0), (1, 1), (0, 1)))
    return coherence(train, axes), *blocks, *gaps


def _leading_svd(matrix: Array, count: int | None) -> tuple[Array, Array, Array]:
    """Return the leading left vectors, singular values and right vectors."""
    if count is not None and 4 * count < min(matrix.shape):
        if matrix.shape[0] > matrix.shape[1]:
            return _leading_svd(matrix.T, count)[::-1]
        # A symmetric problem is twice as fast, and as good unless the values fall steeply.
        squares, vectors = np.linalg.eigh(matrix @ matrix.T)
        if squares[-count] > 1e-4 * squares[-1]:
            left, singular = vectors[:, ::-1][:, :count], np.sqrt(squares[::-1][:count])
            return left, singular, matrix.T @ left / singular
    left, singular, right = np.linalg.svd(matrix, full_matrices=False)
    return left[:, :count], singular[:count], right[:count].T
