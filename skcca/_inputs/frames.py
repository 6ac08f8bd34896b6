"""Reading a data frame's column labels, column types and row index.

Narwhals tells the libraries apart without importing them. Labels and indexes are read from
the table itself, since Narwhals refuses to wrap one whose labels repeat.
"""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2 import dependencies as libraries
from scipy import sparse

from .._core.warn import warn

_ARRAYS = (np.ndarray, sparse.sparray, sparse.spmatrix, list)


def column_labels(data: Any) -> tuple[Any, ...] | None:
    """Return a table's column labels as built-in values, or None for an array."""
    if isinstance(data, _ARRAYS):
        return None
    columns = data.column_names if _is_arrow_table(data) else getattr(data, "columns", None)
    if columns is None:
        return None
    return tuple(str(label) if isinstance(label, str) else _plain(label) for label in list(columns))


def _is_arrow_table(data: Any) -> bool:
    arrow = libraries.get_pyarrow()
    return arrow is not None and isinstance(data, arrow.Table | arrow.RecordBatch)


def _plain(label: Any) -> Any:
    if isinstance(label, tuple) and len(label) > 1:
        return tuple(map(str, label))
    return int(label) if isinstance(label, int | np.integer) else (repr(label),)


def is_categorical(data: Any) -> bool:
    """Tell whether a series, or a frame's first column, has a categorical type.

    Arrow's dictionary type does not count: it also compresses measurements.
    """
    if isinstance(data, _ARRAYS):
        return False
    if libraries.is_polars_dataframe(data):
        return data.width > 0 and is_categorical(data.to_series())
    if libraries.is_polars_series(data):
        return nw.from_native(data, series_only=True).dtype in (nw.Categorical, nw.Enum)
    if libraries.is_pandas_like_dataframe(data) or (_is_lazy(data) and data.ndim == 2):
        dtype = next(iter(data.dtypes), None)
    else:
        dtype = getattr(data, "dtype", None)
    pandas = libraries.get_pandas()
    return pandas is not None and isinstance(dtype, pandas.CategoricalDtype)


def has_only_single_floats(data: Any) -> bool:
    """Tell whether a table has floating columns, and all are float32. Whole numbers are exact."""
    if libraries.is_pandas_like_dataframe(data) or _is_lazy(data):
        types = [str(dtype).lower() for dtype in data.dtypes]
    else:
        table = nw.from_native(data, pass_through=True)
        types = [str(t).lower() for t in table.schema.dtypes()] if hasattr(table, "schema") else []
    inexact = [name for name in types if not name.startswith(("int", "uint", "bool"))]
    return bool(inexact) and all(name.startswith(("float32", "float[")) for name in inexact)


def is_column_of_vectors(data: Any) -> bool:
    """Tell a series whose cells are arrays or lists, which is how Parquet holds embeddings."""
    if len(getattr(data, "shape", ())) != 1 or _is_lazy(data):
        return False
    kind = str(getattr(data, "dtype", "")).lower()
    is_nested = kind.startswith(("object", "list", "array", "large_list", "fixed_size_list"))
    return is_nested and data.shape[0] > 0 and np.ndim(next(iter(data))) == 1


def ordered_categories(data: Any) -> list[Any] | None:
    """Return the categories of a pandas ordered categorical or a polars Enum, in their order."""
    dtype = getattr(data, "dtype", None)
    categories = getattr(dtype, "categories", None)
    is_ordered = getattr(dtype, "ordered", type(dtype).__name__ == "Enum")
    return list(categories) if is_ordered and categories is not None else None


def coded_columns(data: Any, positions: Sequence[int]) -> list[int]:
    """Return those of some columns that hold text or categories, even if those look like numbers.

    A pandas category of two numbers is an indicator already, and does not count.
    """
    if isinstance(data, list | np.ndarray):
        table = np.asarray(data, dtype=object if isinstance(data, list) else None)
        is_text = table.ndim == 2 and table.dtype.kind in "OUS"
        return [place for place in positions if is_text and _has_text(table[:, place])]
    if libraries.is_pandas_like_dataframe(data) or _is_lazy(data):
        return [place for place in positions if _is_coded(data.iloc[:, place])]
    if not isinstance(table := nw.from_native(data, pass_through=True), nw.DataFrame):
        return []
    types = table.schema.dtypes()
    return [place for place in positions if types[place] in (nw.String, nw.Categorical, nw.Enum)]


def _is_coded(column: Any) -> bool:
    if (categories := getattr(column.dtype, "categories", None)) is not None:
        return len(categories) > 2 or _has_text(categories)
    return column.dtype.kind in "OU" and (_is_lazy(column) or _has_text(column))


def _has_text(values: Any) -> bool:
    return any(isinstance(value, str | bytes) for value in values)


def with_text_zeroed(data: Any, names: Sequence[str]) -> Any:
    """Return a table with 0 for those of some columns that do not hold numbers."""
    if _is_lazy(data):
        return data.assign(**{name: 0 for name in names if data[name].dtype.kind not in "fiu"})
    table = nw.from_native(data, pass_through=True)
    if not isinstance(table, nw.DataFrame | nw.LazyFrame):
        return data
    types = table.select(list(names)).collect_schema()
    zeros = {name: nw.lit(0, nw.Int8) for name, dtype in types.items() if not dtype.is_numeric()}
    return table.with_columns(**zeros).to_native() if zeros else data


def different_indexes(first: Any, second: Any) -> tuple[Any, ...]:
    """Return both row indexes, if both have one and these are not the same."""
    if not (_has_index(first) and _has_index(second)):
        return ()
    indexes = first.index, second.index
    if _is_lazy(first) or _is_lazy(second):
        indexes = sys.modules["dask"].compute(*indexes)
    return () if indexes[0].equals(indexes[1]) else indexes


def check_indexes(X: Any, **others: Any) -> None:
    """Refuse inputs that have X's index in another order, and warn of a y with other labels."""
    for name, other in others.items():
        if not (indexes := different_indexes(X, other)):
            continue
        if Counter(indexes[0]) == Counter(indexes[1]):
            raise ValueError(
                f"X and {name} have the same index in different orders. Use {name}.loc[X.index] to "
                f"pair their rows by label, or {name}.to_numpy() to pair them by position."
            )
        if name == "y" and len(indexes[0]) == len(indexes[1]):
            warn(
                "X and y have different indexes, and their rows are paired by position. "
                "Use y.loc[X.index] to pair them by label."
            )


def _has_index(data: Any) -> bool:
    return not isinstance(data, _ARRAYS) and (
        libraries.is_pandas_like_dataframe(data)
        or libraries.is_pandas_like_series(data)
        or _is_lazy(data)
    )


def _is_lazy(data: Any) -> bool:
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(data, frames.DataFrame | frames.Series)
