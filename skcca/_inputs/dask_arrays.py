"""Dask collections as views: moments reduce on the workers, and results stay lazy.

Rows stay paired through Dask's shuffles, after which their order differs on every run. This module
is imported only when a Dask collection is passed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from numbers import Real
from operator import add, call
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np
from scipy import sparse

from .._core.linalg import EPS, SINGLE_EPS, Array, Matrix
from .._core.rows import Rows
from .._core.sufficient_stats import SufficientStatistics
from .._extras import require_extra
from .arrays import Layout, NumericView, PairedData, Summand, added_up
from .frames import column_labels, has_only_single_floats

require_extra("dask.array", "dask", "Dask input")

import dask  # noqa: E402
import dask.array as da  # noqa: E402
from dask.delayed import delayed  # noqa: E402
from dask.utils import key_split  # noqa: E402

_T = TypeVar("_T")
#: Each task of the reduction tree merges this many results.
_FAN_IN = 4
#: The tasks of the shuffles that gather rows in the order of their arrival.
_UNORDERED = {"diskshuffle", "shuffle-transfer", "hash-join-transfer"}


@dataclass(frozen=True)
class DaskView(NumericView):
    """A Dask array whose chunks span every column. ``source`` is the collection that was given."""

    source: Any = None

    @classmethod
    def read(cls, data: Any, name: str) -> "DaskView":
        """Check the shape and type. Chunk sizes are computed only if they are unknown."""
        labels = column_labels(data)
        array = data.to_dask_array(lengths=True) if hasattr(data, "to_dask_array") else data
        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        if array.ndim != 2 or 0 in array.shape:
            raise ValueError(f"{name} must be 2-D and not empty; got shape {array.shape}.")
        if array.dtype.kind not in "fiubO":
            raise ValueError(f"{name} must hold real numbers; got {array.dtype}.")
        heights = tuple(height for height in array.chunks[0] if height)
        eps = SINGLE_EPS if labels and has_only_single_floats(data) else EPS
        layout = Layout(array.shape[1], labels)
        return cls(name, array.rechunk((heights, -1)), layout, least_eps=eps, source=data)

    def stored_sparse(self) -> bool:
        """Ask a worker about the first chunk, since an array's declared type may be a default."""
        return bool(delayed(sparse.issparse)(self.data.to_delayed().flat[0]).compute())

    def used_width(self) -> int:
        """Return 0 for sparse chunks, of which nothing is known before they are reduced."""
        return 0 if self.stored_sparse() else self.layout.width

    def local(self, block: Any) -> NumericView:
        """Return a computed block as an ordinary view."""
        return _local_view(self.holding(None), block)

    def take(self, index: slice | Array, heaviest: float = 1.0) -> Matrix:
        """Compute some rows."""
        return self.local(self.data[index].compute()).take(slice(None), heaviest)

    def blocks(self) -> Iterator[Matrix]:
        """Compute the chunks one at a time."""
        for chunk in self.data.to_delayed().ravel():
            yield from self.local(chunk.compute()).blocks()

    def map(self, function: Callable[[Matrix], Array], dtype: Any = None) -> Any:
        """Return a lazy array of a row-wise function's results."""
        require_ordered(self.source)
        dtype = self.dtype if dtype is None else dtype
        shape = function(np.zeros((1, self.layout.width))).shape[1:]
        return da.map_blocks(
            partial(_map_block, self.holding(None), function, dtype),
            self.data,
            chunks=(self.data.chunks[0], *((width,) for width in shape)),
            drop_axis=[] if shape else [1],
            meta=np.empty((0, *shape), dtype),
            name=f"skcca-{uuid4().hex}",
        )


