"""What the components found so far take from ``A`` and add to ``B``.

Deflating the data would fill in a later component's zeros once it is written in the input's
columns. So only the criterion changes: covariance that the earlier scores explain no longer counts,
and correlation with them costs as variance does.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._core.linalg import Array, whitener
from .._core.scatter import Products, Scatter, pick

#: A score's squared correlation with the earlier ones counts as this many times its variance.
_COST = 20.0
#: Earlier scores are dependent below this share of their variance.
_DEPENDENT = 1e-10


@dataclass(frozen=True)
class Deflation:
    """An orthonormal basis ``T[b]`` of each view's earlier scores.

    ``products[a][b]`` is the scatter of view ``a``'s columns with it, and ``overlaps[a][b]`` is
    ``T[a].T @ T[b]``.
    """

    products: Products
    overlaps: Products

    @classmethod
    def of(cls, scatter: Scatter, weights: Sequence[Array]) -> "Deflation":
        """Describe the scores of some weights, which may have no column."""
        products = [[block] * len(weights) for block in weights]
        if weights[0].size:
            products = scatter.products(weights)
        whites = [whitener(block.T @ products[a][a], _DEPENDENT) for a, block in enumerate(weights)]
        products = [list(map(np.matmul, row, whites)) for row in products]
        rows = zip(weights, whites, products, strict=True)
        return cls(
            products, [[(block @ white).T @ part for part in row] for block, white, row in rows]
        )

    def explained(self, a: int, b: int) -> tuple[Array, Array]:
        """Return ``left`` and ``right``, whose ``left @ right.T`` is taken from ``S[a, b]``."""
        first, second = self.products[a], self.products[b]
        left = np.hstack([first[a], first[b] - first[a] @ self.overlaps[a][b]])
        return left, np.hstack([second[a], second[b]])

    def cost(self, view: int) -> Array:
        """Return the ``F`` whose ``F @ F.T`` is added to a view's block of ``B``."""
        return _COST**0.5 * self.products[view][view]

    def restricted(self, columns: Sequence[Array]) -> "Deflation":
        """Keep some columns of each view."""
        rows = zip(self.products, columns, strict=True)
        return Deflation([list(pick(row, [kept] * len(row))) for row, kept in rows], self.overlaps)
