"""Running a stochastic CCA solver over a stream, or over data that can be read again."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..._core.centered import Centered
from ..._core.linalg import Array
from ..._core.records import stored_as
from ..._core.rows import Block, Rows, feed
from . import preconditioned, rsg
from .averaging import measured
from .reading import best_pairs
from .stream import StochasticSettings, StochasticState, observe, revisit

SOLVERS: dict[str, Any] = {"preconditioned": preconditioned, "rsg+": rsg}
#: Reads all the rows again, each time it is called.
Reader = Callable[[], Iterable[Rows]]


@stored_as("stochastic stream")
@dataclass(frozen=True)
class StochasticStream:
    """A solver's state, the rows waiting for a full block, and ``fit``'s history."""

    solver: str
    settings: StochasticSettings
    state: StochasticState | None = None
    pending: Block = ()
    history: tuple[float, ...] = ()


def extend(
    stream: StochasticStream, chunks: Iterable[Rows], new_rows: bool = True
) -> StochasticStream:
    """Step on every full block of the rows, which are new or else seen before."""
    solver, settings = SOLVERS[stream.solver], stream.settings
    center = observe if new_rows else revisit

    def step(state: Any, block: Block) -> StochasticState:
        return _step(solver, state, center(state, block, settings), settings)

    sizes = partial(solver.block_rows, settings=settings)
    state, pending = feed(stream.state, stream.pending, chunks, sizes, step)
    return replace(stream, state=state, pending=pending)


def flushed(stream: StochasticStream) -> StochasticState:
    """Return the state with the waiting rows counted."""
    if not stream.pending:
        assert stream.state is not None
        return stream.state
    batch = observe(stream.state, stream.pending, stream.settings)
    return _step(SOLVERS[stream.solver], stream.state, batch, stream.settings)


def criterion(state: StochasticState, settings: StochasticSettings) -> float:
    """Return the objective: the sum of the leading regularised correlations."""
    return float(best_pairs(state, settings)[1][: settings.n_components].sum())


def later_passes(
    stream: StochasticStream, read: Reader, read_shuffled: Reader
) -> Iterator[StochasticState]:
    """Yield the state after each further pass, measured exactly on all the rows."""
    state = flushed(stream)
    products = partial(_exact_products, state, read)
    if stream.solver == "preconditioned":
        yield from preconditioned.refine(state, stream.settings, products)
    while True:
        again = extend(replace(stream, state=state, pending=()), read_shuffled(), new_rows=False)
        assert again.state is not None
        averages = tuple(view.average for view in again.state.views)
        state = measured(again.state, stream.settings, averages, *products(averages))
        yield state


def _step(
    solver: Any, state: StochasticState | None, batch: Any, settings: StochasticSettings
) -> StochasticState:
    try:
        with np.errstate(over="raise", invalid="raise"):
            return solver.step(state, batch, settings)
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise ValueError(
            f"The solver diverged with step_size={settings.step_size}. Lower step_size."
        ) from error


def _exact_products(
    state: StochasticState, read: Reader, weights: tuple[Array, ...]
) -> tuple[tuple[Array, ...], Array]:
    """Return each view's covariance with both views' scores, and the scores' own."""
    total = weights[0].shape[1] + weights[1].shape[1]
    covariances = tuple(np.zeros((len(w), total)) for w in weights)
    gram = np.zeros((total, total))
    for rows in read():
        pairs = zip(rows.views, state.views, strict=True)
        views = [Centered.about([part], view.columns.mean) for part, view in pairs]
        scores = np.hstack([view.dot(w) for view, w in zip(views, weights, strict=True)])
        weighted = scores * (rows.weights / state.tally.weight)[:, None]
        gram += scores.T @ weighted
        for covariance, view in zip(covariances, views, strict=True):
            covariance += view.tdot(weighted)
    return covariances, gram
