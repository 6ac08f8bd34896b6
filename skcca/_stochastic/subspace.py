"""Exact CCA within a subspace of each view, and Riemannian steps outside it.

A narrow view's subspace is the whole view. A wide one has its first rows' principal directions, and
one moving direction for each pair. ``doc/methods/stochastic.rst`` derives the step.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .._base.held_out import RowCount
from .._core.centered import Centered
from .._core.linalg import (
    EPS,
    Array,
    Matrix,
    column_dot,
    inverse_root,
    pad_columns,
    reciprocal,
    whitener,
)
from .._core.records import stored
from .._core.rows import NewClasses
from .._core.running_stats import RunningStats
from .._core.scatter import DenseScatter, Marginals, ranges, ridge_unit
from .._ridge.dense import DenseSolver, solve_on_path
from .._ridge.problem import PAIR, RidgeChoice
from .._ridge.tuning import Axes, RidgePath, best_ridges, total_variance
from .metric import ViewBlock, joint_products
from .solver import Pairs, StochasticSettings, numeric_ridges, pairs_within, stream_ridges
from .step import NULL_VALUE

#: A combination of directions with less than this share of their squared length is rounding error.
_DEPENDENT = 1e-10
#: The metric outside the principal directions is the variance that they leave in each column, plus
#: this share of its mean.
_DAMPING = 0.3
#: No step is longer than this many exact line searches, beyond which it would diverge.
_LONGEST_STEP = 2.0
#: Directions that steps find in a dense view have at least this share of its total variance as an
#: "auto" ridge.
STEPPED_SHARE = 0.1
#: The ridges are tuned again, and principal directions added, once this share of the rows is new.
STALE = 0.5


@stored("directions")
@dataclass(frozen=True)
class Directions:
    """A wide view's ``principal`` and ``moving`` directions, as weights on its columns.

    The former are orthonormal once the columns are multiplied by ``unit``, and leave the share
    ``unexplained`` of each column's variance.
    """

    principal: Array
    moving: Array
    unit: Array
    unexplained: Array

    @property
    def basis(self) -> Array:
        """All the directions."""
        return np.hstack([self.principal, self.moving])

    def weights(self, coordinates: Array) -> Array:
        """Return the weights on the columns that some weights on the directions stand for."""
        r = self.principal.shape[1]
        return self.principal @ coordinates[:r] + self.moving @ coordinates[r:]

    def covariances(self, coordinates: Array) -> Array:
        """Return the columns' covariances with some scores, from those of the directions."""
        r, metric = self.principal.shape[1], reciprocal(self.unit[:, None] ** 2)
        white = whitener(self.moving.T @ (metric * self.moving), _DEPENDENT)
        moving = white @ (white.T @ coordinates[r:])
        return metric * self.weights(np.vstack([coordinates[:r], moving]))

    def extended(self, block: ViewBlock, count: int, rng: np.random.Generator) -> "Directions":
        """Add up to so many principal directions of a block, by Halko et al.'s range finder."""
        unit, roots = self.unit[:, None], np.sqrt(block.weights)[:, None]
        known = self.principal * reciprocal(unit)
        scores = rng.standard_normal((len(roots), min(count, len(roots))))
        for _ in range(2):
            axes = unit * block.rows.tdot(roots * scores)
            lengths = column_dot(axes, axes)
            axes -= known @ (known.T @ axes)
            axes = axes @ whitener(axes.T @ axes, _DEPENDENT, lengths)
            scores = roots * block.rows.dot(unit * axes)
            scores = scores @ whitener(scores.T @ scores, _DEPENDENT)
        explained = np.square(block.rows.tdot(roots * scores)).sum(axis=1) * block.share
        unexplained = np.maximum(self.unexplained - explained * reciprocal(block.variance), 0.0)
        principal = np.hstack([self.principal, unit * axes])
        return replace(self, principal=principal, unexplained=unexplained)

    def stepped(
        self, block: ViewBlock, weights: Array, residuals: Array, stiffness: float, length: float
    ) -> "Directions":
        """Move each pair's direction down the gradient of its ``residuals``, by a line search."""
        principal, metric = self.principal, reciprocal(self.unit[:, None] ** 2)
        gradient = block.rows.tdot(block.weights[:, None] * residuals)
        moving, penalty = self.moving @ weights[principal.shape[1] :], stiffness * block.penalty
        gradient -= block.penalty[:, None] * (self.weights(weights) + (stiffness - 1) * moving)
        gradient -= metric * (principal @ (principal.T @ gradient))
        left = (self.unexplained + _DEPENDENT**0.5) * block.variance
        left += _DAMPING * np.mean(left * self.unit**2) * metric[:, 0] + penalty
        direction = gradient * reciprocal(left * (block.variance > 0))[:, None]
        direction -= principal @ (principal.T @ (metric * direction))
        curvature = block.weights @ np.square(block.rows.dot(direction))
        curvature += penalty @ np.square(direction)
        slope = column_dot(direction, gradient)
        steps = length * slope * reciprocal(curvature) * (slope > _DEPENDENT)
        return replace(self, moving=moving + direction * steps)


