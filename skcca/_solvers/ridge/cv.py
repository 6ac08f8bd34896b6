"""Cross-validating a grid of ridges from the folds' sufficient statistics."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
from joblib import delayed

from ..._core.linalg import Array, inverse_root, pad_columns
from ..._core.parallel import in_rounds
from ..._core.records import stored
from ..._core.scatter.protocol import Scatter, ridge_unit
from ..._core.sufficient_stats import SufficientStatistics
from ..._core.warn import Report, progress_bar
from ..preparation import Prepared
from ..solution import NotEnoughData, require_rows
from ..tuning import ridge_of_share
from .dispatch import RidgeProblem, RidgeSolver, choose_solver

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
