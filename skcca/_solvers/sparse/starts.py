"""The columns from which to start a sparse search: those with a strong partner in another view.

Where columns outnumber rows, the leading dense component is noise, and so is what remains of it
after thresholding. A few columns of a sparse pair still stand out by their single correlations.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._core.column_stats import SampleCount
from ..._core.linalg import Array, inverse_root
from ..._core.scatter.protocol import Scatter
from ..eigenproblem import Eigenproblem
from .deflation import Deflation

#: Correlations are formed for this many columns of each view at a time.
_TILE = 768
#: By default there is a start for each row, within these limits.
_FEWEST_STARTS, _MOST_STARTS = 30, 300
#: Each start pays for looking at this many pairs of columns, as if there were at least the most.
_PAIRS_A_START = 10**7
#: A column's strength sums the eighth powers of its correlations, so a few large ones decide.
_SQUARINGS = 3


class Starts(NamedTuple):
    """The view and the column of each start, and the ``share`` of all pairs that was looked at.

    ``strongest`` has each view's best column, and ``order`` the views from the strongest down. The
    data fix both, so the search does not depend on the order in which they were given.
    """

    views: Array
    columns: Array
    share: float
    strongest: list[int]
    order: list[int]


def number_of_starts(n_init: int | str, samples: SampleCount) -> int:
    """Read ``n_init``. In few rows, only a signal that the first few starts reach beats noise."""
    if isinstance(n_init, str):
        return int(np.clip(round(samples.counted_rows), _FEWEST_STARTS, _MOST_STARTS))
    return n_init


def strongest_columns(
    eigen: Eigenproblem[Scatter],
    earlier: Deflation,
    count: int,
    seed: int,
    diagonals: Sequence[Array] = (),
) -> Starts:
    """Return up to ``count`` columns. If there are too many pairs, ``seed`` samples them.

    Correlations are relative to the eigenproblem's ``diagonals``, unless others are given.
    """
    live = list(map(np.flatnonzero, eigen.diagonals))
    units = list(map(inverse_root, diagonals or eigen.diagonals))
    pairs, rng = eigen.linked_pairs(), np.random.default_rng(seed)
    n_pairs = sum(len(live[a]) * len(live[b]) for a, b in pairs)
    share = min(max(count, _MOST_STARTS) * _PAIRS_A_START / n_pairs, 1.0)
    strengths = [np.zeros(len(unit)) for unit in units]
    for a, b in pairs:
        correlations = _correlations(eigen, earlier, units, a, b)
        sample = np.sort(rng.permutation(live[a])[: int(np.ceil(share * len(live[a])))])
        link = (eigen.links[a, b] / eigen.links.max()) ** 2**_SQUARINGS
        for rows, columns in product(_tiles(sample), _tiles(live[b])):
            tile = correlations(rows, columns)
            for _ in range(_SQUARINGS):
                np.square(tile, out=tile)
            strengths[a][rows] += link * (tile @ np.ones(len(columns), tile.dtype)).astype(float)
            strengths[b][columns] += link * (np.ones(len(rows), tile.dtype) @ tile).astype(float)

    strengths = [values[columns] for values, columns in zip(strengths, live, strict=True)]
    best = np.argsort(-np.concatenate(strengths), kind="stable")[:count]
    return Starts(
        np.repeat(eigen.views, list(map(len, live)))[best],
        np.concatenate(live)[best],
        share,
        [int(columns[values.argmax()]) for values, columns in zip(strengths, live, strict=True)],
        np.argsort([-values.max() for values in strengths], kind="stable").tolist(),
    )


def _correlations(
    eigen: Eigenproblem[Scatter], earlier: Deflation, units: Sequence[Array], a: int, b: int
) -> Callable[[Array, Array], Array]:
    """Return the map from some columns of two views to a new tile of what is left of ``S[a, b]``.

    Few dense rows give it in one product, for which single precision is enough.
    """
    (left, right), few = earlier.explained(a, b), eigen.scatter.few_rows()
    if few and not any(sparse.issparse(few[0][view].data) for view in (a, b)):
        first, second = (
            np.hstack([few[0][view].data.T * np.sqrt(few[1]), part]) * units[view][:, None]
            for view, part in ((a, -left), (b, right))
        )
        first, second = first.astype(np.float32), second.astype(np.float32)
        return lambda rows, columns: first[rows] @ second[columns].T

    def from_blocks(rows: Array, columns: Array) -> Array:
        tile = eigen.scatter.restricted([rows, columns], [a, b]).block(0, 1)
        tile = (tile - left[rows] @ right[columns].T if left.size else tile) * units[b][columns]
        tile *= units[a][rows, None]
        return tile

    return from_blocks


def _tiles(columns: Array) -> list[Array]:
    return np.array_split(columns, -(-len(columns) // _TILE))
