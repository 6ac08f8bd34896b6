"""The leading components of views that are too wide to decompose, by LOBPCG."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import lobpcg

from ..._core.linalg import Array, inverse_root
from ..._core.memory import require_memory
from ..._core.warn import silence
from ..solution import FAINT_RIDGE, correlations_are_forced
from .criterion import Components, Criterion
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


class _Pencil:
    """Products with ``A`` and ``B``, which LOBPCG asks for in turn and one pass gives."""

    def __init__(self, criterion: Criterion) -> None:
        self._criterion, self._frames = criterion, list[Axes | _Standardised]()
        self.sizes, self._last = [], (np.zeros(0),) * 3
        for view, diagonal in enumerate(criterion.diagonals):
            if len(diagonal) > _WHITENED:
                self._frames.append(_Standardised(inverse_root(diagonal)))
                self.sizes.append(len(diagonal))
            else:
                spectrum = spectrum_of(criterion, criterion.scatter, view)
                no_cost = np.zeros((len(diagonal), 0))
                self._frames.append(Axes.of(spectrum, criterion.regularisers[view], no_cost))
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
            criterion, weights, a, b = self._criterion, self.weights(block), [], []
            for view, row in enumerate(criterion.scatter.products(weights)):
                own, frame = criterion.regularisers[view], self._frames[view]
                a.append(frame.coordinates(np.tensordot(criterion.links[view], row, 1)))
                ridged = own.gain * row[view] + own.penalty[:, None] * weights[view]
                b.append(frame.coordinates(ridged))
            self._last = block.copy(), np.vstack(a), np.vstack(b) + _JITTER * block
        return [part.copy() for part in self._last[1:]]


def solve(criterion: Criterion, n_components: int) -> Components:
    """Return the leading components of positive value."""
    marginals, carried = criterion.scatter.marginals, n_components + _SPARE
    require_memory(
        8.0 * _COPIES * carried * sum(marginals.widths),
        f"Finding {n_components:,} components of {sum(marginals.widths):,} columns that vary",
        "Lower n_components, or use fewer columns.",
    )
    pencil, tolerance = _Pencil(criterion), _TOLERANCE * criterion.links.max()
    start = pencil.a(np.random.default_rng(0).standard_normal((sum(pencil.sizes), carried)))
    with silence():  # convergence is judged below
        values, block = lobpcg(pencil.a, start, pencil.b, tol=tolerance, maxiter=_MOST_STEPS)
    kept = np.flatnonzero(values[:n_components] > tolerance**2)
    values, block = values[kept], block[:, kept]
    residuals = np.linalg.norm(pencil.a(block) - values * pencil.b(block), axis=0)

    # With more columns than rows, their variance gathers in fewer directions.
    n_rows, free = marginals.samples.n_rows, []
    for diagonal, own in zip(marginals.diagonals, criterion.regularisers, strict=True):
        sizes = (diagonal * own.unit**2)[diagonal > 0] * max(len(diagonal) / n_rows, 1.0)
        free.append(int(np.sum(own.k <= FAINT_RIDGE * sizes)))
    pairs = criterion.linked_pairs()
    forced = any(correlations_are_forced((free[a], free[b]), n_rows) for a, b in pairs)
    return Components(
        pencil.weights(block), values, forced, bool((residuals < 2 * tolerance).all())
    )
