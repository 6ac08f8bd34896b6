"""Progressive validation: each block scores the model before it trains it.

The held-out scores are summed in bins that span the last doubling of the stream. Standard errors
come from the spread between bins (the method of batch means), so rows need not be independent.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from .._core.column_stats import mean_squared_gap
from .._core.linalg import EPS, Array, inverse_root, pad_columns, reciprocal
from .._core.records import stored
from .solver import Pairs, StochasticBatch

#: The bins in one doubling of the stream, and the fewest that give a standard error.
_N_BINS, _FEWEST_BINS = 12, 3
#: A row counts for less once its two standardised scores are this far apart. Such a row has a
#: rare column, whose weight the very next step corrects.
_FARTHEST = 8.0
#: The one-sided level at which a correlation is told from noise.
_LEVEL = 0.005
#: A sum of correlations is close to another if it falls short by less than this share.
_CLOSE = 0.1
#: Rows with a larger design effect are not in random order.
_ORDERED = 5.0
#: Rows share a scale if their relative squared lengths in X and y have this covariance. A
#: multivariate t with 20 degrees of freedom has 0.125, and lighter tails do not mislead the theory.
_SHARED_SCALE = 0.1
#: A sum with a larger standard error is imprecise.
_IMPRECISE = 0.04


class Estimate(NamedTuple):
    """Held-out correlations, their standard errors, and that of their sum.

    ``expected`` is what theory expected of the models that were measured.
    """

    correlations: Array
    errors: Array
    total_error: float
    expected: Array

    @property
    def total(self) -> float:
        """The sum of the correlations."""
        return float(self.correlations.sum())

    def is_close_to(self, total: float) -> bool:
        """Tell whether the sum is close to ``total`` or above it, by two standard errors."""
        return self.total - 2 * self.total_error > (1 - _CLOSE) * total


@stored("validation")
@dataclass(frozen=True)
class ProgressiveValidation:
    """Sums over held-out rows, of shape (bins, 5, components), with the oldest bin first.

    For scores u and v, they are the sums of 1, uu, vv, uv and the correlation that theory expected.
    ``position`` is how much of the last bin is filled. ``design_effect`` is the variance of the
    blocks' means over what independent rows would give them.
    """

    sums: Array
    position: float = 0.0
    design_effect: float = 0.0

    @property
    def is_ordered(self) -> bool:
        """Whether the rows are in no random order, so that theory cannot be trusted."""
        return self.design_effect > _ORDERED

    @property
    def bins(self) -> Array:
        """The bins that hold rows."""
        return self.sums[self.sums[:, 0, 0] > 0]


def with_order(
    old: ProgressiveValidation | None, batch: StochasticBatch, width: int
) -> ProgressiveValidation:
    """Add a block to the design effect."""
    old = old or ProgressiveValidation(np.zeros((_N_BINS, 5, width)))
    effect = old.design_effect + batch.share * (_design_effect(batch) - old.design_effect)
    return replace(old, design_effect=effect)


def validated(
    old: ProgressiveValidation, pairs: Pairs, batch: StochasticBatch, width: int
) -> ProgressiveValidation:
    """Measure ``width`` pairs on a block that has not trained them."""
    views = zip(batch.added_rows, pairs.standardised(width), strict=True)
    u, v = (rows.restricted(view.columns).dot(view.weights) for rows, view in views)
    weights = batch.weights * (batch.effective_rows * batch.relative_weight)
    weights = weights / np.maximum(np.square((u - v) / _FARTHEST), 1.0)
    terms = 1.0, u * u, v * v, u * v, pad_columns(theoretical(pairs), width)

    doublings = np.log2(1 + np.expm1(batch.growth) * np.cumsum(batch.weights))
    positions = old.position + _N_BINS * doublings
    shift, places = int(positions[-1]), positions.astype(int)
    membership = np.arange(shift + 1 - _N_BINS, shift + 1)[:, None] == places
    sums = np.stack([membership @ (weights * term) for term in terms], axis=1)
    sums[: max(_N_BINS - shift, 0)] += pad_columns(old.sums[shift:], width)
    return replace(old, sums=sums, position=float(positions[-1] - shift))


def theoretical(pairs: Pairs) -> Array:
    """Return the correlations that theory expects of new rows, or else the training rows'."""
    return pairs.correlations if pairs.expected is None else pairs.expected


def is_clear_of_noise(validation: ProgressiveValidation | None, pairs: Pairs | None) -> bool:
    """Tell whether new rows confirm the training correlations."""
    if validation is None or pairs is None or len(bins := validation.bins) < _FEWEST_BINS:
        return False
    return _estimate(bins).is_close_to(pairs.correlations.sum())


def rows_share_a_scale(batch: StochasticBatch) -> bool:
    """Tell whether rows that are large in X are so in y, which theory would take for a signal."""
    x, y = (
        view.rows.squared_lengths(reciprocal(view.columns.peak)[None])[0] for view in batch.views
    )
    weights = batch.weights[:, 0]
    return bool(weights @ (x * y) > (1 + _SHARED_SCALE) * (weights @ x) * (weights @ y))


