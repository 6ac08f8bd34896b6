"""Running a stochastic solver over a stream, or over rows that can be read again."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..._core.linalg import Array, pad_columns
from ..._core.memory import require_memory
from ..._core.outliers import outlying_rows
from ..._core.rows import Block, by_view, joined
from ..._core.running_stats import RunningStats
from ..._core.scatter.reread import RowSource
from ..._models.protocol import Lazy
from ..leverage import leverage_odds
from ..solution import FittedRidge, Solution, require_variation
from ..stream import Passes, Stream
from .batch import StochasticBatch, StochasticSettings, numeric_ridges, observe
from .preconditioned import PreconditionedSolver
from .protocol import LaterPasses, Pairs, StochasticSolver
from .refining import objective
from .rsg import RsgSolver
from .validation import ProgressiveValidation, outgrown, report, validated

SOLVERS: dict[str, StochasticSolver[Any]] = {
    "preconditioned": PreconditionedSolver(),
    "rsg+": RsgSolver(),
}
#: This share of a first block, if it has so many rows, is kept back to measure the start by.
_KEPT_BACK, _FEWEST_ROWS = 0.25, 16
#: A last block measures the model only if it has this share of the growth since that was done,
#: or else that many rows.
_LEAST_GROWTH = 0.25


@dataclass(frozen=True)
class StochasticState:
    """What a stream has counted, learned and measured, and how many rows it left out."""

    statistics: RunningStats
    iterates: object
    validation: ProgressiveValidation | None = None
    n_outliers: int = 0


StochasticStream = Stream[StochasticSettings, StochasticState]


@dataclass(frozen=True)
class StreamSolution(Solution):
    """A solution, with the number of rows left out of it, and any warning that it is poor."""

    n_outliers: int
    warning: str | None


@dataclass(frozen=True)
class Stepper:
    """A solver with its settings.

    If the rows will be ``reread``, they are neither screened nor used to measure the model.
    """

    settings: StochasticSettings
    reread: bool = False

    @property
    def solver(self) -> StochasticSolver[Any]:
        """The solver that the settings name, which only ever meets its own iterates."""
        return SOLVERS[self.settings.solver]

    def extended(self, stream: StochasticStream, rows: RowSource) -> StochasticStream:
        """Step on every full block of some rows."""

        def block_rows(state: StochasticState | None) -> int:
            n_seen = state.statistics.samples.n_rows if state else 0
            return self.solver.block_rows(n_seen, rows.widths, self.settings)

        return stream.extended(rows.chunks(), block_rows, self.take)

    def flushed(self, stream: StochasticStream) -> StochasticState:
        """Return the state with the waiting rows counted."""
        return stream.flushed(partial(self.take, is_full=False))

    def pairs(self, state: StochasticState) -> Pairs:
        """Return a state's leading pairs, if both views have varied."""
        seen = state.statistics
        require_variation(seen.samples.n_rows, *(columns.variance for columns in seen.columns))
        return self.solver.pairs(state.iterates, seen, self.settings)

    def take(
        self, state: StochasticState | None, block: Block, is_full: bool = True
    ) -> StochasticState:
        """Return the state after one more block."""
        seen = state.statistics if state else RunningStats()
        batch, n_dropped = observe(seen, block, self.settings), 0
        if not self.reread and (dropped := _outlying_rows(seen, batch, block)).any():
            block, n_dropped = (joined(block)[~dropped],), int(dropped.sum())
            if state and dropped.all():
                return replace(state, n_outliers=state.n_outliers + n_dropped)
            batch = observe(seen, block, self.settings)
        columns = [view.columns.variance for view in batch.views]
        self.require_room(
            [(len(variance), int(np.count_nonzero(variance))) for variance in columns]
        )
        with reporting_divergence(self.settings):
            state = self._step(state, batch, is_full) if state else self._start(block, batch)
        return replace(state, n_outliers=state.n_outliers + n_dropped)

    def require_room(self, sizes: list[tuple[int, int]]) -> None:
        """Refuse views that are too large, given their numbers of columns and of used ones."""
        require_memory(
            sum(self.solver.working_bytes(*size, self.settings) for size in sizes),
            f"A stream of {self.settings.n_components:,} components for views of "
            f"{sizes[0][0]:,} and {sizes[1][0]:,} columns",
            "Lower n_components or metric_rank, or use fewer columns.",
        )

    def _start(self, block: Block, batch: StochasticBatch) -> StochasticState:
        n_rows = len(batch.weights)
        if self.reread or n_rows < _FEWEST_ROWS:
            return StochasticState(batch.statistics, self.solver.start(batch, self.settings))
        rows, cut = joined(block), n_rows - int(_KEPT_BACK * n_rows)
        batch = observe(RunningStats(), (rows[:cut],), self.settings)
        state = StochasticState(batch.statistics, self.solver.start(batch, self.settings))
        return self._step(state, observe(state.statistics, (rows[cut:],), self.settings), True)

    def _step(
        self, state: StochasticState, batch: StochasticBatch, is_full: bool
    ) -> StochasticState:
        validation, seen = state.validation, state.statistics
        few = len(batch.weights) < _FEWEST_ROWS
        if not is_full and (batch.growth < _LEAST_GROWTH * validation.lag if validation else few):
            validation = validation and outgrown(validation, batch)
        elif not self.reread:
            pairs = self.solver.pairs(state.iterates, seen, self.settings)
            validation = validated(validation, pairs, batch, self.settings.n_components)
        drift = validation.drift if validation else 0.0
        iterates = self.solver.step(state.iterates, seen, batch, drift, self.settings)
        return StochasticState(batch.statistics, iterates, validation, state.n_outliers)


