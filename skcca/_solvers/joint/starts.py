"""The columns from which to start a sparse search: those with a strong partner in another view.

Where columns outnumber rows, the leading dense component is noise, and so is what remains of it
after thresholding. A few columns of a sparse pair still stand out by their single correlations.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from ..._core.linalg import Array, inverse_root
from .criterion import Criterion
from .earlier import Earlier

#: Correlations are formed for this many columns of each view at a time.
_TILE = 1024
#: Each start pays for looking at this many pairs of columns.
_PAIRS_A_START = 10**7
#: A column's strength sums the eighth powers of its correlations, so a few large ones decide.
_SQUARINGS = 3


class Starts(NamedTuple):
    """The view and the column of each start, and the ``share`` of all pairs that was looked at."""

    views: Array
    columns: Array
    share: float


def strongest_columns(criterion: Criterion, earlier: Earlier, count: int, seed: int) -> Starts:
    """Return up to ``count`` columns. If there are too many pairs, ``seed`` samples them."""
    live = list(map(np.flatnonzero, criterion.diagonals))
    units = [
        inverse_root(criterion.diagonals[view] + np.square(earlier.cost(view)).sum(axis=1))
        for view in criterion.views
    ]
    pairs, rng = criterion.linked_pairs(), np.random.default_rng(seed)
    share = min(count * _PAIRS_A_START / sum(len(live[a]) * len(live[b]) for a, b in pairs), 1.0)
    strengths = [np.zeros(len(unit)) for unit in units]
    for a, b in pairs:
        left, right = earlier.explained(a, b)
        sample = np.sort(rng.permutation(live[a])[: int(np.ceil(share * len(live[a])))])
        for rows, columns in product(_tiles(sample), _tiles(live[b])):
            tile = criterion.scatter.restricted([rows, columns], [a, b]).block(0, 1)
            tile = tile - left[rows] @ right[columns].T if left.size else tile
            tile = tile * (criterion.links[a, b] * units[a][rows, None])
            tile *= units[b][columns]
            for _ in range(_SQUARINGS):
                np.square(tile, out=tile)
            strengths[a][rows] += tile.sum(axis=1)
            strengths[b][columns] += tile.sum(axis=0)
    views = np.repeat(criterion.views, list(map(len, live)))
    strength = np.concatenate([own[columns] for own, columns in zip(strengths, live, strict=True)])
    best = np.argsort(-strength, kind="stable")[:count]
    return Starts(views[best], np.concatenate(live)[best], share)


def _tiles(columns: Array) -> list[Array]:
    return np.array_split(columns, -(-len(columns) // _TILE))
