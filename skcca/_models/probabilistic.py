"""The model of ``ProbabilisticCanonicalRidge``: a linear model with a Gaussian likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._core.centered import Centered
from .._core.linalg import Array, Matrix, column_dot
from .._core.matrices import to_dense
from .._core.memory import require_memory
from .._core.scatter.spectrum import Spectrum
from .linear import LinearModel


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


@dataclass(frozen=True)
class GaussianModel(LinearModel):
    """A linear model with both views' marginal distributions, which ``rho`` couples."""

    marginals: tuple[Marginal, ...]
    rho: Array

    def log_likelihood(self, views: Sequence[Matrix]) -> Array:
        """Return each row's joint log density: the marginals' and the pairs' coupling."""
        pairs, rho = list(zip(self.marginals, views, strict=True)), self.rho
        a, b = (Centered.about([rows], m.mean).dot(m.directions) for m, rows in pairs)
        coupling = (a - b) ** 2 @ (rho / (1 - rho)) - (a + b) ** 2 @ (rho / (1 + rho))
        marginal = sum(m.log_density(rows) for m, rows in pairs)
        return marginal - coupling / 4 - np.log1p(-(rho**2)).sum() / 2
