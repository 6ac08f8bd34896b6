"""RSG+, the solver of Meng, Chakraborty and Singh (2021).

Each view's weights are ``frame @ whitening @ rotation``: a point on the Stiefel manifold,
an upper triangular matrix and a point of SO(k). The frame follows the sum of the CCA
gradient and a Grassmann average that pulls it towards the principal subspace.
``doc/methods/rsg.rst`` derives each step.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._core.centered import Centered
from .._core.linalg import Array, canonical_pairs, column_dot, eigenpairs, inverse_root, whitener
from .._core.records import stored
from .._core.rows import Block, NewClasses, feed
from .._core.running_stats import RunningStats
from .._ridge.problem import Regulariser
from .._ridge.tuning import CAUTIOUS_SHARE
from .._ridge.whitening import uncorrelated_df
from ..manifolds import Grassmann, SpecialOrthogonal, Stiefel
from .refining import objective, scatter_of
from .solver import (
    LaterPasses,
    PairedView,
    Pairs,
    Refined,
    StochasticBatch,
    StochasticSettings,
    block_diagonal,
    revisit,
    stream_ridges,
)

#: Iterate t enters the average with a weight that grows as t to this power.
_AVERAGING_POWER = 1.5
#: The measuring power is this times the cube root of the widths' product over the rows.
_MEASURING_FACTOR = 1.5
#: Its limits: early measurements always fade, and about the last 1/16 of the rows always counts.
_LEAST_MEASURING_POWER, _MOST_MEASURING_POWER = 1.0, 15.0
# The values of the authors' experiments.
_PCA_WEIGHT = 0.1
_FRAME_STEP = 0.1
_ROTATION_STEP = 0.01
#: Share of the newest block in the covariance that whitens a frame.
_WHITENING_RATE = 0.1
#: Small blocks get a smaller share, so that this covariance remembers about this many rows.
_WHITENING_ROWS = 1000
#: Power iterations for the first block's principal subspace.
_POWER_STEPS = 8
#: A group of rows does not span a direction with less than this share of its largest variance.
_GROUP_CUTOFF = 1e-8
#: An angle with a smaller cosine is a right angle, up to rounding.
_LEAST_COSINE = 1e-8
#: The batch size of the authors' experiments.
_BATCH_SIZE = 100
#: The first block has this many rows, and so many a component, for its PCA.
_FEWEST_FIRST_ROWS, _FIRST_ROWS_PER_COMPONENT = 64, 4
#: Matrices of the weights' size that are alive at once in a step.
_COPIES = 16


@stored("averaged view")
@dataclass(frozen=True)
class AveragedView:
    """One view's averaged weights, with what was measured of those.

    ``covariance`` is the view's with both views' scores, and ``lengths`` the weights' Gram
    matrix in the ridge's units.
    """

    weights: Array
    covariance: Array
    lengths: Array


@stored("average")
@dataclass(frozen=True)
class Average:
    """Both views' averaged weights, and the covariance of their scores side by side."""

    views: tuple[AveragedView, ...]
    gram: Array

    @classmethod
    def of(
        cls, weights: Sequence[Array], covariances: Sequence[Array], ridges: Sequence[Regulariser]
    ) -> "Average":
        """Take weights, and each view's covariance with both views' scores."""
        parts = list(zip(weights, covariances, ridges, strict=True))
        views = tuple(AveragedView(w, c, ridge.lengths(w)) for w, c, ridge in parts)
        return cls(views, np.vstack([w.T @ c for w, c, _ in parts]))

    @property
    def weights(self) -> tuple[Array, ...]:
        """Each view's averaged weights."""
        return tuple(view.weights for view in self.views)

    def updated(
        self, batch: StochasticBatch, weights: Sequence[Array], scores: Sequence[Array]
    ) -> "Average":
        """Record how the average did on the block, then move it towards the new ``weights``.

        Only their span matters, so a Procrustes rotation of their ``scores`` aligns them with it.
        """
        averaged_scores, m = batch.scores(self.weights), weights[0].shape[1]
        weighted = batch.weights * averaged_scores
        overlap = scores[0].T @ weighted[:, :m] + scores[1].T @ weighted[:, m:]
        rate, measure_rate = _rate(batch, _AVERAGING_POWER), _rate(batch, _measuring_power(batch))
        mix, views = rate * Stiefel(m, m).nearest_point(overlap), []
        for old, new, iterate in zip(self.views, batch.views, weights, strict=True):
            covariance = (1 - measure_rate) * old.covariance + new.rows.tdot(
                measure_rate * weighted
            )
            lengths = old.lengths + measure_rate * (new.ridge.lengths(old.weights) - old.lengths)
            views.append(
                AveragedView((1 - rate) * old.weights + iterate @ mix, covariance, lengths)
            )
        gram = (1 - measure_rate) * self.gram + measure_rate * (averaged_scores.T @ weighted)
        return Average(tuple(views), gram)

    def pairs(self, seen: RunningStats, settings: StochasticSettings) -> Pairs:
        """Solve canonical ridge within the span of the averaged weights."""
        split, ridges = self.views[0].weights.shape[1], stream_ridges(seen, settings)
        sides = slice(split), slice(split, None)
        x_white, y_white = (
            _within_rank(view, self.gram[side, side], columns.variance, ridge)
            for view, side, columns, ridge in zip(
                self.views, sides, seen.columns, ridges, strict=True
            )
        )
        found = canonical_pairs(x_white, self.gram[sides], y_white)
        x_mix, values, y_mix = (part[..., : settings.n_components] for part in found)
        views = tuple(
            PairedView(np.arange(len(v.weights)), v.weights @ mix, v.covariance[:, side] @ mix)
            for v, side, mix in zip(self.views, sides, (x_mix, y_mix), strict=True)
        )
        mix = block_diagonal(x_mix, y_mix)
        return Pairs(
            views,
            self.views[1].covariance[:, :split] @ x_mix,
            mix.T @ self.gram @ mix,
            values * np.sqrt(ridges[0].gain * ridges[1].gain),
        )


