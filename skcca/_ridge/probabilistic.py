"""ProbabilisticCanonicalRidge: canonical ridge as a latent Gaussian model.

With ``T = (S + Phi) / (n + nu)``, its canonical directions ``U`` and correlations ``rho``, the
maximum a posteriori is ``W = T U sqrt(rho)`` and ``Psi = T - W W.T`` in each view. ``T`` is only
ever applied through its spectrum, so nothing here needs a features-by-features matrix.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._base.attributes import fitted, on_snapshot
from .._base.diagnostics import with_warnings
from .._base.estimator import Learned
from .._base.linear import EXPECTED_CORRELATIONS, SINGULAR_VALUES, LinearMixin, components_or_auto
from .._base.model import LinearModel
from .._base.solution import AUTO_COMPONENTS, Solution, require_variation
from .._base.stream import TWO_VIEW_MODELS, StreamingEstimator
from .._core.centered import Centered
from .._core.linalg import Array, Matrix, column_dot, inverse_root, reciprocal
from .._core.matrices import to_dense
from .._core.memory import require_memory
from .._core.records import Lazy, stored
from .._core.scatter import Scale, Scatter
from .._core.spectrum import Spectrum
from .._core.sufficient_stats import SufficientStatistics
from .._inputs.arrays import PairedData
from .._inputs.params import (
    Options,
    check_count,
    check_number,
    check_ridge,
    check_scales,
    draw_seed,
)
from .._inputs.reading import Schema
from .dense import solve_on_path, with_clear_pairs
from .problem import PAIR, RidgeChoice, with_oas
from .solve import in_units, require_dense_room
from .tuning import RidgePath, best_ridges

#: Keeps the likelihood finite at correlations of 1.
_LARGEST_CORRELATION = 1 - 1e-12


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
    base = solve_on_path(path, numbers, n_components)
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


class ProbabilisticCanonicalRidge(
    LinearMixin, StreamingEstimator[GaussianProblem, SufficientStatistics, Solution]
):
    """The Gaussian latent model whose posterior means are canonical ridge scores.

    Each view is ``W z`` plus Gaussian noise of covariance ``Psi``, with a shared standard
    normal ``z``. The joint covariance has an inverse Wishart prior whose scale is
    ``diag(k1, k2)`` (Courville, Erhan, Vincent and Bengio), and the fit is the maximum a
    posteriori, in closed form. :meth:`transform` is ``E[z | x]``. It streams and merges like
    :class:`CanonicalRidge`.

    Parameters
    ----------
    n_components : int or "auto", default=None
        Dimension of ``z``. None keeps as many as the ranks of the views allow, and ``"auto"``
        those whose ``expected_correlations_`` stand clear of noise.
    k1, k2 : float, "auto" or "oas", default="auto"
        Finite ridges added to the diagonal of the centred scatter matrix of X and of y.
        The rules are those of :class:`CanonicalRidge`, up to the view's mean scatter.
    prior_weight : float, default=0.0
        The prior's pseudo-rows per row of data. All variances are divided by
        ``1 + prior_weight``. The paper uses 1; 0 keeps likelihoods and samples calibrated.
    scale : {"auto", "range"}, bool or a pair of those, default="auto"
        The ridges' units, as in :class:`CanonicalRidge`. The model stays in the input's units.
    half_life : float, default=None
        Number of rows after which a row's weight has halved. None never forgets.
    readout : {"auto", "corrected", "training"}, default="auto"
        How :meth:`predict` and the class probabilities are fitted, as in :class:`CanonicalRidge`.
        Under ``"training"``, the prediction of numbers is the model's ``E[y | x]``.
    target_type : {"auto", "labels", "continuous"}, default="auto"
        How to read a one-column y. ``"labels"`` one-hot codes it, and makes the model a classifier.
        ``"auto"`` codes text, categories and class numbers too, but only for the features.

    Attributes
    ----------
    x_components_, y_components_ : ndarray of shape (n_components, n_features or n_targets)
        The transposes of ``W1`` and ``W2``.
    x_noise_covariance_, y_noise_covariance_ : ndarray
        ``Psi1`` and ``Psi2``. They are formed only when read.
    x_weights_, y_weights_ : ndarray of shape (n_features or n_targets, n_components)
        ``E[z | x] == (x - x_mean_) @ x_weights_``, and likewise for y. The other
        attributes are those of :class:`CanonicalRidge`.

    See Also
    --------
    CanonicalRidge : The same directions without a likelihood, on views of any width.
    SparseCovarianceCoder : The same model with a sparse prior on ``z``.

    References
    ----------
    - Bach and Jordan (2005), *A probabilistic interpretation of canonical correlation analysis*.
    - Courville, Erhan, Vincent and Bengio, *Sparse covariance coding*: the prior that gives
      canonical ridge.
    - Chen, Wiesel, Eldar and Hero (2010), *Shrinkage algorithms for MMSE covariance estimation*:
      the OAS formula.

    Examples
    --------
    >>> from skcca import ProbabilisticCanonicalRidge
    >>> from skcca.datasets import make_paired_views
    >>> X, y = make_paired_views(5000, 6, 4, correlations=(0.9,), random_state=0)
    >>> model = ProbabilisticCanonicalRidge(1).fit(X, y)
    >>> mean, covariance = model.posterior(X, y)
    >>> mean.shape, covariance.round(1)
    ((5000, 1), array([[0.1]]))
    """

    #: Posterior means are already weighted by their correlation.
    correlation_power = 0.0
    _merges = TWO_VIEW_MODELS

    def __init__(
        self,
        n_components: int | str | None = None,
        *,
        k1: float | str = "auto",
        k2: float | str = "auto",
        prior_weight: float = 0.0,
        scale: Any = "auto",
        half_life: float | None = None,
        readout: str = "auto",
        target_type: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.k1 = k1
        self.k2 = k2
        self.prior_weight = prior_weight
        self.scale = scale
        self.half_life = half_life
        self.readout = readout
        self.target_type = target_type

    singular_values_, expected_correlations_ = SINGULAR_VALUES, EXPECTED_CORRELATIONS
    x_components_ = fitted(lambda self: self._likelihood.components(0).T)
    y_components_ = fitted(lambda self: self._likelihood.components(1).T)
    x_noise_covariance_ = fitted(lambda self: self._noise_covariance(0))
    y_noise_covariance_ = fitted(lambda self: self._noise_covariance(1))

    @on_snapshot
    def posterior(self, X: Any = None, y: Any = None) -> tuple[Array, Array]:
        """Return the Gaussian posterior of ``z`` given either view or both.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features), default=None
            The first view, if it is observed.
        y : array-like or sparse matrix, default=None
            The second view, if it is observed.

        Returns
        -------
        mean : ndarray of shape (n_samples, n_components)
            One posterior mean a row.
        covariance : ndarray of shape (n_components, n_components)
            The same for every row, and diagonal.
        """
        rho = self._likelihood.rho
        if X is None and y is None:
            raise ValueError("posterior needs X, y or both.")
        if X is None:
            return np.asarray(self.transform_y(y)), np.diag(1 - rho)
        if y is None:
            return np.asarray(self.transform(X)), np.diag(1 - rho)
        from_x, from_y = map(np.asarray, self.transform(X, y))
        mean = (from_x + from_y) / (1 + rho)
        return mean.astype(from_x.dtype), np.diag((1 - rho) / (1 + rho))

    @on_snapshot
    def score_samples(self, X: Any, y: Any = None) -> Array:
        """Return the log-likelihood of each row.

        If a ridge is 0 and its view is rank deficient, this is the density within the span
        of the training rows, and minus infinity outside it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view.
        y : array-like or sparse matrix, default=None
            The second view. Without it, the likelihood is that of X alone.

        Returns
        -------
        log_likelihood : ndarray of shape (n_samples,)
            In the input's units.
        """
        if y is None:
            marginal = self._model.likelihood.marginals[0]
            return self._read_x(X).densified().map(marginal.log_density, np.float64)
        return self._log_likelihood(self._read_pair(X, y))[0]

    @on_snapshot
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the mean joint log-likelihood.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view.
        y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
            The second view, or class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights.

        Returns
        -------
        score : float
            Higher is better.
        """
        values, weights = self._log_likelihood(self._read_scored(X, y, sample_weight))
        return float(np.average(values, weights=weights))

    @on_snapshot
    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Array, Array]:
        """Draw paired rows from the model.

        Parameters
        ----------
        n_samples : int, default=1
            Number of rows.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the draw.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The first view.
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The second view; for labels, the class with the largest drawn value.
        """
        check_count("n_samples", n_samples)
        X, y = self._likelihood.sample(n_samples, np.random.default_rng(draw_seed(random_state)))
        return X, self._schema.y.decode(y)

    def _log_likelihood(self, data: PairedData) -> tuple[Array, Array]:
        likelihood, chunks = self._model.likelihood, data.densified().chunks()
        parts = [(likelihood.log_density(rows.views), rows.weights) for rows in chunks]
        return np.concatenate([v for v, _ in parts]), np.concatenate([w for _, w in parts])

    @property
    def _likelihood(self) -> Likelihood:
        likelihood: Likelihood = self._solution.likelihood
        return likelihood

    def _served(self, solution: Solution, options: Options) -> LinearModel:
        """The scores are ``E[z | view]``, and the training rows' readout is ``E[y | x]``."""
        likelihood = solution.likelihood
        factors = tuple(
            column_dot(marginal.directions, view.covariance) * np.sqrt(likelihood.rho)
            for marginal, view in zip(likelihood.marginals, solution.views, strict=True)
        )
        slopes = likelihood.components(1) * factors[0]
        training = Lazy(lambda: replace(solution.training_readout(), y_slopes=slopes))
        return replace(solution.model(options, training), factors=factors, likelihood=likelihood)

    def _reconstruction(self) -> Callable[[Array], Array]:
        components, mean = self._likelihood.components(0), self._solution.views[0].mean
        return lambda scores: scores @ components.T + mean

    def _without_rows(self, state: Any, solution: Any) -> tuple[Any, Solution | None]:
        solution = solution and replace(solution, likelihood=solution.likelihood.without_rows())
        return super()._without_rows(state, solution)

    def _noise_covariance(self, side: int) -> Array:
        width = self._schema.widths[side]
        require_memory(
            16.0 * width**2,
            f"The noise covariance of {'Xy'[side]}, {width:,} by {width:,},",
            "No method needs it: use score_samples, sample and posterior.",
        )
        return self._likelihood.noise_covariance(side)

    def _problem(self, schema: Schema) -> GaussianProblem:
        ridges = check_ridge("k1", self.k1, finite=True), check_ridge("k2", self.k2, finite=True)
        return GaussianProblem(
            n_components=components_or_auto(self.n_components, schema),
            ridges=ridges,
            scales=check_scales(self.scale, ridges),
            prior_weight=check_number("prior_weight", self.prior_weight),
        )

    def _partial_fit(
        self, problem: GaussianProblem, state: SufficientStatistics | None, data: PairedData
    ) -> Any:
        n_rows = len(data) + (state.n_rows if state else 0)
        require_dense_room(data.widths, n_rows, problem.n_components or 0)
        return super()._partial_fit(problem, state, data)

    def _solve(self, problem: GaussianProblem, learned: Learned[SufficientStatistics]) -> Solution:
        statistics = learned.state
        require_dense_room(statistics.widths, statistics.n_rows, problem.n_components or 0)
        return with_warnings(solve_gaussian(statistics.scatter(), problem))
