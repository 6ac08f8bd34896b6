"""Canonical ridge: the SVD of the cross scatter, whitened by each view's ``S + k I``."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._core.linalg import Array, inverse_root
from ..._core.moments import Summary
from ..solution import Solution, ViewSolution, finish, require_variation
from .spectra import Pair, Spectrum, pair_of

#: A ridge, or "auto".
Ridge = float | str


@dataclass(frozen=True)
class RidgeSolution(Solution):
    """A solution with the numeric ridges that it used."""

    ridges: tuple[float, ...]


def ridge_unit(pair: Pair, side: int, scale: bool) -> Array:
    """Return the column factors of the units in which the ridge is added."""
    diagonal = pair.diagonals[side]
    if not scale:
        return np.ones_like(diagonal)
    return np.where(diagonal > 0, inverse_root(diagonal / pair.tally.dof), 1.0)


def view_spectrum(pair: Pair, side: int, smallest_ridge: float | None, scale: bool) -> Spectrum:
    """Decompose a view for positive ridges from ``smallest_ridge`` up, or for none.

    Without a ridge the units are free, and standardising keeps small columns in the rank.
    """
    unit = ridge_unit(pair, side, scale or smallest_ridge is None)
    return pair.spectrum(side, unit, smallest_ridge or 0.0)


def shrinkage_ridge(pair: Pair, spectrum: Spectrum) -> float:
    """Return the ridge that matches the OAS shrinkage of Chen et al. (2010).

    It needs only the scatter's eigenvalues, so a stream gets the same value as ``fit``.
    """
    width, trace = np.count_nonzero(spectrum.unit), spectrum.values.sum()
    n_rows = pair.tally.weight / min(pair.tally.typical_weight, 1.0)
    squares = float(np.sum((spectrum.values / trace) ** 2))
    spread = (n_rows + 1) * (squares - 1 / width)
    if width == 1:
        return 0.0
    return (
        float(trace / width * (squares + 1) / (spread - squares - 1))
        if spread > squares + 1
        else np.inf
    )


def decompose(
    pair: Pair, ridges: Sequence[Ridge], scale: bool
) -> tuple[list[Spectrum], list[float]]:
    """Return both views' spectra and numeric ridges."""
    require_variation(pair.tally.n_rows, *pair.diagonals)
    spectra, numbers = [], []
    for side, k in enumerate(ridges):
        spectra.append(view_spectrum(pair, side, 0.0 if isinstance(k, str) else k or None, scale))
        numbers.append(shrinkage_ridge(pair, spectra[-1]) if isinstance(k, str) else float(k))
    return spectra, numbers


def coherence(pair: Pair, spectra: Sequence[Spectrum]) -> Array:
    """Return the correlation of each of X's principal scores with each of y's."""
    x, y = spectra
    return pair.reduced(spectra, 0, 1) / np.sqrt(x.values)[:, None] / np.sqrt(y.values)


def plain_correlations(summary: Summary) -> tuple[Array, tuple[int, ...]]:
    """Return the canonical correlations without a ridge, and the views' ranks."""
    pair = pair_of(summary)
    core = coherence(pair, decompose(pair, (0.0, 0.0), scale=False)[0])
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
    pair: Pair, spectra: Sequence[Spectrum], ridges: Sequence[float], n_components: int | None
) -> RidgeSolution:
    """Solve canonical ridge, given the output of :func:`decompose`."""
    x_mix, singular, y_mix = canonical_coordinates(
        coherence(pair, spectra), spectra, ridges, n_components
    )
    rank, dof = len(singular), pair.tally.dof
    weights = spectra[0].expand(x_mix * dof**0.5), spectra[1].expand(y_mix * dof**0.5)
    x_cov, y_cov = (product / dof for product in pair.products(weights))
    gram = np.vstack([weights[0].T @ x_cov, weights[1].T @ y_cov])
    x_std, y_std = (np.sqrt(diagonal / dof) for diagonal in pair.diagonals)
    solution = finish(
        ViewSolution(pair.means[0], x_std, weights[0], x_cov[:, :rank]),
        ViewSolution(pair.means[1], y_std, weights[1], y_cov[:, rank:]),
        y_cov[:, :rank],
        gram,
        np.minimum(singular, 1.0),
        n_components or rank,
    )
    return RidgeSolution(**vars(solution), ridges=tuple(ridges))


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
