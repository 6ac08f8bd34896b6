"""How much of a scatter may be nothing but rounding error."""

import numpy as np

from .linalg import EPS, Array
from .scatter import Marginals

#: A sum of equal terms, as of weighted one-hot labels, can be off by half this many roundings.
_PILED_ROUNDINGS = 128
#: Rounding is blamed for at most this share of a column's variance. A column that varies by
#: only a few units in its last place may well hold exact whole numbers.
_MOST_ROUNDING = 1e-3


def rounding_scatter(marginals: Marginals, view: int) -> Array:
    """Return a bound on what rounding, of the input and of the products, adds to each column.

    A rounded value is off by a variance of at most ``(eps * value)**2 / 12``. The largest
    eigenvalue of such noise is bounded by Marchenko and Pastur's edge; this allows 4 times that.
    """
    tally, diagonal = marginals.tally, marginals.diagonals[view]
    edge = (1 + (np.count_nonzero(diagonal) / tally.effective_rows) ** 0.5) ** 2
    if marginals.cancelled:
        diagonal = diagonal + marginals.cancelled[view]
    squares = diagonal + tally.weight * marginals.means[view] ** 2
    of_input = np.minimum(
        marginals.input_eps[view] ** 2 / 3 * edge * squares, _MOST_ROUNDING * diagonal
    )
    inherited = marginals.inherited[view] if marginals.inherited else 0.0
    return of_input + inherited + product_noise(marginals, view)


def product_noise(marginals: Marginals, view: int) -> Array:
    """Return how far rounded products may move an eigenvalue, by column."""
    diagonal = marginals.diagonals[view]
    size = (marginals.product_eps - EPS) * diagonal
    if marginals.cancelled:
        size += marginals.product_eps * marginals.cancelled[view]
    return (_PILED_ROUNDINGS + np.count_nonzero(diagonal) ** 0.5) * size
