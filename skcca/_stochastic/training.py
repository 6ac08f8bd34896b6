"""Running a stochastic solver over a stream, or over rows that can be read again."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .._base.held_out import RowCount
from .._base.solution import Diagnostics, Leverage, Solution, require_variation
from .._base.stream import Passes, Stream
from .._core.linalg import pad_columns
from .._core.matrices import safe_origin
from .._core.memory import require_memory
from .._core.outliers import shrinkage, shrunk
from .._core.records import Lazy, stored
from .._core.rows import Block, NewClasses, Rows, by_view, joined, split
from .._core.running_stats import RunningStats
from .._inputs.arrays import PairedData
from .preconditioned import PreconditionedSolver
from .refining import measured, objective
from .rsg import RsgSolver
from .solver import (
    LaterPasses,
    Pairs,
    StochasticBatch,
    StochasticSettings,
    StochasticSolver,
    numeric_ridges,
    observe,
)
from .subspace import Subspace
from .validation import (
    Assessment,
    ProgressiveValidation,
    is_clear_of_noise,
    rows_share_a_scale,
    validated,
    with_order,
)

SOLVERS: dict[str, StochasticSolver[Any]] = {
    "preconditioned": PreconditionedSolver(),
    "rsg+": RsgSolver(),
}
#: This share of a first block is kept back to measure the start by.
_KEPT_BACK = 0.25


@stored("stream state")
@dataclass(frozen=True)
class StochasticState:
    """What a stream has counted, learned and measured.

    ``n_outliers`` counts the rows that it has shrunk.
    """

    statistics: RunningStats
    iterates: object
    validation: ProgressiveValidation | None = None
    n_outliers: int = 0


StochasticStream = Stream[StochasticSettings, StochasticState]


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

    def tuned(self, state: StochasticState) -> StochasticSettings:
        """Return the settings with the share of any "auto" ridges that a state has found."""
        return self.settings._replace(share=self.solver.share(state.iterates))

    def extended(self, stream: StochasticStream, rows: PairedData) -> StochasticStream:
        """Step on every full block of some rows."""

        def block_rows(state: StochasticState | None) -> int:
            n_seen = state.statistics.samples.n_rows if state else 0
            return self.solver.block_rows(
                state and state.iterates, n_seen, rows.widths, self.settings
            )

        return stream.extended(rows.chunks(), block_rows, self.take)

    def flushed(self, stream: StochasticStream) -> StochasticState:
        """Return the state with the waiting rows counted, ready to be read."""
        state = stream.flushed(self.take)
        iterates = self.solver.current(state.iterates, state.statistics, self.settings)
        return replace(state, iterates=iterates)

    def with_classes(self, state: StochasticState, new: NewClasses) -> StochasticState:
        """Make room in y for new classes."""
        iterates = self.solver.with_classes(
            state.iterates, new, state.statistics, self.tuned(state)
        )
        return replace(state, statistics=state.statistics.with_classes(new), iterates=iterates)

    def pairs(self, state: StochasticState) -> Pairs:
        """Return a state's leading pairs, if both views have varied."""
        seen = state.statistics
        require_variation(seen.samples.n_rows, *(columns.variance for columns in seen.columns))
        return self.solver.pairs(state.iterates, seen, self.tuned(state))

    def take(self, state: StochasticState | None, block: Block) -> StochasticState:
        """Return the state after one more block."""
        seen, n_outliers = (state.statistics, state.n_outliers) if state else (RunningStats(), 0)
        settings = self.tuned(state) if state else self.settings
        batch = observe(seen, block, settings)
        if settings.drop_outliers and not self.reread:
            block, n_new = _within_bounds(seen, batch, block)
            if n_new:
                batch, n_outliers = observe(seen, block, settings), n_outliers + n_new
        columns = [view.columns.variance for view in batch.views]
        self.require_room(
            [(len(variance), int(np.count_nonzero(variance))) for variance in columns]
        )
        with reporting_divergence(self.settings):
            state = self._step(state, batch) if state else self._start(block, batch)
        return replace(state, n_outliers=n_outliers)

    def require_room(self, sizes: list[tuple[int, int]]) -> None:
        """Refuse views that are too large, given their numbers of columns and of used ones."""
        require_memory(
            sum(self.solver.working_bytes(*size, self.settings) for size in sizes),
            f"A stream of {self.settings.n_components:,} components for views of "
            f"{sizes[0][0]:,} and {sizes[1][0]:,} columns",
            "Lower n_components or metric_rank, or use fewer columns.",
        )

    def _start(self, block: Block, batch: StochasticBatch) -> StochasticState:
        if self.reread or not (n_kept := int(_KEPT_BACK * len(batch.weights))):
            return self._started(batch)
        first, kept = split(block, len(batch.weights) - n_kept)
        state = self._started(observe(RunningStats(), first, self.settings))
        return self._step(state, observe(state.statistics, kept, self.tuned(state)))

    def _started(self, batch: StochasticBatch) -> StochasticState:
        return StochasticState(batch.statistics, self.solver.start(batch, self.settings))

    def _step(self, state: StochasticState, batch: StochasticBatch) -> StochasticState:
        validation, seen, pairs, width = None, state.statistics, None, self.settings.n_components
        if not self.reread:
            validation = with_order(state.validation, batch, width)
            # An exact start leans on theory. Where that fails, it too is checked on new rows.
            is_start = isinstance(state.iterates, Subspace) and state.iterates.is_exact
            if is_start and (validation.is_ordered or rows_share_a_scale(batch)):
                iterates = self.solver.current(state.iterates, seen, self.settings, is_read=False)
                state = replace(state, iterates=iterates)
            pairs = self.solver.pairs(state.iterates, seen, self.tuned(state))
            validation = validated(validation, pairs, batch, width) if pairs.rank else validation
        is_clear = partial(is_clear_of_noise, validation, pairs)
        iterates = self.solver.step(state.iterates, seen, batch, is_clear, self.tuned(state))
        return StochasticState(batch.statistics, iterates, validation)

    def reported(
        self, state: StochasticState, solution: Solution, warning: str | None = None
    ) -> Solution:
        """Give a state's solution its ridges, and what its readout needs to know of them."""
        seen, settings = state.statistics, self.tuned(state)
        df = Lazy(partial(self.solver.effective_df, state.iterates, seen, settings))
        return replace(
            solution,
            ridges=tuple(numeric_ridges(seen, settings)),
            diagnostics=Diagnostics(settings.solver, n_outliers=state.n_outliers, warning=warning),
            expected=None,
            leverage=Leverage(df, RowCount.of_samples(seen.samples)),
        )

    def solved(self, state: StochasticState) -> Solution:
        """Return a flushed state's solution, with the correlations to expect of new rows."""
        seen, pairs = state.statistics, self.pairs(state)
        is_exact = self.solver.is_exact(state.iterates)
        found = Assessment.of(state.validation, pairs, is_exact, seen.samples.effective_rows)
        correlations = found.correlations if found else abs(pairs.correlations)
        warning = found.warning(self.solver.advice) if found else None
        solution = pairs.solution(seen, self.tuned(state))
        correlations = pad_columns(correlations, solution.width)
        return self.reported(state, replace(solution, correlations=correlations), warning)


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