@dataclass(frozen=True)
class DaskPairs(PairedData):
    """Paired data of which at least one view is a Dask array.

    ``seed``, if set, shuffles the chunks and the rows within each.
    """

    seed: int | None = None
    is_local = False

    def shuffled(self, rng: np.random.Generator) -> "DaskPairs":
        """Return the rows in an order that reads each chunk once."""
        return replace(self, seed=int(rng.integers(2**31)))

    def chunks(self) -> Iterator[Rows]:
        """Fetch the chunks one at a time."""
        parts, rng = self._parts(), np.random.default_rng(self.seed)
        for position in range(len(parts)) if self.seed is None else rng.permutation(len(parts)):
            part = parts[position].compute()
            yield from (part if self.seed is None else part.shuffled(rng)).chunks()

    def _extend(self, statistics: SufficientStatistics) -> SufficientStatistics:
        summarise = partial(
            _summarise,
            SufficientStatistics(statistics.widths, statistics.half_life, single=statistics.single),
        )
        return statistics.merged(self._reduced(summarise, _merge)) if len(self) else statistics

    def total(self, summand: Summand) -> list[Array]:
        """Add up a function of the chunks, on the workers."""
        return self._reduced(partial(PairedData.total, summand=summand), added_up)

    def gathered(self, function: Callable[[Rows], Any]) -> list[Any]:
        """List a function of each chunk, computed on the workers."""
        return self._reduced(partial(PairedData.gathered, function=function), partial(reduce, add))

    def _reduced(self, each: Callable[[PairedData], _T], merge: Callable[[list[_T]], _T]) -> _T:
        """Compute a function of every chunk, and merge the results in a tree."""
        # As one delayed object, the function and its arrays are in the graph only once.
        shared = delayed(each, name=f"skcca-{uuid4().hex}", traverse=False)
        level = [delayed(call)(shared, part) for part in self._parts()]
        while len(level) > 1:
            groups = (level[start : start + _FAN_IN] for start in range(0, len(level), _FAN_IN))
            level = [delayed(merge)(group) for group in groups]
        result: _T = level[0].compute()
        return result

    def _parts(self) -> list[Any]:
        """Return one delayed :class:`PairedData` a chunk, with the views cut alike."""
        lazy = [view for view in self.views if isinstance(view, DaskView)]
        heights = max(lazy, key=lambda view: view.layout.width).data.chunks[0]
        edges = list(pairwise(np.cumsum([0, *heights]).tolist()))
        view_parts = (_view_parts(view, heights, edges) for view in self.views)
        index = None if self.index is None else np.sort(self.index)
        parts = []
        for (start, stop), *views in zip(edges, *view_parts, strict=True):
            weights = None if self.weights is None else self.weights[start:stop]
            rows = (
                None
                if index is None
                else index[slice(*np.searchsorted(index, [start, stop]))] - start
            )
            if rows is None or len(rows):
                parts.append(delayed(PairedData)(tuple(views), weights, rows))
        return parts


def _view_parts(
    view: NumericView, heights: tuple[int, ...], edges: list[tuple[int, int]]
) -> list[Any]:
    if isinstance(view, DaskView):
        read = delayed(partial(_local_view, view.holding(None)))
        return [read(chunk) for chunk in view.data.rechunk((heights, -1)).to_delayed().ravel()]
    return [delayed(replace(view, data=view.data[a:b]), traverse=False) for a, b in edges]


def _local_view(template: NumericView, block: Any) -> NumericView:
    return replace(template, data=NumericView.read(block, template.name).data)


def _map_block(
    template: NumericView, function: Callable[[Matrix], Array], dtype: Any, block: Any
) -> Array:
    return _local_view(template, block).map(function, dtype)


def _summarise(empty: SufficientStatistics, part: PairedData) -> SufficientStatistics:
    return part.added_to(empty).compacted()


def _merge(statistics: list[SufficientStatistics]) -> SufficientStatistics:
    return reduce(SufficientStatistics.merged, statistics).compacted()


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


def _is_sorted(data: Any) -> bool:
    return bool(getattr(data, "known_divisions", False))


def _shuffles(data: Any) -> frozenset[Any]:
    keys = data.__dask_graph__() if dask.is_dask_collection(data) else ()
    return frozenset(key for key in keys if key_split(key) in _UNORDERED)
