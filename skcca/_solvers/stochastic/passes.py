"""Running a stochastic CCA solver over a stream, or over data that can be read again."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import cast

import numpy as np

from ..._core.records import stored_as
from ..._core.rows import Block, Rows
from ..solution import require_variation
from .preconditioned import PreconditionedIterates, PreconditionedSolver
from .reading import best_pairs
from .rereading import RereadableRows
from .rsg import RsgIterates, RsgSolver
from .solver import StochasticSolver, checked_step, step_through
from .stream import StochasticSettings, StochasticState, observe

_SOLVERS: dict[str, StochasticSolver[PreconditionedIterates] | StochasticSolver[RsgIterates]] = {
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
    """A solver's name and state, the rows waiting for a full block, and ``fit``'s history."""

    solver: str
    settings: StochasticSettings
    state: StochasticState[object] | None = None
    pending: Block = ()
    history: tuple[float, ...] = ()


def extend(stream: StochasticStream, chunks: Iterable[Rows]) -> StochasticStream:
    """Step on every full block of some new rows."""
    solver = solver_named(stream.solver)
    state, pending = step_through(solver, stream.state, stream.pending, chunks, stream.settings)
    return replace(stream, state=state, pending=pending)


def flushed(stream: StochasticStream) -> StochasticState[object]:
    """Return the state with the waiting rows counted."""
    if not stream.pending:
        assert stream.state is not None
        return stream.state
    batch = observe(stream.state, stream.pending, stream.settings)
    return checked_step(solver_named(stream.solver), stream.state, batch, stream.settings)


def fit(
    solver: str,
    settings: StochasticSettings,
    rows: RereadableRows,
    *,
    max_iter: int,
    tol: float,
    report: Callable[[int, float], None],
) -> tuple[StochasticStream, bool]:
    """Make passes until the objective settles; return the stream, and whether it did settle.

    The rows' weights must already include any forgetting. ``report`` is given each pass's
    number and objective.
    """
    history: list[float] = []

    def record(state: StochasticState[object]) -> None:
        history.append(float(best_pairs(state, settings)[1][: settings.n_components].sum()))
        report(len(history), history[-1])

    unfading = replace(settings, half_life=None)
    state = flushed(extend(StochasticStream(solver, unfading), rows.in_training_order()))
    require_variation(state.tally.n_rows, *(view.columns.variance for view in state.views))
    record(state)
    converged = False
    for candidate in islice(solver_named(solver).later_passes(state, unfading, rows), max_iter - 1):
        record(candidate)
        # The first objective is the stream's estimate, which an exact one need not beat.
        gain = history[-1] - history[-2] if len(history) > 2 else np.inf
        state = candidate if gain >= 0 else state
        if converged := gain <= tol * history[-1]:
            break
    return StochasticStream(solver, settings, state, (), tuple(history)), converged
