"""CanonicalRidgeCV: a grid of ridges, cross-validated from the folds' sufficient statistics."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from math import prod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from joblib import delayed
from scipy.stats import rankdata
from sklearn.exceptions import ConvergenceWarning

from .._base.attributes import fitted
from .._base.diagnostics import ITERATIVE_REMEDY, with_warnings
from .._base.estimator import Learned
from .._base.linear import (
    CONFOUNDS,
    EXPECTED_CORRELATIONS,
    SINGULAR_VALUES,
    Y_CONFOUND_WEIGHTS,
    LinearMixin,
)
from .._base.solution import NotEnoughData, Solution, require_rows
from .._core.linalg import Array, inverse_root, pad_columns
from .._core.parallel import in_rounds
from .._core.records import stored
from .._core.scatter import Scatter, ridge_unit
from .._core.sufficient_stats import SufficientStatistics
from .._core.warn import Report, progress_bar, warn
from .._inputs.containers import in_one_order
from .._inputs.folds import Folds, splitter_arguments
from .._inputs.frames import check_indexes
from .._inputs.params import Options, check_number
from .._inputs.reading import Schema
from .estimator import require_solvable, ridge_problem
from .solve import Prepared, RidgeProblem, RidgeSolver, choose_solver, solve_ridge
from .tuning import ridge_of_share

#: The middle of the default grid, as shares of the view's total variance.
_CENTRE = np.array([0.03, 0.1, 0.3, 1.0, 3.0])
#: The grid reaches this many times beyond the view's eigenvalues, with at most so many values
#: on each side of the middle.
_STEP, _MOST_STEPS = 100.0, 7
#: The grid of a view too wide to decompose. Smaller ridges overfit there, and converge slowly.
_WIDE_GRID = np.array([0.3, 1.0, 3.0, 10.0])


@stored("ridge search", summary="statistics", problem="settings")
@dataclass(frozen=True)
class RidgeSearch:
    """All the rows, the best candidate's ``settings``, and every candidate's scores."""

    statistics: SufficientStatistics
    settings: RidgeProblem
    candidates: Array
    fold_scores: Array
    scores: Array
    seconds: Array

    def without_rows(self) -> "RidgeSearch":
        """The ridges are settled, so the statistics have no further use."""
        return replace(self, statistics=SufficientStatistics(self.statistics.widths))


class FoldResult(NamedTuple):
    """The scatter of a fold's held-out scores, about their own mean and that of all its rows.

    Each has shape (candidates, 3, components), with the middle axis xx, yy and xy. ``seconds``
    is the time a candidate, and ``converged`` has one entry each.
    """

    centred: Array
    shifted: Array
    seconds: float
    converged: Array


def search_ridges(
    total: SufficientStatistics,
    trains: Iterable[SufficientStatistics],
    tests: Sequence[SufficientStatistics],
    given: Sequence[Array | None],
    problem: RidgeProblem,
    report: Report,
    n_jobs: int | None,
) -> tuple[RidgeSearch, int]:
    """Score the grids, of which None is the default; also count the unconverged candidates."""
    scatter = Prepared.of(total.scatter(), problem.scales, problem.confounds).scatter
    n_candidates = prod(len(_WIDE_GRID if grid is None else grid) for grid in given)
    solver = choose_solver(scatter, problem, report, n_candidates)
    grids = [
        default_grid(scatter, view, solver) if grid is None else grid
        for view, grid in enumerate(given)
    ]
    del scatter
    every_pair = problem._replace(n_components=problem.n_components or None)  # if it is "auto"
    calls = (
        delayed(_score_fold)(solver, train, test, grids, every_pair)
        for train, test in zip(trains, tests, strict=True)
        if test.n_rows
    )
    folds, results = in_rounds(calls, 1 + len(tests) // 20, n_jobs=n_jobs, prefer="threads"), []
    try:
        with progress_bar("Cross-validating", len(tests)) as bar:
            for result in folds:
                results.append(result)
                bar.update()
    except NotEnoughData as error:
        raise ValueError(f"A training fold of cv cannot be fitted. {error}") from None
    if not results:
        raise ValueError(
            "No test fold of cv has a row to score: one of positive sample_weight, and of a class "
            "that its training rows have. For labels, use StratifiedKFold."
        )
    candidates, (fold_scores, scores) = np.array(list(product(*grids))), _scores(results, tests)
    best = problem._replace(ridges=tuple(candidates[scores.argmax()].tolist()))
    seconds = np.array([result.seconds for result in results])
    found = RidgeSearch(total, best, candidates, fold_scores, scores, seconds)
    return found, int(np.sum(~np.all([result.converged for result in results], axis=0)))


def default_grid(scatter: Scatter, view: int, solver: RidgeSolver) -> Array:
    """Return ridges about the total variance, out to nearly CCA on every axis and nearly PLS."""
    marginals, variance = scatter.marginals, ridge_of_share(scatter, view, 1.0)
    if (smallest := solver.smallest_eigenvalue(scatter, view)) is None:
        return variance * _WIDE_GRID
    diagonal = marginals.diagonals[view] * ridge_unit(marginals, view) ** 2
    diagonal, centre = diagonal[diagonal > 0], variance * _CENTRE
    mean_eigenvalue = diagonal.sum() / min(len(diagonal), marginals.samples.n_rows - 1)
    below = _steps(centre[0], min(centre[0], smallest, diagonal.min()) / _STEP, _STEP)
    # Ridges near the eigenvalues change the model most, so the steps up to them are shorter.
    above = _steps(centre[-1], max(mean_eigenvalue, variance) * _STEP, _STEP**0.5)
    return np.concatenate([below[::-1], centre, above])


def _steps(start: float, end: float, ratio: float) -> Array:
    """Return a geometric series that follows ``start`` and stops at ``end``."""
    count = min(int(np.ceil(abs(np.log(end / start)) / np.log(ratio) - 1e-9)), _MOST_STEPS)
    return np.geomspace(start, end, count + 1)[1:]


def _score_fold(
    solver: RidgeSolver,
    train: SufficientStatistics,
    test: SufficientStatistics,
    grids: Sequence[Array],
    problem: RidgeProblem,
) -> FoldResult:
    """Fit every pair of ridges on ``train``, and measure its scores on ``test``."""
    began = time.perf_counter()
    require_rows(train.n_rows)
    prepared = Prepared.of(train.scatter(), problem.scales, problem.confounds)
    fitted, held_out = prepared.scatter, prepared.held_out(test.scatter())
    results = solver.held_out(fitted, held_out, grids, problem.n_components)
    width = max(result.scatters.shape[1] for result in results)
    dof, centred, shifted = fitted.marginals.samples.dof, [], []
    trained, tested = (scatter.marginals.samples.weight for scatter in (fitted, held_out))
    for scatters, (a, b), _ in results:
        centred.append(pad_columns(dof * scatters, width))
        gaps = dof * tested * (trained / (trained + tested)) ** 2 * np.array([a * a, b * b, a * b])
        shifted.append(centred[-1] + pad_columns(gaps, width))
    seconds = (time.perf_counter() - began) / len(results)
    return FoldResult(
        np.array(centred), np.array(shifted), seconds, np.array([r.converged for r in results])
    )


def _scores(
    results: Sequence[FoldResult], tests: Sequence[SufficientStatistics]
) -> tuple[Array, Array]:
    """Return the candidates' scores on each fold alone, if all have one, and on the pooled folds.

    A fold of sorted rows lacks the very variation that the views share, which pooling restores.
    """
    width = max(result.shifted.shape[-1] for result in results)
    pooled = reduce(np.add, (pad_columns(result.shifted, width) for result in results))
    by_fold = np.full((len(tests), len(pooled)), np.nan)
    if all(map(_can_be_scored, tests)):
        by_fold = np.array([_total_correlation(result.centred) for result in results])
    return by_fold, _total_correlation(pooled)


def _can_be_scored(test: SufficientStatistics) -> bool:
    """Tell whether a fold has a meaningful correlation: two rows always give 1 or -1."""
    return test.n_rows > 2 and all(d.any() for d in test.scatter().marginals.diagonals)


def _total_correlation(scatters: Array) -> Array:
    xx, yy, xy = np.moveaxis(scatters, -2, 0)
    return (xy * inverse_root(xx) * inverse_root(yy)).sum(axis=-1)


class CanonicalRidgeCV(LinearMixin):
    """Canonical ridge analysis with both ridges chosen by cross-validation.

    It is far faster than ``GridSearchCV(CanonicalRidge())``: the data is read once, and each fold
    decomposes each view once for the whole grid. The iterative solver starts each candidate from
    its neighbour. The held-out scores of all folds are pooled before they are correlated, so the
    rows may be sorted, and a fold may have one row.

    Parameters
    ----------
    n_components : int or "auto", default=None
        Number of components, whose held-out correlations are summed. None keeps as many
        as the data allow, which lets noise components sway the choice. ``"auto"`` searches as None
        does, and then keeps the pairs whose ``expected_correlations_`` stand clear of noise.
    k1s, k2s : array-like of float, default=None
        Ridges to try for X and for y, from 0 to infinity. None gives seven or more multiples of
        the view's total variance, out to nearly CCA and nearly PLS. For a view that the iterative
        solver cannot decompose, it gives four, from 0.3 to 10 times that variance.
    cv : int, splitter or iterable of (train, test) indices, default=5
        As in ``GridSearchCV``; an integer gives ``StratifiedKFold`` for labels, and otherwise
        ``KFold``, both unshuffled. Test rows of a class that training lacked are left out.
    n_jobs : int, default=None
        Number of folds to run at once through joblib.
    scale : {"auto", "range"}, bool or a pair of those, default="auto"
        The ridges' units, as in :class:`CanonicalRidge`, found within each training fold.
        ``"auto"`` is ``"range"`` for a view with the default grid, and otherwise False.
    confounds : column selector, default=None
        Columns of X, such as age or one-hot sites, to regress out of both views. Give names,
        positions, a slice, a mask or a callable, as to ``ColumnTransformer``. They are no
        features: scaling, ridges, loadings and :meth:`predict` all concern what they leave.
        Each fold learns that regression from its training rows.
    correlation_power : float, default=0.0
        Scores are multiplied by this power of their correlation, which helps retrieval.
    readout : {"auto", "corrected", "training"}, default="auto"
        How :meth:`predict` and the class probabilities are fitted, as in :class:`CanonicalRidge`.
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
    k1_, k2_ : float
        The chosen ridges. The model is refitted with them on all rows, and has every
        attribute of :class:`CanonicalRidge`.
    best_score_ : float
        Their cross-validated score.
    best_params_ : dict
        The same ridges, as arguments of :class:`CanonicalRidge`, with any ``scale`` by range.
    cv_results_ : dict of ndarray
        With the keys of ``GridSearchCV``. ``mean_test_score`` is of the pooled folds. Each split
        has its own ``score``, or NaN if some fold is too small for one. Scoring is part of a fold's
        fit, so its time is reported as 0.

    See Also
    --------
    CanonicalRidge : The model itself, which also streams.
    skcca.plot.RidgeGridDisplay : Draws the scores of the grid.

    References
    ----------
    - Vinod (1976), *Canonical ridge and econometrics of joint production*.
    - Knyazev (2001), *Toward the optimal preconditioned eigensolver*: LOBPCG, on which the
      iterative solver is built.

    Examples
    --------
    >>> from skcca import CanonicalRidgeCV
    >>> from skcca.datasets import load_split_digits
    >>> X, y = load_split_digits()
    >>> model = CanonicalRidgeCV(3, k1s=[1, 1e3, 1e6], k2s=[1, 1e3, 1e6]).fit(X, y)
    >>> model.cv_results_["mean_test_score"].shape
    (9,)
    >>> round(model.best_score_, 1)
    2.5
    """

    # As for the splitters that use them, groups need no request.
    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        n_components: int | str | None = None,
        *,
        k1s: Any = None,
        k2s: Any = None,
        cv: Any = 5,
        n_jobs: int | None = None,
        scale: Any = "auto",
        confounds: Any = None,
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
        self.k1s = k1s
        self.k2s = k2s
        self.cv = cv
        self.n_jobs = n_jobs
        self.scale = scale
        self.confounds = confounds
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
    best_score_ = fitted(lambda self: float(self._trainable.state.scores.max()))

    @fitted
    def best_params_(self) -> dict[str, Any]:
        """See the class docstring."""
        x, y = scales = self._trainable.state.settings.scales
        units = {"scale": x if x == y else scales} if "range" in scales else {}
        return {"k1": self.k1_, "k2": self.k2_} | units

    @fitted
    def cv_results_(self) -> dict[str, Any]:
        """See the class docstring."""
        found: RidgeSearch = self._trainable.state
        ones = np.ones_like(found.scores)
        return {
            "mean_fit_time": found.seconds.mean() * ones,
            "std_fit_time": found.seconds.std() * ones,
            "mean_score_time": 0 * ones,
            "std_score_time": 0 * ones,
            "param_k1": np.ma.MaskedArray(found.candidates[:, 0].copy(), mask=False),
            "param_k2": np.ma.MaskedArray(found.candidates[:, 1].copy(), mask=False),
            "params": [{"k1": k1, "k2": k2} for k1, k2 in found.candidates.tolist()],
            **{f"split{i}_test_score": s.copy() for i, s in enumerate(found.fold_scores)},
            "mean_test_score": found.scores.copy(),
            "std_test_score": found.fold_scores.std(axis=0),
            "rank_test_score": rankdata(-found.scores, method="min").astype(np.int32),
        }

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the ridges, then fit on all the rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The first view.
        y : array-like or sparse matrix of shape (n_samples,) or (n_samples, n_targets)
            The second view, or class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, for training and for scoring.
        groups : array-like of shape (n_samples,), default=None
            Group labels, for a splitter such as ``GroupKFold``.

        Returns
        -------
        self : object
            The fitted estimator. After an error it is as it was before the call.
        """
        options = Options.of(self)
        grids = [_check_grid("k1s", self.k1s), _check_grid("k2s", self.k2s)]
        X, y, sample_weight, groups = in_one_order(X, y, sample_weight, groups)
        check_indexes(X, groups=groups)
        schema, data = self._read_first(X, y, sample_weight)
        problem = self._problem(schema)
        require_solvable(problem, data)
        require_rows(len(data))
        folds = Folds.of(self.cv, data, *splitter_arguments(X, y, schema, data), groups)
        statistics = folds.statistics(single=options.compute_dtype == np.float32)
        found, n_unconverged = search_ridges(*statistics, grids, problem, self._report, self.n_jobs)
        if n_unconverged:
            warn(
                f"The iterative solver did not converge for {n_unconverged} of the "
                f"{len(found.scores)} candidates, so their scores are inexact. {ITERATIVE_REMEDY}",
                ConvergenceWarning,
            )
        return self._set_fitted(schema, data, found)

    def _problem(self, schema: Schema) -> RidgeProblem:
        """The ridges are yet to be found. Its own grid is free of units, as "auto" is."""
        ridges = tuple("auto" if grid is None else 0.0 for grid in (self.k1s, self.k2s))
        return ridge_problem(self, schema, ridges)._replace(ridges=())

    def _solve(self, problem: RidgeProblem, learned: Learned[RidgeSearch]) -> Solution:
        return with_warnings(solve_ridge(learned.state.statistics.scatter(), problem, self._report))


def _check_grid(name: str, grid: Any) -> Array | None:
    if grid is None:
        return None
    values = np.atleast_1d(np.asarray(grid, dtype=object))
    if values.ndim != 1 or len(values) == 0:
        raise ValueError(f"{name} must be a non-empty list of ridges; got {grid!r}.")
    return np.array([check_number(f"Each of {name}", value, finite=False) for value in values])
