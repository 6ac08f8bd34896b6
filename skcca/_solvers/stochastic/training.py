"""Running a stochastic solver over a stream, or over rows that can be read again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from ..._core.linalg import pad_columns
from ..._core.memory import require_memory
from ..._core.outliers import wild_rows
from ..._core.records import stored_as
from ..._core.rows import Block, by_view, feed, joined
from ..._core.scatter.reread import RowSource
from ..solution import Solution, require_variation
from .batch import Statistics, StochasticBatch, StochasticSettings, observe
from .preconditioned import PreconditionedSolver, Sketch
from .protocol import LaterPasses, Pairs, StochasticSolver
from .refining import objective
from .rsg import RsgSolver, RsgState
from .validation import ProgressiveValidation, audited, outgrown, report

#: This share of a first block, if it has so many rows, is kept back to measure the start by.
_KEPT_BACK, _FEWEST_ROWS = 0.25, 16
#: A last block measures the model only if it has this share of the growth since that was done,
#: or else that many rows.
_LEAST_GROWTH = 0.25


@stored_as("stream state")
@dataclass(frozen=True)
class StreamState:
    """What a stream has counted, learned and measured, and how many rows it left out."""

    statistics: Statistics
    iterates: object
    audit: ProgressiveValidation | None = None
    n_outliers: int = 0


@dataclass(frozen=True)
class Stepper:
    """A solver with its settings.

    If the rows will be ``reread``, they are neither screened nor used to measure the model.
    """

    solver: StochasticSolver[object]
    settings: StochasticSettings
    reread: bool = False

    def take(self, state: StreamState | None, block: Block, is_full: bool = True) -> StreamState:
        """Return the state after one more block."""
        seen = state.statistics if state else None
        batch, n_wild = observe(seen, block, self.settings), 0
        if not self.reread and (wild := _wild(seen, batch, block)).any():
            block, n_wild = (joined(block)[~wild],), int(wild.sum())
            if state and wild.all():
                return replace(state, n_outliers=state.n_outliers + n_wild)
            batch = observe(seen, block, self.settings)
        columns = [view.columns.variance for view in batch.views]
        self.require_room([(len(own), int(np.count_nonzero(own))) for own in columns])
        with reporting_divergence(self.settings):
            state = self._step(state, batch, is_full) if state else self._start(block, batch)
        return replace(state, n_outliers=state.n_outliers + n_wild)

    def require_room(self, sizes: list[tuple[int, int]]) -> None:
        """Refuse views that are too large, given their numbers of columns and of used ones."""
        require_memory(
            sum(self.solver.working_bytes(*size, self.settings) for size in sizes),
            f"A stream of {self.settings.n_components:,} components for views of "
            f"{sizes[0][0]:,} and {sizes[1][0]:,} columns",
            "Lower n_components or metric_rank, or use fewer columns.",
        )

    def _start(self, block: Block, batch: StochasticBatch) -> StreamState:
        n_rows = len(batch.weights)
        if self.reread or n_rows < _FEWEST_ROWS:
            return StreamState(batch.statistics, self.solver.start(batch, self.settings))
        rows, cut = joined(block), n_rows - int(_KEPT_BACK * n_rows)
        batch = observe(None, (rows[:cut],), self.settings)
        state = StreamState(batch.statistics, self.solver.start(batch, self.settings))
        return self._step(state, observe(state.statistics, (rows[cut:],), self.settings), True)

    def _step(self, state: StreamState, batch: StochasticBatch, is_full: bool) -> StreamState:
        audit, seen = state.audit, state.statistics
        few = len(batch.weights) < _FEWEST_ROWS
        if not is_full and (batch.growth < _LEAST_GROWTH * audit.lag if audit else few):
            audit = audit and outgrown(audit, batch)
        elif not self.reread:
            pairs = self.solver.pairs(state.iterates, seen, self.settings)
            audit = audited(audit, pairs, batch, self.settings.n_components)
        drift = audit.drift if audit else 0.0
        iterates = self.solver.step(state.iterates, seen, batch, drift, self.settings)
        return StreamState(batch.statistics, iterates, audit, state.n_outliers)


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


def _wild(seen: Statistics | None, batch: StochasticBatch, block: Block) -> np.ndarray:
    views = zip(by_view(block), seen.columns if seen else (None, None), batch.views, strict=True)
    x, y = (wild_rows(pieces, old, new.columns) for pieces, old, new in views)
    return x | y


_SOLVERS: dict[str, StochasticSolver[Sketch] | StochasticSolver[RsgState]] = {
    "preconditioned": PreconditionedSolver(),
    "rsg+": RsgSolver(),
}
SOLVER_NAMES = tuple(_SOLVERS)


def solver_named(name: str) -> StochasticSolver[object]:
    """Return a solver whose iterates are opaque to the caller.

    A stream stores the name beside the state, so a solver only meets its own iterates.
    """
    return cast(StochasticSolver[object], _SOLVERS[name])


@stored_as("stochastic stream")
@dataclass(frozen=True)
class StochasticStream:
    """A solver's name and state, and the rows waiting for a full block.

    ``fit`` leaves its history, and a ``solution`` that stands until more rows come.
    """

    solver: str
    settings: StochasticSettings
    state: StreamState | None = None
    pending: Block = ()
    history: tuple[float, ...] = ()
    solution: Solution | None = None

    @property
    def stepper(self) -> Stepper:
        """What takes the stream's blocks."""
        return Stepper(solver_named(self.solver), self.settings)


