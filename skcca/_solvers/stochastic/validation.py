"""Measuring a stream's model on rows that it has not seen.

Each block scores the model before it trains it. It also scores the model that was measured last,
and the difference, which has little noise, carries the earlier measurements forward.
``doc/methods/stochastic.rst`` gives the formulas.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..._core.linalg import Array, inverse_root, pad_columns, reciprocal
from .batch import StochasticBatch
from .protocol import PairedView, Pairs

#: A row counts for less once its two standardised scores are this far apart. Such a row has a
#: rare column, whose weight the very next step corrects.
_FARTHEST = 8.0
#: A block's mean shows drift by as much as its square exceeds this many sampling variances.
_CHANCE_DRIFT = 4.0
#: One block's difference may take a variance down to this share, and no further.
_LEAST_VARIANCE_KEPT = 0.25
#: A squared correlation counts as falling short of 1 by at least this over the number of rows.
_PSEUDO_ROWS = 4.0
#: The slope is a running mean in which row t counts as t to this power less 1. A block cuts it
#: down to within so many standard errors of its own slope, since a slope can end abruptly.
_SLOPE_GAIN, _SLOPE_ERRORS = 3.0, 3.0
#: The training rows' correlations can be corrected up to this many free weights a row.
_MOST_LOAD = 0.5
#: The corrected ones have at least this standard error.
_LEAST_ERROR = 0.01
#: Chance accounts for this many standard errors.
_CHANCE_ERRORS = 2.0
#: A newer model also does better on a block by following a drift. This much hides any slope.
_SLOPE_DRIFT = 0.2
#: A correlation is told from noise once it has this many standard errors.
_SIGNIFICANT = 3.0
#: The sum rises fast if twice the rows would add this share.
_FAST_GROWTH = 0.1
#: A sum with this standard error is overfitted if the training rows show this share more, and may
#: show twice that.
_IMPRECISE, _OVERFITTED = 0.015, 0.1
_EXACT = "If the rows can be read again, call fit; if the views are narrow, use CanonicalRidge."


@dataclass(frozen=True)
class ProgressiveValidation:
    """The held-out moments of a recent model, whose ``weights`` are for some ``columns``.

    ``moments`` has rows xx, yy and xy, and ``noise`` is the variance of each correlation that they
    give. ``lag`` is the logarithm of how much the stream has grown since that model. ``slope`` is
    each correlation's gain for a unit of lag, with the variance ``slope_noise``. ``drift`` is the
    part of the variance that lies between blocks, as in sorted rows.
    """

    columns: tuple[Array, ...]
    weights: tuple[Array, ...]
    moments: Array
    noise: Array
    lag: float
    slope: Array
    slope_noise: Array
    drift: float

    @classmethod
    def of(
        cls, views: Sequence[PairedView], moments: Array, n_rows: float, lag: float
    ) -> "ProgressiveValidation":
        """Begin with one measurement of some standardised pairs."""
        columns, weights, _ = zip(*views, strict=True)
        noise, zeros = _gaussian_variance(moments, n_rows) / n_rows, np.zeros(moments.shape[1])
        return cls(columns, weights, moments, noise, lag, zeros, zeros, 0.0)

    @property
    def correlations(self) -> Array:
        """The measured correlations."""
        return _correlations(self.moments)


def validated(
    old: ProgressiveValidation | None, pairs: Pairs, batch: StochasticBatch, width: int
) -> ProgressiveValidation:
    """Measure ``width`` pairs on a block that has not trained them."""
    views, n_rows = pairs.standardised(width), batch.effective_rows * batch.relative_weight
    columns, weights, _ = zip(*views, strict=True)
    if old is None:
        scores = _scores(batch, columns, weights)
        return ProgressiveValidation.of(
            views, _moments(scores, _robust_weights(batch, scores)), n_rows, batch.growth
        )

    # Components of like strength swap and mix, so the old ones are rotated onto the new.
    rotation = _procrustes(old, views)
    scores, before = _paired_scores(
        batch, views, old.columns, [part @ rotation for part in old.weights]
    )
    shares = np.square(rotation)
    old_moments, old_noise = old.moments @ shares, old.noise @ shares
    row_weights = np.minimum(_robust_weights(batch, scores), _robust_weights(batch, before))
    now, then = _moments(scores, row_weights), _moments(before, row_weights)
    typical = (now + old_moments) / 2
    errors = _moments([_influence(pair, typical) for pair in (scores, before)], row_weights)
    errors *= np.maximum(_gaussian_variance(typical, n_rows) * reciprocal(errors[0]), 1.0) / n_rows

    # The old model's error on this block is a control variate for the new model's.
    kept = np.clip(errors[2] * reciprocal(errors[1] + old_noise), 0.0, 1 - batch.share)
    carried = old_moments + now - then
    carried[:2] = np.maximum(carried[:2], _LEAST_VARIANCE_KEPT * old_moments[:2])
    rate, lag = batch.rate(_SLOPE_GAIN), max(old.lag, batch.growth)
    slope = (_correlations(now) - _correlations(then)) / lag
    slope_noise = abs([1, 1, -2] @ errors) / lag**2
    old_slope = np.minimum(old.slope @ shares, slope + _SLOPE_ERRORS * np.sqrt(slope_noise))
    return ProgressiveValidation(
        columns,
        weights,
        (1 - kept) * now + kept * carried,
        abs(errors[0] - 2 * kept * errors[2] + kept**2 * (errors[1] + old_noise)),
        batch.growth,
        (1 - rate) * old_slope + rate * slope,
        (1 - rate) ** 2 * old.slope_noise @ shares + rate**2 * slope_noise,
        old.drift + batch.share * (_drift(scores, batch) - old.drift),
    )


def outgrown(old: ProgressiveValidation, batch: StochasticBatch) -> ProgressiveValidation:
    """Let a block pass that is too small to measure anything by."""
    return replace(old, lag=old.lag + batch.growth)


def _scores(
    batch: StochasticBatch, columns: Sequence[Array], weights: Sequence[Array]
) -> Sequence[Array]:
    parts = zip(batch.added_rows, columns, weights, strict=True)
    return [rows.restricted(kept).dot(part) for rows, kept, part in parts]


def _paired_scores(
    batch: StochasticBatch,
    views: Sequence[PairedView],
    columns: Sequence[Array],
    weights: Sequence[Array],
) -> tuple[Sequence[Array], Sequence[Array]]:
    """Score new pairs, and old weights for some of their columns, in one product a view."""
    joined = []
    for view, kept, old in zip(views, columns, weights, strict=True):
        joined.append(pad_columns(view.weights, 2 * old.shape[1]))
        joined[-1][np.searchsorted(view.columns, kept), old.shape[1] :] = old
    x, y = (np.hsplit(part, 2) for part in _scores(batch, [view.columns for view in views], joined))
    return (x[0], y[0]), (x[1], y[1])


def _procrustes(old: ProgressiveValidation, views: Sequence[PairedView]) -> Array:
    """Return the orthogonal mixture of the old scores that is nearest to the new ones."""
    overlaps = [
        weights.T @ view.covariance[np.searchsorted(view.columns, columns)]
        for view, columns, weights in zip(views, old.columns, old.weights, strict=True)
    ]
    left, _, right = np.linalg.svd(overlaps[0] + overlaps[1])
    return left @ right


def _robust_weights(batch: StochasticBatch, scores: Sequence[Array]) -> Array:
    """Return each row's weight in each component's moments."""
    return batch.weights / np.maximum(np.square((scores[0] - scores[1]) / _FARTHEST), 1.0)


def _moments(scores: Sequence[Array], weights: Array) -> Array:
    u, v = scores
    return np.array([np.einsum("ij,ij,ij->j", weights, *pair) for pair in ((u, u), (v, v), (u, v))])


def _correlations(moments: Array) -> Array:
    return np.clip(moments[2] * inverse_root(moments[0] * moments[1]), -1.0, 1.0)


def _influence(scores: Sequence[Array], moments: Array) -> Array:
    """Return each row's first-order effect on correlations that have about these moments."""
    u, v = (part * factors for part, factors in zip(scores, inverse_root(moments[:2]), strict=True))
    return u * v - _correlations(moments) / 2 * (u * u + v * v)