@contextmanager
def reporting_divergence(settings: StochasticSettings) -> Iterator[None]:
    """Turn a numerical failure into an error that names the remedy."""
    try:
        with np.errstate(over="raise", invalid="raise"):
            yield
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise ValueError(
            f"The solver diverged with step_size={settings.step_size}. Lower step_size."
        ) from error


def _outlying_rows(seen: RunningStats, batch: StochasticBatch, block: Block) -> Array:
    views = zip(by_view(block), seen.columns or (None, None), batch.views, strict=True)
    x, y = (
        outlying_rows(pieces, old, new.columns, seen.samples.n_rows) for pieces, old, new in views
    )
    return x | y


def solve_stream(stream: StochasticStream) -> StreamSolution:
    """Return the solution for all the rows so far."""
    stepper, width = Stepper(stream.settings), stream.settings.n_components
    state = stepper.flushed(stream)
    pairs = stepper.pairs(state)
    correlations, warning = report(state.validation, pairs)
    solution = pairs.solution(state.statistics, width)
    solution = replace(solution, correlations=pad_columns(correlations, width))
    return StreamSolution(**vars(solution), n_outliers=state.n_outliers, warning=warning)


def ridges_of(solution: Solution, settings: StochasticSettings) -> list[float]:
    """Return a solution's ridges as numbers."""
    samples = solution.samples
    variances = [np.square(view.std) * samples.dof / samples.weight for view in solution.views]
    return numeric_ridges(variances, samples, settings)


def with_ridge(solution: StreamSolution, stream: StochasticStream) -> StreamSolution:
    """Give a stream's solution what its readout and its importances need to know of X's ridge."""
    stepper, settings = Stepper(stream.settings), stream.settings

    def odds() -> float:
        state = stepper.flushed(stream)
        df = stepper.solver.effective_df(state.iterates, state.statistics, settings)
        return leverage_odds(df, state.statistics.samples)

    k = ridges_of(solution, settings)[0]
    return replace(solution, ridge=FittedRidge(k, settings.scale, Lazy(odds)))


def fit_stochastic(
    settings: StochasticSettings, rows: RowSource, passes: Passes, shuffle: bool
) -> tuple[StochasticStream, bool]:
    """Stream the rows and refine the result; return the stream, and whether it converged.

    The rows' weights must already include any forgetting.
    """
    rng, unfading = np.random.default_rng(settings.seed), settings._replace(half_life=None)
    shuffled = partial(rows.shuffled, rng) if shuffle else lambda: rows
    stepper = Stepper(unfading, reread=passes.max_iter > 1)
    state = stepper.flushed(stepper.extended(Stream(unfading), shuffled()))
    seen = state.statistics
    first = stepper.pairs(state).solution(seen, settings.n_components)
    passes.record(objective(first, seen, settings))
    if passes.max_iter == 1:
        return Stream(settings, state), False
    later = LaterPasses(rows, shuffled, passes.max_iter - 1, passes.tol, passes.record)
    with reporting_divergence(settings):
        refined = stepper.solver.refined(state.iterates, seen, later, unfading)
    solution = StreamSolution(**vars(refined.solution), n_outliers=0, warning=None)
    state = replace(state, iterates=refined.iterates)
    return Stream(settings, state, solution=solution), refined.converged
