"""What a data frame says about its columns and rows."""

from typing import Any

import numpy as np


def column_labels(data: Any) -> tuple[Any, ...] | None:
    """Return a table's column labels as built-in values, or None for an array."""
    columns = getattr(data, "column_names", None) if hasattr(data, "num_columns") else None
    columns = getattr(data, "columns", None) if columns is None else columns
    if columns is None:
        return None
    return tuple(str(label) if isinstance(label, str) else _plain(label) for label in list(columns))


def _plain(label: Any) -> Any:
    return int(label) if isinstance(label, int | np.integer) else (repr(label),)


def is_categorical(data: Any) -> bool:
    """Tell whether a series, or a frame's first column, has a categorical type."""
    dtype = data.dtype if hasattr(data, "dtype") else next(iter(getattr(data, "dtypes", ())), None)
    return "categor" in type(dtype).__name__.lower()


def indexes_differ(first: Any, second: Any) -> bool:
    """Tell whether both have a row index, and these are not the same."""
    a, b = getattr(first, "index", None), getattr(second, "index", None)
    return a is not None and hasattr(a, "equals") and hasattr(b, "equals") and not a.equals(b)
