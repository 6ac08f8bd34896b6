"""The running statistics by which the networks' inputs are clipped, centred and scaled."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._core.columns import Columns, Tally, update_columns
from .._core.fences import Fences
from .._core.gauge import Gauge, gauged
from .._core.linalg import Array, inverse_root
from .._core.records import stored_as
from .._core.rows import Rows


@stored_as("deep inputs")
@dataclass(frozen=True)
class InputStatistics:
    """Running statistics of both views. A view without a gauge keeps its units and wild cells."""

    tally: Tally
    columns: tuple[Columns, ...]
    gauges: tuple[Gauge | None, ...] = (None, None)

    @classmethod
    def first(cls, rows: Rows, is_gauged: Sequence[bool]) -> "InputStatistics":
        """Take in the first rows."""
        gauges = tuple(Gauge() if own else None for own in is_gauged)
        return cls(Tally(), (), gauges).after(rows)

    def after(self, rows: Rows) -> "InputStatistics":
        """Take in more rows."""
        new = Tally.of(rows.weights)
        tally, columns, gauges = self.tally + new, [], []
        for old, gauge, view in zip(
            self.columns or (None, None), self.gauges, rows.views, strict=True
        ):
            if gauge is None:
                share = new.weight / tally.weight
                own = update_columns(old, [view], rows.weights / new.weight, share)[0]
            else:
                gauge, own, _, _ = gauged(gauge, old, self.tally, [view], rows.weights)
            columns.append(own)
            gauges.append(gauge)
        return InputStatistics(tally, tuple(columns), tuple(gauges))

    @property
    def fences(self) -> list[Fences]:
        """Each view's fences."""
        return [gauge.fences if gauge else Fences() for gauge in self.gauges]

    def standardised(self, side: int, values: Array, by_column: bool) -> Array:
        """Clip and centre rows, and give them a variance of 1: ``by_column``, or on average."""
        columns, gauge = self.columns[side], self.gauges[side]
        squared_units = columns.variance
        if not by_column:
            shared = columns.variance.mean() * (columns.variance > 0)
            squared_units = gauge.squared_units(columns.variance) if gauge else shared
        return (self.fences[side].clip(values) - columns.mean) * inverse_root(squared_units)
