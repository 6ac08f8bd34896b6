"""Reading the second view, which may be numbers or class labels."""

from collections.abc import Set
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
from scipy import sparse

from .._core.centered import center_and_sum
from .._core.classes import NewClasses
from .._core.linalg import Array, reciprocal
from .._core.matrices import row_at, take_columns
from .._core.warn import warn
from .array_api import on_host
from .arrays import Layout, NumericView
from .containers import read_view
from .frames import column_labels, is_categorical, is_column_of_vectors
from .pairs import PairedData

#: Under ``target_type="auto"``, whole numbers with more distinct values are continuous.
MOST_AUTO_CLASSES = 20
#: Numeric classes are tested for a trend in X from the first count up. Above the second they warn.
_FEWEST_VALUES, _MOST_VALUES = 5, 10
#: That test uses a sample of at most this many rows and bytes.
_SAMPLE_ROWS, _SAMPLE_BYTES = 2000, 2**23
#: A trend must exceed chance by this many standard errors, and be this share of the
#: sum of squares between classes.
_TREND_Z, _TREND_SHARE = 6.0, 0.85


@dataclass(frozen=True)
class Target:
    """How y was read. ``layout`` is that of y as given, before one-hot coding."""

    layout: Layout
    is_vector: bool
    classes: Array | None

    @property
    def width(self) -> int:
        """The number of columns that the solvers see."""
        return self.layout.width if self.classes is None else len(self.classes)

    def decode(self, expected: Array) -> Array:
        """Turn the expected coded view into classes, or give it y's shape."""
        if self.classes is not None:
            return self.classes[expected.argmax(axis=1)]
        return expected[:, 0] if self.is_vector else expected

    def require_same(self, other: "Target", whose: str, owner: str) -> None:
        """Refuse another model's target, if it has other columns or classes."""
        self.layout.require_same(other.layout, "y", owner)
        a, b = self.classes, other.classes
        if (a is None) != (b is None) or not (a is None or b is None or np.array_equal(a, b)):
            raise ValueError(
                f"{whose} has classes {b}, and this model {a}. Give both the same classes= in "
                "partial_fit, or the same target_type."
            )

    def require_same_reading(self, target_type: str, classes: Any) -> None:
        """Refuse arguments that contradict the first call of a stream."""
        reading = "continuous" if self.classes is None else "labels"
        if target_type not in ("auto", reading) or (classes is not None and self.classes is None):
            given = f"target_type={target_type!r}" if classes is None else "classes was given"
            raise ValueError(
                f"{given}, but this stream reads y as {reading}. Call fit, or clone the estimator, "
                "to start afresh."
            )

    def with_classes(self, classes: Any) -> tuple["Target", NewClasses | None]:
        """Add classes, and tell where the known ones then stand, unless none of them is new."""
        if classes is None or self.classes is None:
            return self, None
        given, known = _read_classes(classes), self.classes
        if set(given.tolist()) <= set(known.tolist()):
            return self, None
        if len({(isinstance(c[0], _NUMBERS), c.dtype == bool) for c in (given, known)}) > 1:
            raise ValueError(
                f"The classes {given[:5]} are not of the same type as the model's, {known[:5]}. "
                "Give them all in one type."
            )
        union = np.union1d(known, given)
        return replace(self, classes=union), NewClasses(np.searchsorted(union, known), len(union))


#: The target of a model that was fitted without y.
NO_TARGET = Target(Layout(0), False, None)


@dataclass(frozen=True)
class LabelView(NumericView):
    """Class indices that are one-hot coded a block at a time."""

    @property
    def dtype(self) -> type:
        """The type of results computed from this view."""
        return np.float64

    def take(self, index: slice | Array, heaviest: float = 1.0) -> Array:
        """Return some rows of the one-hot matrix."""
        return (self.data[index][:, None] == np.arange(self.layout.width)).astype(np.float64)


