"""Training the networks on a stream, or in epochs over rows that can be read again."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._core.classes import NewClasses
from .._core.correlation import summed_correlation
from .._core.linalg import Array
from .._core.rows import Block, Rows, feed, joined
from .._core.running_stats import RunningStats
from .._inputs.pairs import PairedData
from .._solvers.deep import DeepState, DeepStream, NetworkSettings
from .._solvers.solution import require_variation
from .._solvers.stream import Passes, Stream
from ._networks import Networks
from ._readout import DeepModel, measure

#: Early stopping holds rows out only if that leaves this many for each component.
_VALIDATION_ROWS = 10
#: A stream keeps about this many of its latest rows, on which to read out its model.
_RECENT_ROWS = 2000
#: The name of the first layer's weights in y's default encoder.
_Y_INPUTS = "encoders.1.0.weight"


def extend_networks(
    stream: DeepStream, chunks: Iterable[Rows], size: int, templates: Sequence[Any]
) -> DeepStream:
    """Step on every full block of ``size`` rows. ``templates`` are the user's encoders."""
    settings, networks = stream.settings, None

    def step(state: DeepState | None, block: Block) -> DeepState:
        nonlocal networks  # built only if a block fills
        rows, state = joined(block), state or DeepState(RunningStats.clipping(settings.clips))
        stats = state.stats.after((rows,))[0]
        networks = networks or Networks(settings, templates, state.snapshot)
        networks.step(rows, stats)
        return DeepState(stats, recent=remembered(state.recent, rows))

    stream = stream.extended(chunks, lambda _: size, step)
    if networks and stream.state:
        return replace(stream, state=replace(stream.state, snapshot=networks.snapshot()))
    return stream


def fit_networks(
    settings: NetworkSettings,
    data: PairedData,
    templates: Sequence[Any],
    validation_fraction: float,
    n_iter_no_change: int,
    passes: Passes,
) -> tuple[DeepStream, bool]:
    """Train until epochs bring no gain; return the best one's stream, and whether gains ended.

    A ``validation_fraction`` of 0 judges epochs on the training batches.
    """
    stats, rng = RunningStats.clipping(settings.clips), np.random.default_rng(settings.seed)
    for rows in data.chunks():
        stats = stats.after((rows,))[0]
    require_variation(len(data), *(columns.variance for columns in stats.columns))
    train, held_out, n_held = data, None, int(validation_fraction * len(data))
    if n_held >= _VALIDATION_ROWS * settings.n_components:
        held_out, train = map(data.subset, np.split(rng.permutation(data.positions()), [n_held]))

    networks, best, idle = Networks(settings, templates, None), None, 0
    for _ in range(passes.max_iter):
        objective, recent = run_epoch(networks, stats, train.shuffled(rng).chunks())
        if held_out is not None:
            model = DeepModel.read(networks, stats, measure(networks, stats, recent))
            objective = summed_correlation(model.canonical_scores, held_out.chunks())
        gain = objective - max(passes.history, default=-np.inf)
        passes.record(objective)
        best = networks.snapshot() if gain > 0 else best
        idle = 0 if gain > passes.tol * settings.n_components else idle + 1
        if idle == n_iter_no_change:
            break
        networks.adam.param_groups[0]["lr"] /= 2 if idle else 1
    readout = measure(Networks(settings, templates, best), stats, data.chunks())
    return Stream(settings, DeepState(stats, best, recent, readout)), idle == n_iter_no_change


def with_classes(state: DeepState, new: NewClasses) -> DeepState:
    """Give y's default encoder an input for each new class, whose weights start at 0."""

    def widened(arrays: dict[str, Array]) -> dict[str, Array]:
        return {
            name: new.columns(array) if name.startswith(_Y_INPUTS) and array.ndim == 2 else array
            for name, array in arrays.items()
        }

    if saved := state.snapshot:
        saved = replace(saved, tensors=widened(saved.tensors), adam=widened(saved.adam))
    return DeepState(state.stats.with_classes(new), saved, new.block(state.recent))


def remembered(recent: Block, rows: Rows) -> Block:
    """Add a block to the latest rows, and drop those that are no longer needed."""
    recent = (*recent, rows)
    while sum(map(len, recent[1:])) >= _RECENT_ROWS:
        recent = recent[1:]
    return recent


def run_epoch(
    networks: Networks, stats: RunningStats, chunks: Iterable[Rows]
) -> tuple[float, Block]:
    """Train on the rows once; return the batches' mean summed correlation and the latest rows."""
    values, size = [], networks.settings.batch_size

    def step(recent: Block, block: Block) -> Block:
        rows = joined(block)
        values.append(networks.step(rows, stats))
        return remembered(recent, rows)

    nothing: Block = ()
    recent, rest = feed(nothing, (), chunks, lambda _: size, step)
    if not values or 2 * sum(map(len, rest)) >= size:  # a short last batch is mostly noise
        recent = step(recent, rest)
    return float(np.mean(values)), recent
