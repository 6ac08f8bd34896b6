"""Cutting rows into the folds of a cross-validation, and summarising each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from .._core.linalg import Array
from .._core.summary import Summary
from .containers import is_dask
from .pairs import PairedData
from .reading import Schema


def splitter_arguments(X: Any, y: Any, schema: Schema, data: PairedData) -> tuple[Any, Any]:
    """Return X and y as a splitter should see them: as given, wherever it can read them so.

    It cannot count the rows of every Dask collection, nor stratify by fractional labels.
    """
    classes = schema.y.classes
    fractional = classes is not None and classes.dtype.kind == "f" and (classes % 1).any()
    x_view, y_view = data.views
    return x_view.data if is_dask(X) else X, y_view.data if is_dask(y) or fractional else y


@dataclass(frozen=True)
class Folds:
    """Each fold's test rows, and its training rows unless those are all the others."""

    data: PairedData
    tests: tuple[Array, ...]
    trains: tuple[Array | None, ...]

    @classmethod
    def of(cls, cv: Any, data: PairedData, X: Any, y: Any, groups: Any) -> "Folds":
        """Run a splitter once. Leave-one-out then takes memory linear in the rows."""
        positions = np.arange(data.n_given)
        tests: list[Array] = []
        trains: list[Array | None] = []
        for train, test in check_cv(cv).split(X, y, groups):
            tests.append(positions[test])
            is_rest = _covers([positions[train], tests[-1]], data.n_given)
            trains.append(None if is_rest else positions[train])
        if not tests:
            raise ValueError("cv gave no folds. Pass a splitter, or a list that can be read again.")
        return cls(data, tuple(tests), tuple(trains))

    def summaries(self, single: bool) -> tuple[Summary, Iterator[Summary], list[Summary]]:
        """Summarise all the rows, each training fold in turn, and each test fold.

        If each row is tested once and trains all the other folds, the data is read once.
        """
        data = self.data
        tests = [data.subset(test).summary(single) for test in self.tests]
        if all(train is None for train in self.trains) and _covers(self.tests, data.n_given):
            total = reduce(Summary.merged, tests).compacted()
            return total, _complements(tests, Summary(data.widths, single=single)), tests
        trains = (
            np.delete(np.arange(data.n_given), test) if train is None else train
            for train, test in zip(self.trains, self.tests, strict=True)
        )
        return data.summary(single), (data.subset(rows).summary(single) for rows in trains), tests


def _covers(parts: Sequence[Array], n_rows: int) -> bool:
    return bool((np.bincount(np.concatenate(parts), minlength=n_rows) == 1).all())


def _complements(parts: Sequence[Summary], outside: Summary) -> Iterator[Summary]:
    """Yield, for each part, ``outside`` merged with all the other parts.

    Halving takes n log n merges and holds log n summaries. Subtracting a part from the
    total would be shorter, but leaves rounding noise in columns that become constant.
    """
    if len(parts) == 1:
        yield outside
        return
    halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    for half, other in (halves, halves[::-1]):
        yield from _complements(half, reduce(Summary.merged, other, outside).compacted())