@stored("subspace")
@dataclass(frozen=True)
class Subspace:
    """The ``covariance`` of both views' coordinates, and the pairs' ``weights`` on those.

    A narrow view has no ``directions``, and its coordinates are its columns. ``age`` is the share
    of the stream that has come since the ridges' ``share`` was tuned, and the correlations on new
    rows were ``expected``. ``continuous`` is as in a sketch.
    """

    directions: tuple[Directions | None, ...]
    covariance: Array
    weights: tuple[Array, ...]
    continuous: tuple[Array, ...]
    share: float
    expected: Array
    age: float = 1.0

    @classmethod
    def empty(
        cls,
        widths: Sequence[int],
        ranks: Sequence[int],
        m: int,
        continuous: tuple[Array, ...],
        share: float,
    ) -> "Subspace":
        """Return the state of no rows, for ``m`` pairs. A view is wide if its rank is not full."""
        directions = tuple(
            Directions(np.zeros((d, 0)), np.zeros((d, m)), np.zeros(d), np.ones(d))
            if r < d
            else None
            for d, r in zip(widths, ranks, strict=True)
        )
        sizes = [m if wide else d for wide, d in zip(directions, widths, strict=True)]
        weights = tuple(np.zeros((size, m)) for size in sizes)
        return cls(directions, np.zeros((sum(sizes),) * 2), weights, continuous, share, np.zeros(0))

    @property
    def is_exact(self) -> bool:
        """Whether both views are narrow."""
        return not any(self.directions)

    @property
    def spans(self) -> tuple[slice, slice]:
        """Where each view's coordinates stand."""
        return slice(len(self.weights[0])), slice(len(self.weights[0]), None)

    def with_classes(self, new: NewClasses, m: int) -> "Subspace":
        """Make room for new classes in a narrow y, and for any more pairs that they allow."""
        (x, y), (x_wide, _), before = self.weights, self.directions, len(self.weights[0])
        n_new = m - x.shape[1] if x_wide else 0
        places = np.r_[:before, before + n_new + new.places]
        covariance = NewClasses(places, before + n_new + new.width).square(self.covariance)
        weights = pad_columns(np.pad(x, ((0, n_new), (0, 0))), m), pad_columns(new.rows(y), m)
        directions = x_wide and replace(x_wide, moving=pad_columns(x_wide.moving, m)), None
        continuous = self.continuous[0], new.rows(self.continuous[1])
        return Subspace(directions, covariance, weights, continuous, self.share, self.expected)

    def pairs(self, seen: RunningStats, settings: StochasticSettings) -> Pairs:
        """Return the leading pairs. A wide view's covariances are those within its subspace."""
        leading = [part[:, : settings.n_components] for part in self.weights]
        covariances = [
            [
                self.covariance[own, other] @ part
                for other, part in zip(self.spans, leading, strict=True)
            ]
            for own in self.spans
        ]
        for side, wide in enumerate(self.directions):
            if wide:
                covariances[side] = list(map(wide.covariances, covariances[side]))
                leading[side] = wide.weights(leading[side])
        columns = [np.arange(width) for width in seen.widths]
        found = pairs_within(columns, leading, covariances, seen, settings)
        return replace(found, expected=self.expected[: found.rank] if self.is_exact else None)


