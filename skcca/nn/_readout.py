"""Reading a model out of trained networks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from .._base.model import RowMap
from .._core.centered import Centered, project
from .._core.linalg import Array, Matrix
from .._core.rows import Block, Rows, joined
from .._core.running_stats import RunningStats
from .._core.scatter.storages import DenseScatter
from .._core.sufficient_stats import SufficientStatistics
from .._inputs.params import Options
from .._models.lda import Discriminant
from .._solvers.deep import DeepReadout
from .._solvers.ridge.dense import DenseSolver
from .._solvers.solution import NotEnoughData, Solution, require_variation
from ._networks import Networks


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
        """See :class:`PairedModel`."""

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