def _gaussian_variance(moments: Array, n_rows: float) -> Array:
    """Return the variance of that effect for Gaussian scores. Few rows cannot show it to be 0."""
    return np.clip(1 - _correlations(moments) ** 2, min(_PSEUDO_ROWS / n_rows, 1.0), 1.0) ** 2


def _drift(scores: Sequence[Array], batch: StochasticBatch) -> float:
    """Return how far the block's means are off, in the scores or in either view's columns."""
    weights, chance = batch.weights[:, 0], _CHANCE_DRIFT / batch.effective_rows
    means, squares = (np.array([weights @ part**power for part in scores]) for power in (1, 2))
    drifts = [np.mean(np.maximum(means**2 - chance * squares, 0.0) / np.maximum(squares, 1.0))]
    for view in batch.views:
        inverse = reciprocal(view.columns.variance)
        shift = np.square(view.mean_step / batch.share) @ inverse * (1 - batch.share)
        drifts.append(shift / max(np.count_nonzero(inverse), 1) - chance)
    return min(float(max(drifts)), 1.0)


def report(validation: ProgressiveValidation | None, pairs: Pairs) -> tuple[Array, str | None]:
    """Return the correlations to expect of new rows, and a warning for the user, if one is due.

    They are the inverse-variance weighted mean of the held-out and the corrected training ones.
    """
    found, error = _implied(pairs)
    slope = slope_error = np.zeros(pairs.rank)
    if validation is not None:
        live = slice(pairs.rank)
        slope, slope_error = (
            validation.slope[live],
            np.sqrt(validation.slope_noise[live]) + validation.drift / _SLOPE_DRIFT,
        )
        ahead = validation.lag * np.maximum(slope - slope_error, 0.0)
        measured = np.minimum(validation.correlations[live] + ahead, 1.0)
        holdout_error = np.sqrt(validation.noise[live] + (ahead / 2) ** 2 + validation.drift**2)
        # Inverse-variance weighting. Disagreement beyond chance counts as the training one's error.
        train_variance = np.maximum(
            error**2, (found - measured) ** 2 - (_CHANCE_ERRORS * holdout_error) ** 2
        )
        holdout_weight = train_variance / (train_variance + holdout_error**2)
        found, error = (
            np.maximum(found + holdout_weight * (measured - found), 0.0),
            np.sqrt(holdout_weight) * holdout_error,
        )
    return found, _warning(found, error, slope, slope_error, pairs.correlations)


