"""RSG+ as a solver of streams: its blocks, the average of its iterates, and its later passes."""

from dataclasses import dataclass

import numpy as np

from ..._core.records import stored_as
from ..._core.rows import Block, feed
from . import rsg
from .averaging import Average
from .pairs import Pairs
from .refining import objective, scatter_of
from .solver import LaterPasses, Refined
from .stream import Statistics, StochasticBatch, StochasticSettings, revisit

#: The batch size of the authors' experiments.
_BATCH_SIZE = 100
#: The first block has this many rows, and so many a component, for its PCA.
_FEWEST_FIRST_ROWS, _FIRST_ROWS_PER_COMPONENT = 64, 4
#: Matrices of the weights' size that are alive at once in a step.
_COPIES = 16


@stored_as("rsg state")
@dataclass(frozen=True)
class RsgState:
    """Each view's factors, and the average of the weights that they have given."""

    factors: rsg.RsgIterates
    average: Average


class RsgSolver:
    """``solver="rsg+"``. See :class:`StochasticSolver`."""

    def automatic_batch_size(self, width: int, dense_width: int, half_life: float | None) -> int:
        """Return the authors' batch size, whatever the data."""
        return _BATCH_SIZE

    def working_bytes(self, width: int, n_used: int, settings: StochasticSettings) -> float:
        """Count every column."""
        return 8.0 * _COPIES * width * settings.n_components

    def block_rows(self, n_seen: int, widths: tuple[int, ...], settings: StochasticSettings) -> int:
        """Return the next block's size."""
        first = max(_FEWEST_FIRST_ROWS, _FIRST_ROWS_PER_COMPONENT * settings.n_components)
        return settings.batch_size if n_seen else max(settings.batch_size, first)

    def start(self, batch: StochasticBatch, settings: StochasticSettings) -> RsgState:
        """Start at the block's principal subspaces."""
        factors = rsg.start(batch, settings.n_components, settings.scale, settings.seed)
        weights = rsg.weights_of(factors, batch, settings.scale)
        weighted = batch.weights * batch.scores(weights)
        covariances = [view.rows.tdot(weighted) for view in batch.views]
        return RsgState(factors, Average.of(weights, covariances, [v.ridge for v in batch.views]))

    def step(
        self,
        old: RsgState,
        seen: Statistics,
        batch: StochasticBatch,
        drift: float,
        settings: StochasticSettings,
    ) -> RsgState:
        """Take one stochastic step, or start again if a view had not varied yet."""
        if not all(weights.any() for weights in old.average.weights):
            return self.start(batch, settings)
        moved, weights, scores = rsg.advance(old.factors, batch, settings.scale, settings.step_size)
        return RsgState(moved, old.average.updated(batch, weights, scores))

    def pairs(self, old: RsgState, seen: Statistics, settings: StochasticSettings) -> Pairs:
        """Return the best pairs within the average."""
        return old.average.pairs(seen, settings)

    def refined(
        self, old: RsgState, seen: Statistics, passes: LaterPasses, settings: StochasticSettings
    ) -> Refined[RsgState]:
        """Stream the rows again until a pass adds little, and measure the average after each.

        RSG+ does not settle at the exact solution, so no residual could stop it.
        """

        def step(state: RsgState, block: Block) -> RsgState:
            return self.step(state, seen, revisit(seen, block, settings), 0.0, settings)

        scatter, best, kept = scatter_of(passes.rows, seen), -np.inf, []
        for _ in range(passes.count):
            old = feed(old, (), passes.shuffled().chunks(), lambda _: settings.batch_size, step)[0]
            products = scatter.products(old.average.weights)
            covariances = [np.hstack(row) / seen.tally.weight for row in products]
            old = RsgState(
                old.factors, Average.of(old.average.weights, covariances, seen.ridges(settings))
            )
            solution = self.pairs(old, seen, settings).solution(seen, settings.n_components)
            passes.record(value := objective(solution, seen, settings))
            if value >= best:
                kept = [(solution, old)]
            if value - best <= passes.tol * value:
                return Refined(*kept[0], converged=True)
            best = value
        return Refined(*kept[0], converged=False)
