"""Running a stochastic CCA solver over a stream, or over data that can be read again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, cast

from ..._core.linalg import pad_columns
from ..._core.records import stored_as
from ..._core.reread_scatter import RowSource
from ..._core.rows import Block, feed
from ..solution import Solution, require_variation
from .pairs import Pairs
from .preconditioned import PreconditionedSolver, Sketch
from .refining import objective
from .report import report
from .rsg_solver import RsgSolver, RsgState
from .solver import LaterPasses, StochasticSolver
from .stepping import Stepper, StreamState, reporting_divergence
from .stream import StochasticSettings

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


def read(stream: StochasticStream) -> Reading:
    """Return the model of all the rows so far."""
    state = _flushed(stream.stepper, stream.state, stream.pending)
    if stream.solution:
        return Reading(stream.solution, state, None)
    pairs, width = _pairs(stream.stepper, state), stream.settings.n_components
    correlations, doubt = report(state.audit, pairs)
    solution = pairs.solution(state.statistics, width)
    return Reading(replace(solution, correlations=pad_columns(correlations, width)), state, doubt)


def fit(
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
