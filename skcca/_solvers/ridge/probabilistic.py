"""The latent Gaussian model of canonical ridge, at its maximum a posteriori.

With ``T = (S + Phi) / (n + nu)``, its canonical directions ``U`` and correlations ``rho``,
the model is ``W = T U sqrt(rho)`` and ``Psi = T - W W.T`` in each view. ``T`` is only ever
applied through its spectrum, so nothing here needs a features-by-features matrix.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._core.linalg import column_dot, inverse_root, reciprocal
from ..._core.scatter.protocol import Scale, Scatter
from ..._models.probabilistic import Likelihood, Marginal
from ..eigenproblem import PAIR
from ..path import RidgePath
from ..preparation import in_units
from ..regulariser import RidgeChoice, with_oas
from ..solution import Solution, require_variation
from ..tuning import best_ridges
from . import dense
from .solution import AUTO_COMPONENTS, with_clear_pairs

#: Keeps the likelihood finite at correlations of 1.
_LARGEST_CORRELATION = 1 - 1e-12


class GaussianProblem(NamedTuple):
    """The parameters of ``ProbabilisticCanonicalRidge``."""

    n_components: int | None
    ridges: tuple[RidgeChoice, ...]
    scales: tuple[Scale, ...]
    prior_weight: float


def solve_gaussian(scatter: Scatter, problem: GaussianProblem) -> Solution:
    """Return canonical ridge's solution, with the likelihood that is the maximum a posteriori."""
    n_components, ridges, scales, prior_weight = problem
    if n_components == AUTO_COMPONENTS:
        return with_clear_pairs(lambda n: solve_gaussian(scatter, problem._replace(n_components=n)))
    require_variation(scatter.marginals.samples.n_rows, *scatter.marginals.diagonals)
    scatter = in_units(scatter, scales)
    path = RidgePath.of(scatter, given := with_oas(scatter, ridges))
    spectra = path.spectra
    numbers = best_ridges(path, given, PAIR, n_components)
    for side, spectrum in enumerate(spectra):
        if isinstance(ridges[side], str):
            # This model adds the ridge to its variances, so a rule may at most double them.
            numbers[side] = min(
                numbers[side], spectrum.values.sum() / np.count_nonzero(spectrum.unit)
            )
    base = dense.solve_on_path(path, numbers, n_components)
    samples = scatter.marginals.samples
    total, dof = samples.weight * (1 + prior_weight), samples.dof
    marginals = []
    for view, spectrum, k in zip(base.views, spectra, numbers, strict=True):
        size = reciprocal(np.where(spectrum.unit > 0, spectrum.unit, 1.0))
        image = (dof * view.covariance + k * size[:, None] ** 2 * view.weights) / total
        factors = inverse_root(column_dot(view.weights, image))
        directions = view.weights * factors
        marginals.append(Marginal(view.mean, spectrum, k, size, total, directions, image * factors))
    rho = np.minimum(base.values, _LARGEST_CORRELATION)
    return replace(base, likelihood=Likelihood(tuple(marginals), rho))
