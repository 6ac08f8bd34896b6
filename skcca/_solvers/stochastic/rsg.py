"""RSG+, the solver of Meng, Chakraborty and Singh (2021).

Each view's weights are ``frame @ whitening @ rotation``: a point on the Stiefel manifold,
an upper triangular matrix and a point of SO(k). The frame follows the sum of the CCA
gradient and a Grassmann average that pulls it towards the principal subspace.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..._core.centered import Centered
from ..._core.linalg import Array, column_dot, inverse_root
from ..._core.records import stored_as
from ...manifolds import Grassmann, SpecialOrthogonal, Stiefel
from .averaging import measure_and_average, replace_average, start_average
from .rereading import RereadableRows
from .solver import StochasticSolver, step_through
from .stream import StochasticBatch, StochasticSettings, StochasticState, ViewBatch

# The values of the authors' experiments.
_BATCH_SIZE = 100
_PCA_WEIGHT = 0.1
_FRAME_STEP = 0.1
_ROTATION_STEP = 0.01
#: Share of the newest block in the covariance that whitens a frame.
_WHITENING_RATE = 0.1


@stored_as("rsg factors")
@dataclass(frozen=True)
class RsgFactors:
    """A view's frame, the recent covariance of the frame's scores, and its rotation."""

    frame: Array
    gram: Array
    rotation: Array

    @property
    def whitening(self) -> Array:
        """The upper triangular S that meets the whitening constraint."""
        floor = 1e-10 * np.trace(self.gram) + 1e-300
        return np.linalg.inv(np.linalg.cholesky(self.gram + floor * np.eye(len(self.gram)))).T


#: Each view's factors.
RsgIterates = tuple[RsgFactors, ...]


class RsgSolver(StochasticSolver[RsgIterates]):
    """``solver="rsg+"``."""

    def automatic_batch_size(self, width: int, dense_width: int, half_life: float | None) -> int:
        """Return the authors' batch size, whatever the data."""
        return _BATCH_SIZE

    def block_rows(
        self, state: StochasticState[RsgIterates] | None, settings: StochasticSettings
    ) -> int:
        """Return the next block's size. The first is large enough for a PCA."""
        return (
            settings.batch_size
            if state
            else max(settings.batch_size, 4 * settings.n_components, 64)
        )

    def step(
        self,
        state: StochasticState[RsgIterates] | None,
        batch: StochasticBatch,
        settings: StochasticSettings,
    ) -> StochasticState[RsgIterates]:
        """Take one stochastic step."""
        units = [_units(view, settings) for view in batch.views]
        if state is None or not state.has_started:
            return _start(batch, units, settings)

        factors, mixes, frame_scores = [], [], []
        rate = batch.relative_weight * min(_WHITENING_RATE, len(batch.weights) / 1000)
        for old, view, unit in zip(state.iterates, batch.views, units, strict=True):
            frame_scores.append(view.rows.dot(unit * old.frame))
            fresh = view.ridge.gram(unit * old.frame, batch.covariance(frame_scores[-1]))
            factors.append(
                RsgFactors(old.frame, (1 - rate) * old.gram + rate * fresh, old.rotation)
            )
            mixes.append(factors[-1].whitening)
        white_scores = [s @ mix for s, mix in zip(frame_scores, mixes, strict=True)]
        scores = [s @ f.rotation for s, f in zip(white_scores, factors, strict=True)]

        length, moved, weights = settings.step_size * batch.relative_weight, [], []
        for side, (old, view, unit) in enumerate(zip(factors, batch.views, units, strict=True)):
            mix, partner = mixes[side] @ old.rotation, batch.weights * scores[1 - side]
            weights.append(unit * old.frame @ mix)
            stiefel, rotations = Stiefel(*old.frame.shape), SpecialOrthogonal(len(mix))
            cca = stiefel.project(old.frame, unit * view.rows.tdot(partner @ mix.T))
            pca = grassmann_average(old.frame, view.rows, unit, frame_scores[side], batch.weights)
            direction = stiefel.project(old.frame, _unit(cca) + _PCA_WEIGHT * _unit(pca))
            turn = rotations.project(old.rotation, _unit(white_scores[side].T @ partner))
            moved.append(
                RsgFactors(
                    stiefel.retract(old.frame, length * _FRAME_STEP * direction),
                    old.gram,
                    rotations.retract(old.rotation, length * _ROTATION_STEP * turn),
                )
            )
        averages = state.averages
        return measure_and_average(
            state, batch, averages, batch.scores(averages), weights, scores, tuple(moved)
        )

    def later_passes(
        self,
        state: StochasticState[RsgIterates],
        settings: StochasticSettings,
        rows: RereadableRows,
    ) -> Iterator[StochasticState[RsgIterates]]:
        """Stream the rows again and again, and measure the average exactly after each pass."""
        while True:
            chunks = rows.in_training_order()
            moved, _ = step_through(self, state, (), chunks, settings, seen_before=True)
            assert moved is not None
            covariances, gram = rows.products(moved, moved.averages)
            state = replace_average(moved, settings, moved.averages, covariances, gram)
            yield state


