"""Selecting columns of X as ``ColumnTransformer`` does, and partitioning them into views."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.frozen import FrozenEstimator

from .._core.linalg import Array, Matrix
from .._core.matrices import filled, to_dense
from .._core.memory import require_memory
from .._core.records import stored
from .._core.warn import silence
from .arrays import Layout, NumericView

_FREE, _CONFOUND = -1, -2
#: The dense rows, and the copy that scikit-learn's imputers make.
_IMPUTER_COPIES = 2
_REMEDY = (
    "Drop such rows, or fit with an imputer, as in MultiviewCCA(imputer=KNNImputer()). One that "
    "stands before the model would build each view from the others, and so inflate every score."
)


def selected_columns(selector: Any, layout: Layout, name: str) -> tuple[int, ...]:
    """Return the sorted positions of X's columns that the argument ``name`` selects."""
    return tuple(sorted(selected_in_order(selector, layout, name)))


def selected_in_order(selector: Any, layout: Layout, name: str) -> list[int]:
    """Return those positions in the selector's own order, once each."""
    positions = np.arange(layout.width)
    if isinstance(selector, slice):
        start, stop = selector.start, selector.stop
        start = _named([start], layout, name)[0] if isinstance(start, str) else start
        stop = _named([stop], layout, name)[-1] + 1 if isinstance(stop, str) else stop
        return list(positions[start : stop : selector.step].tolist())
    items = np.atleast_1d(np.asarray(() if selector is None else selector, dtype=object)).tolist()
    if all(isinstance(item, str) for item in items):
        return _named(items, layout, name)
    if all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != layout.width:
            raise ValueError(
                f"{name} is a mask of {len(items)} entries, but X has {layout.width} columns."
            )
        return list(np.flatnonzero(items).tolist())
    if not all(isinstance(item, int | np.integer) and not isinstance(item, bool) for item in items):
        raise ValueError(
            f"{name} selects columns of X, by names, positions, a slice, a mask or a callable; got "
            f"a {type(selector).__name__} of other values. Join any such values to X as columns."
        )
    if outside := [item for item in items if not -layout.width <= item < layout.width]:
        raise ValueError(f"{name} has positions {outside[:5]}, but X has {layout.width} columns.")
    return list(dict.fromkeys(positions[items].tolist()))


def _named(names: list[str], layout: Layout, name: str) -> list[int]:
    if names and layout.labels is None:
        raise ValueError(
            f"{name} has column names, but X has none. Give positions, or a data frame; in a "
            'Pipeline, call set_output(transform="pandas").'
        )
    labels = layout.top_level or layout.labels or ()
    places = {label: place for place, label in enumerate(names)}
    if unknown := sorted(places.keys() - set(labels)):
        raise ValueError(f"{name} names {unknown[:5]}, which are not columns of X.")
    found = (position for position, label in enumerate(labels) if label in places)
    return sorted(found, key=lambda position: places[labels[position]])


@stored("partition")
@dataclass(frozen=True)
class Partition:
    """The views' names, and their columns' positions in X in the order that the user gave."""

    names: tuple[str, ...]
    columns: tuple[Array, ...]

    @classmethod
    def of(cls, views: Any, layout: Layout, confounds: tuple[int, ...], X: Any) -> "Partition":
        """Read the argument ``views``. Only callable selectors look at ``X``."""
        owners = np.full(layout.width, _FREE)
        owners[list(confounds)] = _CONFOUND
        if views is None:
            return cls(("X",), (np.flatnonzero(owners == _FREE),))
        names, columns = tuple(views), list[Array]()
        for name, selector in views.items():
            given = selector(X) if callable(selector) else selector
            selected = np.array(selected_in_order(given, layout, f"views[{name!r}]"), dtype=int)
            if not selected.size:
                raise ValueError(
                    f"views[{name!r}] is empty: it selects none of X's {layout.width} feature(s)."
                )
            if (taken := selected[owners[selected] != _FREE]).size:
                owner = owners[taken[0]]
                other = "confounds" if owner == _CONFOUND else f"views[{names[owner]!r}]"
                raise ValueError(
                    f"views[{name!r}] and {other} overlap, in column {layout.label(taken[0])!r}. "
                    "Give each column to one of them."
                )
            owners[selected] = len(columns)
            columns.append(selected)
        return cls(names, tuple(columns))

    def unused(self, width: int, confounds: tuple[int, ...]) -> Array:
        """Mark the columns that are in no view and no confound."""
        unused = np.ones(width, bool)
        unused[np.concatenate(self.columns)] = unused[list(confounds)] = False
        return unused

    def is_same(self, other: "Partition") -> bool:
        """Tell whether both give the same columns to the same names."""
        return self.names == other.names and all(map(np.array_equal, self.columns, other.columns))