def _within_rank(view: AveragedView, plain: Array, variance: Array, ridge: Regulariser) -> Array:
    """Whiten the averaged weights, within the rank of the view.

    Measurements of a moving average blur that rank. The view's covariance with the scores is a
    combination of centred rows, so the rank is still sharp there.
    """
    spanned = view.covariance * inverse_root(variance)[:, None]
    spanned *= inverse_root(column_dot(spanned, spanned))
    rank = len(eigenpairs(spanned.T @ spanned, 1e-12)[0])
    live = eigenpairs(plain)[1][:, :rank]
    if live.shape[1] == len(plain):
        live = np.eye(len(plain))
    return live @ whitener(live.T @ (ridge.gain * plain + ridge.share * view.lengths) @ live)


def _rate(batch: StochasticBatch, power: float) -> float:
    """Return the block's share of a running mean in which row t counts as ``t ** power``.

    The power gives way as forgetting takes over the job of fading old rows.
    """
    return batch.rate(1 + power * batch.net_fraction)


def _measuring_power(batch: StochasticBatch) -> float:
    """Return the power of t by which row t counts in the measurements.

    Old measurements describe a worse average. That bias grows with the widths, and the
    noise of a short window shrinks with the rows; this power balances the two.
    """
    x_width, y_width = (len(view.columns.mean) for view in batch.views)
    power = _MEASURING_FACTOR * (x_width * y_width / batch.samples.effective_rows) ** (1 / 3)
    return min(max(power, _LEAST_MEASURING_POWER), _MOST_MEASURING_POWER)


@stored("rsg factors")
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


