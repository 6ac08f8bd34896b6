"""Taking one block into a stream: screen it, measure the model on it, and only then learn it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from ..._core.memory import require_memory
from ..._core.records import stored_as
from ..._core.rows import Block, by_view, joined
from .audit import Audit, audited, outgrown
from .outliers import wild_rows
from .solver import StochasticSolver
from .stream import Statistics, StochasticBatch, StochasticSettings, observe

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
    audit: Audit | None = None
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
