"""Reading both views and their weights, against what a first call fixed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core.linalg import Array
from .._core.memory import require_memory
from .._core.records import stored
from .array_api import DevicePairs, DeviceView, on_host
from .arrays import Layout, NumericView, PairedData
from .columns import Partition, selected_columns
from .containers import in_one_order, is_dask, read_view
from .frames import check_indexes, coded_columns, column_labels
from .params import check_count
from .targets import NO_TARGET, Target, read_known_target, read_new_target, read_scored_target

#: Any fit holds about six float64 vectors as long as the views are wide, however sparse they are.
_BYTES_A_COLUMN = 48


@stored("schema")
@dataclass(frozen=True)
class Schema:
    """What a first call fixed about both views, and the ``confounds`` that it was asked for.

    An X that holds several views has a ``partition``, and may have a fitted ``imputer``.
    """

    x: Layout
    y: Target
    confounds: tuple[int, ...] | None = None
    partition: Partition | None = None
    imputer: Any = None

    @property
    def has_labels(self) -> bool:
        """Whether y is one-hot coded."""
        return self.y.classes is not None

    @property
    def widths(self) -> tuple[int, ...]:
        """The numbers of columns that the solvers see."""
        return (self.x.width, self.y.width) if self.y.width else (self.x.width,)


def read_new(
    X: Any, y: Any, sample_weight: Any, target_type: str, classes: Any = None
) -> tuple[Schema, PairedData]:
    """Read the data of a first call."""
    X, y, sample_weight = in_one_order(X, y, sample_weight)
    x_view = read_view(X, "X")
    target, y_view = read_new_target(y, target_type, classes)
    return Schema(x_view.layout, target), _pair(X, y, x_view, y_view, sample_weight)


def read_known(X: Any, y: Any, sample_weight: Any, schema: Schema, owner: str) -> PairedData:
    """Read data that must have the columns of the first call."""
    X, y, sample_weight = in_one_order(X, y, sample_weight)
    x_view = read_known_x(X, schema, owner)
    return _pair(X, y, x_view, read_known_target(y, schema.y, owner), sample_weight)


def read_scored(X: Any, y: Any, sample_weight: Any, schema: Schema, owner: str) -> PairedData:
    """Read data to score, leaving out the rows of classes that training lacked."""
    X, y, sample_weight = in_one_order(X, y, sample_weight)
    x_view = read_known_x(X, schema, owner)
    y_view, known = read_scored_target(y, schema.y, owner)
    if known is not None:
        require_same_rows(len(x_view), len(known))
        weights = read_weights(sample_weight, len(known))
        sample_weight = known if weights is None else known * weights
    return _pair(X, y, x_view, y_view, sample_weight)


def read_known_x(X: Any, schema: Schema, owner: str) -> NumericView:
    """Read a first view that must have the columns of the first call."""
    view = read_view(X, "X")
    schema.x.require_same(view.layout, "X", owner)
    return view


def read_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """Return checked float64 weights, or None if there are none."""
    if sample_weight is None:
        return None
    try:
        weights = np.asarray(on_host(sample_weight))
        if weights.dtype.kind == "c":
            raise TypeError("complex values")
        weights = weights.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold real numbers; got {error}.") from error
    weights = np.full(n_rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}. Give one weight a row, shape ({n_rows},)."
        )
    if not np.all((weights >= 0) & (weights < 1e150)):
        raise ValueError(
            "sample_weight has negative, NaN or huge values. Give weights from 0 to 1e150."
        )
    if not weights.any():
        raise ValueError("sample_weight is all zero. Give at least one non-zero weight.")
    return weights


def require_same_rows(n_x: int, n_y: int) -> None:
    """Refuse views of different lengths."""
    if n_x != n_y:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: X has {n_x} rows and y has {n_y}. "
            "Each row of X needs its row of y."
        )


def weighted(views: tuple[NumericView, ...], sample_weight: Any) -> PairedData:
    """Join views that have the same number of rows with their weights."""
    width, kind = sum(view.layout.width for view in views), PairedData
    require_memory(
        _BYTES_A_COLUMN * width,
        f"The means and variances of {width:,} columns",
        "Hash into fewer columns, or drop those that are never used.",
    )
    if any(is_dask(view.data) for view in views):
        from .dask_arrays import DaskPairs

        kind = DaskPairs
    elif any(isinstance(view, DeviceView) for view in views):
        kind = PairedData if any(view.is_sparse for view in views) else DevicePairs
    weights = read_weights(sample_weight, len(views[0]))
    if weights is None or weights.all():
        return kind(views, weights)
    for view in views:
        for _ in view.blocks():  # rows of weight 0 are never read again, but must be valid
            pass
    return kind(views, weights, np.flatnonzero(weights))


def _pair(X: Any, y: Any, x: NumericView, y_view: NumericView, sample_weight: Any) -> PairedData:
    require_same_rows(len(x), len(y_view))
    check_indexes(X, y=y, sample_weight=sample_weight)
    return weighted((x, y_view), sample_weight)


def read_confounded(
    selector: Any, X: Any, y: Any, sample_weight: Any, target_type: str, classes: Any = None
) -> tuple[Schema, PairedData]:
    """Read the data of a first call, and note in the schema which columns are confounds."""
    if selector is None:
        return read_new(X, y, sample_weight, target_type, classes)
    X, y, sample_weight = in_one_order(X, y, sample_weight)
    view, positions = read_with_confounds(selector, X)
    schema, data = read_new(view, y, sample_weight, target_type, classes)
    check_indexes(X, y=y, sample_weight=sample_weight)
    return replace(schema, confounds=positions), data


def read_with_confounds(selector: Any, X: Any) -> tuple[NumericView, tuple[int, ...]]:
    """Read X, and return it with the confounds' sorted positions."""
    given, labels = selector(X) if callable(selector) else selector, column_labels(X)
    if given is not None and (labels or isinstance(X, np.ndarray | list)):
        shape = (0, len(labels)) if labels else np.asarray(X, getattr(X, "dtype", object)).shape
        layout = Layout(shape[-1], labels)
        if len(shape) == 2 and (
            coded := coded_columns(X, selected_columns(given, layout, "confounds"))
        ):
            raise ValueError(
                f"confounds has the column {layout.label(coded[0])!r}, which holds text or "
                "categories. Give each value a column of its own first, with OneHotEncoder or "
                "pandas.get_dummies. For repeated measures, use skcca.preprocessing.GroupCenterer."
            )
    view = read_view(X, "X")
    return view, confound_positions(given, Schema(view.layout, NO_TARGET))