def advance(
    factors: RsgIterates, batch: StochasticBatch, step_size: float
) -> tuple[RsgIterates, tuple[Array, ...], tuple[Array, ...]]:
    """Whiten the frames on a block, then step along all three gradients.

    Returns the moved factors, and the weights and scores at which the gradients were taken.
    """
    units = _units(batch)
    frame_scores = [
        view.rows.dot(unit * old.frame)
        for old, view, unit in zip(factors, batch.views, units, strict=True)
    ]
    factors = _update_grams(factors, batch, units, frame_scores)
    whitenings = [view.whitening for view in factors]
    mixes = [whitening @ view.rotation for whitening, view in zip(whitenings, factors, strict=True)]
    scores = tuple(part @ mix for part, mix in zip(frame_scores, mixes, strict=True))

    length, moved, weights = step_size * batch.relative_weight, [], []
    for side, (old, view, unit) in enumerate(zip(factors, batch.views, units, strict=True)):
        partner = batch.weights * scores[1 - side]
        cca = frame_gradient(old.frame, view.rows, unit, mixes[side], partner)
        pca = grassmann_average(old.frame, view.rows, unit, frame_scores[side], batch.weights)
        rotation = rotation_gradient(frame_scores[side] @ whitenings[side], partner)
        direction = _unit_columns(cca) + _PCA_WEIGHT * _unit_columns(pca)
        new = move_frame(old, length * _FRAME_STEP * direction)
        moved.append(move_rotation(new, length * _ROTATION_STEP * _unit_columns(rotation)))
        weights.append(unit * old.frame @ mixes[side])
    return tuple(moved), tuple(weights), scores


def weights_of(factors: RsgIterates, batch: StochasticBatch) -> tuple[Array, ...]:
    """Return each view's weights, in the units of its columns."""
    return tuple(
        unit * view.frame @ view.whitening @ view.rotation
        for view, unit in zip(factors, _units(batch), strict=True)
    )


def frame_gradient(frame: Array, rows: Centered, unit: Array, mix: Array, partner: Array) -> Array:
    """Return the objective's gradient on the Stiefel manifold, with ``mix = S Q`` held fixed.

    ``partner`` is the other view's scores times the rows' weights.
    """
    return Stiefel(*frame.shape).project(frame, unit * rows.tdot(partner @ mix.T))


def rotation_gradient(white_scores: Array, partner: Array) -> Array:
    """Return the objective's Euclidean gradient for Q, given the scores before Q rotates them."""
    return white_scores.T @ partner


def move_frame(factors: RsgFactors, step: Array) -> RsgFactors:
    """Retract the frame along the tangent part of ``step``.

    Part of a step only rotates the frame within its span. The running covariance is rotated too,
    or it would describe other columns than the ones that it whitens.
    """
    k, stiefel = step.shape[1], Stiefel(*step.shape)
    frame = stiefel.retract(factors.frame, stiefel.project(factors.frame, step))
    rotation = Stiefel(k, k).nearest_point(factors.frame.T @ frame)
    return replace(factors, frame=frame, gram=rotation.T @ factors.gram @ rotation)


def move_rotation(factors: RsgFactors, step: Array) -> RsgFactors:
    """Follow the geodesic of SO(k) along the tangent part of ``step``."""
    rotations, old = SpecialOrthogonal(len(step)), factors.rotation
    return replace(factors, rotation=rotations.retract(old, rotations.project(old, step)))


