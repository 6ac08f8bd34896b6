"""What an exact solver provides, and the solution that it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ..._core.linalg import Array
from ..._core.scatter import Marginals, Products, Scatter
from ..solution import Solution, ViewSolution, finish
from .regulariser import RidgeChoice

#: A standardised weight below this share of the largest is the solver's rounding error.
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class RidgeSolution(Solution):
    """A solution with the numeric ridges that it used, and how it was reached.

    ``forced`` says that any data of this shape would give a correlation of 1. ``unresolved``
    lists the views in which the rounding of single-precision products matters.
    """

    ridges: tuple[float, ...]
    solver: str
    residuals: Array
    n_iter: int
    converged: bool
    forced: bool
    unresolved: tuple[int, ...]


class HeldOut(NamedTuple):
    """One candidate's scores on held-out rows, for weights whose training scatter is 1.

    ``scatters`` has rows xx, yy and xy, and ``gaps`` each view's mean score.
    """

    scatters: Array
    gaps: Array
    converged: bool = True


class RidgeSolver(Protocol):
    """A way to solve canonical ridge, for one pair of ridges or for a grid."""

    @property
    def name(self) -> str:
        """What users call it."""

    def solve(
        self, scatter: Scatter, ridges: Sequence[RidgeChoice], scale: bool, n_components: int | None
    ) -> RidgeSolution:
        """Return the leading pairs; all that the ranks allow if ``n_components`` is None."""

    def smallest_eigenvalue(self, scatter: Scatter, view: int, scale: bool) -> float | None:
        """Return the smallest positive eigenvalue of a view, or None if that is out of reach."""

    def held_out(
        self,
        train: Scatter,
        test: Scatter,
        grids: Sequence[Array],
        scale: bool,
        n_components: int | None,
    ) -> list[HeldOut]:
        """Fit every pair of ridges, in the order of ``product(*grids)``, and measure it."""


def without_noise(weights: Array, unit: Array) -> Array:
    """Zero the weights that are rounding error in the units ``unit``, which standardise.

    They change no training score. But on a column that has faded to almost no variance they
    would be huge, and would ruin the score of a row in which it comes back to life.
    """
    sizes = np.divide(
        abs(weights), unit[:, None], out=np.zeros_like(weights), where=unit[:, None] > 0
    )
    return np.where(sizes > _NEGLIGIBLE * sizes.max(axis=0, initial=0.0), weights, 0.0)


def assemble(
    marginals: Marginals, weights: Sequence[Array], products: Products, singular: Array, width: int
) -> Solution:
    """Return the solution for pairs of weights of any length, given their products."""
    dof = marginals.tally.dof
    for row in products:
        for part in row:
            part /= dof
    gram = np.block(
        [[own.T @ part for part in row] for own, row in zip(weights, products, strict=True)]
    )
    x, y = (
        ViewSolution(
            marginals.means[a], np.sqrt(marginals.diagonals[a] / dof), weights[a], products[a][a]
        )
        for a in (0, 1)
    )
    return finish(x, y, products[1][0], gram, np.minimum(singular, 1.0), width)