def confound_positions(selector: Any, schema: Schema) -> tuple[int, ...]:
    """Return the confounds' sorted positions. A callable was asked in the first call."""
    if selector is None:
        return ()
    if not callable(selector):
        positions = selected_columns(selector, schema.x, "confounds")
    elif schema.confounds is None:
        raise ValueError(
            "confounds is a callable, which needs X, and this model was fitted without it. Call "
            "fit, or give the columns' names or positions."
        )
    else:
        positions = schema.confounds
    if len(positions) == schema.x.width:
        raise ValueError("confounds selects every column of X, which leaves no feature.")
    return positions


def check_components(n_components: Any, schema: Schema, n_confounds: int = 0) -> int | None:
    """Require None, or at most as many components as the narrower view has features."""
    count: int | None = check_count("n_components", n_components, also=(None,))
    x_width, y_width = schema.x.width - n_confounds, schema.y.width
    if count is None or count <= min(x_width, y_width):
        return count
    y_has, hint = f"{y_width} column(s)", ""
    if schema.y.classes is not None:
        y_has = f"{y_width} class(es)"
        hint = " In a stream, name enough classes with classes= in the first call."
    raise ValueError(
        f"n_components={n_components} is above the maximum of {min(x_width, y_width)}: X has "
        f"{x_width} feature(s) and y has {y_has}. Lower n_components.{hint}"
    )


def require_same_confounds(selector: Any, X: Any, schema: Schema) -> None:
    """Refuse a later batch for which a callable selects other columns."""
    if callable(selector):
        old, new = (confound_positions(given, schema) for given in (selector, selector(X)))
        if new != old:
            raise ValueError(
                f"confounds selects columns {new} of this batch, but {old} of the first. Give the "
                "columns' names or positions instead of a callable."
            )