def read_new_target(y: Any, target_type: str, classes: Any = None) -> tuple[Target, NumericView]:
    """Decide how to read y, and read it."""
    column, is_vector, categorical = _single_column(y)
    if classes is not None and target_type == "continuous":
        raise ValueError("classes was given, but target_type='continuous'. Drop one of the two.")
    labelled = classes is not None or target_type == "labels"
    if column is None:
        if labelled:
            raise ValueError(
                "y must be one column to be read as labels. For a matrix, leave out classes "
                "and use target_type='auto'."
            )
        view = read_view(y, "y")
        return Target(view.layout, False, None), view

    layout = Layout(1, None if is_vector else column_labels(y))
    found = None
    if classes is not None:
        found = _read_classes(classes)
    elif labelled or (target_type == "auto" and (categorical or column.dtype.kind not in "fiuc")):
        found = _distinct(column, "y")
    elif target_type == "auto" and _whole_numbers(column):
        found = _distinct(column, "y")
        if len(found) > MOST_AUTO_CLASSES:
            warn(
                f"y holds {len(found)} distinct whole numbers, and is read as continuous. Set "
                "target_type='labels' if they are classes, as they may be after cross_val_predict, "
                "voting or bagging has numbered your labels. 'continuous' silences this."
            )
            found = None
    target = Target(layout, is_vector, found)
    return target, _column_view(column, target)


def is_guessed(y: Any, found: Array, target_type: str, classes: Any) -> bool:
    """Tell whether the classes ``found`` in y are such only for being few whole numbers."""
    numeric = found.dtype.kind in "fiu"
    return numeric and target_type == "auto" and classes is None and not is_categorical(y)


def read_scored_target(y: Any, target: Target, owner: str) -> tuple[NumericView, Array | None]:
    """Read y for scoring. If it has labels that training lacked, also mask the other rows."""
    column, is_vector, _ = _single_column(y)
    if column is None or target.classes is None:
        return _known_view(y, column, is_vector, target, owner), None
    labels, classes = _distinct(column, "y"), set(target.classes.tolist())
    is_known = np.array([label in classes for label in labels.tolist()])
    if is_known.all():
        return _known_view(y, column, is_vector, target, owner), None
    known, unknown = is_known[np.searchsorted(labels, column)], labels[~is_known].tolist()[:5]
    if not known.any():
        raise ValueError(
            f"y has only labels that are not among the model's classes, such as {unknown}. To "
            "cross-validate with labels, use StratifiedKFold. If y is a number, set "
            "target_type='continuous'."
        )
    warn(
        f"The score leaves out {np.sum(~known):,} of {len(known):,} rows, whose labels, such as "
        f"{unknown}, are not among the model's classes. StratifiedKFold makes that rare."
    )
    column = np.where(known, column, column[known.argmax()])
    return _known_view(y, column, is_vector, target, owner), known


def read_known_target(y: Any, target: Target, owner: str) -> NumericView:
    """Read y as an earlier call did."""
    column, is_vector, _ = _single_column(y)
    return _known_view(y, column, is_vector, target, owner)


def _known_view(
    y: Any, column: Array | None, is_vector: bool, target: Target, owner: str
) -> NumericView:
    if column is None:
        view = read_view(y, "y")
        target.layout.require_same(view.layout, "y", owner)
        return view
    target.layout.require_same(Layout(1, None if is_vector else column_labels(y)), "y", owner)
    return _column_view(column, target)


def _single_column(y: Any) -> tuple[Array | None, bool, bool]:
    """Return y's values if it is one column, whether it is 1-D, and whether it is categorical."""
    if y is None:
        raise ValueError(
            "This estimator requires y to be passed, but the target y is None. "
            "Pass the second view, or the labels, as y."
        )
    if np.ma.is_masked(y):
        raise ValueError("y has masked values. Drop or impute them first.")
    shape = getattr(y, "shape", None)
    if (shape is not None and len(shape) == 2 and shape[1] != 1) or is_column_of_vectors(y):
        return None, False, False
    try:
        values = y.toarray() if sparse.issparse(y) else np.asarray(on_host(y))
    except ValueError as error:
        raise ValueError(f"y is not a rectangular array. {error}") from error
    if values.ndim not in (1, 2) or values.shape[1:] not in ((), (1,)):
        return None, False, False
    if len(values) == 0:
        raise ValueError("y has 0 sample(s). Give at least one row.")
    if values.dtype.kind in "US" and isinstance(y, list | tuple):
        _distinct(np.asarray(y, dtype=object).ravel(), "y")  # NumPy turns NaN into "nan"
    return _narrowed(values.reshape(-1)), values.ndim == 1, is_categorical(y)


def _narrowed(values: Array) -> Array:
    """Give an object array of numbers or booleans a numeric type."""
    if values.dtype == object and all(isinstance(v, (*_NUMBERS, Decimal)) for v in values):
        return np.array([float(v) if isinstance(v, Decimal) else v for v in values])
    return values


