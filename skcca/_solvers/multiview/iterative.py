"""The leading components of views that are too wide to decompose, by LOBPCG."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import lobpcg

from ..._core.linalg import Array, inverse_root
from ..._core.memory import require_memory
from ..._core.scatter.protocol import Scatter
from ..._core.warn import silence
from ..eigenproblem import Components, Eigenproblem
from ..regulariser import correlations_are_forced, rough_eigenvalues
from .dense import Axes, spectrum_of

#: A view of up to this many columns is whitened exactly. A wider one is only standardised.
_WHITENED = 2048
#: So many more components are carried than are wanted, which speeds up the last of those.
_SPARE = 4
#: The residual to reach, as a share of the strongest link, and the steps that may take.
_TOLERANCE, _MOST_STEPS = 1e-4, 1000
#: This on the diagonal keeps ``B`` definite where there is no ridge.
_JITTER = 1e-10
#: Blocks of weights that are alive at once.
_COPIES = 20


@dataclass(frozen=True)
class _Standardised:
    """Coordinates in which a view's block of ``B`` has a unit diagonal."""

    unit: Array

    def coordinates(self, vectors: Array) -> Array:
        return self.unit[:, None] * vectors

    weights = coordinates


class _Operators:
    """``A`` and ``B`` in whitened coordinates. One pass gives both, which SciPy asks for apart."""

    def __init__(self, eigen: Eigenproblem[Scatter]) -> None:
        self._eigen, self._frames = eigen, list[Axes | _Standardised]()
        self.sizes, self._last = [], (np.zeros(0),) * 3
        for view, diagonal in enumerate(eigen.diagonals):
            if len(diagonal) > _WHITENED:
                self._frames.append(_Standardised(inverse_root(diagonal)))
                self.sizes.append(len(diagonal))
            else:
                spectrum = spectrum_of(eigen, eigen.scatter, view)
                no_cost = np.zeros((len(diagonal), 0))
                self._frames.append(Axes.of(spectrum, eigen.regularisers[view], no_cost))
                self.sizes.append(len(spectrum.values))

    def weights(self, block: Array) -> list[Array]:
        parts = np.split(block, np.cumsum(self.sizes)[:-1])
        return [frame.weights(part) for frame, part in zip(self._frames, parts, strict=True)]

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
            self._last = block.copy(), np.vstack(a), np.vstack(b) + _JITTER * block
        return [part.copy() for part in self._last[1:]]


def solve(eigen: Eigenproblem[Scatter], n_components: int) -> Components:
    """Return the leading components of positive value."""
    marginals, carried = eigen.scatter.marginals, n_components + _SPARE
    require_memory(
        8.0 * _COPIES * carried * sum(marginals.widths),
        f"Finding {n_components:,} components of {sum(marginals.widths):,} columns that vary",
        "Lower n_components, or use fewer columns.",
    )
    operators, tolerance = _Operators(eigen), _TOLERANCE * eigen.links.max()
    start = operators.a(np.random.default_rng(0).standard_normal((sum(operators.sizes), carried)))
    with silence():  # convergence is judged below
        values, block = lobpcg(operators.a, start, operators.b, tol=tolerance, maxiter=_MOST_STEPS)
    kept = np.flatnonzero(values[:n_components] > tolerance**2)
    values, block = values[kept], block[:, kept]
    residuals = np.linalg.norm(operators.a(block) - values * operators.b(block), axis=0)
    weights, samples = operators.weights(block), marginals.samples
    largest = eigen.largest_correlation(weights)
    spectra = [
        rough_eigenvalues(diagonal / samples.dof, samples, eigen.scale, largest)
        for diagonal in marginals.diagonals
    ]
    forced = correlations_are_forced(spectra, eigen.ridges, samples.n_rows, eigen.linked_pairs())
    return Components(weights, values, forced, bool((residuals < 2 * tolerance).all()))
