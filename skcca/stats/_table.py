"""Results as plain-text tables."""

from collections.abc import Iterable, Mapping
from typing import Any


def table(columns: Mapping[str, Iterable[Any]]) -> str:
    """Align named columns to the right, with numbers to five significant digits."""
    cells = [
        [name, *(value if isinstance(value, str) else f"{value:.5g}" for value in values)]
        for name, values in columns.items()
    ]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
    return "\n".join("  ".join(row) for row in zip(*padded, strict=True))
