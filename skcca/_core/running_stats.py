"""What a stream knows of each view's columns: their means, variances and robust scales."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .centered import Centered
from .column_stats import ColumnStats, SampleCount, update_columns, without_dead_columns
from .linalg import Array, Matrix, reciprocal
from .matrices import row_at, stack
from .outliers import ClipBounds
from .records import stored
from .rows import Block, NewClasses, Rows, block_weights, by_view, fading
from .scatter import Marginals, Scale


@stored("gauge", fences="bounds")
@dataclass(frozen=True)
class RobustScale:
    """One view's clipping bounds, and each column's mean absolute ``deviation`` within them."""

    deviation: Array | float = 0.0
    bounds: ClipBounds = field(default_factory=ClipBounds)

    def squared_units(self, variance: Array) -> Array:
        """Return each column's squared unit. In those units the mean variance is 1.

        The unit is in proportion to the variance over the mean absolute deviation. That is near
        the standard deviation of a dense column, but near the size of a rare column's values. So
        rare words and rarely lit pixels are not blown up, as they are by standardising.
        """
        shape = np.square(self.deviation * reciprocal(np.sqrt(variance)))
        return variance * reciprocal(shape) * (shape.sum() / max(np.count_nonzero(shape), 1))


class CentredView(NamedTuple):
    """One view of a block: its ``pieces`` after any clipping, and those rows less the new mean."""

    pieces: Sequence[Matrix]
    rows: Centered
    mean_step: Array


@stored("running stats")
@dataclass(frozen=True)
class RunningStats:
    """The rows that a stream has counted, and both views' columns.

    A view that has one of ``scales`` has its outliers clipped before they are counted.
    """

    samples: SampleCount = field(default_factory=SampleCount)
    columns: tuple[ColumnStats, ...] = ()
    scales: tuple[RobustScale | None, ...] = (None, None)

    @classmethod
    def clipping(cls, views: Sequence[bool] = (True, True)) -> "RunningStats":
        """Return the statistics of no rows, set up to clip some of the views."""
        return cls(scales=tuple(RobustScale() if clips else None for clips in views))

    @property
    def widths(self) -> list[int]:
        """Each view's number of columns."""
        return [len(columns.mean) for columns in self.columns]

    @property
    def bounds(self) -> list[ClipBounds]:
        """Each view's clipping bounds."""
        return [scale.bounds if scale else ClipBounds() for scale in self.scales]

    def after(
        self, block: Block, half_life: float | None = None, single: bool = False
    ) -> tuple["RunningStats", list[CentredView]]:
        """Take in a block; also return its views, which ``single`` lets be in float32."""
        weights = block_weights(block, half_life)
        kept, new = float(fading(len(weights), half_life)), SampleCount.of(weights)
        samples = self.samples.faded(kept) + new
        share, weights = new.weight / samples.weight, weights / new.weight
        columns, scales, views = [], [], []
        for side, (pieces, scale) in enumerate(zip(by_view(block), self.scales, strict=True)):
            old = self.columns[side].faded(kept) if self.columns else None
            if scale:
                whole = pieces[0] if len(pieces) == 1 else stack(pieces)
                bounds = scale.bounds.after(whole, old, self.samples.n_rows)
                pieces = (bounds.clip(whole),)
            stats, rows, mean_square = update_columns(old, pieces, weights, share, single)
            views.append(CentredView(pieces, rows, stats.mean - (old or stats).mean))
            if scale:
                deviation = (1 - share) * scale.deviation + share * _mean_deviation(rows, weights)
                scale = RobustScale(deviation, bounds)
            if half_life:
                stats = stats.without_forgotten(mean_square, row_at(pieces, 0))
            columns.append(replace(stats, variance=without_dead_columns(stats.variance)))
            scales.append(scale)
        return RunningStats(samples, tuple(columns), tuple(scales)), views

    def marginals(self, scales: tuple[Scale, ...], input_eps: tuple[float, ...] = ()) -> Marginals:
        """Describe the columns as an exact solver does, with the units of their ridges."""
        means, variances, _, extremes = zip(*(vars(c).values() for c in self.columns), strict=True)
        diagonals = tuple(variance * self.samples.weight for variance in variances)
        return Marginals(
            self.samples, means, diagonals, input_eps, extremes=extremes, scales=scales
        )

    def with_classes(self, new: NewClasses) -> "RunningStats":
        """Make room in y for new classes."""
        (x, y), (x_scale, y_scale) = self.columns, self.scales
        y = ColumnStats(*map(new.rows, vars(y).values()))
        y_scale = y_scale and RobustScale(new.rows(y_scale.deviation))  # labels have no outliers
        return RunningStats(self.samples, (x, y), (x_scale, y_scale))

    def clip(self, rows: Rows) -> Rows:
        """Hold rows of both views within the bounds."""
        return Rows(tuple(map(ClipBounds.clip, self.bounds, rows.views)), rows.weights)

    def centre(self, views: Sequence[Matrix]) -> list[Centered]:
        """Centre rows of both views."""
        pairs = zip(views, self.columns, strict=True)
        return [Centered.about([rows], columns.mean) for rows, columns in pairs]

    def squared_units(self, side: int) -> Array:
        """Return a view's robust units, or else one for all its columns. A constant one gets 0."""
        variance, scale = self.columns[side].variance, self.scales[side]
        return scale.squared_units(variance) if scale else variance.mean() * (variance > 0)


def _mean_deviation(rows: Centered, weights: Array) -> Array:
    if not sparse.issparse(rows.data):
        deviations = rows.data - rows.offset
        return weights @ np.abs(deviations, out=deviations)
    stored, offsets = rows.data.copy(), rows.offset[rows.data.indices]
    stored.data = abs(stored.data - offsets) - abs(offsets)
    return weights @ stored + abs(rows.offset)
