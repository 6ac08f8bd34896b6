"""The joint eigenproblem: in closed form on whitened axes, or by LOBPCG if those are too many."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse.linalg import lobpcg

from .._core.centered import Centered
from .._core.linalg import Array, inverse_root, leading_eigenpairs
from .._core.memory import require_memory
from .._core.scatter import Scatter
from .._core.spectrum import Spectrum, reduced, view_spectrum
from .._core.warn import progress_bar, silence
from .._ridge.problem import Components, Eigenproblem
from .._ridge.solve import require_dense_room
from .._ridge.whitening import SpectralWhitening, Whitening, whitening
from .deflation import Deflation

#: A view has no part in a component if its share of the length is below this.
_NO_PART = 1e-10
#: A sparse view is whitened if it has up to this many axes.
_WHITENED = 2048
#: So many more components are carried than are wanted, which speeds up the last of those.
_SPARE = 4
#: The residual to reach, as a share of the strongest link.
_TOLERANCE = 1e-4
#: This on the diagonal keeps ``B`` definite where there is no ridge.
_JITTER = 1e-10
#: Blocks of weights that are alive at once.
_COPIES = 20


@dataclass(frozen=True)
class ShortenedAxes:
    """A view's whitened coordinates, shortened along the orthonormal ``costly`` directions."""

    whitening: Whitening
    costly: Array
    cut: Array

    @classmethod
    def of(cls, whitening: Whitening, cost: Array) -> "ShortenedAxes":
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


def require_joint_room(scatter: Scatter, widths: Sequence[int], n_components: int) -> None:
    """Refuse to decompose views of these widths, if their axes together cannot fit in memory."""
    require_dense_room(widths, total_rank(scatter, widths), n_components)


def total_rank(scatter: Scatter, widths: Sequence[int]) -> int:
    """Return how many axes views of these widths can have together."""
    n_rows = scatter.marginals.samples.n_rows if scatter.few_rows() else sum(widths)
    return sum(min(width, n_rows) for width in widths)


def solve_densely(
    eigen: Eigenproblem[Scatter], n_components: int | None, spectra: Sequence[Spectrum] = ()
) -> Components:
    """Return the leading components; for None, as many as :func:`rank_bound` allows.

    The views' ``spectra`` are found unless they are given.
    """
    scatter, marginals = eigen.scatter, eigen.scatter.marginals
    most = min(marginals.samples.n_rows, rank_bound(marginals.widths))
    require_joint_room(scatter, marginals.widths, n_components or most)
    views = list(map(SpectralWhitening, spectra, eigen.regularisers))
    views = views or [whitened(eigen, scatter, view) for view in eigen.views]
    count = n_components or rank_bound([len(view.spectrum.values) for view in views])
    nothing = Deflation.of(scatter, [np.zeros((width, 0)) for width in marginals.widths])
    return leading_components(eigen, scatter, views, nothing, count)


def rank_bound(ranks: Sequence[int]) -> int:
    """Return the most components that two views can share."""
    return sorted(ranks)[-2]


def leading_components(
    eigen: Eigenproblem[Scatter],
    scatter: Scatter,
    views: Sequence[Whitening],
    earlier: Deflation,
    count: int,
) -> Components:
    """Return up to ``count`` components of positive value, on some columns of each view."""
    axes = list(map(ShortenedAxes.of, views, map(earlier.cost, eigen.views)))
    spans = [slice(*ends) for ends in pairwise(np.cumsum([0, *(view.size for view in axes)]))]
    values, vectors = leading_eigenpairs(
        _whitened_links(eigen, scatter, axes, earlier, spans), count
    )
    rank = int(np.sum(values > eigen.null_value))
    parts = [vectors[span, :rank] for span in spans]
    parts = [part * (np.linalg.norm(part, axis=0) > _NO_PART) for part in parts]
    hats = [view.hat() for view in views]
    return Components(list(map(ShortenedAxes.weights, axes, parts)), values[:rank], hats=hats)


def _whitened_links(
    eigen: Eigenproblem[Scatter],
    scatter: Scatter,
    axes: Sequence[ShortenedAxes],
    earlier: Deflation,
    spans: Sequence[slice],
) -> Array:
    """Return the lower half of ``A`` in these coordinates, less what earlier components explain."""
    matrix = np.zeros((spans[-1].stop, spans[-1].stop))
    if few := scatter.few_rows():
        scores = [
            np.sqrt(few[1])[:, None] * part for part in map(ShortenedAxes.reduce, axes, few[0])
        ]
    for a, b in np.argwhere(np.tril(eigen.links)).tolist():
        block = scores[a].T @ scores[b] if few else reduced(scatter, axes, a, b)
        if axes[a].cut.size:
            left, right = earlier.explained(a, b)
            block -= axes[a].coordinates(left) @ axes[b].coordinates(right).T
        np.multiply(block, eigen.links[a, b], out=matrix[spans[a], spans[b]])
    return matrix


