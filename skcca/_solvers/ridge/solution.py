"""The solution of canonical ridge, and assembling it from weights."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..._core.linalg import Array
from ..._core.scatter.protocol import Products, ScatterOperator
from ..chance import is_clear
from ..eigenproblem import Eigenproblem
from ..solution import Solution, finish

#: A column is unrelated to the scores if it correlates with each by less than the first of these,
#: apart from its own part in them, which is below the second.
_UNRELATED, _SMALL_PART = 1e-9, 0.01
#: In a problem, this stands for ``n_components="auto"``.
AUTO_COMPONENTS = 0
NO_ESTIMATE = (
    "The correlations on new rows can be estimated only from both views' spectra, which the "
    "iterative solver and a choice of columns lack. Use skcca.stats.cross_validated_correlations"
)


def with_clear_pairs(solve: Callable[[int | None], Solution]) -> Solution:
    """Solve for all the pairs, and again for those up to the last that stands clear of noise."""
    whole = solve(None)
    if whole.expected is None or whole.leverage is None:
        raise ValueError(f"{NO_ESTIMATE}, and give n_components a number.")
    clear = [is_clear(estimate, whole.leverage.rows) for estimate in whole.expected.get()]
    return solve(int(np.flatnonzero(clear).max(initial=0)) + 1)


class HeldOut(NamedTuple):
    """One candidate's scores on held-out rows, for weights whose training scatter is 1.

    ``scatters`` has rows xx, yy and xy, and ``gaps`` each view's mean score.
    """

    scatters: Array
    gaps: Array
    converged: bool = True


def assemble(
    eigen: Eigenproblem[ScatterOperator],
    weights: Sequence[Array],
    products: Products,
    singular: Array,
    width: int,
) -> Solution:
    """Return the solution for pairs of weights of any length, given their products. Both change."""
    marginals = eigen.scatter.marginals
    dof = marginals.samples.dof
    for row in products:
        for part in row:
            part /= dof
    pairs = zip(weights, products, strict=True)
    gram = np.concatenate(
        [np.concatenate([w.T @ part for part in row], axis=1) for w, row in pairs]
    )
    lengths = list(np.sqrt(abs(gram.diagonal())).reshape(2, -1))
    for view in (0, 1):
        _zero_unrelated(
            view, weights[view], products[view], marginals.diagonals[view] / dof, lengths
        )
    x, y = (eigen.described(a, weights[a], products[a][a]) for a in (0, 1))
    singular, samples = np.minimum(singular, 1.0), marginals.samples
    return finish(x, y, products[1][0], gram, singular, width, samples, eigen.ridges)


def _zero_unrelated(
    view: int,
    weights: Array,
    covariances: Sequence[Array],
    variance: Array,
    lengths: Sequence[Array],
) -> None:
    """Zero the weights of columns that are unrelated to all else, as one that has faded is.

    Such a weight is the solver's error over the column's spread. It changes no training score,
    but it can be huge, and would ruin the score of a row in which the column comes back to life.
    """
    bound, other = _UNRELATED * np.sqrt(variance), 1 - view
    rows = np.flatnonzero(
        (abs(covariances[other][:, :1]) < np.outer(bound, lengths[other][:1])).all(axis=1)
    )
    if not rows.size:
        return
    bound, direct = bound[rows, None], variance[rows, None] * weights[rows]
    unrelated = abs(covariances[other][rows]) < bound * lengths[other]
    unrelated &= abs(covariances[view][rows] - direct) < bound * lengths[view]
    unrelated &= abs(direct) < _SMALL_PART / _UNRELATED * bound * lengths[view]
    weights[rows[unrelated.all(axis=1)]] = 0.0
