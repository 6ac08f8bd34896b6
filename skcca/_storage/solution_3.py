"""Solving a model of format version 3 or earlier once, on loading, as its own release did.

Those pickles hold no solution. Their "auto" ridges came from a rule, and load as the numbers that
it gave. Their corrected readout is that of ``readout_3.py``. Unlike a migration, this needs today's
solvers, for problems that have a single answer. The stored models in the tests hold it to theirs.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from scipy.linalg import block_diag

from .._base.discriminant import are_shares
from .._base.estimator import Learned
from .._base.held_out import RowCount
from .._base.model import FixedReadout, Readout
from .._base.solution import Leverage, Solution, ViewSolution
from .._core.column_stats import SampleCount
from .._core.linalg import Array, reciprocal, whitener
from .._core.records import Lazy
from .._core.scatter import Scatter, ridge_unit
from .._core.spectrum import view_spectrum
from .._core.sufficient_stats import SufficientStatistics
from .._multiview import sparse_cca
from .._multiview.als import MultiStartALS, Starts
from .._multiview.deflation import Deflation
from .._multiview.search import SparseSearch, strongest_columns
from .._multiview.solve import MultiviewProblem, views_of
from .._multiview.views import by_view, view_names, view_widths
from .._ridge import cv, probabilistic
from .._ridge.cv import RidgeSearch
from .._ridge.probabilistic import GaussianProblem
from .._ridge.problem import Eigenproblem, Regulariser, oas_ridge
from .._ridge.solve import Prepared
from .._ridge.whitening import support_df, uncorrelated_df, view_df
from .._stochastic.solver import stream_ridges
from .._stochastic.subspace import Subspace
from .._stochastic.training import Stepper, StochasticStream
from .codec import SOLVING
from .plain import Plain
from .readout_3 import ViewsReadout3, left_out_moments


def solve(estimator: Any, stored: Plain) -> Solution | None:
    """Return an exact estimator's solution, and set its "auto" ridges to numbers.

    A stream is solved already, and is given its readout here. Any other model gives None.
    """
    learned = estimator._learned
    schema, state = learned.schema, learned.state
    if isinstance(getattr(state, "solution", None), Solution):
        learned = replace(learned, state=replace(state, solution=_with_ridges(state)))
        solution = _with_readout(
            estimator._solve(state.settings, learned), state.settings.scales[0]
        )
        estimator._learned = replace(learned, state=replace(state, solution=solution))
    if not isinstance(state, SufficientStatistics | RidgeSearch):
        return None
    problem, scatter = (
        estimator._current_problem(learned),
        (state.statistics if isinstance(state, RidgeSearch) else state).scatter(),
    )
    views = schema.partition and views_of(scatter, view_names(schema), schema.partition.columns)
    prepared = Prepared.of(
        scatter, problem.scales, getattr(problem, "confounds", ()), views
    ).scatter
    given, ridges = problem.ridges, _ridges(prepared, problem)
    if isinstance(problem, MultiviewProblem):
        is_first_release = stored["schema"].get("is_format_2", True)
        if is_first_release and schema.partition and estimator.n_components is None:
            problem = _with_first_count(estimator, problem, prepared)
        keeps_trace = tuple(isinstance(k, str) for k in given)
        problem = _Problem(
            **vars(problem) | {"ridges": ridges},
            keeps_trace=keeps_trace,
            is_first_release=is_first_release,
        )
    else:
        problem = problem._replace(ridges=ridges)
    solution = estimator._solve(problem, learned)
    numbers = [new if old == "auto" else old for old, new in zip(given, ridges, strict=True)]
    _set_ridges(estimator, learned, numbers)
    if solution.consensus:
        return _with_views_readout(solution, prepared, problem)
    return _with_readout(solution, problem.scales[0], prepared.marginals.n_confounds)


SOLVING.update(dict.fromkeys((1, 2, 3), solve))
# Those pickles also name three modules that have since moved.
sys.modules["skcca._ridge_cv"], sys.modules["skcca._probabilistic"] = cv, probabilistic
sys.modules["skcca._sparse_cca"] = sparse_cca


@dataclass(frozen=True)
class _Problem(MultiviewProblem):
    """Numeric ridges, of which some came from a rule that ``keeps_trace``."""

    keeps_trace: tuple[bool, ...] = ()
    is_first_release: bool = False

    def eigenproblem(self, scatter: Scatter, ridges: Sequence[float] = ()) -> Eigenproblem[Scatter]:
        return Eigenproblem.of(scatter, cast(Any, self.ridges), self.links, self.keeps_trace)

    def search(self, eigen: Eigenproblem[Scatter], seed: int) -> SparseSearch:
        if self.is_first_release:
            return _FirstSearch(eigen, self.n_init, seed, _FirstALS)
        return super().search(eigen, seed)


class _FirstSearch(SparseSearch):
    """The search of release 0.1.0. Today's can end at another local optimum, with other columns."""

    def starts(self, earlier: Deflation, count: int) -> Starts:
        """Count the deflation's cost in the columns' variances, and take the views as given."""
        eigen = self.eigen
        costs = (np.square(earlier.cost(view)).sum(axis=1) for view in eigen.views)
        diagonals = list(map(np.add, eigen.diagonals, costs))
        return strongest_columns(eigen, earlier, count, self.seed, diagonals)._replace(
            strongest=[int((diagonal > 0).argmax()) for diagonal in eigen.diagonals],
            order=list(eigen.views),
        )


