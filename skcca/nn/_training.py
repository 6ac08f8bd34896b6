"""Training the networks, and reading a model out of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from .._base.discriminant import Discriminant
from .._base.model import RowMap
from .._base.solution import NotEnoughData, Solution, require_variation
from .._base.stream import Passes, Stream
from .._core.centered import Centered, project
from .._core.correlation import summed_correlation
from .._core.linalg import Array, Matrix
from .._core.rows import Block, NewClasses, Rows, feed, joined
from .._core.running_stats import RunningStats
from .._core.scatter import DenseScatter
from .._core.sufficient_stats import SufficientStatistics
from .._inputs.arrays import PairedData
from .._inputs.params import Options
from .._ridge.dense import DenseSolver
from ._networks import DeepReadout, DeepState, DeepStream, Networks, NetworkSettings

#: Early stopping holds rows out only if that leaves this many for each component.
_VALIDATION_ROWS = 10
#: A stream keeps about this many of its latest rows, on which to read out its model.
_RECENT_ROWS = 2000
#: The name of the first layer's weights in y's default encoder.
_Y_INPUTS = "encoders.1.0.weight"


def measure(networks: Networks, stats: RunningStats, chunks: Iterable[Rows]) -> DeepReadout:
    """Run rows through the networks, and keep what a linear CCA and regressions need."""
    require_variation(stats.samples.n_rows, *(columns.variance for columns in stats.columns))
    if not networks.loss.tracker.n_updates:
        raise NotEnoughData("The encoders' features have been constant in every batch so far.")
    statistics = None
    sums: list[Array] = [np.zeros(())] * 2
    for rows in chunks:
        views = stats.clip(rows).views
        a, b = (networks.project(side, views[side], stats) for side in (0, 1))
        if not (np.isfinite(a).all() and np.isfinite(b).all()):
            raise ValueError("The encoders' features are not finite. Lower learning_rate.")
        statistics = (statistics or SufficientStatistics((a.shape[1], b.shape[1]))).extended(
            [Rows((a, b), rows.weights)]
        )
        weighted = rows.weights[:, None] * np.column_stack([a, np.ones(len(a))])
        for side, (view, columns) in enumerate(zip(views, stats.columns, strict=True)):
            sums[side] = sums[side] + Centered.about([view], columns.mean).tdot(weighted)
    assert statistics is not None
    moments = statistics.dense_moments()
    products, means = [], []
    for total, columns in zip(sums, stats.columns, strict=True):
        products.append(total[:, :-1] - np.outer(total[:, -1], moments.mean[: total.shape[1] - 1]))
        means.append(columns.mean + total[:, -1] / moments.samples.weight)
    return DeepReadout(moments, tuple(products), tuple(means))


@dataclass(frozen=True)
class DeepModel:
    """Trained networks, with an exact CCA of their projected features.

    ``stats`` are the statistics that the networks were trained with. ``means`` also
    count the rows that are waiting for a full batch.
    """

    networks: Networks
    stats: RunningStats
    means: tuple[Array, ...]
    cca: Solution
    readout: DeepReadout

    @classmethod
    def read(
        cls, networks: Networks, stats: RunningStats, readout: DeepReadout, pending: Block = ()
    ) -> "DeepModel":
        """Solve the final CCA."""
        scatter = DenseScatter.of(readout.moments, [len(readout.moments.mean) // 2] * 2)
        # The tracked scores have variances near 1; this ridge only drops float32's noise.
        ridges = [1e-6 * readout.moments.samples.weight] * 2
        cca = DenseSolver().solve(scatter, ridges, networks.settings.n_components)
        columns = (stats.after((joined(pending),))[0] if pending else stats).columns
        return cls(networks, stats, tuple(view.mean for view in columns), cca, readout)

    @property
    def width(self) -> int:
        """The number of components."""
        return self.cca.width

    @property
    def scorers(self) -> list[RowMap]:
        return [partial(self._scores, side) for side in (0, 1)]

    @property
    def confound_scorer(self) -> None:
        """Nothing, as there are no confounds."""

    def model(self, options: Options) -> Self:
        """Return what serves, which is all of this solution."""
        return self

    def canonical_scores(self, views: Sequence[Matrix]) -> list[Array]:
        return [self._scores(side, rows) for side, rows in enumerate(views)]

    def predict(self, rows: Matrix) -> Array:
        return self._expected(1, self._scores(0, rows))

    def decision_function(self, rows: Matrix) -> Array:
        return self._discriminant(self._scores(0, rows))

    def reconstruct(self, scores: Array) -> Array:
        """Return the least squares of X on its scores."""
        return self._expected(0, scores)

    def _scores(self, side: int, rows: Matrix) -> Array:
        view = self.cca.views[side]
        return project(self.networks.project(side, rows, self.stats), view.mean, view.weights)

    @cached_property
    def _discriminant(self) -> Discriminant:
        """The classifier of X's scores, if y is one-hot."""
        x, samples = self.cca.views[0], self.cca.samples
        covariance, cross = (
            samples.dof * x.weights.T @ x.covariance,
            self.readout.products[1] @ x.weights,
        )
        priors = self.readout.view_means[1]
        return Discriminant.of(covariance / samples.weight, cross / samples.weight, priors)

    def _expected(self, side: int, x_scores: Array) -> Array:
        """Return the least-squares estimate of a view from X's scores."""
        slopes = (
            self.readout.products[side]
            @ self.cca.views[0].weights
            / self.readout.moments.samples.dof
        )
        return x_scores @ slopes.T + self.readout.view_means[side]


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
