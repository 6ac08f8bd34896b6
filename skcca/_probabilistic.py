"""ProbabilisticCanonicalRidge: canonical ridge as a latent variable model."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from ._base.attributes import fitted, on_snapshot
from ._base.diagnostics import warn_of_ridge_solution
from ._base.linear import LinearMixin, components_or_auto, expected_correlations_of
from ._base.streaming import ExactEstimator
from ._base.task import task_of
from ._core.linalg import Array
from ._core.memory import require_memory
from ._core.sufficient_stats import SufficientStatistics
from ._inputs.pairs import PairedData
from ._inputs.params import check_count, check_number, check_ridge, check_scales, draw_seed
from ._inputs.reading import Schema
from ._models.probabilistic import GaussianModel
from ._solvers.readout import with_readout
from ._solvers.ridge.dispatch import require_dense_room
from ._solvers.ridge.probabilistic import GaussianProblem, GaussianSolution, solve_gaussian
from ._storage.learned import Learned


class ProbabilisticCanonicalRidge(
    LinearMixin[GaussianSolution], ExactEstimator[GaussianProblem, GaussianSolution]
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

    k1_ = fitted(lambda self: self._solution.ridges[0])
    k2_ = fitted(lambda self: self._solution.ridges[1])
    singular_values_ = fitted(lambda self: self._solution.singular_values)
    expected_correlations_ = fitted(expected_correlations_of)
    x_components_ = fitted(lambda self: self._solution.components(0).T)
    y_components_ = fitted(lambda self: self._solution.components(1).T)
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
        rho = self._solution.rho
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
            marginal = self._model.marginals[0]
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
        X, y = self._solution.sample(n_samples, np.random.default_rng(draw_seed(random_state)))
        return X, self._schema.y.decode(y)

    def _log_likelihood(self, data: PairedData) -> tuple[Array, Array]:
        model, chunks = self._model, data.densified().chunks()
        parts = [(model.log_likelihood(rows.views), rows.weights) for rows in chunks]
        return np.concatenate([v for v, _ in parts]), np.concatenate([w for _, w in parts])

    @property
    def _model(self) -> GaussianModel:
        return cast(GaussianModel, super()._model)

    def _with_readout(
        self, solution: GaussianSolution, learned: Learned[Any], data: PairedData | None
    ) -> GaussianSolution:
        canonical = with_readout(solution.canonical, task_of(learned, data, self.half_life))
        return replace(solution, canonical=canonical)

    def _without_rows(self, state: Any, solution: Any) -> tuple[Any, GaussianSolution | None]:
        return super()._without_rows(state, solution and solution.without_rows())

    def _noise_covariance(self, side: int) -> Array:
        width = self._schema.widths[side]
        require_memory(
            16.0 * width**2,
            f"The noise covariance of {'Xy'[side]}, {width:,} by {width:,},",
            "No method needs it: use score_samples, sample and posterior.",
        )
        return self._solution.noise_covariance(side)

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
    ) -> SufficientStatistics:
        n_rows = len(data) + (state.n_rows if state else 0)
        require_dense_room(data.widths, n_rows, problem.n_components or 0)
        return super()._partial_fit(problem, state, data)

    def _solve(
        self, problem: GaussianProblem, learned: Learned[SufficientStatistics]
    ) -> GaussianSolution:
        statistics = learned.state
        require_dense_room(statistics.widths, statistics.n_rows, problem.n_components or 0)
        solution = solve_gaussian(statistics.scatter(), problem)
        warn_of_ridge_solution(solution)
        return solution
