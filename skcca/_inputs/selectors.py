"""Column selectors, as ``ColumnTransformer`` takes them: names, positions, slices and masks."""

from typing import Any

import numpy as np

from .views import Layout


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
    labels, places = layout.labels or (), {label: place for place, label in enumerate(names)}
    if unknown := sorted(places.keys() - set(labels)):
        raise ValueError(f"{name} names {unknown[:5]}, which are not columns of X.")
    found = (position for position, label in enumerate(labels) if label in places)
    return sorted(found, key=lambda position: places[labels[position]])