_NUMBERS = (int, float, np.number, np.bool_)


def _whole_numbers(column: Array) -> bool:
    if column.dtype.kind != "f":
        return column.dtype.kind in "iu"
    # Beyond 2**53 every float is whole, which says nothing about the data.
    return bool(np.all((column == np.round(column)) & (abs(column) < 2.0**53)))


def _distinct(labels: Array, name: str) -> Array:
    """Return the sorted distinct labels, refusing missing and mixed ones."""
    if labels.dtype.kind in "cmM":
        raise ValueError(f"{name} has type {labels.dtype}. Give real numbers or class labels.")
    try:
        found = np.unique(labels)
        valid = all(
            label is not None and label == label and label not in _INFINITE for label in found
        )
    except TypeError:
        valid = False
    if not valid:
        raise ValueError(
            f"{name} contains missing labels (NaN or None), infinity, or labels of mixed types. "
            "Drop those rows or give them a class."
        )
    return found + 0 if found.dtype.kind == "f" else found  # rounding can leave -0.0


_INFINITE = frozenset((np.inf, -np.inf))


def read_labels(labels: Any, name: str) -> Array:
    """Return one column of labels as a 1-D array, refusing missing ones."""
    values = np.asarray(on_host(labels))
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)) or len(values) == 0:
        raise ValueError(
            f"{name} must be one non-empty column of labels; got shape {values.shape}."
        )
    values = _narrowed(values.ravel())
    _distinct(values, name)
    return values


def _read_classes(classes: Any) -> Array:
    listed = list(classes) if isinstance(classes, Set) else classes
    return _distinct(read_labels(listed, "classes"), "classes")


def _column_view(column: Array, target: Target) -> NumericView:
    if target.classes is None:
        view = read_view(column[:, None], "y")
        return NumericView("y", view.data, target.layout)
    present = _distinct(column, "y")
    position = {label: index for index, label in enumerate(target.classes.tolist())}
    if unknown := [label for label in present.tolist() if label not in position]:
        raise ValueError(
            f"y has labels {unknown[:5]} that are not among the model's classes. To learn them, "
            "name them with classes= in partial_fit. Or set target_type='continuous' if "
            "y is a number."
        )
    codes = np.array([position[label] for label in present.tolist()])
    return LabelView("y", codes[np.searchsorted(present, column)], Layout(target.width))


def warn_if_rating(classes: Array, data: PairedData) -> None:
    """Warn if numeric ``classes``, which ``target_type="auto"`` chose, look ordered."""
    testable = _FEWEST_VALUES <= len(classes) <= _MOST_VALUES and data.is_local
    if len(classes) > _MOST_VALUES or (testable and _has_trend(classes, data)):
        warn(
            f"y holds {len(classes)} distinct whole numbers, from {classes[0]:g} to "
            f"{classes[-1]:g}, and is read as classes with no order. Set target_type='continuous' "
            "if it is a rating or a count, or 'labels' to silence this."
        )


def _has_trend(values: Array, data: PairedData) -> bool:
    """Tell whether X's class means lie along a line, in the order of the classes' ``values``.

    This is the linear contrast of a one-way ANOVA, summed over standardised columns. Each sum of
    squares has its null expectation, its degrees of freedom, subtracted.
    """
    size = max(min(_SAMPLE_ROWS, int(_SAMPLE_BYTES / data.row_bytes)), 1)
    x, y = data.take(data.positions()[:: -(-len(data) // size)]).views
    x = take_columns(x, np.flatnonzero((x != 0).sum(axis=0)))
    shares, weights = y.mean(axis=0), np.full(len(y), 1 / len(y))
    if not x.shape[1] or np.count_nonzero(shares) < _FEWEST_VALUES:
        return False
    rows, mean, squares, _ = center_and_sum([x], row_at([x], 0), weights)
    precision = reciprocal(squares - mean**2)
    cross = rows.tdot((y - shares) / len(y)) * np.sqrt((len(y) - 1) * precision)[:, None]
    line, n_columns = values - shares @ values, np.count_nonzero(precision)
    trend = np.sum((cross @ line) ** 2) / (shares @ line**2) - n_columns
    between = np.sum(cross**2 @ reciprocal(shares)) - n_columns * (np.count_nonzero(shares) - 1)
    return bool(trend > max(_TREND_Z * np.sqrt(2 * n_columns), _TREND_SHARE * between))