def _design_effect(batch: StochasticBatch) -> float:
    """Return the mean square of the z-scores of the block's column means, in the worse view."""
    squares = (mean_squared_gap(v.mean_step / batch.share, v.columns) for v in batch.views)
    return float(max(squares) * (1 - batch.share) * batch.effective_rows)


def _correlations(sums: Array) -> Array:
    return sums[..., 3, :] * inverse_root(sums[..., 1, :] * sums[..., 2, :])


def _estimate(bins: Array) -> Estimate:
    """Pool some bins. The errors are the jackknife's, but at least those of Gaussian rows."""
    total = bins.sum(axis=0)
    found, left_out = _correlations(total), _correlations(total - bins)
    gaussian = np.square(1 - found**2) / total[0]
    errors = np.maximum((len(bins) - 1) * left_out.var(axis=0), gaussian)
    total_error = max((len(bins) - 1) * left_out.sum(axis=1).var(), gaussian.sum())
    return Estimate(found, np.sqrt(errors), float(np.sqrt(total_error)), total[-1] / total[0])


class Assessment(NamedTuple):
    """What new rows say of a stream's pairs, beside their ``training`` correlations.

    ``df`` are the degrees of freedom of the errors. The pairs may be nearly exact for the rows
    seen, and otherwise may be improving. If the rows are ordered and the pairs do not hold up on
    the next ones, the check is not ``trusted``.
    """

    training: Array
    theory: Array
    found: Estimate
    df: int
    is_exact: bool
    is_rising: bool
    trusted: bool

    @classmethod
    def of(
        cls, validation: ProgressiveValidation | None, pairs: Pairs, is_exact: bool, n_rows: float
    ) -> "Assessment | None":
        """Return None if there are neither enough held-out rows nor a theory."""
        training, theory = abs(pairs.correlations), theoretical(pairs)
        bins = validation.bins[..., : pairs.rank] if validation else np.zeros(0)
        if len(bins) >= _FEWEST_BINS:
            found, df = _estimate(bins), len(bins) - 1
        elif pairs.expected is None:
            return None
        else:  # an exact start that was solved only to be read
            errors = (1 - theory**2) / n_rows**0.5
            found, df = Estimate(theory, errors, float(np.linalg.norm(errors)), theory), int(n_rows)
        is_rising = False
        if not is_exact and len(bins) >= 2 * _FEWEST_BINS:
            earlier, later = map(_estimate, np.array_split(bins, 2))
            chance = 2 * np.hypot(earlier.total_error, later.total_error)
            if is_rising := later.total - earlier.total > max(chance, _CLOSE / 2 * later.total):
                found = later
        holds_up = not is_rising and found.is_close_to(training.sum())
        trusted = holds_up or not (validation and validation.is_ordered)
        return cls(training, theory, found, df, is_exact, is_rising, trusted)

    @property
    def correlations(self) -> Array:
        """The correlations to expect of new rows: the theory's, corrected by how it has erred."""
        if not self.trusted:
            return self.training
        found = self.found
        errors = found.correlations - found.expected
        if self.is_exact:  # theory holds unless it erred beyond chance: the non-negative garrote
            chance = (2 * found.total_error) ** 2
            errors *= 1 - chance / max(errors.sum() ** 2, chance, EPS)
        # 0 would erase a score that it weights. An inexact solver may underrate its training rows.
        expected = np.maximum(self.theory + errors, found.errors / 2)
        return np.minimum(expected, self.training if self.is_exact else 1.0)

    def warning(self, advice: str) -> str | None:
        """Return the diagnosis if the pairs are poor, with the solver's ``advice`` if inexact."""
        found, seen = self.found, float(self.training.sum())
        figures = (
            f"Its correlations sum to {seen:.2f} on the rows that trained it, and to "
            f"{found.total:.2f} ± {found.total_error:.2f} on new rows."
        )
        if not self.trusted:
            return (
                "The stream's rows seem to be sorted, or to change slowly, so it cannot check what "
                f"it has found, and reports the training rows' correlations. {figures} Shuffle "
                "rows that are sorted. For a series, score the model on a later stretch."
            )
        is_precise = self.is_exact and found.total_error <= _IMPRECISE
        if (found.correlations <= stdtrit(self.df, 1 - _LEVEL) * found.errors).all():
            cause = "What the stream has found cannot be told from noise."
        elif self.is_rising:
            cause = "The stream has not settled, and is improving fast."
        elif self.correlations.sum() < (0.5 if is_precise else 1 - 2 * _CLOSE) * seen:
            cause = "The stream has too few rows for its width."
        else:
            return None
        remedy = "Give it more rows, or raise k1 and k2."
        return f"{cause} {figures} {remedy}" + ("" if self.is_exact else f" {advice}")
