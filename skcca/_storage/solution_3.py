"""Solving a model of format version 3 or earlier once, on loading, as its own release did.

Those pickles hold no solution. Their "auto" ridges came from a rule, and load as the numbers that
it gave. Their corrected readout is that of ``readout_3.py``.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from scipy.linalg import block_diag

from .._core.column_stats import SampleCount
from .._core.linalg import Array, reciprocal, whitener
from .._core.scatter.protocol import Scatter, ridge_unit
from .._core.sufficient_stats import SufficientStatistics
from .._inputs.views import by_view, partition_of, view_names
from .._models.lda import are_shares
from .._models.linear import LinearReadout
from .._models.protocol import Lazy
from .._solvers.eigenproblem import Eigenproblem
from .._solvers.held_out import RowCount
from .._solvers.leverage import support_df, uncorrelated_df, view_df
from .._solvers.multiview.dispatch import MultiviewProblem
from .._solvers.multiview.solution import MultiviewSolution, views_of
from .._solvers.preparation import Prepared
from .._solvers.regulariser import Regulariser, oas_ridge
from .._solvers.ridge.cv import RidgeSearch
from .._solvers.ridge.probabilistic import GaussianProblem, GaussianSolution
from .._solvers.solution import Leverage, Solution, ViewSolution
from .._solvers.stochastic.batch import stream_ridges
from .._solvers.stochastic.subspace import Subspace
from .._solvers.stochastic.training import Stepper, StochasticStream, StreamSolution
from .learned import Learned
from .readout_3 import ViewsReadout3, left_out_moments
from .version_3 import with_confounds

SolutionT = TypeVar("SolutionT", bound=Solution)


def solve(estimator: Any, learned: Learned[Any]) -> Any:
    """Return an exact estimator's solution, and set its "auto" ridges to numbers.

    A stream is solved already, and is given its readout here. Any other model gives None.
    """
    state = learned.state
    if isinstance(getattr(state, "solution", None), StreamSolution):
        learned = replace(learned, state=replace(state, solution=_with_ridges(state)))
        solution = _with_readout(
            estimator._solve(state.settings, learned), state.settings.scales[0]
        )
        estimator._learned = replace(learned, state=replace(state, solution=solution))
    if not isinstance(state, SufficientStatistics | RidgeSearch):
        return None
    problem = estimator._current_problem(learned)
    scatter = (state.statistics if isinstance(state, RidgeSearch) else state).scatter()
    schema, scale = learned.schema, problem.scales[0]
    views = (
        views_of(scatter, view_names(schema), partition_of(schema).columns)
        if schema.partition
        else ()
    )
    prepared = Prepared.of(
        scatter, problem.scales, getattr(problem, "confounds", ()), views
    ).scatter

    given, ridges = problem.ridges, _ridges(prepared, problem)
    if isinstance(problem, MultiviewProblem):
        problem = problem._replace(keeps_trace=tuple(isinstance(k, str) for k in given))
    solution = estimator._solve(problem._replace(ridges=ridges), learned)
    _set_ridges(
        estimator,
        learned,
        [new if old == "auto" else old for old, new in zip(given, ridges, strict=True)],
    )

    n_confounds = prepared.marginals.n_confounds
    if isinstance(solution, MultiviewSolution):
        return _with_views_readout(solution, prepared, problem)
    if isinstance(solution, GaussianSolution):
        return replace(solution, canonical=_with_readout(solution.canonical, scale))
    return _with_readout(solution, scale, n_confounds)


def _with_ridges(stream: StochasticStream) -> StreamSolution:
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
    found: StreamSolution = replace(solution, views=tuple(views), leverage=leverage)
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


def _with_readout(solution: SolutionT, scale: bool, n_confounds: int = 0) -> SolutionT:
    (x, y), m, leverage = solution.views, solution.width, solution.leverage
    assert leverage is not None

    @Lazy
    def moments() -> Any:
        x_gram = solution.x_score_covariance()
        y_cross = np.hstack([solution.regressions[1] @ x_gram, y.covariance])
        y_rows = y.weights.T @ y_cross
        gram = np.vstack([np.hstack([x_gram, y_rows[:, :m].T]), y_rows])
        odds = _odds(leverage.df.get(), leverage.selection, solution.samples, n_confounds)
        targets = np.eye(2 * m, m, -m)
        return left_out_moments(
            gram, y_cross, targets, _penalty(x), odds * np.ones(m), y.std, scale, solution.samples
        )

    @Lazy
    def discriminant() -> Any:
        if not are_shares(y.mean):
            return None
        return replace(moments.get(), cross=y.widen(moments.get().cross)).discriminant(y.mean)

    slopes = Lazy(lambda: moments.get().regression())
    return replace(solution, corrected=LinearReadout(slopes, discriminant))


def _with_views_readout(
    solution: MultiviewSolution, scatter: Scatter, problem: MultiviewProblem
) -> MultiviewSolution:
    if solution.fits is None:
        return solution
    maps, (*in_x, y) = solution.maps, solution.views
    eigen = Eigenproblem.of(
        scatter, solution.ridges, keeps_trace=problem.keeps_trace, design=np.array(problem.design)
    )

    def odds(view: int) -> Array:
        df, selection = (
            support_df(eigen, view, in_x[view].weights)
            if problem.selects(scatter)
            else (view_df(eigen, view) * in_x[view].weights.any(axis=0), 0.0)
        )
        return _odds(df, selection, maps.samples, scatter.marginals.n_confounds)

    def readout() -> ViewsReadout3:
        links = np.array(problem.design) * (1 - np.eye(len(solution.views)))
        targets = maps.mixes.ravel()[:, None] * np.kron(links[:, :-1], np.eye(solution.width))
        moments = left_out_moments(
            maps.gram,
            solution.crosses[-1],
            targets,
            block_diag(*map(_penalty, in_x)),
            np.concatenate(list(map(odds, range(len(in_x))))),
            y.std,
            bool(problem.scales[0]),
            maps.samples,
        )
        projections = tuple(
            replace(
                view.project,
                **with_confounds(np.asarray(view.columns), view.weights, maps.confounds, weights),
            )
            for view, weights in zip(in_x, maps.confound_weights, strict=False)
        )
        return ViewsReadout3(projections, moments)

    return replace(solution, corrected=Lazy(readout), fits=None)
