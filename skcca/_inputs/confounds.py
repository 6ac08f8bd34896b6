"""Finding the confounds among X's columns, and refusing those that are not amounts."""

from dataclasses import replace
from typing import Any

import numpy as np

from .containers import in_one_order, read_view
from .frames import column_labels, many_valued_categories, warn_if_indexes_differ
from .pairs import PairedData
from .reading import Schema, read_new
from .selectors import selected_columns
from .targets import NO_TARGET
from .views import Layout, NumericView


def read_confounded(
    selector: Any, X: Any, y: Any, sample_weight: Any, target_type: str, classes: Any = None
) -> tuple[Schema, PairedData]:
    """Read the data of a first call, and note in the schema which columns are confounds."""
    if selector is None:
        return read_new(X, y, sample_weight, target_type, classes)
    X, y, sample_weight = in_one_order(X, y, sample_weight)
    view, positions = read_with_confounds(selector, X)
    schema, data = read_new(view, y, sample_weight, target_type, classes)
    warn_if_indexes_differ(X, y)
    return replace(schema, confounds=positions), data


def read_with_confounds(selector: Any, X: Any) -> tuple[NumericView, tuple[int, ...]]:
    """Read X, and return it with the confounds' sorted positions."""
    given = selector(X) if callable(selector) else selector
    try:
        view = read_view(X, "X")
    except ValueError as error:
        if str(error).startswith("X is not real and numeric"):
            _refuse_text(given, X)
        raise
    positions = confound_positions(given, Schema(view.layout, NO_TARGET))
    if positions and (coded := many_valued_categories(X, positions)):
        raise _not_amounts(coded[0], view.layout)
    return view, positions


def confound_positions(selector: Any, schema: Schema) -> tuple[int, ...]:
    """Return the confounds' sorted positions. A callable was asked in the first call."""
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


def require_same_confounds(selector: Any, X: Any, schema: Schema) -> None:
    """Refuse a later batch for which a callable selects other columns."""
    if callable(selector):
        old, new = (confound_positions(own, schema) for own in (selector, selector(X)))
        if new != old:
            raise ValueError(
                f"confounds selects columns {new} of this batch, but {old} of the first. Give the "
                "columns' names or positions instead of a callable."
            )


def _refuse_text(selector: Any, X: Any) -> None:
    table = np.asarray(X, dtype=object)
    layout = Layout(table.shape[1], column_labels(X))
    for position in selected_columns(selector, layout, "confounds"):
        if any(isinstance(value, str) for value in table[:, position]):
            raise _not_amounts(position, layout) from None


def _not_amounts(position: int, layout: Layout) -> ValueError:
    label = layout.labels[position] if layout.labels else position
    return ValueError(
        f"confounds has the column {label!r}, which holds text or categories. Give each value a "
        "column of its own first, with OneHotEncoder or pandas.get_dummies."
    )
