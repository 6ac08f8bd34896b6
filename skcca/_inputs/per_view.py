"""Arguments that say something of each view, or of each pair: ridges, counts and the design."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._core.linalg import Array
from .frames import column_labels
from .parameters import check_count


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
        return {f"{argument}[{name!r}]": own for name, own in value.items()}
    return {argument: value}


def listed_components(n_components: int | None, counts: Mapping[str, Any]) -> int | None:
    """Check counts of columns, and return the number of components if anything gives it."""
    source = "n_components"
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


def count_table(n_components: int, counts: Sequence[Any], widths: Sequence[int]) -> Array:
    """Return how many columns each component (a row) may use of each view."""
    lists = (given if _is_list(given) else [given] * n_components for given in counts)
    pairs = zip(lists, widths, strict=True)
    return np.array([[min(count or width, width) for count in own] for own, width in pairs]).T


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
