"""Reading the second view, which may be numbers or class labels."""

from collections.abc import Set
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from .._core.linalg import Array
from .._core.records import stored
from .._core.rows import NewClasses
from .._core.warn import warn
from .array_api import on_host
from .arrays import Layout, NumericView
from .containers import read_view
from .frames import column_labels, is_categorical, is_column_of_vectors

#: Integers of any size are class codes if there are at most so many. Any number of them are, if
#: they fill this share of a run that starts at 0 or 1.
_MOST_CODES, _FILLED_SHARE = 20, 0.75


@stored("target")
@dataclass(frozen=True)
class Target:
    """How y was read. ``layout`` is that of y as given, before any one-hot coding of ``classes``.

    The model ``predicts`` "classes" only if it was told to. Otherwise it predicts "numbers", or
    "nothing" if the classes are no numbers.
    """

    layout: Layout
    is_vector: bool
    classes: Array | None
    predicts: str = "numbers"

    @property
    def classifies(self) -> bool:
        """Whether the model is a classifier."""
        return self.predicts == "classes"

    @property
    def amounts(self) -> Array | None:
        """The number that each class stands for, if those are predicted."""
        if self.classes is None or self.predicts != "numbers":
            return None
        return self.classes.astype(np.float64)

    @property
    def width(self) -> int:
        """The number of columns that the solvers see."""
        return self.layout.width if self.classes is None else len(self.classes)

    def decode(self, expected: Array) -> Array:
        """Turn a value for each class into the best class, or give numbers y's shape."""
        if self.classes is not None:
            return self.classes[expected.argmax(axis=1)]
        return expected[:, 0] if self.is_vector else expected

    def as_numbers(self, expected: Array) -> Array:
        """Turn the expected coded view into the expected y, in its shape."""
        if (amounts := self.amounts) is not None:
            # The classes' shares sum to 1, so no digit is lost to the amounts' level.
            expected = expected @ (amounts - amounts[0])[:, None] + amounts[0]
        return expected[:, 0] if self.is_vector else expected

    def as_told(self, target_type: str, classes: Any = None) -> "Target":
        """Return a classifier's target, if these arguments ask for one of a y that has classes."""
        is_told = self.classes is not None and (target_type == "labels" or classes is not None)
        return replace(self, predicts="classes") if is_told else self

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
    target, are_numbers = Target(layout, is_vector, None), column.dtype.kind in "fiuc"
    if classes is not None:
        target = Target(layout, is_vector, _read_classes(classes), "classes")
    elif labelled:
        target = Target(layout, is_vector, _distinct(column, "y"), "classes")
        if column.dtype.kind == "f" and not (_are_whole(column) or _mostly_repeat(column)):
            raise ValueError(
                "Unknown label type: continuous. y holds fractions that seldom repeat, which are "
                'no classes. Set target_type="continuous".'
            )
        if not (is_vector or layout.labels):
            warn(
                "A column-vector y was passed when a 1d array was expected. Use y.ravel().",
                DataConversionWarning,
            )
    elif target_type == "auto" and (categorical or not are_numbers):
        target = Target(layout, is_vector, _distinct(column, "y"), "nothing")
    elif target_type == "auto" and _are_codes(column):
        target = Target(layout, is_vector, _distinct(column, "y"))
    return target, _column_view(column, target)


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


def _are_codes(numbers: Array) -> bool:
    """Tell whether numbers look like those that people and encoders give to classes."""
    if not (_are_whole(numbers) and _mostly_repeat(numbers)):
        return False
    values = np.unique(numbers)
    if numbers.dtype.kind != "f" and len(values) <= _MOST_CODES:
        return True
    low, high = float(values[0]), float(values[-1])
    return low in (0, 1) and len(values) >= _FILLED_SHARE * (high - low + 1)


def _are_whole(numbers: Array) -> bool:
    if numbers.dtype.kind != "f":
        return numbers.dtype.kind in "iu"
    return bool(np.all(numbers == np.round(numbers)))


def _mostly_repeat(values: Array) -> bool:
    """Tell whether most rows share their value with another."""
    n_alone = np.count_nonzero(np.unique(values, return_counts=True)[1] == 1)
    return bool(2 * n_alone < len(values))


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
