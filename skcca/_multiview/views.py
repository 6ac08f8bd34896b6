"""Reading an X that holds several views, and the arguments that have a value for each view."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from .._core.linalg import Array, Matrix
from .._core.rows import Rows
from .._inputs.arrays import Layout, NumericView, PairedData
from .._inputs.columns import Partition, Screen, check_views, for_imputer, selected_columns
from .._inputs.containers import in_one_order, read_view
from .._inputs.frames import check_indexes, column_labels, with_text_zeroed
from .._inputs.params import check_count
from .._inputs.reading import (
    Schema,
    read_known_x,
    read_new,
    read_weights,
    read_with_confounds,
    weighted,
)
from .._inputs.targets import NO_TARGET


def read_several(
    views: Any,
    confounds: Any,
    imputer: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    target_type: str,
    classes: Any,
) -> tuple[Schema, PairedData]:
    """Read the data of a first call. A single view needs y."""
    check_views(views)
    X, y, sample_weight = in_one_order(X, y, sample_weight)
    check_indexes(X, y=y, sample_weight=sample_weight)
    confounds, numeric = confounds(X) if callable(confounds) else confounds, X
    if labels := column_labels(X):
        bare = Schema(Layout(len(labels), labels), NO_TARGET)
        views = _by_top_level(views, bare.x, has_y=y is not None)
        numeric = without_unused_text(X, as_selected(bare, views, confounds, X))
    x_view, positions = read_with_confounds(confounds, numeric)
    partition = Partition.of(views, x_view.layout, positions, X)
    schema = Schema(x_view.layout, NO_TARGET, positions, partition)
    if imputer is not None:
        schema = replace(schema, imputer=_fitted_imputer(imputer, x_view, schema, sample_weight))
    x_view = screened(x_view, schema, allows_gaps=False)
    if y is None and classes is None and len(partition.names) > 1:
        return schema, weighted((x_view,), sample_weight)
    with_y, data = read_new(x_view, y, sample_weight, target_type, classes)
    return replace(schema, y=with_y.y), data


def _by_top_level(views: Any, layout: Layout, has_y: bool) -> Any:
    """Without ``views`` or y, let the top level of the columns' labels name the views."""
    if views is None and not has_y and layout.top_level:
        return {name: name for name in layout.top_level}
    return views


def _fitted_imputer(imputer: Any, view: NumericView, schema: Schema, sample_weight: Any) -> Any:
    """Fit a clone on the rows and columns that the model learns from."""
    if not (hasattr(imputer, "fit") and hasattr(imputer, "transform")):
        raise TypeError(
            f"imputer must be None or an imputer, such as KNNImputer(); got {imputer!r}."
        )
    if isinstance(imputer, FrozenEstimator):
        return imputer
    screen = Screen(partition_of(schema), schema.x, schema.confounds or (), True)
    rows, weights = as_given(view), read_weights(sample_weight, len(view))
    rows = screen.without_unused(rows if weights is None else rows[weights > 0])
    return clone(imputer).fit(for_imputer(rows))


def as_given(view: NumericView) -> Matrix:
    """Return all of a view's rows as float64, with any NaN."""
    return replace(view, screen=_unchanged).take(slice(None))


def measured_weights(data: PairedData) -> list[float]:
    """Return the weight of the rows that have each of X's views, before any is imputed."""
    x_view = data.views[0]
    assert isinstance(x_view.screen, Screen)
    raw = replace(data, views=(replace(x_view, screen=_unchanged),))
    return list(map(float, raw.total(partial(_measured, x_view.screen.partition))))


def _unchanged(rows: Matrix, heaviest: float) -> Matrix:
    return rows


def _measured(partition: Partition, rows: Rows) -> list[Array]:
    missing = rows.views[0] != rows.views[0]
    return [rows.weights @ (missing[:, part].sum(axis=1) < len(part)) for part in partition.columns]


def read_known_several(
    read: Callable[..., PairedData],
    X: Any,
    y: Any,
    sample_weight: Any,
    schema: Schema,
    owner: str,
    allows_gaps: bool,
) -> PairedData:
    """Read later data, with ``read`` if the model has a y."""
    X, y, sample_weight = in_one_order(X, y, sample_weight)
    check_indexes(X, y=y, sample_weight=sample_weight)
    x_view = screened(read_view(without_unused_text(X, schema), "X"), schema, allows_gaps)
    if schema.y.width:
        return read(x_view, y, sample_weight, schema, owner)
    if y is not None:
        raise ValueError(f"This {owner} was fitted without y. Leave y out, or call fit with it.")
    return weighted((read_known_x(x_view, schema, owner),), sample_weight)


def without_unused_text(X: Any, schema: Schema) -> Any:
    """Return a table in which ignored columns, such as the samples' names, are numbers too."""
    if schema.x.labels is None or column_labels(X) != schema.x.labels:
        return X
    unused = partition_of(schema).unused(schema.x.width, schema.confounds or ())
    if not unused.any() or (names := schema.x.names) is None:
        return X
    return with_text_zeroed(X, names[unused].tolist()) if len(set(names)) == len(names) else X


def screened(view: NumericView, schema: Schema, allows_gaps: bool) -> NumericView:
    """Return X with the check of its values that suits its views."""
    screen = Screen(
        partition_of(schema), schema.x, schema.confounds or (), allows_gaps, schema.imputer
    )
    return replace(view, screen=screen)


