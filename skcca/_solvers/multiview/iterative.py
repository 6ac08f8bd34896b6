"""The leading components of views that are too wide to decompose, by LOBPCG."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.linalg import lobpcg

from ..._core.linalg import Array, inverse_root
from ..._core.memory import require_memory
from ..._core.scatter.protocol import Scatter
from ..._core.warn import progress_bar, silence
from ..eigenproblem import Components, Eigenproblem
from ..whitening import Whitening, whitening
from .dense import total_rank, whitened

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


def step_cost(scatter: Scatter, n_components: int) -> float:
    """Return about how many multiplications a step takes, with its whitening."""
    return 6 * (n_components + _SPARE) * scatter.product_cost


def solve(eigen: Eigenproblem[Scatter], n_components: int, max_iter: int) -> Components:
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
