"""Keeping rows paired through Dask's shuffles, after which their order differs on every run.

This module is imported only when a Dask collection is passed.
"""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from .._extras import require_extra

require_extra("dask.array", "dask", "Dask input")

import dask  # noqa: E402
from dask.utils import key_split  # noqa: E402

#: The tasks of the shuffles that gather rows in the order of their arrival.
_UNORDERED = {"diskshuffle", "shuffle-transfer", "hash-join-transfer"}


def settled(inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Compute, once and together, the inputs that come from a join, a sort or a grouping.

    Dask plans each collection alone. Two sets of columns of one joined frame would each get a join
    of their own, and so would every later pass.
    """
    shuffles = {place: keys for place, keys in enumerate(map(_shuffles, inputs)) if keys}
    shuffled = {place: inputs[place] for place in shuffles}
    n_with_rows = sum(data is not None and not isinstance(data, Real) for data in inputs)
    if not shuffled or n_with_rows < 2:
        return tuple(inputs)
    is_shared = len(shuffled) == n_with_rows and len(set(shuffles.values())) == 1
    if not is_shared and not all(map(_is_sorted, shuffled.values())):
        raise ValueError(
            "The inputs come from different shuffles, or only some come from one. Dask's shuffles "
            "leave rows in no fixed order, so they cannot be paired. Take all the inputs from one "
            "frame, and either pass them as frames or persist that frame first."
        )
    shuffled = dict(zip(shuffled, dask.persist(*shuffled.values()), strict=True))
    return tuple(shuffled.get(place, data) for place, data in enumerate(inputs))


def require_ordered(data: Any) -> None:
    """Refuse a collection with whose rows the results for them could not be matched."""
    if _shuffles(data) and not _is_sorted(data):
        raise ValueError(
            "The Dask input comes from a shuffle, which leaves its rows in another order each time "
            "that it is computed. Results could not be paired with them. Call persist on it first."
        )


def local_indexes(*frames: Any) -> tuple[Any, ...]:
    """Return the index of each frame or series, computing Dask's together."""
    indexes: tuple[Any, ...] = dask.compute(*(frame.index for frame in frames))
    return indexes


def _is_sorted(data: Any) -> bool:
    return bool(getattr(data, "known_divisions", False))


def _shuffles(data: Any) -> frozenset[Any]:
    keys = data.__dask_graph__() if dask.is_dask_collection(data) else ()
    return frozenset(key for key in keys if key_split(key) in _UNORDERED)
