"""What a stochastic CCA solver provides, and how one is stepped through rows."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Protocol

import numpy as np

from ..._core.rows import Block, Rows, feed
from .rereading import RereadableRows
from .stream import (
    IteratesT,
    StochasticBatch,
    StochasticSettings,
    StochasticState,
    observe,
    revisit,
)


class StochasticSolver(Protocol[IteratesT]):
    """A rule for learning canonical weights block by block.

    A solver holds no data. What it alone needs between steps is the state's ``iterates``.
    """

    def automatic_batch_size(self, width: int, dense_width: int, half_life: float | None) -> int:
        """Return the ``"auto"`` batch size for this many columns, and dense ones among them."""

    def block_rows(
        self, state: StochasticState[IteratesT] | None, settings: StochasticSettings
    ) -> int:
        """Return the next block's size."""

    def step(
        self,
        state: StochasticState[IteratesT] | None,
        batch: StochasticBatch,
        settings: StochasticSettings,
    ) -> StochasticState[IteratesT]:
        """Return the state after one more block."""

    def later_passes(
        self, state: StochasticState[IteratesT], settings: StochasticSettings, rows: RereadableRows
    ) -> Iterator[StochasticState[IteratesT]]:
        """Yield, without end, the state after each further pass, measured on all the rows."""


def step_through(
    solver: StochasticSolver[IteratesT],
    state: StochasticState[IteratesT] | None,
    pending: Block,
    chunks: Iterable[Rows],
    settings: StochasticSettings,
    *,
    seen_before: bool = False,
) -> tuple[StochasticState[IteratesT] | None, Block]:
    """Step on every full block; return the new state and the rows left waiting.

    Rows that were ``seen_before`` do not count again in the means and variances.
    """
    center = revisit if seen_before else observe

    def step(state: StochasticState[IteratesT] | None, block: Block) -> StochasticState[IteratesT]:
        return checked_step(solver, state, center(state, block, settings), settings)

    return feed(state, pending, chunks, partial(solver.block_rows, settings=settings), step)


def checked_step(
    solver: StochasticSolver[IteratesT],
    state: StochasticState[IteratesT] | None,
    batch: StochasticBatch,
    settings: StochasticSettings,
) -> StochasticState[IteratesT]:
    """Take one step, and report a numerical failure as divergence."""
    try:
        with np.errstate(over="raise", invalid="raise"):
            return solver.step(state, batch, settings)
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise ValueError(
            f"The solver diverged with step_size={settings.step_size}. Lower step_size."
        ) from error
