"""What the tests and intervals share: correlations of scores, and tables of results."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._core.correlation import paired_correlations
from .._core.linalg import Array, column_dot, inverse_root, pad_columns

#: On fewer rows a correlation is 1, -1 or undefined.
FEWEST_ROWS = 3


def correlations(x_scores: Array, y_scores: Array, count: int) -> Array:
    """Return the correlations of the first ``count`` pairs; 0 for a missing or constant one."""
    found = paired_correlations(x_scores, y_scores)
    return pad_columns(found[:count], count)


def pair_correlations(
    scores: Mapping[str, Array], pairs: Iterable[tuple[str, str]], count: int
) -> Array:
    """Return a row of correlations a pair of views, from the rows that have both, or else NaN."""
    found = []
    for a, b in pairs:
        rows = ~np.isnan(scores[a][:, 0] + scores[b][:, 0])
        is_known = rows.sum() >= FEWEST_ROWS
        found.append(
            correlations(scores[a][rows], scores[b][rows], count)
            if is_known
            else np.full(count, np.nan)
        )
    return np.array(found)


def known_mean(values: Array, axis: int) -> Array:
    """Return the mean of the values that are not NaN, or NaN."""
    return np.ma.masked_invalid(values).mean(axis=axis).filled(np.nan)


def p_values(values: Array) -> list[str]:
    """Write p-values to three decimals."""
    return [f"{value:.3f}" if value >= 0.001 else "<0.001" for value in values]


def unit_columns(scores: Array) -> Array:
    """Return columns of mean 0 and length 1, or zeros for a constant one."""
    scores = scores - scores[0]
    scores -= scores.mean(axis=0)
    return scores * inverse_root(column_dot(scores, scores))


def fisher(values: Array) -> Array:
    """Return Fisher's z, which is kept finite."""
    return np.arctanh(np.clip(values, -1 + 1e-12, 1 - 1e-12))


def table(columns: Mapping[str, Iterable[Any]], style: str = ".5g") -> str:
    """Align named columns to the right, with fractional numbers in a ``style`` of ``format``."""
    cells = [
        [name, *(str(v) if isinstance(v, str | int) else format(v, style) for v in values)]
        for name, values in columns.items()
    ]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
    return "\n".join("  ".join(row) for row in zip(*padded, strict=True))


def by_component(columns: Mapping[str, Any], style: str = ".5g") -> str:
    """Return a table with a numbered row for each component."""
    count = len(next(iter(columns.values())))
    return table({"Component": range(1, count + 1), **columns}, style)


def frame(columns: Mapping[str, Any], *, numbered: bool = True) -> Any:
    """Return a pandas data frame, whose index counts the components from 1 if ``numbered``."""
    import pandas as pd

    found = pd.DataFrame(columns)
    return found.set_axis(pd.RangeIndex(1, len(found) + 1, name="component")) if numbered else found
