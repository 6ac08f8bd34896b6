"""The latent Gaussian model of canonical ridge, at its maximum a posteriori.

With ``T = (S + Phi) / (n + nu)``, its canonical directions ``U`` and correlations ``rho``,
the model is ``W = T U sqrt(rho)`` and ``Psi = T - W W.T`` in each view. ``T`` is only ever
applied through its spectrum, so nothing here needs a features-by-features matrix.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from ..._core.linalg import Array, column_dot, inverse_root, reciprocal
from ..._core.scatter.protocol import Scale, Scatter
from ..._models.alignment import CompactOptions
from ..._models.lda import Discriminant
from ..._models.linear import LinearModel, LinearReadout
from ..._models.probabilistic import GaussianModel, Marginal
from ..._models.protocol import Lazy
from ..eigenproblem import PAIR
from ..path import RidgePath
from ..preparation import in_units
from ..regulariser import RidgeChoice, with_oas
from ..solution import require_variation
from ..tuning import best_ridges
from . import dense
from .solution import AUTO_COMPONENTS, RidgeSolution, with_clear_pairs

#: Keeps the likelihood finite at correlations of 1.
_LARGEST_CORRELATION = 1 - 1e-12


class GaussianProblem(NamedTuple):
    """The parameters of ``ProbabilisticCanonicalRidge``."""

    n_components: int | None
    ridges: tuple[RidgeChoice, ...]
    scales: tuple[Scale, ...]
    prior_weight: float


@dataclass(frozen=True)
class GaussianSolution(RidgeSolution):
    """A ridge solution whose weights give ``E[z | view]``, with both marginals.

    ``canonical`` is the ridge solution before that scaling.
    """

    marginals: tuple[Marginal, ...]
    canonical: RidgeSolution

    @property
    def rho(self) -> Array:
        """The canonical correlations of ``T``."""
        return np.minimum(self.singular_values, _LARGEST_CORRELATION)

    def model(self) -> GaussianModel:
        """See :class:`Solution`."""
        projections = tuple(view.project for view in self.views)
        readouts = self.readouts()
        slopes, discriminant = readouts["auto"]
        parts = slopes, discriminant, self.marginals, self.rho
        return GaussianModel(projections, self.correlations, None, *parts, readouts=readouts)

    def readouts(self) -> dict[str, LinearReadout]:
        """Return the canonical scores' readouts, for these multiples of them.

        The one for training scores predicts the model's conditional mean of y.
        """
        x = self.views[0]
        factors = reciprocal(column_dot(x.weights, x.covariance))

        def rescaled(readout: LinearReadout) -> LinearReadout:
            def discriminant() -> Discriminant:
                found = readout.discriminant.get()
                return replace(found, slopes=factors[:, None] * found.slopes)

            return LinearReadout(Lazy(lambda: readout.y_slopes.get() * factors), Lazy(discriminant))

        found = {name: rescaled(readout) for name, readout in self.canonical.readouts().items()}
        training = found["training"]._replace(y_slopes=Lazy.of(self.regressions[1]))
        return found | dict.fromkeys(
            ["training"] if x.penalty.any() else ["training", "auto"], training
        )

    def compact(self, model: LinearModel, options: CompactOptions) -> LinearModel:
        """See :class:`Solution`."""
        marginals = self.without_rows().marginals
        return super().compact(replace(cast(GaussianModel, model), marginals=marginals), options)

    def without_rows(self) -> "GaussianSolution":
        """Write out any principal axes that are held as mixtures of the rows."""
        return replace(self, marginals=tuple(part.without_rows() for part in self.marginals))

    def importances(self) -> Array:
        """See :class:`Solution`."""
        return self.canonical.importances()

    def components(self, side: int) -> Array:
        """Return ``W``, of shape (features, components)."""
        return self.marginals[side].image * np.sqrt(self.rho)

    def noise_covariance(self, side: int) -> Array:
        """Return ``Psi``."""
        covariance, components = self.marginals[side].covariance(), self.components(side)
        covariance -= components @ components.T
        return covariance

    def sample(self, n_rows: int, rng: np.random.Generator) -> list[Array]:
        """Draw rows of both views."""
        shared = rng.standard_normal((n_rows, self.width)) * np.sqrt(self.rho)
        views = []
        for marginal in self.marginals:
            rows = marginal.draw(n_rows, rng)
            change = shared + rows @ marginal.directions * (np.sqrt(1 - self.rho) - 1)
            views.append(marginal.mean + rows + change @ marginal.image.T)
        return views


def solve_gaussian(scatter: Scatter, problem: GaussianProblem) -> GaussianSolution:
    """Return the maximum a posteriori model."""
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
    marginals, factors = [], []
    for side, (view, spectrum, k) in enumerate(zip(base.views, spectra, numbers, strict=True)):
        size = reciprocal(np.where(spectrum.unit > 0, spectrum.unit, 1.0))
        image = (dof * view.covariance + k * size[:, None] ** 2 * view.weights) / total
        factors.append(inverse_root(column_dot(view.weights, image)))
        directions = view.weights * factors[side]
        marginals.append(
            Marginal(view.mean, spectrum, k, size, total, directions, image * factors[side])
        )
    model = GaussianSolution(**vars(base), marginals=tuple(marginals), canonical=base)
    views = tuple(
        replace(view, weights=marginal.directions * np.sqrt(model.rho))
        for view, marginal in zip(base.views, marginals, strict=True)
    )
    return replace(model, views=views, regressions=(model.components(0), model.components(1)))
