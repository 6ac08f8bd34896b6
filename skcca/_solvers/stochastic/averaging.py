"""Averaging the iterates of RSG+, and reading canonical pairs out of that average.

The average is the model. Each block measures its scores' covariances before it trains it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._core.linalg import Array, canonical_pairs, column_dot, eigenpairs, inverse_root, whitener
from ..._core.records import stored
from ..._core.running_stats import RunningStats
from ...manifolds import Stiefel
from ..regulariser import Regulariser
from .batch import StochasticBatch, StochasticSettings, stream_ridges
from .protocol import PairedView, Pairs, side_by_side

#: Iterate t enters the average with a weight that grows as t to this power.
_AVERAGING_POWER = 1.5
#: The measuring power is this times the cube root of the widths' product over the rows.
_MEASURING_FACTOR = 1.5
#: Its limits: early measurements always fade, and about the last 1/16 of the rows always counts.
_LEAST_MEASURING_POWER, _MOST_MEASURING_POWER = 1.0, 15.0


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
        mix = side_by_side(x_mix, y_mix)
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
