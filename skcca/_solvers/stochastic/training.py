"""Running a stochastic solver over a stream, or over rows that can be read again."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..._core.classes import NewClasses
from ..._core.linalg import Array, pad_columns, reciprocal
from ..._core.memory import require_memory
from ..._core.outliers import outlier_kinds
from ..._core.rows import Block, by_view, joined
from ..._core.running_stats import RunningStats
from ..._core.scatter.reread import RowSource
from ..._models.protocol import Lazy
from ..held_out import RowCount
from ..regulariser import Regulariser
from ..solution import Leverage, Solution, require_variation
from ..stream import Passes, Stream
from .batch import StochasticBatch, StochasticSettings, numeric_ridges, observe
from .preconditioned import PreconditionedSolver
from .protocol import LaterPasses, Pairs, StochasticSolver
from .refining import objective
from .rsg import RsgSolver
from .validation import ProgressiveValidation, is_clear_of_noise, report, validated

SOLVERS: dict[str, StochasticSolver[Any]] = {
    "preconditioned": PreconditionedSolver(),
    "rsg+": RsgSolver(),
}
#: This share of a first block is kept back to measure the start by.
_KEPT_BACK = 0.25
#: Outliers of one kind are data once they are more than this many rows, and this share of all.
_FEW_OUTLIERS, OUTLIER_SHARE = 2, 1e-4


@dataclass(frozen=True)
class StochasticState:
    """What a stream has counted, learned and measured.

    ``outliers`` has the kind of each row that it left out, as :func:`_new_outliers` gives it.
    """

    statistics: RunningStats
    iterates: object
    validation: ProgressiveValidation | None = None
    outliers: tuple[int, ...] = ()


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
        """Return the state with the waiting rows counted, ready to be read."""
        state = stream.flushed(self.take)
        iterates = self.solver.current(state.iterates, state.statistics, self.settings)
        return replace(state, iterates=iterates)

    def with_classes(self, state: StochasticState, new: NewClasses) -> StochasticState:
        """Make room in y for new classes."""
        stats = state.statistics.with_classes(new)
        iterates = self.solver.with_classes(state.iterates, new, stats.widths, self.settings)
        return replace(state, statistics=stats, iterates=iterates)

    def pairs(self, state: StochasticState) -> Pairs:
        """Return a state's leading pairs, if both views have varied."""
        seen = state.statistics
        require_variation(seen.samples.n_rows, *(columns.variance for columns in seen.columns))
        return self.solver.pairs(state.iterates, seen, self.settings)

    def take(self, state: StochasticState | None, block: Block) -> StochasticState:
        """Return the state after one more block."""
        seen, outliers = (state.statistics, state.outliers) if state else (RunningStats(), ())
        batch = observe(seen, block, self.settings)
        if self.settings.drop_outliers and not self.reread:
            kinds = _new_outliers(seen, batch, block, outliers)
            if (dropped := kinds != 0).any():
                block, outliers = (joined(block)[~dropped],), (*outliers, *kinds[dropped].tolist())
                if state and dropped.all():
                    return replace(state, outliers=outliers)
                batch = observe(seen, block, self.settings)
        columns = [view.columns.variance for view in batch.views]
        self.require_room(
            [(len(variance), int(np.count_nonzero(variance))) for variance in columns]
        )
        with reporting_divergence(self.settings):
            state = self._step(state, batch) if state else self._start(block, batch)
        return replace(state, outliers=outliers)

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
            return StochasticState(batch.statistics, self.solver.start(batch, self.settings))
        rows = joined(block)
        batch = observe(RunningStats(), (rows[:-n_kept],), self.settings)
        state = StochasticState(batch.statistics, self.solver.start(batch, self.settings))
        return self._step(state, observe(state.statistics, (rows[-n_kept:],), self.settings))

    def _step(self, state: StochasticState, batch: StochasticBatch) -> StochasticState:
        validation, seen, pairs = state.validation, state.statistics, None
        if not self.reread:
            pairs = self.solver.pairs(state.iterates, seen, self.settings)
            validation = validated(validation, pairs, batch, self.settings.n_components)
        is_clear = partial(is_clear_of_noise, validation, pairs)
        iterates = self.solver.step(state.iterates, seen, batch, is_clear, self.settings)
        return StochasticState(batch.statistics, iterates, validation)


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


def _new_outliers(
    seen: RunningStats, batch: StochasticBatch, block: Block, earlier: Sequence[int]
) -> Array:
    """Return each row's kind of outlier, or 0 if it is none, or if its kind recurs.

    Kinds are positive in X and negative in y.
    """
    views = zip(by_view(block), seen.columns or (None, None), batch.views, strict=True)
    x, y = (outlier_kinds(rows, old, new.columns, seen.samples.n_rows) for rows, old, new in views)
    kinds = np.where(x != 0, x, -y)
    if kinds.any():
        counts = Counter([*earlier, *kinds.tolist()])
        most = max(_FEW_OUTLIERS, OUTLIER_SHARE * batch.samples.n_rows)
        kinds[[counts[kind] > most for kind in kinds]] = 0
    return kinds


def solve_stream(stream: StochasticStream) -> StreamSolution:
    """Return the solution for all the rows so far."""
    stepper, width = Stepper(stream.settings), stream.settings.n_components
    state = stepper.flushed(stream)
    pairs = stepper.pairs(state)
    correlations, warning = report(state.validation, pairs, stepper.solver.advice(state.iterates))
    solution = pairs.solution(state.statistics, width)
    solution = replace(solution, correlations=pad_columns(correlations, width))
    return StreamSolution(**vars(solution), n_outliers=len(state.outliers), warning=warning)


def ridges_of(solution: Solution, settings: StochasticSettings) -> list[float]:
    """Return a solution's ridges as numbers."""
    samples = solution.samples
    variances = [np.square(view.std) * samples.dof / samples.weight for view in solution.views]
    return numeric_ridges(variances, samples, settings)


def with_ridges(solution: StreamSolution, stream: StochasticStream) -> StreamSolution:
    """Give a stream's solution what its readout and its importances need to know of the ridges."""
    stepper, settings, samples = Stepper(stream.settings), stream.settings, solution.samples
    views = []
    for view, k in zip(solution.views, ridges_of(solution, settings), strict=True):
        unit = reciprocal(view.std) if settings.scale else (view.std > 0) * 1.0
        regulariser = Regulariser.in_units(view.std**2, k / samples.dof, unit)
        views.append(replace(view, penalty=regulariser.plain_penalty))

    def df() -> float:
        state = stepper.flushed(stream)
        return stepper.solver.effective_df(state.iterates, state.statistics, settings)

    leverage = Leverage(Lazy(df), RowCount.of_samples(samples))
    return replace(solution, views=tuple(views), leverage=leverage)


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