@dataclass(frozen=True)
class _Frame:
    """A view's weights are ``matrix`` times its coordinates. A vector stands for a diagonal."""

    matrix: Array

    def coordinates(self, vectors: Array) -> Array:
        return self.matrix.T @ vectors if self.matrix.ndim == 2 else self.expand(vectors)

    def expand(self, block: Array) -> Array:
        return self.matrix @ block if self.matrix.ndim == 2 else self.matrix[:, None] * block


def _frame(eigen: Eigenproblem[Scatter], view: int) -> _Frame | Whitening:
    """Whiten a view if that is affordable, and otherwise standardise it."""
    scatter, diagonal = eigen.scatter, eigen.diagonals[view]
    if scatter.is_dense(view):
        # One product a step is faster than triangular solves between NumPy's products.
        white = whitening(scatter, view, eigen.regularisers[view])
        return _Frame(white.expand(np.eye(len(white.coordinates(diagonal[:, None])))))
    if total_rank(scatter, [len(diagonal)]) <= _WHITENED:
        return whitened(eigen, scatter, view)
    return _Frame(inverse_root(diagonal))


class _Operators:
    """``A`` and ``B`` in whitened coordinates. One pass gives both, which SciPy asks for apart."""

    def __init__(self, eigen: Eigenproblem[Scatter], bar: Any) -> None:
        self._eigen, self._bar, self._last = eigen, bar, (np.zeros(0),) * 3
        self._frames = [_frame(eigen, view) for view in eigen.views]
        pairs = zip(self._frames, eigen.diagonals, strict=True)
        self.sizes = [len(frame.coordinates(diagonal[:, None])) for frame, diagonal in pairs]

    def weights(self, block: Array) -> list[Array]:
        parts = np.split(block, np.cumsum(self.sizes)[:-1])
        return [frame.expand(part) for frame, part in zip(self._frames, parts, strict=True)]

    def a(self, block: Array) -> Array:
        return self._products(block)[0]

    def b(self, block: Array) -> Array:
        return self._products(block)[1]

    def _products(self, block: Array) -> Sequence[Array]:
        if not np.array_equal(block, self._last[0]):
            eigen, weights, a, b = self._eigen, self.weights(block), [], []
            for view, row in enumerate(eigen.scatter.products(weights)):
                frame = self._frames[view]
                a.append(frame.coordinates(np.tensordot(eigen.links[view], row, 1)))
                b.append(frame.coordinates(eigen.regularise(view, weights[view], row[view])))
            self._bar.update()
            self._last = block.copy(), np.vstack(a), np.vstack(b) + _JITTER * block
        return [part.copy() for part in self._last[1:]]


def joint_step_cost(scatter: Scatter, n_components: int) -> float:
    """Return about how many multiplications a step takes, with its whitening."""
    return 6 * (n_components + _SPARE) * scatter.product_cost


def solve_iteratively(eigen: Eigenproblem[Scatter], n_components: int, max_iter: int) -> Components:
    """Return the leading components of positive value."""
    marginals, carried = eigen.scatter.marginals, n_components + _SPARE
    require_memory(
        8.0 * _COPIES * carried * sum(marginals.widths),
        f"Finding {n_components:,} components of {sum(marginals.widths):,} columns that vary",
        "Lower n_components, or use fewer columns.",
    )
    bar = progress_bar("Iterating", max_iter)
    operators, tolerance = _Operators(eigen, bar), _TOLERANCE * eigen.links.max()
    start = operators.a(np.random.default_rng(0).standard_normal((sum(operators.sizes), carried)))
    with bar, silence():  # convergence is judged below
        values, block = lobpcg(operators.a, start, operators.b, tol=tolerance, maxiter=max_iter)
    kept = np.flatnonzero(values[:n_components] > tolerance**2)
    values, block = values[kept], block[:, kept]
    residuals = np.linalg.norm(operators.a(block) - values * operators.b(block), axis=0)
    return Components(operators.weights(block), values, bool((residuals < 2 * tolerance).all()))
