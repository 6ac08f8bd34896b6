"""Reading a model out of trained networks."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.centered import Centered, project
from .._core.linalg import Array, Matrix
from .._core.rows import Block, Rows, joined
from .._core.scatter.storages import DenseScatter
from .._core.sufficient_stats import SufficientStatistics
from .._models.lda import Discriminant
from .._solvers.deep import DeepReadout, InputStatistics
from .._solvers.ridge.dense import DenseSolver
from .._solvers.solution import NotEnoughData, Solution, require_variation
from ._networks import Networks


def measure(networks: Networks, inputs: InputStatistics, chunks: Iterable[Rows]) -> DeepReadout:
    """Run rows through the networks, and keep what a linear CCA and regressions need."""
    require_variation(inputs.tally.n_rows, *(columns.variance for columns in inputs.columns))
    if not networks.loss.tracker.n_updates:
        raise NotEnoughData("The encoders' features have been constant in every batch so far.")
    summary = None
    sums: list[Array] = [np.zeros(())] * 2
    for rows in chunks:
        views = [own.clip(view) for own, view in zip(inputs.fences, rows.views, strict=True)]
        a, b = (networks.project(side, views[side], inputs) for side in (0, 1))
        if not (np.isfinite(a).all() and np.isfinite(b).all()):
            raise ValueError("The encoders' features are not finite. Lower learning_rate.")
        summary = (summary or SufficientStatistics((a.shape[1], b.shape[1]))).extended(
            [Rows((a, b), rows.weights)]
        )
        weighted = rows.weights[:, None] * np.column_stack([a, np.ones(len(a))])
        for side, (view, columns) in enumerate(zip(views, inputs.columns, strict=True)):
            sums[side] = sums[side] + Centered.about([view], columns.mean).tdot(weighted)
    assert summary is not None
    moments = summary.dense_moments()
    products, means = [], []
    for total, columns in zip(sums, inputs.columns, strict=True):
        products.append(total[:, :-1] - np.outer(total[:, -1], moments.mean[: total.shape[1] - 1]))
        means.append(columns.mean + total[:, -1] / moments.tally.weight)
    return DeepReadout(moments, tuple(products), tuple(means))


@dataclass(frozen=True)
class DeepModel:
    """Trained networks, with an exact CCA of their projected features.

    ``inputs`` are the statistics that the networks were trained with. ``means`` also
    count the rows that are waiting for a full batch.
    """

    networks: Networks
    inputs: InputStatistics
    means: tuple[Array, ...]
    cca: Solution
    readout: DeepReadout

    @classmethod
    def read(
        cls, networks: Networks, inputs: InputStatistics, readout: DeepReadout, pending: Block = ()
    ) -> "DeepModel":
        """Solve the final CCA."""
        scatter = DenseScatter.of(readout.moments, [len(readout.moments.mean) // 2] * 2)
        # The tracked scores have variances near 1; this ridge only drops float32's noise.
        ridges = [1e-6 * readout.moments.tally.weight] * 2
        cca = DenseSolver().solve(scatter, ridges, False, networks.settings.n_components)
        columns = (inputs.after(joined(pending)) if pending else inputs).columns
        return cls(networks, inputs, tuple(view.mean for view in columns), cca, readout)

    @property
    def width(self) -> int:
        """The number of components."""
        return self.cca.width

    def scores(self, side: int, rows: Matrix) -> Array:
        """Return one view's scores."""
        view = self.cca.views[side]
        return project(self.networks.project(side, rows, self.inputs), view.mean, view.weights)

    @cached_property
    def discriminant(self) -> Discriminant:
        """The classifier of X's scores, if y is one-hot."""
        x, tally = self.cca.views[0], self.cca.tally
        covariance, cross = (
            tally.dof * x.weights.T @ x.covariance,
            self.readout.products[1] @ x.weights,
        )
        priors = self.readout.view_means[1]
        return Discriminant.of(covariance / tally.weight, cross / tally.weight, priors)

    def expected(self, side: int, x_scores: Array) -> Array:
        """Return the least-squares estimate of a view from X's scores."""
        slopes = (
            self.readout.products[side] @ self.cca.views[0].weights / self.readout.moments.tally.dof
        )
        return x_scores @ slopes.T + self.readout.view_means[side]
