"""CanonicalRidge: the exact continuum from CCA to PLS."""

from typing import Any

import numpy as np

from .._base.attributes import fitted
from .._base.diagnostics import with_warnings
from .._base.estimator import Learned
from .._base.linear import (
    CONFOUNDS,
    EXPECTED_CORRELATIONS,
    SINGULAR_VALUES,
    Y_CONFOUND_WEIGHTS,
    LinearMixin,
    components_or_auto,
)
from .._base.solution import AUTO_COMPONENTS, NO_ESTIMATE, Solution
from .._base.stream import TWO_VIEW_MODELS, StreamingEstimator
from .._core.memory import memory_limit
from .._core.sufficient_stats import SufficientStatistics
from .._inputs.arrays import PairedData
from .._inputs.params import check_choice, check_count, check_number, check_ridge, check_scales
from .._inputs.reading import Schema, confound_positions
from .problem import RidgeChoice
from .solve import SOLVER_NAMES, RidgeProblem, dense_bytes, require_dense_room, solve_ridge


class CanonicalRidge(LinearMixin, StreamingEstimator[RidgeProblem, SufficientStatistics, Solution]):
    """Canonical ridge analysis (Vinod, 1976): exact, from CCA to PLS, in one pass.

    :meth:`partial_fit` and :meth:`merge` only accumulate, and give the same model as
    :meth:`fit`. The model is solved when it is read, so ``n_components``, ``k1``, ``k2``,
    ``scale``, ``confounds``, ``readout`` and the solver can be changed with :meth:`set_params`
    without the data. Sparse views stay sparse, and may have millions of columns.

    Parameters
    ----------
    n_components : int or "auto", default=None
        Number of components. None keeps as many as the ranks of the views allow. ``"auto"`` keeps
        those whose ``expected_correlations_`` stand clear of noise, and at least one.
    k1, k2 : float, "auto" or "oas", default="auto"
        Ridges added to the diagonal of the centred scatter matrix of X and of y, from 0
        (CCA) to infinity (PLS). ``"auto"`` is the ridge whose pairs are expected to correlate best
        on new rows, by generalised cross-validation. Large sparse views are not searched, and get
        their total variance. ``"oas"`` is the shrinkage that best estimates the view's covariance.
    scale : {"auto", "range"}, bool or a pair of those, default="auto"
        The units in which the ridges are added, for both views or for each. ``"range"`` divides a
        column by its maximum less its minimum, True by its standard deviation (ddof=1), and False
        by nothing. ``"auto"`` is ``"range"`` for an ``"auto"`` ridge, and otherwise False.
    confounds : column selector, default=None
        Columns of X, such as age or one-hot sites, to regress out of both views. Give names,
        positions, a slice, a mask or a callable, as to ``ColumnTransformer``. They are no
        features: scaling, ridges, loadings and :meth:`predict` all concern what they leave.
    half_life : float, default=None
        Number of rows after which a row's weight has halved. None never forgets.
    correlation_power : float, default=0.0
        Scores are multiplied by this power of their correlation, which helps retrieval.
    readout : {"auto", "corrected", "training"}, default="auto"
        How :meth:`predict`, the class probabilities, ``coef_`` and ``intercept_`` are fitted.
        ``"training"`` is least squares, or discriminant analysis, of the training scores.
        ``"corrected"`` allows for what those owe to overfitting, by generalised cross-validation.
        ``"auto"`` is ``"corrected"`` unless ``k1`` is 0. The scores do not depend on it.
    target_type : {"auto", "labels", "continuous"}, default="auto"
        How to read a one-column y. ``"labels"`` one-hot codes it, and makes the model a classifier.
        ``"auto"`` codes text, categories and class numbers too, but only for the features.
    solver : {"auto", "dense", "iterative"}, default="auto"
        ``"dense"`` is a closed form, whose cost is cubic in the columns or the rows, whichever
        are fewer. ``"iterative"`` needs ``n_components``, and is linear in the stored values.
        ``"auto"`` iterates where that is clearly cheaper.
    tol : float, default=1e-2
        The iterative solver stops when every ``residual_`` is below this. The error in
        ``singular_values_`` is far smaller: about its square.
    max_iter : int, default=500
        Most iterations. Running out gives a ``ConvergenceWarning``.
    compute_dtype : {np.float64, np.float32}, default=np.float64
        The precision in which blocks of dense rows are multiplied. Single precision speeds up
        those products; the sums stay float64, and a warning says if it is too coarse.
    verbose : int, default=0
        If positive, the iterative solver prints its progress.

    Attributes
    ----------
    x_weights_, y_weights_ : ndarray of shape (n_features or n_targets, n_components)
        In the input's units: ``transform(X) == (X - x_mean_) @ x_weights_``. The confounds'
        rows do the subtracting.
    confounds_ : ndarray of shape (n_confounds,)
        The confounds' positions in X, in rising order.
    y_confound_weights_ : ndarray of shape (n_confounds, n_components)
        What the centred confounds add to ``(y - y_mean_) @ y_weights_`` to give y's scores.
    x_loadings_, y_loadings_ : ndarray of shape (n_features or n_targets, n_components)
        Correlation of each feature with each of its view's scores, given any confounds.
    canonical_correlations_ : ndarray of shape (n_components,)
        Correlation of each pair of training scores.
    expected_correlations_ : ndarray of shape (n_components,)
        An estimate of each pair's correlation on new, independent rows, which is 0 for noise. The
        iterative solver lacks it; see :func:`skcca.stats.cross_validated_correlations`.
    singular_values_ : ndarray of shape (n_components,)
        The regularised correlations, which order the components. They tend to 0 as a
        ridge tends to infinity.
    k1_, k2_ : float
        The ridges used. Given back with ``scale="range"``, they repeat a default model.
    solver_ : {"dense", "iterative"}
        The solver that gave the result.
    residual_ : ndarray of shape (n_components,)
        How far each pair is from solving the eigenproblem, relative to its singular value or to
        1 minus the last one, whichever is less. It is 0 within rounding error.
    n_iter_ : int
        Iterations made; 1 for the dense solver.
    coef_ : ndarray of shape (n_targets, n_features) or (n_features,)
        ``predict(X) == X @ coef_.T + intercept_``, a regression of y on X's scores. For
        labels it is their discriminant analysis, with a row for every class: ``predict`` is
        the argmax, and ``predict_proba`` the softmax.
    intercept_ : ndarray of shape (n_targets,) or float
        The constant of that map.
    feature_importances_ : ndarray of shape (n_features,)
        How strongly each column, taken alone, correlates with y's scores, scaled to a mean square
        of 1. For one response that is its absolute correlation with y. It equals Wold's VIP for a
        standardised PLS of one component, and can rank columns quite unlike that of several.
    x_mean_, y_mean_ : ndarray
        Column means.
    n_components_, n_samples_seen_, n_features_in_ : int
        Numbers of components, of rows given and of columns of X.
    classes_ : ndarray
        The classes, if y was one-hot coded.
    feature_names_in_, y_feature_names_in_ : ndarray of str
        Column names, for a view that had them.

    See Also
    --------
    CanonicalRidgeCV : The same, with both ridges chosen on folds of your own.
    SparseCCA : The same, on a few columns of each view.
    StochasticRiemannianCCA : For streams whose rows and scatter are both too large to keep.
    skcca.stats.summary : Held-out correlations, p-values and variance explained.

    References
    ----------
    - Vinod (1976), *Canonical ridge and econometrics of joint production*.
    - Chen, Wiesel, Eldar and Hero (2010), *Shrinkage algorithms for MMSE covariance estimation*:
      the OAS formula.
    - Golub, Heath and Wahba (1979), *Generalized cross-validation as a method for choosing a good
      ridge parameter*: the automatic ridges and the corrected readout.
    - Knyazev (2001), *Toward the optimal preconditioned eigensolver*: LOBPCG, on which the
      iterative solver is built.

    Examples
    --------
    >>> from skcca import CanonicalRidge
    >>> from skcca.datasets import load_split_digits
    >>> X, y = load_split_digits()
    >>> model = CanonicalRidge(3, k1=0, k2=0).fit(X[:900], y[:900]).partial_fit(X[900:], y[900:])
    >>> model.canonical_correlations_.round(3)
    array([0.961, 0.85 , 0.809])
    """

    _merges = TWO_VIEW_MODELS

    def __init__(
        self,
        n_components: int | str | None = None,
        *,
        k1: float | str = "auto",
        k2: float | str = "auto",
        scale: Any = "auto",
        confounds: Any = None,
        half_life: float | None = None,
        correlation_power: float = 0.0,
        readout: str = "auto",
        target_type: str = "auto",
        solver: str = "auto",
        tol: float = 1e-2,
        max_iter: int = 500,
        compute_dtype: Any = np.float64,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.k1 = k1
        self.k2 = k2
        self.scale = scale
        self.confounds = confounds
        self.half_life = half_life
        self.correlation_power = correlation_power
        self.readout = readout
        self.target_type = target_type
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.compute_dtype = compute_dtype
        self.verbose = verbose

    singular_values_, expected_correlations_ = SINGULAR_VALUES, EXPECTED_CORRELATIONS
    solver_ = fitted(lambda self: self._solution.diagnostics.solver)
    residual_ = fitted(lambda self: self._solution.diagnostics.residuals)
    n_iter_ = fitted(lambda self: self._solution.diagnostics.n_iter)
    confounds_, y_confound_weights_ = CONFOUNDS, Y_CONFOUND_WEIGHTS

    def _problem(self, schema: Schema) -> RidgeProblem:
        ridges = check_ridge("k1", self.k1), check_ridge("k2", self.k2)
        return ridge_problem(self, schema, ridges)

    def _read_scored(self, X: Any, y: Any, sample_weight: Any) -> PairedData:
        if len(data := super()._read_scored(X, y, sample_weight)) < 2:
            raise ValueError(
                "A correlation needs at least 2 rows with positive weight; got 1 sample. For "
                "leave-one-out, use CanonicalRidgeCV, which pools the held-out scores."
            )
        return data

    def _partial_fit(
        self, problem: RidgeProblem, state: SufficientStatistics | None, data: PairedData
    ) -> Any:
        require_solvable(problem, data)
        return super()._partial_fit(problem, state, data)

    def _solve(self, problem: RidgeProblem, learned: Learned[SufficientStatistics]) -> Solution:
        return with_warnings(solve_ridge(learned.state.scatter(), problem, self._report))


def ridge_problem(estimator: Any, schema: Schema, ridges: tuple[RidgeChoice, ...]) -> RidgeProblem:
    """Check the parameters that ``CanonicalRidge`` and ``CanonicalRidgeCV`` share."""
    confounds = confound_positions(estimator.confounds, schema)
    problem = RidgeProblem(
        n_components=components_or_auto(estimator.n_components, schema, len(confounds)),
        ridges=ridges,
        scales=check_scales(estimator.scale, ridges),
        confounds=confounds,
        solver=check_choice("solver", estimator.solver, SOLVER_NAMES),
        tol=check_number("tol", estimator.tol),
        max_iter=check_count("max_iter", estimator.max_iter),
    )
    if problem.solver == "iterative" and problem.n_components == AUTO_COMPONENTS:
        raise ValueError(f"{NO_ESTIMATE}, and give n_components a number.")
    if problem.solver == "iterative" and problem.n_components is None:
        raise ValueError('solver="iterative" finds the leading components only. Set n_components.')
    return problem


def require_solvable(problem: RidgeProblem, data: PairedData) -> None:
    """Refuse, before reading them, rows that are too many for a dense solver alone."""
    size = len(data), problem.n_components or 0
    if problem.solver == "dense" and dense_bytes(data.widths, *size) > memory_limit():
        require_dense_room([view.used_width() for view in data.views], *size)
