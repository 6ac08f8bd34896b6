"""The latent Gaussian model of canonical ridge, at its maximum a posteriori.

With ``T = (S + Phi) / (n + nu)``, its canonical directions ``U`` and correlations ``rho``,
the model is ``W = T U sqrt(rho)`` and ``Psi = T - W W.T`` in each view. ``T`` is only ever
applied through its spectrum, so nothing here needs a features-by-features matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._core.centered import Centered, to_dense
from ..._core.linalg import Array, Matrix, column_dot, inverse_root, reciprocal
from ..._core.memory import require_memory
from ..._core.records import stored_as
from ..._core.scatter import Scatter
from ..compact import CompactPair
from ..discriminant import Discriminant
from . import dense
from .regulariser import RidgeChoice
from .solver import RidgeSolution
from .spectra import Spectrum

#: Keeps the likelihood finite when correlations of 1 are forced.
_LARGEST_CORRELATION = 1 - 1e-12


@stored_as("marginal")
@dataclass(frozen=True)
class Marginal:
    """One view's covariance ``T``, with its directions ``U`` and their image ``T U``.

    ``size`` is the size of each column's unit: ``T`` is ``(S + k diag(size**2)) / total``.
    """

    mean: Array
    spectrum: Spectrum
    ridge: float
    size: Array
    total: float
    directions: Array
    image: Array

    def root(self, coordinates: Array) -> Array:
        """Multiply by a square root of the scatter ``S``."""
        scaled = np.sqrt(self.spectrum.values)[:, None] * coordinates
        return self.spectrum.expand(scaled) * self.size[:, None] ** 2

    def covariance(self) -> Array:
        """Return ``T``."""
        root = self.root(np.eye(len(self.spectrum.values)))
        covariance = root @ root.T
        covariance[np.diag_indices_from(covariance)] += self.ridge * self.size**2
        covariance /= self.total
        return covariance

    def without_rows(self) -> "Marginal":
        """Write out the axes of a spectrum that holds them as mixtures of the rows."""
        spectrum, rank = self.spectrum, len(self.spectrum.values)
        if spectrum.rows is None:
            return self
        require_memory(
            16.0 * len(self.mean) * rank,
            f"A compact copy's likelihood, of {rank:,} axes of {len(self.mean):,} columns,",
            "Merge this model into a CanonicalRidge, and compact that.",
        )
        basis = spectrum.expand(np.eye(rank))
        return replace(self, spectrum=replace(spectrum, basis=basis, rows=None))

    def draw(self, n_rows: int, rng: np.random.Generator) -> Array:
        """Draw centred rows with covariance ``T``."""
        rows = self.root(rng.standard_normal((len(self.spectrum.values), n_rows))).T
        return (
            rows + rng.standard_normal(rows.shape) * self.size * self.ridge**0.5
        ) / self.total**0.5

    def log_density(self, rows: Matrix) -> Array:
        """Return the marginal log density. A singular ``T`` gives it on its support."""
        centred, values = to_dense(rows) - self.mean, self.spectrum.values
        coordinates = self.spectrum.reduce(Centered(centred, np.zeros_like(self.mean)))
        squares = coordinates**2 @ (1 / (values + self.ridge))
        log_det, dimension = np.log(values + self.ridge).sum(), len(values)
        if dimension == len(self.mean):
            log_det += 2 * np.log(self.size).sum()
        else:
            outside = centred / self.size - self.spectrum.expand(coordinates.T).T * self.size
            missed = column_dot(outside.T, outside.T)
            if self.ridge > 0:
                squares += missed / self.ridge
                log_det += (len(self.mean) - dimension) * np.log(self.ridge)
                log_det += 2 * np.log(self.size).sum()
                dimension = len(self.mean)
            else:
                squares[missed > 1e-10 * (1 + (coordinates**2).sum(axis=1))] = np.inf
                axes = self.spectrum.expand(np.eye(dimension)) * self.size[:, None] ** 2
                log_det += 2 * np.log(abs(np.diag(np.linalg.qr(axes, mode="r")))).sum()
        constant = log_det + dimension * np.log(2 * np.pi / self.total)
        return -0.5 * (self.total * squares + constant)


@stored_as("compact gaussian")
@dataclass(frozen=True)
class CompactGaussian(CompactPair):
    """A compact pair with what its likelihood needs, which is every axis of both views."""

    marginals: tuple[Marginal, ...]
    rho: Array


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

    @cached_property
    def discriminant(self) -> Discriminant:
        """The canonical scores' classifier, for these multiples of them."""
        found, x = self.canonical.discriminant, self.views[0]
        factors = reciprocal(column_dot(x.weights, x.covariance))
        return replace(found, slopes=factors[:, None] * found.slopes)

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


def log_likelihood(model: GaussianSolution | CompactGaussian, x: Matrix, y: Matrix) -> Array:
    """Return each row's joint log density: the marginals' and the pairs' coupling."""
    pairs, rho = list(zip(model.marginals, (x, y), strict=True)), model.rho
    a, b = (Centered.about([rows], m.mean).dot(m.directions) for m, rows in pairs)
    coupling = (a - b) ** 2 @ (rho / (1 - rho)) - (a + b) ** 2 @ (rho / (1 + rho))
    marginal = sum(m.log_density(rows) for m, rows in pairs)
    return marginal - coupling / 4 - np.log1p(-(rho**2)).sum() / 2


def solve(
    scatter: Scatter,
    ridges: Sequence[RidgeChoice],
    scale: bool,
    prior_weight: float,
    n_components: int | None,
) -> GaussianSolution:
    """Return the maximum a posteriori model."""
    spectra, numbers = dense.decompose(scatter, ridges, scale)
    for side, spectrum in enumerate(spectra):
        if isinstance(ridges[side], str):
            # This model adds the ridge to its variances, so "auto" may at most double them.
            numbers[side] = min(
                numbers[side], spectrum.values.sum() / np.count_nonzero(spectrum.unit)
            )
    base = dense.solve(scatter, spectra, numbers, n_components)
    tally = scatter.marginals.tally
    total, dof = tally.weight * (1 + prior_weight), tally.dof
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
