"""The search of release 0.1.0, for the models that it stored.

A pickle holds moments, not chosen columns. Today's search can end at another local optimum, which
would change a stored signature, and the input of any step that was trained behind it.
"""

import numpy as np

from ..._core.scatter.protocol import Scatter
from ..eigenproblem import Eigenproblem
from .als import MultiStartALS
from .deflation import Deflation
from .starts import Starts, strongest_columns


def format_2_starts(
    eigen: Eigenproblem[Scatter], earlier: Deflation, count: int, seed: int
) -> Starts:
    """Count the deflation's cost in the columns' variances, and take the views as given."""
    costs = (np.square(earlier.cost(view)).sum(axis=1) for view in eigen.views)
    diagonals = list(map(np.add, eigen.diagonals, costs))
    return strongest_columns(eigen, earlier, count, seed, diagonals)._replace(
        strongest=[int((diagonal > 0).argmax()) for diagonal in eigen.diagonals],
        order=list(eigen.views),
    )


class Format2ALS(MultiStartALS):
    """Solves for the views' lengths before each view's update, in place of a Gauss-Seidel step."""

    def _update(self, view: int, size: int, is_started: bool) -> None:
        if is_started:
            self._solve_mixes()
        super()._update(view, size, is_started=False)
