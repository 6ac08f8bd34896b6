"""The Gaussian likelihood of ``ProbabilisticCanonicalRidge``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._core.centered import Centered
from .._core.linalg import Array, Matrix, column_dot
from .._core.matrices import to_dense
from .._core.memory import require_memory
from .._core.records import stored
from .._core.scatter.spectrum import Spectrum


@stored("marginal")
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
            f"A likelihood that holds no row, of {rank:,} axes of {len(self.mean):,} columns,",
            "Merge this model into a CanonicalRidge, and store that.",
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


@stored("likelihood")
@dataclass(frozen=True)
class Likelihood:
    """Both views' marginal distributions, which the canonical correlations ``rho`` couple."""

    marginals: tuple[Marginal, ...]
    rho: Array

    def without_rows(self) -> "Likelihood":
        """Write out any principal axes that are held as mixtures of the rows."""
        return Likelihood(tuple(part.without_rows() for part in self.marginals), self.rho)

    def log_density(self, views: Sequence[Matrix]) -> Array:
        """Return each row's joint log density: the marginals' and the pairs' coupling."""
        pairs, rho = list(zip(self.marginals, views, strict=True)), self.rho
        a, b = (Centered.about([rows], m.mean).dot(m.directions) for m, rows in pairs)
        coupling = (a - b) ** 2 @ (rho / (1 - rho)) - (a + b) ** 2 @ (rho / (1 + rho))
        marginal = sum(m.log_density(rows) for m, rows in pairs)
        return marginal - coupling / 4 - np.log1p(-(rho**2)).sum() / 2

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
        shared = rng.standard_normal((n_rows, len(self.rho))) * np.sqrt(self.rho)
        views = []
        for marginal in self.marginals:
            rows = marginal.draw(n_rows, rng)
            change = shared + rows @ marginal.directions * (np.sqrt(1 - self.rho) - 1)
            views.append(marginal.mean + rows + change @ marginal.image.T)
        return views
