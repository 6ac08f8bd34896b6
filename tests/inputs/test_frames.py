"""What each library's tables say about their columns and rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from skcca._inputs import frames
from skcca._inputs.frames import column_labels, different_indexes, is_categorical

VALUES = np.arange(4.0).reshape(2, 2)


@pytest.mark.parametrize(
    ("columns", "labels"),
    [
        ([np.str_("a"), "b"], ("a", "b")),
        (["a", "a"], ("a", "a")),
        (np.array([3, 1]), (3, 1)),
        (pd.Index([0.5, "b"]), (("0.5",), "b")),
        (pd.MultiIndex.from_tuples([("a", "u"), ("a", "v")]), (("a", "u"), ("a", "v"))),
    ],
)
def test_pandas_labels_are_built_in_values(columns, labels):
    assert repr(column_labels(pd.DataFrame(VALUES, columns=columns))) == repr(labels)


def test_polars_and_unknown_tables_have_labels_and_series_have_none():
    class Table:
        columns = ("b", "a")

    assert column_labels(pl.DataFrame(VALUES, ["b", "a"])) == column_labels(Table()) == ("b", "a")
    assert column_labels(pd.Series([1], name="a")) is column_labels(pl.Series("a", [1])) is None


def test_arrow_tables_and_batches():
    pa = pytest.importorskip("pyarrow")
    table = pa.table([[1.5], [2.5], [3.5]], names=["b", "a", "a"])
    assert column_labels(table) == column_labels(table.to_batches()[0]) == ("b", "a", "a")
    assert not is_categorical(pa.table({"a": pa.array([1.5, 2.5]).dictionary_encode()}))


def test_dask_frames():
    pytest.importorskip("pyarrow")
    dd = pytest.importorskip("dask.dataframe")
    frame = dd.from_pandas(pd.DataFrame({"b": pd.Categorical([1, 2]), "a": [1.0, 2.0]}), 1)
    assert column_labels(frame) == ("b", "a")
    assert is_categorical(frame) and is_categorical(frame["b"]) and not is_categorical(frame["a"])
    assert different_indexes(frame, pd.Series([1, 2], index=[5, 6]))
    assert not different_indexes(frame, pd.Series([1, 2]))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (pd.Categorical([0.5, 1.5]), True),
        (pd.CategoricalIndex([0.5, 1.5]), True),
        (pd.Series([0.5, 1.5], dtype="category"), True),
        (pd.DataFrame({7: pd.Categorical([0.5, 1.5])}), True),
        (pl.Series(["a"], dtype=pl.Categorical), True),
        (pl.DataFrame({"c": pl.Series(["a"], dtype=pl.Enum(["a"]))}), True),
        (pd.Series([1, 2], dtype="Int64"), False),
        (pd.DataFrame({"dtype": [1, 2]}), False),
        (pl.DataFrame({"c": [1, 2]}), False),
        (pl.DataFrame(), False),
        ((1, 2), False),
    ],
)
def test_categorical_types(data, expected):
    assert is_categorical(data) is expected


def test_only_two_pandas_indexes_can_differ():
    frame = pd.DataFrame(VALUES, columns=["a", "a"])
    assert different_indexes(frame, pd.Series([1, 2], index=[1, 0]))
    for other in (pd.Series([1, 2]), pl.Series([1, 2]), (1, 2), VALUES):
        assert not different_indexes(frame, other) and not different_indexes(other, frame)


@pytest.mark.parametrize("data", [VALUES, sparse.csr_array(VALUES), sparse.coo_matrix(VALUES)])
def test_arrays_never_reach_narwhals(data, monkeypatch):
    monkeypatch.setattr(frames, "libraries", None)
    assert column_labels(data) is None
    assert not is_categorical(data) and not different_indexes(data, data)