def grassmann_average(
    frame: Array, rows: Centered, unit: Array, scores: Array, weights: Array
) -> Array:
    """Average the inverse retractions from ``frame`` to the spans of groups of k rows.

    For a group Y that map is the horizontal part of ``Y (frame.T Y)^-1``, so one product
    with the block serves every group, and sparse rows stay sparse.
    """
    k = frame.shape[1]
    used = len(scores) // k * k
    coefficients = np.zeros_like(scores)
    if used:
        inverses = np.linalg.pinv(scores[:used].reshape(-1, k, k), 1e-10).transpose(0, 2, 1)
        group_weights = weights[:used].reshape(-1, k).sum(axis=1)
        coefficients[:used] = (inverses * group_weights[:, None, None]).reshape(used, k)
    return Grassmann(*frame.shape).project(frame, unit * rows.tdot(coefficients))


def _start(
    batch: StochasticBatch, units: list[Array], settings: StochasticSettings
) -> StochasticState[RsgIterates]:
    """Start at the first block's principal subspaces, paired by their correlations."""
    rng, k = np.random.default_rng(settings.seed), settings.n_components
    factors, scores = [], []
    for view, unit in zip(batch.views, units, strict=True):
        stiefel = Stiefel(len(unit), k)
        frame = stiefel.random_point(rng)
        for _ in range(8):
            image = view.rows.tdot(batch.weights * view.rows.dot(unit * frame))
            frame = stiefel.nearest_point(unit * image)
        scores.append(view.rows.dot(unit * frame))
        gram = view.ridge.gram(unit * frame, batch.covariance(scores[-1]))
        factors.append(RsgFactors(frame, gram, np.eye(k)))
    x, y = factors
    cross = (scores[0] @ x.whitening).T @ (batch.weights * scores[1] @ y.whitening)
    # A rotation cannot undo a reflection, so the frame takes it.
    flip = np.append(np.ones(k - 1), -1.0 if np.linalg.det(cross) < 0 else 1.0)
    rotation = SpecialOrthogonal(k).nearest_point(flip[:, None] * cross)
    x = RsgFactors(x.frame * flip, x.gram * flip * flip[:, None], rotation)
    weights = [u * f.frame @ f.whitening @ f.rotation for u, f in zip(units, (x, y), strict=True)]
    return start_average(batch, tuple(weights), (x, y))


def _units(view: ViewBatch, settings: StochasticSettings) -> Array:
    """Return, as a column, the factors that take a view to the units that the frame lives in."""
    variance = view.columns.variance
    return (inverse_root(variance) if settings.scale else (variance > 0) * 1.0)[:, None]


def _unit(gradient: Array) -> Array:
    """Scale each column to length 1, leaving out those that are only rounding error."""
    lengths = column_dot(gradient, gradient)
    return gradient * inverse_root(lengths * (lengths > 1e-20))
