"""Training the networks on a stream, or in epochs over rows that can be read again."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from .._base.cca import summed_correlation
from .._core.rows import Block, Rows, feed, joined
from .._inputs.pairs import PairedData
from .._solvers.deep import (
    DeepStream,
    InputStatistics,
    NetworkSettings,
    NetworkSnapshot,
)
from .._solvers.solution import require_variation
from ._networks import Networks
from ._readout import DeepModel, measure

#: Early stopping holds rows out only if that leaves this many for each component.
_VALIDATION_ROWS = 10
#: A stream keeps about this many of its latest rows, on which to read out its model.
_RECENT_ROWS = 2000


#: Makes live networks from a snapshot, or new ones from None.
NetworkBuilder = Callable[[NetworkSettings, NetworkSnapshot | None], Networks]


def extend(
    stream: DeepStream, chunks: Iterable[Rows], size: int, build: NetworkBuilder
) -> DeepStream:
    """Step on every full block of ``size`` rows."""
    networks: list[Networks] = []  # built only if a block fills

    def step(state: DeepStream, block: Block) -> DeepStream:
        rows = joined(block)
        inputs = _counted(state.inputs, rows, state.settings)
        if not networks:
            networks.append(build(state.settings, state.snapshot))
        networks[0].step(rows, inputs)
        return replace(state, inputs=inputs, recent=remembered(state.recent, rows), readout=None)

    stream, pending = feed(stream, stream.pending, chunks, lambda _: size, step)
    snapshot = networks[0].snapshot() if networks else stream.snapshot
    return replace(stream, snapshot=snapshot, pending=pending)


def fit(
    settings: NetworkSettings,
    data: PairedData,
    build: NetworkBuilder,
    *,
    validation_fraction: float,
    max_iter: int,
    n_iter_no_change: int,
    tol: float,
    report: Callable[[int, float], None],
) -> tuple[DeepStream, bool]:
    """Train until epochs bring no gain; return the best one's stream, and whether gains ended.

    A ``validation_fraction`` of 0 judges epochs on the training batches. ``report`` is given
    each epoch's number and objective.
    """
    inputs, rng = _statistics_of(data, settings), np.random.default_rng(settings.seed)
    train, held_out, n_held = data, None, int(validation_fraction * len(data))
    if n_held >= _VALIDATION_ROWS * settings.n_components:
        held_out, train = map(data.subset, np.split(rng.permutation(data.positions()), [n_held]))

    networks, best, idle = build(settings, None), None, 0
    history: list[float] = []
    for epoch in range(1, max_iter + 1):
        objective, recent = run_epoch(networks, inputs, train.shuffled(rng).chunks())
        if held_out is not None:
            model = DeepModel.read(networks, inputs, measure(networks, inputs, recent))
            scorers = [partial(model.scores, side) for side in (0, 1)]
            objective = summed_correlation(scorers, held_out)
        gain = objective - max(history, default=-np.inf)
        history.append(objective)
        best = networks.snapshot() if gain > 0 else best
        idle = 0 if gain > tol * settings.n_components else idle + 1
        report(epoch, objective)
        if idle == n_iter_no_change:
            break
        networks.adam.param_groups[0]["lr"] /= 2 if idle else 1
    readout = measure(build(settings, best), inputs, data.chunks())
    stream = DeepStream(settings, inputs, best, (), recent, readout, tuple(history))
    return stream, idle == n_iter_no_change


def _counted(old: InputStatistics | None, rows: Rows, settings: NetworkSettings) -> InputStatistics:
    return old.after(rows) if old else InputStatistics.first(rows, settings.is_gauged)


def _statistics_of(data: PairedData, settings: NetworkSettings) -> InputStatistics:
    """Read all the rows once, and refuse a view that does not vary."""
    inputs = None
    for rows in data.chunks():
        inputs = _counted(inputs, rows, settings)
    assert inputs is not None
    require_variation(len(data), *(columns.variance for columns in inputs.columns))
    return inputs


def remembered(recent: Block, rows: Rows) -> Block:
    """Add a block to the latest rows, and drop those that are no longer needed."""
    recent = (*recent, rows)
    while sum(map(len, recent[1:])) >= _RECENT_ROWS:
        recent = recent[1:]
    return recent


def run_epoch(
    networks: Networks, inputs: InputStatistics, chunks: Iterable[Rows]
) -> tuple[float, Block]:
    """Train on the rows once; return the batches' mean summed correlation and the latest rows."""
    values, size = [], networks.settings.batch_size

    def step(recent: Block, block: Block) -> Block:
        rows = joined(block)
        values.append(networks.step(rows, inputs))
        return remembered(recent, rows)

    nothing: Block = ()
    recent, rest = feed(nothing, (), chunks, lambda _: size, step)
    if not values or 2 * sum(map(len, rest)) >= size:  # a short last batch is mostly noise
        recent = step(recent, rest)
    return float(np.mean(values)), recent
