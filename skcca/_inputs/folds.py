"""Cutting rows into the folds of a cross-validation, and summarising each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold, check_cv

from .._core.linalg import Array
from .._core.sufficient_stats import SufficientStatistics
from .arrays import PairedData
from .containers import is_dask
from .reading import Schema
from .targets import LabelView


def splitter_arguments(X: Any, y: Any, schema: Schema, data: PairedData) -> tuple[Any, Any]:
    """Return X and y as a splitter should see them: as given, wherever it can read them so.

    It cannot count the rows of every Dask collection, nor stratify by fractional labels.
    """
    classes = schema.y.classes
    fractional = classes is not None and classes.dtype.kind == "f" and (classes % 1).any()
    x_view, y_view = data.views
    return x_view.data if is_dask(X) else X, y_view.data if is_dask(y) or fractional else y


def splits(cv: Any, X: Any, y: Any, labels: Array | None, groups: Any) -> Iterator[Any]:
    """Yield each fold's training and test rows. ``labels`` are y's classes, numbered from 0.

    A number of folds stratifies by them, if some class has a row for every fold.
    """
    if labels is not None and isinstance(cv, Integral) and cv <= np.bincount(labels).max():
        cv, y = StratifiedKFold(cv), labels
    folds = iter(check_cv(cv).split(X, y, groups))
    if (first := next(folds, None)) is None:
        raise ValueError("cv gave no folds. Pass a splitter, or a list that can be read again.")
    return chain([first], folds)


def scorable(labels: Array | None, test: Array, train: Array) -> Array:
    """Return the test rows, but for those of a class that the training rows lack."""
    return test if labels is None else test[np.isin(labels[test], labels[train])]


@dataclass(frozen=True)
class Folds:
    """Each fold's test rows, and its training rows unless those are all the others.

    ``scored`` are the test rows whose class, if they have one, is among the training rows'.
    """

    data: PairedData
    tests: tuple[Array, ...]
    trains: tuple[Array | None, ...]
    scored: tuple[Array, ...]

    @classmethod
    def of(cls, cv: Any, data: PairedData, X: Any, y: Any, groups: Any) -> "Folds":
        """Run a splitter once. Leave-one-out then takes memory linear in the rows."""
        positions, y_view = np.arange(data.n_given), data.views[1]
        labels = y_view.data if isinstance(y_view, LabelView) else None
        tests: list[Array] = []
        scored: list[Array] = []
        trains: list[Array | None] = []
        for train, test in splits(cv, X, y, labels, groups):
            tests.append(positions[test])
            scored.append(scorable(labels, tests[-1], data.subset(positions[train]).positions()))
            is_rest = _covers([positions[train], tests[-1]], data.n_given)
            trains.append(None if is_rest else positions[train])
        return cls(data, tuple(tests), tuple(trains), tuple(scored))

    def statistics(
        self, single: bool
    ) -> tuple[SufficientStatistics, Iterator[SufficientStatistics], list[SufficientStatistics]]:
        """Summarise all the rows, each training fold in turn, and each fold's scored rows.

        If each row is tested once and trains all the other folds, the data is read once.
        """
        data = self.data
        tests = [data.subset(test).statistics(single) for test in self.tests]
        scored = [
            whole if len(rows) == len(test) else data.subset(rows).statistics(single)
            for whole, test, rows in zip(tests, self.tests, self.scored, strict=True)
        ]
        if all(train is None for train in self.trains) and _covers(self.tests, data.n_given):
            total = reduce(SufficientStatistics.merged, tests).compacted()
            return (
                total,
                _complements(tests, SufficientStatistics(data.widths, single=single)),
                scored,
            )
        trains = (
            np.delete(np.arange(data.n_given), test) if train is None else train
            for train, test in zip(self.trains, self.tests, strict=True)
        )
        return (
            data.statistics(single),
            (data.subset(rows).statistics(single) for rows in trains),
            scored,
        )


def _covers(parts: Sequence[Array], n_rows: int) -> bool:
    return bool((np.bincount(np.concatenate(parts), minlength=n_rows) == 1).all())


def _complements(
    parts: Sequence[SufficientStatistics], outside: SufficientStatistics
) -> Iterator[SufficientStatistics]:
    """Yield, for each part, ``outside`` merged with all the other parts.

    Halving takes n log n merges and holds log n states. Subtracting a part from the
    total would be shorter, but leaves rounding noise in columns that become constant.
    """
    if len(parts) == 1:
        yield outside
        return
    halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    for half, other in (halves, halves[::-1]):
        yield from _complements(
            half, reduce(SufficientStatistics.merged, other, outside).compacted()
        )