class _FirstALS(MultiStartALS):
    """Solves for the views' lengths before each view's update, in place of a Gauss-Seidel step."""

    def _update(self, view: int, size: int, is_started: bool) -> None:
        if is_started:
            self._solve_mixes()
        super()._update(view, size, is_started=False)


def _with_first_count(estimator: Any, problem: MultiviewProblem, scatter: Scatter) -> Any:
    """Release 0.1.0 kept no more components than the narrowest view of X allows."""
    schema, n_in_x = estimator._schema, max(len(estimator._schema.partition.names), 2)
    if problem.n_components:
        ranks = view_widths(schema)
    else:
        ranks = [len(view_spectrum(scatter, a, None).values) for a in range(len(problem.ridges))]
    is_listed = problem.counts and len(set(problem.counts)) > 1
    if min(ranks[:n_in_x]) < (problem.n_components or sorted(ranks)[-2]) and not is_listed:
        estimator.n_components = min(ranks[:n_in_x])
    return estimator._problem(schema)


def _with_ridges(stream: StochasticStream) -> Solution:
    """Give a stream's solution its penalties, and X the degrees of freedom that it then had."""
    solution, settings, views, ridges = stream.solution, stream.settings, [], []
    for view, k, scale in zip(solution.views, solution.ridges, settings.scales, strict=True):
        unit = reciprocal(view.std) if scale else (view.std > 0) * 1.0
        ridges.append(Regulariser.in_units(view.std**2, k / solution.samples.dof, unit))
        views.append(replace(view, penalty=ridges[-1].plain_penalty))

    def df() -> float:
        stepper = Stepper(settings)
        state = stream.flushed(stepper.take)
        seen, iterates = state.statistics, state.iterates
        if not isinstance(iterates, Subspace):
            return stepper.solver.effective_df(iterates, seen, settings)
        # Priors made up for too few rows, and for rare columns.
        asked = [ridge.plain_penalty for ridge in stream_ridges(seen, settings)]
        x, n_rows = seen.columns[0], seen.samples.effective_rows
        free = [
            np.square(c.variance * reciprocal(c.variance + k)).sum()
            for c, k in zip(seen.columns, asked, strict=True)
        ]
        needed = sum(free) if iterates.is_exact else 6 * free[0]
        if_rare = ~iterates.continuous[0] * 4 / n_rows * x.peak - x.variance
        penalty = np.maximum(asked[0] + max(needed / n_rows - 1, 0) * x.variance, if_rare)
        if iterates.directions[0]:
            return uncorrelated_df(x.variance, penalty, seen.samples)
        covariance = iterates.covariance[iterates.spans[0], iterates.spans[0]]
        white = whitener(covariance + np.diag(penalty))
        return float(np.vdot(white, covariance @ white))

    leverage = Leverage(Lazy(df), RowCount.of_samples(solution.samples))
    found: Solution = replace(solution, views=tuple(views), leverage=leverage)
    return found


def _set_ridges(estimator: Any, learned: Learned[Any], ridges: Sequence[Any]) -> None:
    if hasattr(estimator, "k1"):
        estimator.k1, estimator.k2 = ridges
    elif hasattr(estimator, "ridge"):
        names = view_names(learned.schema)
        if "auto" in by_view("ridge", estimator.ridge, names, 1.0):
            estimator.ridge = dict(zip(names, ridges, strict=True))