def check_views(views: Any) -> None:
    """Require None, or selectors by name."""
    if views is None:
        return
    if not (isinstance(views, Mapping) and views and all(isinstance(n, str) for n in views)):
        raise ValueError(
            "views must be None, or a dict that maps each view's name to its columns in X, such "
            f"as {{'genes': slice(0, 200), 'lipids': slice(200, 220)}}; got {views!r:.80}."
        )
    if "y" in views:
        raise ValueError("views has the name 'y', which is kept for y itself. Rename that view.")


@dataclass(frozen=True)
class Screen:
    """Checks blocks of X, in which columns that are in no view and no confound become 0.

    If it ``allows_gaps``, NaN stays where it fills all of a row's cells in a view. Any fitted
    ``imputer`` fills the other NaN.
    """

    partition: Partition
    layout: Layout
    confounds: tuple[int, ...]
    allows_gaps: bool
    imputer: Any = None

    def __call__(self, rows: Matrix, heaviest: float) -> Matrix:
        """Return the rows, or refuse them."""
        given, rows = rows, self.without_unused(rows)
        if (complete := filled(rows)) is not rows:
            gaps = self._checked_gaps(rows != rows)
            if self.imputer is not None:
                # An imputer that the user fitted has seen the unused columns too.
                complete = self._imputed(
                    given if isinstance(self.imputer, FrozenEstimator) else rows
                )
                rows = np.where(gaps, np.nan, complete) if self.allows_gaps else complete
        NumericView("X", complete, self.layout).take(slice(None), heaviest)
        return rows

    def without_unused(self, rows: Matrix) -> Matrix:
        """Return rows with 0 in the columns that the model ignores."""
        if not (unused := self._unused).any():
            return rows
        if not sparse.issparse(rows):
            return np.where(unused, 0.0, rows)
        rows = sparse.csr_array(rows, copy=True)
        rows.data[unused[rows.indices]] = 0.0
        return rows

    def _imputed(self, rows: Matrix) -> Array:
        with silence("X does not have valid feature names"):
            complete = np.asarray(to_dense(self.imputer.transform(for_imputer(rows))), np.float64)
        if complete.shape != rows.shape:
            raise ValueError(
                f"imputer turned {rows.shape[1]} columns into {complete.shape[1]}. Set its "
                "keep_empty_features=True and add_indicator=False."
            )
        return self.without_unused(complete)

    @cached_property
    def _unused(self) -> Array:
        return self.partition.unused(self.layout.width, self.confounds)

    def _checked_gaps(self, missing: Matrix) -> Array:
        """Refuse NaN that cannot be handled. With an imputer, mark the views that rows lack."""
        if self.confounds and (counts := missing[:, list(self.confounds)].sum(axis=0)).any():
            label = self.layout.label(self.confounds[counts.argmax()])
            raise ValueError(f"X contains NaN in the confound {label!r}. Drop or impute it first.")
        imputes, n_lacking = self.imputer is not None, np.zeros(missing.shape[0], int)
        gaps = np.zeros(missing.shape if imputes else 0, bool)
        for name, columns in zip(self.partition.names, self.partition.columns, strict=True):
            in_view = missing[:, columns]
            lacks = (counts := in_view.sum(axis=1)) == len(columns)
            if imputes:
                gaps[np.ix_(lacks, columns)] = True
            elif (partly := np.flatnonzero((counts > 0) & ~lacks)).size:
                label = self.layout.label(columns[in_view[partly].sum(axis=0).argmax()])
                raise ValueError(
                    f"X contains NaN in column {label!r}, but not in all of the view {name!r}. "
                    f"Only a whole view may be missing. {_REMEDY}"
                )
            elif lacks.any() and not self.allows_gaps:
                raise ValueError(
                    f"X contains NaN in every column of the view {name!r}, such as "
                    f"{self.layout.label(columns[0])!r}. Only new rows may lack a view. {_REMEDY}"
                )
            n_lacking += lacks
        if n_lacking.max() == len(self.partition.names):
            raise ValueError("X has a row that is NaN in every view. Drop such rows.")
        return gaps


def for_imputer(rows: Matrix) -> Array:
    """Return rows in the dense form that an imputer needs, if there is room for its copies."""
    require_memory(
        _IMPUTER_COPIES * 8.0 * rows.shape[0] * rows.shape[1],
        f"Imputing {rows.shape[0]:,} rows of {rows.shape[1]:,} columns, which must be dense,",
        "Drop the rows that have NaN and leave out imputer, or use fewer columns.",
    )
    return to_dense(rows)