def partition_of(schema: Schema) -> Partition:
    """Return the partition of a schema that was read here."""
    assert schema.partition is not None
    return schema.partition


def view_names(schema: Schema) -> tuple[str, ...]:
    """Return the names of X's views, and then of any y."""
    return partition_of(schema).names + ("y",) * bool(schema.y.width)


def view_widths(schema: Schema) -> list[int]:
    """Return their numbers of columns."""
    return [*map(len, partition_of(schema).columns), *schema.widths[1:]]


def require_same_views(schema: Schema, other: Schema, whose: str) -> None:
    """Refuse to join rows that are cut into other views."""
    if schema.confounds != other.confounds or not partition_of(schema).is_same(partition_of(other)):
        raise ValueError(
            f"views and confounds select other columns {whose} than they did when the model was "
            "first fitted, and it cannot follow. Set them back, or call fit to start afresh."
        )


def as_selected(schema: Schema, views: Any, confounds: Any, X: Any) -> Schema:
    """Return a schema with the columns that ``views`` and ``confounds`` now select in X."""
    check_views(views)
    if schema.partition and schema.partition.names != ("X",):
        views = _by_top_level(views, schema.x, has_y=False)
    given = confounds(X) if callable(confounds) else confounds
    positions = selected_columns(given, schema.x, "confounds")
    return replace(
        schema, confounds=positions, partition=Partition.of(views, schema.x, positions, X)
    )


def by_view(argument: str, value: Any, names: Sequence[str], default: Any) -> list[Any]:
    """Return a value for each view. A dict may leave views out."""
    if not isinstance(value, Mapping):
        return [value] * len(names)
    if unknown := [name for name in value if name not in names]:
        raise ValueError(f"{argument} names {unknown}, but the views are {list(names)}.")
    return [value.get(name, default) for name in names]


def counts_by_view(n_nonzero: Any, names: Sequence[str], has_labels: bool) -> list[Any]:
    """Return each view's count. Labels, which come last, get one only by name."""
    counts = by_view("n_nonzero", n_nonzero, names, None)
    return [*counts[:-1], None] if has_labels and not isinstance(n_nonzero, Mapping) else counts


def labelled_values(argument: str, value: Any) -> dict[str, Any]:
    """Return one value, or those of a dict, under labels for messages."""
    if isinstance(value, Mapping):
        return {f"{argument}[{name!r}]": entry for name, entry in value.items()}
    return {argument: value}


def listed_components(n_components: int | None, counts: Mapping[str, Any]) -> int | None:
    """Check counts of columns, and return the number of components if anything gives it."""
    source, n_components = "n_components", check_count("n_components", n_components, also=(None,))
    for label, given in counts.items():
        is_list = _is_list(given)
        for count in given if is_list else [given]:
            check_count(label, count, also=(None,))
        if is_list and n_components is None:
            source, n_components = label, len(given)
        if is_list and len(given) != n_components:
            raise ValueError(
                f"{label} has {len(given)} count(s), but {source} asks for {n_components} "
                "component(s). Give one count, or one a component."
            )
    return n_components


def count_table(
    n_components: int, counts: Sequence[Any], widths: Sequence[int]
) -> tuple[tuple[int, ...], ...]:
    """Return how many columns each component (a row) may use of each view."""
    columns = [
        [min(int(count or width), width) for count in (c if _is_list(c) else [c] * n_components)]
        for c, width in zip(counts, widths, strict=True)
    ]
    return tuple(zip(*columns, strict=True))


def implied_components(schema: Schema) -> int:
    """Return the default number of sparse components: 1, or enough to separate the classes."""
    return max(schema.y.width - 1, 1) if schema.has_labels else 1


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence | np.ndarray) and np.ndim(value) == 1 and len(value) > 0


def read_design(design: Any, names: Sequence[str]) -> Array:
    """Return how much each pair of views counts, with zeros on the diagonal."""
    size = len(names)
    if design is None:
        return 1 - np.eye(size)
    try:
        matrix = np.asarray(design).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        matrix = np.zeros(0)
    if matrix.shape != (size, size):
        raise ValueError(
            f"design must be a {size} by {size} matrix of numbers, with a row and a column for "
            f"each of {list(names)}; got {design!r:.80}."
        )
    labels = column_labels(design)
    if labels and all(isinstance(label, str) for label in labels):
        index = list(getattr(design, "index", range(size)))
        rows = index if any(isinstance(label, str) for label in index) else list(labels)
        if not set(labels) == set(rows) == set(names):
            raise ValueError(f"design must be labelled by the views {list(names)}; got {labels}.")
        matrix = matrix[np.ix_(list(map(rows.index, names)), list(map(labels.index, names)))]
    np.fill_diagonal(matrix, 0.0)
    if not ((matrix >= 0) & (matrix < np.inf)).all() or not np.allclose(matrix, matrix.T, atol=0):
        raise ValueError("design must be symmetric, with finite entries of at least 0.")
    if alone := [name for name, links in zip(names, matrix, strict=True) if not links.any()]:
        raise ValueError(
            f"design links {alone} to no other view. Give each view a positive entry off the "
            "diagonal, or leave the view out."
        )
    return (matrix + matrix.T) / 2
