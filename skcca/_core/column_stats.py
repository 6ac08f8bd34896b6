"""Running weights, means and variances, in memory linear in the number of columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .centered import Centered, center_and_sum
from .linalg import EPS, Array, Matrix, reciprocal
from .matrices import joint_extremes, row_at
from .records import stored

#: Under forgetting, the spread of a column that has gone dead falls without end. Below this it
#: counts as 0: the solvers divide by its square, which would soon overflow.
_LEAST_STD = 1e-140
_DEAD_SHARE = 1e-10
#: A column is dead if its spread is below this share of the median one's, which no choice of units
#: explains. Beside such a column, so are those below the second share.
_DEAD, _DYING = 1e-25, 1e-6
#: A column is rare if its largest square is this many variances.
_RARE_PEAK = 50.0


@stored("tally")
@dataclass(frozen=True)
class SampleCount:
    """How many rows were seen, their total weight and their weighted mean weight.

    The weights ``are_counts`` if every one is a whole number.
    """

    n_rows: int = 0
    weight: float = 0.0
    typical_weight: float = 1.0
    are_counts: bool = True

    @classmethod
    def of(cls, weights: Array) -> "SampleCount":
        """Count rows with these weights."""
        total, are_counts = float(weights.sum()), bool((weights.round() == weights).all())
        return cls(len(weights), total, float((weights / total) @ weights), are_counts)

    def faded(self, factor: float) -> "SampleCount":
        """Multiply every weight by ``factor``."""
        if factor == 1:
            return self
        return SampleCount(self.n_rows, self.weight * factor, self.typical_weight * factor, False)

    def __add__(self, other: "SampleCount") -> "SampleCount":
        total = self.weight + other.weight
        # Starting from the heavier part keeps equal weights equal, and tiny ones from cancelling.
        base, rest = (self, other) if self.weight > other.weight else (other, self)
        change = (rest.typical_weight - base.typical_weight) * (rest.weight / total)
        n_rows, are_counts = self.n_rows + other.n_rows, self.are_counts and other.are_counts
        return SampleCount(n_rows, total, base.typical_weight + change, are_counts)

    @property
    def effective_rows(self) -> float:
        """Kish's effective sample size."""
        return self.weight / self.typical_weight

    @property
    def row_weight(self) -> float:
        """The usual weight of one observation, which is 1 if the weights count repeats."""
        return 1.0 if self.are_counts else self.typical_weight

    @property
    def counted_rows(self) -> float:
        """The number of rows, with repeats if the weights can be counts."""
        return self.weight / min(self.typical_weight, 1.0)

    @property
    def dof(self) -> float:
        """The divisor of an unbiased variance.

        It is ``n - 1`` for weights that count repeats. Weights below 1 cannot be counts,
        and get the correction for reliability weights.
        """
        return max(self.weight - min(self.typical_weight, 1.0), EPS * self.weight)


def without_rounding_noise(scatter: Array, mean: Array, weight: float) -> Array:
    """Zero the sums of squares of columns that differ only in their last bits, or have faded."""
    varies = np.sqrt(np.maximum(scatter, 0) / weight) > np.maximum(4 * EPS * abs(mean), _LEAST_STD)
    return np.where(varies & (scatter > _LEAST_STD**2), scatter, 0.0)


def without_dead_columns(variance: Array) -> Array:
    """Zero the variances of a view's dead columns, such as some units of embedding models.

    A model that scaled them up would be swamped by any rounding of new rows. The array itself is
    returned if it has none.
    """
    std = np.sqrt(variance[variance > 0])
    if not std.size or std.min() >= _DEAD * std.max():
        return variance
    if std.min() >= _DEAD * (usual := np.quantile(std, 0.5, method="lower")):
        return variance
    return variance * (np.sqrt(variance) >= _DYING * usual)


@stored("columns")
@dataclass(frozen=True)
class ColumnStats:
    """Each column's mean, variance (over the total weight), largest squared deviation and ends."""

    mean: Array
    variance: Array
    peak: Array
    extremes: Array

    @property
    def are_mostly_rare(self) -> bool:
        """Whether most columns have their variance from a few large values, as words do."""
        n_rare = np.count_nonzero(self.peak > _RARE_PEAK * self.variance)
        return bool(2 * n_rare > np.count_nonzero(self.variance))

    def without_forgotten(self, mean_square: Array, row: Array) -> "ColumnStats":
        """Count as constant the columns that forgetting has emptied, at their value in ``row``.

        ``mean_square`` is the latest block's. For a rare column that the block lacks, it is
        about the frequency times the variance. Only tens of half-lives make it far less.
        """
        alive = mean_square >= _DEAD_SHARE * self.variance
        mean, extremes = np.where(alive, self.mean, row), np.where(alive, self.extremes.T, row).T
        return ColumnStats(mean, self.variance * alive, self.peak * alive, extremes)

    def restricted(self, columns: Array) -> "ColumnStats":
        """Keep some columns."""
        return ColumnStats(*(part[columns] for part in vars(self).values()))

    def faded(self, factor: float) -> "ColumnStats":
        """Let old extremes fade with their rows."""
        return replace(self, peak=self.peak * factor)


def mean_squared_gap(gaps: Array, columns: ColumnStats) -> float:
    """Return the mean square of some gaps from the columns' means, in standard deviations."""
    precision = reciprocal(columns.variance)
    return float(np.square(gaps) @ precision / max(np.count_nonzero(precision), 1))


def update_columns(
    columns: ColumnStats | None,
    pieces: Sequence[Matrix],
    weights: Array,
    share: float,
    single: bool = False,
) -> tuple[ColumnStats, Centered, Array]:
    """Take in a block whose ``weights`` sum to 1 and which holds ``share`` of all weight.

    Returns the new statistics, the block centred on the new mean, and the block's mean
    square about it. The first origin is a row of the data, which keeps the
    variance of a constant column at exactly 0. ``single`` goes to :func:`center_and_sum`.
    """
    if columns is None:
        origin = row_at(pieces, int(weights.argmax()))
        columns = ColumnStats(origin, 0 * origin, 0 * origin, np.array([origin, origin]).T)
    rows, sums, squares, ends = center_and_sum(pieces, columns.mean, weights, single)
    shift = share * sums
    mean = columns.mean + shift
    variance = (1 - share) * columns.variance + share * squares - shift**2
    variance = without_rounding_noise(variance, mean, 1.0)
    peak = np.maximum(columns.peak, np.square(ends).max(axis=0))
    extremes = joint_extremes(columns.extremes, (ends + columns.mean).T)
    return (
        ColumnStats(mean, variance, peak, extremes),
        rows.moved(shift),
        np.maximum(squares - shift * (2 * sums - shift), 0),
    )
