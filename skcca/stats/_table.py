"""Results as plain-text tables and data frames."""

from collections.abc import Iterable, Mapping
from typing import Any


def table(columns: Mapping[str, Iterable[Any]], style: str = ".5g") -> str:
    """Align named columns to the right, with fractional numbers in a ``style`` of ``format``."""
    cells = [
        [name, *(str(v) if isinstance(v, str | int) else format(v, style) for v in values)]
        for name, values in columns.items()
    ]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
    return "\n".join("  ".join(row) for row in zip(*padded, strict=True))


def by_component(columns: Mapping[str, Any], style: str = ".5g") -> str:
    """Return a table with a numbered row for each component."""
    count = len(next(iter(columns.values())))
    return table({"Component": range(1, count + 1), **columns}, style)


def frame(columns: Mapping[str, Any], *, numbered: bool = True) -> Any:
    """Return a pandas data frame, whose index counts the components from 1 if ``numbered``."""
    import pandas as pd

    found = pd.DataFrame(columns)
    return found.set_axis(pd.RangeIndex(1, len(found) + 1, name="component")) if numbered else found