def grassmann_average(
    frame: Array, rows: Centered, unit: Array, scores: Array, weights: Array
) -> Array:
    """Average the Grassmann logarithms from ``frame`` to the spans of groups of k rows.

    A logarithm's singular values are the principal angles. The inverse retraction has their
    tangents instead, which have no mean, so that one group would outweigh all the others.

    Each logarithm is the horizontal part of a combination of its group's rows. One product
    with the block therefore serves every group, and sparse rows stay sparse.
    """
    k = frame.shape[1]
    used = len(scores) // k * k
    coefficients = np.zeros_like(scores)
    if used:
        # These combinations of a group's rows are orthonormal, or zero beyond its rank.
        values, vectors = np.linalg.eigh(_group_grams(rows, unit, k, used))
        bases = vectors * inverse_root(values * (values > _GROUP_CUTOFF * values[:, -1:]))[:, None]
        overlaps = bases.transpose(0, 2, 1) @ scores[:used].reshape(-1, k, k)
        left, cosines, right = np.linalg.svd(overlaps)
        # Each angle over its sine. At a right angle no way round is the shorter one.
        stretch = (cosines > _LEAST_COSINE) / np.sinc(np.arccos(np.minimum(cosines, 1)) / np.pi)
        stretch *= weights[:used].reshape(-1, k).sum(axis=1, keepdims=True)
        coefficients[:used] = (bases @ (left * stretch[:, None]) @ right).reshape(used, k)
    return Grassmann(*frame.shape).project(frame, unit * rows.tdot(coefficients))


def first_factors(batch: StochasticBatch, k: int, seed: int) -> RsgIterates:
    """Start at the first block's principal subspaces, paired by their correlations."""
    rng, units = np.random.default_rng(seed), _units(batch)
    factors, scores = [], []
    for view, unit in zip(batch.views, units, strict=True):
        stiefel = Stiefel(len(unit), k)
        frame = stiefel.random_point(rng)
        for _ in range(_POWER_STEPS):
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
    return RsgFactors(x.frame * flip, x.gram * flip * flip[:, None], rotation), y


def _update_grams(
    factors: RsgIterates, batch: StochasticBatch, units: Sequence[Array], scores: Sequence[Array]
) -> RsgIterates:
    """Blend the block's covariance of each frame's ``scores`` into the running one."""
    rate = batch.relative_weight * min(_WHITENING_RATE, len(batch.weights) / _WHITENING_ROWS)
    updated = []
    for old, view, unit, part in zip(factors, batch.views, units, scores, strict=True):
        fresh = view.ridge.gram(unit * old.frame, batch.covariance(part))
        updated.append(replace(old, gram=(1 - rate) * old.gram + rate * fresh))
    return tuple(updated)


def _group_grams(rows: Centered, unit: Array, k: int, used: int) -> Array:
    """Return the inner products within each group of k among the first ``used`` scaled rows."""
    if isinstance(rows.data, np.ndarray):
        groups = ((rows.data[:used] - rows.offset) * unit.T).reshape(-1, k, len(unit))
        return groups @ groups.transpose(0, 2, 1)
    data, metric = rows.data[:used], np.square(unit[:, 0])
    firsts = np.arange(used) // k * k
    products = np.column_stack([data.multiply(data[firsts + j]) @ metric for j in range(k)])
    shifts = data @ (metric * rows.offset) - metric @ np.square(rows.offset) / 2
    return products.reshape(-1, k, k) - shifts.reshape(-1, k, 1) - shifts.reshape(-1, 1, k)


def _units(batch: StochasticBatch) -> list[Array]:
    """Return, as columns, the factors that take each view to the units that its frame lives in."""
    return [view.ridge.unit[:, None] for view in batch.views]


def _unit_columns(gradient: Array) -> Array:
    """Scale each column to length 1, leaving out those that are only rounding error."""
    lengths = column_dot(gradient, gradient)
    return gradient * inverse_root(lengths * (lengths > 1e-20))


@stored("rsg state")
@dataclass(frozen=True)
class RsgState:
    """Each view's factors, and the average of the weights that they have given."""

    factors: RsgIterates
    average: Average