def with_block(
    old: Subspace,
    blocks: Sequence[ViewBlock],
    seen: RunningStats,
    ranks: Sequence[int],
    settings: StochasticSettings,
) -> Subspace:
    """Add a block to the covariance. If a view is wide, solve, and take a step outside."""
    rng, share = np.random.default_rng([settings.seed, seen.samples.n_rows]), blocks[0].share
    directions, rows, places, start = [], [], [], 0
    for side, (wide, block, weights) in enumerate(
        zip(old.directions, blocks, old.weights, strict=True)
    ):
        n_known = n_all = len(weights)
        if wide:
            n_known, unit = wide.principal.shape[1], _column_units(seen, side, block.penalty)
            wide = replace(wide, unit=np.where(wide.unit > 0, wide.unit, unit))
            # Rows that were fewer than the directions lie within them, and so are 0 on new ones.
            if n_known < ranks[side] and block.share >= STALE:
                wide = wide.extended(block, ranks[side] - n_known, rng)
            block = block._replace(
                rows=Centered(block.rows.dot(wide.basis), np.zeros(wide.basis.shape[1]))
            )
        size = len(block.rows.offset)
        places.append(start + np.r_[:n_known, size - (n_all - n_known) : size])
        directions.append(wide)
        rows.append(block.rows)
        start += size
    covariance = joint_products(rows, share * blocks[0].weights)
    at = np.concatenate(places)
    covariance[np.ix_(at, at) if len(at) < start else slice(None)] += (1 - share) * old.covariance
    age = old.age + share * (1 - old.age)
    new = replace(old, directions=tuple(directions), covariance=covariance, age=age)
    if new.is_exact:
        return new
    unsolved = tuple(np.zeros((len(view.offset), old.weights[0].shape[1])) for view in rows)
    new = solved(replace(new, weights=unsolved), seen, settings, tunes=age >= STALE)
    ridges = stream_ridges(seen, settings._replace(share=new.share))
    blocks = [b._replace(penalty=k.plain_penalty) for b, k in zip(blocks, ridges, strict=True)]
    return _stepped(new, blocks, rows, settings)


def _stepped(
    old: Subspace,
    blocks: Sequence[ViewBlock],
    rows: Sequence[Centered],
    settings: StochasticSettings,
) -> Subspace:
    """Step each wide view's weights towards their regression on the other view's scores."""
    scores = [view.dot(part) for view, part in zip(rows, old.weights, strict=True)]
    values = column_dot(old.weights[0], old.covariance[old.spans] @ old.weights[1])
    directions, weights, covariance = list(old.directions), list(old.weights), old.covariance.copy()
    for side, (wide, part) in enumerate(zip(old.directions, old.weights, strict=True)):
        if wide:
            residuals = scores[1 - side] * reciprocal(values * (values > NULL_VALUE)) - scores[side]
            block, stiffness = blocks[side], _stiffness(settings.ridges[side], old.share)
            length = min(settings.step_size * block.share, _LONGEST_STEP)
            directions[side] = wide.stepped(block, part, residuals, stiffness, length)
            r = wide.principal.shape[1]
            weights[side] = np.vstack([part[:r], np.diag(1.0 * part.any(axis=0))])
            # The earlier rows are taken to have had the same scores on the new directions.
            moving = np.arange(len(covariance))[old.spans[side]][r:]
            covariance[:, moving] = covariance[:, moving] @ part[r:]
            covariance[moving] = part[r:].T @ covariance[moving]
    return replace(old, directions=tuple(directions), covariance=covariance, weights=tuple(weights))


