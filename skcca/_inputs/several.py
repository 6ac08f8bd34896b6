"""Reading an X that holds several views, and a y that may be left out."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .confounds import read_with_confounds
from .containers import in_one_order, read_view
from .frames import column_labels, warn_if_indexes_differ, with_text_zeroed
from .pairs import PairedData
from .partition import Partition, Screen
from .reading import Schema, read_known_x, read_new, weighted
from .selectors import selected_columns
from .targets import NO_TARGET
from .views import Layout, NumericView


def read_several(
    views: Any, confounds: Any, X: Any, y: Any, sample_weight: Any, target_type: str, classes: Any
) -> tuple[Schema, PairedData]:
    """Read the data of a first call. A single view needs y."""
    X, y, sample_weight = in_one_order(X, y, sample_weight)
    confounds, numeric = confounds(X) if callable(confounds) else confounds, X
    if labels := column_labels(X):
        bare = Schema(Layout(len(labels), labels), NO_TARGET)
        numeric = without_unused_text(X, as_selected(bare, views, confounds, X))
    x_view, positions = read_with_confounds(confounds, numeric)
    partition = Partition.of(views, x_view.layout, positions, X)
    schema = Schema(x_view.layout, NO_TARGET, positions, partition)
    x_view = screened(x_view, schema, allows_gaps=False)
    if y is None and classes is None and len(partition.names) > 1:
        return schema, weighted((x_view,), sample_weight)
    with_y, data = read_new(x_view, y, sample_weight, target_type, classes)
    warn_if_indexes_differ(X, y)
    return replace(schema, y=with_y.y), data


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
    x_view = screened(read_view(without_unused_text(X, schema), "X"), schema, allows_gaps)
    if schema.y.width:
        data = read(x_view, y, sample_weight, schema, owner)
        warn_if_indexes_differ(X, y)
        return data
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
    screen = Screen(partition_of(schema), schema.x, schema.confounds or (), allows_gaps)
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


def require_same_views(own: Schema, other: Schema, whose: str) -> None:
    """Refuse to join rows that are cut into other views."""
    if own.confounds != other.confounds or not partition_of(own).is_same(partition_of(other)):
        raise ValueError(
            f"views and confounds select other columns {whose} than they did when the model was "
            "first fitted, and it cannot follow. Set them back, or call fit to start afresh."
        )


def as_selected(schema: Schema, views: Any, confounds: Any, X: Any) -> Schema:
    """Return a schema with the columns that ``views`` and ``confounds`` now select in X."""
    given = confounds(X) if callable(confounds) else confounds
    positions = selected_columns(given, schema.x, "confounds")
    return replace(
        schema, confounds=positions, partition=Partition.of(views, schema.x, positions, X)
    )