class RsgSolver:
    """``solver="rsg+"``. See :class:`StochasticSolver`."""

    advice = 'Try solver="preconditioned".'

    def automatic_batch_size(self, width: int, dense_width: int, half_life: float | None) -> int:
        """Return the authors' batch size, whatever the data."""
        return _BATCH_SIZE

    def working_bytes(self, width: int, n_used: int, settings: StochasticSettings) -> float:
        """Count every column."""
        return 8.0 * _COPIES * width * settings.n_components

    def block_rows(
        self, old: object, n_seen: int, widths: tuple[int, ...], settings: StochasticSettings
    ) -> int:
        """Return the next block's size."""
        first = max(_FEWEST_FIRST_ROWS, _FIRST_ROWS_PER_COMPONENT * settings.n_components)
        return settings.batch_size if n_seen else max(settings.batch_size, first)

    def start(self, batch: StochasticBatch, settings: StochasticSettings) -> RsgState:
        """Start at the block's principal subspaces."""
        factors = first_factors(batch, settings.n_components, settings.seed)
        weights = weights_of(factors, batch)
        weighted = batch.weights * batch.scores(weights)
        covariances = [view.rows.tdot(weighted) for view in batch.views]
        return RsgState(factors, Average.of(weights, covariances, [v.ridge for v in batch.views]))

    def step(
        self,
        old: RsgState,
        seen: RunningStats,
        batch: StochasticBatch,
        is_clear: Callable[[], bool],
        settings: StochasticSettings,
    ) -> RsgState:
        """Take one stochastic step, or start again if a view had not varied yet."""
        if not all(weights.any() for weights in old.average.weights):
            return self.start(batch, settings)
        moved, weights, scores = advance(old.factors, batch, settings.step_size)
        return RsgState(moved, old.average.updated(batch, weights, scores))

    def with_classes(
        self, old: RsgState, new: NewClasses, seen: RunningStats, settings: StochasticSettings
    ) -> RsgState:
        (x, y), (x_mean, y_mean) = old.factors, old.average.views
        y_mean = replace(
            y_mean, weights=new.rows(y_mean.weights), covariance=new.rows(y_mean.covariance)
        )
        factors = x, replace(y, frame=new.rows(y.frame))
        return RsgState(factors, replace(old.average, views=(x_mean, y_mean)))

    def current(
        self, old: RsgState, seen: RunningStats, settings: StochasticSettings, is_read: bool = True
    ) -> RsgState:
        return old

    def share(self, old: RsgState) -> float:
        """Return the share of a solver that has no scatter to tune it on."""
        return CAUTIOUS_SHARE

    def is_exact(self, old: RsgState) -> bool:
        return False

    def pairs(self, old: RsgState, seen: RunningStats, settings: StochasticSettings) -> Pairs:
        """Return the best pairs within the average."""
        return old.average.pairs(seen, settings)

    def effective_df(
        self, old: RsgState, seen: RunningStats, settings: StochasticSettings
    ) -> float:
        """Treat the columns as uncorrelated."""
        penalty = stream_ridges(seen, settings)[0].plain_penalty
        return uncorrelated_df(seen.columns[0].variance, penalty, seen.samples)

    def refined(
        self, old: RsgState, seen: RunningStats, passes: LaterPasses, settings: StochasticSettings
    ) -> Refined[RsgState]:
        """Stream the rows again until a pass adds little, and measure the average after each.

        RSG+ does not settle at the exact solution, so no residual could stop it.
        """

        def step(state: RsgState, block: Block) -> RsgState:
            return self.step(state, seen, revisit(seen, block, settings), bool, settings)

        scatter, best, kept = scatter_of(passes.rows, seen), -np.inf, []
        for _ in range(passes.count):
            old = feed(old, (), passes.shuffled().chunks(), lambda _: settings.batch_size, step)[0]
            products = scatter.products(old.average.weights)
            covariances = [np.hstack(row) / seen.samples.weight for row in products]
            old = RsgState(
                old.factors,
                Average.of(old.average.weights, covariances, stream_ridges(seen, settings)),
            )
            solution = self.pairs(old, seen, settings).solution(seen, settings)
            passes.record(value := objective(solution, seen, settings))
            if value >= best:
                kept = [(solution, old)]
            if value - best <= passes.tol * value:
                return Refined(*kept[0], converged=True)
            best = value
        return Refined(*kept[0], converged=False)