class Reading(NamedTuple):
    """A stream's solution, its state with the waiting rows, and any doubt about the solution."""

    solution: Solution
    state: StreamState
    doubt: str | None


def extend(stream: StochasticStream, rows: RowSource) -> StochasticStream:
    """Step on every full block of some new rows."""
    if not len(rows):
        return stream
    state, pending = _fed(stream.stepper, stream.state, stream.pending, rows)
    return replace(stream, state=state, pending=pending, solution=None)


def read_stream(stream: StochasticStream) -> Reading:
    """Return the model of all the rows so far."""
    state = _flushed(stream.stepper, stream.state, stream.pending)
    if stream.solution:
        return Reading(stream.solution, state, None)
    pairs, width = _pairs(stream.stepper, state), stream.settings.n_components
    correlations, doubt = report(state.audit, pairs)
    solution = pairs.solution(state.statistics, width)
    return Reading(replace(solution, correlations=pad_columns(correlations, width)), state, doubt)


def fit_passes(
    solver: str,
    settings: StochasticSettings,
    rows: RowSource,
    shuffled: Callable[[], RowSource],
    *,
    max_iter: int,
    tol: float,
    progress: Callable[[int, float], None],
) -> tuple[StochasticStream, bool]:
    """Stream the rows and refine the result; return the stream, and whether it converged.

    The rows' weights must already include any forgetting. ``progress`` is given each pass's
    number and objective.
    """
    history: list[float] = []

    def record(value: float) -> None:
        history.append(value)
        progress(len(history), value)

    unfading = replace(settings, half_life=None)
    stepper = Stepper(solver_named(solver), unfading, reread=max_iter > 1)
    state = _flushed(stepper, *_fed(stepper, None, (), shuffled()))
    seen = state.statistics
    record(objective(_pairs(stepper, state).solution(seen, settings.n_components), seen, settings))
    if max_iter == 1:
        return StochasticStream(solver, settings, state, (), tuple(history)), False
    later = LaterPasses(rows, shuffled, max_iter - 1, tol, record)
    with reporting_divergence(settings):
        refined = stepper.solver.refined(state.iterates, seen, later, unfading)
    state = replace(state, iterates=refined.iterates)
    stream = StochasticStream(solver, settings, state, (), tuple(history), refined.solution)
    return stream, refined.converged


def _fed(
    stepper: Stepper, state: StreamState | None, pending: Block, rows: RowSource
) -> tuple[StreamState | None, Block]:
    size = partial(stepper.solver.block_rows, widths=rows.widths, settings=stepper.settings)

    def block_rows(state: StreamState | None) -> int:
        return size(state.statistics.tally.n_rows if state else 0)

    return feed(state, pending, rows.chunks(), block_rows, stepper.take)


def _flushed(stepper: Stepper, state: StreamState | None, pending: Block) -> StreamState:
    if pending:
        return stepper.take(state, pending, is_full=False)
    assert state is not None
    return state


def _pairs(stepper: Stepper, state: StreamState) -> Pairs:
    seen = state.statistics
    require_variation(seen.tally.n_rows, *(own.variance for own in seen.columns))
    return stepper.solver.pairs(state.iterates, seen, stepper.settings)
