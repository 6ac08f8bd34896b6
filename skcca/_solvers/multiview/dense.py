"""The joint eigenproblem in closed form, on each view's whitened principal axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..._core.centered import Centered
from ..._core.linalg import Array, leading_eigenpairs
from ..._core.scatter.protocol import Scatter
from ..._core.scatter.spectrum import Spectrum, reduced, view_spectrum
from ..eigenproblem import Components, Eigenproblem
from ..ridge.dispatch import require_dense_room
from ..sparse.deflation import Deflation
from ..whitening import SpectralWhitening, Whitening

#: A view has no part in a component if its share of the length is below this.
_NO_PART = 1e-10


@dataclass(frozen=True)
class Axes:
    """A view's whitened coordinates, shortened along the orthonormal ``costly`` directions."""

    whitening: Whitening
    costly: Array
    cut: Array

    @classmethod
    def of(cls, whitening: Whitening, cost: Array) -> "Axes":
        """Whiten the view's block of ``B`` plus ``cost @ cost.T``."""
        costly, sizes, _ = np.linalg.svd(whitening.coordinates(cost), full_matrices=False)
        return cls(whitening, costly, 1 - 1 / np.sqrt(1 + sizes[:, None] ** 2))

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return len(self.costly)

    def coordinates(self, vectors: Array) -> Array:
        """Return the coordinates of columns that are in the units of rows."""
        return self._shortened(self.whitening.coordinates(vectors))

    def reduce(self, rows: Centered) -> Array:
        """Return the coordinates of the view's own rows."""
        return self._shortened(self.whitening.reduce(rows).T).T

    def weights(self, coordinates: Array) -> Array:
        """Turn coordinates into weights."""
        return self.whitening.expand(self._shortened(coordinates))

    def _shortened(self, matrix: Array) -> Array:
        return (
            matrix - self.costly @ (self.cut * (self.costly.T @ matrix))
            if self.cut.size
            else matrix
        )


def whitened(eigen: Eigenproblem[Scatter], scatter: Scatter, view: int) -> SpectralWhitening:
    """Decompose a view of the eigenproblem's scatter, or of a part of it, for its ridge."""
    spectrum = view_spectrum(scatter, view, eigen.ridges[view] or None)
    return SpectralWhitening(spectrum, eigen.regularisers[view])


def require_room(scatter: Scatter, widths: Sequence[int], n_components: int) -> None:
    """Refuse to decompose views of these widths, if their axes together cannot fit in memory."""
    require_dense_room(widths, total_rank(scatter, widths), n_components)


def total_rank(scatter: Scatter, widths: Sequence[int]) -> int:
    """Return how many axes views of these widths can have together."""
    n_rows = scatter.marginals.samples.n_rows if scatter.few_rows() else sum(widths)
    return sum(min(width, n_rows) for width in widths)


def solve(
    eigen: Eigenproblem[Scatter], n_components: int | None, spectra: Sequence[Spectrum] = ()
) -> Components:
    """Return the leading components; for None, as many as :func:`rank_bound` allows.

    The views' ``spectra`` are found unless they are given.
    """
    scatter, marginals = eigen.scatter, eigen.scatter.marginals
    most = min(marginals.samples.n_rows, rank_bound(marginals.widths))
    require_room(scatter, marginals.widths, n_components or most)
    views = list(map(SpectralWhitening, spectra, eigen.regularisers))
    views = views or [whitened(eigen, scatter, view) for view in eigen.views]
    count = n_components or rank_bound([len(view.spectrum.values) for view in views])
    nothing = Deflation.of(scatter, [np.zeros((width, 0)) for width in marginals.widths])
    return leading(eigen, scatter, views, nothing, count)


def rank_bound(ranks: Sequence[int]) -> int:
    """Return the most components that two views can share."""
    return sorted(ranks)[-2]


def leading(
    eigen: Eigenproblem[Scatter],
    scatter: Scatter,
    views: Sequence[Whitening],
    earlier: Deflation,
    count: int,
) -> Components:
    """Return up to ``count`` components of positive value, on some columns of each view."""
    axes = list(map(Axes.of, views, map(earlier.cost, eigen.views)))
    spans = [slice(*ends) for ends in pairwise(np.cumsum([0, *(view.size for view in axes)]))]
    values, vectors = leading_eigenpairs(
        _whitened_links(eigen, scatter, axes, earlier, spans), count
    )
    rank = int(np.sum(values > eigen.null_value))
    parts = [vectors[span, :rank] for span in spans]
    parts = [part * (np.linalg.norm(part, axis=0) > _NO_PART) for part in parts]
    hats = [view.hat() for view in views]
    return Components(list(map(Axes.weights, axes, parts)), values[:rank], hats=hats)


def _whitened_links(
    eigen: Eigenproblem[Scatter],
    scatter: Scatter,
    axes: Sequence[Axes],
    earlier: Deflation,
    spans: Sequence[slice],
) -> Array:
    """Return the lower half of ``A`` in these coordinates, less what earlier components explain."""
    matrix = np.zeros((spans[-1].stop, spans[-1].stop))
    if few := scatter.few_rows():
        scores = [np.sqrt(few[1])[:, None] * part for part in map(Axes.reduce, axes, few[0])]
    for a, b in np.argwhere(np.tril(eigen.links)).tolist():
        block = scores[a].T @ scores[b] if few else reduced(scatter, axes, a, b)
        if axes[a].cut.size:
            left, right = earlier.explained(a, b)
            block -= axes[a].coordinates(left) @ axes[b].coordinates(right).T
        np.multiply(block, eigen.links[a, b], out=matrix[spans[a], spans[b]])
    return matrix