def solved(
    old: Subspace, seen: RunningStats, settings: StochasticSettings, tunes: bool = True
) -> Subspace:
    """Solve canonical ridge on the coordinates. If it ``tunes``, choose "auto" ridges first."""
    sizes = [wide.principal.shape[1] if wide else None for wide in old.directions]
    variances = [np.diag(old.covariance)[at][:r] for at, r in zip(old.spans, sizes, strict=True)]
    if not all(part.any() for part in (*variances, *(view.variance for view in seen.columns))):
        return old
    m, path = old.weights[0].shape[1], None
    if tunes:  # without the moving directions, whose fit to these rows the estimate would believe
        maps, scatter = _in_ridge_units(old, seen, settings, with_moving=False)
        path = RidgePath.for_search(scatter, settings.ridges)
        old = _tuned(old, path, seen, settings)
    ridges = numeric_ridges(seen, settings._replace(share=old.share))
    if path and old.is_exact:
        found = solve_on_path(path, ridges, m)
    else:
        maps, scatter = _in_ridge_units(old, seen, settings, with_moving=True)
        found = DenseSolver().solve(scatter, ridges, m)
    biased = (seen.samples.weight / seen.samples.dof) ** 0.5
    weights = (
        part @ (view.weights * biased / np.sqrt(1 + view.penalty @ np.square(view.weights)))
        for part, view in zip(maps, found.views, strict=True)
    )
    return replace(old, weights=tuple(weights))


def _tuned(
    old: Subspace, path: RidgePath[Axes], seen: RunningStats, settings: StochasticSettings
) -> Subspace:
    """Search for the share of any "auto" ridges, and estimate the correlations on new rows."""
    whole, count = seen.marginals(settings.scales), settings.n_components
    ridges = best_ridges(path, settings.ridges, PAIR, count, whole)
    expected = path.correlations(0, 1, np.array([ridges]), count)[0]
    new = replace(old, expected=pad_columns(expected, old.weights[0].shape[1]), age=0.0)
    if "auto" not in settings.ridges:
        return new
    side, rows = settings.ridges.index("auto"), RowCount.of_samples(seen.samples)
    return replace(new, share=ridges[side] / total_variance(whole, side, rows))


def _in_ridge_units(
    old: Subspace, seen: RunningStats, settings: StochasticSettings, with_moving: bool
) -> tuple[list[Matrix], DenseScatter]:
    """Return maps to coordinates whose ridge is a multiple of the identity, and their scatter."""
    whole, maps = seen.marginals(settings.scales), []
    for side, (wide, k) in enumerate(zip(old.directions, settings.ridges, strict=True)):
        unit = ridge_unit(whole, side, is_free=not k)
        if wide:
            scaled = wide.basis * reciprocal(unit)[:, None]
            scaled[:, wide.principal.shape[1] :] *= with_moving * _stiffness(k, old.share) ** 0.5
            maps.append(whitener(scaled.T @ scaled, _DEPENDENT))
        else:
            maps.append(sparse.diags_array(unit, format="csr"))
    pairs = list(zip(maps, old.spans, strict=True))
    blocks = [[(b.T @ (a.T @ old.covariance[i, j]).T).T for b, j in pairs] for a, i in pairs]
    matrix = np.block(blocks) * seen.samples.weight
    diagonals = tuple(np.split(np.diag(matrix).clip(0.0), [maps[0].shape[1]]))
    means = tuple(0 * diagonal for diagonal in diagonals)
    return maps, DenseScatter(Marginals(seen.samples, means, diagonals, (EPS, EPS)), matrix)


def _stiffness(k: RidgeChoice, share: float) -> float:
    """Return how many times a view's ridge its moving directions get."""
    return max(STEPPED_SHARE / share, 1.0) if k == "auto" else 1.0


def _column_units(seen: RunningStats, side: int, penalty: Array) -> Array:
    """Return factors that measure columns by their ranges, or by the ridge where that dominates."""
    variance, squares = seen.columns[side].variance, ranges(seen.marginals(()), side) ** 2
    usual = variance @ reciprocal(squares) / max(np.count_nonzero(variance), 1)
    return inverse_root((usual * squares + penalty) * (variance > 0))