def _ridges(scatter: Scatter, problem: Any) -> tuple[float, ...]:
    """Return the numbers that the rules of version 3 gave."""
    marginals, counts, ridges = scatter.marginals, getattr(problem, "counts", None), []
    n_rows = marginals.samples.counted_rows
    for view, k in enumerate(problem.ridges):
        if not isinstance(k, str):
            ridges.append(k)
            continue
        diagonal = marginals.diagonals[view] * ridge_unit(marginals, view) ** 2
        live = np.sort(diagonal[diagonal > 0])[::-1]
        winsorised = np.minimum(live, live[min(len(live) // 2, 19)])
        ridge = 0.5 * winsorised.sum() / n_rows if k == "auto" else oas_ridge(scatter, view)
        width, typical = len(live), live.mean()
        if isinstance(problem, GaussianProblem):
            ridge = min(ridge, typical)
        if counts and (count := max(row[view] for row in counts)) < width:
            load = count * (1 + 2 * np.log(width / count)) / n_rows
            is_steadied = k == "auto" and are_shares(marginals.means[-1])
            gains = (
                1 / (1 + ((6 * load) ** 4 if is_steadied else load**2)),
                1 / (1 + ridge / typical),
            )
            ridge = typical * (1 / np.average(gains, weights=(width - count, count)) - 1)
            if (
                not problem.scales[view]
                and (rare := _rare_columns(scatter, view, k == "auto")).any()
            ):
                ridge = max(ridge, 2 * np.log(width) * np.median(diagonal[rare]))
        ridges.append(float(ridge))
    return tuple(ridges)


def _rare_columns(scatter: Scatter, view: int, pseudocounts: bool) -> Array:
    """Mark the columns of a view of counts that under 4 rows carry."""
    marginals, few = scatter.marginals, scatter.few_rows()
    means, diagonal, n_rows = (
        marginals.means[view],
        marginals.diagonals[view],
        marginals.samples.counted_rows,
    )
    if pseudocounts and few and isinstance(centred := few[0][view].data, np.ndarray):
        medians = np.median(centred, axis=0)
        means = np.where(2 * (centred == medians).sum(axis=0) > len(centred), -medians, means)
    in_mean, live = marginals.samples.weight * means**2, diagonal > 0
    rows = n_rows * in_mean * reciprocal(in_mean + diagonal)
    holds_counts = live.sum() >= 20 and (
        (means[live] > 0).all() or np.mean(abs(rows[live] - 1) < 1e-6) > 0.05
    )
    return live & (rows < min(4.0, 0.05 * n_rows)) & holds_counts


def _odds(df: Any, selection: Any, samples: SampleCount, n_confounds: int) -> Any:
    """Return ``h / (1 - h)`` for the mean leverage ``h``."""
    effective = max(samples.counted_rows - n_confounds - 1, 1.0)
    odds = df / effective / np.maximum(1 - df / max(samples.n_rows - 1, effective), 1e-6)
    return odds * (1 + selection / (1 + odds))


def _penalty(view: ViewSolution) -> Array:
    return view.weights.T @ (view.penalty[:, None] * view.weights)


def _with_readout(solution: Solution, scale: bool, n_confounds: int = 0) -> Solution:
    (x, y), m, leverage = solution.views, solution.width, solution.leverage
    assert leverage is not None

    def readout() -> Readout:
        x_gram = solution.x_score_covariance()
        y_cross = np.hstack([solution.regressions[1] @ x_gram, y.covariance])
        y_rows = y.weights.T @ y_cross
        gram = np.vstack([np.hstack([x_gram, y_rows[:, :m].T]), y_rows])
        odds = _odds(leverage.df.get(), leverage.selection, solution.samples, n_confounds)
        targets = np.eye(2 * m, m, -m)
        moments = left_out_moments(
            gram, y_cross, targets, _penalty(x), odds * np.ones(m), y.std, scale, solution.samples
        )
        by_class = replace(moments, cross=y.widen(moments.cross))
        classifier = by_class.discriminant(y.mean) if are_shares(y.mean) else None
        return FixedReadout(moments.regression(), classifier)

    return replace(solution, corrected=Lazy(readout))


def _with_views_readout(
    solution: Solution, scatter: Scatter, problem: MultiviewProblem
) -> Solution:
    if solution.fits is None or (consensus := solution.consensus) is None:
        return solution
    (*in_x, y), eigen = solution.views, problem.eigenproblem(scatter)

    def odds(view: int) -> Array:
        weights = in_x[view].weights
        if solution.confounds:
            columns = in_x[view].columns
            weights = weights[
                ~np.isin(np.arange(len(weights)) if columns is None else columns, problem.confounds)
            ]
        df, selection = (
            support_df(eigen, view, weights)
            if problem.selects(scatter)
            else (view_df(eigen, view) * weights.any(axis=0), 0.0)
        )
        return np.asarray(_odds(df, selection, solution.samples, scatter.marginals.n_confounds))

    def readout() -> Readout:
        links = np.array(problem.design) * (1 - np.eye(len(solution.views)))
        moments = left_out_moments(
            consensus.gram,
            np.hstack([solution.regressions[-1] @ solution.x_score_covariance(), y.covariance]),
            consensus.mixes.ravel()[:, None] * np.kron(links[:, :-1], np.eye(solution.width)),
            block_diag(*map(_penalty, in_x)),
            np.concatenate(list(map(odds, range(len(in_x))))),
            y.std,
            bool(problem.scales[0]),
            solution.samples,
        )
        return ViewsReadout3(moments)

    return replace(solution, corrected=Lazy(readout), fits=None)