def _within_bounds(seen: RunningStats, batch: StochasticBatch, block: Block) -> tuple[Block, int]:
    """Shrink the rows that hold an outlier towards the mean, in both views; also count them.

    Such a row keeps its relation between the views, and has a bounded influence. It also widens
    the bounds, so values that recur are soon taken whole.
    """
    views = zip(by_view(block), seen.columns or (None, None), batch.views, strict=True)
    x, y = (shrinkage(rows, old, new.columns, seen.samples.n_rows) for rows, old, new in views)
    factors = np.minimum(x, y)
    if not (n_outliers := int(np.count_nonzero(factors < 1))):
        return block, 0
    rows, moved = joined(block), []
    usual = seen if seen.columns else seen.after((rows[factors == 1],))[0]
    for view, columns in zip(rows.views, usual.columns, strict=True):
        mean = columns.mean
        centre = safe_origin(mean, mean**2 + columns.variance) if sparse.issparse(view) else mean
        moved.append(shrunk(view, factors, centre))
    return (Rows(tuple(moved), rows.weights),), n_outliers


def solve_stream(stream: StochasticStream) -> Solution:
    """Return the solution for all the rows so far."""
    stepper = Stepper(stream.settings)
    return stepper.solved(stepper.flushed(stream))


def _has_settled(stepper: Stepper, state: StochasticState, solution: Solution) -> bool:
    """Tell whether more passes would gain too little for their cost."""
    if stepper.solver.is_exact(state.iterates):  # a short stream costs nothing to finish
        return state.statistics.samples.n_rows > stepper.settings.batch_size
    if solution.diagnostics.warning:
        return False
    # Steps alone, as on text, can be steady and yet far from the optimum.
    is_confirmed = is_clear_of_noise(state.validation, stepper.pairs(state))
    return is_confirmed or isinstance(state.iterates, Subspace)


def fit_stochastic(
    settings: StochasticSettings, rows: PairedData, shuffle: bool, may_stop: bool, passes: Passes
) -> tuple[StochasticStream, bool]:
    """Stream the rows and refine the result; return the stream, and whether it converged.

    If it ``may_stop`` after a first pass that has settled, that pass's pairs are only measured. The
    rows' weights must already include any forgetting.
    """
    rng, unfading = np.random.default_rng(settings.seed), settings._replace(half_life=None)
    shuffled = partial(rows.shuffled, rng) if shuffle else lambda: rows
    stepper = Stepper(unfading, reread=passes.max_iter > 1 and not may_stop)
    state = stepper.flushed(stepper.extended(Stream(unfading), shuffled()))
    seen, tuned, first = state.statistics, stepper.tuned(state), stepper.solved(state)
    passes.record(objective(stepper.pairs(state).solution(seen, tuned), seen, tuned))
    if passes.max_iter == 1 or state.n_outliers:  # later passes would read the outliers whole
        return Stream(settings, state, solution=first), True
    if may_stop and _has_settled(stepper, state, first):
        solution = measured(stepper.pairs(state), rows, seen, tuned).solution(seen, tuned)
        return Stream(settings, state, solution=stepper.reported(state, solution)), True
    later = LaterPasses(rows, shuffled, passes.max_iter - 1, passes.tol, passes.record)
    with reporting_divergence(settings):
        refined = stepper.solver.refined(state.iterates, seen, later, tuned)
    state = replace(state, iterates=refined.iterates)
    solution = stepper.reported(state, refined.solution)
    return Stream(settings, state, solution=solution), refined.converged