def _implied(pairs: Pairs) -> tuple[Array, Array]:
    """Return the training correlations less their optimism, and the standard error of that.

    To first order, fitting adds ``load * (1 - r**2) / (2 * r)`` to a correlation on the training
    rows, and takes as much from it on new ones.
    """
    seen, load = pairs.correlations, pairs.n_free * pairs.noise
    if load > _MOST_LOAD:
        return 0 * seen, np.ones_like(seen)
    optimism = np.minimum((1 - seen**2) * load * reciprocal(seen) / (1 - load), abs(seen))
    return seen - optimism, optimism / 2 + (1 - seen**2) * pairs.noise**0.5 + _LEAST_ERROR


def _warning(
    found: Array, error: Array, slope: Array, slope_error: Array, seen: Array
) -> str | None:
    total, total_error = float(found.sum()), float(np.linalg.norm(error))
    if (found <= _SIGNIFICANT * error).all():
        return (
            "What the stream has found cannot be told from noise: on rows that it had not seen, "
            f"its correlations sum to {total:.2f} ± {total_error:.2f}. Give it more rows, in "
            f"random order, or raise k1 and k2, or metric_rank. {_EXACT}"
        )
    gain = np.log(2) * slope.sum()
    if gain > _FAST_GROWTH * total + _CHANCE_ERRORS * np.log(2) * np.linalg.norm(slope_error):
        return (
            f"The stream has not settled: its correlations sum to {total:.2f}, and are rising by "
            f"{gain:.2f} as the rows double. Give it more rows, or raise metric_rank. {_EXACT}"
        )
    excess = seen.sum() - (1 + _OVERFITTED) * total
    if total_error > _IMPRECISE and excess > max(
        _OVERFITTED * total - _CHANCE_ERRORS * total_error, 0.0
    ):
        return (
            f"The stream has too few rows for its width: its correlations sum to {seen.sum():.2f} "
            f"on the rows that trained it, but to {total:.2f} ± {total_error:.2f} on others. Give "
            "it more rows, raise k1 and k2, or lower n_components."
        )
    return None
