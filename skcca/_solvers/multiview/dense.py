"""The joint eigenproblem in closed form, on each view's whitened principal axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..._core.linalg import Array
from ..._core.scatter.protocol import Scatter
from ..._core.scatter.spectrum import Spectrum, reduced, view_spectrum
from ..eigenproblem import Components, Eigenproblem
from ..leverage import leverage_odds, spectral_df
from ..regulariser import Regulariser, correlations_are_forced
from ..ridge.dispatch import require_dense_room
from ..sparse.deflation import Deflation

#: A view has no part in a component if its share of the length is below this.
_NO_PART = 1e-10


@dataclass(frozen=True)
class Axes:
    """Coordinates in which a view's block of ``B`` is the identity.

    They are the principal axes over ``root``, shortened along the orthonormal ``costly`` ones.
    """

    spectrum: Spectrum
    root: Array
    costly: Array
    cut: Array

    @classmethod
    def of(cls, spectrum: Spectrum, regulariser: Regulariser, cost: Array) -> "Axes":
        """Whiten the regulariser's matrix plus ``cost @ cost.T``."""
        root = np.sqrt(regulariser.eigenvalues(spectrum.values))[:, None]
        costly, sizes, _ = np.linalg.svd(spectrum.coordinates(cost) / root, full_matrices=False)
        return cls(spectrum, root, costly, 1 - 1 / np.sqrt(1 + sizes[:, None] ** 2))

    def whitened(self, principal: Array) -> Array:
        """Return these coordinates, given those on the principal axes."""
        return self._shortened(principal / self.root)

    def coordinates(self, vectors: Array) -> Array:
        """Return the coordinates of columns that are in the units of rows."""
        return self.whitened(self.spectrum.coordinates(vectors))

    def weights(self, coordinates: Array) -> Array:
        """Turn coordinates into weights."""
        return self.spectrum.expand(self._shortened(coordinates) / self.root)

    def _shortened(self, matrix: Array) -> Array:
        return matrix - self.costly @ (self.cut * (self.costly.T @ matrix))


def spectrum_of(eigen: Eigenproblem[Scatter], scatter: Scatter, view: int) -> Spectrum:
    """Decompose a view of the eigenproblem's scatter, or of a part of it, for its ridge."""
    return view_spectrum(scatter, view, eigen.ridges[view] or None, eigen.scale)


def require_room(scatter: Scatter, widths: Sequence[int], n_components: int) -> None:
    """Refuse to decompose views of these widths, if their axes together cannot fit in memory."""
    require_dense_room(widths, total_rank(scatter, widths), n_components)


def total_rank(scatter: Scatter, widths: Sequence[int]) -> int:
    """Return how many axes views of these widths can have together."""
    n_rows = scatter.marginals.samples.n_rows if scatter.few_rows() else sum(widths)
    return sum(min(width, n_rows) for width in widths)


def solve(
    eigen: Eigenproblem[Scatter], n_components: int | None, bounding: Sequence[int]
) -> Components:
    """Return the leading components; for None, as many as :func:`rank_bound` allows."""
    scatter, marginals = eigen.scatter, eigen.scatter.marginals
    most = min(marginals.samples.n_rows, rank_bound(marginals.widths, bounding))
    require_room(scatter, marginals.widths, n_components or most)
    spectra = [spectrum_of(eigen, scatter, view) for view in eigen.views]
    count = n_components or rank_bound([len(spectrum.values) for spectrum in spectra], bounding)
    nothing = Deflation.of(scatter, [np.zeros((width, 0)) for width in marginals.widths])
    return leading(eigen, scatter, spectra, nothing, count)


def rank_bound(ranks: Sequence[int], bounding: Sequence[int] = ()) -> int:
    """Return the most components that two views can share, or that all ``bounding`` ones can."""
    return min(ranks[view] for view in bounding) if bounding else sorted(ranks)[-2]


def leading(
    eigen: Eigenproblem[Scatter],
    scatter: Scatter,
    spectra: Sequence[Spectrum],
    earlier: Deflation,
    count: int,
) -> Components:
    """Return up to ``count`` components of positive value, on some columns of each view."""
    costs = map(earlier.cost, eigen.views)
    axes = list(map(Axes.of, spectra, eigen.regularisers, costs))
    edges = np.cumsum([0, *(len(spectrum.values) for spectrum in spectra)])
    spans, matrix = [slice(*ends) for ends in pairwise(edges)], np.zeros((edges[-1], edges[-1]))
    for a, b in np.argwhere(np.tril(eigen.links)):
        block = axes[a].whitened(axes[b].whitened(reduced(scatter, spectra, b, a)).T)
        left, right = earlier.explained(a, b)
        block -= axes[a].coordinates(left) @ axes[b].coordinates(right).T
        matrix[spans[a], spans[b]] = eigen.links[a, b] * block
    values, vectors = np.linalg.eigh(matrix)
    rank = min(count, int(np.sum(values > eigen.null_value)))
    parts = [vectors[span, ::-1][:, :rank] for span in spans]
    parts = [part * (np.linalg.norm(part, axis=0) > _NO_PART) for part in parts]
    samples, pairs = scatter.marginals.samples, eigen.linked_pairs()
    forced = correlations_are_forced(
        [s.values for s in spectra], eigen.ridges, samples.n_rows, pairs
    )
    df = np.array([list(map(spectral_df, (s.values for s in spectra), eigen.regularisers))] * rank)
    odds = leverage_odds(df.reshape(rank, len(axes)).T, samples, scatter.marginals.n_confounds)
    weights = list(map(Axes.weights, axes, parts))
    return Components(weights, values[::-1][:rank], forced, odds=odds)
