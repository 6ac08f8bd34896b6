"""The running statistics by which the networks' inputs are centred and scaled."""

from dataclasses import dataclass

from .._core.columns import Columns, Tally, update_columns
from .._core.records import stored_as
from .._core.rows import Rows


@stored_as("deep inputs")
@dataclass(frozen=True)
class InputStatistics:
    """Running statistics of both views."""

    tally: Tally
    columns: tuple[Columns, ...]

    @classmethod
    def after(cls, old: "InputStatistics | None", rows: Rows) -> "InputStatistics":
        """Take in more rows."""
        new = Tally.of(rows.weights)
        tally, weights = (old.tally if old else Tally()) + new, rows.weights / new.weight
        columns = tuple(
            update_columns(
                old.columns[side] if old else None, [view], weights, new.weight / tally.weight
            )[0]
            for side, view in enumerate(rows.views)
        )
        return cls(tally, columns)
