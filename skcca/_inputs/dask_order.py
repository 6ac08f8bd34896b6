"""Keeping rows paired through Dask's shuffles, after which their order differs on every run.

This module is imported only when a Dask collection is passed.
"""

from collections.abc import Sequence
from typing import Any

from .._core.warn import warn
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
    if not shuffled or sum(data is not None for data in inputs) < 2:
        return tuple(inputs)
    is_sorted = all(getattr(data, "known_divisions", False) for data in shuffled.values())
    if len(set(shuffles.values())) > 1 and not is_sorted:
        warn(
            "The Dask inputs come from different shuffles, which leave rows in no fixed order, so "
            "their rows may not be paired. Take them all from one frame, and pass them as frames, "
            "or persist that frame first."
        )
    shuffled = dict(zip(shuffled, dask.persist(*shuffled.values()), strict=True))
    return tuple(shuffled.get(place, data) for place, data in enumerate(inputs))


def local_indexes(*frames: Any) -> tuple[Any, ...]:
    """Return the index of each frame or series, computing Dask's together."""
    indexes: tuple[Any, ...] = dask.compute(*(frame.index for frame in frames))
    return indexes


def _shuffles(data: Any) -> frozenset[Any]:
    keys = data.__dask_graph__() if dask.is_dask_collection(data) else ()
    return frozenset(key for key in keys if key_split(key) in _UNORDERED)
