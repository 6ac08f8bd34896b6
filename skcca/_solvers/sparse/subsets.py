"""Choosing the columns of many small regressions at once, by their exact gains.

Each regression has a Gram matrix with a unit diagonal, and its columns' products with a target.
"""

import numpy as np

from ..._core.linalg import Array

#: With this on the diagonal, a column that repeats others gains nothing, and breaks nothing.
_JITTER = 1e-9


def best_subsets(
    grams: Array, targets: Array, n_held: int, size: int, n_swaps: int
) -> tuple[Array, Array]:
    """Return the places of ``size`` columns in each regression, and their coefficients.

    To the first ``n_held`` columns, the best of the others are added one by one, until there are
    ``n_swaps`` too many. The least useful then leave. The result explains no less than those held.
    """
    grams = grams + _JITTER * np.eye(grams.shape[1])
    held, rest, targets = slice(n_held), slice(n_held, None), targets[:, :, None]
    solved = np.linalg.solve(
        grams[:, held, held], np.concatenate([targets[:, held], grams[:, held, rest]], axis=2)
    )
    explained = grams[:, rest, held] @ solved
    added = _pivots(
        grams[:, rest, rest] - explained[:, :, 1:],
        targets[:, rest] - explained[:, :, :1],
        min(size + n_swaps, grams.shape[1]) - n_held,
        largest=True,
    )[0]
    first = np.tile(np.arange(n_held), (len(grams), 1))
    places, each = np.hstack([first, n_held + added]), np.arange(len(grams))[:, None]

    inverse = np.linalg.inv(grams[each[:, :, None], places[:, :, None], places[:, None, :]])
    n_gone, kept = places.shape[1] - size, np.ones(places.shape, bool)
    gone, coefficients = _pivots(inverse, inverse @ targets[each, places], n_gone, largest=False)
    kept[each, gone] = False
    places, coefficients = (part[kept].reshape(-1, size) for part in (places, coefficients))
    if size == n_held:
        before = (solved[:, :, 0] * targets[:, held, 0]).sum(axis=1)
        worse = (coefficients * targets[each, places, 0]).sum(axis=1) <= before
        places[worse], coefficients[worse] = first[worse], solved[worse, :, 0]
    return places, coefficients


def _pivots(matrices: Array, vectors: Array, count: int, largest: bool) -> tuple[Array, Array]:
    """Eliminate ``count`` places in turn, each for its ``vector**2 / diagonal``, as Cholesky does.

    On a Gram matrix that ratio is what a column would add to the explained sum of squares. On its
    inverse, with the coefficients, it is what a column's leaving would cost. Returns the places,
    and what is left of the vectors.
    """
    n_problems, width = vectors.shape[:2]
    vectors, diagonals = vectors[:, :, 0].copy(), np.einsum("ijj->ij", matrices).copy()
    each, barred = np.arange(n_problems), np.zeros((n_problems, width))
    places, factors = np.zeros((n_problems, count), int), np.zeros((n_problems, count, width))
    for step in range(count):
        np.maximum(diagonals, _JITTER, out=diagonals)
        ratios = np.square(vectors) / diagonals
        place = places[:, step] = (barred + (-ratios if largest else ratios)).argmin(axis=1)
        root, done = np.sqrt(diagonals[each, place])[:, None], factors[:, :step]
        row = matrices[each, place] - (done[each, :, place][:, None] @ done)[:, 0]
        factors[:, step] = factor = row / root
        vectors -= factor * (vectors[each, place][:, None] / root)
        diagonals -= np.square(factor)
        barred[each, place] = np.inf
    return places, vectors
